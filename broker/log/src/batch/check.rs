//! The one check of a client's batch: [`check`].

use std::cell::Cell;

use bytes::{Buf, Bytes};
use tailrace_types::{Offset, ProducerId, Timestamp};

use super::BatchError::{self, Invalid};
use super::codec::{Codec, Framing, Limit};
use super::header::{HEADER_BYTES, Header, LOG_APPEND_TIME, NO_TIMESTAMP, split_first};
use super::records::{RecordView, for_each_fields, for_each_record};

#[derive(Clone, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    /// What one batch may decompress to, unless `max_batch_bytes` is more.
    pub max_decompressed_bytes: usize,
    pub require_keys: bool,
    pub zstd_allowed: bool,
    pub now: Timestamp,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub log_append_time: bool,
}

/// One valid batch. Its header is kept apart, so that setting a field never copies the records.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    pub(crate) header: Header,
    pub(crate) records: Bytes,
}

/// How a checked batch holds its records.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub codec: Codec,
    /// In several compressed streams, of which some consumers would read only the first.
    pub is_joined: bool,
    pub largest_record_bytes: usize,
    pub plain_bytes: usize,
}

impl CheckedBatch {
    /// For a batch that has waited since its check: under `LogAppendTime` it gets the present time.
    pub fn restamp(&mut self, now: Timestamp) {
        if self.header.has_log_append_time() {
            self.header.max_timestamp = now;
            self.header.seal(&self.records);
        }
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    /// `visit` must not read another batch.
    pub fn for_each_record(&self, mut visit: impl FnMut(RecordView<'_>)) -> Result<(), BatchError> {
        for_each_record(&self.header, &self.records, |record, _| visit(record))
    }

    pub fn size(&self) -> usize {
        self.header.size
    }

    pub fn is_marker(&self) -> bool {
        self.header.is_control()
    }

    /// `None` for a marker, and for a batch without a producer id.
    pub fn sender(&self) -> Option<Sender> {
        Sender::of(&self.header)
    }

    /// The batch as a producer would send it.
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.encode()[..], &self.records].concat()
    }
}

/// Checks that `records` are exactly one batch that a client may append.
pub fn check(records: Bytes, rules: &Rules) -> Result<CheckedBatch, BatchError> {
    check_one_of_many(records, rules, &Cell::new(0)).map(|(batch, _)| batch)
}

/// Like [`check`], for the batches of one request, which share one limit on what they decompress to.
pub fn check_one_of_many(
    mut records: Bytes,
    rules: &Rules,
    decompressed: &Cell<usize>,
) -> Result<(CheckedBatch, Packing), BatchError> {
    let mut rest = &records[..];
    let Some((sent, batch)) = split_first(&mut rest)?.filter(|_| rest.is_empty()) else {
        return Err(BatchError::NotOneBatch);
    };
    if !rules.zstd_allowed && Codec::of(&sent) == Ok(Codec::Zstd) {
        return Err(BatchError::ZstdNotAllowed);
    }
    if sent.base != Offset(0) {
        return Err(Invalid("its base offset is not 0"));
    }
    if sent.size > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size: sent.size, limit: rules.max_batch_bytes });
    }
    sent.verify(batch)?;
    // Every negative producer id means "none", and is encoded as -1.
    let reencodes = sent.encode() == batch[..HEADER_BYTES];
    check_header(&sent, rules)?;
    records.advance(HEADER_BYTES);
    let (greatest, packing, framing) = check_records(&sent, &records, rules, decompressed)?;
    records.truncate(records.len() - framing.padding_bytes);

    // Some clients leave the greatest timestamp unset, and lookups and retention rely on it.
    let mut header = if rules.log_append_time {
        Header { attributes: sent.attributes | LOG_APPEND_TIME, max_timestamp: rules.now, ..sent }
    } else {
        Header { attributes: sent.attributes & !LOG_APPEND_TIME, max_timestamp: greatest, ..sent }
    };
    header.size -= framing.padding_bytes;
    if !reencodes
        || header.size != sent.size
        || (header.attributes, header.max_timestamp) != (sent.attributes, sent.max_timestamp)
    {
        header.seal(&records);
    }
    Ok((CheckedBatch { header, records }, packing))
}

fn check_header(header: &Header, rules: &Rules) -> Result<(), BatchError> {
    if header.record_count <= 0 {
        Err(Invalid("it has no records"))
    } else if header.last_offset_delta != header.record_count - 1 {
        Err(Invalid("its offset range does not match its record count"))
    } else if header.is_control() {
        Err(Invalid("clients may not write control records"))
    } else if header.is_transactional() && header.producer.is_none() {
        Err(Invalid("it is part of a transaction, but has no producer id"))
    } else if header.producer.is_some() && header.base_sequence < 0 {
        Err(Invalid("it has a producer id but no sequence number"))
    } else if header.has_log_append_time() && rules.log_append_time {
        Err(BatchError::TimestampType)
    } else {
        Ok(())
    }
}

/// Returns the greatest timestamp first.
fn check_records(
    header: &Header,
    records: &Bytes,
    rules: &Rules,
    decompressed: &Cell<usize>,
) -> Result<(Timestamp, Packing, Framing), BatchError> {
    let earliest = Timestamp(rules.now.0.saturating_sub(rules.timestamp_before_max_ms));
    let latest = Timestamp(rules.now.0.saturating_add(rules.timestamp_after_max_ms));
    let mut greatest = NO_TIMESTAMP;
    let (mut index, mut plain_bytes, mut largest_record_bytes) = (0, 0, 0);
    let limit = Limit { batch_bytes: rules.max_decompressed_bytes.max(rules.max_batch_bytes), decompressed };
    let framing = for_each_fields(header, records, limit, |fields| {
        let found = fields.created(header);
        if fields.offset_delta != index {
            return Err(Invalid("its records are not numbered in order from 0"));
        }
        if rules.require_keys && fields.key.is_none() {
            return Err(BatchError::MissingKey { index });
        }
        if !rules.log_append_time && found != NO_TIMESTAMP && !(earliest..=latest).contains(&found) {
            return Err(BatchError::TimestampOutOfRange { index, found, earliest, latest });
        }
        greatest = greatest.max(found);
        (plain_bytes, largest_record_bytes) = (fields.end, fields.size.max(largest_record_bytes));
        index += 1;
        Ok(())
    })?;
    let packing = Packing {
        codec: Codec::of(header)?,
        is_joined: framing.is_joined,
        largest_record_bytes,
        plain_bytes,
    };
    Ok((greatest, packing, framing))
}

/// Who a batch says it is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub producer: ProducerId,
    pub epoch: i16,
    pub sequence: i32,
    pub transactional: bool,
}

impl Sender {
    fn of(header: &Header) -> Option<Sender> {
        Some(Sender {
            producer: header.producer.filter(|_| !header.is_control())?,
            epoch: header.producer_epoch,
            sequence: header.base_sequence,
            transactional: header.is_transactional(),
        })
    }
}

/// What a client's batch claims, before any check.
pub fn sender_of(records: &[u8]) -> Option<Sender> {
    Sender::of(&Header::parse(records).ok()??)
}
