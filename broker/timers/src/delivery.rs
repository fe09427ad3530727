//! How due records reach their target exactly once: in a [`Flight`].
//!
//! A flight is committed to the engine's log before it is sent, and a new leader sends it again. Its batches carry a
//! number that rises with each flight, by which a target's partition knows a repeat.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tailrace_log::batch::{Builder, CheckedBatch};
use tailrace_types::{PartitionId, ProducerId, Timestamp, TopicId};

use crate::engine::{Engine, Limits};
use crate::entry::{Entry, NEVER, Turn};
use crate::event::{Change, Event};
use crate::headers::{Refusal, TargetRules};
use crate::item::Contents;
use crate::pages::{Error, Pages};
use crate::schedule::Schedule;

/// A flight's number is a producer's epoch and, in these bits, its sequence.
const SEQUENCE_BITS: u32 = 31;

pub struct Target {
    pub id: TopicId,
    /// For each partition, whether it takes writes now.
    pub is_writable: Vec<bool>,
    pub rules: TargetRules,
}

#[derive(Serialize, Deserialize)]
pub struct Flight {
    target: TopicId,
    sequence: u64,
    began: Timestamp,
    /// By the target's partition.
    pub batches: BTreeMap<i32, Vec<Entry>>,
}

impl Flight {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.batches.values().flatten()
    }
}

/// Why due records wait.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("an open transaction may cancel them, or has earlier records of their keys")]
    Transaction,
    #[error("the target's partition {0} has no leader, or too few replicas in sync")]
    Unwritable(usize),
    #[error("the target would refuse a record: {0}")]
    Refused(Refusal),
}

#[derive(Debug, Default, PartialEq)]
pub struct Round {
    /// The size of the flight, if there is one.
    pub flight_bytes: Option<usize>,
    /// More records were due than a flight takes.
    pub is_full: bool,
    /// When the next record may be due, unless others come. That may have passed.
    pub next: Option<Timestamp>,
    pub obstacle: Option<Obstacle>,
}

/// One batch of a flight.
pub struct Delivery {
    pub partition: PartitionId,
    /// `None` if all its records have been lost.
    pub batch: Option<CheckedBatch>,
    /// Each record's time, or when it arrived if that was later.
    pub due: Vec<Timestamp>,
}

/// The due records, as far as one round has looked.
#[derive(Default)]
struct Choice {
    batches: BTreeMap<i32, Vec<Entry>>,
    passed_over: Vec<Entry>,
    last_cancelled: Option<Turn>,
    round: Round,
}

impl Engine {
    /// Begins a flight, unless there is one already or no record can go. Without a target none can.
    pub fn next_round(
        &mut self,
        id: TopicId,
        target: Option<&Target>,
        now: Timestamp,
    ) -> Result<Round, Error> {
        let Some(schedule) = self.schedules.get_mut(&id) else { return Ok(Round::default()) };
        let mut round = Round { next: Some(now), ..Round::default() };
        if schedule.flight.is_none() {
            let Some(target) = target.filter(|target| !target.is_writable.is_empty()) else {
                return Ok(Round { next: (!schedule.index.is_empty()).then_some(now), ..round });
            };
            let choice = schedule.choose(&mut self.pages, &self.limits, target, now)?;
            round = choice.round;
            if choice.batches.is_empty() {
                // No pending record is affected, so a replay can do without it.
                if let Some(through) = choice.last_cancelled {
                    let kept = choice.passed_over.into_iter().filter(|entry| entry.turn < through);
                    schedule.index.pass(through, kept);
                }
                return Ok(round);
            }
            let step = if std::mem::replace(&mut schedule.has_flown, true) { 1 } else { self.sequence_step };
            let flight = Flight {
                target: target.id,
                sequence: schedule.sequence + step,
                began: now,
                batches: choice.batches,
            };
            self.record(&[], Event { schedule: id, reached: None, change: Change::TookOff(flight) })?;
        }
        let flying = self.schedules[&id].flight.iter().flat_map(Flight::entries);
        Ok(Round { flight_bytes: Some(flying.map(|entry| entry.content_bytes as usize).sum()), ..round })
    }

    /// The flight's batches. Send them only once the flight is committed.
    pub fn deliveries(&mut self, id: TopicId, now: Timestamp) -> Result<Vec<Delivery>, Error> {
        let Some(flight) = self.schedules.get(&id).and_then(|it| it.flight.as_ref()) else {
            return Ok(Vec::new());
        };
        let contents = Contents::read(&mut self.pages, &Vec::from_iter(flight.entries().copied()))?;
        let (mut indexes, producer) = (0.., ProducerId::of_broker(id.0 as u64));
        let epoch = (flight.sequence >> SEQUENCE_BITS) as i16;
        let sequence = (flight.sequence & ((1 << SEQUENCE_BITS) - 1)) as i32;
        let delivery = |(index, entries): (&i32, &Vec<Entry>)| {
            let (mut builder, mut due) = (Builder::default(), Vec::with_capacity(entries.len()));
            for (entry, at) in entries.iter().zip(&mut indexes) {
                let Some((content, arrived)) = contents.get(at) else { continue };
                builder.push(content);
                due.push(entry.turn.due.max(arrived));
            }
            if due.len() < entries.len() {
                let lost = entries.len() - due.len();
                tracing::error!(schedule = %id, lost, "due records were lost with damage that was given up");
            }
            // This leader's clock may be behind that of the one which began the flight.
            let batch = (!builder.is_empty())
                .then(|| builder.finish(now.max(flight.began)).sent_by(producer, epoch, sequence));
            Delivery { partition: PartitionId { topic: flight.target, index: *index }, batch, due }
        };
        Ok(flight.batches.iter().map(delivery).collect())
    }

    /// Ends the flight. All its batches have been committed, but for those that are `returned`, which never can be.
    pub fn land(&mut self, id: TopicId, returned: Vec<i32>) -> Result<(), Error> {
        match self.schedules.get(&id).is_some_and(|schedule| schedule.flight.is_some()) {
            true => {
                self.record(&[], Event { schedule: id, reached: None, change: Change::Landed { returned } })
            }
            false => Ok(()),
        }
    }
}

impl Schedule {
    fn choose(
        &self,
        pages: &mut Pages,
        limits: &Limits,
        target: &Target,
        now: Timestamp,
    ) -> Result<Choice, Error> {
        let (mut choice, mut reader) = (Choice::default(), self.index.by_time(pages, Turn::BEFORE_ALL)?);
        let (mut waiting_keys, mut sizes) = (BTreeSet::new(), BTreeMap::new());
        let (mut records, mut bytes, mut cancelled) = (0, 0, 0);
        // Records without a key go to one partition after another.
        let partitions = target.is_writable.len();
        let mut turns = (0..partitions).map(|step| (self.sequence as usize + step) % partitions);
        let keyless = turns.find(|partition| target.is_writable[*partition]).unwrap_or(0);
        loop {
            choice.round.next = reader.peek().map(|turn| turn.due).filter(|due| *due != NEVER);
            if cancelled >= limits.step_entries || choice.round.next.is_none_or(|due| due > now) {
                return Ok(choice);
            }
            if records >= limits.flight_records || bytes >= limits.flight_bytes {
                choice.round.is_full = true;
                return Ok(choice);
            }
            let Some((turn, found)) = reader.next(pages)? else { return Ok(choice) };
            let Some(entry) = found.pending() else {
                (cancelled, choice.last_cancelled) = (cancelled + 1, Some(turn));
                continue;
            };
            let (partition, size) =
                (entry.key.partition(partitions).unwrap_or(keyless), entry.content_bytes as usize);
            let obstacle = match target.rules.check(entry.key.is_key(), size) {
                Err(refusal) => Some(Obstacle::Refused(refusal)),
                Ok(()) if !target.is_writable[partition] => Some(Obstacle::Unwritable(partition)),
                Ok(()) => self.transactions.hold(&entry).then_some(Obstacle::Transaction),
            };
            if obstacle.is_some() || waiting_keys.contains(&entry.key) {
                choice.round.obstacle = choice.round.obstacle.or(obstacle);
                if choice.passed_over.len() >= limits.passed_over {
                    choice.round.next = None;
                    return Ok(choice);
                }
                waiting_keys.extend(entry.key.is_key().then_some(entry.key));
                choice.passed_over.push(entry);
            } else {
                let (count, batch_bytes) = sizes.entry(partition).or_insert((0, Builder::EMPTY_BYTES));
                (*count, *batch_bytes) = (*count + 1, *batch_bytes + Builder::record_bytes(*count, size));
                if *batch_bytes > target.rules.max_batch_bytes {
                    choice.round.is_full = true;
                    return Ok(choice);
                }
                choice.batches.entry(partition as i32).or_default().push(entry);
                (records, bytes) = (records + 1, bytes + size);
            }
        }
    }

    /// The other records up to the flight's last were passed over, and stay.
    pub(crate) fn take_off(&mut self, pages: &mut Pages, flight: Flight) -> Result<(), Error> {
        let mut taken: Vec<_> = flight.entries().map(|entry| entry.turn).collect();
        taken.sort_unstable();
        let through = taken.last().copied().unwrap_or(Turn::BEFORE_ALL);
        let (mut reader, mut kept) = (self.index.by_time(pages, Turn::BEFORE_ALL)?, Vec::new());
        while reader.peek().is_some_and(|turn| turn <= through) {
            let pending = reader.next(pages)?.and_then(|(_, found)| found.pending());
            kept.extend(pending.filter(|entry| taken.binary_search(&entry.turn).is_err()));
        }
        drop(reader);
        self.index.pass(through, kept);
        (self.sequence, self.flight) = (flight.sequence, Some(flight));
        Ok(())
    }

    pub(crate) fn land(&mut self, returned: &[i32]) {
        for (partition, entries) in self.flight.take().into_iter().flat_map(|flight| flight.batches) {
            match returned.contains(&partition) {
                true => entries.into_iter().for_each(|entry| self.index.add(entry)),
                false => self.delivered += entries.len() as u64,
            }
        }
        // A partition that has seen a later number refuses a batch, which happens if this log has lost its end.
        self.sequence += if returned.is_empty() { 0 } else { 1 << SEQUENCE_BITS };
    }
}
