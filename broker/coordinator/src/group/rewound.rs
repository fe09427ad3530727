//! A group after a rewind: whose commits would undo it.

use tailrace_types::{Offset, PartitionId, Timestamp};

use super::Group;
use crate::missed::Untold;
use crate::{PartitionCommit, Position, Topics};

/// The default `max.poll.interval.ms`. Members that are not back by then have stopped, and tools may set offsets.
const FENCE_MS: i64 = 300_000;

impl Group {
    /// It has been rewound, and no member has come back yet.
    pub(crate) fn awaits_members(&self, now: Timestamp) -> bool {
        let emptied = self.rewind.as_ref().and_then(|rewind| rewind.emptied.zip(rewind.at));
        emptied.is_some_and(|(generation, at)| {
            generation == self.generation() && now.0.saturating_sub(at.0) < FENCE_MS
        })
    }

    pub fn rewound_at(&self) -> Option<Timestamp> {
        self.rewind.as_ref()?.at
    }

    /// Whether its offsets come from consumers that assign partitions themselves, and so are no members.
    pub fn is_self_assigned(&self, topics: &impl Topics) -> bool {
        let mut commits = self.offsets.topics().flat_map(|(_, partitions)| partitions.values());
        let is_outsiders = |it: &Position| Some(it.at) > self.changed_at().max(self.rewound_at());
        self.share.is_none()
            && self.member_count() == 0
            && (commits.any(is_outsiders) || self.all_untold(topics).next().is_some())
    }

    /// Such consumers were moved back, and none has begun to read again.
    pub fn awaits_restart(&self, topics: &impl Topics) -> bool {
        self.member_count() == 0 && self.all_untold(topics).any(|(untold, to)| untold.from > Some(to))
    }

    fn all_untold(&self, topics: &impl Topics) -> impl Iterator<Item = (Untold, Offset)> {
        self.traces.losses().keys().filter_map(|id| self.untold(*id, topics))
    }

    /// The partition's rewind and its target, unless a consumer has committed there since.
    pub(crate) fn untold(&self, id: PartitionId, topics: &impl Topics) -> Option<(Untold, Offset)> {
        let untold = self.traces.losses().get(&id)?.untold?;
        let stored = self.offset(topics.name(id.topic)?, id.index, topics)?;
        (stored.at == untold.at).then_some((untold, stored.offset))
    }

    /// The time of the rewind, if a consumer that knew nothing of it could make this commit and undo it.
    pub fn rewind_undone_by(&self, commit: &PartitionCommit, topics: &impl Topics) -> Option<Timestamp> {
        let id = PartitionId { topic: topics.find(commit.topic)?.0, index: commit.partition };
        let (Untold { at, from }, to) = self.untold(id, topics)?;
        let undoes = match from {
            Some(from) if from <= to => commit.offset < to,
            Some(from) => commit.offset >= from,
            None => commit.offset != to,
        };
        undoes.then_some(at)
    }

    /// It has never had members, and nobody has committed since a rewind, so its kind is still open.
    pub fn is_only_rewound(&self) -> bool {
        let Some(rewind) = self.rewind.as_ref().filter(|_| self.is_classic() && self.recorded.is_none())
        else {
            return false;
        };
        let mut commits = self.offsets.topics().flat_map(|(_, partitions)| partitions.values());
        self.is_vacant()
            && self.offsets.pending().next().is_none()
            && commits.all(|it| it.leader_epoch.is_none() && rewind.at.is_none_or(|at| it.at <= at))
    }
}
