//! Growing volumes, replacing one when someone asks, and keeping those whose claims have been deleted.

use tailrace_metadata::restart;
use tailrace_types::BrokerId;

use super::names::{self, REPLACE_ANNOTATION};
use super::observe::Observed;
use super::parts::Claim;
use super::plan::{Plan, Step};
use super::recheck::Check;
use super::roll::{How, Restart};
use crate::admin_client::ClusterMetadata;
use crate::conditions::{Condition, Event, listed};
use crate::resources::{Cluster, Key, bytes};

const ACCEPT_LOSS: &str = "accept-loss";
/// The operator's own order. It counts only on a claim that has been deleted.
pub const TO_SPREAD: &str = "spread";
/// A volume that is given up unasked leaves this many copies in sync.
pub const SPARE_COPIES: usize = 2;

/// The deletion of a claim, which lingers until its pod has gone too.
#[derive(Debug, PartialEq)]
pub struct Discard {
    pub broker: BrokerId,
    pub uid: String,
    pub check: Check,
    /// Set if the operator gives the order itself.
    pub unasked: Option<Event>,
}

pub fn is_smaller(size: &str, than: &str) -> bool {
    bytes(size).zip(bytes(than)).is_some_and(|(size, than)| size < than)
}

pub fn grow(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let (key, storage, size) = (Key::of(cluster), &cluster.spec.storage, plan.size);
    let claims = || observed.claims.range(..BrokerId(size));
    let mut small = Vec::new();
    for (id, claim) in claims() {
        // Only a bound claim has a capacity, and only that may grow.
        let Some(capacity) = claim.capacity.as_ref().filter(|it| is_smaller(it, &storage.size)) else {
            continue;
        };
        let state = claim.resizing.as_ref().map(|state| format!(", {state}")).unwrap_or_default();
        small.push(format!("{} ({capacity}{state})", names::claim(&key, *id)));
        if claim.requested.as_ref().is_some_and(|requested| is_smaller(requested, &storage.size)) {
            plan.steps.push(Step::GrowClaim(*id, storage.size.clone()));
        }
    }
    plan.unapplied.extend(listed(small).map(|small| {
        Condition::no(
            "WaitingForResize",
            format!("these volumes have yet to grow to {}: {small}", storage.size),
        )
    }));
    let Some(class) = storage.class_name.as_ref().filter(|class| !class.is_empty()) else { return };
    let others = claims().filter(|(_, claim)| claim.class.as_ref() != Some(class));
    plan.unapplied.extend(listed(others.map(|(id, _)| names::claim(&key, *id))).map(|others| {
        let message = format!("these volumes were kept from earlier and are not of class {class}: {others}");
        Condition::no("StorageClassDiffers", message)
    }));
}

/// The claim goes first, so that the order outlives a restart. The records go with the pod, so the
/// checks are made for both.
pub fn replace(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let (key, mut is_busy) = (Key::of(cluster), false);
    let all = observed.terminating_claims.iter().chain(&observed.claims);
    for (&broker, claim) in all.filter(|(_, claim)| claim.replace.is_some()) {
        let is_terminating = observed.terminating_claims.contains_key(&broker);
        let pod = observed.pods.get(&broker).filter(|pod| pod.is_scheduled);
        let is_reachable = pod.is_some_and(|pod| pod.node.as_ref().is_some_and(|node| node.ready));
        if is_terminating && pod.is_none_or(|pod| pod.leaving && is_reachable) {
            is_busy = true;
            continue;
        }
        let check = match check_order(observed, broker, claim, is_busy) {
            Ok(check) => check,
            Err(why) => {
                let message = format!("volume {} is not replaced: {why}", names::claim(&key, broker));
                plan.unapplied.push(Condition::no("VolumeNeeded", message));
                continue;
            }
        };
        is_busy = true;
        plan.steps.push(match pod.filter(|_| is_terminating) {
            Some(pod) => {
                let how = if is_reachable { How::Delete } else { How::Force };
                Step::Restart(Restart {
                    broker,
                    uid: pod.uid.clone(),
                    how,
                    check,
                    event: emptied(&key, broker),
                })
            }
            None => Step::DeleteClaim(Discard { broker, uid: claim.uid.clone(), check, unasked: None }),
        });
    }
}

pub fn emptied(cluster: &Key, broker: BrokerId) -> Event {
    Event::warning(
        "ReplacingVolume",
        format!("{} starts again with an empty volume", names::broker(cluster, broker)),
    )
}

fn check_order(observed: &Observed, id: BrokerId, claim: &Claim, is_busy: bool) -> Result<Check, String> {
    match claim.replace.as_deref().unwrap_or_default() {
        ACCEPT_LOSS => Ok(Check::Nothing),
        "true" | TO_SPREAD if is_busy || is_another_going(observed, id) => Err(ANOTHER_GOES.into()),
        "true" | TO_SPREAD => check_loss(observed, id).map_err(|why| {
            format!("{why}. If the volume is lost for good, set {REPLACE_ANNOTATION}={ACCEPT_LOSS}")
        }),
        other => Err(format!("{REPLACE_ANNOTATION} is {other:?}, and must be true or {ACCEPT_LOSS}")),
    }
}

const ANOTHER_GOES: &str = "another pod or volume goes first";

/// The controller takes a moment to notice that a broker has gone, or has come back empty.
fn is_another_going(observed: &Observed, id: BrokerId) -> bool {
    let has_gone = |other: &BrokerId| {
        observed.pods.get(other).is_none_or(|pod| pod.running_since.is_none())
            || matches!(observed.identities.get(other), Some(Ok(it)) if it.founding.is_none())
    };
    let mut live = observed.metadata().into_iter().flat_map(|metadata| metadata.image.live_brokers());
    observed.pods.iter().any(|(other, pod)| *other != id && pod.leaving)
        || live.any(|other| other.id != id && has_gone(&other.id))
}

/// Whether the broker's volume may go now, and what the controller must confirm if so.
pub fn check_loss(observed: &Observed, id: BrokerId) -> Result<Check, String> {
    let metadata = observed.metadata().ok_or("there is no controller to ask")?;
    let order = observed.terminating_claims.get(&id).and_then(|claim| claim.replace.as_deref());
    let copies = if order == Some(TO_SPREAD) { SPARE_COPIES } else { 1 };
    check_wipe(metadata, id, copies)?;
    if is_another_going(observed, id) { Err(ANOTHER_GOES.into()) } else { Ok(Check::Wipe(copies)) }
}

/// Whether the cluster can spare the broker, and has this many other copies of each of its partitions in sync.
pub fn check_wipe(metadata: &ClusterMetadata, id: BrokerId, copies: usize) -> Result<(), String> {
    let short = metadata.image.topics().flat_map(|topic| {
        let short = topic.partitions().filter(|(_, state)| {
            state.replicas.contains(&id) && state.isr.iter().filter(|other| **other != id).count() < copies
        });
        short.map(|(partition, _)| format!("{}-{}", topic.name, partition.index))
    });
    match (listed(short), restart::check(&metadata.image, &metadata.voters, id)) {
        (Some(partitions), _) if copies == 1 => Err(format!("no other replica is in sync for {partitions}")),
        (Some(partitions), _) => {
            Err(format!("fewer than {copies} other replicas are in sync for {partitions}"))
        }
        (None, Ok(outage)) if outage.quorum => Err("it holds the only vote".into()),
        (None, checked) => checked.map(drop).map_err(|why| why.message),
    }
}

/// The brokers whose claim has been deleted and lasts only as long as their pod, each with the reason, if
/// any, why that pod must stay.
fn doomed(observed: &Observed) -> impl Iterator<Item = (BrokerId, &Claim, Option<String>)> {
    let is_held = |id: &BrokerId| observed.pods.get(id).is_some_and(|pod| pod.is_scheduled && !pod.leaving);
    let doomed = observed.terminating_claims.iter();
    let doomed =
        doomed.filter(move |(id, claim)| is_held(id) && claim.replace.as_deref() != Some(ACCEPT_LOSS));
    doomed.map(|(id, claim)| (*id, claim, check_loss(observed, *id).err()))
}

/// Whether a node's drain could cost records.
pub fn must_keep_pods(observed: &Observed) -> bool {
    doomed(observed).any(|(.., why)| why.is_some())
}

/// Leaves out an order that is being carried out.
pub fn terminating(cluster: &Cluster, observed: &Observed) -> Option<Condition> {
    let is_ordered = |claim: &Claim| matches!(claim.replace.as_deref(), Some("true" | TO_SPREAD));
    let waiting: Vec<_> =
        doomed(observed).filter(|(_, claim, why)| !is_ordered(claim) || why.is_some()).collect();
    let key = Key::of(cluster);
    let claims = listed(waiting.iter().map(|(id, ..)| names::claim(&key, *id)))?;
    let held = (waiting.iter()).find_map(|(id, _, why)| {
        Some(format!(". {} is not restarted: {}", names::broker(&key, *id), why.as_ref()?))
    });
    let message = format!(
        "these claims have been deleted, and each volume goes when its pod next ends: {claims}. Delete no pod{}",
        held.unwrap_or_default()
    );
    Some(Condition::no("VolumesTerminating", message))
}
