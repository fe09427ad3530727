//! Keeps a consumer that is no member of its group from undoing a rewind: [`Outsider`].
//!
//! One that assigns partitions itself cannot be told of a rewind, and would go on committing its old position. The
//! group knows which commits may be such. But a consumer that has restarted and caught up makes the same ones,
//! so what the connection has done before decides.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tailrace_coordinator::{Commit, Group, PartitionCommit};
use tailrace_types::Timestamp;

use crate::services::coordinator::Context;

/// A consumer has one. A connection that uses more is a tool's.
const MAX_GROUPS: usize = 4;

/// A group's latest rewind at some moment. Comparing these needs no agreement between brokers' clocks.
type Era = Option<Timestamp>;

/// What a connection has done with the groups without members that it has used.
#[derive(Default)]
pub struct Outsider(Mutex<BTreeMap<Box<str>, Use>>);

#[derive(Default)]
struct Use {
    first_commit: Option<Era>,
    last_read: Option<Era>,
}

impl Use {
    fn predates(&self, rewind: Timestamp, commit: &PartitionCommit, is_transactional: bool) -> bool {
        let is_before = |era: Era| era < Some(rewind);
        // Reading the offsets excuses only a newcomer, since a running consumer may read them to log its lag.
        self.first_commit.is_some_and(is_before)
            || match self.last_read {
                Some(era) => is_before(era),
                // It has reconnected. Tools name no epoch, and producers never read offsets.
                None => commit.leader_epoch.is_some() && !is_transactional,
            }
    }
}

impl Outsider {
    /// For each partition of a commit, whether it would undo a rewind.
    pub fn would_undo(&self, commit: &Commit, group: Option<&Group>, context: &Context) -> Vec<bool> {
        let judge = |used: &mut Use, era| {
            let undoes = |it| {
                let rewind = group.and_then(|group| group.rewind_undone_by(it, context));
                rewind.is_some_and(|rewind| used.predates(rewind, it, commit.transactional))
            };
            let stale: Vec<_> = commit.partitions.iter().map(undoes).collect();
            used.first_commit = match (stale.contains(&true), commit.transactional) {
                (false, _) => used.first_commit.or(Some(era)),
                (true, false) => Some(None),
                // It must abort, and its consumer then goes back to what is committed.
                (true, true) => Some(era),
            };
            stale
        };
        self.with(commit.group, group, judge).unwrap_or_default()
    }

    pub fn has_read(&self, id: &str, group: Option<&Group>) {
        self.with(id, group, |used, era| used.last_read = Some(era));
    }

    fn with<T>(&self, id: &str, group: Option<&Group>, then: impl FnOnce(&mut Use, Era) -> T) -> Option<T> {
        let mut groups = self.0.lock();
        if group.is_some_and(|group| group.member_count() > 0) {
            groups.remove(id);
            return None;
        }
        if !groups.contains_key(id) && groups.len() < MAX_GROUPS {
            groups.insert(id.into(), Use::default());
        }
        Some(then(groups.get_mut(id)?, group.and_then(Group::rewound_at)))
    }
}
