//! Only some records of stored batches, for one reader: [`select`].

use std::io;

use bytes::Bytes;
use tailrace_types::Offset;

use super::header::{HEADER_BYTES, Header, split_first};
use super::marker::idle_marker;
use super::records::{RecordView, for_each_record};
use super::rewrite::thin;
use crate::Aborted;
use crate::error::damage;

pub(super) const MAX_LOOKED_AT: usize = 16 << 20;

pub struct Reader {
    /// The offset that it asked for.
    pub from: Offset,
    /// The transactions to leave out. Left to do that itself, kafkajs loses track of those
    /// whose first records are missing.
    pub aborted: Aborted,
    pub skip: Skip,
}

/// What moves a reader past offsets that hold nothing for it. No one form works for every client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// A marker at the last of them. kafkajs stays before an empty batch, and librdkafka does not
    /// commit past one.
    Marker,
    /// For old clients, some of which take a marker for a record.
    EmptyBatch,
    /// A batch that ends where they do, and whose one record, a marker, lies just before `from`.
    /// kafka-go drops that record and goes on behind the batch, but an empty batch sends it back to offset 1.
    EarlierMarker,
}

/// Appends to `out` the batches with only the records that `keep` chooses, and then what moves the reader
/// past the rest. It stops once it has looked at `MAX_LOOKED_AT` bytes of records, and returns how many
/// that were.
pub fn select(
    batches: &Bytes,
    out: &mut Vec<u8>,
    reader: Reader,
    mut keep: impl FnMut(&RecordView) -> bool,
) -> io::Result<usize> {
    select_until(batches, out, reader, |record| Some(keep(record)))
}

/// The same, and it ends before the first record of which `keep` cannot tell, so that the reader asks for that next.
pub fn select_until(
    batches: &Bytes,
    out: &mut Vec<u8>,
    reader: Reader,
    mut keep: impl FnMut(&RecordView) -> Option<bool>,
) -> io::Result<usize> {
    let mut until = None;
    let (mut rest, mut left_out, mut looked_at, start) = (&batches[..], None, 0, out.len());
    while looked_at < MAX_LOOKED_AT
        && until.is_none()
        && let Some((mut header, batch)) = split_first(&mut rest).map_err(damage)?
    {
        // A new checksum must not vouch for damage.
        header.verify(batch).map_err(damage)?;
        let (records, is_aborted) =
            (batches.slice_ref(&batch[HEADER_BYTES..]), reader.aborted.contains(&header));
        let (mut new, records) = match header.is_control() {
            true => (header, records),
            false => thin(&header, records, |record| {
                looked_at += record.size();
                if is_aborted || record.offset < reader.from || until.is_some() {
                    return false;
                }
                let is_kept = keep(record);
                until = is_kept.is_none().then_some(record.offset);
                is_kept == Some(true)
            })?,
        };
        if let Some(until) = until {
            if until <= reader.from.max(header.base) {
                break;
            }
            header.last_offset_delta = (until - header.base - 1) as i32;
            new.last_offset_delta = header.last_offset_delta;
            new.seal(&records);
        }
        // No aborted transaction is listed for the reader, so it needs none of their markers.
        let is_sent = new.record_count > 0 && !new.is_control();
        if is_sent {
            out.extend(new.encode());
            out.extend_from_slice(&records);
        }
        left_out = (!is_sent).then_some(header);
    }
    match (left_out, reader.skip) {
        (None, _) => {}
        (Some(last), Skip::Marker) => push_marker(out, Offset(last.end().0 - 1), &last),
        (Some(last), Skip::EmptyBatch) => {
            out.extend(Header::empty_batch(last.base, last.end(), last.epoch).encode())
        }
        // Behind records, it would make a kafka-go that is slow to take them go back and repeat them.
        (Some(_), Skip::EarlierMarker) if out.len() > start => {}
        (Some(last), Skip::EarlierMarker) => push_marker(out, Offset(reader.from.0 - 1), &last),
    }
    Ok(looked_at)
}

/// Visits the records that no aborted transaction holds, in the batches that begin before `until`. Like [`select`]
/// it may stop early. It returns where the last batch that it looked at ends, and the bytes of those batches.
pub fn for_each_committed(
    mut batches: &[u8],
    aborted: &Aborted,
    until: Offset,
    mut visit: impl FnMut(&RecordView),
) -> io::Result<(Option<Offset>, usize)> {
    let (mut end, mut bytes, mut looked_at) = (None, 0, 0);
    while looked_at < MAX_LOOKED_AT
        && let Some((header, batch)) = split_first(&mut batches).map_err(damage)?
    {
        if header.base >= until {
            return Ok((Some(header.base), bytes));
        }
        header.verify(batch).map_err(damage)?;
        (end, bytes) = (Some(header.end()), bytes + batch.len());
        if !header.is_control() && !aborted.contains(&header) {
            let each = |record: RecordView<'_>, encoded: &[u8]| {
                looked_at += encoded.len();
                visit(&record)
            };
            for_each_record(&header, &batch[HEADER_BYTES..], each).map_err(damage)?;
        }
    }
    Ok((end, bytes))
}

/// Its batch ends with `last`, or as near as one batch can reach.
fn push_marker(out: &mut Vec<u8>, at: Offset, last: &Header) {
    let marker = idle_marker(last.base_timestamp);
    let last_offset_delta = i32::try_from(last.end() - at - 1).unwrap_or(i32::MAX);
    let mut header = Header { base: at, epoch: last.epoch, last_offset_delta, ..marker.header };
    header.seal(&marker.records);
    out.extend(header.encode());
    out.extend_from_slice(&marker.records);
}

/// How many records other than markers [`select`] has written, and where its last batch ends.
pub fn count_selected(mut batches: &[u8]) -> (u64, Option<Offset>) {
    let (mut records, mut end) = (0, None);
    while let Ok(Some((header, _))) = split_first(&mut batches) {
        records += if header.is_control() { 0 } else { header.record_count as u64 };
        end = Some(header.end());
    }
    (records, end)
}
