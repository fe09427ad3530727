//! The topics in which brokers keep their own state: [`InternalTopic`], and the table of them all.

use std::collections::BTreeMap;

use tailrace_settings::BrokerSettings;

use crate::{Image, Layout};

/// Only brokers write to it. It never grows, and cannot be deleted.
#[derive(Debug)]
pub struct InternalTopic {
    pub name: &'static str,
    /// Whether a client's transaction may include its partitions.
    pub joins_transactions: bool,
    /// It cannot be changed.
    pub cleanup_policy: &'static str,
    /// The brokers' setting that gives its replication factor.
    pub replicas_setting: &'static str,
    shape: fn(&BrokerSettings) -> Shape,
}

/// What the settings say of an internal topic.
struct Shape {
    partitions: i32,
    replicas: Option<i16>,
    segment_bytes: String,
    min_isr: Option<String>,
}

/// Consumer groups and their offsets.
pub const OFFSETS: InternalTopic = InternalTopic {
    name: "__consumer_offsets",
    joins_transactions: true,
    cleanup_policy: "compact",
    replicas_setting: "offsets.topic.replication.factor",
    shape: |settings| Shape {
        partitions: settings.offsets_topic_num_partitions,
        replicas: settings.offsets_topic_replication_factor,
        segment_bytes: settings.offsets_topic_segment_bytes.to_string(),
        min_isr: None,
    },
};

/// Each transactional id's producer and transaction.
pub const TRANSACTIONS: InternalTopic = InternalTopic {
    name: "__transaction_state",
    joins_transactions: false,
    cleanup_policy: "compact",
    replicas_setting: "transaction.state.log.replication.factor",
    shape: |settings| Shape {
        partitions: settings.transaction_topic_num_partitions,
        replicas: settings.transaction_topic_replication_factor,
        segment_bytes: settings.transaction_topic_segment_bytes.to_string(),
        min_isr: settings.transaction_topic_min_isr.map(|count| count.to_string()),
    },
};

/// The pending timers of all schedule topics. Its leaders move its start themselves.
pub const TIMERS: InternalTopic = InternalTopic {
    name: "__tailrace_timers",
    joins_transactions: false,
    cleanup_policy: "",
    replicas_setting: "tailrace.timers.topic.replication.factor",
    shape: |settings| Shape {
        partitions: settings.timers_topic_num_partitions,
        replicas: settings.timers_topic_replication_factor,
        segment_bytes: settings.timers_topic_segment_bytes.to_string(),
        min_isr: None,
    },
};

pub const ALL: &[InternalTopic] = &[OFFSETS, TRANSACTIONS, TIMERS];

pub fn named(name: &str) -> Option<&'static InternalTopic> {
    ALL.iter().find(|topic| topic.name == name)
}

impl InternalTopic {
    /// Counting the founders keeps an early client from settling for too few replicas.
    pub fn layout(&self, settings: &BrokerSettings, image: &Image) -> Layout {
        let Shape { partitions, replicas, .. } = (self.shape)(settings);
        let usual = image.expected_brokers().clamp(1, 3) as i16;
        Layout::Spread { partitions: Some(partitions), replicas: replicas.or(Some(usual)) }
    }

    pub fn configs(&self, settings: &BrokerSettings) -> BTreeMap<String, String> {
        let Shape { segment_bytes, min_isr, .. } = (self.shape)(settings);
        let min_isr = min_isr.map(|count| ("min.insync.replicas".into(), count));
        [("segment.bytes".into(), segment_bytes)].into_iter().chain(min_isr).collect()
    }
}
