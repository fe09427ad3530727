//! A committed offset, and how it has moved: [`Position`].

use std::ops::Deref;

use tailrace_types::{Offset, Timestamp};

use crate::Committed;

/// A rate covers one to two of these.
const WINDOW_MS: i64 = 15_000;
/// Twice the interval at which clients commit by default.
const USUAL_PAUSE_MS: i64 = 10_000;
const LONG_PAUSE_MS: i64 = 120_000;

/// Nothing here is stored: a new coordinator learns it from as much of the log as compaction left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    committed: Committed,
    moved_at: Timestamp,
    /// Two earlier commits, the older first.
    earlier: [(Offset, Timestamp); 2],
    /// Where it stood before a pause, until the earlier commits reach back far enough themselves.
    before_pause: Option<(Offset, Timestamp)>,
}

impl Position {
    pub(crate) fn new(committed: Committed) -> Position {
        Position {
            moved_at: committed.at,
            earlier: [(committed.offset, committed.at); 2],
            before_pause: None,
            committed,
        }
    }

    pub(crate) fn advance(&mut self, next: Committed) {
        let is_continued = next.topic_id == self.topic_id
            && next.offset >= self.offset
            && next.at.0.saturating_sub(self.at.0) < LONG_PAUSE_MS;
        if !is_continued && next.offset != self.offset {
            let is_ahead = next.topic_id == self.topic_id && next.offset > self.offset;
            *self = Position {
                before_pause: is_ahead.then_some((self.offset, self.moved_at)),
                ..Position::new(next)
            };
            return;
        }
        if next.offset != self.offset {
            self.moved_at = next.at;
        }
        if next.at.0.saturating_sub(self.earlier[1].1.0) >= WINDOW_MS {
            self.earlier = [self.earlier[1], (next.offset, next.at)];
            self.before_pause = None;
        }
        self.committed = next;
    }

    /// The oldest commit that it remembers, and its time.
    pub fn oldest(&self) -> (Offset, Timestamp) {
        self.before_pause.unwrap_or(self.earlier[0])
    }

    /// How long the offset has stayed the same, however often it was committed again.
    pub fn still_ms(&self, now: Timestamp) -> u64 {
        now.0.saturating_sub(self.moved_at.0).max(0) as u64
    }

    pub fn records_per_second(&self, now: Timestamp) -> f64 {
        let (offset, since) = self.earlier[0];
        // Up to the last commit while they keep coming, or the rate would swing with their rhythm.
        let until = match self.still_ms(now) as i64 {
            ..=USUAL_PAUSE_MS => self.moved_at,
            LONG_PAUSE_MS.. => return 0.0,
            _ => now,
        };
        self.offset.0.saturating_sub(offset.0).max(0) as f64 * 1000.0
            / until.0.saturating_sub(since.0).max(1000) as f64
    }
}

impl Deref for Position {
    type Target = Committed;

    fn deref(&self) -> &Committed {
        &self.committed
    }
}
