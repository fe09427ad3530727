//! All the moves that one topic needs, at once: to another number of replicas, or onto chosen brokers.

use std::collections::BTreeMap;

use tailrace_types::BrokerId;

use super::model::ClusterModel;
use super::{Moves, required};
use crate::RefusalKind::{InvalidAssignment, InvalidReplicationFactor, NotSafe};
use crate::{Image, Refusal, Topic};

pub fn resize(image: &Image, topic: &Topic, count: usize) -> Result<Moves, Refusal> {
    let model = ClusterModel::new(image, usize::MAX);
    let brokers = model.brokers.len();
    if !(1..=brokers).contains(&count) {
        return InvalidReplicationFactor.because(format!(
            "a topic has 1 to {brokers} replicas, since that many brokers take them, and not {count}"
        ));
    }
    image.tenants().allowance_for(&topic.name, image).map_or(Ok(()), |it| it.check_replicas(count))?;
    place(model, topic, Some(count))
}

/// Each partition keeps its number of replicas, and those that are on these brokers already.
pub fn confine(image: &Image, topic: &Topic, brokers: &[BrokerId]) -> Result<Moves, Refusal> {
    let mut model = ClusterModel::new(image, usize::MAX);
    check_take_replicas(image, brokers)?;
    model.brokers.retain(|id, _| brokers.contains(id));
    let (named, widest) = (model.brokers.len(), topic.most_replicas());
    if widest > named {
        return InvalidAssignment.because(format!(
            "topic {} has {widest} replicas, so name at least that many brokers",
            topic.name
        ));
    }
    place(model, topic, None)
}

pub fn check_take_replicas(image: &Image, brokers: &[BrokerId]) -> Result<(), Refusal> {
    brokers.iter().try_for_each(|id| match image.brokers.get(id) {
        None => InvalidAssignment.because(format!("there is no broker {id}")),
        Some(broker) if broker.takes_replicas() => Ok(()),
        Some(_) => InvalidAssignment
            .because(format!("broker {id} takes no replicas: it is leaving, or has no rack yet")),
    })
}

fn place(mut model: ClusterModel<'_>, topic: &Topic, count: Option<usize>) -> Result<Moves, Refusal> {
    if let Some(source) = topic.kind().source() {
        return InvalidAssignment
            .because(format!("{} is a view, and has the replicas of {source}", topic.name));
    }
    let first = model.rows.iter().position(|row| row.id.topic == topic.id).unwrap_or(0);
    let prescribed = BTreeMap::from_iter(count.map(|count| (topic.id, count)));
    match required::meet(&mut model, first..first + topic.partitions.len(), &prescribed) {
        0 => Ok(model.into_moves()),
        waiting => NotSafe.because(format!(
            "{waiting} of the partitions of {} have no leader, or need a broker that is down; nothing was changed",
            topic.name
        )),
    }
}

impl Topic {
    /// Of any partition, once its move has ended.
    pub fn most_replicas(&self) -> usize {
        self.partitions.iter().map(|partition| partition.target().len()).max().unwrap_or(0)
    }
}
