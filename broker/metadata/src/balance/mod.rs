//! Which replicas to move next: [`plan`].
//!
//! It keeps no state. Each call takes the moves under way as done and proposes a few more, so a
//! caller that restarts simply carries on. Every proposal improves one of these and worsens none
//! before it: the wanted brokers and counts, racks, replicas per broker, bytes, leaders.

mod bytes;
mod counts;
mod leaders;
mod model;
mod required;

use std::collections::BTreeMap;

use tailrace_types::{BrokerId, PartitionId, TopicId};

use self::model::ClusterModel;
use crate::Image;

pub struct Goal<'a> {
    /// For the topics whose number of replicas is prescribed.
    pub replicas: &'a BTreeMap<TopicId, usize>,
    /// With each partition's bytes, also even out the brokers. Otherwise move only what must.
    pub even_out: Option<&'a BTreeMap<PartitionId, u64>>,
    /// How many partitions may be copied at a time.
    pub at_once: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Each partition's new replicas, the preferred leader first.
    pub moves: Vec<(PartitionId, Vec<BrokerId>)>,
    /// Partitions that must move, and have to wait for their turn, a leader or a broker.
    pub waiting: usize,
    /// Evening out was asked for, and has ended.
    pub is_even: bool,
}

pub fn plan(image: &Image, goal: &Goal<'_>) -> Plan {
    let mut model = ClusterModel::new(image, goal.at_once);
    let waiting = required::meet(&mut model, goal.replicas);
    let is_calm = waiting == 0 && image.staying_brokers().all(|it| it.is_live() && it.takes_replicas());
    let sizes = goal.even_out.filter(|_| is_calm);
    if let Some(sizes) = sizes {
        counts::spread_over_racks(&mut model);
        counts::even_out(&mut model);
        // Each of these would be undone by what comes before it.
        if model.is_still() {
            bytes::even_out(&mut model, sizes);
        }
        if model.is_still() {
            leaders::even_out(&mut model);
        }
    }
    Plan { is_even: sizes.is_some() && model.is_still(), waiting, moves: model.into_moves() }
}
