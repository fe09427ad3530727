//! One member under the new protocol, and its way to its target: [`ConsumerMember`].

use std::collections::{BTreeMap, BTreeSet};

use tailrace_types::PartitionId;

use super::Assignor;
use crate::record::ENTRY_BYTES;
use crate::{GroupError, Profile, Protocol};

/// A partition in a member's sets and in the group's, rounded up.
pub(super) const PARTITION_BYTES: usize = 64;

pub type Partitions = BTreeSet<PartitionId>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    pub pattern: Option<String>,
    /// Whose ACLs narrow the pattern, if any do.
    pub user: Option<String>,
    pub assignor: Option<Assignor>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerMember {
    pub profile: Profile,
    pub rack: Option<String>,
    pub subscription: Subscription,
    /// What a member of the classic protocol offers. Empty for any other.
    pub protocols: Vec<Protocol>,
    /// -2 while a static member is away.
    pub epoch: i32,
    pub(super) previous_epoch: i32,
    pub target: Partitions,
    /// Each with the epoch at which the member got it.
    pub assigned: BTreeMap<PartitionId, i32>,
    /// Those that it has been told to let go of.
    pub(super) revoking: BTreeMap<PartitionId, i32>,
}

impl ConsumerMember {
    pub fn is_classic(&self) -> bool {
        !self.protocols.is_empty()
    }

    pub(super) fn wrong_epoch(&self) -> GroupError {
        if self.is_classic() { GroupError::IllegalGeneration } else { GroupError::StaleEpoch }
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub(super) fn has_reached(&self, assigned_epoch: i32) -> bool {
        self.epoch == assigned_epoch && self.revoking.is_empty() && self.assigned.keys().eq(&self.target)
    }

    /// What the member itself chooses the size of.
    pub(super) fn own_bytes(&self) -> usize {
        let Subscription { topics, pattern, user, .. } = &self.subscription;
        let texts = topics.iter().chain(pattern).chain(user).chain(&self.rack);
        let offers = self.protocols.iter().map(Protocol::bytes);
        ENTRY_BYTES
            + self.profile.bytes()
            + texts.map(|text| text.len() + size_of::<String>()).chain(offers).sum::<usize>()
    }

    pub(super) fn bytes(&self) -> usize {
        self.own_bytes() + (self.target.len() + self.assigned.len() + self.revoking.len()) * PARTITION_BYTES
    }

    /// Moves as near to the target as is safe. `owned` is what the client says that it has, if it
    /// says. It keeps its epoch until it has let go of all that it must.
    pub(super) fn reconcile(
        &mut self,
        assigned_epoch: i32,
        owned: Option<&Partitions>,
        is_free: impl Fn(PartitionId) -> bool,
    ) {
        let may_own = |partition: &PartitionId| owned.is_none_or(|owned| owned.contains(partition));
        if self.revoking.keys().any(may_own) {
            return;
        }
        self.revoking =
            self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
        if self.revoking.keys().any(may_own) {
            return;
        }
        self.revoking.clear();
        if self.epoch != assigned_epoch {
            self.previous_epoch = std::mem::replace(&mut self.epoch, assigned_epoch);
        }
        for partition in self.target.iter().filter(|partition| is_free(**partition)) {
            self.assigned.entry(*partition).or_insert(assigned_epoch);
        }
    }
}
