//! The join phase of a rebalance, from its cause to the next generation.

use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, Phase, Step, wake_by};
use crate::{Generation, GroupError, Joined, JoinedMember, Reply};

/// Clients choose the rebalance timeout, and one of zero must not make the timer spin.
const MIN_RETRY: Duration = Duration::from_secs(1);

impl ClassicGroup {
    /// Starts a rebalance unless one is waiting for joins, and completes that phase if it can.
    pub(super) fn rebalance(&mut self, reason: &str, step: &mut Step) {
        if matches!(self.phase, Phase::Syncing) {
            self.members.iter_mut().for_each(|(_, member)| member.assignment = Bytes::new());
            self.release_syncs(Err(GroupError::RebalanceInProgress), step);
        }
        if matches!(self.phase, Phase::Syncing | Phase::Stable) {
            tracing::info!(group = step.group, generation = self.generation.0, reason, "rebalancing");
            self.sync_deadline = None;
            self.await_joins(self.members.rebalance_timeout(), step);
        }
        self.complete_join_if_ready(step);
    }

    /// Each arrival prolongs a first rebalance, up to the rebalance timeout.
    pub(super) fn wait_for_more_members(&mut self, step: &Step) {
        let now = step.now.instant;
        let began = match self.phase {
            Phase::Empty => now,
            Phase::Gathering { began, .. } => began,
            _ => return,
        };
        let deadline =
            (now + step.settings.initial_rebalance_delay).min(began + self.members.rebalance_timeout());
        self.phase = Phase::Gathering { deadline, began };
        wake_by(&mut self.wake_at, deadline);
    }

    fn await_joins(&mut self, timeout: Duration, step: &Step) {
        let deadline = step.now.instant + timeout;
        self.phase = Phase::Joining { deadline };
        wake_by(&mut self.wake_at, deadline);
    }

    pub(super) fn complete_join_if_ready(&mut self, step: &mut Step) {
        let all_joined = self.joined.len() == self.members.len() && self.members.pending().is_empty();
        let ready = match self.phase {
            Phase::Gathering { deadline, .. } => deadline <= step.now.instant || self.members.is_empty(),
            Phase::Joining { deadline } => {
                deadline <= step.now.instant || self.members.is_empty() || all_joined
            }
            _ => false,
        };
        if ready {
            self.complete_join(step);
        }
    }

    fn complete_join(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends or the sync deadline passes.
        let absent = (self.members)
            .ids_where(|id, member| member.profile.instance_id.is_none() && !self.joined.contains_key(id));
        self.evict(&absent, "it did not join again within the rebalance timeout", step);

        if !self.joined.contains_key(&self.leader) {
            match self.joined.keys().next() {
                Some(id) => self.leader = id.clone(),
                None if self.members.is_empty() => self.leader.clear(),
                None => return self.await_joins(self.members.rebalance_timeout().max(MIN_RETRY), step),
            }
        }
        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        self.protocol = self.members.elect_protocol().unwrap_or_default().into();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            step.record = Some(self.record(step.now));
            return;
        }

        let now = step.now.instant;
        self.phase = Phase::Syncing;
        let sync_deadline = now + self.members.rebalance_timeout().max(MIN_RETRY);
        self.sync_deadline = Some(sync_deadline);
        wake_by(&mut self.wake_at, sync_deadline);
        for (_, member) in self.members.iter_mut() {
            (member.is_new, member.owes_sync) = (false, true);
        }
        for (id, ticket) in std::mem::take(&mut self.joined) {
            self.renew_session(&id, now);
            step.replies.push((ticket, Ok(Reply::Joined(self.joined_reply(&id)))));
        }
    }

    pub(super) fn joined_reply(&self, id: &str) -> Joined {
        let mut members = Vec::new();
        if id == self.leader {
            members.extend(self.members.iter().map(|(id, member)| JoinedMember {
                id: id.clone(),
                instance_id: member.profile.instance_id.clone(),
                metadata: member.metadata(&self.protocol),
            }));
        }
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member_id: id.into(),
            skip_assignment: false,
            members,
        }
    }
}
