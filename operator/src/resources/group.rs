//! The `ConsumerGroup` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{KafkaResource, duration, keyed_conditions};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "ConsumerGroup",
    namespaced,
    doc = "Watches and steers a consumer group. Groups work without it, and deleting it leaves the group as it is.",
    shortname = "trg",
    category = "tailrace",
    status = "ConsumerGroupStatus",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Members", type_ = "integer", json_path = ".status.members"),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag"),
    printcolumn(name = "Lag-Age", type_ = "string", json_path = ".status.lagAge"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Cause", type_ = "string", json_path = ".status.cause", priority = 1),
    validation = Rule::new(
        "(has(self.spec.groupId) ? self.spec.groupId : self.metadata.name) == (has(oldSelf.spec.groupId) ? oldSelf.spec.groupId : self.metadata.name)"
    ).message("groupId cannot change; create another ConsumerGroup")
)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSpec {
    /// The Cluster's name, or NAMESPACE/NAME. It cannot change.
    #[schemars(length(max = 116))]
    #[x_kube(
        validation = Rule::new("self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')")
            .message("cluster must be a Cluster's name, or NAMESPACE/NAME"),
        validation = Rule::new("self == oldSelf")
            .message("a group cannot move to another cluster; create another ConsumerGroup")
    )]
    pub cluster: String,
    /// The consumers' group.id, where Kubernetes does not allow it as the resource's name. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group_id: Option<String>,
    /// Moves the group, even while it runs. Give one of ago, time, position and offsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<RewindSpec>,
    /// When the backlog counts as too old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<BacklogSpec>,
    /// For share consumers and RocketMQ's: retries, dead letters and order. A group that RocketMQ's clients create
    /// starts with other values for what is left out: 17 deliveries, RocketMQ's backoff, and dlq.GROUP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueSpec>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// Where the group begins in a topic that is new to it. Left out: Latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_from: Option<Position>,
    /// How often a record is delivered before it is given up. Left out: 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 100))]
    pub max_deliveries: Option<i32>,
    /// The pause after each failed delivery, such as 1s, 10m or 2h, and at most 1d. The last repeats. Left out: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "durations")]
    pub backoff: Option<Vec<String>>,
    /// Takes a whole copy of each record that is given up, and is created if need be. Its name begins with "dlq.". Left out: they can be resent only while their own topic has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub dead_letter_topic: Option<String>,
    /// With Key, a key's next record is delivered only once the one before is finished. Left out: None.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering: Option<Ordering>,
    /// How long a consumer may hold a record, from 1s to 12h. Left out: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub lock_duration: Option<String>,
    /// Whether to leave out the records of open and aborted transactions. Left out: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_committed: Option<bool>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ordering {
    None,
    Key,
}

fn durations(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 100, "items": duration(generator)})
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("[has(self.ago), has(self.time), has(self.position), has(self.offsets)].exists_one(it, it)")
        .message("rewind needs exactly one of ago, time, position and offsets"),
    validation = Rule::new("!has(self.offsets) || (!has(self.topics) && !has(self.partition))")
        .message("rewind.offsets names its own topics and partitions"),
    validation = Rule::new("!has(self.partition) || has(self.topics)").message("rewind.partition needs rewind.topics")
)]
pub struct RewindSpec {
    /// Any new text. The group takes each id only once, whatever else changes.
    #[schemars(length(min = 1, max = 255))]
    pub id: String,
    /// To the records of this long before the rewind is done, such as 90s, 1h30m or 2d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub ago: Option<String>,
    /// To the first record stamped at or after a time such as 2026-01-31T09:30:00Z.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time: Option<String>,
    /// To the oldest record, or past the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// To these offsets. Other partitions stay where they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 10000))]
    pub offsets: Option<Vec<PartitionOffset>>,
    /// Only in these topics. Left out: all that the group has offsets in or subscribes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000))]
    pub topics: Option<Vec<String>>,
    /// Only in this partition of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub partition: Option<i32>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Position {
    Earliest,
    Latest,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionOffset {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    #[schemars(range(min = 0))]
    pub partition: i32,
    /// The next offset to read.
    #[schemars(range(min = 0))]
    pub offset: i64,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacklogSpec {
    /// Such as 90s or 10m. Past it the condition BacklogTooOld is true, and the shipped alert fires.
    #[schemars(schema_with = "duration")]
    pub max_age: String,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the spec is applied, whether or not consumers run. BacklogTooOld: the backlog is past backlog.maxAge. QueueUnused: queue is set, but the group is not a share group.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// Set while this resource owns the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,
    /// As Kafka names it, or Absent. This and the figures below are refreshed every 30 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The consumers in the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<i64>,
    /// Records that the group has yet to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<i64>,
    /// How long the oldest of them has waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_age: Option<String>,
    /// Records that the group will never get: they expired, were skipped or given up, or a view could not read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<i64>,
    /// Dead letters that wait to be resent or discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_dead_letters: Option<i64>,
    /// The likely cause of the backlog, if one stands out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The id of the last rewind that is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind_id: Option<String>,
    /// Why the present spec's rewind was refused. It is not tried again until the spec changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind_refusal: Option<String>,
    /// The group configs that this resource has set, and so removes when they leave its spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_config: Vec<String>,
}

impl KafkaResource for ConsumerGroup {
    fn cluster_name(&self) -> &str {
        &self.spec.cluster
    }

    fn kafka_name(&self) -> &str {
        self.spec.group_id.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    fn is_owner(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.group_id.is_some())
    }
}
