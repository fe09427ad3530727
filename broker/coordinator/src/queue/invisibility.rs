//! Records that are out under a receipt handle, as RocketMQ's consumers take them.
//!
//! Unlike a lock, that has a length of its own, belongs to no connection, and is stored with the queue. So it lasts
//! through a change of leader, and does not count against the limit on locks.

use std::time::{Duration, Instant};

use tailrace_types::Offset;

use super::unfinished::State;
use super::{Cause, Holder, Moment, Queue, Taken, Want};
use crate::{Missed, Status};

/// What a consumer makes of a record that it holds a handle for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settlement {
    Accept,
    /// The consumer has used up so many deliveries by itself.
    GiveUp {
        deliveries: u8,
    },
    /// The broker keeps it invisible for a consumer that is still at work.
    Renew(Duration),
    /// The consumer wants it back after this time, unless it settles it first under the `next` handle.
    Postpone {
        by: Duration,
        next: Holder,
        has_failed: bool,
    },
    /// It never reached its consumer.
    Unsent,
}

/// Why a consumer's filter does not take a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passed {
    Unwanted,
    /// A consumer that was refused for its other filter would have taken it.
    Contested,
    Unreadable,
    /// Compaction has taken it.
    Gone,
}

impl Queue {
    /// Whether [`Queue::offer`] may find something.
    pub fn has_ready(&self, takes_copies: bool) -> bool {
        let has_copy = takes_copies && !self.ready_copies.is_empty();
        (has_copy || !self.ready.is_empty() || !self.ready_alone.is_empty()) && self.has_free_locks()
    }

    /// Locks records while the broker reads them. None needs to travel alone, since each gets a handle of its own.
    pub fn offer(&mut self, holder: Holder, records: usize, takes_copies: bool, now: Instant) -> Taken {
        let want = Want {
            records,
            whole_batches: false,
            sharers: 1,
            is_empty_handed: true,
            holds_others: false,
            takes_copies,
        };
        let mut taken = self.acquire(holder, want, now);
        while taken.is_alone && taken.copy.is_none() && taken.records.len() < records {
            let more = self.acquire(
                holder,
                Want { records: records - taken.records.len(), takes_copies: false, ..want },
                now,
            );
            taken.is_alone = more.is_alone;
            taken.records.extend(more.records);
        }
        taken.records.sort_unstable();
        taken
    }

    /// Turns a lock into a handle. Returns false if the lock has run out.
    pub fn hide(&mut self, holder: Holder, offset: Offset, length: Duration, now: Instant) -> bool {
        let was_held = self.unlock(holder, offset);
        if was_held {
            let until = self.end_of(length, now);
            self.offer_again_as(offset, State::Invisible { until, holder, is_postponed: false });
        }
        was_held
    }

    /// Finishes a locked record that its consumer will not be sent.
    pub fn pass(&mut self, holder: Holder, offset: Offset, why: Passed) {
        if !self.unlock(holder, offset) {
            return;
        }
        // An earlier filter has taken it.
        let was_begun = self.was_delivered(offset) || self.letters.get(offset).is_some();
        match why {
            Passed::Gone => return self.lose_to_compaction(offset),
            Passed::Unreadable => self.miss(Missed { unreadable: 1, ..Missed::default() }),
            Passed::Unwanted if !was_begun => {}
            Passed::Unwanted | Passed::Contested => self.miss(Missed { skipped: 1, ..Missed::default() }),
        }
        self.finish(offset, Status::Discarded);
    }

    /// Returns false, and does nothing, unless the record is out under this handle.
    pub fn settle_handle(
        &mut self,
        holder: Holder,
        offset: Offset,
        settlement: Settlement,
        now: Instant,
    ) -> bool {
        self.expire(now);
        let Some(&entry) = self.unfinished.get(offset) else { return false };
        let State::Invisible { until, holder: own, is_postponed } = entry.state else { return false };
        if own != holder {
            // The answer to the first attempt was lost.
            return matches!(settlement, Settlement::Postpone { next, .. } if next == own);
        }
        let is_last = entry.deliveries >= self.rules.max_deliveries - 1;
        let state = match settlement {
            Settlement::Accept | Settlement::GiveUp { .. } => None,
            Settlement::Postpone { has_failed: true, .. } if is_last => None,
            Settlement::Postpone { by, next, .. } => {
                Some(State::Invisible { until: self.end_of(by, now), holder: next, is_postponed: true })
            }
            Settlement::Renew(by) => {
                Some(State::Invisible { until: self.end_of(by, now), holder, is_postponed })
            }
            Settlement::Unsent => Some(State::Available),
        };
        // After a change of leader it is in no line until the log has been read for its key.
        let is_in_line = self.waiting.remove(&(until, offset));
        match state {
            Some(state) if is_in_line => self.offer_again_as(offset, state),
            Some(state) => {
                self.unfinished.change(offset).state = state;
                self.touch();
            }
            None => {
                [&mut self.unread, &mut self.uncopied].into_iter().for_each(|set| _ = set.remove(&offset));
                self.leave_lines(offset, entry);
                if let Settlement::GiveUp { deliveries } = settlement {
                    let ended = deliveries.min(self.rules.max_deliveries).saturating_sub(1);
                    self.unfinished.change(offset).deliveries = entry.deliveries.max(ended);
                }
                match settlement {
                    Settlement::Accept => self.finish(offset, Status::Resent),
                    _ => self.give_up(offset, Cause::Exhausted),
                }
            }
        }
        true
    }

    /// A record that is out stays, even if retention has taken it.
    fn offer_again_as(&mut self, offset: Offset, state: State) {
        if state == State::Available {
            return self.offer_again(offset, state);
        }
        self.unfinished.change(offset).state = state;
        self.schedule(offset);
        self.touch();
    }

    /// A moment is rounded down, and the time must not come out short.
    fn end_of(&self, length: Duration, now: Instant) -> Moment {
        self.moment(now + length) + 1
    }
}
