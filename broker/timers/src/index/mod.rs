//! One schedule's pending records, by time and by key: [`Index`], a log-structured merge tree.
//!
//! New entries gather in memory, and are then written as a `run`. A cancel adds a tombstone. A delivery adds nothing:
//! it raises the runs' floors. In the background, runs are joined (`merge`) and moved (`rewrite`).

mod bloom;
mod merge;
mod rewrite;
mod run;
mod scan;

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::ops::Bound::{Excluded, Included, Unbounded};

use serde::{Deserialize, Serialize};
use tailrace_types::Offset;

use crate::engine::Limits;
use crate::entry::{Entry, KeyHash, NEVER, Turn};
use crate::pages::{Error, Pages};
use merge::Merge;
use run::{Order, Rank, Run};
use scan::Scan;

pub use rewrite::relocate;
pub use run::Tally;
pub use scan::Found;

/// It is stored only when nothing is in memory alone.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    runs: Vec<Run>,
    #[serde(skip)]
    recent: BTreeMap<Turn, Entry>,
    #[serde(skip)]
    recent_by_key: BTreeSet<Rank>,
    #[serde(skip)]
    merges: Vec<Merge>,
}

impl Index {
    /// An entry and its tombstone undo each other.
    pub fn add(&mut self, entry: Entry) {
        match self.recent.entry(entry.turn) {
            Slot::Occupied(other) if other.get().is_tombstone != entry.is_tombstone => {
                other.remove();
                self.recent_by_key.remove(&(entry.key, entry.turn));
            }
            slot => {
                slot.insert_entry(entry);
                self.recent_by_key.insert((entry.key, entry.turn));
            }
        }
    }

    pub fn recent_len(&self) -> usize {
        self.recent.len()
    }

    /// It may be false although all that it holds is cancelled.
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.runs.is_empty()
    }

    pub fn flush(&mut self, pages: &mut Pages, limits: &Limits) -> Result<(), Error> {
        self.runs.extend(Run::write(pages, self.recent.values().copied().collect(), limits.node_entries)?);
        (self.recent, self.recent_by_key) = Default::default();
        self.catch_up(pages, limits)
    }

    pub fn flush_if_full(&mut self, pages: &mut Pages, limits: &Limits) -> Result<(), Error> {
        if self.recent.len() >= limits.recent_entries { self.flush(pages, limits) } else { Ok(()) }
    }

    pub fn by_time(&self, pages: &mut Pages, after: Turn) -> Result<Reader<'_>, Error> {
        let recent = self.recent.range((Excluded(after), Unbounded)).map(|(_, entry)| *entry);
        Reader::new(pages, self, Order::ByTime, (KeyHash::NONE, after), Box::new(recent))
    }

    /// One key's, by time.
    pub fn of_key(&self, pages: &mut Pages, key: KeyHash, after: Turn) -> Result<Reader<'_>, Error> {
        let ranks = self.recent_by_key.range((Excluded((key, after)), Included((key, Turn::last_at(NEVER)))));
        let recent = ranks.filter_map(|(_, turn)| self.recent.get(turn).copied());
        Reader::new(pages, self, Order::ByKey, (key, after), Box::new(recent))
    }

    /// Removes the entries up to `through`, but for those that are `kept`. All their tombstones go with them.
    pub fn pass(&mut self, through: Turn, kept: impl IntoIterator<Item = Entry>) {
        for run in &mut self.runs {
            run.floor = run.floor.max(through);
        }
        self.merges.iter_mut().for_each(|merge| merge.pass(through));
        self.runs.retain(|run| !run.is_spent() || self.merges.iter().any(|merge| merge.reads(run)));
        while let Some(first) = self.recent.first_entry().filter(|first| *first.key() <= through) {
            let entry = first.remove();
            self.recent_by_key.remove(&(entry.key, entry.turn));
        }
        kept.into_iter().for_each(|entry| self.add(entry));
    }

    /// Of the pending records after this turn.
    pub fn tally_after(&self, pages: &mut Pages, turn: Turn) -> Result<Tally, Error> {
        let recent = self.recent.range((Excluded(turn), Unbounded));
        let recent = recent.fold(Tally::default(), |sum, (_, entry)| sum + Tally::of(entry));
        self.runs.iter().try_fold(recent, |sum, run| Ok(sum + run.tally_after(pages, turn)?))
    }

    /// The first page that it needs.
    pub fn oldest(&self) -> Option<Offset> {
        let recent = self.recent.values().map(|entry| entry.place.page());
        self.runs
            .iter()
            .map(|run| run.oldest)
            .chain(self.merges.iter().map(Merge::oldest))
            .chain(recent)
            .min()
    }
}

/// Reads the runs together with what is in memory.
pub struct Reader<'a> {
    order: Order,
    scan: Scan,
    recent: Peekable<Box<dyn Iterator<Item = Entry> + 'a>>,
}

impl<'a> Reader<'a> {
    fn new(
        pages: &mut Pages,
        index: &Index,
        order: Order,
        after: Rank,
        recent: Box<dyn Iterator<Item = Entry> + 'a>,
    ) -> Result<Reader<'a>, Error> {
        Ok(Reader { order, scan: Scan::after(pages, &index.runs, order, after)?, recent: recent.peekable() })
    }

    pub fn peek(&mut self) -> Option<Turn> {
        let recent = self.recent.peek().map(|entry| entry.turn);
        recent.into_iter().chain(self.scan.peek().map(|(_, turn)| turn)).min()
    }

    pub fn next(&mut self, pages: &mut Pages) -> Result<Option<(Turn, Found)>, Error> {
        let Some(turn) = self.peek() else { return Ok(None) };
        let stored = match self.scan.peek() {
            Some((_, first)) if first == turn => self.scan.next(pages)?,
            _ => None,
        };
        let found = match (stored, self.recent.next_if(|entry| entry.turn == turn)) {
            (Some(stored), Some(recent)) => Some(stored.with(recent, stored.rank(self.order))),
            (stored, recent) => stored.or(recent.map(Found::One)),
        };
        Ok(found.map(|found| (turn, found)))
    }

    pub fn next_pending(&mut self, pages: &mut Pages) -> Result<Option<Entry>, Error> {
        while let Some((_, found)) = self.next(pages)? {
            if let Some(entry) = found.pending() {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
