//! Brokers that share a node or a rack whose loss would stop writes, and moving them apart: [`decide`].
//!
//! Kubernetes spreads pods only as it places them, so one that was placed while a node was down stays.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tailrace_metadata::owners::OWNERS_FORMAT;
use tailrace_metadata::restart;
use tailrace_types::BrokerId;

use super::names::{self, REPLACE_ANNOTATION};
use super::objects::digest;
use super::observe::Observed;
use super::parts::Host;
use super::plan::{Plan, Step};
use super::recheck::Check;
use super::roll::{How, Restart};
use super::volumes::{self, Discard, SPARE_COPIES};
use crate::admin_client::ClusterMetadata;
use crate::conditions::{Condition, Event, listed};
use crate::resources::{Cluster, Key, SpreadAttempt};

/// After the scheduler has put a broker back among the others.
const RETRY: SignedDuration = SignedDuration::from_hours(1);

pub struct Crowd {
    pub is_rack: bool,
    place: String,
    pub brokers: Vec<BrokerId>,
}

/// A node before a rack.
pub fn crowd(observed: &Observed) -> Option<Crowd> {
    let metadata = observed.metadata()?;
    [false, true].into_iter().find_map(|is_rack| {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (id, host) in observed.pods.iter().filter_map(|(id, pod)| Some((id, pod.node.as_ref()?))) {
            if let Some(place) = if is_rack { host.rack.as_ref() } else { Some(&host.name) } {
                places.entry(place.clone()).or_default().push(*id);
            }
        }
        let (place, brokers) =
            places.into_iter().find(|(_, brokers)| would_stop_writes(metadata, brokers))?;
        Some(Crowd { is_rack, place, brokers })
    })
}

/// Where the loss of one broker alone would not.
fn would_stop_writes(metadata: &ClusterMetadata, lost: &[BrokerId]) -> bool {
    let is_short = |all: &[BrokerId], needed: usize| {
        let left = all.iter().filter(|id| !lost.contains(id)).count();
        left < needed && all.len() > needed
    };
    lost.len() > 1
        && (is_short(&metadata.voters, metadata.voters.len() / 2 + 1)
            || metadata.image.partitions().any(|(_, state)| is_short(state.target(), state.min_isr.into())))
}

/// Comes last, since it moves a broker only when nothing else is going on.
pub fn decide(cluster: &Cluster, observed: &Observed, now: Timestamp, plan: &mut Plan) {
    let Some(metadata) = observed.metadata() else { return };
    let free: BTreeSet<_> = observed.destinations.values().flatten().map(|it| it.node.as_str()).collect();
    let hosts = || observed.pods.values().filter_map(|pod| pod.node.as_ref());
    let count =
        |place: fn(&Host) -> Option<&String>| hosts().map(place).collect::<BTreeSet<_>>().len() as i32;
    let (crowd, racks) = (crowd(observed), count(|it| it.rack.as_ref()));
    plan.spread_attempt.take_if(|_| crowd.is_none() && hosts().count() >= plan.size as usize);
    // Every cluster of one zone has its brokers in one rack.
    let Some(crowd) = crowd.filter(|crowd| !crowd.is_rack || racks > 1 || !free.is_empty()) else {
        let place = if racks > 1 { "node or rack" } else { "node" };
        plan.spread =
            Some(Condition::yes("Apart", format!("no brokers share a {place} whose loss would stop writes")));
        return;
    };
    let (places, nodes) = (count(|it| Some(&it.name)) + racks, digest(&format!("{free:?}")));
    let has_failed = plan.spread_attempt.as_ref().is_some_and(|last| {
        let is_over = observed.pods.values().all(|pod| pod.uid != last.pod);
        is_over && places <= last.places && (nodes == last.nodes || now.duration_since(last.time.0) < RETRY)
    });
    let next = if free.is_empty() {
        Err("no other node takes them".into())
    } else if !cluster.spec.auto_spread {
        Err("spec.autoSpread is false".into())
    } else if !is_calm(observed, metadata, plan) {
        Err("one moves once the cluster is at rest".into())
    } else if has_failed {
        Err("one was moved, but the scheduler did not take a free node; see whether it has room".into())
    } else {
        choose(cluster, observed, metadata, &crowd)
    };
    let key = Key::of(cluster);
    let doing = next.map_or_else(
        |why| why,
        |(broker, step)| {
            let pod = observed.pods[&broker].uid.clone();
            if plan.spread_attempt.as_ref().is_none_or(|last| last.pod != pod) {
                plan.spread_attempt = Some(SpreadAttempt { pod, nodes, places, time: Time(now) });
            }
            plan.steps.push(step);
            format!("{} is moving", names::broker(&key, broker))
        },
    );
    let (reason, kind) = if crowd.is_rack { ("SharedRack", "rack") } else { ("SharedNode", "node") };
    let brokers = listed(crowd.brokers.iter().map(|id| names::broker(&key, *id))).unwrap_or_default();
    let message = format!("{brokers} share {kind} {}, and losing it would stop writes; {doing}", crowd.place);
    plan.spread = Some(Condition::no(reason, message));
}

fn is_calm(observed: &Observed, metadata: &ClusterMetadata, plan: &Plan) -> bool {
    let is_up = |id| observed.pods.get(&id).is_some_and(|pod| pod.ready) && metadata.image.is_live(id);
    (plan.obstacle.is_none()
        && plan.unapplied.is_empty()
        && plan.steps.is_empty()
        && plan.commands.is_empty())
        && observed.terminating_claims.is_empty()
        && (0..plan.size).map(BrokerId).all(is_up)
        && metadata
            .image
            .partitions()
            .all(|(_, state)| !state.is_under_replicated() && state.moving.is_none())
}

/// A broker whose volume can follow it, before one that has to be refilled, and the controller last.
fn choose(
    cluster: &Cluster,
    observed: &Observed,
    metadata: &ClusterMetadata,
    crowd: &Crowd,
) -> Result<(BrokerId, Step), String> {
    let key = Key::of(cluster);
    let destinations = |id: &BrokerId| observed.destinations.get(id).into_iter().flatten();
    let keeps_volume = |id: &BrokerId| destinations(id).any(|it| it.takes_volume);
    let mut movable: Vec<_> =
        crowd.brokers.iter().copied().filter(|id| destinations(id).next().is_some()).collect();
    movable.sort_by_key(|id| (!keeps_volume(id), *id == metadata.controller, -id.0));
    let step = |broker: BrokerId| {
        let (name, claim) =
            (names::broker(&key, broker), observed.claims.get(&broker).ok_or("it has no claim")?);
        let event = Event::normal("Spreading", format!("moving {name} away from {}", crowd.place));
        let stopped = restart::check(&metadata.image, &metadata.voters, broker).map_err(|why| why.message)?;
        let stopped =
            listed(stopped.quorum.then(|| "the metadata quorum".into()).into_iter().chain(stopped.topics));
        let stops = stopped.map(|stopped| format!("these would take no writes meanwhile: {stopped}"));
        if keeps_volume(&broker) {
            if let Some(why) = stops {
                return Err(format!("{name} could move, but {why}. To order it, delete its pod"));
            }
            let uid = observed.pods[&broker].uid.clone();
            return Ok(Step::Restart(Restart { broker, uid, how: How::Evict, check: Check::Restart, event }));
        }
        let checked = match claim.is_made_on_demand {
            false => Err("a free node may have no volume for it".into()),
            // Whoever upgrades has until then to turn this off.
            true if metadata.image.format() < OWNERS_FORMAT => Err("the upgrade is not finalized".into()),
            true => volumes::check_wipe(metadata, broker, SPARE_COPIES).and(stops.map_or(Ok(()), Err)),
        };
        checked.map_err(|why: String| {
            let claim = names::claim(&key, broker);
            format!("{name} needs a new volume to move, but {why}. To order it, annotate claim {claim} with {REPLACE_ANNOTATION}=true")
        })?;
        let check = Check::Wipe(SPARE_COPIES);
        Ok(Step::DeleteClaim(Discard { broker, uid: claim.uid.clone(), check, unasked: Some(event) }))
    };
    let mut options: Vec<_> =
        movable.into_iter().map(|broker| step(broker).map(|step| (broker, step))).collect();
    options.sort_by_key(Result::is_err);
    options.into_iter().next().unwrap_or(Err("no other node takes them".into()))
}
