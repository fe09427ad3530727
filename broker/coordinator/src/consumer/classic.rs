//! Members of the classic protocol in a group of the new one, while an application moves over.
//!
//! The coordinator assigns for them too: a join is a heartbeat, its generation the member's epoch,
//! and a sync fetches what the join decided.

use std::sync::Arc;
use std::time::Instant;

use tailrace_types::PartitionId;

use super::consumer_protocol::{ClassicSubscription, PROTOCOL_TYPE, encode_assignment, parse_assignment};
use super::heartbeat::Change;
use super::{ConsumerGroup, ConsumerGroupRecord, ConsumerMember, Step, Subscription};
use crate::classic::ClassicGroup;
use crate::{
    Assigned, Caller, Generation, GroupError, GroupRecord, Join, Joined, MemberRecord, Now, Protocol, Record,
    SyncGroup, Topics,
};

const UNREADABLE: GroupError =
    GroupError::NotFound("a classic member's subscription or assignment is not a consumer's");

impl ConsumerGroup {
    /// The records that carry a classic group's members over, with the partitions that they have.
    pub(crate) fn from_classic(
        group: &Arc<str>,
        classic: &ClassicGroup,
        topics: &dyn Topics,
        now: Now,
    ) -> Result<Vec<Record>, GroupError> {
        // As in Kafka, a group without members starts at 1, and its first member gets 2.
        let (epoch, mut records) = (classic.generation().0.max(1), Vec::new());
        for (id, profile, protocols, assignment) in classic.members() {
            let offer = protocols.first().ok_or(UNREADABLE)?;
            let subscribed = ClassicSubscription::parse(&offer.metadata, topics).map_err(|_| UNREADABLE)?;
            let target = match (!assignment.is_empty()).then(|| parse_assignment(assignment, topics)) {
                // In the middle of a rebalance, a member has what it said when it joined.
                None => subscribed.owned,
                Some(Ok((partitions, false))) => partitions,
                Some(Ok(_)) => {
                    return Err(GroupError::NotFound(
                        "the group's assignor keeps data of its own, so the group must be empty to change its protocol",
                    ));
                }
                Some(Err(_)) => return Err(UNREADABLE),
            };
            let member = ConsumerMember {
                profile: profile.clone(),
                rack: subscribed.rack,
                subscription: Subscription { topics: subscribed.topics, ..Subscription::default() },
                protocols: protocols.to_vec(),
                epoch,
                previous_epoch: epoch,
                assigned: target.iter().map(|partition| (*partition, epoch)).collect(),
                target,
                revoking: Default::default(),
            };
            records.push(Record::ConsumerMember {
                group: group.clone(),
                member: id.into(),
                value: Some(member.into()),
            });
        }
        let record = ConsumerGroupRecord { epoch, assigned_epoch: epoch, at: now.wall, ..Default::default() };
        records.push(Record::ConsumerGroup { group: group.clone(), value: Some(record) });
        Ok(records)
    }

    /// The group as a classic one, if all its members are classic. `leader` is preferred as that.
    pub(crate) fn to_classic(&self, leader: &str, topics: &dyn Topics, now: Now) -> Option<GroupRecord> {
        let mut record = GroupRecord {
            protocol_type: PROTOCOL_TYPE.into(),
            generation: Generation(self.record().epoch),
            protocol: None,
            leader: None,
            at: now.wall,
            members: Vec::new(),
        };
        let Some((leader, first)) = self.members.get_key_value(leader).or(self.members.first_key_value())
        else {
            return Some(record);
        };
        let protocol = first
            .protocols
            .iter()
            .find(|offer| self.members.values().all(|it| offer_of(it, &offer.name).is_some()))?;
        for (id, member) in &self.members {
            record.members.push(MemberRecord {
                id: id.to_string(),
                profile: member.profile.clone(),
                subscription: offer_of(member, &protocol.name)?.metadata.clone(),
                assignment: encode_assignment(member.assigned.keys(), topics),
            });
        }
        (record.protocol, record.leader) = (Some(protocol.name.clone()), Some(leader.to_string()));
        Some(GroupRecord { generation: Generation(first.epoch.max(0)), ..record })
    }

    pub(crate) fn classic_join(
        &mut self,
        join: &Join,
        topics: &dyn Topics,
        step: &mut Step,
    ) -> Result<Joined, GroupError> {
        let (profile, protocols) = join.to_owned_parts();
        let others =
            || self.members.iter().filter(|(id, member)| member.is_classic() && ***id != *join.member_id);
        let common = protocols
            .iter()
            .find(|offer| others().all(|(_, member)| offer_of(member, &offer.name).is_some()));
        let offer = common
            .filter(|_| join.protocol_type == PROTOCOL_TYPE)
            .ok_or(GroupError::InconsistentProtocol)?
            .clone();
        let subscribed = ClassicSubscription::parse(&offer.metadata, topics)
            .map_err(|_| GroupError::InconsistentProtocol)?;
        let (id, known): (Arc<str>, _) = match (join.member_id, join.instance_id) {
            ("", None) if join.can_learn_member_id => {
                return Err(GroupError::MemberIdRequired(join.new_member_id()));
            }
            ("", instance_id) => (join.new_member_id().into(), instance_id.and_then(|id| self.holder_of(id))),
            (id, None) if id.len() <= crate::settings::MAX_NAME_BYTES => {
                (id.into(), self.members.get_key_value(id))
            }
            (id, instance_id) => (id.into(), Some(self.find(id, instance_id)?)),
        };
        let member = ConsumerMember {
            profile,
            protocols,
            rack: subscribed.rack,
            subscription: Subscription { topics: subscribed.topics, ..Subscription::default() },
            ..known.map(|(_, member)| member.clone()).unwrap_or_default()
        };
        let change = Change {
            id: id.clone(),
            member,
            was: known.map(|(id, _)| id.clone()),
            owned: Some(&subscribed.owned),
        };
        let member = self.advance(change, topics, step)?;
        // It has joined, so the wait for its sync begins afresh.
        self.clocks.remove(&id);
        self.renew(&id, &member, true, step.now.instant);
        Ok(Joined {
            generation: Generation(member.epoch),
            protocol_type: PROTOCOL_TYPE.into(),
            protocol: offer.name,
            leader: String::new(),
            member_id: id.to_string(),
            skip_assignment: false,
            members: Vec::new(),
        })
    }

    pub(crate) fn classic_sync(
        &mut self,
        sync: &SyncGroup,
        topics: &dyn Topics,
        step: &mut Step,
    ) -> Result<Assigned, GroupError> {
        let (id, member) = self.classic_member(sync.caller)?;
        let offer = sync.protocol.map_or(member.protocols.first(), |name| offer_of(&member, name));
        let offer = offer.filter(|_| sync.protocol_type.is_none_or(|claimed| claimed == PROTOCOL_TYPE));
        let protocol = offer.ok_or(GroupError::InconsistentProtocol)?.name.clone();
        // One that must let go of partitions learns which from this reply, under its old epoch.
        if member.epoch < self.record().assigned_epoch && member.revoking.is_empty() {
            return Err(GroupError::RebalanceInProgress);
        }
        self.renew(&id, &member, false, step.now.instant);
        let assignment = encode_assignment(member.assigned.keys(), topics);
        Ok(Assigned { protocol_type: PROTOCOL_TYPE.into(), protocol, assignment })
    }

    pub(crate) fn classic_heartbeat(&mut self, caller: Caller, now: Instant) -> Result<(), GroupError> {
        let (id, member) = self.classic_member(caller)?;
        let is_missing = |partition: &&PartitionId| !member.assigned.contains_key(partition);
        let mut missing = member.target.iter().filter(is_missing).peekable();
        let can_gain =
            missing.peek().is_some() && missing.all(|partition| !self.held.contains_key(partition));
        let must_join = member.epoch < self.record().epoch || !member.revoking.is_empty() || can_gain;
        self.renew(&id, &member, must_join, now);
        if must_join { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    fn classic_member(&self, caller: Caller) -> Result<(Arc<str>, ConsumerMember), GroupError> {
        match self.find(caller.member_id, caller.instance_id)? {
            (_, member) if !member.is_classic() => Err(GroupError::UnknownMember),
            (_, member) if caller.generation != Some(Generation(member.epoch)) => {
                Err(GroupError::IllegalGeneration)
            }
            (id, member) => Ok((id.clone(), member.clone())),
        }
    }
}

fn offer_of<'a>(member: &'a ConsumerMember, protocol: &str) -> Option<&'a Protocol> {
    member.protocols.iter().find(|offer| offer.name == protocol)
}
