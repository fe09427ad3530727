//! The calls of share groups that are written by hand: ShareFetch (key 78), ShareAcknowledge (79),
//! and the reply to DescribeShareGroupOffsets (90).

use std::io;
use std::ops::RangeInclusive;

use tailrace_types::{BrokerId, LeaderEpoch, PartitionId, TopicId};

use crate::fetch::Records;
use crate::reader::Reader;
use crate::writer::Writer;
use crate::{LeaderHint, SendBuffer, WireError, lossy};

/// Of each of partitions and acknowledgements, in one request.
const MAX_ELEMENTS: usize = 100_000;

/// Either request. A ShareAcknowledge asks for no records.
#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub group: Option<String>,
    pub member: Option<String>,
    pub session_epoch: i32,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub max_records: i32,
    /// `max_records` holds even inside a batch.
    pub is_strict: bool,
    pub renews: bool,
    pub partitions: Vec<(PartitionId, Vec<Acknowledged>)>,
    pub forgotten: Vec<PartitionId>,
}

#[derive(Debug, PartialEq)]
pub struct Acknowledged {
    pub offsets: RangeInclusive<i64>,
    pub types: Vec<u8>,
}

/// A code, and words for people.
#[derive(Clone, Debug, Default)]
pub struct Fault(pub i16, pub Option<String>);

#[derive(Debug, Default)]
pub struct Response {
    pub throttle_ms: i32,
    pub fault: Fault,
    pub lock_ms: i32,
    /// By topic.
    pub outcomes: Vec<(PartitionId, Outcome)>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub fetch: Fault,
    pub acknowledge: Fault,
    pub leader: Option<LeaderHint>,
    pub records: Vec<Records>,
    /// Offsets, with the number of their delivery.
    pub acquired: Vec<(RangeInclusive<i64>, i16)>,
}

pub fn decode(body: &[u8], version: i16, is_fetch: bool) -> Result<Request, WireError> {
    let reader = &mut Reader::new(body, true);
    let mut request = Request {
        group: text(reader)?,
        member: text(reader)?,
        session_epoch: reader.i32()?,
        ..Request::default()
    };
    if is_fetch {
        (request.max_wait_ms, request.min_bytes) = (reader.i32()?, reader.i32()?);
        (request.max_bytes, request.max_records) = (reader.i32()?, reader.i32()?);
        let _batch_size = reader.i32()?;
        request.is_strict = version >= 2 && reader.fixed()? == [1];
    }
    request.renews = version >= 2 && reader.fixed()? != [0];
    let mut room = MAX_ELEMENTS;
    each_partition(reader, |reader, id| {
        let count = reader.count(room)?;
        room -= count;
        request.partitions.push((id, (0..count).map(|_| acknowledged(reader)).collect::<Result<_, _>>()?));
        reader.skip_tags()
    })?;
    if is_fetch {
        each_partition(reader, |_, id| {
            request.forgotten.push(id);
            Ok(())
        })?;
    }
    Ok(request)
}

fn text(reader: &mut Reader) -> Result<Option<String>, WireError> {
    Ok(reader.string()?.map(|bytes| lossy(bytes).into()))
}

fn each_partition(
    reader: &mut Reader,
    mut read_rest: impl FnMut(&mut Reader, PartitionId) -> Result<(), WireError>,
) -> Result<(), WireError> {
    let mut room = MAX_ELEMENTS;
    for _ in 0..reader.count(MAX_ELEMENTS)? {
        let (topic, count) = (TopicId(u128::from_be_bytes(reader.fixed()?)), reader.count(room)?);
        room -= count;
        for _ in 0..count {
            let index = reader.i32()?;
            read_rest(reader, PartitionId { topic, index })?;
        }
        reader.skip_tags()?;
    }
    Ok(())
}

fn acknowledged(reader: &mut Reader) -> Result<Acknowledged, WireError> {
    let offsets = i64::from_be_bytes(reader.fixed()?)..=i64::from_be_bytes(reader.fixed()?);
    let types = reader.bytes()?.unwrap_or_default().into();
    reader.skip_tags().map(|()| Acknowledged { offsets, types })
}

impl Response {
    /// Appends the whole reply. After an error nothing has been added.
    pub fn encode(
        &self,
        out: &mut SendBuffer,
        correlation_id: i32,
        version: i16,
        is_fetch: bool,
    ) -> io::Result<()> {
        let frame = out.begin_reply(correlation_id, true);
        let body = self.write(&mut Writer { out, flexible: true }, version, is_fetch);
        out.end_reply(frame, body)
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16, is_fetch: bool) -> io::Result<()> {
        writer.i32(self.throttle_ms);
        writer.fault(&self.fault);
        if is_fetch || version >= 2 {
            writer.i32(self.lock_ms);
        }
        let same_topic = |a: &(PartitionId, Outcome), b: &(PartitionId, Outcome)| a.0.topic == b.0.topic;
        writer.length(self.outcomes.chunk_by(same_topic).count());
        for partitions in self.outcomes.chunk_by(same_topic) {
            writer.put(&partitions[0].0.topic.to_bytes());
            writer.length(partitions.len());
            for (id, outcome) in partitions {
                writer.i32(id.index);
                outcome.write(writer, is_fetch)?;
            }
            writer.tags(0);
        }
        writer.endpoints(self.outcomes.iter().filter_map(|(_, outcome)| outcome.leader.as_ref()));
        writer.tags(0);
        Ok(())
    }
}

impl Outcome {
    fn write(&self, writer: &mut Writer<'_>, is_fetch: bool) -> io::Result<()> {
        if is_fetch {
            writer.fault(&self.fetch);
        }
        writer.fault(&self.acknowledge);
        writer.i32(BrokerId::to_wire(self.leader.as_ref().map(|leader| leader.id)));
        writer.i32(LeaderEpoch::to_wire(self.leader.as_ref().map(|leader| leader.epoch)));
        writer.tags(0);
        if is_fetch {
            writer.records(&self.records)?;
            writer.length(self.acquired.len());
            for (offsets, delivery) in &self.acquired {
                writer.i64(*offsets.start());
                writer.i64(*offsets.end());
                writer.i16(*delivery);
                writer.tags(0);
            }
        }
        writer.tags(0);
        Ok(())
    }
}

pub struct GroupOffsets {
    pub group: String,
    pub fault: Fault,
    pub topics: Vec<(String, TopicId, Vec<QueueOffset>)>,
}

/// With -1 for what is unknown.
pub struct QueueOffset {
    pub index: i32,
    pub start: i64,
    pub leader_epoch: i32,
    pub lag: i64,
    pub fault: Fault,
}

/// Appends a whole reply to DescribeShareGroupOffsets. Version 1 adds the lag.
pub fn encode_offsets(
    out: &mut SendBuffer,
    correlation_id: i32,
    version: i16,
    groups: &[GroupOffsets],
) -> io::Result<()> {
    let frame = out.begin_reply(correlation_id, true);
    let mut writer = Writer { out, flexible: true };
    writer.i32(0);
    writer.length(groups.len());
    for GroupOffsets { group, fault, topics } in groups {
        writer.string(Some(group));
        writer.length(topics.len());
        for (name, id, partitions) in topics {
            writer.string(Some(name));
            writer.put(&id.to_bytes());
            writer.length(partitions.len());
            for partition in partitions {
                writer.i32(partition.index);
                writer.i64(partition.start);
                writer.i32(partition.leader_epoch);
                if version >= 1 {
                    writer.i64(partition.lag);
                }
                writer.fault(&partition.fault);
                writer.tags(0);
            }
            writer.tags(0);
        }
        writer.fault(fault);
        writer.tags(0);
    }
    writer.tags(0);
    out.end_reply(frame, Ok(()))
}

impl Writer<'_> {
    fn fault(&mut self, Fault(code, message): &Fault) {
        self.i16(*code);
        self.string(message.as_deref());
    }
}
