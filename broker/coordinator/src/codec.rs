//! [`Record`] in Kafka's own schemas, so that Kafka's tools can read the topic.
//!
//! A key begins with its type and a value with its version. We write, and so read, what Kafka 4.1
//! writes: `OffsetCommitValue` 4 and `GroupMetadataValue` 3. Groups of the new protocol, share groups and rewinds have
//! types of our own, which those tools pass over.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::BufMut;
use tailrace_types::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::fields::{
    Reader, put_all, put_bytes, put_compact_string, put_nullable, put_partition, put_string, put_tagged,
};
use crate::share::{put_letters, put_page, read_letters, read_page};
use crate::{
    Committed, ConsumerGroupRecord, ConsumerMember, DecodeError, Generation, GroupRecord, Head, Losses,
    MemberRecord, Profile, Record, RewindRecord, ShareGroupRecord, ShareMember, Stored,
};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const CONSUMER_GROUP_KEY: i16 = 1001;
const CONSUMER_MEMBER_KEY: i16 = 1002;
const REWIND_KEY: i16 = 1003;
const SHARE_GROUP_KEY: i16 = 1004;
const SHARE_MEMBER_KEY: i16 = 1005;
const QUEUE_HEAD_KEY: i16 = 1006;
const QUEUE_PAGE_KEY: i16 = 1007;
const LETTER_PAGE_KEY: i16 = 1008;
const SINCE_KEY: i16 = 1009;
const LOSSES_KEY: i16 = 1010;
const SINCE_VALUE_VERSION: i16 = 0;
const REWIND_VALUE_VERSION: i16 = 0;
const OFFSET_VALUE_VERSION: i16 = 4;
const GROUP_VALUE_VERSION: i16 = 3;
const TOPIC_ID_TAG: usize = 0;
/// Ours. Readers that do not know it pass over it.
const EXPIRES_TAG: usize = 1000;

impl Stored for Record {
    fn encode_key(&self, out: &mut Vec<u8>) {
        out.put_i16(match self {
            Record::Offset { .. } => OFFSET_KEY,
            Record::Group { .. } => GROUP_KEY,
            Record::ConsumerGroup { .. } => CONSUMER_GROUP_KEY,
            Record::ConsumerMember { .. } => CONSUMER_MEMBER_KEY,
            Record::Rewind { .. } => REWIND_KEY,
            Record::ShareGroup { .. } => SHARE_GROUP_KEY,
            Record::ShareMember { .. } => SHARE_MEMBER_KEY,
            Record::QueueHead { .. } => QUEUE_HEAD_KEY,
            Record::QueuePage { .. } => QUEUE_PAGE_KEY,
            Record::LetterPage { .. } => LETTER_PAGE_KEY,
            Record::Since { .. } => SINCE_KEY,
            Record::Losses { .. } => LOSSES_KEY,
        });
        put_string(out, self.group());
        match self {
            Record::Offset { topic, partition, .. } => {
                put_string(out, topic);
                out.put_i32(*partition);
            }
            Record::ConsumerMember { member, .. } | Record::ShareMember { member, .. } => {
                put_string(out, member)
            }
            Record::QueueHead { partition, .. } | Record::Losses { partition, .. } => {
                put_partition(out, partition)
            }
            Record::QueuePage { partition, page, .. } => {
                put_partition(out, partition);
                out.put_u8(*page);
            }
            Record::LetterPage { partition, page, .. } => {
                put_partition(out, partition);
                out.put_i64(page.0);
            }
            Record::Since { topic, .. } => out.put_slice(&topic.to_bytes()),
            _ => {}
        }
    }

    fn encode_value(&self, out: &mut Vec<u8>) -> bool {
        match self {
            Record::Offset { value: Some(committed), .. } => put_committed(out, committed),
            Record::Group { value: Some(group), .. } => put_group(out, group),
            Record::ConsumerGroup { value: Some(group), .. } => group.encode(out),
            Record::ConsumerMember { value: Some(member), .. } => member.encode(out),
            Record::Rewind { value: Some(rewind), .. } => put_rewind(out, rewind),
            Record::ShareGroup { value: Some(group), .. } => group.encode(out),
            Record::ShareMember { value: Some(member), .. } => member.encode(out),
            Record::QueueHead { value: Some(head), .. } => head.encode(out),
            Record::QueuePage { value: Some(pending), .. } => put_page(out, pending),
            Record::LetterPage { value: Some(runs), .. } => put_letters(out, runs),
            Record::Since { value: Some(time), .. } => {
                out.put_i16(SINCE_VALUE_VERSION);
                out.put_i64(time.0);
            }
            Record::Losses { value: Some(losses), .. } => losses.encode(out),
            _ => return false,
        }
        true
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, DecodeError> {
        let mut key = Reader(key);
        let record = match key.i16()? {
            OFFSET_KEY => Record::Offset {
                group: key.string()?.into(),
                topic: key.string()?.into(),
                partition: key.i32()?,
                value: value.map(|value| Reader(value).committed()).transpose()?,
            },
            GROUP_KEY => Record::Group {
                group: key.string()?.into(),
                value: value.map(|value| Reader(value).group()).transpose()?,
            },
            CONSUMER_GROUP_KEY => Record::ConsumerGroup {
                group: key.string()?.into(),
                value: value.map(|value| ConsumerGroupRecord::decode(Reader(value))).transpose()?,
            },
            CONSUMER_MEMBER_KEY => Record::ConsumerMember {
                group: key.string()?.into(),
                member: key.string()?.into(),
                value: value.map(|value| ConsumerMember::decode(Reader(value)).map(Box::new)).transpose()?,
            },
            REWIND_KEY => Record::Rewind {
                group: key.string()?.into(),
                value: value.map(|value| Reader(value).rewind()).transpose()?,
            },
            SHARE_GROUP_KEY => Record::ShareGroup {
                group: key.string()?.into(),
                value: value.map(|value| ShareGroupRecord::decode(Reader(value))).transpose()?,
            },
            SHARE_MEMBER_KEY => Record::ShareMember {
                group: key.string()?.into(),
                member: key.string()?.into(),
                value: value.map(|value| ShareMember::decode(Reader(value)).map(Box::new)).transpose()?,
            },
            QUEUE_HEAD_KEY => Record::QueueHead {
                group: key.string()?.into(),
                partition: key.partition()?,
                value: value.map(|value| Head::decode(Reader(value))).transpose()?,
            },
            QUEUE_PAGE_KEY => {
                let (group, partition, [page]) = (key.string()?.into(), key.partition()?, key.array()?);
                let value = value.map(|value| read_page(&mut Reader(value), page)).transpose()?;
                Record::QueuePage { group, partition, page, value }
            }
            LETTER_PAGE_KEY => Record::LetterPage {
                group: key.string()?.into(),
                partition: key.partition()?,
                page: key.letter_page()?,
                value: value.map(|value| read_letters(&mut Reader(value))).transpose()?,
            },
            SINCE_KEY => Record::Since {
                group: key.string()?.into(),
                topic: key.topic_id()?,
                value: value.map(|value| Reader(value).since()).transpose()?,
            },
            LOSSES_KEY => Record::Losses {
                group: key.string()?.into(),
                partition: key.partition()?,
                value: value.map(|value| Losses::decode(Reader(value)).map(Box::new)).transpose()?,
            },
            found => return Err(DecodeError::Version { schema: "the key of a group record", found }),
        };
        if key.0.is_empty() { Ok(record) } else { Err(DecodeError::Damaged("its key is too long")) }
    }
}

fn put_committed(out: &mut Vec<u8>, committed: &Committed) {
    out.put_i16(OFFSET_VALUE_VERSION);
    out.put_i64(committed.offset.0);
    out.put_i32(LeaderEpoch::to_wire(committed.leader_epoch));
    put_compact_string(out, &committed.metadata);
    out.put_i64(committed.at.0);
    let topic_id = (TOPIC_ID_TAG, &committed.topic_id.to_bytes()[..]);
    match committed.expires {
        Some(time) => put_tagged(out, &[topic_id, (EXPIRES_TAG, &time.0.to_be_bytes())]),
        None => put_tagged(out, &[topic_id]),
    }
}

fn put_group(out: &mut Vec<u8>, group: &GroupRecord) {
    out.put_i16(GROUP_VALUE_VERSION);
    put_string(out, &group.protocol_type);
    out.put_i32(group.generation.0);
    put_nullable(out, group.protocol.as_deref());
    put_nullable(out, group.leader.as_deref());
    out.put_i64(group.at.0);
    put_all(out, &group.members, |out, MemberRecord { id, profile, subscription, assignment }| {
        put_string(out, id);
        put_profile(out, profile);
        put_bytes(out, subscription);
        put_bytes(out, assignment);
    });
}

fn put_rewind(out: &mut Vec<u8>, rewind: &RewindRecord) {
    out.put_i16(REWIND_VALUE_VERSION);
    out.put_i32(rewind.emptied.map_or(-1, |generation| generation.0));
    out.put_i64(Timestamp::to_wire(rewind.at));
    put_all(out, &rewind.ids, |out, id| put_string(out, id));
}

pub(crate) fn put_profile(out: &mut Vec<u8>, profile: &Profile) {
    put_nullable(out, profile.instance_id.as_deref());
    put_string(out, &profile.client_id);
    put_string(out, &profile.client_host);
    for timeout in [profile.rebalance_timeout, profile.session_timeout] {
        out.put_i32(timeout.as_millis().try_into().unwrap_or(i32::MAX));
    }
}

impl Reader<'_> {
    fn committed(mut self) -> Result<Committed, DecodeError> {
        self.version("OffsetCommitValue", OFFSET_VALUE_VERSION)?;
        let offset = Offset(self.i64()?);
        let leader_epoch = LeaderEpoch::from_wire(self.i32()?);
        let (metadata, at) = (self.compact_string()?.into(), Timestamp(self.i64()?));
        let mut tagged = self.tagged()?;
        let expires = tagged.get_mut(&EXPIRES_TAG).map(Reader::i64).transpose()?.map(Timestamp);
        let topic_id = tagged.get(&TOPIC_ID_TAG).and_then(|field| TopicId::from_slice(field.0));
        let topic_id = topic_id.ok_or(DecodeError::Damaged("an offset has no topic id"))?;
        Ok(Committed { offset, leader_epoch, metadata, at, topic_id, expires })
    }

    fn since(mut self) -> Result<Timestamp, DecodeError> {
        self.version("the time of a first read", SINCE_VALUE_VERSION)?;
        self.i64().map(Timestamp)
    }

    fn group(mut self) -> Result<GroupRecord, DecodeError> {
        self.version("GroupMetadataValue", GROUP_VALUE_VERSION)?;
        let group = GroupRecord {
            protocol_type: self.string()?.into(),
            generation: Generation(self.i32()?),
            protocol: self.nullable()?.map(String::from),
            leader: self.nullable()?.map(String::from),
            at: Timestamp(self.i64()?),
            members: self.all(Self::member)?,
        };
        let (mut ids, mut instances) = (BTreeSet::new(), BTreeSet::new());
        for MemberRecord { id, profile, .. } in &group.members {
            if !ids.insert(id) || profile.instance_id.as_ref().is_some_and(|id| !instances.insert(id)) {
                return Err(DecodeError::Damaged("a group lists a member twice"));
            }
        }
        let led = group.protocol.is_some() && group.leader.as_ref().is_some_and(|id| ids.contains(id));
        if !led && !ids.is_empty() {
            return Err(DecodeError::Damaged("a group has members but no leader or protocol"));
        }
        Ok(group)
    }

    fn rewind(mut self) -> Result<RewindRecord, DecodeError> {
        self.version("a rewind", REWIND_VALUE_VERSION)?;
        let (emptied, at) =
            (Some(Generation(self.i32()?)).filter(|it| it.0 >= 0), Timestamp::from_wire(self.i64()?));
        Ok(RewindRecord { emptied, at, ids: self.all(|it| it.string().map(String::from))? })
    }

    fn member(&mut self) -> Result<MemberRecord, DecodeError> {
        let (id, profile) = (self.string()?.into(), self.profile()?);
        Ok(MemberRecord { id, profile, subscription: self.bytes()?, assignment: self.bytes()? })
    }

    pub(crate) fn profile(&mut self) -> Result<Profile, DecodeError> {
        Ok(Profile {
            instance_id: self.nullable()?.map(String::from),
            client_id: self.string()?.into(),
            client_host: self.string()?.into(),
            rebalance_timeout: Duration::from_millis(self.unsigned()?.into()),
            session_timeout: Duration::from_millis(self.unsigned()?.into()),
        })
    }
}
