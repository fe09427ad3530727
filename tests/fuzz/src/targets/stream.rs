//! The replication stream's frames in either direction, and the calls on a log that they lead to.

use std::io;

use bytes::{BufMut, BytesMut};
use prost::Message;
use tailrace_log::{AppendTime, Log};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};
use tailrace_wire::peer::take_message;

use self::messages::halt::Reason;
use self::messages::{
    Ack, Append, Corrupt, Diverged, Follow, FollowerFrame, Halt, LeaderFrame, Restart, Term,
};
use crate::samples::{self, NOW};
use crate::{Target, seal};

mod messages {
    include!(concat!(env!("OUT_DIR"), "/tailrace.stream.v1.rs"));
}

/// An empty element of two bytes decodes to about a hundred, in a vector that doubles.
pub const TARGET: Target =
    Target { name: "stream", run, seeds, max_heap_bytes: |input| (8 << 20) + 256 * input };

const EPOCH: LeaderEpoch = LeaderEpoch(5);
const TO_FOLLOWER: u8 = 0;
const TO_LEADER: u8 = 1;

/// The first byte chooses the direction.
fn run(input: &[u8]) -> bool {
    let Some((direction, frames)) = input.split_first() else { return false };
    let (mut received, disk) = (BytesMut::from(frames), samples::blank_disk());
    let heard = match direction & 1 {
        TO_FOLLOWER => {
            let mut log = samples::open(&disk).expect("a blank disk holds an empty log");
            let heard = follow(&mut received, &mut log);
            samples::exercise(&mut log);
            heard
        }
        _ => lead(&mut received, &samples::history(&disk)),
    };
    heard.is_ok() && received.is_empty()
}

fn follow(received: &mut BytesMut, log: &mut Log) -> io::Result<()> {
    while let Some(frame) = take_message(received, |encoded| LeaderFrame::decode(encoded))? {
        for append in frame.appends {
            if append.batch_bytes as usize > received.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut batches = received.split_to(append.batch_bytes as usize);
            seal::batches(&mut batches);
            let entry = |it: &messages::AppendTime| AppendTime {
                offset: Offset(it.offset),
                time: Timestamp(it.append_time_ms),
            };
            let append_times: Vec<_> = append.append_times.iter().map(entry).collect();
            let appended = match append.batch_epoch.map(LeaderEpoch).filter(|epoch| *epoch <= EPOCH) {
                Some(epoch) => log.append_of_epoch(&batches, &append_times, epoch, NOW),
                None => log.append_replicated(&batches, &append_times, EPOCH, NOW),
            };
            appended.map_err(io::Error::other)?;
            log.set_high_watermark(log.high_watermark().max(Offset(append.high_watermark)));
            log.advance_start(Offset(append.log_start));
        }
        for reason in frame.halts.into_iter().filter_map(|halt| halt.reason) {
            match reason {
                Reason::Diverged(Diverged { epoch, end_offset }) => {
                    log.truncate(log.end_of_epoch(LeaderEpoch(epoch)).1.min(Offset(end_offset)))?;
                }
                Reason::Restart(restart) => {
                    let mut state = restart.state.to_vec();
                    seal::trailer(&mut state);
                    log.restart_at(Offset(restart.offset), &state)?;
                }
                Reason::CatchingUp(_) => {}
            }
        }
    }
    Ok(())
}

fn lead(received: &mut BytesMut, log: &Log) -> io::Result<()> {
    while let Some(frame) = take_message(received, |encoded| FollowerFrame::decode(encoded))? {
        for follow in frame.follows {
            follow.last_epoch.map(|epoch| log.end_of_epoch(LeaderEpoch(epoch)));
            let from = Offset(follow.end_offset);
            samples::read(log, from, frame.credit as usize)?.map(|(_, next)| log.append_times(from, next));
        }
        for corrupt in frame.corrupt {
            log.scrub(Offset(corrupt.offset), 0).map(|job| job.run()).transpose()?;
        }
    }
    Ok(())
}

fn framed(message: &impl Message) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());
    frame
}

const TERM: Option<Term> =
    Some(Term { topic_high: 1, topic_low: 2, index: 3, leader_epoch: EPOCH.0, attempt: 1 });

fn halt(reason: Reason) -> Vec<u8> {
    framed(&LeaderFrame { appends: Vec::new(), halts: vec![Halt { term: TERM, reason: Some(reason) }] })
}

fn appends(log: &Log, mut from: Offset) -> Vec<u8> {
    let mut frames = Vec::new();
    while let Some((batches, next)) = samples::read(log, from, 200).expect("the sample is valid") {
        let entry = |it: AppendTime| messages::AppendTime { offset: it.offset.0, append_time_ms: it.time.0 };
        let append = Append {
            term: TERM,
            high_watermark: from.0,
            log_start: log.start().0,
            batch_bytes: batches.len() as u32,
            append_times: log.append_times(from, next).into_iter().map(entry).collect(),
            batch_epoch: log.epoch_at(from).filter(|it| Some(*it) == log.epoch_at(next + -1)).map(|it| it.0),
        };
        frames.extend(framed(&LeaderFrame { appends: vec![append], halts: Vec::new() }));
        frames.extend(batches);
        from = next;
    }
    frames
}

fn seeds() -> Vec<Vec<u8>> {
    let mut log = samples::history(&samples::blank_disk());
    let diverged = halt(Reason::Diverged(Diverged { epoch: 1, end_offset: 9 }));
    let whole = [&[TO_FOLLOWER][..], &appends(&log, Offset(0)), &diverged].concat();

    log.advance_start(Offset(6));
    let (start, state) = log.start_state().run().expect("the sample is valid");
    let restart = halt(Reason::Restart(Restart { offset: start.0, state: state.into() }));
    let refill = [&[TO_FOLLOWER][..], &restart, &appends(&log, start)].concat();

    let statement = FollowerFrame {
        follows: vec![Follow {
            term: TERM,
            last_epoch: Some(0),
            end_offset: 4,
            restarted: true,
            tombstone_horizon: 1,
        }],
        acks: vec![Ack { term: TERM, end_offset: 4, log_start: 1, has_readers: true, is_crowded: true }],
        credit: 1000,
        declines: TERM.into_iter().collect(),
        metadata_version: 9,
        corrupt: vec![Corrupt { term: TERM, offset: 2 }],
        lacks_room: true,
    };
    vec![whole, refill, [&[TO_LEADER][..], &framed(&statement)].concat()]
}
