//! All that is pending for one topic, and how events change it: [`Schedule`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, Timestamp};

use crate::delivery::Flight;
use crate::engine::Limits;
use crate::entry::{KeyHash, Turn};
use crate::event::{Change, Event, Position, Writer};
use crate::index::Index;
use crate::item::{Item, ItemKind};
use crate::messages::Additions;
use crate::pages::{Error, Page, Pages};
use crate::transactions::Transactions;

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    /// By partition.
    pub positions: BTreeMap<i32, Position>,
    pub last_arrival: Timestamp,
    /// The records that have a time to go at.
    pub index: Index,
    /// Half messages, by their next checks and their ids.
    pub undecided: Index,
    /// What has become of messages, by when that is forgotten and by their ids.
    pub outcomes: Index,
    pub transactions: Transactions,
    /// The records that are being written to the target. There is one flight at a time.
    pub flight: Option<Flight>,
    /// Of the last flight.
    pub sequence: u64,
    pub delivered: u64,
    pub cancelled: u64,
    /// Searches by key, a long one as several, since the last checkpoint, which the next leader would have to repeat.
    #[serde(skip)]
    pub searches: usize,
    /// Since the engine was loaded.
    #[serde(skip)]
    pub has_flown: bool,
}

/// What applying an event needs.
pub struct Context<'a> {
    pub pages: &'a mut Pages,
    pub limits: &'a Limits,
    /// This schedule's share of the limit, for a transaction's items. No other event adds holds.
    pub max_holds: usize,
}

impl Schedule {
    pub fn apply(&mut self, context: &mut Context, page: &Page, event: Event) -> Result<(), Error> {
        self.positions.extend(event.reached);
        match event.change {
            Change::Items { arrived, transaction } => {
                self.last_arrival = arrived;
                match transaction {
                    Some(writer) => {
                        let end = event.reached.map_or(Offset(0), |(_, position)| position.offset);
                        self.transactions.add(writer, page, end, context.max_holds)
                    }
                    None => self.take_in(context, page)?,
                }
            }
            Change::TransactionEnded { transaction, committed } => {
                self.end(context, transaction, committed)?
            }
            Change::Messages { arrived, additions: Additions { due, undecided, outcomes, cancelled } } => {
                (self.last_arrival, self.cancelled) = (arrived, self.cancelled + cancelled);
                for (index, entries) in self.indexes_mut().into_iter().zip([due, undecided, outcomes]) {
                    entries.into_iter().for_each(|entry| index.add(entry));
                }
            }
            Change::TookOff(flight) => self.take_off(context.pages, flight)?,
            Change::Landed { returned } => self.land(&returned),
        }
        self.indexes_mut()
            .into_iter()
            .try_for_each(|index| index.flush_if_full(context.pages, context.limits))
    }

    pub fn indexes(&self) -> [&Index; 3] {
        [&self.index, &self.undecided, &self.outcomes]
    }

    pub fn indexes_mut(&mut self) -> [&mut Index; 3] {
        [&mut self.index, &mut self.undecided, &mut self.outcomes]
    }

    fn take_in(&mut self, context: &mut Context, page: &Page) -> Result<(), Error> {
        Item::all_of(page)
            .filter(|item| item.kind != ItemKind::Cancel)
            .for_each(|item| self.index.add(item.entry()));
        for cancel in last_cancels(page) {
            self.transactions.note_cancel(&cancel);
            self.cancel(context, &cancel)?;
        }
        self.index.flush_if_full(context.pages, context.limits)
    }

    /// A key may have any number of records, so it takes them a step at a time.
    fn cancel(&mut self, Context { pages, limits, .. }: &mut Context, cancel: &Item) -> Result<(), Error> {
        let (mut after, mut visited) = (Turn::BEFORE_ALL, 0);
        loop {
            let (mut reader, mut found) = (self.index.of_key(pages, cancel.key, after)?, Vec::new());
            while found.len() < limits.step_entries
                && let Some((turn, next)) = reader.next(pages)?
            {
                (after, visited) = (turn, visited + 1);
                found.extend(next.pending().filter(|entry| entry.turn.written < cancel.place));
            }
            drop(reader);
            found.iter().for_each(|entry| self.index.add(entry.tombstone()));
            self.cancelled += found.len() as u64;
            if found.len() < limits.step_entries {
                self.searches += 1 + visited / limits.node_entries;
                return Ok(());
            }
            self.index.flush_if_full(pages, limits)?;
        }
    }

    /// Its items count as of when they were written, so a cancel that has come since still takes them.
    fn end(&mut self, context: &mut Context, writer: Writer, committed: bool) -> Result<(), Error> {
        let Some(transaction) = self.transactions.end(writer).filter(|_| committed) else { return Ok(()) };
        for offset in transaction.pages {
            let Some(page) = context.pages.read(offset)? else { continue };
            self.take_in(context, &page)?;
            // The next leader would have to read it again too.
            context.pages.tail.add(&page);
        }
        for offset in transaction.cancels {
            let Some(page) = context.pages.read(offset)? else { continue };
            for cancel in last_cancels(&page) {
                self.cancel(context, &cancel)?;
            }
        }
        Ok(())
    }

    /// The first page that it needs.
    pub fn oldest(&self) -> Option<Offset> {
        let flying = self.flight.iter().flat_map(Flight::entries).map(|entry| entry.place.page());
        flying
            .chain(self.indexes().into_iter().filter_map(Index::oldest))
            .chain(self.transactions.oldest())
            .min()
    }
}

/// Of each key, since it takes all that an earlier one would.
fn last_cancels(page: &Page) -> impl Iterator<Item = Item<'_>> {
    let cancels = Item::all_of(page).filter(|item| item.kind == ItemKind::Cancel);
    BTreeMap::<KeyHash, Item>::from_iter(cancels.map(|cancel| (cancel.key, cancel))).into_values()
}
