//! What tells a producer's retry from its next batch, and where its transaction began: [`Producers`].

mod codec;
mod cut;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

pub(crate) use cut::Displaced;
use tailrace_types::{Offset, ProducerId, Timestamp};

use crate::batch::{Header, Marker, Sender};
use crate::error::AppendError;

/// How long a producer is remembered at least. Clients retry for five minutes, and the promise is 15.
/// The rest covers thinned append times, by which a producer may seem an eighth idler than it is.
pub const LEAST_PRODUCER_IDLE_MS: i64 = 17 * 60_000;
/// Past this many, a log forgets its producers as early as it may.
pub const AMPLE_PRODUCERS: usize = 10_000;
/// The producers that a leader lets into one log, each of whose checkpoints holds them all.
pub const MAX_PRODUCERS: usize = 50_000;
/// Only a leader of 0.5.0, which let any number in, takes a log this far. It then forgets the longest idle.
const MAX_HELD: usize = 2 * MAX_PRODUCERS;
/// A producer is never forgotten in the middle of a transaction, so these have a limit of their own.
pub const MAX_OPEN_TRANSACTIONS: usize = 5000;
/// Brokers' own producers never expire, since a batch of theirs can stay in doubt for any time. A cluster has
/// fewer at once, so only those of deleted schedule topics are forgotten for lack of room.
const MAX_OF_BROKERS: usize = 1024;
/// A client has at most five batches in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BatchMetadata {
    pub base: Offset,
    pub max_timestamp: Timestamp,
    base_sequence: i32,
    last_offset_delta: i32,
}

impl BatchMetadata {
    pub fn end(&self) -> Offset {
        self.base + i64::from(self.last_offset_delta) + 1
    }

    /// Sequences wrap to 0 after the largest `i32`.
    fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }
}

#[derive(Clone, Debug, Default)]
struct Producer {
    epoch: i16,
    /// Where its last batch or marker begins.
    last: Offset,
    /// By the append clock: a batch's own timestamps may be old or missing.
    last_append: Timestamp,
    count: u8,
    /// Newest first.
    batches: [BatchMetadata; REMEMBERED_BATCHES],
    /// Where its open transaction begins.
    open: Option<Offset>,
    /// Its last marker's coordinator epoch, and when that was decided.
    ended: Option<(i32, Timestamp)>,
}

impl Producer {
    fn batches(&self) -> &[BatchMetadata] {
        &self.batches[..usize::from(self.count)]
    }

    fn next_sequence(&self) -> i32 {
        self.batches().first().map_or(0, |last| last.last_sequence().wrapping_add(1) & i32::MAX)
    }

    fn remember(&mut self, header: &Header) {
        let Header { base, max_timestamp, base_sequence, last_offset_delta, .. } = *header;
        // The leader has accepted this batch, so if it does not follow, the leader had forgotten
        // the producer.
        if self.next_sequence() != base_sequence {
            self.count = 0;
        }
        self.batches.rotate_right(1);
        self.batches[0] = BatchMetadata { base, max_timestamp, base_sequence, last_offset_delta };
        self.count = (self.count + 1).min(REMEMBERED_BATCHES as u8);
    }

    fn describe(&self, id: ProducerId) -> ProducerState {
        ProducerState {
            id,
            epoch: self.epoch,
            last_sequence: self.batches().first().map(BatchMetadata::last_sequence),
            last_append: self.last_append,
            open_since: self.open,
            coordinator_epoch: self.ended.map(|(epoch, _)| epoch),
            last_decided: self.ended.map(|(_, decided)| decided),
        }
    }
}

/// One producer, as a log knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_append: Timestamp,
    pub open_since: Option<Offset>,
    /// Of its last marker.
    pub coordinator_epoch: Option<i32>,
    pub last_decided: Option<Timestamp>,
}

impl ProducerState {
    /// Whether the sender's batch is one that the log has passed, so that it can only be a repeat.
    pub fn has_passed(&self, sender: Sender) -> bool {
        let is_passed = |last| last == sender.sequence || precedes(sender.sequence, last);
        self.epoch == sender.epoch && self.last_sequence.is_some_and(is_passed)
    }
}

/// Whether one sequence comes before another, given that they wrap.
pub fn precedes(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(other.wrapping_sub(sequence) & i32::MAX))
}

/// A transaction that has ended in this log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletedTxn {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Producers {
    // Boxed, since a tree's node has room for eleven and most logs have one or two.
    by_id: BTreeMap<ProducerId, Box<Producer>>,
    /// Those without an open transaction, by the offset of their last batch, so that every replica
    /// forgets the same ones.
    by_idleness: BTreeMap<Offset, ProducerId>,
    /// The others, by where their transactions begin.
    open: BTreeMap<Offset, ProducerId>,
    /// Brokers' own, which are in neither of those, by the offset of their last batch.
    of_brokers: BTreeMap<Offset, ProducerId>,
    /// Those forgotten for lack of room, since this was last taken.
    pub evicted: u64,
}

impl Producers {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: ProducerId) -> Option<ProducerState> {
        Some(self.by_id.get(&id)?.describe(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = ProducerState> {
        self.by_id.iter().map(|(id, producer)| producer.describe(*id))
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.keys().next().copied()
    }

    /// Where the batches begin that a retry could repeat.
    pub fn remembered(&self) -> impl Iterator<Item = Offset> {
        self.by_id.values().flat_map(|producer| producer.batches()).map(|batch| batch.base)
    }

    /// Whether the producer may have a batch or a marker at or after `offset`.
    pub fn has_written_since(&self, id: ProducerId, offset: Offset) -> bool {
        match self.by_id.get(&id) {
            Some(producer) => producer.last >= offset,
            None => self.len() >= MAX_HELD && self.by_idleness.keys().next() >= Some(&offset),
        }
    }

    /// Checks a new batch, and returns the original if it is a retry.
    pub fn check(&self, header: &Header) -> Result<Option<BatchMetadata>, AppendError> {
        let Some(producer) = header.producer else { return Ok(None) };
        let known = self.by_id.get(&producer);
        if producer.is_brokers() {
            return known.map_or(Ok(None), |known| check_rising(producer, known, header));
        }
        if let Some(known) = known {
            if header.producer_epoch < known.epoch {
                let (current, found) = (known.epoch, header.producer_epoch);
                return Err(AppendError::StaleProducerEpoch { producer, current, found });
            }
            if let Some(original) = check_order(producer, known, header)? {
                return Ok(Some(original));
            }
        }
        match (known.is_some_and(|known| known.open.is_some()), header.is_transactional()) {
            (true, false) => Err(AppendError::InsideTransaction(producer)),
            (false, true) if !header.is_control() && self.open.len() >= MAX_OPEN_TRANSACTIONS => {
                Err(AppendError::TooManyTransactions)
            }
            _ => Ok(None),
        }
    }

    /// Takes in a batch that is in the log. Returns the transaction that it ends, if it does.
    pub fn note(&mut self, header: &Header, time: Timestamp) -> Option<CompletedTxn> {
        let id = header.producer.filter(|_| header.base_sequence >= 0 || header.is_transactional())?;
        let producer = match self.by_id.entry(id) {
            Entry::Occupied(known) => {
                let last = known.get().last;
                self.by_idleness.remove(&last).or_else(|| self.of_brokers.remove(&last));
                known.into_mut()
            }
            Entry::Vacant(unknown) => unknown.insert(Box::default()),
        };
        if producer.epoch != header.producer_epoch {
            (producer.epoch, producer.count) = (header.producer_epoch, 0);
        }
        (producer.last, producer.last_append) = (header.base, time);
        let mut ended = None;
        if let Some(Marker { outcome, decided, .. }) = header.marker() {
            producer.ended = Some((outcome.coordinator_epoch, decided));
            ended =
                producer.open.take().map(|first| CompletedTxn { producer: id, first, marker: header.base });
            ended.inspect(|span| _ = self.open.remove(&span.first));
        } else if header.is_transactional() && producer.open.is_none() {
            producer.open = Some(header.base);
            self.open.insert(header.base, id);
        }
        if header.base_sequence >= 0 {
            producer.remember(header);
        }
        if producer.open.is_none() {
            if id.is_brokers() { &mut self.of_brokers } else { &mut self.by_idleness }
                .insert(header.base, id);
        }
        if self.of_brokers.len() > MAX_OF_BROKERS {
            self.of_brokers.pop_first().map(|(_, oldest)| self.by_id.remove(&oldest));
        }
        if self.len() > MAX_HELD {
            self.evict_idlest();
        }
        ended
    }

    /// Forgets those beyond [`AMPLE_PRODUCERS`] that have been idle for long enough.
    pub fn trim(&mut self, now: Timestamp) {
        while self.len() > AMPLE_PRODUCERS && self.any_expired(now, 0) {
            self.evict_idlest();
        }
    }

    /// Makes room by forgetting those that have been idle for this long.
    pub fn evict(&mut self, now: Timestamp, idle_ms: i64) {
        while self.any_expired(now, idle_ms) {
            self.evict_idlest();
        }
    }

    /// Takes those that have written at or after `offset` to have done so `now`.
    pub fn renew_from(&mut self, offset: Offset, now: Timestamp) {
        for producer in self.by_id.values_mut().filter(|producer| producer.last >= offset) {
            producer.last_append = producer.last_append.max(now);
        }
    }

    /// For a walk that cares only for open transactions.
    pub fn forget_all_idle(&mut self) {
        while !self.by_idleness.is_empty() {
            self.forget_idlest();
        }
    }

    fn evict_idlest(&mut self) {
        self.evicted += 1;
        self.forget_idlest();
    }

    fn forget_idlest(&mut self) {
        if let Some((_, id)) = self.by_idleness.pop_first() {
            self.by_id.remove(&id);
        }
    }

    pub fn any_expired(&self, now: Timestamp, expiration_ms: i64) -> bool {
        let expiration_ms = expiration_ms.max(LEAST_PRODUCER_IDLE_MS);
        let idlest = self.by_idleness.first_key_value().map(|(_, id)| &self.by_id[id]);
        idlest.is_some_and(|producer| now.0.saturating_sub(producer.last_append.0) >= expiration_ms)
    }

    pub fn expire(&mut self, now: Timestamp, expiration_ms: i64) {
        while self.any_expired(now, expiration_ms) {
            self.forget_idlest();
        }
    }

    pub fn any_batch_from(&self, offset: Offset) -> bool {
        self.by_id.values().any(|producer| producer.last >= offset)
    }
}

/// A batch that the broker has built has no sequence, and a marker has its time instead.
fn check_order(
    producer: ProducerId,
    known: &Producer,
    header: &Header,
) -> Result<Option<BatchMetadata>, AppendError> {
    let same_epoch = header.producer_epoch == known.epoch;
    if let Some(marker) = header.marker() {
        let is_repeat = same_epoch && known.ended.is_some_and(|(_, decided)| decided >= marker.decided);
        return Ok(is_repeat.then(|| BatchMetadata { base: known.last, ..BatchMetadata::default() }));
    }
    let sent = (header.base_sequence, header.last_offset_delta);
    let original = known.batches().iter().find(|old| (old.base_sequence, old.last_offset_delta) == sent);
    let expected = if same_epoch { known.next_sequence() } else { 0 };
    match (original.filter(|_| same_epoch), header.base_sequence) {
        (Some(original), _) => Ok(Some(*original)),
        (None, found) if found == expected || found < 0 => Ok(None),
        (None, found) => Err(AppendError::OutOfOrderSequence { producer, expected, found }),
    }
}

/// A broker has one batch in flight, and its epoch and sequence together only have to rise.
fn check_rising(
    producer: ProducerId,
    known: &Producer,
    header: &Header,
) -> Result<Option<BatchMetadata>, AppendError> {
    let Some(last) = known.batches().first() else { return Ok(None) };
    match (header.producer_epoch, header.base_sequence).cmp(&(known.epoch, last.base_sequence)) {
        Ordering::Greater => Ok(None),
        Ordering::Equal => Ok(Some(*last)),
        Ordering::Less => Err(AppendError::StaleProducerEpoch {
            producer,
            current: known.epoch,
            found: header.producer_epoch,
        }),
    }
}
