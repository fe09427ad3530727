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
mod topic;

use std::collections::BTreeMap;

use tailrace_types::{BrokerId, PartitionId, TopicId};

use self::model::ClusterModel;
pub use self::topic::{check_take_replicas, confine, resize};
use crate::{Image, internal};

const INTERNAL_REPLICAS: usize = 3;

/// Each partition's new replicas, the preferred leader first.
pub type Moves = Vec<(PartitionId, Vec<BrokerId>)>;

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
    pub moves: Moves,
    /// Partitions that must move, and have to wait for their turn, a leader or a broker.
    pub waiting: usize,
    /// Evening out was asked for, and has ended.
    pub is_even: bool,
}

pub fn plan(image: &Image, goal: &Goal<'_>) -> Plan {
    let mut model = ClusterModel::new(image, goal.at_once);
    let rows = 0..model.rows.len();
    let waiting = required::meet(&mut model, rows, goal.replicas);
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

/// The replicas of the brokers' own topics, which follow the cluster's size. `setting` reads a broker setting.
pub fn internal_replicas(
    image: &Image,
    brokers: usize,
    setting: impl Fn(&str) -> Option<String>,
) -> BTreeMap<TopicId, usize> {
    let counts = internal::ALL.iter().filter_map(|row| {
        let topic = image.topic_named(row.name)?;
        let least =
            setting(row.replicas_setting).and_then(|count| count.parse().ok()).unwrap_or(INTERNAL_REPLICAS);
        let present = topic.partitions.iter().map(|partition| partition.original().len());
        Some((topic.id, present.fold(least, usize::max).min(brokers)))
    });
    counts.collect()
}

/// Each partition's largest replica, from the bytes that each broker holds.
pub fn partition_sizes<'a>(
    brokers: impl Iterator<Item = &'a BTreeMap<PartitionId, u64>>,
) -> BTreeMap<PartitionId, u64> {
    let mut sizes = BTreeMap::new();
    for (partition, bytes) in brokers.flatten() {
        let largest = sizes.entry(*partition).or_default();
        *largest = *bytes.max(largest);
    }
    sizes
}
