//! An engine on a log in memory, with limits so small that a few records make deep trees and many runs.

mod headers;
mod messages;
mod model;
mod scenarios;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tailrace_log::batch::{self, CheckedBatch, Item, Marker, Outcome};
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};

use crate::{
    CANCEL, DELIVER_AT, Engine, Forwarded, Limits, Position, Round, Store, Summary, Target, TargetRules,
};

const ORDERS: TopicId = TopicId(1);
const SEGMENT_BYTES: u64 = 8 << 10;
const TINY: Limits = Limits {
    recent_entries: 16,
    node_entries: 3,
    cached_node_bytes: 1500,
    holds: 12,
    step_entries: 7,
    step_bytes: 2000,
    flight_records: 9,
    flight_bytes: 1000,
    passed_over: 50,
    tail_bytes: 20_000,
    tail_pages: 200,
    tail_searches: 20,
};

#[derive(Default)]
struct Log {
    start: usize,
    pages: Vec<Option<Bytes>>,
    reads: usize,
    /// Appends and reads fail once so many more have succeeded.
    fails_after: Option<usize>,
}

#[derive(Clone, Default)]
struct MemoryStore(Arc<Mutex<Log>>);

impl Log {
    fn attempt(&mut self) -> io::Result<()> {
        let Some(left) = &mut self.fails_after else { return Ok(()) };
        *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has failed"))?;
        Ok(())
    }
}

impl Store for MemoryStore {
    fn range(&self) -> Range<Offset> {
        let log = self.0.lock();
        Offset(log.start as i64)..Offset(log.pages.len() as i64)
    }

    fn append(&mut self, page: &[u8]) -> io::Result<Offset> {
        let log = &mut *self.0.lock();
        log.attempt()?;
        log.pages.push(Some(Bytes::copy_from_slice(page)));
        Ok(Offset(log.pages.len() as i64 - 1))
    }

    fn read(&mut self, offset: Offset) -> io::Result<Option<Bytes>> {
        let log = &mut *self.0.lock();
        log.attempt()?;
        assert!(offset.0 as usize >= log.start, "page {offset} was given up, and is still needed");
        log.reads += 1;
        Ok(log.pages.get(offset.0 as usize).cloned().flatten())
    }

    /// It declines for some pages, and has a wrong bit in others.
    fn read_part(&mut self, offset: Offset, part: Range<usize>, out: &mut Vec<u8>) -> bool {
        let page = self.0.lock().pages.get(offset.0 as usize).cloned().flatten().filter(|_| offset.0 % 4 > 0);
        *out = page.and_then(|page| Some(page.get(part)?.to_vec())).unwrap_or_default();
        out.iter_mut().rev().nth(37).filter(|_| offset.0 % 4 == 1).into_iter().for_each(|byte| *byte ^= 1);
        !out.is_empty()
    }

    fn segments(&self) -> Vec<(Offset, u64)> {
        let (log, mut segments) = (self.0.lock(), Vec::<(Offset, u64)>::new());
        for (offset, page) in log.pages.iter().enumerate() {
            if segments.last().is_none_or(|(_, bytes)| *bytes >= SEGMENT_BYTES) {
                if offset <= log.start {
                    segments.clear();
                }
                segments.push((Offset(offset as i64), 0));
            }
            segments.last_mut().unwrap().1 += page.as_ref().map_or(0, |page| page.len() as u64);
        }
        segments
    }

    fn room_bytes(&self) -> u64 {
        u64::MAX
    }
}

/// An engine between its schedule topics and their targets, as a broker runs it.
struct Rig {
    store: MemoryStore,
    engine: Engine,
    now: i64,
    /// Where each partition of each schedule topic ends.
    ends: BTreeMap<(TopicId, i32), Offset>,
    target: Target,
    /// The number of each schedule's last batch in each of the target's partitions.
    numbers: BTreeMap<(ProducerId, i32), (i16, i32)>,
    /// Partitions and values.
    delivered: Vec<(i32, String)>,
}

fn record(key: Option<&str>, value: &str, headers: &[(&str, &str)]) -> CheckedBatch {
    let headers: Vec<_> =
        headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
    batch::build_with_headers([(key.map(str::as_bytes), Some(value.as_bytes()), &headers[..])], Timestamp(0))
}

fn timer(key: &str, value: &str, due: i64) -> CheckedBatch {
    record(Some(key).filter(|key| !key.is_empty()), value, &[(DELIVER_AT, &due.to_string())])
}

fn cancel(key: &str) -> CheckedBatch {
    record(Some(key), "", &[(CANCEL, "")])
}

fn marker(producer: i64, committed: bool) -> CheckedBatch {
    let outcome = Outcome { committed, coordinator_epoch: 0 };
    Marker { producer: ProducerId(producer), producer_epoch: 0, outcome, decided: Timestamp(0) }.to_batch()
}

fn by(producer: i64, batch: CheckedBatch) -> CheckedBatch {
    batch.in_transaction(ProducerId(producer), 0)
}

impl Rig {
    fn new(partitions: usize) -> Rig {
        let store = MemoryStore::default();
        let engine = Engine::load(Box::new(store.clone()), TINY, 0, false).unwrap();
        let rules = TargetRules { max_batch_bytes: 1 << 20, needs_keys: false };
        let (target, (ends, numbers, delivered)) =
            (Target { id: TopicId(9), is_writable: vec![true; partitions], rules }, Default::default());
        Rig { store, engine, now: 1000, ends, target, numbers, delivered }
    }

    fn reload(&mut self, rebuild: bool) {
        let random = self.store.range().end.0 as u64;
        self.engine = Engine::load(Box::new(self.store.clone()), TINY, random, rebuild).unwrap();
    }

    fn write(&mut self, partition: i32, batch: CheckedBatch) {
        self.write_all(ORDERS, partition, &[batch]);
    }

    /// A failure of the store ends with a new leader, to which the rest is forwarded.
    fn write_all(&mut self, id: TopicId, partition: i32, batches: &[CheckedBatch]) {
        let (end, epoch) = (self.ends.entry((id, partition)).or_default(), LeaderEpoch(0));
        let mut stored = Vec::new();
        for batch in batches {
            stored.extend(batch.to_vec_at(*end, epoch));
            *end = *end + batch.record_count() as i64;
        }
        let end = *end;
        while self.engine.position(id, partition).is_none_or(|position| position.offset < end) {
            let expected = self.engine.position(id, partition);
            let from = expected.map_or(Offset(0), |position| position.offset);
            let from = Position { offset: from, epoch };
            let parts = &mut vec![Forwarded { partition, expected, from, batches: stored.clone().into() }];
            let mut outcome = Ok(());
            while outcome.is_ok() && !parts.is_empty() {
                outcome = self.engine.take_in(id, parts, 500, Timestamp(self.now));
            }
            self.survive(outcome);
        }
    }

    fn survive<T>(&mut self, outcome: Result<T, crate::Error>) -> Option<T> {
        if let Err(error) = &outcome {
            assert!(self.store.0.lock().fails_after.take().is_some(), "{error}");
        }
        if !self.engine.is_sound() {
            self.reload(false);
        }
        outcome.ok()
    }

    fn round(&mut self, id: TopicId) -> Option<Round> {
        let round = self.engine.next_round(id, Some(&self.target), Timestamp(self.now));
        self.survive(round)
    }

    /// Writes the flight to the partitions that `reaches` picks, and returns those that refuse it.
    fn send(&mut self, id: TopicId, mut reaches: impl FnMut() -> bool) -> Option<Vec<i32>> {
        let (deliveries, mut returned) = (self.engine.deliveries(id, Timestamp(self.now)), Vec::new());
        for delivery in self.survive(deliveries)?.into_iter().filter(|_| reaches()) {
            let Some(batch) = delivery.batch else { continue };
            let (sender, index) = (batch.sender().unwrap(), delivery.partition.index);
            assert!(batch.size() <= self.target.rules.max_batch_bytes);
            let last = self.numbers.entry((sender.producer, index)).or_default();
            match (sender.epoch, sender.sequence).cmp(last) {
                std::cmp::Ordering::Less => returned.push(index),
                std::cmp::Ordering::Equal => {}
                std::cmp::Ordering::Greater => {
                    *last = (sender.epoch, sender.sequence);
                    let visit = |item: Item| {
                        let Item::Record(record, None) = item else { panic!("{item:?}") };
                        self.delivered
                            .push((index, String::from_utf8(record.value.unwrap().into()).unwrap()));
                    };
                    batch::for_each_item(&batch.to_vec(), visit).unwrap();
                }
            }
        }
        Some(returned)
    }

    /// Delivers all that can go now, and returns the last round.
    fn drain(&mut self, id: TopicId) -> Round {
        loop {
            match self.round(id) {
                Some(Round { flight_bytes: Some(_), .. }) => {
                    let Some(returned) = self.send(id, || true) else { continue };
                    let landed = self.engine.land(id, returned);
                    self.survive(landed);
                }
                Some(round) if round.next.is_none_or(|due| due.0 > self.now) => return round,
                _ => {}
            }
        }
    }

    /// The values that are delivered once the clock shows this time.
    fn at(&mut self, now: i64) -> Vec<String> {
        self.now = now;
        self.drain(ORDERS);
        self.delivered.drain(..).map(|(_, value)| value).collect()
    }

    /// Up to so many steps.
    fn maintain(&mut self, steps: usize) {
        let reclaimed = self.engine.reclaim(Timestamp(self.now));
        self.survive(reclaimed);
        for _ in 0..steps {
            let worked = self.engine.maintain();
            if self.survive(worked) == Some(false) {
                break;
            }
        }
        let log = &mut *self.store.0.lock();
        log.start = log.start.max(self.engine.first_needed().0 as usize);
    }

    fn summary(&mut self) -> Summary {
        self.engine.summary(ORDERS, Timestamp(self.now)).unwrap()
    }

    fn log_bytes(&self) -> u64 {
        self.store.segments().iter().map(|(_, bytes)| bytes).sum()
    }
}
