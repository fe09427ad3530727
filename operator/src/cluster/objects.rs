//! The Kubernetes objects that a Cluster owns: [`Object`].

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;
use kube::api::ApiResource;
use serde_json::{Value, json};
use tailrace_types::BrokerId;

use super::names::{self, CLIENT_PORT, CLUSTER_LABEL, METRICS_PORT, PEER_PORT, TLS_PORT};
use super::network::Listeners;
use super::observe::Observed;
use super::optional_ports::{self, OptionalPort};
use super::pod::SETTINGS_FILE;
use crate::resources::{Cluster, Key};

/// A digest of what was last applied, which shows when a field has since been dropped from it.
const APPLIED_ANNOTATION: &str = "tailrace.dev/applied";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Service,
    ConfigMap,
    PodDisruptionBudget,
    NetworkPolicy,
    StatefulSet,
}

impl Kind {
    pub const ALL: [Kind; 5] =
        [Kind::Service, Kind::ConfigMap, Kind::PodDisruptionBudget, Kind::NetworkPolicy, Kind::StatefulSet];

    pub fn resource(self) -> ApiResource {
        match self {
            Kind::Service => ApiResource::erase::<Service>(&()),
            Kind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Kind::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Kind::NetworkPolicy => ApiResource::erase::<NetworkPolicy>(&()),
            Kind::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Object {
    pub fn new(cluster: &Cluster, kind: Kind, name: String, component: &str, mut body: Value) -> Object {
        let resource = kind.resource();
        body["apiVersion"] = resource.api_version.into();
        body["kind"] = resource.kind.into();
        body["metadata"] = json!({
            "name": name,
            "annotations": body["metadata"]["annotations"],
            "labels": names::labels(&Key::of(cluster), component),
            "ownerReferences": [{
                "apiVersion": Cluster::api_version(&()),
                "kind": Cluster::kind(&()),
                "name": cluster.metadata.name,
                "uid": cluster.metadata.uid,
                "controller": true,
            }],
        });
        body["metadata"]["annotations"][APPLIED_ANNOTATION] = digest(&body.to_string()).into();
        Object { kind, name, body }
    }

    /// Whether it has been applied, even if an admission webhook or a person then changed it.
    pub fn was_applied(&self, live: &Value) -> bool {
        contains(&live["metadata"]["annotations"], &self.body["metadata"]["annotations"])
    }

    /// Whether applying it would change nothing. What others have added does not count.
    pub fn is_applied(&self, live: &Value) -> bool {
        contains(live, &self.body)
    }
}

fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, wanted)| {
            // The API server respells quantities, and leaves out `false`, 0 and empty values.
            name == "resources" || live.get(name).map_or(is_empty(wanted), |live| contains(live, wanted))
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| live.iter().any(|live| contains(live, wanted)))
        }
        _ => live == wanted,
    }
}

fn is_empty(value: &Value) -> bool {
    [json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

pub fn digest(text: &str) -> String {
    format!("{:016x}", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, text.as_bytes()))
}

/// The bootstrap Service follows readiness. Each broker's own does not, because peers must reach a
/// broker before it can become ready.
pub fn internal_services(cluster: &Cluster, observed: &Observed, size: i32) -> Vec<Object> {
    // While TLS is being turned off, it may be all that some brokers serve.
    let is_served =
        observed.metadata().is_some_and(|it| it.image.brokers.values().any(|it| it.tls_address.is_some()));
    // A closed plain port stays listed, so that a client is refused at once instead of timing out.
    let ports = [("kafka", CLIENT_PORT), ("peer", PEER_PORT), ("metrics", METRICS_PORT)];
    let ports = ports
        .into_iter()
        .chain((is_served || cluster.security().tls.is_some()).then_some(("kafka-tls", TLS_PORT)));
    let ports: Vec<_> =
        ports.map(|(name, port)| json!({"name": name, "port": port, "targetPort": port})).collect();
    let service = |(name, broker): (String, Option<BrokerId>)| {
        let mut spec = selecting(cluster, broker);
        let optional = optional_ports::ALL
            .into_iter()
            .filter(|port| broker.is_none() && Listeners::asked(cluster).has(*port));
        spec["ports"] = ports.iter().cloned().chain(optional.map(OptionalPort::of_service)).collect();
        let component = if broker.is_some() { "broker" } else { "bootstrap" };
        Object::new(cluster, Kind::Service, name, component, json!({"spec": spec}))
    };
    targets(cluster, size).map(service).chain([pod_list(cluster)]).collect()
}

/// Lets a Prometheus find every broker, ready or not, with no access to Kubernetes' API.
fn pod_list(cluster: &Cluster) -> Object {
    let mut spec = selecting(cluster, None);
    spec["clusterIP"] = "None".into();
    spec["publishNotReadyAddresses"] = true.into();
    spec["ports"] = json!([{"name": "metrics", "port": METRICS_PORT, "targetPort": METRICS_PORT}]);
    Object::new(cluster, Kind::Service, names::pod_list(&Key::of(cluster)), "pods", json!({"spec": spec}))
}

/// The bootstrap name, and then each broker's.
pub fn targets(cluster: &Cluster, size: i32) -> impl Iterator<Item = (String, Option<BrokerId>)> {
    let key = Key::of(cluster);
    let bootstrap = (key.name.clone(), None);
    std::iter::once(bootstrap)
        .chain((0..size).map(BrokerId).map(move |id| (names::broker(&key, id), Some(id))))
}

pub fn selecting(cluster: &Cluster, broker: Option<BrokerId>) -> Value {
    let key = Key::of(cluster);
    let mut spec = json!({"selector": {CLUSTER_LABEL: key.name}});
    if let Some(id) = broker {
        spec["selector"]["statefulset.kubernetes.io/pod-name"] = names::broker(&key, id).into();
        spec["publishNotReadyAddresses"] = true.into();
    }
    spec
}

pub fn config_map(cluster: &Cluster, settings: &str) -> Object {
    let name = names::config_map(&Key::of(cluster));
    Object::new(cluster, Kind::ConfigMap, name, "broker", json!({"data": {SETTINGS_FILE: settings}}))
}

pub fn disruption_budget(cluster: &Cluster, keeps_all: bool) -> Object {
    let name = Key::of(cluster).name;
    let spec = json!({
        "selector": {"matchLabels": {CLUSTER_LABEL: name}},
        "maxUnavailable": if keeps_all { 0 } else { 1 },
        // A broker that is not ready may still hold a vote or the last good copy of a partition.
        "unhealthyPodEvictionPolicy": "IfHealthyBudget",
    });
    Object::new(cluster, Kind::PodDisruptionBudget, name, "broker", json!({"spec": spec}))
}

/// `live` is the existing StatefulSet, whose claim template Kubernetes does not let anyone change.
pub fn stateful_set(cluster: &Cluster, size: i32, template: Value, live: Option<&Value>) -> Object {
    let key = Key::of(cluster);
    let storage = &cluster.spec.storage;
    let mut claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}});
    if let Some(class) = &storage.class_name {
        claim["storageClassName"] = json!(class);
    }
    let claims = match live {
        Some(live) => live["spec"]["volumeClaimTemplates"].clone(),
        None => json!([{"metadata": {"name": names::DATA_VOLUME}, "spec": claim}]),
    };
    let spec = json!({
        "replicas": size,
        "serviceName": names::pod_list(&key),
        // Kubernetes also puts these labels on the claims.
        "selector": {"matchLabels": {CLUSTER_LABEL: key.name}},
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        "template": template,
    });
    let mut object = Object::new(cluster, Kind::StatefulSet, key.name, "broker", json!({"spec": spec}));
    // Outside the digest, which the API server's defaults would otherwise change once.
    object.body["spec"]["volumeClaimTemplates"] = claims;
    object
}
