//! How many pods run, and the way out for brokers beyond `spec.brokers`: each drains, gives up its
//! vote and is released by the controller before its pod goes.

use tailrace_metadata::{Command, Leaving, Move};
use tailrace_rpc::watch::RedactedImage;
use tailrace_types::BrokerId;

use super::observe::Observed;
use super::plan::{Plan, Step};
use super::{moves, names, quorum_bootstrap};
use crate::admin_client::ClusterMetadata;
use crate::conditions::{Condition, listed};
use crate::resources::{Cluster, Key};

/// `spec.brokers`, or more: a broker that has joined may hold replicas or a vote until it is released.
pub fn size(cluster: &Cluster, observed: &Observed) -> i32 {
    let foundings = observed.identities.values().flatten().filter_map(|it| it.founding.as_ref());
    let founders = foundings.flat_map(|founding| &founding.founders).map(|founder| founder.broker);
    let (mut members, mut least): (Vec<BrokerId>, _) = (Vec::new(), cluster.spec.brokers);
    if let Some(ClusterMetadata { image, .. }) = observed.metadata() {
        // A founder votes before it registers.
        members.extend(founders.filter(|id| !image.has_shrunk() && !image.brokers.contains_key(id)));
        members.extend(
            image.brokers.values().filter(|it| it.leaving != Some(Leaving::Released)).map(|it| it.id),
        );
    } else if founders.count() > 0 || quorum_bootstrap::recorded(cluster, observed) != Ok(None) {
        // Nobody can say who has joined, so every pod stays, and every marked volume gets one.
        members.extend(observed.claims.iter().filter(|(_, it)| it.cluster_id.is_some()).map(|(id, _)| *id));
        least = least.max(observed.live_size(cluster));
    }
    members.iter().map(|id| id.0.saturating_add(1)).fold(least, i32::max)
}

pub fn decide(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let Some(metadata) = observed.metadata() else { return };
    let (image, wanted, key) = (&metadata.image, cluster.spec.brokers, Key::of(cluster));
    let surplus: Vec<_> = image.brokers.range(BrokerId(wanted)..).map(|(id, _)| *id).collect();
    let refusal = (!surplus.is_empty()).then(|| refusal(cluster, observed, image)).flatten();
    let mut recalled = Vec::new();
    for broker in image.brokers.values() {
        let (id, goes) = (broker.id, surplus.contains(&broker.id));
        match broker.leaving {
            Some(Leaving::Released) if goes && !broker.is_live() && !observed.pods.contains_key(&id) => {
                plan.commands.push(Command::ForgetBroker(id));
            }
            Some(Leaving::Released) if goes => {}
            Some(_) if !goes || refusal.is_some() => {
                plan.commands.push(Command::SetLeaving(id, None));
                recalled.push(id);
            }
            Some(_) if image.replicas_on(id) == 0 && !metadata.voters.contains(&id) => {
                plan.commands.push(Command::SetLeaving(id, Some(Leaving::Released)));
            }
            None if goes && refusal.is_none() => {
                plan.commands.push(Command::SetLeaving(id, Some(Leaving::Draining)))
            }
            Some(_) | None => {}
        }
    }
    let is_needless = |it: &Move| recalled.iter().any(|id| it.from.contains(id) && !it.to.contains(id));
    plan.commands.extend(moves::cancellations(image, is_needless));
    // Such a volume holds nothing, and must not bring its pod back while there is no controller.
    let spent = observed.claims.range(BrokerId(plan.size)..).filter(|(id, claim)| {
        claim.cluster_id.is_some() && !image.brokers.contains_key(id) && !observed.pods.contains_key(id)
    });
    plan.steps.extend(spent.map(|(id, _)| Step::UnmarkClaim(*id)));

    let state = |id: &BrokerId| {
        let what = match image.replicas_on(*id) {
            0 if metadata.voters.contains(id) => "votes".into(),
            0 => "stops".into(),
            replicas => format!("holds {replicas} replicas"),
        };
        format!("{} {what}", names::broker(&key, *id))
    };
    let draining = listed(surplus.iter().map(state))
        .map(|brokers| Condition::no("WaitingForDrain", format!("scaling down to {wanted}: {brokers}")));
    plan.unapplied.extend(refusal.or(draining));
}

fn refusal(cluster: &Cluster, observed: &Observed, image: &RedactedImage) -> Option<Condition> {
    let wanted = cluster.spec.brokers as usize;

    let prescribed = moves::prescribed(cluster, observed, image, wanted);
    let too_wide = image.topics().filter_map(|topic| {
        let widest = topic.partitions.iter().map(|partition| partition.target().len()).max();
        let replicas = prescribed.get(&topic.id).copied().or(widest)?;
        (replicas > wanted).then(|| format!("{} ({replicas})", topic.name))
    });
    let message = format!(
        "these topics have more replicas than {wanted} brokers can hold: {}. Every broker stays until you \
         lower their replicas, and for a tenant's topic its namespace's minReplicas",
        listed(too_wide)?
    );
    Some(Condition::no("TopicsNeedBrokers", message))
}
