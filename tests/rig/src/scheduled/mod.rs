//! What was written to a schedule topic, and when: [`History`]. It also chooses what to write.
//!
//! A client notes a write before it sends it, and an answer after it has it. Times are true milliseconds since 1970.

mod check;
mod clocks;

use fastrand::Rng;

pub use check::{Delivered, Outcome, Tally, java_partition};
pub use clocks::{Clocks, Jump};

/// The schedule topic's `tailrace.schedule.delay.ms`.
pub const DELAY_MS: i64 = 1200;
/// All but the distant records are due within this.
pub const NEAR_MS: i64 = 2500;
/// No run lasts this long.
pub const DISTANT_MS: i64 = 365 * 86_400_000;
/// A listing can show them all.
pub const MAX_DISTANT: usize = 10_000;
/// Near times are rounded to this, so that a key's records often have the same.
const GRAIN_MS: i64 = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    At(i64),
    /// At a time that no other record has, by which a listing shows it.
    Distant(i64),
    AfterDelay,
    Cancel,
}

/// One record for the schedule topic.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// They rise in the order of sending.
    pub number: usize,
    pub key: Option<String>,
    pub ask: Ask,
    pub padding: usize,
}

impl Write {
    pub fn value(&self) -> String {
        format!("{}{}", self.number, " ".repeat(self.padding))
    }

    pub fn header(&self) -> Option<(String, String)> {
        match self.ask {
            Ask::At(time) | Ask::Distant(time) => Some(("tailrace-deliver-at".into(), time.to_string())),
            Ask::AfterDelay => None,
            Ask::Cancel => Some(("tailrace-cancel".into(), "true".into())),
        }
    }
}

/// The writes of one route are stored in the order of sending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub partition: i32,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// By its id.
    Idempotent(i64),
    /// From [`History::begin`].
    Transaction(usize),
}

#[derive(Default)]
pub struct History {
    pub clocks: Clocks,
    sent: Vec<Sent>,
    transactions: Vec<Transaction>,
    distant: usize,
}

struct Sent {
    write: Write,
    route: Route,
    at: i64,
    /// When, and the number of the next write to be sent.
    acknowledged: Option<(i64, usize)>,
    /// When a consumer of the target first had it.
    seen: Option<i64>,
}

struct Transaction {
    began: i64,
    end: End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// No commit was asked for.
    Aborted,
    InDoubt,
    /// With the time of the answer.
    Committed(i64),
}

fn number_in(value: &str) -> Option<usize> {
    value.split(' ').next()?.parse().ok()
}

impl History {
    /// Chooses a record, and notes it as sent. A key is in use for about fifty writes, whatever their routes.
    pub fn draw(&mut self, rng: &mut Rng, route: Route, max_padding: usize, now: i64) -> Write {
        let (number, grain) = (self.sent.len(), now / GRAIN_MS * GRAIN_MS);
        let ask = match rng.u8(..100) {
            ..14 => Ask::Cancel,
            14..18 if self.distant < MAX_DISTANT => {
                self.distant += 1;
                Ask::Distant(self.sent.first().map_or(now, |first| first.at) + DISTANT_MS + number as i64)
            }
            14..30 => Ask::At(grain - GRAIN_MS * rng.i64(0..20)),
            30..50 => Ask::AfterDelay,
            _ => Ask::At(grain + GRAIN_MS * rng.i64(1..=NEAR_MS / GRAIN_MS)),
        };
        let key = match (ask, rng.u8(..8)) {
            // These meet distant records, which by then are in the indexes on disk.
            (Ask::Cancel, 0 | 1) => Some(rng.usize(..=number / 4)),
            (_, 0) => None,
            _ => Some(number / 4 + rng.usize(..12)),
        };
        self.send(key.map(|key| format!("key-{key}")), ask, rng.usize(..=max_padding), route, now)
    }

    /// Like [`History::draw`], but small, no cancel, and due as late as a near record can be. So they pile up.
    pub fn draw_for_burst(&mut self, rng: &mut Rng, route: Route, now: i64) -> Write {
        let key = format!("key-{}", self.sent.len() / 4 + rng.usize(..12));
        self.send(Some(key), Ask::At(now + NEAR_MS), 0, route, now)
    }

    pub fn send(&mut self, key: Option<String>, ask: Ask, padding: usize, route: Route, now: i64) -> Write {
        let write = Write { number: self.sent.len(), key, ask, padding };
        self.sent.push(Sent { write: write.clone(), route, at: now, acknowledged: None, seen: None });
        write
    }

    /// How many writes have been sent.
    pub fn count(&self) -> usize {
        self.sent.len()
    }

    pub fn acknowledged(&mut self, number: usize, now: i64) {
        let next = self.sent.len();
        self.sent[number].acknowledged.get_or_insert((now, next));
    }

    /// It counts as aborted until it is given another end.
    pub fn begin(&mut self, now: i64) -> usize {
        self.transactions.push(Transaction { began: now, end: End::Aborted });
        self.transactions.len() - 1
    }

    pub fn end(&mut self, transaction: usize, end: End) {
        self.transactions[transaction].end = end;
    }

    /// Returns the number in this value of the target. One that nobody wrote is left to [`History::check`].
    pub fn saw(&mut self, value: &str, now: i64) -> Option<usize> {
        let sent = self.sent.get_mut(number_in(value)?)?;
        sent.seen.get_or_insert(now);
        Some(sent.write.number)
    }
}
