//! Going on from metadata that is older than the logs, as after a restored or cut quorum log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_types::{LeaderEpoch, PartitionId, ProducerId, TopicId};

use crate::delta::SKIPPED_PRODUCER_IDS;
use crate::{Image, MetadataDelta, Partition, Record, Topic};

/// More elections than the lost commits can have held. Clients remember epochs that no log shows, and
/// ignore metadata with a lower one.
const SKIPPED_LEADER_EPOCHS: i32 = 1000;
/// Numbers past these come from a flipped bit or a client's invention, and would leave none for later.
const MAX_LEADER_EPOCH: LeaderEpoch = LeaderEpoch(1 << 29);
const MAX_PRODUCER_ID: ProducerId = ProducerId(1 << 60);

/// How often configs have changed. Unlike the version, registrations and elections do not raise these,
/// so they show a lost change for good. They count from format 5, since 0.5.0 would drop them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revisions {
    pub brokers: u64,
    pub topics: BTreeMap<TopicId, u64>,
}

/// An epoch that is safe to lead in, after a history whose last known epoch was this one.
pub fn epoch_beyond(known: LeaderEpoch) -> LeaderEpoch {
    LeaderEpoch(known.0.saturating_add(SKIPPED_LEADER_EPOCHS))
}

/// Whether a log's epoch can have been a leader's.
pub fn is_plausible(epoch: LeaderEpoch) -> bool {
    epoch <= MAX_LEADER_EPOCH
}

/// The greatest of a log's producer ids that a cluster can have handed out.
pub fn last_producer(ids: impl Iterator<Item = ProducerId>) -> Option<ProducerId> {
    ids.filter(|id| *id < MAX_PRODUCER_ID).max()
}

impl Image {
    /// Rises whenever the topic's configs, or the brokers' that it inherits, change.
    pub fn config_revision(&self, topic: TopicId) -> u64 {
        self.revisions.brokers + self.revisions.topics.get(&topic).unwrap_or(&0)
    }

    /// Whether this id would be among the next to be handed out.
    pub fn would_reissue(&self, id: ProducerId) -> bool {
        (0..SKIPPED_PRODUCER_IDS).contains(&id.0.saturating_sub(self.next_producer_id.0))
    }

    /// Whether this image cannot have followed from `before`.
    pub fn contradicts(&self, before: &Image) -> bool {
        let fell = |(old, new): (&Arc<Partition>, &Arc<Partition>)| {
            new.leader_epoch < old.leader_epoch
                || (new.leader_epoch == old.leader_epoch && new.leader != old.leader)
        };
        let went_back = |old: &Arc<Topic>| {
            self.topic(old.id).filter(|new| !Arc::ptr_eq(old, new)).is_some_and(|new| {
                new.partitions.len() < old.partitions.len()
                    || self.config_revision(old.id) < before.config_revision(old.id)
                    || old.partitions.iter().zip(&new.partitions).any(fell)
            })
        };
        self.version < before.version
            || self.next_producer_id < before.next_producer_id
            || before.topics.values().any(went_back)
    }

    pub(crate) fn revise(&mut self, counter: impl FnOnce(&mut Revisions) -> &mut u64) {
        if self.format() >= 5 {
            *counter(Arc::make_mut(&mut self.revisions)) += 1;
        }
    }
}

impl MetadataDelta {
    /// Raises every partition's epoch, and the next producer id, far past what lost commits gave out.
    pub(crate) fn outrun(&mut self, epochs: &[(PartitionId, LeaderEpoch)], producer: Option<ProducerId>) {
        let mut known = BTreeMap::<_, LeaderEpoch>::new();
        for &(id, epoch) in epochs.iter().filter(|(_, epoch)| is_plausible(*epoch)) {
            let seen = known.entry(id).or_default();
            *seen = epoch.max(*seen);
        }
        self.edit_partitions(
            |_, partition| is_plausible(partition.leader_epoch),
            |id, partition| {
                let seen = known.get(&id).copied().unwrap_or_default();
                partition.leader_epoch = epoch_beyond(partition.leader_epoch.max(seen));
            },
        );
        self.skip_producer_ids_past(producer.max(Some(self.image.next_producer_id)));
    }

    pub(crate) fn skip_producer_ids_past(&mut self, used: Option<ProducerId>) {
        if let Some(used) = used.map(|id| id.min(MAX_PRODUCER_ID))
            && used >= self.image.next_producer_id
        {
            self.emit(Record::NextProducerId(ProducerId(used.0 + SKIPPED_PRODUCER_IDS)));
        }
    }
}
