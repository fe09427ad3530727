//! Broker settings that are changed over the wire, for one broker or for all (KIP-226).

use std::collections::BTreeMap;

use crate::broker::unknown;
use crate::broker_table::{BROKER, broker_definition};
use crate::describe::FLAGS;
use crate::error::shortened;
use crate::foreign::{self, Verdict};
use crate::{BrokerSettings, Definition, SettingError, Source, share};

const THROTTLE: &str = "leader.replication.throttled.rate";
const DYNAMIC: [&str; 10] = [
    THROTTLE,
    share::DEAD_LETTER_PREFIX,
    share::CREATE_DEAD_LETTER_TOPICS,
    "log.cleaner.backoff.ms",
    "log.cleaner.dedupe.buffer.size",
    "max.connection.creation.rate",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "producer.id.expiration.ms",
];
/// The controller decides by these, so they are one value for the cluster.
const CLUSTER_WIDE: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

/// Checks a change, and returns the value in its usual spelling. Topics' defaults and `DYNAMIC`
/// can change while a broker runs, and so can what has no effect.
pub fn check_dynamic_config(name: &str, value: &str, for_all_brokers: bool) -> Result<String, SettingError> {
    let Some(definition) = broker_definition(name) else {
        return match foreign::verdict(name).ok_or_else(|| unknown(name))? {
            Verdict::Retired(why) => Err(SettingError::Unsupported { setting: shortened(name), why }),
            verdict => verdict.check(name, value).map(|()| value.trim().into()),
        };
    };
    if !definition.is_dynamic() {
        return Err(SettingError::NeedsRestart(definition.name));
    }
    match definition.check(value)? {
        _ if !for_all_brokers && CLUSTER_WIDE.contains(&name) => {
            Err(SettingError::Conflict(format!("{name} can be set only for all brokers or for a topic")))
        }
        zero if zero == "0" && name.starts_with("log.retention.") => Err(SettingError::Conflict(format!(
            "{name}=0 would delete every record at once; use -1 for no limit"
        ))),
        value => Ok(value),
    }
}

/// Whether it is one of Kafka's that no broker here needs to be told.
pub fn is_foreign(name: &str) -> bool {
    broker_definition(name).is_none() && foreign::verdict(name).is_some()
}

impl Definition {
    /// Whether it can change while a broker runs.
    pub fn is_dynamic(&self) -> bool {
        DYNAMIC.contains(&self.name) || !(BROKER.contains(self) || FLAGS.contains(self))
    }
}

impl BrokerSettings {
    /// The value of a setting that may have been changed.
    pub(crate) fn current(&self, name: &'static str) -> String {
        let default = || BROKER.iter().find(|it| it.name == name)?.default.map(String::from);
        self.values_of(name).next().map(|given| given.value).or_else(default).unwrap_or_default()
    }

    /// These settings under those that were set for this broker, and for all.
    pub fn with_dynamic(&self, own: BTreeMap<String, String>, for_all: BTreeMap<String, String>) -> Self {
        let mut settings = self.clone();
        settings.dynamic = vec![(Source::DynamicBroker, own), (Source::DynamicDefault, for_all)];
        let mut in_force = self.given.clone();
        in_force.0.extend(
            DYNAMIC.into_iter().filter_map(|name| Some((name, settings.values_of(name).next()?.value))),
        );
        let throttle = in_force.0.get(THROTTLE).and_then(|rate| rate.parse().ok()).unwrap_or(u64::MAX);
        let typed = BrokerSettings::typed(in_force);
        BrokerSettings {
            catchup_bytes_per_second: typed.catchup_bytes_per_second.min(throttle),
            given: settings.given,
            dynamic: settings.dynamic,
            ignored: settings.ignored,
            ..typed
        }
    }
}
