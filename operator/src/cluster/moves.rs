//! Which replicas move, and how far they have got. The controller holds the moves under way, and the
//! rest is worked out afresh each time, so a restart of either loses nothing.
//!
//! Brokers are evened out only after they or their racks have changed, or on request. Otherwise a
//! placement that someone made by hand would be undone.

use std::collections::BTreeMap;

use tailrace_metadata::balance::{self, Goal};
use tailrace_metadata::owners::Owned;
use tailrace_metadata::{Command, Move, TopicKind};
use tailrace_rpc::watch::RedactedImage;
use tailrace_types::{BrokerId, PartitionId, TopicId};

use super::names::REBALANCE_ANNOTATION;
use super::objects::digest;
use super::observe::Observed;
use super::plan::{Plan, open_order};
use crate::conditions::Condition;
use crate::resources::{Cluster, MovesStatus};
use crate::tenants;

const MAX_SHOWN: usize = 20;

pub fn decide(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let Some(image) = observed.metadata().map(|metadata| &*metadata.image) else { return };
    let (options, is_due) = (&cluster.spec.moves, is_balance_due(cluster, image));
    let have_arrived = image.staying_brokers().map(|it| it.id.0).eq(0..cluster.spec.brokers);
    let have_answered = image.staying_brokers().all(|broker| observed.sizes.contains_key(&broker.id));
    let sizes = balance::partition_sizes(observed.sizes.values());
    // A scale-down that is refused must not cost the brokers' own topics their replicas.
    let brokers = image.staying_brokers().count().max(cluster.spec.brokers as usize);
    let goal = Goal {
        replicas: &prescribed(cluster, observed, image, brokers),
        even_out: (is_due && have_arrived && have_answered).then_some(&sizes),
        at_once: options.max_partitions as usize,
    };
    let next = balance::plan(image, &goal);
    if is_due {
        plan.balanced_for = next.is_even.then(|| layout(image));
        plan.handled.extend(open_order(cluster, REBALANCE_ANNOTATION));
    }
    let mut status = progress(image, observed, &sizes);
    status.waiting = (next.waiting + next.moves.len()) as i32;
    let MovesStatus { active, waiting, percent_copied, .. } = status;
    let is_moving = active + waiting > 0;
    if options.cancel {
        plan.commands.extend(cancellations(image, |_| true));
        let message = "replicas have to move, but spec.moves.cancel is true";
        plan.unapplied.extend(is_moving.then(|| Condition::no("MovesCancelled", message)));
    } else {
        let reassign = |(partition, to)| Command::Reassign { partition, replicas: Some(to) };
        plan.commands.extend(next.moves.into_iter().map(reassign));
        let message = match is_moving {
            true => {
                Some(format!("{active} partitions are moving, {percent_copied}% copied, and {waiting} wait"))
            }
            false => {
                (is_due && !next.is_even).then(|| "replicas are evened out once every broker is up".into())
            }
        };
        plan.unapplied.extend(message.map(|message| Condition::no("WaitingForMoves", message)));
    }
    plan.moves = is_moving.then_some(status);
}

pub fn needs_sizes(cluster: &Cluster, image: &RedactedImage) -> bool {
    is_balance_due(cluster, image) || image.partitions().any(|(_, partition)| partition.moving.is_some())
}

fn is_balance_due(cluster: &Cluster, image: &RedactedImage) -> bool {
    let balanced_for = cluster.status.as_ref().and_then(|status| status.balanced_for.as_ref());
    balanced_for != Some(&layout(image)) || open_order(cluster, REBALANCE_ANNOTATION).is_some()
}

fn layout(image: &RedactedImage) -> String {
    let racks: Vec<_> = image.staying_brokers().map(|broker| (broker.id, &broker.rack)).collect();
    digest(&serde_json::json!(racks).to_string())
}

/// The replicas that Topics ask for, within their namespaces' limits, and those of the brokers' own topics, which follow the cluster's size.
pub fn prescribed(
    cluster: &Cluster,
    observed: &Observed,
    image: &RedactedImage,
    brokers: usize,
) -> BTreeMap<TopicId, usize> {
    let config = cluster.spec.config.as_text().unwrap_or_default();
    let internal = balance::internal_replicas(image, brokers, |name| config.get(name).cloned());
    let tenants = &tenants::of(cluster, image);
    let limited = image
        .topics()
        .filter(|topic| matches!(topic.kind(), TopicKind::Plain | TopicKind::Schedule { .. }))
        .filter_map(|topic| {
            // By the resources, since the brokers know no owners before format 5.
            let declared = observed.declared.as_ref()?.get(&(Owned::Topic, topic.name.to_string()));
            let namespace = declared
                .map(|it| it.namespace.as_str())
                .or_else(|| tenants.namespace_of(Owned::Topic, &topic.name));
            let asked = observed.asked_replicas.get(&topic.id).copied().unwrap_or(topic.replication_factor());
            Some((topic.id, tenants.allowance(namespace?, image)?.nearest_replicas(asked)))
        });
    observed.asked_replicas.clone().into_iter().chain(limited).chain(internal).collect()
}

pub fn cancellations(image: &RedactedImage, chosen: impl Fn(&Move) -> bool) -> impl Iterator<Item = Command> {
    let moving = image.partitions().filter(move |(_, state)| state.moving.as_deref().is_some_and(&chosen));
    moving.map(|(partition, _)| Command::Reassign { partition, replicas: None })
}

fn progress(image: &RedactedImage, observed: &Observed, sizes: &BTreeMap<PartitionId, u64>) -> MovesStatus {
    let (mut status, mut copied, mut total) = (MovesStatus::default(), 0.0, 0.0);
    let text = |ids: &[BrokerId]| ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    for (topic, (id, state)) in image.topics().flat_map(|topic| topic.partitions().map(move |it| (topic, it)))
    {
        let Some(Move { from, to }) = state.moving.as_deref() else { continue };
        status.active += 1;
        if status.partitions.len() < MAX_SHOWN {
            status.partitions.push(format!("{}-{}: {} -> {}", topic.name, id.index, text(from), text(to)));
        }
        for broker in to.iter().filter(|broker| !from.contains(broker)) {
            copied += observed.sizes.get(broker).and_then(|held| held.get(&id)).copied().unwrap_or(0) as f64;
            total += sizes.get(&id).copied().unwrap_or(0) as f64;
        }
    }
    MovesStatus { percent_copied: (100.0 * copied / total.max(1.0)) as i32, ..status }
}
