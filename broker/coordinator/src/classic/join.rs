//! JoinGroup: who may enter, and whether that takes a rebalance.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use super::members::{Member, pending_bytes};
use super::{ClassicGroup, Phase, Step, wake_by};
use crate::record::ENTRY_BYTES;
use crate::settings::MAX_NAME_BYTES;
use crate::{GroupError, GroupSettings, Join, Profile, Protocol, Reply, Ticket};

/// A client that gave up on its first join cannot say so. Kafka waits as long.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// A member id begins with this much of the client's name, for people to recognize.
const MEMBER_ID_PREFIX_BYTES: usize = 255;

impl Join<'_> {
    /// The checks that need no group.
    pub(crate) fn check(&self, settings: &GroupSettings) -> Result<(), GroupError> {
        if !(settings.min_session_timeout..=settings.max_session_timeout).contains(&self.session_timeout) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let names = [self.instance_id.unwrap_or(""), self.client_id, self.client_host, self.protocol_type];
        let mut names = names.into_iter().chain(self.protocols.iter().map(|&(name, _)| name));
        if names.any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(GroupError::NameTooLong);
        }
        let offers = self.protocols.iter().map(|(name, metadata)| ENTRY_BYTES + name.len() + metadata.len());
        if offers.sum::<usize>() > settings.max_group_bytes {
            return Err(GroupError::GroupTooLarge(settings.max_group_bytes));
        }
        Ok(())
    }

    pub(crate) fn new_member_id(&self) -> String {
        let name = self.instance_id.unwrap_or(self.client_id);
        let prefix = &name[..name.floor_char_boundary(MEMBER_ID_PREFIX_BYTES)];
        format!("{prefix}-{}", Uuid::from_u128(self.nonce))
    }

    /// Copies what it keeps, so that a member never pins the buffer that its request came in.
    pub(crate) fn to_owned_parts(&self) -> (Profile, Vec<Protocol>) {
        let profile = Profile {
            instance_id: self.instance_id.map(String::from),
            client_id: self.client_id.into(),
            client_host: self.client_host.into(),
            rebalance_timeout: self.rebalance_timeout,
            session_timeout: self.session_timeout,
        };
        let mut seen = BTreeSet::new();
        let protocols =
            (self.protocols.iter()).filter(|(name, _)| seen.insert(name)).map(|&(name, metadata)| Protocol {
                name: name.into(),
                metadata: Bytes::copy_from_slice(metadata),
            });
        (profile, protocols.collect())
    }

    fn to_member(&self, step: &Step) -> Member {
        let (profile, protocols) = self.to_owned_parts();
        Member::new(profile, protocols, step.now.instant)
    }
}

impl ClassicGroup {
    /// On success the ticket has been answered or is kept.
    pub fn join(&mut self, ticket: Ticket, join: &Join, step: &mut Step) -> Result<(), GroupError> {
        let holder = join.instance_id.and_then(|instance_id| self.members.holder_of(instance_id));
        let replaced = holder.filter(|_| join.member_id.is_empty()).map(String::from);
        self.check_size(replaced.as_deref().unwrap_or(join.member_id), step)?;
        self.check_protocols(join)?;

        if let Some(old_id) = replaced {
            self.replace_static_member(ticket, &old_id, join, step)
        } else if join.member_id.is_empty() && join.instance_id.is_none() && join.can_learn_member_id {
            Err(GroupError::MemberIdRequired(self.reserve_member_id(join, step)?))
        } else if join.member_id.is_empty() {
            self.add_member(ticket, join.new_member_id(), join, step)
        } else if join.instance_id.is_none() && self.members.pending().contains_key(join.member_id) {
            self.add_member(ticket, join.member_id.into(), join, step)
        } else {
            self.rejoin(ticket, join, step)
        }
    }

    fn check_size(&mut self, id: &str, step: &mut Step) -> Result<(), GroupError> {
        let limit = step.settings.max_members;
        let fits = match self.members.get(id) {
            // Counting those who are back sheds the last comers after the limit was lowered.
            Some(_) => self.joined.contains_key(id) || self.joined.len() < limit,
            None => self.members.len() < limit,
        };
        if fits {
            return Ok(());
        }
        self.members.remove_pending(id);
        self.dismiss(id, GroupError::GroupFull(limit), step);
        self.complete_join_if_ready(step);
        Err(GroupError::GroupFull(limit))
    }

    fn check_protocols(&self, join: &Join) -> Result<(), GroupError> {
        let consistent = if self.members.is_empty() {
            !join.protocol_type.is_empty() && !join.protocols.is_empty()
        } else {
            join.protocol_type == self.protocol_type
                && join.protocols.iter().any(|(name, _)| self.members.all_offer(name))
        };
        if consistent { Ok(()) } else { Err(GroupError::InconsistentProtocol) }
    }

    fn check_growth(&self, old_bytes: usize, new_bytes: usize, step: &Step) -> Result<(), GroupError> {
        let growth = new_bytes.saturating_sub(old_bytes);
        if growth > step.settings.max_group_bytes.saturating_sub(self.members.bytes()) {
            return Err(GroupError::GroupTooLarge(step.settings.max_group_bytes));
        }
        step.check_room(growth)
    }

    /// A client learns its id before it waits, so that its retries are not taken for more members.
    fn reserve_member_id(&mut self, join: &Join, step: &Step) -> Result<String, GroupError> {
        if self.members.pending().len() >= step.settings.max_pending_members {
            return Err(GroupError::TooManyPendingMembers(step.settings.max_pending_members));
        }
        let id = join.new_member_id();
        self.check_growth(0, pending_bytes(&id), step)?;
        let expires = step.now.instant + join.session_timeout;
        self.members.add_pending(id.clone(), expires);
        wake_by(&mut self.wake_at, expires);
        Ok(id)
    }

    fn add_member(
        &mut self,
        ticket: Ticket,
        id: String,
        join: &Join,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let mut member = join.to_member(step);
        // Even if it is refused, a rebalance must not go on waiting for this id.
        self.members.remove_pending(&id);
        if let Err(error) = self.check_growth(0, member.bytes(&id), step) {
            self.complete_join_if_ready(step);
            return Err(error);
        }
        member.is_new = true;
        member.expires = step.now.instant + NEW_MEMBER_TIMEOUT;
        wake_by(&mut self.wake_at, member.expires);
        if self.members.is_empty() {
            self.protocol_type = join.protocol_type.into();
            self.leader = id.clone();
        }
        self.members.insert(id.clone(), member);
        self.joined.insert(id, ticket);
        self.wait_for_more_members(step);
        self.rebalance("a member joined", step);
        Ok(())
    }

    fn rejoin(&mut self, ticket: Ticket, join: &Join, step: &mut Step) -> Result<(), GroupError> {
        let id = join.member_id;
        let old = self.members.check(id, join.instance_id)?;
        let mut member = join.to_member(step);
        member.profile.instance_id.clone_from(&old.profile.instance_id);
        let unchanged = member.protocols == old.protocols;
        // A repeat of a join whose answer was lost gets the same answer. But a stable group's leader
        // joins to ask for a rebalance, as when it sees new partitions.
        let is_repeat = match self.phase {
            Phase::Syncing => unchanged,
            Phase::Stable => unchanged && id != self.leader,
            _ => false,
        };
        if is_repeat {
            step.replies.push((ticket, Ok(Reply::Joined(self.joined_reply(id)))));
            return Ok(());
        }
        self.check_growth(old.bytes(id), member.bytes(id), step)?;
        self.swap_member(id, id, member, GroupError::RebalanceInProgress, step);
        self.joined.insert(id.into(), ticket);
        self.rebalance(
            if unchanged { "the leader asked for it" } else { "a member's metadata changed" },
            step,
        );
        Ok(())
    }

    /// A restarted static member takes over its old place, and fences whoever held it (KIP-345).
    fn replace_static_member(
        &mut self,
        ticket: Ticket,
        old_id: &str,
        join: &Join,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let (id, member) = (join.new_member_id(), join.to_member(step));
        self.check_growth(self.members.check(old_id, None)?.bytes(old_id), member.bytes(&id), step)?;
        self.swap_member(old_id, &id, member, GroupError::FencedInstance, step);
        let old_leader = (self.leader == old_id).then(|| mem::replace(&mut self.leader, id.clone()));

        // While syncing, the leader may be assigning to the old id, so that takes a rebalance too.
        if !matches!(self.phase, Phase::Stable) || self.members.elect_protocol() != Some(&self.protocol) {
            self.joined.insert(id, ticket);
            self.rebalance("a static member restarted", step);
            return Ok(());
        }
        let mut reply = self.joined_reply(&id);
        match old_leader {
            // It must know that it leads, to watch the group's topics, but not assign (KIP-814).
            Some(_) if join.can_skip_assignment => reply.skip_assignment = true,
            // An older client can only be kept from assigning by hearing that another leads.
            Some(old_leader) => (reply.leader, reply.members) = (old_leader, Vec::new()),
            None => {}
        }
        step.record = Some(self.record(step.now));
        step.replies.push((ticket, Ok(Reply::Joined(reply))));
        Ok(())
    }

    /// Puts `member` in the place of `old_id`, whose waiting request ends with `error`.
    fn swap_member(
        &mut self,
        old_id: &str,
        id: &str,
        mut member: Member,
        error: GroupError,
        step: &mut Step,
    ) {
        if let Some(old) = self.dismiss(old_id, error, step) {
            member.assignment = old.assignment;
            member.owes_sync = old.owes_sync;
        }
        wake_by(&mut self.wake_at, member.expires);
        self.members.insert(id.into(), member);
    }
}
