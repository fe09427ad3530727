//! ConsumerGroupHeartbeat: joining, staying, changing a subscription and leaving, all in one request.

use std::sync::Arc;
use std::time::Duration;

use tailrace_types::PartitionId;
use uuid::Uuid;

use super::{Assignor, ConsumerGroup, ConsumerMember, Partitions, Step};
use crate::settings::MAX_NAME_BYTES;
use crate::{GroupError, GroupSettings, Pattern, Topics};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that will be back keeps its partitions until its session ends.
const AWAY: i32 = -2;

/// A field that is `None` has not changed since the last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat<'a> {
    pub group: &'a str,
    /// Empty if the coordinator is to choose one.
    pub member_id: &'a str,
    pub epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    /// `None` if no ACL restricts the client.
    pub user: Option<&'a str>,
    pub rebalance_timeout: Option<Duration>,
    /// The group's, by its configs.
    pub session_timeout: Duration,
    pub topics: Option<Vec<&'a str>>,
    /// An empty one ends a subscription by pattern.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Partitions>,
    /// Random bits, for a new member id.
    pub nonce: u128,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerHeartbeatReply {
    pub member_id: Arc<str>,
    pub epoch: i32,
    /// `None` if the member knows it already.
    pub assignment: Option<Partitions>,
}

impl ConsumerHeartbeat<'_> {
    /// The checks that any broker can make.
    pub fn check_fields(&self) -> Result<(), GroupError> {
        let is_blank = |name: &str| name.trim().is_empty();
        let joins = self.epoch == JOINING;
        let faults = [
            (is_blank(self.group), "the group id is empty"),
            (is_blank(self.member_id) && !joins, "the member id is empty"),
            (self.instance_id.is_some_and(is_blank), "the instance id is empty"),
            (self.rack.is_some_and(is_blank), "the rack is empty"),
            (
                joins && self.rebalance_timeout.is_none(),
                "a member must give its rebalance timeout when it joins",
            ),
            (
                joins && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()),
                "a member must own an empty list of partitions when it joins",
            ),
            (
                joins && self.topics.is_none() && self.pattern.is_none(),
                "a member must subscribe when it joins",
            ),
            (self.epoch == AWAY && self.instance_id.is_none(), "only a static member can leave for a while"),
            (self.epoch < AWAY, "the member epoch is below -2"),
        ];
        if let Some((_, why)) = faults.into_iter().find(|(is_at_fault, _)| *is_at_fault) {
            return Err(GroupError::InvalidRequest(why));
        }
        let names = [self.group, self.member_id, self.client_id, self.client_host].into_iter();
        let mut names = names
            .chain(self.instance_id)
            .chain(self.rack)
            .chain(self.user)
            .chain(self.topics.iter().flatten().copied());
        if names.any(|name| name.len() > MAX_NAME_BYTES) { Err(GroupError::NameTooLong) } else { Ok(()) }
    }

    /// The checks that need no group.
    pub(crate) fn check(&self, settings: &GroupSettings) -> Result<(), GroupError> {
        self.check_fields()?;
        if self
            .assignor
            .is_some_and(|name| Assignor::named(name).is_none_or(|it| !settings.assignors.contains(&it)))
        {
            return Err(GroupError::UnsupportedAssignor);
        }
        self.pattern
            .map_or(Ok(()), |pattern| Pattern::new(pattern).map(drop).map_err(GroupError::InvalidPattern))
    }

    /// A client sends everything again after an error, and then may have missed its assignment.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
            && self.owned.is_some()
    }

    fn update(&self, member: &mut ConsumerMember) {
        let ConsumerMember { profile, subscription, .. } = member;
        (profile.client_id, profile.client_host) = (self.client_id.into(), self.client_host.into());
        profile.instance_id = self.instance_id.map(String::from).or(profile.instance_id.take());
        profile.rebalance_timeout = self.rebalance_timeout.unwrap_or(profile.rebalance_timeout);
        profile.session_timeout = self.session_timeout;
        if let Some(topics) = &self.topics {
            subscription.topics = topics.iter().copied().map(String::from).collect();
        }
        if let Some(pattern) = self.pattern {
            subscription.pattern = (!pattern.is_empty()).then(|| pattern.into());
        }
        subscription.user = self.user.filter(|_| subscription.pattern.is_some()).map(String::from);
        subscription.assignor = self.assignor.and_then(Assignor::named).or(subscription.assignor);
        member.rack = self.rack.map(String::from).or(member.rack.take());
        member.protocols.clear();
    }
}

/// A member's new state, before it is moved towards its target.
pub(super) struct Change<'a> {
    pub id: Arc<str>,
    pub member: ConsumerMember,
    /// The id that it had until now, if it is not new.
    pub was: Option<Arc<str>>,
    pub owned: Option<&'a Partitions>,
}

impl ConsumerGroup {
    pub(crate) fn heartbeat(
        &mut self,
        heartbeat: &ConsumerHeartbeat,
        topics: &dyn Topics,
        step: &mut Step,
    ) -> Result<ConsumerHeartbeatReply, GroupError> {
        let (id, known): (Arc<str>, _) = match heartbeat.epoch {
            JOINING => {
                let holder = heartbeat.instance_id.and_then(|instance_id| self.holder_of(instance_id));
                if holder.is_some_and(|(id, it)| {
                    it.epoch != AWAY && !it.is_classic() && **id != *heartbeat.member_id
                }) {
                    return Err(GroupError::UnreleasedInstance);
                }
                let id = match heartbeat.member_id {
                    "" => Uuid::from_u128(heartbeat.nonce).to_string().into(),
                    chosen => chosen.into(),
                };
                (id, holder.or(self.members.get_key_value(heartbeat.member_id)))
            }
            _ => self
                .find(heartbeat.member_id, heartbeat.instance_id)
                .map(|found| (found.0.clone(), Some(found)))?,
        };
        let mut member = known.map(|(_, member)| member.clone()).unwrap_or_default();
        let left = |epoch| Ok(ConsumerHeartbeatReply { member_id: id.clone(), epoch, assignment: None });
        match heartbeat.epoch {
            LEAVING => {
                self.remove([&id], step);
                return left(LEAVING);
            }
            AWAY => {
                (member.epoch, member.revoking) = (AWAY, Default::default());
                self.renew(&id, &member, false, step.now.instant);
                step.store(&id, Some(member));
                return left(AWAY);
            }
            JOINING => {}
            epoch => check_epoch(&member, epoch, heartbeat.owned.as_ref())?,
        }
        let before: Partitions = member.assigned.keys().copied().collect();
        heartbeat.update(&mut member);
        let change = Change {
            id: id.clone(),
            member,
            was: known.map(|(id, _)| id.clone()),
            owned: heartbeat.owned.as_ref(),
        };
        let member = self.advance(change, topics, step)?;
        self.renew(&id, &member, !member.revoking.is_empty(), step.now.instant);
        let assignment = Some(member.assigned.into_keys().collect())
            .filter(|after| *after != before || heartbeat.is_full());
        Ok(ConsumerHeartbeatReply { member_id: id, epoch: member.epoch, assignment })
    }

    /// Assigns anew if that is due, moves the member on, and stores what has changed. After an
    /// error nothing has.
    pub(super) fn advance(
        &mut self,
        mut change: Change,
        topics: &dyn Topics,
        step: &mut Step,
    ) -> Result<ConsumerMember, GroupError> {
        let before = change.was.as_ref().and_then(|id| self.members.get(id));
        self.check_growth(&change, before, step)?;
        let resubscribed = before.is_none_or(|before| before.subscription != change.member.subscription);
        // An ACL may name a host.
        let has_moved = change.member.subscription.user.is_some()
            && before.is_some_and(|before| before.profile.client_host != change.member.profile.client_host);
        let mut record = self.record();
        if resubscribed
            || has_moved
            || record.assigned_epoch != record.epoch
            || self.checked_version != Some(topics.version())
        {
            record = self.update_targets(&mut change, resubscribed, topics, step)?;
        }
        let Change { id, mut member, was, owned } = change;
        let held_itself = |partition| before.is_some_and(|before| before.held_since(partition).is_some());
        let is_free = |partition: PartitionId| {
            self.held.get(&partition).is_none_or(|holders| *holders == 1 && held_itself(partition))
        };
        member.reconcile(record.assigned_epoch, owned, is_free);
        let replaced = was.filter(|was| *was != id);
        replaced.iter().for_each(|replaced| step.store(replaced, None));
        if replaced.is_some() || before != Some(&member) {
            step.store(&id, Some(member.clone()));
        }
        // Last, so that targets which were only partly stored are computed again.
        if record != self.record() {
            step.store_group(record);
        }
        self.checked_version = Some(topics.version());
        Ok(member)
    }

    fn check_growth(
        &self,
        change: &Change,
        before: Option<&ConsumerMember>,
        step: &Step,
    ) -> Result<(), GroupError> {
        let settings = step.settings;
        if before.is_none() && self.members.len() >= settings.max_consumer_members {
            return Err(GroupError::GroupFull(settings.max_consumer_members));
        }
        if change.was.as_ref().is_some_and(|was| *was != change.id) && self.members.contains_key(&change.id) {
            return Err(GroupError::InvalidRequest(
                "the member id and the instance id belong to different members",
            ));
        }
        let size = |id: &str, member: &ConsumerMember| id.len() + member.own_bytes();
        let size_before = change.was.as_ref().zip(before).map_or(0, |(id, member)| size(id, member));
        let growth = size(&change.id, &change.member).saturating_sub(size_before);
        if growth == 0 {
            Ok(())
        } else if growth + self.members.iter().map(|(id, member)| size(id, member)).sum::<usize>()
            > settings.max_group_bytes
        {
            Err(GroupError::GroupTooLarge(settings.max_group_bytes))
        } else if growth > step.room {
            Err(GroupError::ShardFull(settings.max_shard_bytes))
        } else {
            Ok(())
        }
    }
}

/// The reply that raised a member's epoch may have been lost.
fn check_epoch(member: &ConsumerMember, epoch: i32, owned: Option<&Partitions>) -> Result<(), GroupError> {
    let owns_no_more =
        owned.is_some_and(|owned| owned.iter().all(|partition| member.assigned.contains_key(partition)));
    let missed_reply = epoch == member.previous_epoch && epoch < member.epoch && owns_no_more;
    if epoch == member.epoch || missed_reply { Ok(()) } else { Err(GroupError::FencedEpoch) }
}
