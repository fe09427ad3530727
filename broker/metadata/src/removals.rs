//! The proof that a log was ordered away, for a broker that did not see the order: [`Removals`].

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerId, LeaderEpoch, PartitionId, TopicId};

use crate::{Image, Partition};

/// Of each kind, which is under a megabyte in an image. A broker that was away for more finds no
/// proof for the oldest, and sets those logs aside.
pub const MAX_REMOVALS: usize = 10_000;

/// The latest deletions and moves, oldest first. Replay derives them from records that every release
/// writes, so they need no format. A snapshot of 0.5.0 lacks them, which only makes brokers keep more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Removals {
    topics: VecDeque<TopicId>,
    /// With the first leader epoch in which the broker was no replica.
    replicas: VecDeque<(TopicId, i32, BrokerId, LeaderEpoch)>,
}

impl Removals {
    pub fn note_deletion(&mut self, topic: TopicId) {
        push(&mut self.topics, topic);
    }

    pub fn note_move(&mut self, id: PartitionId, broker: BrokerId, after: &Partition) {
        push(&mut self.replicas, (id.topic, id.index, broker, after.leader_epoch));
    }
}

fn push<T>(list: &mut VecDeque<T>, item: T) {
    list.push_back(item);
    list.drain(..list.len().saturating_sub(MAX_REMOVALS));
}

impl Image {
    /// False also for a topic that this image has merely never heard of.
    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.removals.topics.contains(&topic)
    }

    /// Whether a commit has ordered the broker to drop its log. `held_in` is the latest leader epoch in
    /// which it is known to have been a replica: a move from before that was followed by one back,
    /// which this image has lost.
    pub fn orders_removal(&self, id: PartitionId, broker: BrokerId, held_in: Option<LeaderEpoch>) -> bool {
        let is_the_move = |&(topic, index, left, epoch): &(_, _, _, _)| {
            (topic, index, left) == (id.topic, id.index, broker) && held_in < Some(epoch)
        };
        self.was_deleted(id.topic) || self.removals.replicas.iter().any(is_the_move)
    }
}
