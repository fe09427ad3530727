//! What a Topic's status says, without I/O: [`status`].

use tailrace_metadata::Topic as LiveTopic;
use tailrace_rpc::watch::RedactedImage;
use tailrace_types::BrokerId;

use super::changes;
use super::plan::{Observed, check_group, check_is_own, check_same_kind, check_target};
use crate::conditions::{Condition, Event, READY, find, listed};
use crate::configs;
use crate::ownership::{self, image_of};
use crate::resources::{Assignment, Cluster, Topic, TopicStatus};

/// Keeps a status small: it is rewritten whenever a leader or an in-sync set changes.
const MAX_ASSIGNMENTS: usize = 100;
const SLOWED: &str = "Slowed";
/// The Cluster's plan moves the replicas.
pub const WAITING_FOR_MOVES: &str = "WaitingForMoves";

/// The condition of a topic that no command can bring closer to its spec.
pub(super) fn readiness(
    topic: &Topic,
    live: &LiveTopic,
    cluster: &Cluster,
    image: &RedactedImage,
) -> Condition {
    let partitions = live.partitions.len() as i32;
    let done = |wanted: i32| {
        let counts = live.partitions.iter().map(|it| [it.original().len() as i32, it.target().len() as i32]);
        counts.filter(|counts| *counts == [wanted; 2]).count() as i32
    };
    let those = |chosen: fn(&tailrace_metadata::Partition) -> bool| {
        listed(live.partitions().filter(|(_, partition)| chosen(partition)).map(|(id, _)| id.index))
    };
    let minimum = live.configs.get("min.insync.replicas").and_then(|it| it.parse::<usize>().ok());
    if let Some(wanted) = topic.spec.partitions.filter(|wanted| *wanted < partitions) {
        let message = format!("the topic has {partitions} partitions and cannot shrink to {wanted}");
        Condition::no("TooManyPartitions", message)
    } else if let Some(wanted) = topic.spec.replicas.filter(|wanted| done(*wanted) < partitions) {
        let (brokers, done) = (cluster.spec.brokers, done(wanted));
        if wanted > brokers {
            Condition::no(
                "CannotPlace",
                format!("{wanted} replicas need as many brokers, and there are {brokers}"),
            )
        } else {
            let message = format!(
                "{done} of {partitions} partitions have {wanted} replicas; see the Cluster's status.moves"
            );
            Condition::no(WAITING_FOR_MOVES, message)
        }
    } else if let Some(offline) = those(|partition| partition.leader.is_none()) {
        Condition::no("PartitionsOffline", format!("these partitions have no leader: {offline}"))
    } else if let Some(short) = those(|partition| !partition.has_min_isr()) {
        Condition::no(
            "BelowMinInSync",
            format!("these partitions have too few replicas in sync for acks=all: {short}"),
        )
    } else if let Some(target) = live.kind().target().filter(|it| image.topic_named(it).is_none()) {
        let message = format!("there is no topic {target}; records are taken, and wait until it is created");
        Condition::no("WaitingForTarget", message)
    } else if let Some(lagging) = those(|partition| partition.is_under_replicated()) {
        Condition::yes("UnderReplicated", format!("these partitions have a replica out of sync: {lagging}"))
    } else if let Some(minimum) = minimum.filter(|minimum| *minimum > live.replication_factor()) {
        // The API server refuses this where the spec gives the replicas.
        let replicas = live.replication_factor();
        Condition::yes(
            "MinimumCapped",
            format!("min.insync.replicas is {minimum}, but the topic's {replicas} replicas count as enough"),
        )
    } else {
        Condition::yes("InSync", "the topic matches the spec, and every replica is in sync")
    }
}

/// What the brokers report, under the given condition.
pub fn status(topic: &Topic, observed: &Observed<'_>, condition: Condition) -> TopicStatus {
    let earlier = topic.status.clone().unwrap_or_default();
    let generation = topic.metadata.generation;
    let mut status = TopicStatus {
        observed_generation: generation,
        conditions: vec![condition.for_status(READY, &earlier.conditions, generation, observed.now)],
        topic_name: Some(topic.topic_name().into()),
        ..TopicStatus::default()
    };
    // A Topic that names a foreign group or target still has its topic.
    let foreign = || check_group(topic, observed).and(check_target(topic, observed));
    if ownership::is_turned_away(&condition) && foreign().as_ref() != Err(&condition) {
        return status;
    }
    let image = image_of(topic, &observed.last_poll).ok();
    let live = image.and_then(|image| image.topic_named(topic.topic_name()));
    let live = live.filter(|live| check_is_own(topic, observed).and(check_same_kind(topic, live)).is_ok());
    let is_still_set =
        |name: &String| image.is_none() || live.is_some_and(|live| live.configs.contains_key(name));
    let wanted = image.and_then(|_| changes::checked_configs(topic).ok()).unwrap_or_default();
    status.managed_config = configs::managed(earlier.managed_config, wanted, is_still_set);
    if let Some(rule) = &topic.spec.backpressure {
        let condition = observed.slowed.map(|slowed| match slowed {
            true => Condition::yes(
                "ProducersSlowed",
                format!("producers are slowed: the backlog of group {} is too old", rule.group),
            ),
            false => Condition::no("ProducersAtFullSpeed", "producers are not slowed"),
        });
        let found = condition.map(|it| it.for_status(SLOWED, &earlier.conditions, generation, observed.now));
        status.conditions.extend(found.or_else(|| find(&earlier.conditions, SLOWED).cloned()));
    }
    status.topic_id = live.map(|live| live.id.into()).or(earlier.topic_id);
    status.schedule_target = match image {
        Some(_) => live.and_then(|live| live.kind().target()).map(Into::into),
        None => earlier.schedule_target,
    };
    if let Some(live) = image.zip(live).map(|(image, live)| image.backing(live)) {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let assignments = live.partitions().take(MAX_ASSIGNMENTS).map(|(id, partition)| Assignment {
            partition: id.index,
            replicas: ids(&partition.replicas),
            leader: partition.leader.map(|id| id.0),
            isr: ids(&partition.isr),
        });
        status.assignments = assignments.collect();
        status.partitions = Some(live.partitions.len() as i32);
        let counts = live.partitions.iter().map(|partition| partition.original().len() as i32);
        status.replicas = counts.max_by_key(|count| count.abs_diff(topic.spec.replicas.unwrap_or(i32::MAX)));
    }
    status
}

/// A new status is announced only if it is bad news, since there may be thousands of Topics.
pub fn warnings(earlier: &TopicStatus, current: &TopicStatus) -> Vec<Event> {
    let replaced = earlier.topic_id.as_ref().zip(current.topic_id.as_ref()).filter(|(old, new)| old != new);
    let lost = replaced.map(|(old, new)| {
        let message =
            format!("topic {old} was removed with its records; {new} is a new topic of the same name");
        Event::warning("RecordsLost", message)
    });
    let trouble = Event::of_change(&earlier.conditions, &current.conditions).filter(|event| event.warning);
    lost.into_iter()
        .chain(trouble)
        .chain(Event::of_alarm(SLOWED, &earlier.conditions, &current.conditions))
        .collect()
}
