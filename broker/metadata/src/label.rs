//! What a broker notes about a topic beside its logs, in case the metadata forgets it: [`Label`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_settings::TopicSettings;

use crate::{Image, Topic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub partitions: i32,
    pub replicas: i16,
    pub configs: BTreeMap<String, String>,
    /// See [`Image::config_revision`].
    pub revision: u64,
    // These four were in force, whether by the topic's configs or by the brokers'.
    retention_ms: Option<i64>,
    retention_bytes: Option<u64>,
    delete: bool,
    compact: bool,
}

impl Label {
    pub fn of(image: &Image, topic: &Topic, settings: &TopicSettings) -> Label {
        let TopicSettings { retention_ms, retention_bytes, delete, compact, .. } = *settings;
        Label {
            name: topic.name.to_string(),
            partitions: topic.partitions.len() as i32,
            replicas: topic.replication_factor() as i16,
            configs: topic.configs.clone(),
            revision: image.config_revision(topic.id),
            retention_ms,
            retention_bytes,
            delete,
            compact,
        }
    }

    /// The value of `cleanup.policy`.
    pub fn policy(&self) -> String {
        let policies = [(self.compact, "compact"), (self.delete, "delete")];
        policies.iter().filter(|(on, _)| *on).map(|(_, name)| *name).collect::<Vec<_>>().join(",")
    }

    /// The changes of config after which a topic with these settings keeps all that it kept then.
    /// There are none if its configs, of this `revision`, are the later ones.
    pub fn changes_to_keep(&self, now: &TopicSettings, revision: u64) -> BTreeMap<String, Option<String>> {
        let mut changes = BTreeMap::new();
        if self.revision < revision {
            return changes;
        }
        // Retention would at once delete the old keys of a compacted topic.
        let adds_delete = self.delete && !now.delete;
        if adds_delete && !self.compact {
            // It had stopped compacting, which must not begin again either.
            let keep_all = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
            return keep_all.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect();
        }
        if !adds_delete && ((now.delete && !self.delete) || (now.compact && !self.compact)) {
            changes.insert("cleanup.policy".into(), Some(self.policy()));
        }
        let bytes = |limit: Option<u64>| limit.map(|bytes| bytes as i64);
        for (name, then, now) in [
            ("retention.ms", self.retention_ms, now.retention_ms),
            ("retention.bytes", bytes(self.retention_bytes), bytes(now.retention_bytes)),
        ] {
            if self.delete && now.unwrap_or(i64::MAX) < then.unwrap_or(i64::MAX) {
                changes.insert(name.into(), Some(then.unwrap_or(-1).to_string()));
            }
        }
        changes
    }
}
