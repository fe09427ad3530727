//! What the operator reports of a `Cluster`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BackupSummary, RestoreProgress, RestoreSpec, keyed_conditions};

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Available: every partition has a leader. Applied: the spec is in force. Ready: both, and
    /// every broker is up. Replicated: no topic has only one replica. Finalized: no upgrade is open.
    /// Secured: every client must log in; its message says who can get in. Spread: no brokers share a node, or one of several racks, whose loss
    /// would stop writes. Confined: each allowed namespace keeps to its own names and limits. BackedUp: the bucket has all but
    /// the last few seconds. Restored: a restore has copied everything, and its source can go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// The id on the brokers' disks. While it is set, the operator founds no other cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The address for clients inside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<String>,
    /// The address for clients outside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_bootstrap: Option<String>,
    /// The address for RocketMQ's clients inside Kubernetes, once a broker has the port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rocketmq_endpoint: Option<String>,
    /// The address for RocketMQ's clients outside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_rocketmq_endpoint: Option<String>,
    /// The address of the console and the HTTP API inside Kubernetes, once a broker has the port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console_url: Option<String>,
    /// How many broker pods exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<i32>,
    /// How many brokers are live and have a ready pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_brokers: Option<i32>,
    /// Selects the broker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The broker that leads the metadata quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<i32>,
    /// The registered brokers, as the controller knows them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<BrokerStatus>,
    /// Present while replicas move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moves: Option<MovesStatus>,
    /// Present with objectStorage. It is refreshed about once a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupSummary>,
    /// Present if the cluster was founded from a backup, or is to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreProgress>,
    /// What the pods have of spec.restore. It outlasts that field until Restored is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_source: Option<RestoreSpec>,
    /// The finalized data format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<i32>,
    /// The settings that the operator has set on the running brokers, and so removes when they leave the spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_config: Vec<String>,
    /// A digest of the brokers and racks over which replicas were last evened out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balanced_for: Option<String>,
    /// The value of each annotation whose order has been carried out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub handled: BTreeMap<String, String>,
    /// What has been turned on, and so stays on unless the spec says otherwise outright. The claims hold a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Safeguard>>")]
    pub safeguards: Option<BTreeSet<Safeguard>>,
    /// The last try at moving a broker to a free node, while brokers share one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_attempt: Option<SpreadAttempt>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Safeguard {
    Tls,
    Authentication,
    NoPlaintext,
    NetworkPolicy,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpreadAttempt {
    /// The uid of the pod that was to go.
    pub pod: String,
    /// A digest of the nodes that were free.
    pub nodes: String,
    /// How many nodes and racks the brokers were on.
    pub places: i32,
    /// When it began.
    pub time: Time,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerStatus {
    /// The pod's ordinal.
    pub id: i32,
    /// Whether the controller hears its heartbeats.
    pub live: bool,
    /// Whether it votes in the metadata quorum.
    pub voter: bool,
    /// Its node's value for spec.rackLabel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// Whether it is being drained and removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
    /// The address that clients outside Kubernetes are told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MovesStatus {
    /// Partitions that are being copied.
    pub active: i32,
    /// Partitions that must move and have not begun. Moves that only even out are not counted ahead.
    pub waiting: i32,
    /// How much of the active moves' bytes has arrived.
    pub percent_copied: i32,
    /// The first 20 active moves, as "orders-3: 0,1,2 -> 0,1,4".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<String>,
}
