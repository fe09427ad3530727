//! Which records one pass keeps, on a disk or in a bucket: [`Rules`].

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use tailrace_types::Offset;

use super::offset_map::OffsetMap;
use crate::batch::{Header, RecordView, for_each_record, rewrite};
use crate::error::damage;

pub struct Rules {
    /// The offsets whose keys have not been seen by an earlier pass. It shrinks if they are too many.
    pub dirty: Range<Offset>,
    /// Tombstones and markers below this are dropped.
    pub tombstone_horizon: Offset,
    /// Whether the dirty part has tombstones or markers.
    pub has_deletes: bool,
    /// Batches that a retry could repeat. They keep their producer, so that a new replica learns it.
    remembered: BTreeSet<Offset>,
    offset_map: OffsetMap,
}

impl Rules {
    pub fn new(
        dirty: Range<Offset>,
        tombstone_horizon: Offset,
        remembered: BTreeSet<Offset>,
        key_bytes: usize,
    ) -> Rules {
        Rules {
            dirty,
            tombstone_horizon,
            has_deletes: false,
            remembered,
            offset_map: OffsetMap::new(key_bytes),
        }
    }

    /// Whether nothing from this offset on is left for [`Rules::map`].
    pub fn has_mapped(&self, offset: Offset) -> bool {
        offset >= self.dirty.end || self.offset_map.is_full()
    }

    /// Notes the keys of the next dirty batch.
    pub fn map(&mut self, header: &Header, records: &Bytes, is_aborted: bool) -> io::Result<()> {
        self.has_deletes |= header.is_control();
        if header.is_control() || is_aborted {
            return Ok(());
        }
        let visit = |record: RecordView, _: &[u8]| {
            if let Some(key) = record.key.filter(|_| self.dirty.contains(&record.offset)) {
                self.offset_map.insert(key, record.offset);
                self.has_deletes |= record.value.is_none();
                if self.offset_map.is_full() {
                    self.dirty.end = record.offset.next();
                }
            }
        };
        for_each_record(header, records, visit).map_err(damage)
    }

    pub fn retained(
        &self,
        header: &Header,
        records: Bytes,
        is_aborted: bool,
    ) -> io::Result<Option<(Header, Bytes)>> {
        if header.is_control() {
            return Ok((header.base >= self.tombstone_horizon).then_some((*header, records)));
        }
        // A record from before the topic was compacted may have no key, and then nothing replaces it.
        let is_obsolete = |record: &RecordView| {
            let is_expired = record.value.is_none() && record.offset < self.tombstone_horizon;
            record.key.is_some_and(|key| is_expired || self.offset_map.has_later(key, record.offset))
        };
        let keeps_producer = self.remembered.contains(&header.base);
        let rewritten =
            rewrite(header, records, keeps_producer, |record| !is_aborted && !is_obsolete(record))?;
        Ok(Some(rewritten).filter(|(header, _)| !header.is_empty_batch()))
    }
}

/// Grows the empty batch over one that is dropped. Returns the old one instead, if that cannot grow: an empty batch
/// never spans two leader epochs, whose history a follower learns from the batches.
pub fn cover(empty: &mut Option<Header>, dropped: &Header) -> Option<Header> {
    let can_grow =
        |empty: &Header| empty.epoch == dropped.epoch && i32::try_from(dropped.end() - empty.base).is_ok();
    let base = empty.take_if(|empty| can_grow(empty)).map_or(dropped.base, |empty| empty.base);
    empty.replace(Header::empty_batch(base, dropped.end(), dropped.epoch))
}
