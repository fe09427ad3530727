//! What a Cluster's status says, without I/O: [`status`].

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tailrace_metadata::Rack;
use tailrace_rpc::watch::RedactedImage;
use tailrace_rpc::{Identity, Trouble};
use tailrace_types::BrokerId;

use super::backup_status::{self, BACKED_UP, RESTORE_FAILED, RESTORED, WAITING_FOR_RESTORE};
use super::names::{self, REPLACE_ANNOTATION};
use super::observe::Observed;
use super::plan::Plan;
use super::{network, volumes};
use crate::conditions::{Condition, READY, find, listed};
use crate::resources::{BrokerStatus, Cluster, ClusterStatus, Key};
use crate::tenants;

pub const AVAILABLE: &str = "Available";
pub const APPLIED: &str = "Applied";
pub const SPREAD: &str = "Spread";
pub const CONFINED: &str = "Confined";

/// `failure` is what went wrong in applying the plan.
pub fn status(
    cluster: &Cluster,
    observed: &Observed,
    plan: &Plan,
    failure: Option<String>,
    now: Timestamp,
) -> ClusterStatus {
    let key = Key::of(cluster);
    let earlier = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation;
    let metadata = observed.metadata();

    let (backup, backed_up) = backup_status::backup(cluster, observed, plan, now).unzip();
    let (restore, restored) =
        backup_status::restore(cluster, observed, plan, failure.as_deref(), now).unzip();
    let restored_if = |reason: &str| restored.clone().filter(|restored| restored.reason == reason);
    let failure = restored_if(RESTORE_FAILED).or(failure.map(|why| Condition::no("ApplyFailed", why)));
    let obstacle = plan.obstacle.clone().or(failure);
    // What needs a person comes before what only needs time.
    let unapplied = plan.unapplied.iter().min_by_key(|condition| condition.is_wait());
    let applied = obstacle.clone().or(unapplied.cloned());
    let unavailable = restored_if(WAITING_FOR_RESTORE).or(unavailable(observed, plan));
    let absent = listed((0..plan.size).filter_map(|id| absence(&key, observed, BrokerId(id))))
        .map(|brokers| Condition::no("WaitingForBrokers", format!("waiting for {brokers}")));
    let problem = (volumes::terminating(cluster, observed).or(obstacle))
        .or(plan.quorum_bootstrap.obstacle.clone())
        .or(restored_if(WAITING_FOR_RESTORE)
            .filter(|_| observed.pods.values().all(|pod| pod.trouble.is_none())))
        .or(absent)
        .or(unavailable.clone())
        .or(applied.clone());
    let in_force = match &plan.ignored_settings[..] {
        [] => "the spec is in force".into(),
        ignored => {
            format!("the spec is in force; these settings have no effect in Tailrace: {}", ignored.join(", "))
        }
    };
    let unknown = || Condition::unknown("NoController", "no controller is known");
    let of_image = |judge: fn(&RedactedImage) -> Condition| {
        metadata.map_or_else(unknown, |metadata| judge(&metadata.image))
    };
    let conditions = [
        (
            READY,
            problem.unwrap_or(Condition::yes("Running", format!("{0} of {0} brokers are ready", plan.size))),
        ),
        (AVAILABLE, unavailable.unwrap_or(Condition::yes("Serving", "every partition has a leader"))),
        (APPLIED, applied.unwrap_or(Condition::yes("InForce", in_force))),
        ("Replicated", of_image(replicated)),
        ("Finalized", of_image(finalized)),
        ("Secured", network::secured(cluster, observed)),
        (SPREAD, plan.spread.clone().unwrap_or_else(unknown)),
        (CONFINED, tenants::confined(cluster, metadata.map(|metadata| &*metadata.image))),
    ];
    let optional = [(BACKED_UP, backed_up), (RESTORED, restored)];
    let conditions =
        conditions.into_iter().chain(optional.into_iter().filter_map(|(name, it)| Some((name, it?))));

    let is_ready = |id: &BrokerId| {
        observed.pods[id].ready && metadata.is_some_and(|metadata| metadata.image.is_live(*id))
    };
    let brokers = metadata.iter().flat_map(|metadata| {
        metadata.image.brokers.values().map(|broker| BrokerStatus {
            id: broker.id.0,
            live: broker.is_live(),
            voter: metadata.voters.contains(&broker.id),
            rack: broker.rack.name().map(Into::into),
            leaving: broker.leaving.is_some(),
            external: broker.external_address.as_ref().map(ToString::to_string),
        })
    });
    ClusterStatus {
        observed_generation: generation,
        conditions: conditions
            .map(|(name, one)| one.for_status(name, &earlier.conditions, generation, now))
            .collect(),
        cluster_id: earlier.cluster_id.or(plan.quorum_bootstrap.cluster.map(Into::into)),
        bootstrap: Some(plan.bootstrap.clone()),
        external_bootstrap: plan.external_bootstrap.clone(),
        console_url: plan.console_url.clone(),
        rocketmq_endpoint: plan.rocketmq_endpoint.clone(),
        external_rocketmq_endpoint: plan.external_rocketmq_endpoint.clone(),
        pods: Some(observed.pods.len() as i32),
        ready_brokers: Some(observed.pods.keys().filter(|id| is_ready(id)).count() as i32),
        selector: Some(names::selector(&key)),
        controller: metadata.map(|metadata| metadata.controller.0),
        brokers: brokers.collect(),
        moves: plan.moves.clone(),
        backup,
        restore,
        restore_source: plan.restore_source.clone(),
        format: metadata.map(|metadata| metadata.image.format().into()),
        managed_config: plan.managed_config.clone(),
        balanced_for: plan.balanced_for.clone(),
        handled: plan.handled.clone(),
        safeguards: Some(plan.safeguards.clone()),
        spread_attempt: plan.spread_attempt.clone(),
    }
}

/// The last status, which no longer claims that the cluster is ready.
pub fn unobserved(cluster: &Cluster, error: &anyhow::Error, now: Timestamp) -> ClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let condition =
        Condition::unknown("Unobserved", format!("the operator cannot look at the cluster: {error:#}"));
    let ready = condition.for_status(READY, &status.conditions, cluster.metadata.generation, now);
    status.conditions.retain(|condition| condition.type_ != READY);
    status.conditions.insert(0, ready);
    status
}

/// No watch tells when a broker begins to answer, so a cluster that is starting is polled.
pub fn recheck_after(status: &ClusterStatus, now: Timestamp) -> Duration {
    match find(&status.conditions, READY).filter(|ready| ready.status != "True") {
        Some(ready) if now.duration_since(ready.last_transition_time.0) < SignedDuration::from_mins(1) => {
            Duration::from_millis(500)
        }
        Some(_) => Duration::from_secs(2),
        None if let Some(soon) = backup_status::recheck_after(status) => soon,
        // Nodes are not watched.
        None if find(&status.conditions, SPREAD).is_some_and(|it| it.status == "False") => {
            Duration::from_secs(15)
        }
        None => Duration::from_secs(60),
    }
}

/// Why a broker is not ready, if it is not.
fn absence(cluster: &Key, observed: &Observed, id: BrokerId) -> Option<String> {
    let name = names::broker(cluster, id);
    let Some(pod) = observed.pods.get(&id) else {
        return Some(format!("{name} (no pod yet)"));
    };
    let registered = observed.metadata().and_then(|metadata| metadata.image.brokers.get(&id));
    let why = match (&pod.trouble, observed.identities.get(&id), registered) {
        (_, _, Some(broker)) if pod.ready && broker.is_live() && broker.rack != Rack::Awaited => return None,
        (Some(trouble), _, _) => trouble,
        (_, None, _) => "starting",
        (_, Some(Err(silence)), _) => silence,
        (_, Some(Ok(identity)), _) if identity.founding.is_none() => "its disk has joined no cluster yet",
        (_, Some(Ok(identity)), _) if trouble_of(identity) == Some(&Trouble::Behind) => {
            "its disk has gone back in time"
        }
        (_, Some(Ok(identity)), _) if trouble_of(identity).is_some() => "the metadata has forked",
        _ if observed.metadata().is_none() => "no controller",
        (_, _, None) => "not registered",
        (_, _, Some(broker)) if !broker.is_live() => "not live",
        (_, _, Some(broker)) if broker.rack == Rack::Awaited => "its rack is not known",
        _ => "catching up",
    };
    let is_stranded = pod.trouble.is_some() && !pod.node.as_ref().is_some_and(|node| node.ready);
    let advice = match is_stranded && observed.claims.get(&id).is_some_and(|claim| claim.capacity.is_some()) {
        true => format!(
            "; if its volume's node is gone for good, annotate claim {} with {REPLACE_ANNOTATION}=true",
            names::claim(cluster, id)
        ),
        false => String::new(),
    };
    Some(format!("{name} ({why}{advice})"))
}

fn trouble_of(identity: &Identity) -> Option<&Trouble> {
    identity.report.as_ref()?.trouble.as_ref()
}

fn unavailable(observed: &Observed, plan: &Plan) -> Option<Condition> {
    let mut troubles = observed.identities.values().flatten().filter_map(trouble_of);
    if let Some(fork) = troubles.find(|trouble| matches!(trouble, Trouble::Forked(..))) {
        return Some(Condition::no("MetadataForked", fork.to_string()));
    }
    let metadata = match &observed.last_poll {
        Some(Ok(metadata)) => metadata,
        Some(Err(why)) => {
            return Some(Condition::unknown("NoController", format!("no controller is known: {why}")));
        }
        None if plan.quorum_bootstrap.cluster.is_some() && observed.pods.is_empty() => {
            return Some(Condition::no("WaitingForBrokers", "no broker runs"));
        }
        None => {
            let unfounded =
                Condition::no("WaitingForFounding", "a cluster is founded once all its brokers answer");
            return Some(plan.quorum_bootstrap.obstacle.clone().unwrap_or(unfounded));
        }
    };
    if metadata.image.live_brokers().next().is_none() {
        return Some(Condition::no("WaitingForBrokers", "no broker is live"));
    }
    let leaderless = metadata.image.topics().flat_map(|topic| {
        let offline = topic.partitions().filter(|(_, partition)| partition.leader.is_none());
        offline.map(|(id, _)| format!("{}-{}", topic.name, id.index))
    });
    listed(leaderless).map(|names| Condition::no("PartitionsOffline", format!("no broker can lead {names}")))
}

fn replicated(image: &RedactedImage) -> Condition {
    let alone = image.topics().filter(|topic| topic.partitions.iter().any(|it| it.original().len() == 1));
    match listed(alone.map(|topic| &topic.name)) {
        Some(topics) => {
            let message = format!("these topics have one replica, and go with its disk: {topics}");
            Condition::no("SingleReplicas", message)
        }
        None => Condition::yes("Replicated", "every partition has more than one replica"),
    }
}

fn finalized(image: &RedactedImage) -> Condition {
    let (format, available) = (image.format(), image.available_format());
    if format >= available {
        return Condition::yes("Finalized", format!("the brokers write format {format}"));
    }
    let message = format!(
        "the brokers still write format {format}, so the upgrade can be rolled back; to finalize it, set \
         spec.format to {available}"
    );
    Condition::no("CanRollBack", message)
}
