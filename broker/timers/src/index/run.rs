//! Entries that never change again, as a tree of pages for each order: [`Run`].
//!
//! A node is its height, the [`Tally`] of the leaves before it, the count of its entries, and those. Above the
//! leaves, an entry is its child's first, with that child as its place. In the tree by key, the leaves' parents end
//! with a Bloom filter for each.

use std::ops::{Add, Sub};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use tailrace_types::Offset;

use super::bloom;
use crate::entry::{Entry, KeyHash, Place, Turn};
use crate::pages::{Error, Kind, Pages};

const HEADER_BYTES: usize = 19;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    ByTime = 0,
    ByKey = 1,
}

/// What entries are sorted by.
pub type Rank = (KeyHash, Turn);

impl Order {
    pub fn rank(self, entry: &Entry) -> Rank {
        (if self == Order::ByKey { entry.key } else { KeyHash::NONE }, entry.turn)
    }
}

/// Records and their contents' bytes. A tombstone counts against them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub records: i64,
    pub bytes: i64,
}

impl Tally {
    pub fn of(entry: &Entry) -> Tally {
        let sign = if entry.is_tombstone { -1 } else { 1 };
        Tally { records: sign, bytes: sign * i64::from(entry.content_bytes) }
    }
}

impl Add for Tally {
    type Output = Tally;

    fn add(self, other: Tally) -> Tally {
        Tally {
            records: self.records.wrapping_add(other.records),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }
}

impl Sub for Tally {
    type Output = Tally;

    fn sub(self, other: Tally) -> Tally {
        Tally {
            records: self.records.wrapping_sub(other.records),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// By [`Order`].
    pub roots: [Offset; 2],
    /// The entries up to here have left it.
    pub floor: Turn,
    pub last: Turn,
    pub len: u64,
    pub tally: Tally,
    /// The first page that it, or one of its records, lies in.
    pub oldest: Offset,
}

impl Run {
    /// `None` for no entries. They are sorted by time.
    pub fn write(pages: &mut Pages, mut entries: Vec<Entry>, fanout: usize) -> Result<Option<Run>, Error> {
        let (mut by_time, mut by_key) = TreeWriter::pair(pages, fanout);
        entries.iter().try_for_each(|entry| by_time.push(pages, entry))?;
        entries.sort_unstable_by_key(|entry| Order::ByKey.rank(entry));
        entries.iter().try_for_each(|entry| by_key.push(pages, entry))?;
        Run::of(pages, by_time, by_key)
    }

    pub fn of(
        pages: &mut Pages,
        mut by_time: TreeWriter,
        mut by_key: TreeWriter,
    ) -> Result<Option<Run>, Error> {
        let roots = by_time.finish(pages)?.zip(by_key.finish(pages)?);
        let TreeWriter { last, len, tally, oldest, .. } = by_time;
        Ok(roots.map(|roots| Run { roots: roots.into(), floor: Turn::BEFORE_ALL, last, len, tally, oldest }))
    }

    pub fn is_spent(&self) -> bool {
        self.floor >= self.last
    }

    /// Whether it may have any.
    pub fn has_tombstones(&self) -> bool {
        self.tally.records != self.len as i64
    }

    /// It reads no leaf, unless the root is one.
    pub fn may_have(&self, pages: &mut Pages, key: KeyHash) -> Result<bool, Error> {
        let mut offset = self.roots[Order::ByKey as usize];
        loop {
            let node = Node::parse(offset, pages.node(offset, true)?)?;
            let passed = node.passed(Order::ByKey, (key, Turn::BEFORE_ALL));
            let is_next = passed < node.all().len() && node.entry(passed).key == key;
            let Some(index) = passed.checked_sub(1).filter(|_| !is_next && node.height > 0) else {
                return Ok(is_next);
            };
            if node.height == 1 {
                let bytes = node.filters.len() / node.all().len();
                return Ok(bloom::may_have(&node.filters[index * bytes..][..bytes], key));
            }
            // A child is written before its parent.
            offset = Some(node.entry(index).place.page())
                .filter(|child| *child < offset)
                .ok_or(Error::Malformed(offset))?;
        }
    }

    /// Of the entries that are left, those after this turn.
    pub fn tally_after(&self, pages: &mut Pages, turn: Turn) -> Result<Tally, Error> {
        match turn.max(self.floor) {
            Turn::BEFORE_ALL => Ok(self.tally),
            turn if turn >= self.last => Ok(Tally::default()),
            turn => {
                let cursor = Cursor::after(pages, self, Order::ByTime, (KeyHash::NONE, turn))?;
                let Some((leaf, index)) = cursor.path.last() else { return Ok(Tally::default()) };
                Ok((0..*index).fold(self.tally - leaf.before, |left, at| left - Tally::of(&leaf.entry(at))))
            }
        }
    }
}

/// Takes entries in order, and holds one unfinished node of each height.
pub struct TreeWriter {
    order: Order,
    fanout: usize,
    open: Vec<OpenNode>,
    last: Turn,
    len: u64,
    tally: Tally,
    pub oldest: Offset,
}

#[derive(Default)]
struct OpenNode {
    before: Tally,
    entries: Vec<Entry>,
    filters: Vec<u8>,
}

impl TreeWriter {
    /// By time, and by key.
    pub fn pair(pages: &Pages, fanout: usize) -> (TreeWriter, TreeWriter) {
        let new = |order| {
            let (open, len, tally) = Default::default();
            TreeWriter { order, fanout, open, last: Turn::BEFORE_ALL, len, tally, oldest: pages.end() }
        };
        (new(Order::ByTime), new(Order::ByKey))
    }

    pub fn push(&mut self, pages: &mut Pages, entry: &Entry) -> Result<(), Error> {
        self.add(pages, 0, (*entry, Vec::new()))?;
        (self.last, self.len, self.tally) = (entry.turn, self.len + 1, self.tally + Tally::of(entry));
        self.oldest = self.oldest.min(entry.place.page());
        Ok(())
    }

    fn add(
        &mut self,
        pages: &mut Pages,
        height: usize,
        (entry, filter): (Entry, Vec<u8>),
    ) -> Result<(), Error> {
        if height == self.open.len() {
            self.open.push(OpenNode::default());
        }
        if self.open[height].entries.len() == self.fanout {
            let link = self.close(pages, height)?;
            self.add(pages, height + 1, link)?;
        }
        let node = &mut self.open[height];
        if node.entries.is_empty() {
            node.before = self.tally;
        }
        node.entries.push(entry);
        node.filters.extend(filter);
        Ok(())
    }

    /// Returns the entry and the filter for its parent.
    fn close(&mut self, pages: &mut Pages, height: usize) -> Result<(Entry, Vec<u8>), Error> {
        let OpenNode { before, entries, filters } = &mut self.open[height];
        let mut body = Vec::with_capacity(HEADER_BYTES + entries.len() * Entry::BYTES + filters.len());
        body.put_u8(height as u8);
        body.put_i64(before.records);
        body.put_i64(before.bytes);
        body.put_u16(entries.len() as u16);
        entries.iter().for_each(|entry| entry.put(&mut body));
        body.append(filters);
        let link = Entry { place: Place::new(pages.append(Kind::Node, &body, &())?.offset, 0), ..entries[0] };
        let has_filter = height == 0 && self.order == Order::ByKey;
        let filter = has_filter.then(|| bloom::filter_of(entries.iter().map(|entry| entry.key), self.fanout));
        entries.clear();
        Ok((link, filter.unwrap_or_default()))
    }

    /// Returns the root.
    fn finish(&mut self, pages: &mut Pages) -> Result<Option<Offset>, Error> {
        let mut height = 0;
        while height < self.open.len() {
            let link = self.close(pages, height)?;
            height += 1;
            if height == self.open.len() {
                return Ok(Some(link.0.place.page()));
            }
            self.add(pages, height, link)?;
        }
        Ok(None)
    }
}

struct Node {
    height: u8,
    before: Tally,
    entries: Bytes,
    filters: Bytes,
}

impl Node {
    fn parse(offset: Offset, mut body: Bytes) -> Result<Node, Error> {
        if body.len() < HEADER_BYTES {
            return Err(Error::Malformed(offset));
        }
        let (height, before) = (body.get_u8(), Tally { records: body.get_i64(), bytes: body.get_i64() });
        match usize::from(body.get_u16()) * Entry::BYTES {
            len if len == 0 || len > body.len() => Err(Error::Malformed(offset)),
            len => Ok(Node { height, before, entries: body.split_to(len), filters: body }),
        }
    }

    /// How many of its entries are at or before `rank`.
    fn passed(&self, order: Order, rank: Rank) -> usize {
        self.all().partition_point(|entry| order.rank(&Entry::parse(entry)) <= rank)
    }

    fn all(&self) -> &[[u8; Entry::BYTES]] {
        self.entries.as_chunks().0
    }

    fn entry(&self, index: usize) -> Entry {
        Entry::parse(&self.all()[index])
    }
}

/// A position in one of a run's trees. It shows entries whatever the run's floor.
pub struct Cursor {
    /// From the root to a leaf, each with the index that it is at. It is empty at the end.
    path: Vec<(Node, usize)>,
}

impl Cursor {
    /// At the first entry after `rank`.
    pub fn after(pages: &mut Pages, run: &Run, order: Order, rank: Rank) -> Result<Cursor, Error> {
        let (mut cursor, mut offset) = (Cursor { path: Vec::new() }, run.roots[order as usize]);
        loop {
            // Keys come at random, and their leaves would only push the parents out of the cache.
            let is_leaf = cursor.path.last().is_some_and(|(parent, _)| parent.height == 1);
            let node = cursor.child(pages, offset, order == Order::ByTime || !is_leaf)?;
            let passed = node.passed(order, rank);
            if node.height == 0 {
                cursor.path.push((node, passed));
                return cursor.settle(pages).map(|()| cursor);
            }
            let index = passed.saturating_sub(1);
            offset = node.entry(index).place.page();
            cursor.path.push((node, index));
        }
    }

    /// Heights must fall, or a wrong page could lead in a circle.
    fn child(&self, pages: &mut Pages, offset: Offset, keep: bool) -> Result<Node, Error> {
        let node = Node::parse(offset, pages.node(offset, keep)?)?;
        match self.path.last() {
            Some((parent, _)) if node.height >= parent.height => Err(Error::Malformed(offset)),
            _ => Ok(node),
        }
    }

    pub fn entry(&self) -> Option<Entry> {
        self.path.last().map(|(leaf, index)| leaf.entry(*index))
    }

    pub fn advance(&mut self, pages: &mut Pages) -> Result<(), Error> {
        self.path.last_mut().into_iter().for_each(|(_, index)| *index += 1);
        self.settle(pages)
    }

    fn settle(&mut self, pages: &mut Pages) -> Result<(), Error> {
        while let Some((node, index)) = self.path.last() {
            if *index == node.all().len() {
                self.path.pop();
                self.path.last_mut().into_iter().for_each(|(_, index)| *index += 1);
            } else if node.height > 0 {
                let child = self.child(pages, node.entry(*index).place.page(), false)?;
                self.path.push((child, 0));
            } else {
                break;
            }
        }
        Ok(())
    }
}

/// Visits all that is left of a tree.
pub fn salvage(
    pages: &mut Pages,
    root: Offset,
    visit: &mut impl FnMut(&mut Pages, Entry) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut waiting = vec![root];
    while let Some(offset) = waiting.pop() {
        let node = match pages.node(offset, false) {
            Err(Error::LostNode(_)) => continue,
            body => Node::parse(offset, body?)?,
        };
        let mut entries = node.all().iter().map(Entry::parse);
        match node.height {
            0 => entries.try_for_each(|entry| visit(pages, entry))?,
            // A child is written before its parent.
            _ => waiting.extend(entries.rev().map(|link| link.place.page()).filter(|child| *child < offset)),
        }
    }
    Ok(())
}
