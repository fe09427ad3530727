//! How records come in from a schedule topic's partitions.

use bytes::Bytes;
use tailrace_log::batch::{self, Item as Stored, RecordView};
use tailrace_types::{Offset, Timestamp, TopicId};

use crate::engine::Engine;
use crate::event::{Change, Event, Position, Writer};
use crate::headers::{Refusal, Request, request_of};
use crate::item::{Item, ItemKind, PAGE_BYTES};
use crate::pages::Error;

/// Brokers' clocks differ. Arrivals do not go back by this little, so that a failover keeps a key's order.
const MAX_SKEW_MS: i64 = 10_000;

/// For the length of a step: what a record takes beside its bytes, and a cancel, which reads a page of each run.
const RECORD_COST_BYTES: usize = 512;
const CANCEL_COST_BYTES: usize = 32 << 10;

/// Committed batches of one partition of a schedule topic, from its leader.
pub struct Forwarded {
    pub partition: i32,
    /// What the leader takes the engine's position for. If it is wrong, nothing happens.
    pub expected: Option<Position>,
    /// The first record to take, and the leader's epoch. The offset is another only if the partition has lost records.
    pub from: Position,
    pub batches: Bytes,
}

impl Engine {
    pub fn position(&self, id: TopicId, partition: i32) -> Option<Position> {
        self.schedules.get(&id)?.positions.get(&partition).copied()
    }

    /// Takes as much as makes a step, and leaves the rest in `parts`.
    pub fn take_in(
        &mut self,
        id: TopicId,
        parts: &mut Vec<Forwarded>,
        delay_ms: i64,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (arrived, mut room) = (self.arrival(id, now), self.limits.step_bytes * 4);
        while room > 0
            && let Some(mut part) = parts.pop()
        {
            let (partition, reached) = (part.partition, part.from);
            if self.position(id, partition) != part.expected {
                continue;
            }
            if let Some(expected) = part.expected.filter(|it| it.offset != reached.offset) {
                self.abort_orphans(id, partition, expected.offset, reached.offset)?;
            }
            let (transaction, items, cancels) = Default::default();
            let mut intake = Intake {
                engine: self,
                id,
                partition,
                reached,
                arrived,
                delay_ms,
                transaction,
                items,
                cancels,
                room,
            };
            part.batches = intake.take(&part.batches)?;
            (room, part.from, part.expected) = (intake.room, intake.reached, Some(intake.reached));
            parts.extend((room == 0 && !part.batches.is_empty()).then_some(part));
        }
        Ok(())
    }

    /// After a loss of records. They would hold their keys for ever, or be committed with their producer's next.
    fn abort_orphans(
        &mut self,
        id: TopicId,
        partition: i32,
        reached: Offset,
        from: Offset,
    ) -> Result<(), Error> {
        for transaction in self.schedules[&id].transactions.orphans(partition, reached, from) {
            let change = Change::TransactionEnded { transaction, committed: false };
            self.record(&[], Event { schedule: id, reached: None, change })?;
        }
        Ok(())
    }

    pub(crate) fn arrival(&self, id: TopicId, now: Timestamp) -> Timestamp {
        let last = self.schedules.get(&id).map_or(now, |schedule| schedule.last_arrival);
        if last.0.saturating_sub(now.0) <= MAX_SKEW_MS { now.max(last) } else { now }
    }
}

/// Turns one partition's records into pages.
struct Intake<'a> {
    engine: &'a mut Engine,
    id: TopicId,
    partition: i32,
    reached: Position,
    arrived: Timestamp,
    delay_ms: i64,
    /// Whose the items are.
    transaction: Option<Writer>,
    items: Vec<u8>,
    /// Among those.
    cancels: usize,
    /// What is left of the step, in bytes.
    room: usize,
}

impl Intake<'_> {
    /// Returns the batches that it has not finished.
    fn take(&mut self, all: &Bytes) -> Result<Bytes, Error> {
        let (mut rest, unreadable) = (&all[..], |error| Error::Store(std::io::Error::other(error)));
        let mut unfinished = all.clone();
        while let Some(batch) = batch::split_batch(&mut rest).map_err(unreadable)? {
            // Apart, since others wait while a large batch is decompressed, and so that it is done once.
            let (plain, mut outcome) = (batch::decompressed(batch).map_err(unreadable)?, Ok(()));
            let end = batch::for_each_item(plain.as_deref().unwrap_or(batch), |item| {
                if outcome.is_ok() && self.room > 0 {
                    outcome = self.add(item);
                }
            });
            let end = outcome.and(end.map_err(unreadable))?;
            if self.room == 0 {
                unfinished = plain.map_or(unfinished, |plain| [&plain, rest].concat().into());
                break;
            }
            (self.reached.offset, unfinished) =
                (self.reached.offset.max(end.unwrap_or_default()), all.slice_ref(rest));
        }
        if self.engine.position(self.id, self.partition) != Some(self.reached) {
            self.flush()?;
        }
        Ok(unfinished)
    }

    fn add(&mut self, stored: Stored) -> Result<(), Error> {
        let (offset, producer) = match stored {
            Stored::Record(record, producer) => (record.offset, producer),
            Stored::Marker(marker, offset) => (offset, Some(marker.producer)),
        };
        if offset < self.reached.offset {
            return Ok(());
        }
        let writer = producer.map(|producer| Writer { partition: self.partition, producer });
        let joins = matches!(stored, Stored::Record(..))
            && writer == self.transaction
            && self.items.len() < PAGE_BYTES;
        if !joins && !self.items.is_empty() {
            self.flush()?;
        }
        (self.transaction, self.reached.offset) = (writer, offset.next());
        match (stored, writer) {
            (Stored::Record(record, _), _) => self.put(&record),
            (Stored::Marker(marker, _), Some(transaction)) => {
                self.record(Change::TransactionEnded { transaction, committed: marker.outcome.committed })?
            }
            (Stored::Marker(..), None) => {}
        }
        Ok(())
    }

    fn put(&mut self, record: &RecordView) {
        let (kind, due) = match request_of(record) {
            Ok(Request::At(time)) => (ItemKind::Timer, time),
            Ok(Request::AfterDelay) => {
                (ItemKind::Timer, Timestamp(self.arrived.0.saturating_add(self.delay_ms)))
            }
            Ok(Request::Cancel) => (ItemKind::Cancel, self.arrived),
            // Only a record that came as the topic was made a schedule topic has not been checked.
            Err(Refusal::CancelWithoutKey) => return,
            Err(_) => (ItemKind::Malformed, self.arrived),
        };
        Item::put(&mut self.items, kind, due, self.arrived, record);
        let cost =
            if kind == ItemKind::Cancel { CANCEL_COST_BYTES } else { RECORD_COST_BYTES + record.size() };
        self.room = self.room.saturating_sub(cost);
        self.cancels += usize::from(kind == ItemKind::Cancel);
    }

    fn flush(&mut self) -> Result<(), Error> {
        let transaction = self.transaction.filter(|_| !self.items.is_empty());
        self.record(Change::Items { arrived: self.arrived, transaction })
    }

    fn record(&mut self, change: Change) -> Result<(), Error> {
        let event = Event { schedule: self.id, reached: Some((self.partition, self.reached)), change };
        let searches =
            |engine: &Engine| engine.schedules.get(&self.id).map_or(0, |schedule| schedule.searches);
        let (before, cancels) = (searches(self.engine), std::mem::take(&mut self.cancels));
        self.engine.record(&self.items, event)?;
        // A commit's cancels, and those of a key with many records, take longer than was reckoned.
        let unforeseen = searches(self.engine).saturating_sub(before + cancels);
        self.room = self.room.saturating_sub(unforeseen.saturating_mul(CANCEL_COST_BYTES));
        self.items.clear();
        Ok(())
    }
}
