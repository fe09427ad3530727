//! Produce (key 0), request and reply. Version 9 is flexible, 10 adds leader hints (KIP-951), and
//! 13 names topics by id.

use std::ops::RangeInclusive;

use bytes::Bytes;
use tailrace_types::TopicId;

use crate::reader::Reader;
use crate::writer::Writer;
use crate::{LeaderHint, SendBuffer, TopicRef, WireError, lossy};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;

/// Keeps a decoded request and its reply to a few megabytes, however small its parts are.
pub const MAX_PARTITIONS: usize = 100_000;

/// A message may quote a client, once for every partition.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// Points into the frame, and may not be UTF-8.
    pub transactional_id: Option<Bytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// In the request's order. A partition may appear more than once.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub topic: TopicRef,
    pub index: i32,
    /// Points into the frame. Null reads as empty.
    pub records: Bytes,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub topic: TopicRef,
    pub index: i32,
    pub error: i16,
    pub message: Option<String>,
    /// The place in its batch of the record that the error is about.
    pub bad_record: Option<i32>,
    pub base_offset: i64,
    pub append_time: i64,
    pub log_start: i64,
    pub leader: Option<LeaderHint>,
}

pub fn decode(body: Bytes, version: i16) -> Result<Request, WireError> {
    if !VERSIONS.contains(&version) {
        return Err(WireError::UnsupportedVersion(version));
    }
    let mut reader = Reader::new(&body, version >= 9);
    let transactional_id = reader.string()?.map(|id| body.slice_ref(id));
    let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
    let mut parts = Vec::new();
    for topics_after in (0..reader.count(MAX_PARTITIONS)?).rev() {
        let topic = read_topic(&mut reader, version)?;
        let partitions = reader.count(MAX_PARTITIONS - parts.len())?;
        parts.reserve(partitions + topics_after);
        for _ in 0..partitions {
            let index = reader.i32()?;
            let records = body.slice_ref(reader.bytes()?.unwrap_or_default());
            reader.skip_tags()?;
            parts.push(Part { topic: topic.clone(), index, records });
        }
        reader.skip_tags()?;
    }
    reader.skip_tags()?;
    Ok(Request { transactional_id, acks, timeout_ms, parts })
}

fn read_topic(reader: &mut Reader<'_>, version: i16) -> Result<TopicRef, WireError> {
    if version >= 13 {
        return Ok(TopicRef::Id(TopicId(u128::from_be_bytes(reader.fixed()?))));
    }
    match reader.string()? {
        Some(name) => Ok(TopicRef::Name((*lossy(name)).into())),
        None => Err(WireError::Malformed("a topic's name is null".into())),
    }
}

/// Appends a whole reply. Consecutive outcomes of one topic are grouped under it.
pub fn encode(
    out: &mut SendBuffer,
    correlation_id: i32,
    version: i16,
    throttle_ms: i32,
    outcomes: &[Outcome],
) {
    let flexible = version >= 9;
    let frame = out.begin_reply(correlation_id, flexible);
    let mut writer = Writer { out, flexible };
    let topics = outcomes.chunk_by(|a, b| a.topic == b.topic);
    writer.length(topics.clone().count());
    for partitions in topics {
        writer.topic(&partitions[0].topic, version >= 13);
        writer.length(partitions.len());
        partitions.iter().for_each(|outcome| write_partition(&mut writer, version, outcome));
        writer.tags(0);
    }
    writer.i32(throttle_ms);
    writer.node_endpoints(outcomes.iter().filter_map(|outcome| hint(outcome, version)));
    out.end_reply(frame, Ok(())).expect("the limits on a request and on messages keep a reply below 2 GiB");
}

fn hint(outcome: &Outcome, version: i16) -> Option<&LeaderHint> {
    outcome.leader.as_ref().filter(|_| version >= 10)
}

fn write_partition(writer: &mut Writer<'_>, version: i16, outcome: &Outcome) {
    writer.i32(outcome.index);
    writer.i16(outcome.error);
    writer.i64(outcome.base_offset);
    writer.i64(outcome.append_time);
    if version >= 5 {
        writer.i64(outcome.log_start);
    }
    if version >= 8 {
        let message =
            outcome.message.as_deref().map(|text| &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        writer.length(outcome.bad_record.is_some().into());
        if let Some(index) = outcome.bad_record {
            writer.i32(index);
            writer.string(message);
            writer.tags(0);
        }
        writer.string(message);
    }
    let leader = hint(outcome, version);
    writer.tags(leader.is_some().into());
    if let Some(leader) = leader {
        writer.current_leader(0, leader);
    }
}
