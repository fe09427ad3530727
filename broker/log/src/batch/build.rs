//! Batches that the broker writes itself: [`build`].

use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use super::{CheckedBatch, HEADER_BYTES, Header, RecordView};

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
    let (mut builder, mut content) = (Builder::default(), Vec::new());
    for (key, value, headers) in records {
        content.clear();
        put_content(&mut content, key, value, headers);
        builder.push(&content);
    }
    builder.finish(timestamp)
}

/// Appends a key, a value and headers, as a batch holds them.
pub fn put_content(out: &mut Vec<u8>, key: Field<'_>, value: Field<'_>, headers: &[(&[u8], Field<'_>)]) {
    [key, value].into_iter().for_each(|field| put_field(out, field));
    put_varint(out, headers.len() as i64);
    headers.iter().flat_map(|(name, value)| [Some(*name), *value]).for_each(|field| put_field(out, field));
}

/// An uncompressed batch in the making.
#[derive(Default)]
pub struct Builder {
    body: Vec<u8>,
    record_count: i32,
    /// How much later than the batch's timestamp its latest record is.
    max_delta_ms: i64,
}

impl Builder {
    /// The size of a batch without records.
    pub const EMPTY_BYTES: usize = HEADER_BYTES;

    /// What a record with so much content adds at this index.
    pub fn record_bytes(index: usize, content_bytes: usize) -> usize {
        let size = 2 + varint_bytes(index) + content_bytes;
        varint_bytes(size) + size
    }

    /// Adds a record with a key, a value and headers as [`RecordView::put_content`] writes them.
    pub fn push(&mut self, content: &[u8]) {
        self.push_later(content, 0);
    }

    /// Likewise, stamped so long after the batch's timestamp, which must be that of one of its records.
    pub fn push_later(&mut self, content: &[u8], delta_ms: i64) {
        let delta_bytes = varint_bytes(if delta_ms < 0 { !delta_ms } else { delta_ms } as usize);
        let size = 1 + delta_bytes + varint_bytes(self.record_count as usize) + content.len();
        put_varint(&mut self.body, size as i64);
        self.body.push(0); // No attributes.
        put_varint(&mut self.body, delta_ms);
        self.max_delta_ms = self.max_delta_ms.max(delta_ms);
        put_varint(&mut self.body, self.record_count.into());
        self.body.extend_from_slice(content);
        self.record_count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// # Panics
    /// If there are no records, or 2 GiB of them.
    pub fn finish(self, timestamp: Timestamp) -> CheckedBatch {
        let Builder { body, record_count, max_delta_ms } = self;
        let size = HEADER_BYTES + body.len();
        assert!(
            record_count > 0 && i32::try_from(size).is_ok(),
            "a batch holds a record, and less than 2 GiB"
        );
        let mut header = Header {
            base: Offset(0),
            size,
            epoch: LeaderEpoch(-1),
            checksum: 0,
            attributes: 0,
            last_offset_delta: record_count - 1,
            base_timestamp: timestamp,
            max_timestamp: Timestamp(timestamp.0 + max_delta_ms),
            producer: None,
            producer_epoch: -1,
            base_sequence: -1,
            record_count,
            outcome: None,
        };
        header.seal(&body);
        CheckedBatch { header, records: body.into() }
    }
}

impl RecordView<'_> {
    /// Appends its key, value and headers, as a batch holds them.
    pub fn put_content(&self, out: &mut Vec<u8>) {
        [self.key, self.value].into_iter().for_each(|field| put_field(out, field));
        out.extend_from_slice(self.headers);
    }

    /// The size of that.
    pub fn content_bytes(&self) -> usize {
        let bytes = |field: Field<'_>| field.map_or(1, |bytes| varint_bytes(bytes.len()) + bytes.len());
        bytes(self.key) + bytes(self.value) + self.headers.len()
    }
}

impl CheckedBatch {
    /// Gives a batch that the broker has built a producer. With a sequence of -1, logs do not remember that.
    pub fn sent_by(mut self, producer: ProducerId, epoch: i16, sequence: i32) -> CheckedBatch {
        self.header = Header {
            producer: Some(producer),
            producer_epoch: epoch,
            base_sequence: sequence,
            ..self.header
        };
        self.header.seal(&self.records);
        self
    }

    /// Its bytes, as a log would hold them at this offset.
    pub fn to_vec_at(&self, base: Offset, epoch: LeaderEpoch) -> Vec<u8> {
        [&Header { base, epoch, ..self.header }.encode()[..], &self.records].concat()
    }
}

fn put_field(out: &mut Vec<u8>, field: Field<'_>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn varint_bytes(value: usize) -> usize {
    (value << 1 | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}
