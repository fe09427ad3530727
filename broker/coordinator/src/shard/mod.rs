//! The groups of one partition of `__consumer_offsets`: [`GroupShard`].
//!
//! Offsets, a classic group's last generation, and the members of the new protocol are durable, and
//! change only in `replay`. A classic group's live membership is built from its record when the
//! shard resumes, and runs ahead of it.

mod commits;
mod members;
mod removal;
mod rewinds;
mod shares;
mod traces;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use shares::Opening;
use tailrace_types::ProducerId;
pub use traces::Loss;

use crate::classic::ClassicGroup;
use crate::record::ENTRY_BYTES;
use crate::settings::MAX_NAME_BYTES;
use crate::{
    ConsumerGroup, Effects, Group, GroupError, GroupSettings, Machine, Now, Pressure, Record, Reply,
};

#[derive(Debug)]
pub struct GroupShard {
    settings: GroupSettings,
    groups: BTreeMap<Arc<str>, Group>,
    /// One entry for each group that has members.
    wakeups: BTreeSet<(Instant, Arc<str>)>,
    /// The groups that each open transaction has offsets in.
    transactions: BTreeMap<ProducerId, BTreeSet<Arc<str>>>,
    bytes: usize,
    pub pressure: Pressure,
}

impl GroupShard {
    pub fn new(settings: GroupSettings) -> Self {
        let (groups, wakeups, transactions) = Default::default();
        Self { settings, groups, wakeups, transactions, bytes: 0, pressure: Pressure::None }
    }

    pub fn group(&self, id: &str) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    /// The memory that counts against [`GroupSettings::max_shard_bytes`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn room(&self) -> usize {
        match self.pressure {
            Pressure::NoGrowth => 0,
            _ => self.settings.max_shard_bytes.saturating_sub(self.bytes),
        }
    }

    fn check_new_group(&self, id: &str) -> Result<(), GroupError> {
        if self.groups.len() >= self.settings.max_groups {
            return Err(GroupError::TooManyGroups(self.settings.max_groups));
        }
        if ENTRY_BYTES + id.len() > self.room() || self.pressure != Pressure::None {
            return Err(GroupError::ShardFull(self.settings.max_shard_bytes));
        }
        Ok(())
    }

    fn is_shared(&self, id: &str) -> bool {
        self.groups.get(id).is_some_and(|group| group.share.is_some())
    }

    fn create(&mut self, id: Arc<str>) {
        self.groups.entry(id).or_insert_with_key(|id| {
            let group = Group::new(id.clone());
            self.bytes += group.bytes();
            group
        });
    }

    /// Every change to a group passes here, which keeps the shard's totals and drops a group that
    /// is left with nothing.
    fn change<T>(&mut self, id: &str, run: impl FnOnce(&mut Group, &GroupSettings) -> T) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let old_wakeup = group.wake_at();
        self.bytes -= group.bytes();
        let outcome = run(group, &self.settings);
        let wakeup = group.wake_at();
        if wakeup != old_wakeup {
            if let Some(at) = old_wakeup {
                self.wakeups.remove(&(at, group.id.clone()));
            }
            self.wakeups.extend(wakeup.map(|at| (at, group.id.clone())));
        }
        if group.holds_nothing() {
            self.groups.remove(id);
        } else {
            self.bytes += group.bytes();
        }
        Some(outcome)
    }
}

impl Machine for GroupShard {
    type Record = Record;
    type Reply = Result<Reply, GroupError>;

    fn replay(&mut self, record: Record) {
        let id = record.group().clone();
        self.create(id.clone());
        self.change(&id, |group, _| group.replay(record));
    }

    fn replay_pending(&mut self, producer: ProducerId, record: Record) {
        let Record::Offset { group: id, topic, partition, value: Some(value) } = record else { return };
        self.create(id.clone());
        self.change(&id, |group, _| group.offsets.set_pending(topic, partition, producer, value));
        self.transactions.entry(producer).or_default().insert(id);
    }

    fn replay_marker(&mut self, producer: ProducerId, committed: bool) {
        for id in self.transactions.remove(&producer).unwrap_or_default() {
            self.change(&id, |group, _| group.offsets.end_transaction(producer, committed));
        }
    }

    fn resume(&mut self, now: Now) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, |group, _| group.share.as_mut().map(|it| it.resume(now.instant)));
            // Both are there only if a move between the protocols was cut short.
            self.change(&id, |group, settings| match (&mut group.consumers, &group.recorded) {
                (Some(consumers), _) => consumers.resume(now.instant),
                (None, Some(record)) => group.live = ClassicGroup::restore(record, settings, now.instant),
                (None, None) => {}
            });
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.wakeups.first().map(|&(at, _)| at)
    }

    fn expire(&mut self, now: Now, effects: &mut Effects<Self>) {
        let due = self.wakeups.iter().take_while(|(at, _)| *at <= now.instant);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            let shared = self.change(&id, |group, _| {
                group.share.as_mut().map(|it| it.expire(&id, now, &mut effects.records))
            });
            if shared.flatten().is_none()
                && self.consumer_step(&id, now, effects, ConsumerGroup::expire).is_none()
            {
                self.step(&id, now, effects, ClassicGroup::expire);
            }
        }
    }
}

fn check_group_id(id: &str) -> Result<(), GroupError> {
    if (1..=MAX_NAME_BYTES).contains(&id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}

const SHARED: GroupError =
    GroupError::NotFound("the group is a share group; choose another group id, or delete it");
