//! How members stay in a group and how they go: heartbeats, commits, leaving and timeouts.

use std::time::Instant;

use super::members::Member;
use super::{ClassicGroup, Phase, Step};
use crate::{Caller, Commit, GroupError};

impl ClassicGroup {
    pub fn heartbeat(&mut self, caller: Caller, now: Instant) -> Result<(), GroupError> {
        self.check_caller(caller)?;
        self.renew_session(caller.member_id, now);
        match self.phase {
            Phase::Gathering { .. } | Phase::Joining { .. } => Err(GroupError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A member may commit until the next generation begins, which lets it hand over its
    /// partitions cleanly. A stranger may commit only while the group is empty.
    pub fn admit_commit(&mut self, commit: &Commit, now: Instant) -> Result<(), GroupError> {
        let caller = commit.caller;
        if (caller.generation.is_none() && matches!(self.phase, Phase::Empty)) || commit.names_no_member() {
            return Ok(());
        }
        self.check_caller(caller)?;
        if matches!(self.phase, Phase::Syncing) && !commit.transactional {
            return Err(GroupError::RebalanceInProgress);
        }
        self.renew_session(caller.member_id, now);
        Ok(())
    }

    pub fn leave(&mut self, leavers: &[Caller], step: &mut Step) -> Vec<Result<(), GroupError>> {
        let members_before = self.members.len();
        let outcomes = leavers.iter().map(|&leaver| self.remove_leaver(leaver, step)).collect();
        if self.members.len() < members_before {
            self.rebalance("a member left", step);
        } else {
            self.complete_join_if_ready(step);
        }
        outcomes
    }

    fn remove_leaver(&mut self, leaver: Caller, step: &mut Step) -> Result<(), GroupError> {
        if self.members.remove_pending(leaver.member_id) {
            return Ok(());
        }
        // An administrator removes a static member by its instance id alone.
        let holder = leaver.instance_id.and_then(|instance_id| self.members.holder_of(instance_id));
        let id = holder.filter(|_| leaver.member_id.is_empty()).unwrap_or(leaver.member_id).to_owned();
        self.members.check(&id, leaver.instance_id)?;
        self.dismiss(&id, GroupError::UnknownMember, step);
        Ok(())
    }

    /// Returns the generation that the group is left in.
    pub fn remove_all(&mut self, step: &mut Step) -> i32 {
        self.evict(&self.members.ids_where(|_, _| true), "the group is rewound", step);
        self.rebalance("the group is rewound", step);
        self.generation.0
    }

    pub fn expire(&mut self, step: &mut Step) {
        let now = step.now.instant;
        let lapsed = self.members.pending().iter().filter(|&(_, &expires)| expires <= now);
        for id in lapsed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.members.remove_pending(&id);
        }

        let members_before = self.members.len();
        let silent =
            self.members.ids_where(|id, member| self.session_end(id, member).is_some_and(|end| end <= now));
        self.evict(&silent, "its session timed out", step);
        if self.sync_deadline.take_if(|deadline| *deadline <= now).is_some() {
            let unsynced = self.members.ids_where(|_, member| member.owes_sync);
            self.evict(&unsynced, "it did not sync within the rebalance timeout", step);
        }
        if self.members.len() < members_before {
            self.rebalance("a member timed out", step);
        } else {
            self.complete_join_if_ready(step);
        }
        self.wake_at = self.first_deadline();
    }

    pub(super) fn evict(&mut self, ids: &[String], reason: &str, step: &mut Step) {
        for id in ids {
            tracing::info!(group = step.group, member = id.as_str(), reason, "removing a member");
            self.dismiss(id, GroupError::UnknownMember, step);
        }
    }

    /// A member that waits for our answer cannot heartbeat, so its session stands still.
    fn session_end(&self, id: &str, member: &Member) -> Option<Instant> {
        let waits = member.waiting_sync.is_some() || self.joined.contains_key(id);
        (member.is_new || !waits).then_some(member.expires)
    }

    pub(super) fn first_deadline(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Gathering { deadline, .. } | Phase::Joining { deadline } => Some(deadline),
            _ => self.sync_deadline,
        };
        let sessions = self.members.iter().filter_map(|(id, member)| self.session_end(id, member));
        sessions.chain(self.members.pending().values().copied()).chain(phase).min()
    }
}
