//! A group's own configs: [`GroupConfig`].

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::definition::INT_MAX;
use crate::definition::Kind::{Boolean, Int, Long, OneOf, Pauses, Start, Text};
use crate::error::{closest, shortened};
use crate::{BrokerSettings, Definition, SettingError, share};

pub const BACKLOG_MAX_AGE: &str = "tailrace.backlog.max.age.ms";

pub(crate) const LOCKS: crate::Kind = Int(100, 10_000);
pub(crate) const LOCK_MS: crate::Kind = Int(1000, 12 * 60 * 60 * 1000);

const AT_ONCE: &str = "A group is assigned as soon as it changes.";
const STREAMS: &str = "Concerns the streams protocol (KIP-1071), which Tailrace does not have.";

const fn inert(
    name: &'static str,
    kind: crate::Kind,
    default: &'static str,
    doc: &'static str,
) -> Definition {
    Definition::new(name, kind, default, doc).no_effect()
}

#[rustfmt::skip]
pub(crate) static GROUP: &[Definition] = &[
    Definition::new("consumer.heartbeat.interval.ms", Int(1, INT_MAX), "5000",
        "How often a member sends a heartbeat under the new consumer protocol.")
        .broker(&[("group.consumer.heartbeat.interval.ms", 1)]),
    Definition::new("consumer.session.timeout.ms", Int(1, INT_MAX), "45000",
        "A member that is silent for this long loses its partitions, under the new consumer protocol.")
        .broker(&[("group.consumer.session.timeout.ms", 1)]),
    Definition::derived(BACKLOG_MAX_AGE, Long(1, i64::MAX),
        "The age of backlog at which the shipped rules alert. Unset: their general limit."),
    Definition::new(share::COPY_DEAD_LETTERS, Boolean, "false",
        "Whether a dead letter has the record's key, value and headers. Otherwise it only names the record."),
    Definition::new(share::DEAD_LETTER_TOPIC, Text, "",
        "Where a share group's records go when they are rejected or run out of deliveries. Empty: they are only listed."),
    Definition::new(share::START, Start, "latest",
        "Where a share group begins in a topic that is new to it."),
    Definition::new(share::DELIVERY_LIMIT, Int(2, share::MAX_DELIVERIES), "5",
        "How often a share group is given a record before that is given up.")
        .broker(&[("group.share.delivery.count.limit", 1)]),
    Definition::new("share.heartbeat.interval.ms", Int(1, INT_MAX), "5000",
        "How often a share group's member sends a heartbeat.")
        .broker(&[("group.share.heartbeat.interval.ms", 1)]),
    Definition::new(share::ISOLATION, OneOf(&["read_committed", "read_uncommitted"]), "read_committed",
        "With read_committed, a share group gets no records of open or aborted transactions."),
    Definition::new("share.partition.max.record.locks", LOCKS, "2000",
        "The most records of one partition that a share group's members hold at once.")
        .broker(&[("group.share.partition.max.record.locks", 1)]),
    Definition::new(share::LOCK_DURATION, LOCK_MS, "30000",
        "How long a member may hold a record without settling or renewing it.")
        .broker(&[("group.share.record.lock.duration.ms", 1)]),
    Definition::new("share.renew.acknowledge.enable", Boolean, "true",
        "Whether members may renew their locks."),
    Definition::new("share.session.timeout.ms", Int(1, INT_MAX), "45000",
        "A share group's member that is silent for this long is removed.")
        .broker(&[("group.share.session.timeout.ms", 1)]),
    Definition::new(share::BACKOFF, Pauses, "",
        "The pause after each failed delivery in a share group. The last repeats. Empty: none."),
    Definition::new(share::ORDERING, OneOf(&["none", "key"]), "none",
        "With key, a share group gets a key's next record only once the one before is finished."),

    inert("consumer.assignment.interval.ms", Int(0, INT_MAX), "1000", AT_ONCE),
    inert("consumer.assignor.offload.enable", Boolean, "true", AT_ONCE),
    inert("share.assignment.interval.ms", Int(0, INT_MAX), "1000", AT_ONCE),
    inert("share.assignor.offload.enable", Boolean, "true", AT_ONCE),
    inert("streams.acceptable.recovery.lag", Long(0, i64::MAX), "10000", STREAMS),
    inert("streams.assignment.interval.ms", Int(0, INT_MAX), "1000", STREAMS),
    inert("streams.assignor.name", Text, "", STREAMS),
    inert("streams.assignor.offload.enable", Boolean, "true", STREAMS),
    inert("streams.heartbeat.interval.ms", Int(1, INT_MAX), "5000", STREAMS),
    inert("streams.initial.rebalance.delay.ms", Int(0, INT_MAX), "3000", STREAMS),
    inert("streams.num.standby.replicas", Int(0, INT_MAX), "0", STREAMS),
    inert("streams.num.warmup.replicas", Int(0, INT_MAX), "2", STREAMS),
    inert("streams.rack.aware.assignment.tags", Text, "", STREAMS),
    inert("streams.session.timeout.ms", Int(1, INT_MAX), "45000", STREAMS),
    inert("streams.task.offset.interval.ms", Int(1, INT_MAX), "60000", STREAMS),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

pub fn group_definition(name: &str) -> Result<&'static Definition, SettingError> {
    GROUP.iter().find(|config| config.name == name).ok_or_else(|| SettingError::Unknown {
        scope: "group config",
        name: shortened(name),
        suggestion: closest(name, GROUP.iter().map(|config| config.name)),
    })
}

/// Checks a group config that a user asks for, and returns the value in its usual spelling.
pub fn check_group_config(name: &str, value: &str) -> Result<String, SettingError> {
    group_definition(name)?.check(value)
}

impl BrokerSettings {
    pub fn group(&self, overrides: &BTreeMap<String, String>) -> GroupConfig {
        let millis = |name| {
            Duration::from_millis(self.of_group(name, overrides).parse().expect("a number with a default"))
        };
        GroupConfig {
            session_timeout: millis("consumer.session.timeout.ms"),
            heartbeat_interval: millis("consumer.heartbeat.interval.ms"),
        }
    }

    /// Whether a group's configs fit with one another. `prefix` goes before the names in the answer.
    pub fn check_group(&self, overrides: &BTreeMap<String, String>, prefix: &str) -> Result<(), String> {
        let conflicts = self.group_conflicts(overrides, prefix);
        if conflicts.is_empty() { Ok(()) } else { Err(conflicts.join("; ")) }
    }

    pub(crate) fn group_conflicts(&self, overrides: &BTreeMap<String, String>, prefix: &str) -> Vec<String> {
        let (consumer, share) = (self.group(overrides), self.share(overrides));
        let kinds = [
            ("consumer", consumer.heartbeat_interval.as_millis(), consumer.session_timeout.as_millis()),
            ("share", share.heartbeat_interval.as_millis(), share.session_timeout.as_millis()),
        ];
        let conflicts = kinds.into_iter().filter(|(_, heartbeat, session)| heartbeat >= session);
        let messages = conflicts.map(|(kind, heartbeat, session)| {
            format!(
                "{prefix}{kind}.heartbeat.interval.ms ({heartbeat}) must be less than {prefix}{kind}.session.timeout.ms ({session})"
            )
        });
        messages.collect()
    }

    pub(crate) fn of_group(&self, name: &str, overrides: &BTreeMap<String, String>) -> Cow<'_, str> {
        self.value_under(group_definition(name).expect("a name in the table"), overrides).unwrap_or_default()
    }
}
