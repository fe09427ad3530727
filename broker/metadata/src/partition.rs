//! One partition's leader, in-sync set and eligible set (KIP-966): [`Partition`].

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerId, LeaderEpoch, PartitionEpoch};

/// The stored names are short because one commit may hold every partition of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader comes first.
    #[serde(rename = "r")]
    pub replicas: Vec<BrokerId>,
    /// The replicas that the high watermark waits for. All are live.
    pub isr: Vec<BrokerId>,
    /// Replicas that left the ISR while the high watermark stood still, and so still hold
    /// every committed record.
    #[serde(rename = "elr", default, skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<BrokerId>,
    /// Replicas that would be eligible, had they not crashed and perhaps lost unsynced writes.
    #[serde(rename = "lk", default, skip_serializing_if = "Vec::is_empty")]
    pub last_known: Vec<BrokerId>,
    #[serde(rename = "l")]
    pub leader: Option<BrokerId>,
    #[serde(rename = "le")]
    pub leader_epoch: LeaderEpoch,
    #[serde(rename = "pe")]
    pub partition_epoch: PartitionEpoch,
    /// With a smaller ISR the high watermark stands still.
    #[serde(rename = "min")]
    pub min_isr: u16,
    /// The leader epoch of the last election that could not rule out a loss of records.
    #[serde(rename = "loss", default, skip_serializing_if = "Option::is_none")]
    pub possible_loss_at: Option<LeaderEpoch>,
    /// Meanwhile `replicas` holds both the old and the new.
    #[serde(rename = "mv", default, skip_serializing_if = "Option::is_none")]
    pub moving: Option<Box<Move>>,
}

/// A reassignment that is under way (KIP-455).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
}

impl Partition {
    pub(crate) fn new(
        replicas: Vec<BrokerId>,
        min_isr: u16,
        is_live: impl Fn(BrokerId) -> bool,
    ) -> Partition {
        let isr: Vec<_> = replicas.iter().copied().filter(|broker| is_live(*broker)).collect();
        Partition {
            leader: isr.first().copied(),
            replicas,
            isr,
            eligible: Vec::new(),
            last_known: Vec::new(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            min_isr,
            possible_loss_at: None,
            moving: None,
        }
    }

    pub fn has_min_isr(&self) -> bool {
        self.isr.len() >= self.min_isr.into()
    }

    /// Replicas that are still being added do not count as missing.
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.original().len()
    }

    /// The replicas before the move, if there is one.
    pub fn original(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.from)
    }

    /// The replicas after the move, if there is one.
    pub fn target(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.to)
    }

    /// Whether the controller could give the partition to another replica without the leader's word.
    pub fn has_successor(&self) -> bool {
        self.isr.len() > 1 || !self.eligible.is_empty()
    }

    /// Whether the replica is taken to hold every committed record.
    pub fn trusts(&self, broker: BrokerId) -> bool {
        self.isr.contains(&broker) || self.eligible.contains(&broker)
    }

    /// Whether only a comparison of the replicas' logs can find a leader.
    pub fn needs_recovery(&self) -> bool {
        self.leader.is_none() && self.eligible.is_empty()
    }

    pub(crate) fn leave_isr(&mut self, broker: BrokerId) {
        if remove(&mut self.isr, broker) && !self.has_min_isr() {
            self.eligible.push(broker);
        }
        if self.leader == Some(broker) {
            self.leader = None;
        }
    }

    pub(crate) fn join_isr(&mut self, broker: BrokerId) {
        self.isr.push(broker);
        self.isr = self.replicas.iter().copied().filter(|replica| self.isr.contains(replica)).collect();
        remove(&mut self.eligible, broker);
        remove(&mut self.last_known, broker);
        self.forget_outsiders_if_committing();
    }

    /// The replica may have lost records.
    pub(crate) fn distrust(&mut self, broker: BrokerId) {
        self.leave_isr(broker);
        if remove(&mut self.eligible, broker) {
            self.last_known.push(broker);
        }
    }

    pub(crate) fn set_min_isr(&mut self, min_isr: u16) {
        self.min_isr = min_isr;
        self.forget_outsiders_if_committing();
    }

    /// Once the high watermark can move, whoever is outside the ISR falls behind it.
    fn forget_outsiders_if_committing(&mut self) {
        if self.has_min_isr() {
            self.eligible.clear();
            self.last_known.clear();
        }
    }

    /// Fills an empty leadership with a replica that is known to hold every committed record.
    pub(crate) fn elect(&mut self, is_live: impl Fn(BrokerId) -> bool) {
        if self.leader.is_none() {
            let successor = self.isr.iter().chain(&self.eligible).copied().find(|broker| is_live(*broker));
            if let Some(successor) = successor {
                self.set_leader(successor);
            }
        }
    }

    pub(crate) fn set_leader(&mut self, broker: BrokerId) {
        self.leader = Some(broker);
        self.join_isr(broker);
    }

    pub(crate) fn check_invariants(&self) {
        assert!(self.leader.is_none_or(|leader| self.isr.contains(&leader)), "the leader is out of sync");
        assert!(self.leader.is_some() || self.isr.is_empty(), "an in-sync replica was not elected");
        assert!(self.eligible.is_empty() || !self.has_min_isr(), "an eligible replica is falling behind");
    }
}

fn remove(brokers: &mut Vec<BrokerId>, broker: BrokerId) -> bool {
    let before = brokers.len();
    brokers.retain(|other| *other != broker);
    brokers.len() < before
}
