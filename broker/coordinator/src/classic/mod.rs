//! The classic rebalance protocol for one group: [`ClassicGroup`].
//!
//! Members join, one of them is told to assign, and all sync to fetch their share. Assignments are
//! opaque here, so a cooperative rebalance is simply two rounds. A rebalance in progress lives only
//! in memory; a generation is recorded when it becomes stable or empty.

mod join;
mod liveness;
mod members;
mod rebalance;
mod sync;

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use members::{Member, Members};

use crate::{
    Caller, Generation, GroupError, GroupRecord, GroupSettings, GroupState, MemberRecord, Now, Profile,
    Protocol, Reply, Ticket,
};

/// The protocol and the subscriptions are given only while the group is stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: GroupState,
    pub generation: Generation,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberRecord>,
}

/// What one step of a group may read, and where its results go.
pub(crate) struct Step<'a> {
    pub group: &'a str,
    pub now: Now,
    pub settings: &'a GroupSettings,
    /// How many bytes the shard may still grow by.
    pub room: usize,
    /// The size of the group's last record, which a new one replaces.
    pub recorded_bytes: usize,
    pub replies: &'a mut Vec<(Ticket, Result<Reply, GroupError>)>,
    pub record: Option<GroupRecord>,
}

impl Step<'_> {
    fn refuse(&mut self, ticket: Option<Ticket>, error: GroupError) {
        self.replies.extend(ticket.map(|ticket| (ticket, Err(error))));
    }

    fn check_room(&self, growth: usize) -> Result<(), GroupError> {
        if growth > self.room { Err(GroupError::ShardFull(self.settings.max_shard_bytes)) } else { Ok(()) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Empty,
    /// A first rebalance cannot know who is still to come, so it waits for a pause in arrivals.
    Gathering {
        deadline: Instant,
        began: Instant,
    },
    /// Waiting for every member to join again.
    Joining {
        deadline: Instant,
    },
    /// Waiting for the leader's assignments.
    Syncing,
    Stable,
}

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: Generation,
    protocol_type: String,
    /// Empty while the group is.
    protocol: String,
    /// May name a member that has gone, until the rebalance that this caused completes.
    leader: String,
    members: Members,
    /// The members whose join is waiting for its answer.
    joined: BTreeMap<String, Ticket>,
    /// When members that have not synced in this generation are removed.
    sync_deadline: Option<Instant>,
    /// No later than the first deadline. A heartbeat only postpones one, so it leaves this alone.
    wake_at: Option<Instant>,
}

impl ClassicGroup {
    /// Carries on from a recorded generation, with a fresh session for every member.
    pub fn restore(record: &GroupRecord, settings: &GroupSettings, now: Instant) -> Self {
        let mut group = Self {
            generation: record.generation,
            protocol_type: record.protocol_type.clone(),
            protocol: record.protocol.clone().unwrap_or_default(),
            leader: record.leader.clone().unwrap_or_default(),
            ..Self::default()
        };
        for MemberRecord { id, profile, subscription, assignment } in &record.members {
            let offer = Protocol { name: group.protocol.clone(), metadata: subscription.clone() };
            let mut member = Member::new(profile.clone(), vec![offer], now);
            member.assignment = assignment.clone();
            group.members.insert(id.clone(), member);
            group.phase = Phase::Stable;
        }
        // The limit was lowered. A rebalance lets the members commit before some are turned away.
        if group.members.len() > settings.max_members {
            group.phase = Phase::Joining { deadline: now + group.members.rebalance_timeout() };
        }
        group.wake_at = group.first_deadline();
        group
    }

    /// Carries on from members that the new protocol has left behind. They must all join again.
    pub fn take_over(record: &GroupRecord, settings: &GroupSettings, now: Instant) -> Self {
        let mut group = Self::restore(record, settings, now);
        group.phase = Phase::Joining { deadline: now + group.members.rebalance_timeout() };
        group.wake_at = group.first_deadline();
        group
    }

    /// Ends every waiting request, for the group to go on under the new protocol.
    pub fn disband(&mut self, step: &mut Step) {
        for id in self.members.ids_where(|_, _| true) {
            self.dismiss(&id, GroupError::RebalanceInProgress, step);
        }
        *self = Self::default();
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Each member's id, profile, offers and assignment.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Profile, &[Protocol], &Bytes)> {
        self.members.iter().map(|(id, it)| (id.as_str(), &it.profile, &it.protocols[..], &it.assignment))
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Joining { .. } => GroupState::PreparingRebalance,
            Phase::Syncing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.members.holder_of(instance_id)
    }

    /// Whether it has no member, nor any on the way.
    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.members.pending().is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.members.bytes()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at.filter(|_| !self.is_vacant())
    }

    pub fn describe(&self) -> Description {
        let mut description = Description {
            state: self.state(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            members: self.member_records(),
        };
        if description.state != GroupState::Stable {
            description.protocol.clear();
            description.members.iter_mut().for_each(|member| member.subscription = Bytes::new());
        }
        description
    }

    fn record(&self, now: Now) -> GroupRecord {
        let has_members = !self.members.is_empty();
        GroupRecord {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: has_members.then(|| self.protocol.clone()),
            leader: has_members.then(|| self.leader.clone()),
            at: now.wall,
            members: self.member_records(),
        }
    }

    fn member_records(&self) -> Vec<MemberRecord> {
        let record = |(id, member): (&String, &Member)| MemberRecord {
            id: id.clone(),
            profile: member.profile.clone(),
            subscription: member.metadata(&self.protocol),
            assignment: member.assignment.clone(),
        };
        self.members.iter().map(record).collect()
    }

    fn check_caller(&self, caller: Caller) -> Result<(), GroupError> {
        self.members.check(caller.member_id, caller.instance_id)?;
        if caller.generation == Some(self.generation) { Ok(()) } else { Err(GroupError::IllegalGeneration) }
    }

    /// Takes a member out, and ends its waiting request with `error`.
    fn dismiss(&mut self, id: &str, error: GroupError, step: &mut Step) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        step.refuse(self.joined.remove(id).or(member.waiting_sync.take()), error);
        Some(member)
    }

    fn renew_session(&mut self, id: &str, now: Instant) {
        if let Some(member) = self.members.get_mut(id) {
            member.expires = now + member.profile.session_timeout;
            wake_by(&mut self.wake_at, member.expires);
        }
    }
}

pub(crate) fn wake_by(wake_at: &mut Option<Instant>, deadline: Instant) {
    *wake_at = Some(wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
}
