//! Which of a Cluster's Kubernetes objects to write or delete.

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::names::CLUSTER_LABEL;
use super::objects::{self, Kind, Object};
use super::observe::Observed;
use super::plan::{Plan, Step};
use super::settings::Settings;
use super::{external, network, pod, volumes};
use crate::Environment;
use crate::conditions::Condition;
use crate::resources::{Cluster, Key};

/// Returns the revision that pods should have, once the StatefulSet shows the spec. An error in
/// place of the `settings` leaves the pods as they are.
pub fn decide<'a>(
    cluster: &Cluster,
    observed: &'a Observed,
    settings: Result<&Settings, Condition>,
    secrets: Vec<Secret>,
    environment: &Environment,
    plan: &mut Plan,
) -> Option<&'a str> {
    let key = Key::of(cluster);
    let set = observed.object(Kind::StatefulSet, &key.name);
    let workload = settings.and_then(|settings| {
        let template = pod::template(cluster, settings, plan, environment, set).map_err(|why| {
            Condition::no("InvalidPodTemplate", format!("spec.podTemplate is not applied: {why}"))
        })?;
        Ok([
            objects::config_map(cluster, &settings.file),
            objects::stateful_set(cluster, plan.size, template, set),
        ])
    });
    // While the StatefulSet is left as it is, so are its pods' Services. And a broker that is
    // stopping still hands over through its own.
    let pods = observed.pods.keys().map(|id| id.0 + 1).fold(plan.size, i32::max);
    let size = if workload.is_ok() { pods } else { pods.max(observed.live_size(cluster)) };
    // Services come before their pods, and external ports last, because one may be taken.
    let mut wanted = objects::internal_services(cluster, observed, size);
    wanted.push(objects::disruption_budget(cluster, volumes::must_keep_pods(observed)));
    wanted.extend(
        network::policy(cluster, observed, &plan.safeguards, environment).filter(|_| !plan.is_spec_unsafe),
    );
    match workload {
        Ok(workload) => wanted.extend(workload),
        Err(obstacle) => plan.obstacle = Some(obstacle),
    }
    wanted.extend(external::services(cluster, observed, size));

    let live = |object: &Object| observed.object(object.kind, &object.name);
    let is_foreign = |live: &Value| live["metadata"]["labels"][CLUSTER_LABEL] != key.name;
    if let Some(Object { kind, name, .. }) = wanted.iter().find(|object| live(object).is_some_and(is_foreign))
    {
        let message =
            format!("{kind:?} {name} exists and is not this Cluster's; remove it or rename the Cluster");
        plan.obstacle = Some(Condition::no("NameTaken", message));
        return None;
    }
    plan.steps.extend((!secrets.is_empty()).then_some(Step::Store(secrets)));
    let node_port = |service: &Value| service["spec"]["ports"][0]["nodePort"].clone();
    for ((kind, name), live) in &observed.objects {
        let same = wanted.iter().find(|object| (object.kind, &object.name) == (*kind, name));
        // A port that moves is freed first, since another of these Services may be about to take it.
        let is_obsolete = same
            .is_none_or(|same| !node_port(&same.body).is_null() && node_port(&same.body) != node_port(live));
        let is_owned =
            live["metadata"]["ownerReferences"][0]["uid"].as_str() == cluster.metadata.uid.as_deref();
        let may_go = *kind == Kind::Service || (*kind == Kind::NetworkPolicy && !plan.is_spec_unsafe);
        if may_go && is_obsolete && is_owned {
            plan.steps.push(Step::Delete(*kind, name.clone()));
        }
    }
    let is_changing = wanted.iter().any(|object| !live(object).is_some_and(|live| object.was_applied(live)));
    let is_going = set.is_some_and(|set| !set["metadata"]["deletionTimestamp"].is_null());
    wanted.retain(|object| !live(object).is_some_and(|live| object.is_applied(live)));
    wanted.retain(|object| !(is_going && object.kind == Kind::StatefulSet));
    plan.steps.extend(wanted.into_iter().map(Step::Apply));
    if plan.obstacle.is_some() {
        return None;
    }
    let has_seen = |set: &&Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
    let current = set.filter(has_seen).filter(|_| !is_changing && !is_going);
    // Kubernetes lets nobody change the size that new claims get.
    let is_outgrown = current.is_some_and(|set| {
        let size = &set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"];
        size.as_str().is_some_and(|size| volumes::is_smaller(size, &cluster.spec.storage.size))
    });
    plan.steps.extend(is_outgrown.then_some(Step::OrphanPods));
    let revision = current.filter(|_| !is_outgrown).and_then(|set| set["status"]["updateRevision"].as_str());
    if revision.is_none() {
        let message = "the StatefulSet and its Services are being updated";
        plan.unapplied.push(Condition::no("WaitingForKubernetes", message));
    }
    revision
}
