//! When a log's next checkpoint is due: [`Checkpoints`].

use tailrace_types::{Offset, Timestamp};

use crate::state::State;

/// These bound what a start after a crash has to check, and how old its high watermark is.
const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_INTERVAL_MS: u64 = 10 * 60 * 1000;

/// Enough of a log's state to tell whether a checkpoint still describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Outline {
    pub first_base: Offset,
    pub start: Offset,
    pub high_watermark: Offset,
    pub active_base: Offset,
    pub active_size: u64,
    pub end: Offset,
}

impl Outline {
    pub fn of(state: &State) -> Self {
        Self {
            first_base: state.first_base(),
            start: state.start,
            high_watermark: state.high_watermark,
            active_base: state.active().base,
            active_size: state.active().size,
            end: state.end(),
        }
    }
}

/// What a log knows about its checkpoint.
pub(crate) struct Checkpoints {
    pub(super) stored: Outline,
    /// The greatest recovery point that the disk may hold: a write that failed may have landed.
    pub claimed: Offset,
    /// Counts the calls for a checkpoint that the outline does not show, and those answered.
    pub(super) asked: u64,
    pub(super) answered: u64,
    /// When the log began to differ from its checkpoint, if that is known.
    pub(super) changed_at: Option<Timestamp>,
    pub(super) deferred_at: Option<Timestamp>,
}

impl Checkpoints {
    pub fn at(state: &State) -> Self {
        let stored = Outline::of(state);
        Self { stored, claimed: stored.end, asked: 0, answered: 0, changed_at: None, deferred_at: None }
    }

    pub fn recovery_point(&self) -> Offset {
        self.stored.end
    }

    /// The segments below this are closed in the checkpoint too.
    pub fn closed_until(&self) -> Offset {
        self.stored.active_base
    }

    pub fn hasten(&mut self) {
        self.asked += 1;
    }

    pub fn before_append(&mut self, state: &State, now: Timestamp) {
        if self.stored.end == state.end() {
            self.changed_at = Some(now);
        }
    }

    pub(super) fn is_current(&self, state: &State) -> bool {
        self.asked == self.answered && self.stored == Outline::of(state)
    }

    pub(super) fn is_due(&self, state: &State, now: Timestamp) -> bool {
        let (stored, current) = (self.stored, Outline::of(state));
        self.asked != self.answered
            || (stored.start, stored.active_base) != (current.start, current.active_base)
            || current.active_size.saturating_sub(stored.active_size) >= CHECKPOINT_BYTES
            || (stored != current && has_passed(self.changed_at, now, CHECKPOINT_INTERVAL_MS))
    }
}

/// A clock that was set back counts too, or it would put the work off for as long.
pub(super) fn has_passed(since: Option<Timestamp>, now: Timestamp, ms: u64) -> bool {
    since.is_none_or(|since| since.0.abs_diff(now.0) >= ms)
}
