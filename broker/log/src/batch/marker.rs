//! The batch that ends a transaction in one partition: [`Marker`].

use tailrace_types::{ProducerId, Timestamp};

use super::header::{CONTROL, HEADER_BYTES, TRANSACTIONAL};
use super::{CheckedBatch, build};

/// A marker's one record: its size, then no attributes, deltas of 0, and a key of four bytes.
const RECORD_START: [u8; 5] = [32, 0, 0, 0, 8];
pub const MARKER_BYTES: usize = HEADER_BYTES + 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub producer_epoch: i16,
    pub outcome: Outcome,
    /// When the coordinator decided, which is the batch's timestamp. It rises with each of a
    /// producer's transactions, so a delayed copy of a marker never ends the next one.
    pub decided: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub committed: bool,
    pub coordinator_epoch: i32,
}

impl Outcome {
    pub(super) fn parse(record: &[u8]) -> Option<Outcome> {
        let &[0, 0, 0, kind @ (0 | 1), _, 0, 0, a, b, c, d, ..] = record.strip_prefix(&RECORD_START)? else {
            return None;
        };
        Some(Outcome { committed: kind == 1, coordinator_epoch: i32::from_be_bytes([a, b, c, d]) })
    }

    /// Kafka's control record: the key is a version and a type, the value a version and an epoch.
    fn to_unsealed_batch(self, time: Timestamp) -> CheckedBatch {
        let key = [0, 0, 0, self.committed.into()];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut batch = build([(Some(&key[..]), Some(&value[..]))], time);
        batch.header.outcome = Some(self);
        batch.header.attributes = CONTROL;
        batch
    }
}

impl Marker {
    pub fn to_batch(self) -> CheckedBatch {
        self.outcome.to_unsealed_batch(self.decided).in_transaction(self.producer, self.producer_epoch)
    }
}

/// A commit by no producer, which ends nothing. It has yet to be sealed.
pub(super) fn idle_marker(time: Timestamp) -> CheckedBatch {
    Outcome { committed: true, coordinator_epoch: 0 }.to_unsealed_batch(time)
}

impl CheckedBatch {
    /// Makes a batch that the broker has built part of a producer's transaction. It has no sequence.
    pub fn in_transaction(mut self, producer: ProducerId, epoch: i16) -> CheckedBatch {
        self.header.attributes |= TRANSACTIONAL;
        (self.header.producer, self.header.producer_epoch) = (Some(producer), epoch);
        self.header.seal(&self.records);
        self
    }
}
