//! The settings in force for one topic: [`TopicSettings`].

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::error::{SettingError, closest, shortened};
use crate::remote::{self, Tiering};
use crate::topic_table::TOPIC;
use crate::{BrokerSettings, Definition};

pub const BACKPRESSURE_GROUP: &str = "tailrace.backpressure.group";
pub const SCHEDULE_TARGET: &str = "tailrace.schedule.target";
pub const SCHEDULE_DELAY: &str = "tailrace.schedule.delay.ms";
/// How far ahead a timer may be: two years, with room for a leap day.
pub const MAX_SCHEDULE_DELAY_MS: i64 = 731 * 86_400_000;

/// `None` means "no limit" or "never", unless a field says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u32,
    pub max_message_bytes: usize,
    pub max_decompressed_record_bytes: usize,
    pub compression: CompressionType,
    /// `None`: half the replicas, rounded up.
    pub min_insync_replicas: Option<u16>,
    pub unclean_leader_election: bool,
    pub flush_messages: Option<i64>,
    pub flush_ms: Option<i64>,
    pub delete: bool,
    pub compact: bool,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub backpressure: Option<Backpressure>,
    pub schedule_delay_ms: i64,
    pub tiering: Option<Tiering>,
    /// Whether what only the bucket has goes once tiering is off.
    pub deletes_remote_on_disable: bool,
    pub is_backed_up: bool,
    /// The broker's. It is here so that a change reaches the logs as a topic's own does.
    pub producer_id_expiration_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompressionType {
    Producer,
    Uncompressed,
    Gzip { level: i32 },
    Snappy,
    Lz4 { level: i32 },
    Zstd { level: i32 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backpressure {
    pub group: String,
    pub max_age_ms: u64,
    pub min_bytes_per_second: u64,
}

/// Checks a topic config that a user asks for, and returns the value in its usual spelling.
pub fn check_topic_config(name: &str, value: &str) -> Result<String, SettingError> {
    topic_definition(name)?.check(value)
}

pub fn topic_definition(name: &str) -> Result<&'static Definition, SettingError> {
    TOPIC.iter().find(|config| config.name == name).ok_or_else(|| {
        let meant = TOPIC.iter().find(|config| config.synonyms.iter().any(|(synonym, _)| *synonym == name));
        let suggestion =
            meant.map(|config| config.name).or_else(|| closest(name, TOPIC.iter().map(|config| config.name)));
        SettingError::Unknown { scope: "topic config", name: shortened(name), suggestion }
    })
}

impl BrokerSettings {
    /// A topic's settings, given its own configs. Those come from the cluster's metadata, where
    /// another release may have written them, so one that is not understood is passed over.
    pub fn topic(&self, overrides: &BTreeMap<String, String>) -> TopicSettings {
        let text = |name| {
            let config = topic_definition(name).expect("a name in the table");
            self.value_under(config, overrides).unwrap_or_default()
        };
        let optional = |name| text(name).parse::<i64>().ok();
        let number = |name| optional(name).expect("a number with a default");
        let mut policy = text("cleanup.policy");
        // Under a broker's default, compaction would take records before they are scheduled.
        if overrides.contains_key(SCHEDULE_TARGET) && policy.contains("compact") {
            policy = "delete".into();
        }
        let local = |name, total| Some(number(name)).filter(|limit| *limit != -2).or_else(|| optional(total));
        let tiering = (text(remote::STORAGE_ENABLE) == "true").then(|| Tiering {
            local_retention_ms: local("local.retention.ms", "retention.ms").filter(|ms| *ms >= 0),
            local_retention_bytes: local("local.retention.bytes", "retention.bytes")
                .and_then(|it| it.try_into().ok()),
            is_paused: text(remote::COPY_DISABLE) == "true",
        });
        TopicSettings {
            is_backed_up: tiering.is_some() || text(remote::BACKUP_ENABLE) == "true",
            tiering,
            deletes_remote_on_disable: text(remote::DELETE_ON_DISABLE) == "true",
            retention_ms: optional("retention.ms").filter(|ms| *ms >= 0),
            retention_bytes: number("retention.bytes").try_into().ok(),
            segment_bytes: number("segment.bytes") as u64,
            segment_ms: number("segment.ms"),
            index_interval_bytes: number("index.interval.bytes") as u32,
            max_message_bytes: number("max.message.bytes") as usize,
            max_decompressed_record_bytes: number("max.decompressed.message.bytes") as usize,
            compression: match &*text("compression.type") {
                "uncompressed" => CompressionType::Uncompressed,
                "gzip" => CompressionType::Gzip { level: number("compression.gzip.level") as i32 },
                "snappy" => CompressionType::Snappy,
                "lz4" => CompressionType::Lz4 { level: number("compression.lz4.level") as i32 },
                "zstd" => CompressionType::Zstd { level: number("compression.zstd.level") as i32 },
                _ => CompressionType::Producer,
            },
            producer_id_expiration_ms: self.producer_id_expiration_ms,
            min_insync_replicas: optional("min.insync.replicas").map(|n| n.try_into().unwrap_or(u16::MAX)),
            unclean_leader_election: text("unclean.leader.election.enable") == "true",
            flush_messages: optional("flush.messages").filter(|records| *records != i64::MAX),
            flush_ms: optional("flush.ms").filter(|ms| *ms != i64::MAX),
            delete: policy.contains("delete"),
            compact: policy.contains("compact"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            delete_retention_ms: number("delete.retention.ms"),
            min_cleanable_dirty_ratio: text("min.cleanable.dirty.ratio")
                .parse()
                .expect("a ratio with a default"),
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            schedule_delay_ms: number(SCHEDULE_DELAY),
            backpressure: Some(text(BACKPRESSURE_GROUP)).filter(|it| !it.is_empty()).map(|group| {
                Backpressure {
                    group: group.into(),
                    max_age_ms: number("tailrace.backpressure.max.age.ms") as u64,
                    min_bytes_per_second: number("tailrace.backpressure.min.bytes.per.second") as u64,
                }
            }),
        }
    }

    /// A topic's or a group's own value, or else the broker's, or else the default.
    pub(crate) fn value_under(
        &self,
        config: &Definition,
        overrides: &BTreeMap<String, String>,
    ) -> Option<Cow<'_, str>> {
        let own = overrides.get(config.name).and_then(|value| config.kind.normalise(value));
        let from_broker = || {
            config.synonyms.iter().find_map(|&(name, unit)| {
                let value = self.values_of(name).next()?.value;
                Some(match value.parse::<i64>() {
                    Ok(count) if unit > 1 && count > 0 => count.saturating_mul(unit).to_string().into(),
                    _ => value.into(),
                })
            })
        };
        own.map(Cow::Owned).or_else(from_broker).or(config.default.map(Cow::Borrowed))
    }
}
