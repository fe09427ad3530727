//! What `__consumer_offsets` holds: [`Record`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

use crate::{
    ConsumerGroupRecord, ConsumerMember, Generation, Head, Losses, Pending, Run, ShareGroupRecord,
    ShareMember,
};

/// What an entry costs beyond its text, in memory or in a record, rounded up.
pub(crate) const ENTRY_BYTES: usize = 128;

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset { group: Arc<str>, topic: Arc<str>, partition: i32, value: Option<Committed> },
    Group { group: Arc<str>, value: Option<GroupRecord> },
    ConsumerGroup { group: Arc<str>, value: Option<ConsumerGroupRecord> },
    ConsumerMember { group: Arc<str>, member: Arc<str>, value: Option<Box<ConsumerMember>> },
    Rewind { group: Arc<str>, value: Option<RewindRecord> },
    ShareGroup { group: Arc<str>, value: Option<ShareGroupRecord> },
    ShareMember { group: Arc<str>, member: Arc<str>, value: Option<Box<ShareMember>> },
    QueueHead { group: Arc<str>, partition: PartitionId, value: Option<Head> },
    QueuePage { group: Arc<str>, partition: PartitionId, page: u8, value: Option<Vec<Pending>> },
    LetterPage { group: Arc<str>, partition: PartitionId, page: Offset, value: Option<Vec<Run>> },
    Since { group: Arc<str>, topic: TopicId, value: Option<Timestamp> },
    Losses { group: Arc<str>, partition: PartitionId, value: Option<Box<Losses>> },
}

impl Record {
    pub(crate) fn group(&self) -> &Arc<str> {
        let (Record::Offset { group, .. }
        | Record::Group { group, .. }
        | Record::ConsumerGroup { group, .. }
        | Record::ConsumerMember { group, .. }
        | Record::Rewind { group, .. }
        | Record::ShareGroup { group, .. }
        | Record::ShareMember { group, .. }
        | Record::QueueHead { group, .. }
        | Record::QueuePage { group, .. }
        | Record::LetterPage { group, .. }
        | Record::Since { group, .. }
        | Record::Losses { group, .. }) = self;
        group
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
    pub at: Timestamp,
    pub topic_id: TopicId,
    /// If the commit named a retention of its own.
    pub expires: Option<Timestamp>,
}

impl Committed {
    /// Without an epoch, a client does not check the offset against a log that it lies before.
    pub(crate) fn bare(topic_id: TopicId, offset: Offset, at: Timestamp) -> Committed {
        Committed { offset, leader_epoch: None, metadata: "".into(), at, topic_id, expires: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RewindRecord {
    /// Of the latest rewinds that had one, oldest first.
    pub ids: Vec<String>,
    /// The empty generation in which the rewind left a group that has had members.
    pub emptied: Option<Generation>,
    /// 0.5.0 stored it only with the generation.
    pub at: Option<Timestamp>,
}

/// A generation that is stable or empty. A new coordinator carries on from the last one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRecord {
    pub protocol_type: String,
    pub generation: Generation,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub at: Timestamp,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberRecord {
    pub id: String,
    pub profile: Profile,
    /// Its metadata under the group's protocol.
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member says about itself when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
}

impl Profile {
    pub(crate) fn bytes(&self) -> usize {
        let instance_id = self.instance_id.as_ref().map_or(0, String::len);
        ENTRY_BYTES + instance_id + self.client_id.len() + self.client_host.len()
    }
}

impl GroupRecord {
    pub(crate) fn bytes(&self) -> usize {
        let member_bytes = |member: &MemberRecord| {
            member.id.len() + member.profile.bytes() + member.subscription.len() + member.assignment.len()
        };
        self.protocol_type.len() + self.members.iter().map(member_bytes).sum::<usize>()
    }
}
