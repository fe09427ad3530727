//! The nodes that a broker's pod could move to: [`Destination`].
//!
//! It leaves out the room that other pods take, so the scheduler may still choose otherwise.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, PersistentVolume, PodSpec, Taint, Toleration,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tailrace_types::BrokerId;

use super::observe::Observed;
use super::spread::Crowd;
use crate::context::Context;
use crate::resources::Cluster;

/// Enough to find one, without holding a large Kubernetes cluster's in memory.
const MAX_NODES: u32 = 100;
/// A node that has only just come back may go again.
const STEADY: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Destination {
    pub node: String,
    /// Whether the broker's present volume can be attached there.
    pub takes_volume: bool,
}

/// For each of the crowd's brokers. No broker is on these nodes, nor in their racks if a rack is crowded.
pub async fn destinations(
    cluster: &Cluster,
    observed: &Observed,
    crowd: &Crowd,
    context: &Context,
) -> kube::Result<BTreeMap<BrokerId, Vec<Destination>>> {
    let hosts = || observed.pods.values().filter_map(|pod| pod.node.as_ref());
    let fields = hosts().map(|host| format!("metadata.name!={}", host.name));
    let fields: BTreeSet<_> = fields.chain(["spec.unschedulable=false".into()]).collect();
    let spec = |id: &BrokerId| observed.pods.get(id)?.spec.as_deref();
    let selector = crowd.brokers.iter().find_map(spec).and_then(|spec| spec.node_selector.as_ref());
    let mut labels: Vec<_> =
        selector.into_iter().flatten().map(|(name, value)| format!("{name}={value}")).collect();
    if crowd.is_rack {
        let racks: Vec<_> = hosts().filter_map(|host| host.rack.as_deref()).collect();
        labels.push(format!("{0},{0} notin ({1})", cluster.spec.rack_label, racks.join(",")));
    }
    let free = ListParams::default().fields(&Vec::from_iter(fields).join(",")).labels(&labels.join(","));
    let mut nodes = Api::<Node>::all(context.client.clone()).list(&free.limit(MAX_NODES)).await?.items;
    nodes.retain(|node| is_steady(node, Timestamp::now()));

    let mut found = BTreeMap::new();
    for id in crowd.brokers.iter().filter(|_| !nodes.is_empty()) {
        let (Some(spec), Some(volume)) =
            (spec(id), observed.claims.get(id).and_then(|it| it.volume.as_ref()))
        else {
            continue;
        };
        let volume = Api::<PersistentVolume>::all(context.client.clone()).get(volume).await?;
        let tie = volume.spec.and_then(|spec| spec.node_affinity?.required);
        let destination =
            |node: &Node| Destination { node: node.name_any(), takes_volume: selects(tie.as_ref(), node) };
        found.insert(*id, nodes.iter().filter(|node| fits(spec, node)).map(destination).collect());
    }
    Ok(found)
}

fn is_steady(node: &Node, now: Timestamp) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|it| it.type_ == "Ready" && it.status == "True");
    ready.is_some_and(|it| {
        it.last_transition_time.as_ref().is_none_or(|at| now.duration_since(at.0) >= STEADY)
    })
}

fn fits(pod: &PodSpec, node: &Node) -> bool {
    let affinity = pod.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    pod.node_selector.iter().flatten().all(|(name, value)| node.labels().get(name) == Some(value))
        && selects(
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref()),
            node,
        )
        && taints.all(|taint| {
            taint.effect == "PreferNoSchedule"
                || pod.tolerations.iter().flatten().any(|it| tolerates(it, taint))
        })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |given: &Option<String>, actual: &str| {
        given.as_deref().is_none_or(|it| it.is_empty() || it == actual)
    };
    let is_any_value = toleration.operator.as_deref() == Some("Exists");
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (is_any_value
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}

fn selects(selector: Option<&NodeSelector>, node: &Node) -> bool {
    let Some(selector) = selector else { return true };
    selector.node_selector_terms.iter().any(|term| {
        let by_label = term.match_expressions.iter().flatten().map(|it| (it, node.labels().get(&it.key)));
        let by_name = term.match_fields.iter().flatten().map(|it| (it, node.metadata.name.as_ref()));
        let mut all = by_label.chain(by_name).peekable();
        all.peek().is_some() && all.all(|(requirement, value)| meets(requirement, value))
    })
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    match (requirement.operator.as_str(), number(value).zip(number(values.first()))) {
        ("In", _) => value.is_some_and(|value| values.contains(value)),
        ("NotIn", _) => value.is_none_or(|value| !values.contains(value)),
        ("Exists", _) => value.is_some(),
        ("DoesNotExist", _) => value.is_none(),
        ("Gt", Some((value, bound))) => value > bound,
        ("Lt", Some((value, bound))) => value < bound,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::fixtures::NOW;

    fn node(taints: Value) -> Node {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": NOW});
        let metadata = json!({"name": "a", "labels": {"pool": "brokers", "cores": "8"}});
        from_value(
            json!({"metadata": metadata, "spec": {"taints": taints}, "status": {"conditions": [ready]}}),
        )
        .unwrap()
    }

    #[test]
    fn a_pod_fits_a_node_by_kubernetes_rules() {
        let requiring = |key: &str, operator: &str, values: Value| {
            let terms = json!([{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]);
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let tainted = json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]);
        for (mut pod, taints, expected) in [
            (json!({"nodeSelector": {"pool": "brokers"}}), json!([]), true),
            (json!({"nodeSelector": {"pool": "web"}}), json!([]), false),
            (requiring("pool", "NotIn", json!(["brokers"])), json!([]), false),
            (requiring("spot", "DoesNotExist", json!([])), json!([]), true),
            (requiring("cores", "Gt", json!(["8"])), json!([]), false),
            (json!({}), tainted.clone(), false),
            (json!({"tolerations": [{"key": "gpu", "value": "no"}]}), tainted.clone(), false),
            (json!({"tolerations": [{"operator": "Exists"}]}), tainted, true),
        ] {
            pod["containers"] = json!([]);
            assert_eq!(fits(&from_value(pod.clone()).unwrap(), &node(taints)), expected, "{pod}");
        }
    }

    #[test]
    fn a_node_that_has_just_come_back_is_not_used_yet() {
        assert!(!is_steady(&node(json!([])), NOW) && is_steady(&node(json!([])), NOW + STEADY));
    }
}
