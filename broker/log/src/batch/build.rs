//! Batches that the broker writes itself: [`build`].

use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use super::{CheckedBatch, HEADER_BYTES, Header};

type Field<'a> = Option<&'a [u8]>;

/// Like [`build_with_headers`], for keys and values alone.
pub fn build<'a>(
    records: impl IntoIterator<Item = (Field<'a>, Field<'a>)>,
    timestamp: Timestamp,
) -> CheckedBatch {
    build_with_headers(records.into_iter().map(|(key, value)| (key, value, &[][..])), timestamp)
}

/// An uncompressed batch of keys, values and headers, with no producer.
///
/// # Panics
/// If there are no records, or 2 GiB of them.
pub fn build_with_headers<'a>(
    records: impl IntoIterator<Item = (Field<'a>, Field<'a>, &'a [(&'a [u8], Field<'a>)])>,
    timestamp: Timestamp,
) -> CheckedBatch {
    let (mut body, mut record) = (Vec::new(), Vec::new());
    let mut record_count = 0;
    for (key, value, headers) in records {
        record.clear();
        record.extend([0, 0]); // No attributes, and the batch's timestamp.
        put_varint(&mut record, i64::from(record_count));
        [key, value].into_iter().for_each(|field| put_field(&mut record, field));
        put_varint(&mut record, headers.len() as i64);
        headers
            .iter()
            .flat_map(|(name, value)| [Some(*name), *value])
            .for_each(|field| put_field(&mut record, field));
        put_varint(&mut body, record.len() as i64);
        body.extend_from_slice(&record);
        record_count += 1;
    }
    let size = HEADER_BYTES + body.len();
    assert!(record_count > 0 && i32::try_from(size).is_ok(), "a batch holds a record, and less than 2 GiB");
    let mut header = Header {
        base: Offset(0),
        size,
        epoch: LeaderEpoch(-1),
        checksum: 0,
        attributes: 0,
        last_offset_delta: record_count - 1,
        base_timestamp: timestamp,
        max_timestamp: timestamp,
        producer: None,
        producer_epoch: -1,
        base_sequence: -1,
        record_count,
        outcome: None,
    };
    header.seal(&body);
    CheckedBatch { header, records: body.into() }
}

impl CheckedBatch {
    /// Its bytes, as a log would hold them at this offset.
    pub fn to_vec_at(&self, base: Offset, epoch: LeaderEpoch) -> Vec<u8> {
        [&Header { base, epoch, ..self.header }.encode()[..], &self.records].concat()
    }
}

fn put_field(out: &mut Vec<u8>, field: Field<'_>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}
