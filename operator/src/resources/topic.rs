//! The `Topic` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::Rule;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::internal;
use tailrace_settings::MAX_SCHEDULE_DELAY_MS;

use super::{Config, KafkaResource, config, duration, keyed_conditions, quantity};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "Topic",
    namespaced,
    doc = "A topic in a Tailrace cluster. Only the fields that are set are enforced.",
    shortname = "trt",
    category = "tailrace",
    status = "TopicStatus",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Topic", type_ = "string", json_path = ".status.topicName", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = 1
    ),
    validation = Rule::new("has(self.spec.topicName) || size(self.metadata.name) <= 249")
        .message("a topic's name has at most 249 characters; set spec.topicName to a shorter one"),
    validation = Rule::new(
        "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : self.metadata.name)"
    ).message("a topic cannot be renamed; create another Topic"),
    validation = Rule::new("!has(self.spec.view) || !(has(self.spec.partitions) || has(self.spec.replicas) || has(self.spec.backpressure))")
        .message("a view has its source's partitions, replicas and backpressure; leave them out"),
    // A mistyped source, for which no view was ever made, may be corrected.
    validation = Rule::new(
        "!has(oldSelf.status) || !has(oldSelf.status.topicId) || (has(self.spec.view) ? self.spec.view.source : '') == (has(oldSelf.spec.view) ? oldSelf.spec.view.source : '')"
    ).message("a view's source cannot change; create another Topic"),
    validation = Rule::new("!has(self.spec.view) || !has(self.spec.schedule)")
        .message("a view takes no writes, and so cannot have a schedule"),
    validation = Rule::new(
        "!has(self.spec.schedule) || self.spec.schedule.target != (has(self.spec.topicName) ? self.spec.topicName : self.metadata.name)"
    ).message("schedule.target must be another topic than this one"),
    // One that never took effect, as on a topic with records, may be taken back.
    validation = Rule::new(
        "has(self.spec.schedule) || !has(oldSelf.spec.schedule) || !has(oldSelf.status) || !has(oldSelf.status.scheduleTarget)"
    ).message("schedule cannot be removed: its pending timers would be lost; change its target, or create another Topic"),
    // A count that never took effect, such as a mistyped one, may be lowered.
    validation = Rule::new(
        "!has(self.spec.partitions) || (has(oldSelf.spec.partitions) && self.spec.partitions >= oldSelf.spec.partitions) || !has(oldSelf.status) || !has(oldSelf.status.partitions) || self.spec.partitions >= oldSelf.status.partitions"
    ).message("partitions cannot decrease: their records would be lost")
)]
#[x_kube(
    validation = config::minimum_fits("replicas")[0].clone(),
    validation = config::minimum_fits("replicas")[1].clone()
)]
#[serde(rename_all = "camelCase")]
pub struct TopicSpec {
    /// The Cluster's name, or NAMESPACE/NAME. It cannot change.
    #[schemars(length(max = 116))]
    #[x_kube(
        validation = Rule::new("self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')")
            .message("cluster must be a Cluster's name, or NAMESPACE/NAME"),
        validation = Rule::new("self == oldSelf")
            .message("a topic cannot move to another cluster; create another Topic")
    )]
    pub cluster: String,
    /// The topic's name, where Kubernetes does not allow it as the resource's. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249))]
    #[x_kube(validation = is_topic_name(), validation = is_not_internal())]
    pub topic_name: Option<String>,
    /// It can only grow, which sends most keys to another partition. Left out: the cluster's default for a new topic, and as it is for an
    /// existing one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50000))]
    pub partitions: Option<i32>,
    /// Copies of each partition. A change moves replicas. Left out: the cluster's default for a new topic, and as it is for
    /// an existing one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub replicas: Option<i32>,
    /// Topic configs, under Kafka's names. Values are numbers, booleans or strings. remote.storage.enable and local.retention.ms
    /// tier the topic, and tailrace.backup.enable: false leaves its records out of the backup.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    #[schemars(schema_with = "config::schema")]
    pub config: Config,
    /// Whether deleting this resource keeps the topic (Retain) or deletes it and its records (Delete).
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Slows the topic's producers while a group's backlog in it is too old. It slows a producer's whole connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backpressure: Option<BackpressureSpec>,
    /// Makes it a read-only view: it stores nothing, and shows the records of another topic that match a filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<ViewSpec>,
    /// Makes it a schedule topic: its records go to another topic when they are due. An existing topic must be empty, and stays one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleSpec>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = delay_fits())]
pub struct ScheduleSpec {
    /// The other topic's name, which in another namespace than the Cluster's must be one of its own names. A change also redirects the pending timers.
    #[schemars(length(max = 249))]
    #[x_kube(validation = is_topic_name(), validation = is_not_internal())]
    pub target: String,
    /// How long a record waits if it names no time, such as 90s or 30m, and at most 731d. A change leaves the pending timers as they are. Left out: 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub delay: Option<String>,
}

fn is_topic_name() -> Rule {
    Rule::new("self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && self != '..'")
        .message("a topic's name uses ASCII letters, digits, '.', '_' and '-', and is not '.' or '..'")
}

fn is_not_internal() -> Rule {
    let names: Vec<_> = internal::ALL.iter().map(|topic| topic.name).collect();
    let differences: Vec<_> = names.iter().map(|name| format!("self != '{name}'")).collect();
    Rule::new(differences.join(" && "))
        .message(&*format!("these names belong to the brokers: {}", names.join(", ")))
}

/// CEL's own durations have no days or weeks, and its integers would overflow.
fn delay_fits() -> Rule {
    const DAY_MS: i64 = 86_400_000;
    let units =
        [("w", 7 * DAY_MS), ("d", DAY_MS), ("h", 3_600_000), ("m([0-9]|$)", 60_000), ("s", 1000), ("ms", 1)];
    let terms = units
        .map(|(unit, ms)| format!("double('0' + self.delay.find('[0-9]+{unit}').find('[0-9]+')) * {ms}.0"));
    Rule::new(format!("!has(self.delay) || {} <= {MAX_SCHEDULE_DELAY_MS}.0", terms.join(" + ")))
        .message(&*format!("schedule.delay is at most {}d", MAX_SCHEDULE_DELAY_MS / DAY_MS))
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewSpec {
    /// The other topic's name, as clients use it. It cannot change.
    #[schemars(length(min = 1, max = 249))]
    pub source: String,
    /// A SQL condition on key, timestamp, headers.NAME and value.FIELD.
    #[schemars(length(min = 1, max = 4096))]
    pub filter: String,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackpressureSpec {
    /// The group's id, which in another namespace than the Cluster's must be one of its own names. Producers are never slowed while it has no members.
    #[schemars(length(min = 1, max = 255))]
    pub group: String,
    /// How old its backlog may be, such as 90s or 1h30m. Left out: 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub max_age: Option<String>,
    /// What the producers together may write even then. Left out: 1Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantity")]
    pub min_bytes_per_second: Option<IntOrString>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the topic matches the spec, and every partition takes acks=all writes. Slowed: backpressure holds its producers back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// The name that clients use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_name: Option<String>,
    /// Set while this resource owns the topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// As the brokers report it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i32>,
    /// As the brokers report it. While partitions differ, it is the count that is furthest from the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// Where its records go, if the brokers have it as a schedule topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_target: Option<String>,
    /// The configs that this resource has set, and so removes when they leave its spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_config: Vec<String>,
    /// The first 100 partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<Assignment>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The partition's number.
    pub partition: i32,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<i32>,
    /// Absent while the partition is offline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<i32>,
    /// The replicas that are in sync.
    pub isr: Vec<i32>,
}

impl Topic {
    /// The name that clients use.
    pub fn topic_name(&self) -> &str {
        self.spec.topic_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// The topics whose changes may change its status.
    pub fn watched_names(&self) -> impl Iterator<Item = &str> {
        let source = self.spec.view.as_ref().map(|view| view.source.as_str());
        let target = self.status.as_ref().and_then(|status| status.schedule_target.as_deref());
        [self.topic_name()].into_iter().chain(source).chain(target)
    }
}

impl KafkaResource for Topic {
    fn cluster_name(&self) -> &str {
        &self.spec.cluster
    }

    fn kafka_name(&self) -> &str {
        self.topic_name()
    }

    fn is_owner(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.topic_id.is_some())
    }
}
