//! Questions about what brokers keep under `set-aside/`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_metadata::Label;
use tailrace_types::{BrokerEpoch, BrokerId, LeaderEpoch, LogPosition, Offset, PartitionId, ProducerId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAside {
    /// Only the logs of the topic with this name or id.
    pub topic: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// The run of each broker that answered.
    pub runs: BTreeMap<BrokerId, BrokerEpoch>,
    /// Why each of the others did not.
    pub silent: BTreeMap<BrokerId, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub broker: BrokerId,
    /// Its path under `set-aside/`.
    pub name: String,
    pub reason: String,
    pub since_ms: Option<i64>,
    /// Without the entries inside it.
    pub bytes: u64,
    pub partition: Option<PartitionId>,
    pub label: Option<Label>,
    /// For a log: what it holds, or why it does not open.
    pub log: Option<Result<Content, String>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Content {
    pub start: Offset,
    pub position: LogPosition,
    pub open_transactions: usize,
    pub last_producer: Option<ProducerId>,
}

impl Entry {
    pub fn topic(&self) -> Option<&str> {
        Some(&self.label.as_ref()?.name)
    }

    pub fn is_of(&self, name_or_id: &str) -> bool {
        self.topic() == Some(name_or_id)
            || self.partition.is_some_and(|id| id.topic.to_string() == name_or_id)
    }

    pub fn content(&self) -> Option<Content> {
        self.log.as_ref()?.as_ref().ok().copied()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TakeBack {
    /// A name or an id.
    pub topic: String,
    pub new_name: Option<String>,
    pub configs: BTreeMap<String, String>,
    /// Go on without brokers that do not answer, and without logs that do not open.
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakenBack {
    pub topic: String,
    /// The partitions that are added, each with its log if it has one. None, if the topic has them all.
    pub partitions: Vec<(i32, Option<Entry>)>,
    /// Whether retention was turned off.
    pub keeps_all: bool,
    /// The topic's entries that stay set aside.
    pub left: usize,
}

/// For one broker: these logs are to become those partitions, once the metadata has them at those epochs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub logs: Vec<(String, PartitionId, LeaderEpoch)>,
}

/// Deletes entries, by their names on each broker. One that is gone already is no error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Discard {
    pub entries: BTreeMap<BrokerId, Vec<String>>,
}
