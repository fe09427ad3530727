//! How records come in: from a schedule topic's partitions, or one by one to wait for a decision.

use tailrace_log::batch::{self, Item as Stored, RecordView};
use tailrace_types::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::engine::Engine;
use crate::entry::{Place, Ticket};
use crate::event::{Change, Event, Position, Writer};
use crate::headers::{Refusal, Request, request_of};
use crate::item::{Item, ItemKind, PAGE_BYTES};
use crate::pages::Error;

/// Brokers' clocks differ. Arrivals do not go back by this little, so that a failover keeps a key's order.
const MAX_SKEW_MS: i64 = 10_000;

/// Committed batches of one partition of a schedule topic, from its leader.
pub struct Forwarded<'a> {
    pub partition: i32,
    /// What the leader takes the engine's position for. If it is wrong, nothing happens.
    pub expected: Option<Position>,
    pub epoch: LeaderEpoch,
    /// The first record to take. It differs from the position only if the partition has lost records.
    pub from: Offset,
    pub batches: &'a [u8],
}

impl Engine {
    pub fn position(&self, id: TopicId, partition: i32) -> Option<Position> {
        self.schedules.get(&id)?.positions.get(&partition).copied()
    }

    /// Takes as many of the batches as make a step, which the position then tells.
    pub fn take_in(
        &mut self,
        id: TopicId,
        forwarded: Forwarded,
        delay_ms: i64,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Forwarded { partition, expected, epoch, from, mut batches } = forwarded;
        if self.position(id, partition) != expected {
            return Ok(());
        }
        let arrived = self.arrival(id, now);
        let mut intake = Intake {
            engine: self,
            id,
            partition,
            reached: Position { offset: from, epoch },
            arrived,
            delay_ms,
            transaction: None,
            items: Vec::new(),
            bytes: 0,
        };
        let unreadable = |error| Error::Store(std::io::Error::other(error));
        while intake.bytes < 4 * intake.engine.limits.step_bytes
            && let Some(batch) = batch::split_batch(&mut batches).map_err(unreadable)?
        {
            let mut outcome = Ok(());
            let end = batch::for_each_item(batch, |item| {
                if outcome.is_ok() {
                    outcome = intake.add(item);
                }
            });
            outcome?;
            intake.reached.offset = intake.reached.offset.max(end.map_err(unreadable)?.unwrap_or(from));
        }
        if intake.engine.position(id, partition) == Some(intake.reached) { Ok(()) } else { intake.flush() }
    }

    fn arrival(&self, id: TopicId, now: Timestamp) -> Timestamp {
        let last = self.schedules.get(&id).map_or(now, |schedule| schedule.last_arrival);
        if last.0.saturating_sub(now.0) <= MAX_SKEW_MS { now.max(last) } else { now }
    }

    /// Keeps a record until it is decided. Once committed, it is due at `due`, or at once if that has passed.
    pub fn hold(
        &mut self,
        id: TopicId,
        record: &RecordView,
        due: Timestamp,
        now: Timestamp,
    ) -> Result<Ticket, Error> {
        let (mut items, change) =
            (Vec::new(), Change::Items { arrived: self.arrival(id, now), transaction: None });
        Item::put(&mut items, ItemKind::Undecided, due, record);
        let page = self.record(&items, Event { schedule: id, reached: None, change })?;
        Ok(Ticket(Place::new(page, 0)))
    }

    /// Returns false, and does nothing, unless the record is undecided.
    pub fn decide(
        &mut self,
        id: TopicId,
        ticket: Ticket,
        committed: bool,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let Some(schedule) = self.schedules.get(&id) else { return Ok(false) };
        if schedule.undecided(&mut self.pages, ticket)?.is_none() {
            return Ok(false);
        }
        let change = Change::Decided { ticket, committed, at: self.arrival(id, now) };
        self.record(&[], Event { schedule: id, reached: None, change }).map(|_| true)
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
    bytes: usize,
}

impl Intake<'_> {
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
            Ok(Request::At(time)) => (ItemKind::Timer, time.max(self.arrived)),
            Ok(Request::AfterDelay) => {
                (ItemKind::Timer, Timestamp(self.arrived.0.saturating_add(self.delay_ms)))
            }
            Ok(Request::Cancel) => (ItemKind::Cancel, self.arrived),
            // Only a record that came as the topic was made a schedule topic has not been checked.
            Err(Refusal::CancelWithoutKey) => return,
            Err(_) => (ItemKind::Undecided, self.arrived),
        };
        Item::put(&mut self.items, kind, due, record);
    }

    fn flush(&mut self) -> Result<(), Error> {
        let transaction = self.transaction.filter(|_| !self.items.is_empty());
        self.record(Change::Items { arrived: self.arrived, transaction })
    }

    fn record(&mut self, change: Change) -> Result<(), Error> {
        let event = Event { schedule: self.id, reached: Some((self.partition, self.reached)), change };
        self.engine.record(&self.items, event)?;
        self.bytes += self.items.len();
        self.items.clear();
        Ok(())
    }
}
