//! The `User` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{KafkaResource, keyed_conditions, quantity, secret_name};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "User",
    namespaced,
    doc = "A login, what it may do, and the Secret NAME-tailrace that a client needs. Deleting it revokes the access.",
    shortname = "tru",
    category = "tailrace",
    status = "UserStatus",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "User", type_ = "string", json_path = ".status.userName", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = 1
    ),
    validation = Rule::new("size(self.metadata.name) <= 244")
        .message("a User's name has at most 244 characters, so that its Secret's fits"),
    validation = Rule::new(
        "(has(self.spec.userName) ? self.spec.userName : self.metadata.name) == (has(oldSelf.spec.userName) ? oldSelf.spec.userName : self.metadata.name)"
    ).message("a user cannot be renamed; create another User"),
    validation = Rule::new("!has(self.spec.passwordFrom) || !has(self.spec.userName) || !self.spec.userName.contains('=')")
        .message("a userName with '=' is a certificate's subject, and has no password")
)]
#[serde(rename_all = "camelCase")]
pub struct UserSpec {
    /// The Cluster's name, or NAMESPACE/NAME. It cannot change.
    #[schemars(length(max = 116))]
    #[x_kube(
        validation = Rule::new("self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')")
            .message("cluster must be a Cluster's name, or NAMESPACE/NAME"),
        validation = Rule::new("self == oldSelf")
            .message("a user cannot move to another cluster; create another User")
    )]
    pub cluster: String,
    /// The name to log in with, where Kubernetes does not allow it as the resource's. One with "=", such as
    /// CN=billing, is a client certificate's subject and gets no password. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 80), regex(pattern = "^[A-Za-z0-9][ -~]*$"))]
    pub user_name: Option<String>,
    /// All that the user may do: its other ACLs are removed. Left out, its ACLs are left as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub access: Option<Vec<Access>>,
    /// How fast all the user's clients together may go, on each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Quotas>,
    /// Takes the password from a Secret in the User's namespace. Left out, the operator makes one up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_from: Option<PasswordFrom>,
    /// Takes over a user that already has another password, which shuts out the clients that use it. Only
    /// in the Cluster's namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace_password: bool,
    /// Adds accessKey, secretKey and endpoints to the Secret, for RocketMQ's clients. Write `rocketmq: {}`.
    /// Removing it revokes the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rocketmq: Option<UserRocketMq>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserRocketMq {}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new(
    "[has(self.topic), has(self.topicPrefix), has(self.group), has(self.groupPrefix), has(self.transactionalId), has(self.transactionalIdPrefix), has(self.cluster) && self.cluster].exists_one(it, it)"
).message("each entry of access needs exactly one of topic, topicPrefix, group, groupPrefix, transactionalId, transactionalIdPrefix and cluster"))]
#[x_kube(
    validation = Rule::new("!has(self.topic) || self.topic.matches('^([*]|[-._a-zA-Z0-9]+)$')")
        .message("topic is one topic's name, or \"*\" alone; for the topics that begin with pay. write `topicPrefix: pay.`"),
    validation = Rule::new("!has(self.topicPrefix) || self.topicPrefix.matches('^[-._a-zA-Z0-9]+$')")
        .message("topicPrefix is the plain start of a name, such as pay. with no *"),
    validation = Rule::new("(!has(self.group) || self.group == '*' || !self.group.contains('*')) && (!has(self.transactionalId) || self.transactionalId == '*' || !self.transactionalId.contains('*'))")
        .message("* stands for all only when it is alone; use groupPrefix or transactionalIdPrefix"),
    validation = Rule::new("(!has(self.groupPrefix) || !self.groupPrefix.contains('*')) && (!has(self.transactionalIdPrefix) || !self.transactionalIdPrefix.contains('*'))")
        .message("a prefix is the plain start of a name, with no *")
)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// A topic or a view, or "*" for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub topic: Option<String>,
    /// The topics whose names begin with this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub topic_prefix: Option<String>,
    /// A group, or "*" for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group: Option<String>,
    /// The groups whose ids begin with this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group_prefix: Option<String>,
    /// A transactional id, or "*" for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub transactional_id: Option<String>,
    /// The transactional ids that begin with this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub transactional_id_prefix: Option<String>,
    /// True for the cluster itself. Only Users in the Cluster's namespace may have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<bool>,
    /// Kafka's operations: Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs,
    /// IdempotentWrite, ClusterAction or All.
    #[schemars(length(min = 1, max = 11))]
    pub allow: Vec<Allowed>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Allowed {
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    ClusterAction,
    All,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    /// Such as 10Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantity")]
    pub produce_bytes_per_second: Option<Value>,
    /// Such as 10Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantity")]
    pub consume_bytes_per_second: Option<Value>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasswordFrom {
    /// The Secret's name.
    #[schemars(schema_with = "secret_name")]
    pub name: String,
    /// The entry that holds the password.
    #[schemars(length(min = 1, max = 253))]
    #[serde(default = "default_key")]
    pub key: String,
}

fn default_key() -> String {
    "password".into()
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: the brokers hold the credential, the ACLs and the quotas, and the Secret works.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// Set while this resource owns the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_name: Option<String>,
    /// The Secret with username, password, ca.crt, bootstrap.servers and client.properties, and with spec.rocketmq
    /// also accessKey, secretKey and endpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
}

impl User {
    pub fn secret_name(&self) -> String {
        format!("{}-tailrace", self.metadata.name.as_deref().unwrap_or_default())
    }

    /// Otherwise it is a certificate's subject.
    pub fn has_password(&self) -> bool {
        !self.kafka_name().contains('=')
    }
}

impl KafkaResource for User {
    fn cluster_name(&self) -> &str {
        &self.spec.cluster
    }

    fn kafka_name(&self) -> &str {
        self.spec.user_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    fn is_owner(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.user_name.is_some())
    }
}
