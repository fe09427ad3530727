//! Changes that leaders ask for, and elections where no eligible replica is left.

use tailrace_types::{BrokerId, LogPosition, PartitionEpoch, PartitionId};

use crate::RefusalKind::{NoLeaderToElect, UnknownTopic};
use crate::{Image, IsrChange, LogReport, MetadataDelta, Partition, Refusal};

impl Image {
    pub fn allows_unclean_election(&self, partition: PartitionId) -> bool {
        let own = self
            .topic(partition.topic)
            .and_then(|topic| self.inherited(&topic.configs, "unclean.leader.election.enable"));
        own.map_or(self.policy.unclean_leader_election, |value| value == "true")
    }
}

impl MetadataDelta {
    pub(crate) fn change_isr(&mut self, change: &IsrChange) {
        // The partition epoch covers the leader epoch and the leader's broker epoch: it rises with both.
        let current = self.image.partition(change.partition);
        let Some(before) = current.filter(|now| now.partition_epoch == change.partition_epoch).cloned()
        else {
            return;
        };
        let mut next = Partition::clone(&before);
        if let Some(damaged) = change.distrust {
            next.distrust(damaged);
            next.elect(|broker| self.image.is_live(broker));
            // The leader must forget how far it had got, or could let it back in on the strength of that.
            next.leader_epoch = before.leader_epoch.next();
            return self.emit_partition(change.partition, &before, next);
        }
        let Some(leader) = before.leader else { return };
        for &broker in change.remove.iter().filter(|broker| **broker != leader) {
            next.leave_isr(broker);
        }
        if !next.has_min_isr() {
            // They left together, so the high watermark has passed none of them.
            let left = before.isr.iter().filter(|broker| !next.isr.contains(broker));
            next.eligible = before.eligible.iter().chain(left).copied().collect();
        }
        for &(broker, epoch) in &change.add {
            if next.replicas.contains(&broker) && self.image.is_live_at(broker, epoch) {
                next.join_isr(broker);
            }
        }
        if let Some(successor) = change.yield_to.filter(|broker| self.image.is_live(*broker)) {
            if next.isr.contains(&successor) {
                next.set_leader(successor);
            } else if next.eligible.contains(&successor) {
                // The successor must not be made to wait for a leader that it cannot reach.
                next.isr.clone().into_iter().for_each(|broker| next.leave_isr(broker));
                next.set_leader(successor);
            }
        }
        self.emit_partition(change.partition, &before, next);
    }

    pub(crate) fn recover(
        &mut self,
        id: PartitionId,
        partition_epoch: PartitionEpoch,
        reports: &[LogReport],
        ordered_unclean: bool,
    ) -> Result<(), Refusal> {
        let Some(before) = self.image.partition(id).cloned() else {
            return UnknownTopic.because(format!("partition {id} does not exist"));
        };
        if before.leader.is_some() || before.partition_epoch != partition_epoch {
            return NoLeaderToElect.because("the partition has changed since its logs were compared");
        }
        let report_of = |broker| {
            reports
                .iter()
                .find(|report| report.broker == broker && self.image.is_live_at(broker, report.epoch))
        };
        let logs = before.replicas.iter().filter_map(|broker| Some((report_of(*broker)?.position?, *broker)));
        let Some((best, winner)) = most_complete(&before, logs.collect()) else {
            return NoLeaderToElect.because("no replica with a readable log is live");
        };
        let is_unclean = ordered_unclean || self.image.allows_unclean_election(id);
        if !is_unclean {
            let silent = before.last_known.iter().filter(|broker| report_of(**broker).is_none());
            if let Some(awaited) = before.eligible.iter().chain(silent).next() {
                return NoLeaderToElect
                    .because(format!("broker {awaited} may hold records that no live replica has"));
            }
            let is_damaged = |broker: &_| report_of(*broker).is_some_and(|report| report.position.is_none());
            let all_damaged = !before.last_known.is_empty() && before.last_known.iter().all(is_damaged);
            if all_damaged || (best.last_epoch.is_none() && before.last_known.iter().any(is_damaged)) {
                return NoLeaderToElect.because("the only logs that may hold every record are damaged");
            }
        }
        let mut next = Partition::clone(&before);
        // An unclean winner's log is the truth from here on. Any other may yet lose its disk before
        // a follower has joined, so the last known replicas stay that until the minimum is reached.
        if is_unclean {
            next.eligible.clear();
            next.last_known.clear();
        }
        next.set_leader(winner);
        next.possible_loss_at = Some(before.leader_epoch.next());
        self.emit_partition(id, &before, next);
        Ok(())
    }
}

/// A leader commits older records without writing any of its own, so a replica that was outside the
/// ISR may hold a later epoch on a branch that was abandoned. It wins only if it extends the best
/// last known log, or if none of those holds anything.
fn most_complete(
    partition: &Partition,
    mut logs: Vec<(LogPosition, BrokerId)>,
) -> Option<(LogPosition, BrokerId)> {
    let known = logs.iter().filter(|(_, broker)| partition.last_known.contains(broker));
    if let Some(epoch) = known.filter_map(|(position, _)| position.last_epoch).max() {
        logs.retain(|(position, _)| position.last_epoch == Some(epoch));
    }
    // Of equals, the one nearest the front of the replicas wins.
    logs.into_iter().rev().max_by_key(|(position, _)| *position)
}
