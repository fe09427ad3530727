//! What a plan needs to know of pods, nodes and volume claims.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, PodSpec};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::names;
use super::network::Listeners;
use super::optional_ports;
use super::safeguards::Safeguards;
use super::volumes::TO_SPREAD;

/// Where the scheduler has had a volume made.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, Debug, Default)]
pub struct BrokerPod {
    pub uid: String,
    /// When its container started, if that runs.
    pub running_since: Option<Timestamp>,
    pub ready: bool,
    pub unready_since: Option<Timestamp>,
    pub leaving: bool,
    pub listeners: Listeners,
    /// Its broker has stopped because it does not know the flag for that port.
    pub refuses_optional_ports: bool,
    pub spec: Option<Arc<PodSpec>>,
    pub revision: Option<String>,
    pub is_scheduled: bool,
    /// Also `None` if the node has been removed.
    pub node: Option<Host>,
    /// Why Kubernetes does not run it.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub rack: Option<String>,
    /// Its external addresses, and then its internal ones.
    pub addresses: Vec<String>,
    pub ready: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub uid: String,
    pub cluster_id: Option<String>,
    pub requested: Option<String>,
    /// `None` until it is bound.
    pub capacity: Option<String>,
    /// How far Kubernetes has got with growing it.
    pub resizing: Option<String>,
    pub class: Option<String>,
    /// The value of the annotation that asks for its replacement.
    pub replace: Option<String>,
    pub safeguards: Safeguards,
    /// Its PersistentVolume, once it is bound.
    pub volume: Option<String>,
    /// Whether its class makes a volume on whichever node the pod is put.
    pub is_made_on_demand: bool,
}

impl BrokerPod {
    pub fn of(pod: Pod, node: Option<Node>, rack_label: &str) -> BrokerPod {
        let (uid, revision) =
            (pod.uid().unwrap_or_default(), pod.labels().get("controller-revision-hash").cloned());
        let leaving = pod.metadata.deletion_timestamp.is_some();
        let node_name = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        let broker = pod.spec.iter().flat_map(|spec| &spec.containers).find(|it| it.name == names::CONTAINER);
        let listeners = Listeners::of(broker.and_then(|it| it.args.as_deref()).unwrap_or_default());
        let node = node.map(|node| Host::of(node, rack_label));
        let status = pod.status.unwrap_or_default();
        let condition = |name: &str| status.conditions.iter().flatten().find(|found| found.type_ == name);
        let container =
            status.container_statuses.iter().flatten().find(|found| found.name == names::CONTAINER);
        let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
        let last_exit = container.and_then(|container| container.last_state.clone()?.terminated?.message);
        let complaints = optional_ports::ALL.map(|port| format!("unexpected argument '{}'", port.flag));
        let refuses_optional_ports =
            last_exit.as_ref().is_some_and(|log| complaints.iter().any(|it| log.contains(it)));
        let waiting = state.waiting.and_then(|waiting| {
            let last_line = last_exit.as_deref().and_then(|log| log.lines().last());
            Some(match last_line.or(waiting.message.as_deref()) {
                Some(detail) => format!("{}: {detail}", waiting.reason?),
                None => waiting.reason?,
            })
        });
        let unscheduled = condition("PodScheduled").and_then(|scheduled| scheduled.message.clone());
        let dead_node = node_name.as_ref().filter(|_| !node.as_ref().is_some_and(|node| node.ready));
        let dead_node = dead_node.map(|name| format!("node {name} is not ready"));
        BrokerPod {
            uid,
            running_since: state.running.and_then(|running| running.started_at).map(|time| time.0),
            ready: !leaving && condition("Ready").is_some_and(|ready| ready.status == "True"),
            unready_since: (condition("Ready").filter(|ready| ready.status != "True"))
                .and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            leaving,
            listeners,
            refuses_optional_ports,
            spec: pod.spec.map(Arc::new),
            revision,
            is_scheduled: node_name.is_some(),
            node,
            trouble: dead_node.or(leaving.then(|| "stopping".into())).or(unscheduled).or(waiting),
        }
    }
}

impl Host {
    fn of(node: Node, rack_label: &str) -> Host {
        let rack = node.labels().get(rack_label).filter(|rack| !rack.is_empty()).cloned();
        let (name, status) = (node.name_any(), node.status.unwrap_or_default());
        let addresses = ["ExternalIP", "InternalIP"].into_iter().flat_map(|type_| {
            status.addresses.iter().flatten().filter(move |it| it.type_ == type_).map(|it| it.address.clone())
        });
        let ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        Host { name, rack, addresses: addresses.collect(), ready }
    }
}

impl Claim {
    pub fn of(claim: PersistentVolumeClaim) -> Claim {
        let [cluster_id, replace] = [names::CLUSTER_ID_ANNOTATION, names::REPLACE_ANNOTATION]
            .map(|name| claim.annotations().get(name).cloned());
        let replace =
            replace.filter(|order| order != TO_SPREAD || claim.metadata.deletion_timestamp.is_some());
        let safeguards = claim.annotations().get(names::SAFEGUARDS_ANNOTATION);
        let safeguards = safeguards.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let (uid, is_made_on_demand) =
            (claim.uid().unwrap_or_default(), claim.annotations().contains_key(SELECTED_NODE));
        let (spec, status) = (claim.spec.unwrap_or_default(), claim.status.unwrap_or_default());
        let [requested, capacity] = [spec.resources.and_then(|it| it.requests), status.capacity]
            .map(|sizes| Some(sizes?.remove("storage")?.0));
        let resizing =
            status.conditions.into_iter().flatten().last().map(|it| it.message.unwrap_or(it.type_));
        Claim {
            uid,
            cluster_id,
            requested,
            capacity,
            resizing,
            class: spec.storage_class_name,
            replace,
            safeguards,
            volume: spec.volume_name,
            is_made_on_demand,
        }
    }
}
