//! The names, labels and ports of a cluster's parts.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tailrace_types::BrokerId;

use super::certificates::Side;
use crate::Environment;
use crate::context::OPERATOR;
use crate::resources::{Cluster, Key};

/// On everything that belongs to a cluster. The operator changes nothing that lacks it.
pub const CLUSTER_LABEL: &str = "tailrace.dev/cluster";
/// On a volume claim whose disk belongs to a founded cluster.
pub const CLUSTER_ID_ANNOTATION: &str = "tailrace.dev/cluster-id";
/// On such a claim: a copy of `status.safeguards`, which outlives the Cluster.
pub const SAFEGUARDS_ANNOTATION: &str = "tailrace.dev/safeguards";
/// On a pod: when the operator last changed a Secret that it mounts.
pub const SECRETS_ANNOTATION: &str = "tailrace.dev/secrets-changed";

/// Orders on a Cluster, each carried out once for each new value.
pub const RESTART_ANNOTATION: &str = "tailrace.dev/restart";
pub const REBALANCE_ANNOTATION: &str = "tailrace.dev/rebalance";
pub const RECOVER_ANNOTATION: &str = "tailrace.dev/recover-quorum";
/// An order on a volume claim.
pub const REPLACE_ANNOTATION: &str = "tailrace.dev/replace";

pub const CLIENT_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
pub const TLS_PORT: u16 = 9094;
pub const EXTERNAL_PORT: u16 = 9095;
pub const ROCKETMQ_PORT: u16 = 8081;
pub const CONSOLE_PORT: u16 = 9380;
pub const METRICS_PORT: u16 = 9308;

pub const CONTAINER: &str = "broker";
pub const DATA_VOLUME: &str = "data";

pub fn labels(cluster: &Key, component: &str) -> Value {
    json!({
        CLUSTER_LABEL: cluster.name,
        "app.kubernetes.io/name": "tailrace",
        "app.kubernetes.io/instance": cluster.name,
        "app.kubernetes.io/component": component,
        "app.kubernetes.io/managed-by": OPERATOR,
    })
}

/// For what has no owner, and so outlives the Cluster.
pub fn kept_labels(cluster: &Key, component: &str) -> BTreeMap<String, String> {
    let mut labels: BTreeMap<_, _> = serde_json::from_value(labels(cluster, component)).unwrap_or_default();
    // Argo CD would take an object with this label and no owner for its own, and prune it.
    labels.remove("app.kubernetes.io/instance");
    labels
}

pub fn selector(cluster: &Key) -> String {
    format!("{CLUSTER_LABEL}={}", cluster.name)
}

/// A broker's pod, and its Service.
pub fn broker(cluster: &Key, id: BrokerId) -> String {
    format!("{}-{id}", cluster.name)
}

/// The inverse of [`broker`].
pub fn broker_id(cluster: &Key, pod: &str) -> Option<BrokerId> {
    let ordinal: u16 = pod.strip_prefix(&cluster.name)?.strip_prefix('-')?.parse().ok()?;
    Some(BrokerId(ordinal.into()))
}

pub fn claim(cluster: &Key, id: BrokerId) -> String {
    format!("{DATA_VOLUME}-{}", broker(cluster, id))
}

/// The headless Service, whose DNS records list the pods.
pub fn pod_list(cluster: &Key) -> String {
    format!("{}-pods", cluster.name)
}

/// The external twin of a Service. The suffix is short so that the longest name still fits.
pub fn external(service: &str) -> String {
    format!("{service}-ext")
}

pub fn config_map(cluster: &Key) -> String {
    format!("{}-config", cluster.name)
}

pub fn authority_secret(cluster: &Key, side: Side) -> String {
    format!("{}-{}-authority", cluster.name, word(side))
}

pub fn certificate_secret(cluster: &Key, side: Side) -> String {
    format!("{}-{}-tls", cluster.name, word(side))
}

fn word(side: Side) -> &'static str {
    match side {
        Side::Peer => "peer",
        Side::Client => "client",
    }
}

/// It holds only what clients need to trust the brokers.
pub fn trust_secret(cluster: &Key) -> String {
    format!("{}-ca", cluster.name)
}

pub fn admin_secret(cluster: &Key) -> String {
    format!("{}-admin", cluster.name)
}

/// Without the cluster's domain, which the resolver's search list supplies.
pub fn address(cluster: &Key, service: &str, port: u16) -> String {
    format!("{service}.{}.svc:{port}", cluster.namespace)
}

pub fn peer_address(cluster: &Key, id: BrokerId) -> String {
    address(cluster, &broker(cluster, id), PEER_PORT)
}

/// With the cluster's domain if one is given, for clients whose resolver has no search list.
pub fn client_host(cluster: &Key, service: &str, domain: Option<&str>) -> String {
    let domain = domain.map(|domain| format!(".{domain}")).unwrap_or_default();
    format!("{service}.{}.svc{domain}", cluster.namespace)
}

/// The port that clients should use.
pub fn client_port(cluster: &Cluster) -> u16 {
    if cluster.security().tls.is_some() { TLS_PORT } else { CLIENT_PORT }
}

pub fn bootstrap(cluster: &Cluster, environment: &Environment) -> String {
    format!("{}:{}", bootstrap_host(cluster, environment), client_port(cluster))
}

pub fn rocketmq_endpoint(cluster: &Cluster, environment: &Environment) -> String {
    format!("{}:{ROCKETMQ_PORT}", bootstrap_host(cluster, environment))
}

pub fn bootstrap_host(cluster: &Cluster, environment: &Environment) -> String {
    let key = Key::of(cluster);
    client_host(&key, &key.name, environment.domain.as_deref())
}
