//! SyncGroup: the leader's assignments are recorded, then handed to the members.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{ClassicGroup, Phase, Step, wake_by};
use crate::{Assigned, GroupError, Reply, SyncGroup, Ticket};

impl ClassicGroup {
    /// On success the ticket has been answered or is kept.
    pub fn sync(&mut self, ticket: Ticket, sync: &SyncGroup, step: &mut Step) -> Result<(), GroupError> {
        self.check_caller(sync.caller)?;
        if sync.protocol_type.is_some_and(|claimed| claimed != self.protocol_type)
            || sync.protocol.is_some_and(|claimed| claimed != self.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if !matches!(self.phase, Phase::Syncing | Phase::Stable) {
            return Err(GroupError::RebalanceInProgress);
        }
        let id = sync.caller.member_id;
        let member = self.members.get_mut(id).ok_or(GroupError::UnknownMember)?;
        member.owes_sync = false;
        if matches!(self.phase, Phase::Stable) {
            let assigned = Assigned {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment.clone(),
            };
            step.replies.push((ticket, Ok(Reply::Assigned(assigned))));
            return Ok(());
        }
        step.refuse(member.waiting_sync.replace(ticket), GroupError::RebalanceInProgress);
        if id == self.leader {
            let outcome = self.assign(sync, step);
            self.release_syncs(outcome.clone(), step);
            if outcome.is_err() {
                self.rebalance("the assignments were too large", step);
            }
        }
        Ok(())
    }

    fn assign(&mut self, sync: &SyncGroup, step: &mut Step) -> Result<(), GroupError> {
        let known = sync.assignments.iter().filter(|(id, _)| self.members.get(id).is_some());
        let shares: BTreeMap<&str, &[u8]> = known.copied().collect();
        if shares.values().map(|share| share.len()).sum::<usize>() > step.settings.max_group_bytes {
            return Err(GroupError::GroupTooLarge(step.settings.max_group_bytes));
        }
        for (id, member) in self.members.iter_mut() {
            member.assignment = Bytes::copy_from_slice(shares.get(id.as_str()).copied().unwrap_or_default());
        }
        let record = self.record(step.now);
        step.check_room(record.bytes().saturating_sub(step.recorded_bytes))?;
        tracing::info!(
            group = step.group,
            generation = self.generation.0,
            members = self.members.len(),
            "the group is stable"
        );
        self.phase = Phase::Stable;
        step.record = Some(record);
        Ok(())
    }

    /// Answers every waiting sync. Those members could not heartbeat, so their sessions start anew.
    pub(super) fn release_syncs(&mut self, outcome: Result<(), GroupError>, step: &mut Step) {
        for (_, member) in self.members.iter_mut() {
            let Some(ticket) = member.waiting_sync.take() else { continue };
            member.expires = step.now.instant + member.profile.session_timeout;
            wake_by(&mut self.wake_at, member.expires);
            let assigned = |()| {
                Reply::Assigned(Assigned {
                    protocol_type: self.protocol_type.clone(),
                    protocol: self.protocol.clone(),
                    assignment: member.assignment.clone(),
                })
            };
            step.replies.push((ticket, outcome.clone().map(assigned)));
        }
    }
}
