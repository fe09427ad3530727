//! Moving a partition to other replicas (KIP-455): the new ones join, and then the old ones go.

use tailrace_types::{BrokerId, PartitionId};

use crate::RefusalKind::{InvalidAssignment, NotMoving, UnknownTopic};
use crate::{MetadataDelta, Move, Partition, Refusal};

impl MetadataDelta {
    pub(crate) fn reassign(&mut self, id: PartitionId, target: Option<&[BrokerId]>) -> Result<(), Refusal> {
        let Some(before) = self.image.partition(id).cloned() else {
            return UnknownTopic.because(format!("partition {id} does not exist"));
        };
        let (mut next, from) = (Partition::clone(&before), before.original().to_vec());
        match target {
            Some(to) => {
                self.check_replicas(to)?;
                let leaving = before.replicas.iter().filter(|broker| !to.contains(broker));
                next.replicas = to.iter().chain(leaving).copied().collect();
                next.moving = Some(Box::new(Move { from, to: to.to_vec() }));
            }
            None if before.moving.is_none() => return NotMoving.because("the partition is not being moved"),
            None if before.could_lose_records_without_all_but(&from) => {
                return InvalidAssignment.because(
                    "too few of the original replicas are in sync, so cancelling could lose records; start them first",
                );
            }
            None => next.keep_only(from, before.min_isr, |broker| self.image.is_live(broker)),
        }
        self.finish_move_if_ready(id, &mut next);
        if next != *before {
            self.emit_partition(id, &before, next);
        }
        Ok(())
    }

    /// A move ends once every new replica is in sync, and enough are for the new minimum.
    pub(crate) fn finish_move_if_ready(&self, id: PartitionId, partition: &mut Partition) {
        let Some(Move { from, to }) = partition.moving.as_deref() else { return };
        let min_isr = self.image.min_isr(id.topic, to.len());
        let have_joined = to.iter().all(|broker| from.contains(broker) || partition.isr.contains(broker));
        if have_joined
            && (partition.in_sync_among(to) >= min_isr.into()
                || partition.replicas.len() == from.len().min(to.len()))
        {
            partition.keep_only(to.clone(), min_isr, |broker| self.image.is_live(broker));
        }
    }
}

impl Partition {
    fn in_sync_among(&self, brokers: &[BrokerId]) -> usize {
        self.isr.iter().filter(|broker| brokers.contains(broker)).count()
    }

    fn could_lose_records_without_all_but(&self, kept: &[BrokerId]) -> bool {
        let mut trusted = self.isr.iter().chain(&self.eligible).chain(&self.last_known);
        trusted.any(|broker| !kept.contains(broker)) && self.in_sync_among(kept) < self.min_isr.into()
    }

    fn keep_only(&mut self, replicas: Vec<BrokerId>, min_isr: u16, is_live: impl Fn(BrokerId) -> bool) {
        self.isr = replicas.iter().copied().filter(|broker| self.isr.contains(broker)).collect();
        self.eligible.retain(|broker| replicas.contains(broker));
        self.last_known.retain(|broker| replicas.contains(broker));
        self.leader = self.leader.filter(|leader| replicas.contains(leader));
        (self.replicas, self.moving) = (replicas, None);
        self.set_min_isr(min_isr);
        self.elect(is_live);
    }
}
