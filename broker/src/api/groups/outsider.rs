//! Keeps a consumer that is no member of its group from undoing a rewind: [`Outsider`].
//!
//! One that assigns partitions itself cannot be told of a rewind, and would go on committing its old position.
//! So a connection that used a group before a rewind may not commit to a partition that was moved, until it has
//! read that partition's offset again, as a consumer does when it starts. A transactional producer reads no
//! offsets, so it is refused once: it must then abort, and its consumer go back to what is committed.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tailrace_coordinator::{Commit, Group, PartitionCommit, Topics};
use tailrace_types::{PartitionId, Timestamp};

use crate::coordinator::Context;

/// A consumer has one. A connection that uses more is a tool's.
const MAX_GROUPS: usize = 4;
/// More than one rewind's batch can hold.
const MAX_MOVED: usize = 16_384;

/// What a connection knows of the groups without members that it has used.
#[derive(Default)]
pub struct Outsider(Mutex<BTreeMap<Box<str>, Known>>);

struct Known {
    used_at: Timestamp,
    rewound_at: Option<Timestamp>,
    /// By rewinds, since the connection last read their offsets.
    moved: BTreeSet<PartitionId>,
}

impl Outsider {
    /// For each partition of a commit, whether it would undo a rewind.
    pub fn would_undo(&self, commit: &Commit, group: Option<&Group>, context: &Context) -> Vec<bool> {
        let judge = |known: &mut Known| {
            let undoes = |it: &PartitionCommit| {
                let id = context.find(it.topic).map(|(topic, _)| PartitionId { topic, index: it.partition });
                id.is_some_and(|id| known.moved.contains(&id))
            };
            let stale: Vec<_> = commit.partitions.iter().map(undoes).collect();
            if commit.transactional && stale.contains(&true) {
                known.moved.clear();
            }
            stale
        };
        self.with(commit.group, group, context, judge).unwrap_or_default()
    }

    pub fn has_read<'a>(
        &self,
        (id, group): (&str, &Group),
        partitions: impl Iterator<Item = (&'a str, i32)>,
        context: &Context,
    ) {
        self.with(id, Some(group), context, |known| {
            for (topic, index) in partitions {
                context.find(topic).map(|(topic, _)| known.moved.remove(&PartitionId { topic, index }));
            }
        });
    }

    fn with<T>(
        &self,
        id: &str,
        group: Option<&Group>,
        context: &Context,
        then: impl FnOnce(&mut Known) -> T,
    ) -> Option<T> {
        let mut groups = self.0.lock();
        if group.is_some_and(|group| group.member_count() > 0) {
            groups.remove(id);
            return None;
        }
        let (now, rewound_at) = (context.now.wall, group.and_then(Group::rewound_at));
        if !groups.contains_key(id) && groups.len() < MAX_GROUPS {
            groups.insert(id.into(), Known { used_at: now, rewound_at, moved: BTreeSet::new() });
        }
        let known = groups.get_mut(id)?;
        if let Some((group, latest)) = group.zip(rewound_at).filter(|_| known.rewound_at != rewound_at) {
            // There may have been several rewinds, and only the latest one's time is stored.
            let moved = group.offsets(context).filter(|(.., it)| {
                it.leader_epoch.is_none() && (it.at == latest || (known.used_at < it.at && it.at < latest))
            });
            let moved = moved.map(|(_, index, it)| PartitionId { topic: it.topic_id, index });
            let moved: Vec<_> = moved.take(MAX_MOVED - known.moved.len()).collect();
            known.moved.extend(moved);
        }
        if rewound_at.is_none() {
            // The group has been deleted.
            known.moved.clear();
        }
        (known.used_at, known.rewound_at) = (now, rewound_at);
        Some(then(known))
    }
}
