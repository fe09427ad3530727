//! A schedule's open transactions, and the records that must wait for them: [`Transactions`].
//!
//! A transaction may have been committed although its marker has yet to arrive. So a record is held while an
//! open one has a cancel for its key, or a record of its key that would go first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, ProducerId, Timestamp};

use crate::entry::{Entry, KeyHash};
use crate::event::Writer;
use crate::item::{Item, ItemKind};
use crate::pages::Page;

#[derive(Default, Serialize, Deserialize)]
pub struct Transactions {
    open: BTreeMap<Writer, Transaction>,
    /// From which due time each of them holds a key's records.
    holds: BTreeMap<(KeyHash, Writer), Timestamp>,
    /// The same for all keys, by those that have had more than `holds` has room for.
    wide_holds: BTreeMap<Writer, Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Transaction {
    /// Its items, which are in no index yet.
    pub pages: Vec<Offset>,
    /// Pages with cancels that have taken effect meanwhile, and that may be meant for its records.
    pub cancels: Vec<Offset>,
    keys: Vec<KeyHash>,
    /// Where the records of its first page end in their partition.
    first_end: Offset,
}

impl Transactions {
    pub fn add(&mut self, writer: Writer, page: &Page, end: Offset, max_holds: usize) {
        let new = || Transaction { first_end: end, ..Transaction::default() };
        let transaction = self.open.entry(writer).or_insert_with(new);
        transaction.pages.push(page.offset);
        for item in Item::all_of(page).filter(|item| item.key.is_key()) {
            let from = if item.kind == ItemKind::Cancel { Timestamp(i64::MIN) } else { item.due };
            let has_room = self.holds.len() < max_holds;
            let held = match self.holds.get_mut(&(item.key, writer)) {
                Some(held) => held,
                None if has_room => {
                    transaction.keys.push(item.key);
                    self.holds.entry((item.key, writer)).or_insert(from)
                }
                None => self.wide_holds.entry(writer).or_insert(from),
            };
            *held = from.min(*held);
        }
    }

    pub fn holds(&self) -> usize {
        self.holds.len()
    }

    pub fn end(&mut self, writer: Writer) -> Option<Transaction> {
        let transaction = self.open.remove(&writer)?;
        transaction.keys.iter().for_each(|key| _ = self.holds.remove(&(*key, writer)));
        self.wide_holds.remove(&writer);
        Some(transaction)
    }

    /// Those that may never get a marker, if their partition goes on at `from` and not at `reached`. Either it has lost
    /// all their records, or it no longer has a part that the engine has lost.
    pub fn orphans(&self, partition: i32, reached: Offset, from: Offset) -> Vec<Writer> {
        let open = self.open.iter().filter(|(writer, _)| writer.partition == partition);
        open.filter(|(_, it)| from > reached || from < it.first_end).map(|(writer, _)| *writer).collect()
    }

    fn holds_on(
        holds: &BTreeMap<(KeyHash, Writer), Timestamp>,
        key: KeyHash,
    ) -> impl Iterator<Item = (&Writer, &Timestamp)> {
        let first = Writer { partition: i32::MIN, producer: ProducerId(i64::MIN) };
        let of_key = holds.range((key, first)..).take_while(move |((other, _), _)| *other == key);
        of_key.map(|((_, writer), from)| (writer, from))
    }

    pub fn note_cancel(&mut self, cancel: &Item) {
        for (writer, _) in Self::holds_on(&self.holds, cancel.key).chain(&self.wide_holds) {
            let page = cancel.place.page();
            let unaware = self.open.get_mut(writer).filter(|it| it.cancels.last() != Some(&page));
            unaware.into_iter().for_each(|transaction| transaction.cancels.push(page));
        }
    }

    pub fn hold(&self, entry: &Entry) -> bool {
        let mut holds = Self::holds_on(&self.holds, entry.key).chain(&self.wide_holds);
        entry.key.is_key() && holds.any(|(_, from)| *from <= entry.turn.due)
    }

    /// The first page that they need.
    pub fn oldest(&self) -> Option<Offset> {
        self.open.values().flat_map(|it| it.pages.first().into_iter().chain(&it.cancels)).min().copied()
    }
}
