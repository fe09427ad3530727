//! The `Cluster` resource.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tailrace_settings::BrokerSettings;

use super::tenants::allowed_namespaces;
use super::{
    AllowedNamespace, ClusterStatus, Config, ObjectStorage, RestoreSpec, Security, config, free_form,
    quantities, quantity, secret_name,
};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "Cluster",
    namespaced,
    doc = "A set of Tailrace brokers. Clients connect to NAME.NAMESPACE.svc:9092, or with TLS to port 9094.",
    shortname = "trc",
    category = "tailrace",
    status = "ClusterStatus",
    scale(
        spec_replicas_path = ".spec.brokers",
        status_replicas_path = ".status.pods",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Brokers", type_ = "integer", json_path = ".status.readyBrokers"),
    printcolumn(name = "Bootstrap", type_ = "string", json_path = ".status.bootstrap"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "External", type_ = "string", json_path = ".status.externalBootstrap", priority = 1),
    printcolumn(
        name = "Backup",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='BackedUp')].reason",
        priority = 1
    ),
    printcolumn(name = "RocketMQ", type_ = "string", json_path = ".status.rocketmqEndpoint", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = 1
    ),
    validation = Rule::new("size(self.metadata.name) <= 52")
        .message("a Cluster's name has at most 52 characters, or Kubernetes cannot create its pods"),
    validation = Rule::new("self.metadata.name.matches('^[a-z][-a-z0-9]*$')").message(
        "a Cluster's name is also its Service's: begin with a letter, and use only a-z, 0-9 and '-'"
    )
)]
#[x_kube(validation = Rule::new(
    "!has(self.external) || self.external.insecure || (has(self.security) && has(self.security.tls) && has(self.security.authentication))"
).message(
    "external needs security.tls and security.authentication, or anyone who reaches its ports can read and delete every record; set external.insecure: true to accept that"
))]
#[x_kube(validation = Rule::new(
    "!has(self.rocketmq) || !has(self.rocketmq.externalPort) || !has(self.external) || !has(self.external.firstPort) || self.rocketmq.externalPort < self.external.firstPort || self.rocketmq.externalPort > self.external.firstPort + self.brokers"
).message(
    "rocketmq.externalPort is among the ports that external.firstPort gives to bootstrap and the brokers; choose one below firstPort"
))]
#[x_kube(
    validation = Rule::new(stays("has(S.security) && has(S.security.tls)"))
        .message("this turns TLS off; write `tls: {}` to keep it, or set security.insecure: true"),
    validation = Rule::new(stays("has(S.security) && has(S.security.authentication)"))
        .message("this turns authentication off; write `authentication: {}` to keep it, or set security.insecure: true"),
    validation = Rule::new(stays("has(S.security) && (has(S.security.tls) || has(S.security.authentication)) && !S.security.allowPlaintext"))
        .message("this opens port 9092 to clients with no TLS and no login, which needs security.insecure: true"),
    validation = config::minimum_fits("brokers")[0].clone(),
    validation = config::minimum_fits("brokers")[1].clone(),
    validation = config::minimum_fits("default.replication.factor")[0].clone(),
    validation = config::minimum_fits("default.replication.factor")[1].clone()
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// How many brokers to run. Replicas spread to new ones, and move off those that go.
    #[schemars(range(min = 1, max = 100))]
    #[serde(default = "default_brokers")]
    pub brokers: i32,
    /// Each broker's volume.
    #[serde(default)]
    pub storage: Storage,
    /// Broker settings, as in Kafka's server.properties. Values are numbers, booleans or strings.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    #[schemars(schema_with = "config::broker_schema")]
    pub config: Config,
    /// The brokers' image. Left out, it is the one that the operator was installed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// Each broker's CPU and memory. Left out, it requests 250m and 512Mi, and is limited to 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Merged into the brokers' pod template. The broker's container is named "broker".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub pod_template: Option<Value>,
    /// The node label that names a broker's rack. A partition's replicas are spread over racks.
    #[schemars(length(min = 1, max = 317))]
    #[serde(default = "default_rack_label")]
    pub rack_label: String,
    /// Moves a broker that shares its node or rack once a free one appears. A volume that cannot follow is
    /// replaced, and refilled from the other brokers.
    #[serde(default = "default_auto_spread")]
    pub auto_spread: bool,
    /// Other namespaces whose Topics, ConsumerGroups and Users may name this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "allowed_namespaces")]
    pub allowed_namespaces: Vec<AllowedNamespace>,
    /// TLS, authentication and a NetworkPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security: Option<Security>,
    /// Lets clients outside Kubernetes connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// Opens port 8081 for RocketMQ 5's clients, on the bootstrap Service and through external. Write `rocketmq: {}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rocketmq: Option<RocketMq>,
    /// Opens port 9380 on the bootstrap Service, for the console and the HTTP API. Write `console: {}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console: Option<Console>,
    /// The registry by which views, searches and the console decode Avro, Protobuf and JSON Schema records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_registry: Option<SchemaRegistry>,
    /// The bucket that everything is backed up to, and that tiered topics keep their older records in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_storage: Option<ObjectStorage>,
    /// Founds the cluster from a backup, and does nothing to one that exists. With the url and endpoint of objectStorage, it takes that
    /// bucket over. Otherwise it makes a copy, and never writes to the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreSpec>,
    /// How replicas are moved between brokers.
    #[serde(default)]
    pub moves: Moves,
    /// Finalizes an upgrade: from then on the brokers may write this data format, and releases that
    /// lack it cannot run. The Finalized condition names the value. A new cluster needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub format: Option<i32>,
    /// The brokers' logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logging: Option<Logging>,
    /// Stops the operator from changing this cluster, its topics and its users. It still reports their
    /// status, and renews certificates.
    #[serde(default)]
    pub paused: bool,
}

/// Kafka's switch for tiering, which here follows from `objectStorage`.
pub const TIERING_SWITCH: &str = "remote.log.storage.system.enable";

impl Cluster {
    /// As far as `config` tells.
    pub fn settings(&self) -> Result<BrokerSettings, String> {
        let pairs = self.spec.config.as_text()?.into_iter().filter(|(name, _)| name != TIERING_SWITCH);
        BrokerSettings::from_pairs(pairs).map_err(|faults| faults.to_string())
    }

    /// With everything off if the spec has none.
    pub fn security(&self) -> &Security {
        static OFF: LazyLock<Security> = LazyLock::new(Security::default);
        self.spec.security.as_ref().unwrap_or(&OFF)
    }
}

/// The rule that what held of the spec `S` goes on holding, unless `security.insecure` is set.
fn stays(holds: &str) -> String {
    let (before, after) = (holds.replace("S.", "oldSelf."), holds.replace("S.", "self."));
    format!(
        "!({before}) || ({after}) || (has(self.security) && has(self.security.insecure) && self.security.insecure)"
    )
}

fn default_auto_spread() -> bool {
    true
}

fn default_brokers() -> i32 {
    3
}

fn default_rack_label() -> String {
    "topology.kubernetes.io/zone".into()
}

impl Default for ClusterSpec {
    fn default() -> Self {
        ClusterSpec {
            brokers: default_brokers(),
            storage: Storage::default(),
            config: Config::default(),
            image: None,
            resources: None,
            pod_template: None,
            rack_label: default_rack_label(),
            auto_spread: default_auto_spread(),
            allowed_namespaces: Vec::new(),
            security: None,
            external: None,
            rocketmq: None,
            console: None,
            schema_registry: None,
            object_storage: None,
            restore: None,
            moves: Moves::default(),
            format: None,
            logging: None,
            paused: false,
        }
    }
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new(
    "has(self.className) ? has(oldSelf.className) && self.className == oldSelf.className : !has(oldSelf.className)"
).message("storage.className cannot change: a volume cannot move to another class"))]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// Such as 10Gi. It cannot shrink, and grows if the StorageClass allows that.
    #[schemars(length(max = 32))]
    #[x_kube(
        validation = Rule::new("isQuantity(self) && !quantity(self).isLessThan(quantity('64Mi'))")
            .message("storage.size must be a size such as 10Gi, and at least 64Mi; with no unit it is in bytes, and m is a thousandth"),
        validation = Rule::new("!isQuantity(self) || !quantity(self).isLessThan(quantity(oldSelf))")
            .message("storage.size cannot shrink: Kubernetes cannot make a volume smaller")
    )]
    #[serde(default = "default_size")]
    pub size: String,
    /// The StorageClass. Left out, it is Kubernetes' default. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub class_name: Option<String>,
}

fn default_size() -> String {
    "10Gi".into()
}

impl Default for Storage {
    fn default() -> Self {
        Storage { size: default_size(), class_name: None }
    }
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// As in a container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantities")]
    pub requests: Option<BTreeMap<String, Quantity>>,
    /// As in a container. A broker sizes its buffers by the memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantities")]
    pub limits: Option<BTreeMap<String, Quantity>>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// The type of the Services: one for bootstrap, and one for each broker.
    #[serde(rename = "type")]
    pub type_: ExternalType,
    /// The name or address that clients are told. {id} stands for a broker's id, or for "bootstrap".
    /// Left out, it is the address of the broker's node or load balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^([-.:A-Za-z0-9]|\{id\})+$"))]
    pub host: Option<String>,
    /// The bootstrap port. Broker N takes firstPort + 1 + N. Left out, Kubernetes picks node ports,
    /// and every load balancer listens on 9095.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65435))]
    pub first_port: Option<i32>,
    /// For the Services. {id} is replaced as in host.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Leaves these ports with neither TLS nor authentication, whatever spec.security says. RocketMQ's port
    /// follows spec.security even so.
    #[serde(default)]
    pub insecure: bool,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExternalType {
    NodePort,
    LoadBalancer,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RocketMq {
    /// The port for clients that come through spec.external. Left out, Kubernetes picks a node port, and a load
    /// balancer listens on 8081.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub external_port: Option<i32>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Console {
    /// The names that an Ingress or a proxy gives it, such as tailrace.example.com. It refuses any other name but
    /// localhost, an IP address and its Service's. Changing them restarts the brokers, one at a time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(
            length(max = 253),
            regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        )
    )]
    pub hosts: Vec<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaRegistry {
    /// Such as http://registry.data.svc:8081, or several replicas separated by commas. A login goes in the Secret.
    #[schemars(length(max = 2048), regex(pattern = "^https?://[^@]+$"))]
    pub url: String,
    /// A Secret with the keys username and password, ca.crt, or all three. An https URL needs ca.crt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_name")]
    pub secret_name: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moves {
    /// How many partitions are copied at a time.
    #[schemars(range(min = 1, max = 1000))]
    #[serde(default = "default_max_partitions")]
    pub max_partitions: i32,
    /// Such as 50Mi: the rate at which each broker feeds replicas that are moving or far behind.
    /// It lowers the broker's own limit of 512Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "quantity")]
    pub bytes_per_second: Option<Value>,
    /// Cancels every move that is under way, and starts none.
    #[serde(default)]
    pub cancel: bool,
}

fn default_max_partitions() -> i32 {
    32
}

impl Default for Moves {
    fn default() -> Self {
        Moves { max_partitions: default_max_partitions(), bytes_per_second: None, cancel: false }
    }
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logging {
    /// The least that is logged.
    #[serde(default)]
    pub level: LogLevel,
    /// How each line is written.
    #[serde(default)]
    pub format: LogFormat,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
