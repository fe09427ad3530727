//! Finding what the members subscribe to, and computing their targets when that has changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_types::TopicId;

use super::assignors::{Assignor, Subscribed};
use super::heartbeat::Change;
use super::member::PARTITION_BYTES;
use super::patterns::Matches;
use super::{ConsumerGroup, ConsumerGroupRecord, ConsumerMember, Step};
use crate::{GroupError, Topics};

/// Of all members' topics together. It bounds an assignment's time and memory.
const MAX_SUBSCRIPTIONS: usize = 2_000_000;

impl ConsumerGroup {
    /// Sets the changing member's target, stores the others', and returns the group's record.
    pub(super) fn update_targets(
        &self,
        change: &mut Change,
        resubscribed: bool,
        topics: &dyn Topics,
        step: &mut Step,
    ) -> Result<ConsumerGroupRecord, GroupError> {
        let others = self.members.iter().filter(|(id, _)| Some(*id) != change.was.as_ref());
        let mut members: Vec<_> = others.chain([(&change.id, &change.member)]).collect();
        // Static members come first and keep their place, and so their ranges, through a restart.
        members.sort_by_key(|&(id, member)| member.profile.instance_id.as_deref().ok_or(id));
        let subscribed = resolve(&members, topics, step)?;
        let by_rights = members.iter().any(|(_, member)| member.subscription.user.is_some());
        let fingerprint = fingerprint(&subscribed, by_rights);
        let record = self.record();
        if !resubscribed && record.fingerprint == fingerprint && record.assigned_epoch == record.epoch {
            return Ok(record);
        }
        let wanted: usize = subscribed.values().map(|topic| topic.partitions as usize).sum();
        let present: usize = self.members.values().map(|member| member.target.len()).sum();
        // Each is kept as a target, and again once it is assigned.
        if wanted.saturating_sub(present) * 2 * PARTITION_BYTES > step.room {
            return Err(GroupError::ShardFull(step.settings.max_shard_bytes));
        }
        let is_new = resubscribed || record.assigned_epoch == record.epoch;
        let (epoch, assignor) = (record.epoch.saturating_add(is_new.into()), elect(&members, step));
        let previous: Vec<_> = members.iter().map(|(_, member)| &member.target).collect();
        let mut own = Default::default();
        for ((id, member), target) in members.iter().zip(assignor.assign(&subscribed, &previous)) {
            if **id == change.id {
                own = target;
            } else if member.target != target {
                step.store(id, Some(ConsumerMember { target, ..(*member).clone() }));
            }
        }
        tracing::info!(
            group = &**step.group,
            epoch,
            members = members.len(),
            "assigned the group's partitions"
        );
        change.member.target = own;
        Ok(ConsumerGroupRecord { epoch, assigned_epoch: epoch, assignor, fingerprint, ..record })
    }
}

fn resolve(
    members: &[(&Arc<str>, &ConsumerMember)],
    topics: &dyn Topics,
    step: &Step,
) -> Result<BTreeMap<TopicId, Subscribed>, GroupError> {
    let (mut subscribed, mut matches, mut total) = (BTreeMap::new(), Matches::among(topics), 0);
    for (number, (_, member)) in members.iter().enumerate() {
        let named = member.subscription.topics.iter().map(String::as_str);
        let names = named.chain(matches.of(member)?.iter().copied());
        let found: BTreeSet<_> = names.filter_map(|name| topics.find(name)).collect();
        total += found.len();
        if total.max(matches.decisions) > MAX_SUBSCRIPTIONS {
            return Err(GroupError::GroupTooLarge(step.settings.max_group_bytes));
        }
        for (topic, partitions) in found {
            subscribed
                .entry(topic)
                .or_insert(Subscribed { partitions, members: Vec::new() })
                .members
                .push(number);
        }
    }
    Ok(subscribed)
}

/// FNV-1a, because it is stored and so must be the same in every release. Where ACLs decide, a topic's
/// subscribers can change although no subscription does.
fn fingerprint(subscribed: &BTreeMap<TopicId, Subscribed>, by_rights: bool) -> u64 {
    let bytes = subscribed.iter().flat_map(|(id, topic)| {
        let members = topic.members.iter().filter(move |_| by_rights);
        let members = members.flat_map(|number| (*number as u32).to_be_bytes());
        id.to_bytes().into_iter().chain(topic.partitions.to_be_bytes()).chain(members)
    });
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The one that most members ask for, and otherwise the broker's first.
pub(super) fn elect(members: &[(&Arc<str>, &ConsumerMember)], step: &Step) -> Assignor {
    let votes = |assignor: &Assignor| {
        members.iter().filter(|(_, it)| it.subscription.assignor == Some(*assignor)).count()
    };
    step.settings
        .assignors
        .iter()
        .copied()
        .min_by_key(|assignor| Reverse(votes(assignor)))
        .unwrap_or_default()
}
