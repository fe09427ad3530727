//! A share group's records, and the snapshots that leaders and coordinators send each other.

use bytes::BufMut;
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use super::{
    DeliveryState, Head, MAX_OFFSET, PAGES, Pending, Progress, ShareGroupRecord, ShareMember, Snapshot,
    Trace, page_of,
};
use crate::DecodeError::{self, Damaged};
use crate::codec::put_profile;
use crate::dead_letters::PAGE_OFFSETS;
use crate::fields::{Reader, put_all, put_nullable, put_string};
use crate::queue::{Cause, Holder};
use crate::{Letter, Missed, Place, Run, Status};

const VERSION: i16 = 0;
/// It adds at the end: to a head its trace, to a snapshot that and the letters, and to a member its filters. What has
/// none of them is written as version 0.
const EXTENDED: i16 = 1;
const SUSPECT: u8 = 0x80;
const CAUSES: [Cause; 3] = [Cause::Rejected, Cause::Exhausted, Cause::Expired];
const STATUSES: [Status; 4] = [Status::Waiting, Status::Resent, Status::Discarded, Status::Gone];

impl ShareGroupRecord {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(VERSION);
        out.put_i32(self.epoch);
        out.put_i64(self.at.0);
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Self, DecodeError> {
        value.version("a share group", VERSION)?;
        Ok(Self { epoch: value.i32()?, at: Timestamp(value.i64()?) })
    }
}

impl ShareMember {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(if self.filters.is_empty() { VERSION } else { EXTENDED });
        out.put_i32(self.epoch);
        out.put_i32(self.previous_epoch);
        put_profile(out, &self.profile);
        put_nullable(out, self.rack.as_deref());
        put_all(out, &self.topics, |out, name| put_string(out, name));
        put_all(out, &self.assigned, |out, (id, partitions)| {
            out.put_slice(&id.to_bytes());
            out.put_i32(*partitions);
        });
        if !self.filters.is_empty() {
            put_all(out, &self.filters, |out, (topic, filter)| {
                put_string(out, topic);
                put_string(out, filter);
            });
        }
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Self, DecodeError> {
        let has_filters = value.is_extended("a share group's member")?;
        Ok(Self {
            epoch: value.i32()?,
            previous_epoch: value.i32()?,
            profile: value.profile()?,
            rack: value.nullable()?.map(String::from),
            topics: value.all(|it| it.string().map(String::from))?,
            assigned: value.all(|it| Ok((it.topic_id()?, it.i32()?)))?,
            filters: match has_filters {
                true => value.all(|it| Ok((it.string()?.into(), it.string()?.into())))?,
                false => Default::default(),
            },
        })
    }
}

impl Head {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let is_traced = self.progress.trace != Trace::default();
        out.put_i16(if is_traced { EXTENDED } else { VERSION });
        out.put_u64(self.owner);
        out.put_i32(self.leader_epoch.0);
        out.put_u64(self.sequence);
        put_progress(out, &self.progress);
        out.put_i32(self.partitions);
        out.put_i64(self.at.0);
        if is_traced {
            put_trace(out, &self.progress.trace);
        }
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Self, DecodeError> {
        let is_traced = value.is_extended("a queue's head")?;
        let (owner, leader_epoch) = (value.u64()?, LeaderEpoch(value.i32()?));
        let (sequence, mut progress) = (value.u64()?, value.progress()?);
        let (partitions, at) = (value.i32()?, Timestamp(value.i64()?));
        if is_traced {
            progress.trace = value.trace()?;
        }
        Ok(Self { owner, leader_epoch, sequence, progress, partitions, at })
    }
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        let (mut out, is_traced) =
            (Vec::new(), self.progress.trace != Trace::default() || !self.letters.is_empty());
        out.put_i16(if is_traced { EXTENDED } else { VERSION });
        out.put_u64(self.sequence);
        put_progress(&mut out, &self.progress);
        put_all(&mut out, &self.pages, |out, (page, pending)| {
            out.put_u8(*page);
            put_page(out, pending);
        });
        if is_traced {
            put_trace(&mut out, &self.progress.trace);
            put_all(&mut out, &self.letters, |out, (page, runs)| {
                out.put_i64(page.0);
                put_letters(out, runs);
            });
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut value = Reader(bytes);
        let is_traced = value.is_extended("a queue's snapshot")?;
        let (sequence, progress) = (value.u64()?, value.progress()?);
        let pages = value.all(|it| {
            let [page] = it.array()?;
            Ok((page, read_page(it, page)?))
        })?;
        let mut snapshot = Self { sequence, progress, pages, letters: Vec::new() };
        if is_traced {
            snapshot.progress.trace = value.trace()?;
            snapshot.letters = value.all(|it| Ok((it.letter_page()?, read_letters(it)?)))?;
        }
        Ok(snapshot)
    }
}

fn put_trace(out: &mut Vec<u8>, trace: &Trace) {
    trace.missed.encode(out);
    out.put_i64(trace.expired_to.0);
    out.put_i64(trace.unreadable_to.0);
    out.put_i64(Offset::to_wire(trace.replayed_from));
}

pub(crate) fn put_letters(out: &mut Vec<u8>, runs: &[Run]) {
    fn code<T: PartialEq>(all: &[T], one: T) -> u8 {
        all.iter().position(|it| *it == one).expect("each has a code") as u8
    }
    out.put_i16(VERSION);
    put_all(out, runs, |out, &Run { start, count, letter }| {
        out.put_u16(start);
        out.put_u16(count);
        out.put_u32(letter.at_seconds);
        let written = letter.place.map_or(0, |place| 1 + u8::from(place.has_copy));
        out.put_slice(&[
            code(&STATUSES, letter.status),
            code(&CAUSES, letter.cause),
            letter.deliveries,
            written,
        ]);
        if let Some(place) = letter.place {
            out.put_u16(place.topic_tag);
            out.put_i32(place.partition);
            out.put_i64(place.offset.0);
        }
    });
}

pub(crate) fn read_letters(value: &mut Reader) -> Result<Vec<Run>, DecodeError> {
    value.version("a page of dead letters", VERSION)?;
    let runs: Vec<Run> = value.all(|it| {
        let (start, count) = (u16::from_be_bytes(it.array()?), u16::from_be_bytes(it.array()?));
        let (at_seconds, [status, cause, deliveries, written]) =
            (u32::from_be_bytes(it.array()?), it.array()?);
        let known =
            STATUSES.get(usize::from(status)).zip(CAUSES.get(usize::from(cause))).filter(|_| written <= 2);
        let (&status, &cause) = known.ok_or(Damaged("a dead letter is in an unknown state"))?;
        let place = match written {
            0 => None,
            _ => Some(Place {
                topic_tag: u16::from_be_bytes(it.array()?),
                partition: it.i32()?,
                offset: it.offset()?,
                has_copy: written == 2,
            }),
        };
        Ok(Run { start, count, letter: Letter { status, cause, deliveries, at_seconds, place } })
    })?;
    let belongs = |it: &Run| it.count > 0 && i64::from(it.start) + i64::from(it.count) <= PAGE_OFFSETS;
    let is_sound = runs.iter().all(belongs) && runs.is_sorted_by(|a, b| a.end() <= b.start);
    if is_sound { Ok(runs) } else { Err(Damaged("a page of dead letters lists offsets out of place")) }
}

fn put_progress(out: &mut Vec<u8>, progress: &Progress) {
    out.put_i64(progress.frontier.0);
    [progress.retried, progress.dead_lettered, progress.dropped]
        .into_iter()
        .for_each(|count| out.put_u64(count));
}

pub(crate) fn put_page(out: &mut Vec<u8>, pending: &[Pending]) {
    out.put_i16(VERSION);
    put_all(out, pending, |out, it| {
        out.put_i64(it.first.0);
        out.put_u16(it.count);
        out.put_u8(it.deliveries);
        let (kind, until) = match it.state {
            DeliveryState::Available => (0, None),
            DeliveryState::Locked => (1, None),
            DeliveryState::WaitingUntil(until) => (2, Some(until)),
            DeliveryState::Dead(Cause::Rejected) => (3, None),
            DeliveryState::Dead(Cause::Exhausted) => (4, None),
            DeliveryState::Dead(Cause::Expired) => (5, None),
            DeliveryState::Invisible { until, is_postponed, .. } => (6 + u8::from(is_postponed), Some(until)),
        };
        out.put_u8(if it.is_suspect { kind | SUSPECT } else { kind });
        until.inspect(|until| out.put_i64(until.0));
        if let DeliveryState::Invisible { holder, .. } = it.state {
            out.put_u64(holder.0);
        }
    });
}

pub(crate) fn read_page(value: &mut Reader, page: u8) -> Result<Vec<Pending>, DecodeError> {
    value.version("a queue's page", VERSION)?;
    let ranges: Vec<Pending> = value.all(|it| {
        let (first, count, [deliveries, kind]) = (it.offset()?, u16::from_be_bytes(it.array()?), it.array()?);
        let state = match kind & !SUSPECT {
            0 => DeliveryState::Available,
            1 => DeliveryState::Locked,
            2 => DeliveryState::WaitingUntil(Timestamp(it.i64()?)),
            3 => DeliveryState::Dead(Cause::Rejected),
            4 => DeliveryState::Dead(Cause::Exhausted),
            5 => DeliveryState::Dead(Cause::Expired),
            code @ (6 | 7) => DeliveryState::Invisible {
                until: Timestamp(it.i64()?),
                holder: Holder(it.u64()?),
                is_postponed: code == 7,
            },
            _ => return Err(Damaged("a record is in an unknown state")),
        };
        Ok(Pending { first, count, deliveries, is_suspect: kind & SUSPECT != 0, state })
    })?;
    let end = |it: &Pending| it.first + i64::from(it.count);
    let belongs = |it: &Pending| it.count > 0 && page_of(it.first) == page && page_of(end(it) + -1) == page;
    let is_sound =
        page < PAGES && ranges.iter().all(belongs) && ranges.is_sorted_by(|a, b| end(a) <= b.first);
    if is_sound { Ok(ranges) } else { Err(Damaged("a queue's page lists offsets out of place")) }
}

impl Reader<'_> {
    fn is_extended(&mut self, schema: &'static str) -> Result<bool, DecodeError> {
        match self.i16()? {
            found @ (VERSION | EXTENDED) => Ok(found == EXTENDED),
            found => Err(DecodeError::Version { schema, found }),
        }
    }

    fn trace(&mut self) -> Result<Trace, DecodeError> {
        let (missed, expired_to, unreadable_to) = (Missed::decode(self)?, self.offset()?, self.offset()?);
        Ok(Trace { missed, expired_to, unreadable_to, replayed_from: Offset::from_wire(self.i64()?) })
    }

    pub(crate) fn letter_page(&mut self) -> Result<Offset, DecodeError> {
        Some(self.offset()?)
            .filter(|it| it.0 % PAGE_OFFSETS == 0)
            .ok_or(Damaged("no page begins at that offset"))
    }

    fn offset(&mut self) -> Result<Offset, DecodeError> {
        Some(self.i64()?)
            .filter(|it| (0..=MAX_OFFSET).contains(it))
            .map(Offset)
            .ok_or(Damaged("an offset is out of range"))
    }

    fn progress(&mut self) -> Result<Progress, DecodeError> {
        Ok(Progress {
            frontier: self.offset()?,
            retried: self.u64()?,
            dead_lettered: self.u64()?,
            dropped: self.u64()?,
            trace: Trace::default(),
        })
    }
}
