//! The new consumer protocol for one group (KIP-848): [`ConsumerGroup`].
//!
//! The coordinator computes a target for each member, and moves each towards it, one heartbeat at
//! a time. A member gets a partition only once its last owner has let go. Everything but the
//! clocks is in records, and changes only by their replay.

mod assignors;
mod classic;
mod codec;
mod consumer_protocol;
mod heartbeat;
mod member;
mod patterns;
mod targets;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use assignors::Assignor;
pub(crate) use consumer_protocol::{ClassicSubscription, PROTOCOL_TYPE, parse_assignment};
pub use heartbeat::{ConsumerHeartbeat, ConsumerHeartbeatReply};
pub use member::{ConsumerMember, Partitions, Subscription};
use patterns::Matches;
use tailrace_types::{PartitionId, Timestamp};

use crate::classic::wake_by;
use crate::{Caller, Commit, GroupError, GroupSettings, GroupState, Now, Record, Topics};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConsumerGroupRecord {
    /// Rises whenever the members, their subscriptions or their topics change.
    pub epoch: i32,
    /// The epoch that the members' targets were computed for.
    pub assigned_epoch: i32,
    pub assignor: Assignor,
    /// Of the topics and partition counts that they were computed for.
    pub(crate) fingerprint: u64,
    pub(crate) at: Timestamp,
}

/// What one step of a group may read, and where its records go.
pub(crate) struct Step<'a> {
    pub group: &'a Arc<str>,
    pub now: Now,
    pub settings: &'a GroupSettings,
    /// How many bytes the shard may still grow by.
    pub room: usize,
    pub records: &'a mut Vec<Record>,
}

impl Step<'_> {
    fn store(&mut self, member: &Arc<str>, value: Option<ConsumerMember>) {
        let (group, member) = (self.group.clone(), member.clone());
        self.records.push(Record::ConsumerMember { group, member, value: value.map(Box::new) });
    }

    fn store_group(&mut self, record: ConsumerGroupRecord) {
        let value = Some(ConsumerGroupRecord { at: self.now.wall, ..record });
        self.records.push(Record::ConsumerGroup { group: self.group.clone(), value });
    }
}

#[derive(Clone, Copy, Debug)]
struct Clock {
    session_ends: Instant,
    /// By when it must have let go of partitions, or a classic member have joined again.
    rebalance_ends: Option<Instant>,
}

impl Clock {
    fn first(&self) -> Instant {
        self.rebalance_ends.map_or(self.session_ends, |end| end.min(self.session_ends))
    }
}

#[derive(Debug, Default)]
pub struct ConsumerGroup {
    record: Option<ConsumerGroupRecord>,
    members: BTreeMap<Arc<str>, ConsumerMember>,
    /// How many members hold each partition. It passes one only in the middle of a replay.
    held: BTreeMap<PartitionId, u32>,
    bytes: usize,
    clocks: BTreeMap<Arc<str>, Clock>,
    /// No later than the first deadline. A heartbeat only postpones one, so it leaves this alone.
    wake_at: Option<Instant>,
    /// The version of the topics that the fingerprint was last compared with.
    checked_version: Option<u64>,
}

impl ConsumerGroup {
    pub fn record(&self) -> ConsumerGroupRecord {
        self.record.unwrap_or_default()
    }

    pub fn members(&self) -> &BTreeMap<Arc<str>, ConsumerMember> {
        &self.members
    }

    pub fn state(&self) -> GroupState {
        let record = self.record();
        if self.members.is_empty() {
            GroupState::Empty
        } else if record.assigned_epoch != record.epoch {
            GroupState::Assigning
        } else if self.members.values().all(|member| member.has_reached(record.assigned_epoch)) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    /// Checks who asks for offsets, if the request names a member.
    pub fn admit_fetch(&self, member_id: &str, epoch: i32) -> Result<(), GroupError> {
        let member = self.members.get(member_id).ok_or(GroupError::UnknownMember)?;
        if member.epoch == epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    /// A commit that crossed a heartbeat has an older epoch. It counts for the partitions that the
    /// member has held ever since (KIP-1251).
    pub(crate) fn admit_commit(&self, commit: &Commit, topics: &dyn Topics) -> Result<(), GroupError> {
        if (commit.caller.generation.is_none() && self.members.is_empty()) || commit.names_no_member() {
            return Ok(());
        }
        let member = self.members.get(commit.caller.member_id).ok_or(GroupError::UnknownMember)?;
        if !commit.may_name_epoch && !member.is_classic() {
            return Err(GroupError::CommitTooOld);
        }
        let epoch = commit.caller.generation.ok_or(member.wrong_epoch())?.0;
        let mut partitions = commit.partitions.iter().filter_map(|asked| {
            Some(PartitionId { topic: topics.find(asked.topic)?.0, index: asked.partition })
        });
        let has_held = |id| member.held_since(id).is_some_and(|since| since <= epoch);
        let is_current = epoch == member.epoch || (epoch < member.epoch && partitions.all(has_held));
        if is_current { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    pub(crate) fn subscribed_topics(&self, topics: &dyn Topics) -> BTreeSet<String> {
        let (mut names, mut matches) = (BTreeSet::new(), Matches::among(topics));
        for member in self.members.values() {
            names.extend(member.subscription.topics.iter().map(String::as_str));
            // The targets would not do: they lack the partitions of a member that has just left.
            names.extend(matches.of(member).unwrap_or_default());
        }
        names.into_iter().map(String::from).collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.record.is_none() && self.members.is_empty()
    }

    pub(crate) fn wake_at(&self) -> Option<Instant> {
        self.wake_at.filter(|_| !self.clocks.is_empty())
    }

    pub(crate) fn replay(&mut self, record: Option<ConsumerGroupRecord>) {
        self.record = record;
    }

    pub(crate) fn replay_member(&mut self, id: Arc<str>, value: Option<ConsumerMember>) {
        if let Some(old) = self.members.remove(&id) {
            self.bytes -= id.len() + old.bytes();
            for partition in old.held() {
                match self.held.entry(*partition) {
                    Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
                    Entry::Occupied(count) => drop(count.remove()),
                    Entry::Vacant(_) => {}
                }
            }
        }
        let Some(member) = value else {
            self.clocks.remove(&id);
            return;
        };
        self.bytes += id.len() + member.bytes();
        member.held().for_each(|partition| *self.held.entry(*partition).or_default() += 1);
        self.members.insert(id, member);
    }

    /// Gives every member a fresh session.
    pub(crate) fn resume(&mut self, now: Instant) {
        for (id, member) in self.members.clone() {
            self.renew(&id, &member, !member.revoking.is_empty(), now);
        }
    }

    /// Gives a member more time, both to be heard and to let go of partitions.
    pub(crate) fn excuse(&mut self, member_id: &str, now: Instant) {
        let Some((id, member)) = self.members.get_key_value(member_id) else { return };
        let (id, member) = (id.clone(), member.clone());
        self.clocks.remove(&id);
        self.renew(&id, &member, !member.revoking.is_empty(), now);
    }

    /// While a member `is_awaited`, the rebalance timeout runs from when it first was.
    fn renew(&mut self, id: &Arc<str>, member: &ConsumerMember, is_awaited: bool, now: Instant) {
        let running = self.clocks.get(id).and_then(|clock| clock.rebalance_ends);
        let rebalance_ends = is_awaited.then(|| running.unwrap_or(now + member.profile.rebalance_timeout));
        let clock = Clock { session_ends: now + member.profile.session_timeout, rebalance_ends };
        wake_by(&mut self.wake_at, clock.first());
        self.clocks.insert(id.clone(), clock);
    }

    pub(crate) fn expire(&mut self, step: &mut Step) {
        let now = step.now.instant;
        let lapsed: Vec<_> = self.clocks.extract_if(.., |_, clock| clock.first() <= now).collect();
        for (id, clock) in &lapsed {
            let reason = if clock.session_ends <= now {
                "its session timed out"
            } else {
                "it took longer than its rebalance timeout"
            };
            tracing::info!(group = &**step.group, member = &**id, reason, "removing a member");
        }
        self.remove(lapsed.iter().map(|(id, _)| id), step);
        self.wake_at = self.clocks.values().map(Clock::first).min();
    }

    /// Gives an outcome for each leaver. An administrator names a static member by its instance id alone.
    pub(crate) fn leave(&mut self, leavers: &[Caller], step: &mut Step) -> Vec<Result<(), GroupError>> {
        let found = leavers.iter().map(|leaver| match (leaver.member_id, leaver.instance_id) {
            ("", Some(instance_id)) => self.holder_of(instance_id).ok_or(GroupError::UnknownMember),
            (member_id, instance_id) => self.find(member_id, instance_id),
        });
        let found: Vec<_> = found.map(|found| found.map(|(id, _)| id)).collect();
        self.remove(found.iter().flatten().copied(), step);
        found.into_iter().map(|found| found.map(drop)).collect()
    }

    /// Returns the epoch that the group is left in.
    pub(crate) fn remove_all(&mut self, step: &mut Step) -> i32 {
        self.remove(self.members.keys(), step);
        self.record().epoch.saturating_add(1)
    }

    /// Their partitions are assigned anew at the next heartbeat.
    fn remove<'a>(&self, ids: impl IntoIterator<Item = &'a Arc<str>>, step: &mut Step) {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        if ids.is_empty() {
            return;
        }
        let record = ConsumerGroupRecord { epoch: self.record().epoch.saturating_add(1), ..self.record() };
        // First, so that no member can be gone without it.
        step.store_group(record);
        ids.iter().for_each(|id| step.store(id, None));
        if ids.len() == self.members.len() {
            // No heartbeat will come, and there is nothing to assign.
            let assignor = targets::elect(&[], step);
            step.store_group(ConsumerGroupRecord { assigned_epoch: record.epoch, assignor, ..record });
        }
    }

    fn holder_of(&self, instance_id: &str) -> Option<(&Arc<str>, &ConsumerMember)> {
        self.members.iter().find(|(_, member)| member.profile.instance_id.as_deref() == Some(instance_id))
    }

    fn find(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<(&Arc<str>, &ConsumerMember), GroupError> {
        let is_meant = |(_, it): &(_, &ConsumerMember)| {
            instance_id.is_none_or(|id| it.profile.instance_id.as_deref() == Some(id))
        };
        self.members.get_key_value(member_id).filter(is_meant).ok_or_else(|| {
            instance_id
                .and_then(|id| self.holder_of(id))
                .map_or(GroupError::UnknownMember, |_| GroupError::FencedInstance)
        })
    }
}
