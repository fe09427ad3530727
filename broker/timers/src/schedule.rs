//! All that is pending for one schedule topic, and how events change it: [`Schedule`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, Timestamp};

use crate::delivery::Flight;
use crate::engine::Limits;
use crate::entry::{Entry, KeyHash, Ticket, Turn, UNDECIDED};
use crate::event::{Change, Event, Position, Writer};
use crate::index::Index;
use crate::item::{Item, ItemKind, visit_items};
use crate::pages::{Error, Page, Pages};
use crate::transactions::Transactions;

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    /// By partition.
    pub positions: BTreeMap<i32, Position>,
    pub last_arrival: Timestamp,
    pub index: Index,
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
            Change::Decided { ticket, committed, at } => self.decide(context.pages, ticket, committed, at)?,
            Change::TookOff(flight) => self.take_off(context.pages, flight)?,
            Change::Landed { returned } => self.land(&returned),
        }
        self.index.flush_if_full(context.pages, context.limits)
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

    pub fn undecided(&self, pages: &mut Pages, ticket: Ticket) -> Result<Option<Entry>, Error> {
        let turn = Turn { due: UNDECIDED, written: ticket.0 };
        let first = self.index.by_time(pages, turn.previous())?.next(pages)?;
        Ok(first.and_then(|(_, found)| found.pending()).filter(|entry| entry.turn == turn))
    }

    fn decide(
        &mut self,
        pages: &mut Pages,
        ticket: Ticket,
        committed: bool,
        at: Timestamp,
    ) -> Result<(), Error> {
        let Some(entry) = self.undecided(pages, ticket)? else { return Ok(()) };
        self.searches += 1;
        self.index.add(entry.tombstone());
        if committed {
            let mut due = at;
            visit_items(pages, &[entry], |_, item| due = due.max(item.due))?;
            self.index.add(Entry { turn: Turn { due, ..entry.turn }, ..entry });
        } else {
            self.cancelled += 1;
        }
        Ok(())
    }

    /// The first page that it needs.
    pub fn oldest(&self) -> Option<Offset> {
        let flying = self.flight.iter().flat_map(Flight::entries).map(|entry| entry.place.page());
        flying.chain(self.index.oldest()).chain(self.transactions.oldest()).min()
    }
}

/// Of each key, since it takes all that an earlier one would.
fn last_cancels(page: &Page) -> impl Iterator<Item = Item<'_>> {
    let cancels = Item::all_of(page).filter(|item| item.kind == ItemKind::Cancel);
    BTreeMap::<KeyHash, Item>::from_iter(cancels.map(|cancel| (cancel.key, cancel))).into_values()
}
