//! A share group (KIP-932): its members, and what is stored of its queues. See [`ShareGroup`].
//!
//! Every member gets every partition of its topics, so there is nothing to assign or to revoke.

mod codec;
mod rewind;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use codec::{put_letters, put_page, read_letters, read_page};
pub use stored::{
    Backlog, DeliveryState, Head, PAGES, Pending, Progress, Snapshot, StoredQueue, Tally, Trace, page_of,
};
use tailrace_types::{PartitionId, Timestamp, TopicId};

use crate::record::ENTRY_BYTES;
use crate::{GroupError, GroupSettings, GroupState, Now, Profile, Record, Topics};

pub(crate) const PROTOCOL_TYPE: &str = "share";
/// Leaves room to count on from any stored offset.
pub(crate) const MAX_OFFSET: i64 = i64::MAX / 2;
const LEAVE: i32 = -1;
const MAX_MEMBER_ID_BYTES: usize = 255;
const MAX_TOPICS: usize = 1000;
/// Longer than any topic's name.
const MAX_TOPIC_BYTES: usize = 255;

#[derive(Debug, Default)]
pub struct ShareGroup {
    pub(crate) record: Option<ShareGroupRecord>,
    members: BTreeMap<Arc<str>, ShareMember>,
    /// When each member's session ends. It is not stored.
    deadlines: BTreeMap<Arc<str>, Instant>,
    queues: BTreeMap<PartitionId, StoredQueue>,
    bytes: usize,
    /// These grow with what its consumers do, and so are counted apart from what all groups share.
    backlog_bytes: usize,
    letter_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShareGroupRecord {
    pub epoch: i32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareMember {
    pub epoch: i32,
    /// Still accepted, since the reply that brought the next may have been lost.
    pub previous_epoch: i32,
    pub profile: Profile,
    pub rack: Option<String>,
    pub topics: BTreeSet<String>,
    /// Those of its topics that exist, with their numbers of partitions, as it was last told.
    pub assigned: BTreeMap<TopicId, i32>,
    /// By topic, where it does not take every record.
    pub filters: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct ShareHeartbeat<'a> {
    pub group: &'a str,
    pub member_id: &'a str,
    /// 0 joins, and -1 leaves.
    pub epoch: i32,
    pub rack: Option<&'a str>,
    pub profile: Profile,
    /// `None` if they have not changed.
    pub topics: Option<Vec<&'a str>>,
    /// Those of RocketMQ's consumers, by topic.
    pub filters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareHeartbeatReply {
    pub epoch: i32,
    /// `None` if the member knows it.
    pub assignment: Option<BTreeMap<TopicId, i32>>,
}

impl ShareHeartbeat<'_> {
    pub fn check(&self) -> Result<(), GroupError> {
        let topics = self.topics.as_deref().unwrap_or_default();
        let fault = if !(1..=MAX_MEMBER_ID_BYTES).contains(&self.member_id.trim().len()) {
            "a member id has 1 to 255 bytes"
        } else if self.group.trim().is_empty() {
            "the group id is empty"
        } else if self.rack.is_some_and(|rack| rack.trim().is_empty()) {
            "the rack is empty"
        } else if self.epoch < LEAVE {
            "the member's epoch is below -1"
        } else if self.epoch == 0 && topics.is_empty() {
            "a member that joins must name its topics"
        } else if topics.len() > MAX_TOPICS || topics.iter().any(|name| name.len() > MAX_TOPIC_BYTES) {
            "a member subscribes to at most 1,000 topics, with names of at most 255 bytes"
        } else {
            let names = [self.group, self.member_id, self.rack.unwrap_or_default(), &self.profile.client_id];
            let filters = self.filters.iter().flat_map(|(topic, filter)| [&**topic, filter]);
            let fit =
                names.into_iter().chain(filters).all(|name| name.len() <= crate::settings::MAX_NAME_BYTES);
            return if fit { Ok(()) } else { Err(GroupError::NameTooLong) };
        };
        Err(GroupError::InvalidRequest(fault))
    }
}

impl ShareMember {
    /// Whether it has subscribed to the topic's name before there was this topic.
    pub(crate) fn awaits(&self, id: TopicId, topics: &impl Topics) -> bool {
        !self.assigned.contains_key(&id)
            && topics.name(id).is_some_and(|name| self.topics.contains(name))
            && topics.begins_empty(id)
    }

    /// All such topics, with their numbers of partitions.
    pub(crate) fn awaited(&self, topics: &impl Topics) -> impl Iterator<Item = (TopicId, i32)> {
        self.topics.iter().filter_map(|name| topics.find(name)).filter(|(id, _)| self.awaits(*id, topics))
    }

    fn bytes(&self) -> usize {
        let topics: usize = self.topics.iter().map(|name| ENTRY_BYTES + name.len()).sum();
        let filters: usize =
            self.filters.iter().map(|(topic, it)| ENTRY_BYTES + topic.len() + it.len()).sum();
        ENTRY_BYTES + self.profile.bytes() + self.rack.as_ref().map_or(0, String::len) + topics + filters
    }
}

impl ShareGroup {
    pub fn epoch(&self) -> i32 {
        self.record.map_or(0, |record| record.epoch)
    }

    pub fn state(&self) -> GroupState {
        if self.members.is_empty() { GroupState::Empty } else { GroupState::Stable }
    }

    pub fn members(&self) -> &BTreeMap<Arc<str>, ShareMember> {
        &self.members
    }

    pub fn queues(&self) -> &BTreeMap<PartitionId, StoredQueue> {
        &self.queues
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    pub fn letter_bytes(&self) -> usize {
        self.letter_bytes
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.record.is_none() && self.members.is_empty() && self.queues.is_empty()
    }

    pub(crate) fn wake_at(&self) -> Option<Instant> {
        self.deadlines.values().min().copied()
    }

    /// Decides a heartbeat. Nothing changes but through the records.
    pub(crate) fn heartbeat(
        &self,
        heartbeat: &ShareHeartbeat,
        topics: &impl Topics,
        (settings, room): (&GroupSettings, usize),
        now: Now,
        records: &mut Vec<Record>,
    ) -> Result<ShareHeartbeatReply, GroupError> {
        let (group, old): (Arc<str>, _) = (heartbeat.group.into(), self.members.get(heartbeat.member_id));
        match old {
            None if heartbeat.epoch != 0 => return Err(GroupError::UnknownMember),
            None if self.members.len() >= settings.max_share_members => {
                return Err(GroupError::ShareGroupFull(settings.max_share_members));
            }
            Some(_) if heartbeat.epoch == LEAVE => {
                self.remove(&group, [heartbeat.member_id.into()], now, records);
                return Ok(ShareHeartbeatReply { epoch: LEAVE, assignment: None });
            }
            Some(old) if ![0, old.epoch, old.previous_epoch].contains(&heartbeat.epoch) => {
                return Err(GroupError::FencedEpoch);
            }
            _ => {}
        }
        let names: BTreeSet<String> = match &heartbeat.topics {
            Some(names) => names.iter().map(|name| name.to_string()).collect(),
            None => old.map(|old| old.topics.clone()).unwrap_or_default(),
        };
        let assigned: BTreeMap<_, _> = names.iter().filter_map(|name| topics.find(name)).collect();
        let is_news = old.is_none_or(|old| old.topics != names || old.assigned != assigned);
        if old.is_none_or(|old| old.topics != names || old.filters != heartbeat.filters) {
            self.check_filters(heartbeat, &names)?;
        }
        let epoch = if is_news { self.next_epoch() } else { self.epoch() };
        let member = ShareMember {
            epoch,
            previous_epoch: old
                .map_or(0, |old| if old.epoch == epoch { old.previous_epoch } else { old.epoch }),
            profile: heartbeat.profile.clone(),
            rack: heartbeat.rack.map(String::from).or(old.and_then(|old| old.rack.clone())),
            topics: names,
            assigned,
            filters: heartbeat.filters.clone(),
        };
        if member.bytes().saturating_sub(old.map_or(0, ShareMember::bytes)) > room {
            return Err(GroupError::ShardFull(settings.max_shard_bytes));
        }
        if is_news {
            records.push(Record::ShareGroup {
                group: group.clone(),
                value: Some(ShareGroupRecord { epoch, at: now.wall }),
            });
        }
        let may_lack_it =
            is_news || heartbeat.topics.is_some() || old.is_some_and(|old| old.epoch != heartbeat.epoch);
        let assignment = may_lack_it.then(|| member.assigned.clone());
        if old != Some(&member) {
            records.push(Record::ShareMember {
                group,
                member: heartbeat.member_id.into(),
                value: Some(Box::new(member)),
            });
        }
        Ok(ShareHeartbeatReply { epoch, assignment })
    }

    /// A queue finishes the records that a member's filter does not take, so another member would never get them.
    fn check_filters(&self, heartbeat: &ShareHeartbeat, topics: &BTreeSet<String>) -> Result<(), GroupError> {
        let others = || self.members.iter().filter(|(id, _)| ***id != *heartbeat.member_id);
        topics.iter().try_for_each(|topic| match others().find(|(_, other)| other.topics.contains(topic)) {
            Some((member, other)) if other.filters.get(topic) != heartbeat.filters.get(topic) => {
                let filter = other.filters.get(topic).map_or("*", String::as_str).into();
                Err(GroupError::OtherFilter { topic: topic.clone(), member: member.to_string(), filter })
            }
            _ => Ok(()),
        })
    }

    /// Epochs 0 and below have other meanings.
    fn next_epoch(&self) -> i32 {
        self.epoch().checked_add(1).unwrap_or(1).max(1)
    }

    fn remove(
        &self,
        group: &Arc<str>,
        members: impl IntoIterator<Item = Arc<str>>,
        now: Now,
        records: &mut Vec<Record>,
    ) {
        records.extend(members.into_iter().map(|member| Record::ShareMember {
            group: group.clone(),
            member,
            value: None,
        }));
        let value = Some(ShareGroupRecord { epoch: self.next_epoch(), at: now.wall });
        records.push(Record::ShareGroup { group: group.clone(), value });
    }

    /// Starts a member's session anew, if it is one.
    pub(crate) fn hear(&mut self, member: &str, timeout: Duration, now: Instant) {
        if let Some((id, _)) = self.members.get_key_value(member) {
            self.deadlines.insert(id.clone(), now + timeout);
        }
    }

    pub(crate) fn resume(&mut self, now: Instant) {
        self.deadlines =
            self.members.iter().map(|(id, it)| (id.clone(), now + it.profile.session_timeout)).collect();
    }

    pub(crate) fn expire(&mut self, group: &Arc<str>, now: Now, records: &mut Vec<Record>) {
        let silent: Vec<_> =
            self.deadlines.extract_if(.., |_, at| *at <= now.instant).map(|(id, _)| id).collect();
        self.remove(group, silent, now, records);
    }

    pub(crate) fn replay_member(&mut self, id: Arc<str>, value: Option<ShareMember>) {
        self.bytes -= self.members.remove(&id).map_or(0, |old| id.len() + old.bytes());
        match value {
            Some(member) => {
                self.bytes += id.len() + member.bytes();
                self.members.insert(id, member);
            }
            None => _ = self.deadlines.remove(&id),
        }
    }

    pub(crate) fn replay_queue(&mut self, id: PartitionId, replay: impl FnOnce(&mut StoredQueue)) {
        let queue = self.queues.entry(id).or_default();
        let before = queue.bytes();
        replay(queue);
        let (after, totals) =
            (queue.bytes(), [&mut self.bytes, &mut self.backlog_bytes, &mut self.letter_bytes]);
        for (kind, total) in totals.into_iter().enumerate() {
            *total = *total + after[kind] - before[kind];
        }
        if after == [0; 3] {
            self.queues.remove(&id);
        }
    }
}
