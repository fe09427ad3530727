//! Questions about one topic, group, user or broker: its configs, its owner, and deleting a group.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::owners::Owned;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigsOf {
    Topic(String),
    Group(String),
    Broker(i32),
    /// Only what has been set for all while they run.
    AllBrokers,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Config")]
pub struct ConfigReport {
    pub name: String,
    pub value: Option<String>,
    /// What it would be, were it not set on the topic or the group, or anywhere for a broker.
    pub default: Option<String>,
    /// `topic`, `group`, `this-broker`, `all-brokers`, `startup` or `default`.
    pub source: String,
    /// Null for a setting of Kafka's that has no effect here.
    pub description: Option<String>,
}

/// Which Kubernetes resource manages it, if any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OwnerOf {
    Named(Owned, String),
    /// The answer names nothing, since brokers do not know their Cluster's name.
    Cluster,
}

/// Deletes a group that has no members, or only its offsets in a topic that it no longer reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteGroup {
    pub group: String,
    pub topic: Option<String>,
}
