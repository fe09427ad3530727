//! Several runs read as one: [`Scan`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::run::{Cursor, Order, Rank, Run};
use crate::entry::{Entry, KeyHash, Turn};
use crate::pages::{Error, Pages};

pub const START: Rank = (KeyHash::NONE, Turn::BEFORE_ALL);

/// What the runs together have at one rank.
#[derive(Clone, Copy)]
pub enum Found {
    /// An entry, or a tombstone whose entry is elsewhere.
    One(Entry),
    /// An entry and its tombstone. It is shown, so that a caller can bound its work.
    Cancelled(Rank),
}

pub struct Scan {
    order: Order,
    /// Each with its run's floor as it was.
    cursors: Vec<(Cursor, Turn)>,
    heads: BinaryHeap<Reverse<(Rank, usize)>>,
    only: Option<KeyHash>,
}

impl Scan {
    /// By key, it ends with the key that it begins in, unless it begins at the [`START`].
    pub fn after<'a>(
        pages: &mut Pages,
        runs: impl IntoIterator<Item = &'a Run>,
        order: Order,
        (key, turn): Rank,
    ) -> Result<Scan, Error> {
        let only = Some(key).filter(|key| key.is_key());
        let mut scan = Scan { order, cursors: Vec::new(), heads: BinaryHeap::new(), only };
        for run in runs {
            if only.is_some() && !run.may_have(pages, key)? {
                continue;
            }
            scan.cursors.push((Cursor::after(pages, run, order, (key, turn.max(run.floor)))?, run.floor));
            scan.queue(scan.cursors.len() - 1);
        }
        Ok(scan)
    }

    fn queue(&mut self, index: usize) {
        let head = self.cursors[index].0.entry().filter(|entry| self.only.is_none_or(|key| key == entry.key));
        self.heads.extend(head.map(|entry| Reverse((self.order.rank(&entry), index))));
    }

    pub fn peek(&self) -> Option<Rank> {
        self.heads.peek().map(|Reverse((rank, _))| *rank)
    }

    pub fn next(&mut self, pages: &mut Pages) -> Result<Option<Found>, Error> {
        let Some(rank) = self.peek() else { return Ok(None) };
        let mut found = Found::Cancelled(rank);
        while let Some(&Reverse((_, index))) = self.heads.peek().filter(|head| head.0.0 == rank) {
            self.heads.pop();
            let (cursor, floor) = &mut self.cursors[index];
            if let Some(entry) = cursor.entry().filter(|entry| entry.turn > *floor) {
                found = found.with(entry, rank);
            }
            cursor.advance(pages)?;
            self.queue(index);
        }
        Ok(Some(found))
    }
}

impl Found {
    pub fn with(self, entry: Entry, rank: Rank) -> Found {
        match self {
            Found::One(other) if other.is_tombstone != entry.is_tombstone => Found::Cancelled(rank),
            _ => Found::One(entry),
        }
    }

    pub fn rank(self, order: Order) -> Rank {
        match self {
            Found::One(entry) => order.rank(&entry),
            Found::Cancelled(rank) => rank,
        }
    }

    /// A tombstone too.
    pub fn entry(self) -> Option<Entry> {
        if let Found::One(entry) = self { Some(entry) } else { None }
    }

    pub fn pending(self) -> Option<Entry> {
        self.entry().filter(|entry| !entry.is_tombstone)
    }
}
