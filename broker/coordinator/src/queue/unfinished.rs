//! A queue's unfinished records, in the pages in which they are stored: [`UnfinishedRecords`].

use std::collections::BTreeMap;

use tailrace_types::{Offset, Timestamp};

use super::{Cause, Holder, Key, Moment};
use crate::share::{PAGES, page_of};
use crate::{DeliveryState, Pending};

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub state: State,
    /// `None` if it is under no order.
    pub key: Option<Key>,
    /// Those that have ended.
    pub deliveries: u8,
    pub is_suspect: bool,
    /// It shares a batch with the offset before it.
    pub continues_batch: bool,
    /// It has left the log, and is delivered from its dead letter.
    pub is_copy: bool,
}

impl Entry {
    pub const NEW: Entry = Entry {
        state: State::Available,
        key: None,
        deliveries: 0,
        is_suspect: false,
        continues_batch: false,
        is_copy: false,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Available,
    Locked,
    Waiting(Moment),
    Invisible { until: Moment, holder: Holder, is_postponed: bool },
    Dead(Cause),
}

#[derive(Debug, Default)]
pub struct UnfinishedRecords {
    pages: BTreeMap<u8, BTreeMap<Offset, Entry>>,
    len: usize,
    /// A bit for each page that has changed since the last snapshot, and for each in snapshots not known to be saved.
    changed: u128,
    unsaved: u128,
}

const _: () = assert!(PAGES as u32 <= u128::BITS);

impl UnfinishedRecords {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, offset: Offset) -> Option<&Entry> {
        self.pages.get(&page_of(offset))?.get(&offset)
    }

    pub fn below(&self, end: Offset) -> Vec<(Offset, Entry)> {
        self.pages
            .values()
            .flat_map(|page| page.range(..end))
            .map(|(offset, entry)| (*offset, *entry))
            .collect()
    }

    pub fn touch(&mut self, offset: Offset) -> u8 {
        let page = page_of(offset);
        self.changed |= 1 << page;
        page
    }

    pub fn insert(&mut self, offset: Offset, entry: Entry) {
        let page = self.touch(offset);
        self.len += usize::from(self.pages.entry(page).or_default().insert(offset, entry).is_none());
    }

    pub fn change(&mut self, offset: Offset) -> &mut Entry {
        let page = self.touch(offset);
        self.pages
            .get_mut(&page)
            .and_then(|page| page.get_mut(&offset))
            .expect("a record in a line is in the ledger")
    }

    pub fn remove(&mut self, offset: Offset) -> Option<Entry> {
        let page = self.touch(offset);
        self.pages.get_mut(&page)?.remove(&offset).inspect(|_| self.len -= 1)
    }

    /// `opened` is moment 0 by the wall clock.
    pub fn changed_pages(&mut self, opened: Timestamp) -> Vec<(u8, Vec<Pending>)> {
        self.unsaved |= std::mem::take(&mut self.changed);
        self.pages.retain(|_, entries| !entries.is_empty());
        let pages = (0..PAGES).filter(|page| self.unsaved & 1 << page != 0);
        pages.map(|page| (page, self.pages.get(&page).map_or(Vec::new(), |it| ranges(it, opened)))).collect()
    }

    pub fn saved(&mut self) {
        self.unsaved = 0;
    }
}

fn ranges(entries: &BTreeMap<Offset, Entry>, opened: Timestamp) -> Vec<Pending> {
    let (mut ranges, time) = (Vec::<Pending>::new(), |at| Timestamp(opened.0.saturating_add_unsigned(at)));
    for (&offset, entry) in entries {
        let state = match entry.state {
            State::Available => DeliveryState::Available,
            State::Locked => DeliveryState::Locked,
            State::Waiting(until) => DeliveryState::WaitingUntil(time(until)),
            State::Invisible { until, holder, is_postponed } => {
                DeliveryState::Invisible { until: time(until), holder, is_postponed }
            }
            State::Dead(cause) => DeliveryState::Dead(cause),
        };
        let one = Pending {
            first: offset,
            count: 1,
            deliveries: entry.deliveries,
            is_suspect: entry.is_suspect,
            state,
        };
        match ranges.last_mut() {
            Some(last)
                if one == (Pending { first: last.first + i64::from(last.count), count: 1, ..*last }) =>
            {
                last.count += 1
            }
            _ => ranges.push(one),
        }
    }
    ranges
}
