//! The reply to Fetch (key 1), whose records stay in their files. Version 12 is flexible, 13 names
//! topics by id, and 16 adds leaders' addresses (KIP-951).

use std::io;
use std::ops::RangeInclusive;

use tailrace_host::FileRange;
use tailrace_types::{BrokerId, Offset, ProducerId};

use crate::writer::Writer;
use crate::{LeaderHint, SendBuffer, TopicRef};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub topic: TopicRef,
    pub index: i32,
    pub error: i16,
    pub high_watermark: i64,
    pub last_stable: i64,
    pub log_start: i64,
    /// The last epoch that the reader's log shares with ours, and where it ends.
    pub diverging: Option<(i32, i64)>,
    pub leader: Option<LeaderHint>,
    /// For a `read_committed` consumer: where each aborted transaction among the records begins.
    pub aborted: Option<Vec<(ProducerId, Offset)>>,
    /// The replica that the consumer should read from instead (KIP-392).
    pub nearer: Option<BrokerId>,
    pub records: Option<Records>,
}

#[derive(Clone, Debug)]
pub enum Records {
    Stored(FileRange),
    /// With only some of their records.
    Rebuilt(Vec<u8>),
}

impl Records {
    pub fn bytes(&self) -> usize {
        match self {
            Records::Stored(range) => range.len,
            Records::Rebuilt(batches) => batches.len(),
        }
    }
}

/// Appends a whole reply. Consecutive outcomes of one topic are grouped under it. After an error
/// nothing has been added.
pub fn encode(
    out: &mut SendBuffer,
    correlation_id: i32,
    version: i16,
    throttle_ms: i32,
    error: i16,
    session_id: i32,
    outcomes: Vec<Outcome>,
) -> io::Result<()> {
    let flexible = version >= 12;
    let frame = out.begin_reply(correlation_id, flexible);
    let mut writer = Writer { out, flexible };
    writer.i32(throttle_ms);
    let body = write_body(&mut writer, version, error, session_id, &outcomes);
    out.end_reply(frame, body)
}

fn write_body(
    writer: &mut Writer<'_>,
    version: i16,
    error: i16,
    session_id: i32,
    outcomes: &[Outcome],
) -> io::Result<()> {
    if version >= 7 {
        writer.i16(error);
        writer.i32(session_id);
    }
    let same_topic = |a: &Outcome, b: &Outcome| a.topic == b.topic;
    writer.length(outcomes.chunk_by(same_topic).count());
    for partitions in outcomes.chunk_by(same_topic) {
        writer.topic(&partitions[0].topic, version >= 13);
        writer.length(partitions.len());
        for outcome in partitions {
            write_partition(writer, version, outcome)?;
        }
        writer.tags(0);
    }
    writer.node_endpoints(
        outcomes.iter().filter_map(|outcome| outcome.leader.as_ref().filter(|_| version >= 16)),
    );
    Ok(())
}

fn write_partition(writer: &mut Writer<'_>, version: i16, outcome: &Outcome) -> io::Result<()> {
    writer.i32(outcome.index);
    writer.i16(outcome.error);
    writer.i64(outcome.high_watermark);
    writer.i64(outcome.last_stable);
    if version >= 5 {
        writer.i64(outcome.log_start);
    }
    match &outcome.aborted {
        Some(aborted) => writer.length(aborted.len()),
        None => writer.null_array(),
    }
    for (producer, first) in outcome.aborted.iter().flatten() {
        writer.i64(producer.0);
        writer.i64(first.0);
        writer.tags(0);
    }
    if version >= 11 {
        writer.i32(BrokerId::to_wire(outcome.nearer));
    }
    writer.records(outcome.records.as_slice())?;
    if version >= 12 {
        writer.tags(usize::from(outcome.diverging.is_some()) + usize::from(outcome.leader.is_some()));
        if let Some((epoch, end)) = outcome.diverging {
            writer.tagged(0, |writer| {
                writer.i32(epoch);
                writer.i64(end);
                writer.tags(0);
            });
        }
        if let Some(leader) = &outcome.leader {
            writer.current_leader(1, leader);
        }
    }
    Ok(())
}
