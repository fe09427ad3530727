//! The fixed fields that begin every batch: [`Header`].

use std::ops::Range;

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use super::BatchError;
use super::marker::{Marker, Outcome};

pub const HEADER_BYTES: usize = 61;
/// The checksum leaves out the base offset, the length, the leader epoch and the format.
pub const CHECKSUMMED_FROM: usize = 21;
pub const NO_TIMESTAMP: Timestamp = Timestamp(-1);

pub const LENGTH_AT: usize = 8;
/// The length field counts what follows it.
pub const LENGTH_END: usize = 12;
pub const CHECKSUM_AT: usize = 17;
pub const LAST_DELTA_AT: usize = 23;
pub const COUNT_AT: usize = 57;
/// The attributes, and the producer's id and epoch.
pub const TRANSACTION_FIELDS: [Range<usize>; 2] = [21..23, 43..53];
const FORMAT_AT: usize = 16;
const FORMAT: i8 = 2;

pub(super) const CODEC: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub base: Offset,
    /// Of the whole batch.
    pub size: usize,
    pub epoch: LeaderEpoch,
    pub checksum: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Option<ProducerId>,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
    /// What a marker says, if its record was at hand.
    pub outcome: Option<Outcome>,
}

impl Header {
    /// Reads the header that `bytes` begin with, or `None` if they end before it does.
    pub fn parse(mut bytes: &[u8]) -> Result<Option<Self>, BatchError> {
        let Some(&format) = bytes.get(FORMAT_AT) else { return Ok(None) };
        if format as i8 != FORMAT {
            return Err(BatchError::Format(format as i8));
        }
        let whole = bytes.len() >= HEADER_BYTES;
        let base = Offset(bytes.get_i64());
        let length = bytes.get_i32();
        if length < (HEADER_BYTES - LENGTH_END) as i32 {
            return Err(BatchError::Length(length));
        }
        if !whole {
            return Ok(None);
        }
        let epoch = LeaderEpoch(bytes.get_i32());
        bytes.advance(1);
        let mut header = Self {
            base,
            size: LENGTH_END + length as usize,
            epoch,
            checksum: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: Timestamp(bytes.get_i64()),
            max_timestamp: Timestamp(bytes.get_i64()),
            producer: ProducerId::from_wire(bytes.get_i64()),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
            outcome: None,
        };
        if header.is_control() {
            header.outcome = Outcome::parse(bytes);
        }
        Ok(Some(header))
    }

    /// A sealed batch without records, which keeps the offsets from `base` to `end` in the log.
    pub fn empty_batch(base: Offset, end: Offset, epoch: LeaderEpoch) -> Self {
        let mut header = Self {
            base,
            size: HEADER_BYTES,
            epoch,
            checksum: 0,
            attributes: 0,
            last_offset_delta: (end - base - 1) as i32,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer: None,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
            outcome: None,
        };
        header.seal(&[]);
        header
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base.0);
        out.put_i32((self.size - LENGTH_END) as i32);
        out.put_i32(self.epoch.0);
        out.put_i8(FORMAT);
        out.put_u32(self.checksum);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp.0);
        out.put_i64(self.max_timestamp.0);
        out.put_i64(ProducerId::to_wire(self.producer));
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Sets the checksum for these fields followed by `records`.
    pub fn seal(&mut self, records: &[u8]) {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.encode()[CHECKSUMMED_FROM..]);
        digest.update(records);
        self.checksum = digest.finalize() as u32;
    }

    /// Checks the checksum of the whole batch that this header came from.
    pub fn verify(&self, batch: &[u8]) -> Result<(), BatchError> {
        let matches = crc_fast::crc32_iscsi(&batch[CHECKSUMMED_FROM..]) == self.checksum;
        if matches { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// The offset after the batch's last.
    pub fn end(&self) -> Offset {
        Offset(self.base.0.saturating_add(i64::from(self.last_offset_delta) + 1))
    }

    /// Whether the batch may come next in a log that ends at `end`. This is the one place that
    /// forbids gaps: indexes and lookups go by where the previous batch ended.
    pub fn follows(&self, end: Offset) -> bool {
        self.base == end && self.last_offset_delta >= 0
    }

    /// Whether it only covers offsets. A batch that has lost its records but kept its producer does more.
    pub fn is_empty_batch(&self) -> bool {
        self.record_count == 0 && self.producer.is_none()
    }

    /// Whether some of its offsets have lost their records.
    pub fn has_gaps(&self) -> bool {
        self.record_count <= self.last_offset_delta
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn marker(&self) -> Option<Marker> {
        let (outcome, producer) = (self.outcome?, self.producer?);
        Some(Marker { producer, producer_epoch: self.producer_epoch, outcome, decided: self.base_timestamp })
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }
}

/// Takes the first batch off `bytes`, unless it is cut short.
pub fn split_first<'a>(bytes: &mut &'a [u8]) -> Result<Option<(Header, &'a [u8])>, BatchError> {
    Ok(Header::parse(bytes)?.and_then(|header| Some((header, bytes.split_off(..header.size)?))))
}
