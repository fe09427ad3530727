//! Restarting the pods that have an earlier spec: broken ones first, the controller last, and a
//! working one only while the cluster can spare it. All state is in the pods' revisions.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tailrace_metadata::restart::{self, Outage};
use tailrace_types::BrokerId;

use super::names;
use super::objects::Kind;
use super::observe::Observed;
use super::parts::BrokerPod;
use super::plan::{Plan, Step};
use super::recheck::Check;
use super::volumes;
use crate::conditions::{Condition, Event, listed};
use crate::resources::{Cluster, Key};

/// A broker that has run for this long since it was last live is stuck, unless it is opening its logs.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// The end of one pod, whose StatefulSet then makes the next.
#[derive(Debug, PartialEq)]
pub struct Restart {
    pub broker: BrokerId,
    pub uid: String,
    pub how: How,
    pub check: Check,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum How {
    /// Within the disruption budget, so that it cannot coincide with a node's drain.
    Evict,
    /// For a pod that is not ready, whose eviction the budget may forbid for ever.
    Delete,
    /// Without waiting for a kubelet that may be gone.
    Force,
}

/// `revision` is the StatefulSet's, which must have seen the spec.
pub fn decide<'a>(
    cluster: &Cluster,
    observed: &'a Observed,
    revision: &'a str,
    now: Timestamp,
    plan: &mut Plan,
) {
    let name = |id: BrokerId| names::broker(&Key::of(cluster), id);
    let pods = observed.pods.range(..BrokerId(plan.size));
    let outdated: Vec<_> = pods.filter(|(_, pod)| pod.revision.as_deref() != Some(revision)).collect();
    let Some(names) = listed(outdated.iter().map(|(id, _)| name(**id))) else { return };
    let is_live = |id: BrokerId| observed.metadata().is_some_and(|metadata| metadata.image.is_live(id));
    let with = |revision| observed.pods.values().filter(move |pod| pod.revision.as_deref() == revision);
    let works = |revision| with(revision).any(|pod| pod.ready);
    let is_in_doubt = with(Some(revision)).next().is_some() && !works(Some(revision));
    let is_broken = |id: BrokerId, pod: &'a BrokerPod| {
        let recovers = matches!(observed.identities.get(&id), Some(Ok(it)) if it.is_opening_logs);
        let is_stuck = |started: Timestamp| {
            let since = down_since(observed, id, pod).map(|since| since.max(started));
            !recovers && since.is_some_and(|since| now.duration_since(since) > PATIENCE)
        };
        // Its kubelet starts it again with a spec that works, where a successor would get one that may not.
        let is_better_kept = is_in_doubt && works(pod.revision.as_deref());
        !pod.leaving && !is_better_kept && !is_live(id) && pod.running_since.is_none_or(is_stuck)
    };
    // Such a pod serves nobody, and may never be ready without the new spec, as after a mistake in spec.restore.
    let is_unfounded = plan.quorum_bootstrap.cluster.is_none() && plan.quorum_bootstrap.orders.is_empty();
    let is_idle = |id: BrokerId, pod: &BrokerPod| {
        let is_blank = matches!(observed.identities.get(&id), Some(Ok(it)) if it.founding.is_none());
        !pod.leaving && !pod.ready && (is_unfounded && is_blank || observed.is_restoring())
    };
    let broken = outdated.iter().filter(|(id, pod)| is_idle(**id, pod) || is_broken(**id, pod));
    let (wiped, kept): (Vec<_>, Vec<_>) =
        broken.partition(|(id, _)| observed.terminating_claims.contains_key(id));
    let replace = |broker: BrokerId, pod: &BrokerPod, check, event| {
        Step::Restart(Restart { broker, uid: pod.uid.clone(), how: How::Delete, check, event })
    };
    let mut steps: Vec<_> = (kept.iter())
        .map(|&&(&id, pod)| {
            let (check, why) = match is_idle(id, pod) {
                true => (Check::Nothing, "serves nobody yet"),
                false => (Check::Down, "does not work"),
            };
            replace(
                id,
                pod,
                check,
                Event::normal("Restarting", format!("replacing {}, which {why}", name(id))),
            )
        })
        .collect();
    steps.extend(wiped.iter().filter(|_| !is_replacing(observed, plan)).find_map(|&&(&id, pod)| {
        let check = volumes::check_loss(observed, id).ok()?;
        Some(replace(id, pod, check, volumes::emptied(&Key::of(cluster), id)))
    }));
    let next = match steps.is_empty() {
        true => next(cluster, observed, &outdated, plan),
        false => Err("those that do not work go first".into()),
    };
    plan.steps.extend(steps);
    let doing = next.map_or_else(
        |why| why,
        |restart| {
            let doing = format!("{} is next", name(restart.broker));
            plan.steps.push(Step::Restart(restart));
            doing
        },
    );
    let message = format!("an earlier spec still runs in {names}; {doing}");
    plan.unapplied.push(Condition::no("WaitingForRestart", message));
}

/// `None` for a broker that may be working. A pod stays ready when its broker is fenced.
fn down_since(observed: &Observed, id: BrokerId, pod: &BrokerPod) -> Option<Timestamp> {
    match observed.metadata() {
        Some(metadata) if metadata.image.brokers.contains_key(&id) => metadata.down_since.get(&id).copied(),
        Some(_) => pod.running_since,
        None => pod.unready_since.max(pod.running_since).filter(|_| !pod.ready),
    }
}

fn is_replacing(observed: &Observed, plan: &Plan) -> bool {
    observed.terminating_claims.values().any(|claim| claim.replace.is_some())
        || plan.steps.iter().any(|step| matches!(step, Step::Restart(_) | Step::DeleteClaim(_)))
}

/// The restart that is safe now, or what it waits for.
fn next(
    cluster: &Cluster,
    observed: &Observed,
    outdated: &[(&BrokerId, &BrokerPod)],
    plan: &Plan,
) -> Result<Restart, String> {
    let name = |id: BrokerId| names::broker(&Key::of(cluster), id);
    let metadata = observed.metadata().ok_or("there is no controller to ask")?;
    // This is what stops a bad image after one pod.
    let is_awaited = |id: &BrokerId| {
        let Some(pod) = observed.pods.get(id) else { return true };
        let is_outdated = outdated.iter().any(|(other, _)| *other == id);
        pod.leaving || !metadata.image.is_live(*id) || !(pod.ready || is_outdated)
    };
    if let Some(awaited) = listed((0..plan.size).map(BrokerId).filter(is_awaited).map(name)) {
        return Err(format!("waiting for {awaited} to be ready"));
    }
    if is_replacing(observed, plan) {
        return Err("a volume is being replaced".into());
    }
    // While one lags, it may be the only one that can be spared, and the new spec may be its cure.
    let keeps_up = |id: &BrokerId| {
        metadata.image.partitions().all(|(_, state)| state.isr.contains(id) || !state.original().contains(id))
    };
    let order =
        |(id, pod): &&(&BrokerId, &BrokerPod)| (pod.ready, keeps_up(id), **id == metadata.controller, -id.0);
    let &(&broker, pod) = outdated.iter().min_by_key(order).ok_or("none is left")?;
    let outage = restart::check(&metadata.image, &metadata.voters, broker)
        .map_err(|why| format!("{} cannot be spared yet: {why}", name(broker)))?;
    let (check, event) = match observed.terminating_claims.contains_key(&broker) {
        true => {
            let held = |why| format!("{} would lose its volume, and {why}", name(broker));
            (
                volumes::check_loss(observed, broker).map_err(held)?,
                volumes::emptied(&Key::of(cluster), broker),
            )
        }
        false => (Check::Restart, event(&name(broker), outage)),
    };
    if pod.ready && volumes::must_keep_pods(observed) {
        return Err("a broker whose claim is deleted cannot be spared; see the Ready condition".into());
    }
    let how = if pod.ready { How::Evict } else { How::Delete };
    let budget = observed.object(Kind::PodDisruptionBudget, &Key::of(cluster).name);
    if pod.ready && budget.is_some_and(|budget| budget["status"]["disruptionsAllowed"] == 0) {
        return Err(format!("the disruption budget does not let {} go yet", name(broker)));
    }
    Ok(Restart { broker, uid: pod.uid.clone(), how, check, event })
}

fn event(pod: &str, outage: Outage) -> Event {
    let quorum = outage.quorum.then(|| "the metadata quorum".into());
    match listed(quorum.into_iter().chain(outage.topics)) {
        Some(stopped) => {
            let message = format!(
                "restarting {pod}; these can never spare it, and take no writes meanwhile: {stopped}"
            );
            Event::warning("RestartingWithOutage", message)
        }
        None => Event::normal("Restarting", format!("restarting {pod}")),
    }
}
