//! What a group keeps so that no backlog and no loss goes unseen: [`Traces`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_types::{PartitionId, Timestamp, TopicId};

use crate::record::ENTRY_BYTES;
use crate::{Losses, Record};

#[derive(Debug, Default)]
pub struct Traces {
    /// When the group was first given each topic, or first committed in it.
    since: BTreeMap<TopicId, Timestamp>,
    losses: BTreeMap<PartitionId, Losses>,
    loss_bytes: usize,
}

impl Traces {
    pub fn since(&self) -> &BTreeMap<TopicId, Timestamp> {
        &self.since
    }

    pub fn losses(&self) -> &BTreeMap<PartitionId, Losses> {
        &self.losses
    }

    pub(crate) fn losses_as_of(&self, partition: PartitionId, now: Timestamp) -> Losses {
        self.losses.get(&partition).map(|losses| losses.as_of(now)).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.since.is_empty() && self.losses.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        ENTRY_BYTES / 2 * (self.since.len() + self.losses.len()) + self.loss_bytes
    }

    pub(crate) fn replay_since(&mut self, topic: TopicId, value: Option<Timestamp>) {
        self.since.remove(&topic);
        self.since.extend(value.map(|time| (topic, time)));
    }

    pub(crate) fn replay_losses(&mut self, partition: PartitionId, value: Option<Losses>) {
        self.loss_bytes -= self.losses.remove(&partition).map_or(0, |old| old.bytes());
        self.loss_bytes += value.as_ref().map_or(0, Losses::bytes);
        self.losses.extend(value.map(|losses| (partition, losses)));
    }

    pub(crate) fn tombstones(&self, group: &Arc<str>, unwanted: impl Fn(TopicId) -> bool) -> Vec<Record> {
        let topics: BTreeSet<_> =
            self.since.keys().copied().chain(self.losses.keys().map(|it| it.topic)).collect();
        let unwanted: BTreeSet<_> = topics.into_iter().filter(|topic| unwanted(*topic)).collect();
        let since = self.since.keys().filter(|topic| unwanted.contains(topic));
        let losses = self.losses.keys().filter(|partition| unwanted.contains(&partition.topic));
        since
            .map(|&topic| Record::Since { group: group.clone(), topic, value: None })
            .chain(losses.map(|&partition| Record::Losses { group: group.clone(), partition, value: None }))
            .collect()
    }
}
