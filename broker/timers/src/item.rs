//! Records and cancels as pages hold them: [`Item`].
//!
//! An item is a CRC-32C of the rest, its kind, its time, when it arrived, its key's hash, the length of its content, and that content.

use std::ops::Range;

use bytes::{Buf, BufMut};
use tailrace_log::batch::RecordView;
use tailrace_types::{Offset, Timestamp};

use crate::entry::{Entry, KeyHash, NEVER, Place, Turn};
use crate::pages::{Error, Page, Pages};

/// A page ends with the item that takes it past this.
pub const PAGE_BYTES: usize = 15 << 10;
pub const HEADER_BYTES: usize = 41;
/// Up to so many items of a page are read one by one. Records that are due together may lie far apart.
const MAX_READ_ALONE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum ItemKind {
    Timer = 1,
    /// Its time could not be read, so it waits to be cancelled.
    Malformed = 2,
    Cancel = 3,
    /// Its key is its message's id, and its time counts once it is committed.
    Half = 4,
}

pub struct Item<'a> {
    pub place: Place,
    pub kind: ItemKind,
    pub due: Timestamp,
    pub arrived: Timestamp,
    pub key: KeyHash,
    /// A cancel has none.
    pub content: &'a [u8],
    /// All of it, as stored.
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    pub fn put(out: &mut Vec<u8>, kind: ItemKind, due: Timestamp, arrived: Timestamp, record: &RecordView) {
        Item::put_with(out, kind, (due, arrived), KeyHash::of(record.key), |out| {
            if kind != ItemKind::Cancel {
                record.put_content(out);
            }
        });
    }

    pub fn put_content(
        out: &mut Vec<u8>,
        kind: ItemKind,
        times: (Timestamp, Timestamp),
        key: KeyHash,
        content: &[u8],
    ) {
        Item::put_with(out, kind, times, key, |out| out.extend_from_slice(content));
    }

    fn put_with(
        out: &mut Vec<u8>,
        kind: ItemKind,
        (due, arrived): (Timestamp, Timestamp),
        key: KeyHash,
        put_content: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = out.len();
        out.put_u32(0);
        out.put_u8(kind as u8);
        out.put_i64(due.0);
        out.put_i64(arrived.0);
        out.put_u128(key.0);
        out.put_u32(0);
        put_content(out);
        let content_bytes = out.len() - start - HEADER_BYTES;
        (&mut out[start + HEADER_BYTES - 4..]).put_u32(content_bytes as u32);
        let checksum = crc_fast::crc32_iscsi(&out[start + 4..]);
        (&mut out[start..]).put_u32(checksum);
    }

    fn at(page: &'a Page, position: usize) -> Option<Item<'a>> {
        let all = page.body.get(position..).filter(|_| position <= u16::MAX.into())?;
        Item::parse(all, Place::new(page.offset, position))
    }

    /// For one that was read without its page, and so without that one's checksum.
    fn alone(bytes: &'a [u8], entry: &Entry) -> Option<Item<'a>> {
        let item = Item::parse(bytes, entry.place).filter(|item| item.key == entry.key)?;
        let (checksum, rest) = item.bytes.split_first_chunk()?;
        (u32::from_be_bytes(*checksum) == crc_fast::crc32_iscsi(rest)).then_some(item)
    }

    fn parse(all: &'a [u8], place: Place) -> Option<Item<'a>> {
        let (mut header, rest) = all.split_at_checked(HEADER_BYTES)?;
        header.advance(4);
        let (kind, due, arrived) =
            (header.get_u8(), Timestamp(header.get_i64()), Timestamp(header.get_i64()));
        let key = KeyHash(header.get_u128());
        let kind = [ItemKind::Timer, ItemKind::Malformed, ItemKind::Cancel, ItemKind::Half]
            .into_iter()
            .find(|it| *it as u8 == kind)?;
        let content = rest.get(..header.get_u32() as usize)?;
        let bytes = &all[..HEADER_BYTES + content.len()];
        Some(Item { place, kind, due, arrived, key, content, bytes })
    }

    pub fn all_of(page: &'a Page) -> impl Iterator<Item = Item<'a>> {
        std::iter::successors(Item::at(page, 0), |last| {
            Item::at(page, last.place.position() + last.bytes.len())
        })
    }

    /// From when the record counts as late. Its time may have passed before it arrived.
    pub fn late_from(&self, entry: &Entry) -> Timestamp {
        entry.turn.due.max(self.arrived)
    }

    /// For one that lies where it was first written.
    pub fn entry(&self) -> Entry {
        let due = if self.kind == ItemKind::Malformed { NEVER } else { self.due };
        Entry {
            turn: Turn { due, written: self.place },
            key: self.key,
            place: self.place,
            content_bytes: self.content.len() as u32,
            is_tombstone: false,
        }
    }
}

/// Visits the entries' items with their indexes, reading each page once. It passes over those that are lost.
pub fn visit_items(
    pages: &mut Pages,
    entries: &[Entry],
    mut visit: impl FnMut(usize, Item<'_>),
) -> Result<(), Error> {
    let mut places: Vec<_> = entries.iter().map(|entry| entry.place).zip(0..).collect();
    places.retain(|(place, _)| *place != Place::NOWHERE);
    places.sort_unstable();
    let mut part = Vec::new();
    for mut on_page in places.chunk_by(|a, b| a.0.page() == b.0.page()) {
        let offset: Offset = on_page[0].0.page();
        while let [(place, index), rest @ ..] = on_page
            && rest.len() < MAX_READ_ALONE
            && let entry = &entries[*index]
            && pages.read_part(*place, HEADER_BYTES + entry.content_bytes as usize, &mut part)
            && let Some(item) = Item::alone(&part, entry)
        {
            visit(*index, item);
            on_page = rest;
        }
        if on_page.is_empty() {
            continue;
        }
        let Some(page) = pages.read(offset)? else { continue };
        for (place, index) in on_page {
            let item = Item::at(&page, place.position()).filter(|item| item.key == entries[*index].key);
            visit(*index, item.ok_or(Error::Malformed(offset))?);
        }
    }
    Ok(())
}

/// Each entry's content and when it arrived, unless it is lost. They share one buffer.
pub struct Contents {
    bytes: Vec<u8>,
    ranges: Vec<Option<(Range<usize>, Timestamp)>>,
}

impl Contents {
    pub fn read(pages: &mut Pages, entries: &[Entry]) -> Result<Contents, Error> {
        let mut bytes = Vec::with_capacity(entries.iter().map(|entry| entry.content_bytes as usize).sum());
        let mut ranges = vec![None; entries.len()];
        visit_items(pages, entries, |index, item| {
            ranges[index] = Some((bytes.len()..bytes.len() + item.content.len(), item.arrived));
            bytes.extend_from_slice(item.content);
        })?;
        Ok(Contents { bytes, ranges })
    }

    pub fn get(&self, index: usize) -> Option<(&[u8], Timestamp)> {
        self.ranges[index].clone().map(|(range, arrived)| (&self.bytes[range], arrived))
    }
}
