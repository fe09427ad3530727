//! The settings in force for one share group: [`ShareConfig`].

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::BrokerSettings;
use crate::definition::items;

pub const START: &str = "share.auto.offset.reset";
pub const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
pub const LOCK_DURATION: &str = "share.record.lock.duration.ms";
pub const ISOLATION: &str = "share.isolation.level";
pub const BACKOFF: &str = "tailrace.share.backoff.ms";
pub const ORDERING: &str = "tailrace.share.ordering";
pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
pub const COPY_DEAD_LETTERS: &str = "errors.deadletterqueue.copy.record.enable";
/// A topic's.
pub const TAKES_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";
/// These two are the brokers'.
pub const DEAD_LETTER_PREFIX: &str = "errors.deadletterqueue.topic.name.prefix";
pub const CREATE_DEAD_LETTER_TOPICS: &str = "errors.deadletterqueue.auto.create.topics.enable";

pub(crate) const MAX_DELIVERIES: i64 = 100;
pub(crate) const MAX_PAUSE_MS: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct ShareConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub start: Start,
    pub read_committed: bool,
    pub by_key: bool,
    pub max_deliveries: u8,
    pub backoff: Vec<Duration>,
    pub lock: Duration,
    pub max_locks: usize,
    pub may_renew: bool,
    pub dead_letter_topic: Option<String>,
    pub copies_dead_letters: bool,
}

/// Where a group begins in a topic that is new to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    Ago(Duration),
}

impl Start {
    pub(crate) fn parse(text: &str) -> Option<Start> {
        Some(match text {
            "earliest" => Start::Earliest,
            "latest" => Start::Latest,
            _ => {
                let span: Span = text.strip_prefix("by_duration:")?.parse().ok()?;
                Start::Ago(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()?)
            }
        })
    }
}

pub(crate) fn pauses(list: &str) -> Option<Vec<Duration>> {
    let pause = |item: &str| item.parse().ok().filter(|ms| *ms <= MAX_PAUSE_MS).map(Duration::from_millis);
    items(list).map(pause).collect::<Option<Vec<_>>>().filter(|all| all.len() as i64 <= MAX_DELIVERIES)
}

/// Whether a group's own configs show that it is meant to be a share group.
pub fn are_a_queues(configs: &BTreeMap<String, String>) -> bool {
    let prefixes = ["share.", "tailrace.share.", "errors.deadletterqueue."];
    configs.keys().any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

impl BrokerSettings {
    pub fn share(&self, overrides: &BTreeMap<String, String>) -> ShareConfig {
        let text = |name| self.of_group(name, overrides);
        let number = |name| text(name).parse::<u64>().expect("a number with a default");
        let millis = |name| Duration::from_millis(number(name));
        ShareConfig {
            session_timeout: millis("share.session.timeout.ms"),
            heartbeat_interval: millis("share.heartbeat.interval.ms"),
            start: Start::parse(&text(START)).expect("a checked value"),
            read_committed: text(ISOLATION) == "read_committed",
            by_key: text(ORDERING) == "key",
            max_deliveries: number(DELIVERY_LIMIT) as u8,
            backoff: pauses(&text(BACKOFF)).expect("a checked value"),
            lock: millis(LOCK_DURATION),
            max_locks: number("share.partition.max.record.locks") as usize,
            may_renew: text("share.renew.acknowledge.enable") == "true",
            dead_letter_topic: Some(text(DEAD_LETTER_TOPIC).into_owned()).filter(|name| !name.is_empty()),
            copies_dead_letters: text(COPY_DEAD_LETTERS) == "true",
        }
    }

    pub fn creates_dead_letter_topics(&self) -> bool {
        self.current(CREATE_DEAD_LETTER_TOPICS) == "true"
    }

    pub fn dead_letter_prefix(&self) -> String {
        self.current(DEAD_LETTER_PREFIX)
    }

    /// Whether the name is one that dead letters may go to.
    pub fn check_dead_letter_topic(&self, name: &str) -> Result<(), String> {
        match self.dead_letter_prefix() {
            _ if name.starts_with("__") => Err("a dead-letter topic's name may not begin with __".into()),
            prefix if !name.starts_with(&prefix) => Err(format!(
                "a dead-letter topic's name must begin with {prefix:?}, which is {DEAD_LETTER_PREFIX}"
            )),
            _ => Ok(()),
        }
    }
}
