//! RocketMQ's delayed and half messages, which come one by one and are known by their ids: [`Order`].
//!
//! A half message lies in the index of the undecided, by when it is next checked. What has become of a message is
//! kept in the index of outcomes for a while, so that a producer's retry adds no second one.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_log::batch::RecordView;
use tailrace_types::{Timestamp, TopicId};

use crate::checks::Check;
use crate::engine::Engine;
use crate::entry::{Entry, KeyHash, Place, Turn};
use crate::event::{Change, Event};
use crate::headers::message_id;
use crate::index::Index;
use crate::item::{Item, ItemKind, PAGE_BYTES, visit_items};
use crate::pages::{Error, Pages};
use crate::schedule::Schedule;

/// From a decision, or from when a delayed message is due.
pub const REMEMBERED_MS: i64 = 3_600_000;
/// Of one page, whose changes the next leader may have to replay.
const MAX_ORDERS: usize = 256;

/// A content is a record's key, value and headers, with the message's id among those.
#[derive(Clone, Debug)]
pub enum Order {
    Delay {
        content: Bytes,
        due: Timestamp,
    },
    /// Once it is committed, it is due at `due`, or at once if that has passed.
    Hold {
        content: Bytes,
        due: Timestamp,
        first_check: Timestamp,
    },
    Decide {
        id: Bytes,
        commit: bool,
    },
    Recall {
        id: Bytes,
    },
    /// Producers have been asked about it.
    Checked {
        id: Bytes,
        next: Timestamp,
    },
    /// It is checked no more.
    Park {
        id: Bytes,
    },
}

/// They are stored by their order here, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Committed,
    RolledBack,
    Delayed,
    Recalled,
}

const OUTCOMES: [Outcome; 4] = [Outcome::Committed, Outcome::RolledBack, Outcome::Delayed, Outcome::Recalled];
/// An outcome's entry has no content, and in place of its size the outcome and, above that, a hash of the content.
const OUTCOME_BITS: u32 = 3;

/// Why an order does nothing. One that repeats an earlier order is no objection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    /// There has been no such message, or it has been forgotten.
    Unknown,
    Already(Outcome),
    /// Another message has its id.
    IdTaken,
    /// It has been delivered, or is on its way.
    TooLate,
}

/// The entries that orders add to each index. A replay thus needs no searches.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions {
    pub due: Vec<Entry>,
    pub undecided: Vec<Entry>,
    pub outcomes: Vec<Entry>,
    pub cancelled: u64,
}

/// One page in the making.
#[derive(Default)]
struct Draft {
    items: Vec<u8>,
    additions: Additions,
    ids: BTreeSet<KeyHash>,
    /// A replaced leader does not know the newest messages. Only a page that commits shows that this is no such one.
    has_denial: bool,
}

impl Order {
    fn id(&self) -> KeyHash {
        KeyHash::of(match self {
            Order::Delay { content, .. } | Order::Hold { content, .. } => message_id(content),
            Order::Decide { id, .. }
            | Order::Recall { id }
            | Order::Checked { id, .. }
            | Order::Park { id } => Some(id),
        })
    }
}

impl Engine {
    /// One answer for each.
    pub fn obey(
        &mut self,
        id: TopicId,
        orders: &[Order],
        now: Timestamp,
    ) -> Result<Vec<Result<(), Objection>>, Error> {
        let (now, mut draft, mut answers, none) =
            (self.arrival(id, now), Draft::default(), Vec::new(), Schedule::default());
        for order in orders {
            // A search does not see the draft.
            let key = order.id();
            if draft.ids.contains(&key) || draft.items.len() >= PAGE_BYTES || draft.ids.len() >= MAX_ORDERS {
                self.write(id, std::mem::take(&mut draft), now)?;
            }
            draft.ids.insert(key);
            let schedule = self.schedules.get(&id).unwrap_or(&none);
            let mut step = Step { pages: &mut self.pages, schedule, draft: &mut draft, key, now };
            let answer = if key.is_key() { step.obey(order)? } else { Err(Objection::Unknown) };
            draft.has_denial |= answer == Err(Objection::Unknown);
            answers.push(answer);
        }
        self.write(id, draft, now).map(|()| answers)
    }

    fn write(
        &mut self,
        id: TopicId,
        Draft { items, additions, has_denial, .. }: Draft,
        arrived: Timestamp,
    ) -> Result<(), Error> {
        if additions.undecided.is_empty() && additions.outcomes.is_empty() && !has_denial {
            return Ok(());
        }
        self.record(
            &items,
            Event { schedule: id, reached: None, change: Change::Messages { arrived, additions } },
        )
    }
}

/// What one order needs.
struct Step<'a> {
    pages: &'a mut Pages,
    schedule: &'a Schedule,
    draft: &'a mut Draft,
    /// Of the message's id.
    key: KeyHash,
    now: Timestamp,
}

impl Step<'_> {
    fn obey(&mut self, order: &Order) -> Result<Result<(), Objection>, Error> {
        if let Some(entry) = self.find(&self.schedule.undecided)? {
            return self.with_undecided(entry, order);
        }
        if let Some(entry) = self.find(&self.schedule.outcomes)? {
            return self.with_outcome(entry, order);
        }
        match order {
            Order::Delay { content, due } => {
                let turn = self.make_due(content, *due);
                self.remember(Outcome::Delayed, turn, content);
            }
            Order::Hold { content, due, first_check } => {
                let entry = self.put(ItemKind::Half, self.key, content, *due);
                let due = Check { at: *first_check, made: 0 }.encode();
                self.draft.additions.undecided.push(Entry { turn: Turn { due, ..entry.turn }, ..entry });
            }
            _ => return Ok(Err(Objection::Unknown)),
        }
        Ok(Ok(()))
    }

    fn with_undecided(&mut self, entry: Entry, order: &Order) -> Result<Result<(), Objection>, Error> {
        let check = match order {
            Order::Hold { content, .. } if self.read(entry)?.is_some_and(|(own, _)| own == *content) => {
                return Ok(Ok(()));
            }
            Order::Hold { .. } | Order::Delay { .. } => return Ok(Err(Objection::IdTaken)),
            Order::Recall { .. } => return Ok(Err(Objection::Unknown)),
            Order::Decide { commit, .. } => return self.decide(entry, *commit),
            Order::Checked { next, .. } => {
                Check { at: *next, made: Check::of(&entry).made.saturating_add(1) }.encode()
            }
            Order::Park { .. } => Check::PARKED,
        };
        if entry.turn.due != Check::PARKED && entry.turn.due != check {
            let moved = Entry { turn: Turn { due: check, ..entry.turn }, ..entry };
            self.draft.additions.undecided.extend([entry.tombstone(), moved]);
        }
        Ok(Ok(()))
    }

    fn decide(&mut self, entry: Entry, commit: bool) -> Result<Result<(), Objection>, Error> {
        if commit {
            // It was lost with damage that was given up, and can only be rolled back.
            let Some((content, due)) = self.read(entry)? else { return Ok(Err(Objection::Unknown)) };
            self.make_due(&content, due);
        }
        self.draft.additions.undecided.push(entry.tombstone());
        self.draft.additions.cancelled += u64::from(!commit);
        let outcome = if commit { Outcome::Committed } else { Outcome::RolledBack };
        self.remember(outcome, Turn { due: self.now, ..entry.turn }, &[]);
        Ok(Ok(()))
    }

    fn with_outcome(&mut self, entry: Entry, order: &Order) -> Result<Result<(), Objection>, Error> {
        let code = entry.content_bytes % (1 << OUTCOME_BITS);
        let outcome = *OUTCOMES.get(code as usize).ok_or(Error::Malformed(entry.turn.written.page()))?;
        Ok(match (order, outcome) {
            (Order::Decide { commit: true, .. }, Outcome::Committed)
            | (Order::Decide { commit: false, .. }, Outcome::RolledBack)
            | (Order::Recall { .. }, Outcome::Recalled) => Ok(()),
            (Order::Delay { content, .. }, Outcome::Delayed)
                if entry.content_bytes == summary(outcome, content) =>
            {
                Ok(())
            }
            (Order::Delay { .. }, Outcome::Delayed) => Err(Objection::IdTaken),
            (Order::Recall { .. }, Outcome::Delayed) => return self.recall(entry),
            _ => Err(Objection::Already(outcome)),
        })
    }

    fn recall(&mut self, delayed: Entry) -> Result<Result<(), Objection>, Error> {
        let turn = Turn { due: Timestamp(delayed.turn.due.0 - REMEMBERED_MS), ..delayed.turn };
        let first = self.schedule.index.by_time(self.pages, turn.previous())?.next(self.pages)?;
        let Some(entry) = first.and_then(|(_, found)| found.pending()).filter(|entry| entry.turn == turn)
        else {
            return Ok(Err(Objection::TooLate));
        };
        self.draft.additions.due.push(entry.tombstone());
        self.draft.additions.cancelled += 1;
        // It follows the first outcome, and outlasts it.
        self.remember(Outcome::Recalled, Turn { due: Timestamp(turn.due.max(self.now).0 + 1), ..turn }, &[]);
        Ok(Ok(()))
    }

    /// The message's last entry.
    fn find(&mut self, index: &Index) -> Result<Option<Entry>, Error> {
        let (mut reader, mut last) = (index.of_key(self.pages, self.key, Turn::BEFORE_ALL)?, None);
        while let Some(entry) = reader.next_pending(self.pages)? {
            last = Some(entry);
        }
        Ok(last)
    }

    fn read(&mut self, entry: Entry) -> Result<Option<(Vec<u8>, Timestamp)>, Error> {
        let mut found = None;
        visit_items(self.pages, &[entry], |_, item| found = Some((item.content.to_vec(), item.due)))?;
        Ok(found)
    }

    fn put(&mut self, kind: ItemKind, key: KeyHash, content: &[u8], due: Timestamp) -> Entry {
        let place = Place::new(self.pages.end(), self.draft.items.len());
        Item::put_content(&mut self.draft.items, kind, (due, self.now), key, content);
        let turn = Turn { due, written: place };
        Entry { turn, key, place, content_bytes: content.len() as u32, is_tombstone: false }
    }

    fn make_due(&mut self, content: &[u8], due: Timestamp) -> Turn {
        let key = KeyHash::of(RecordView::of_content(content).and_then(|record| record.key));
        let entry = self.put(ItemKind::Timer, key, content, due.max(self.now));
        self.draft.additions.due.push(entry);
        entry.turn
    }

    fn remember(&mut self, outcome: Outcome, from: Turn, content: &[u8]) {
        self.draft.additions.outcomes.push(Entry {
            turn: Turn { due: Timestamp(from.due.0.saturating_add(REMEMBERED_MS)), ..from },
            key: self.key,
            place: Place::NOWHERE,
            content_bytes: summary(outcome, content),
            is_tombstone: false,
        });
    }
}

/// The highest bit stays free, for a stored entry has its tombstone's flag there.
fn summary(outcome: Outcome, content: &[u8]) -> u32 {
    (crc_fast::crc32_iscsi(content) >> 1 >> OUTCOME_BITS << OUTCOME_BITS) | outcome as u32
}
