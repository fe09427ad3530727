//! Moving the log's start, and evicting segments that a bucket has. The files go at the next maintenance.

use tailrace_types::{Offset, Timestamp};

use crate::Log;
use crate::segment::Segment;

/// How long consumers have for records that were already too old when they arrived.
const LEAST_STAY_MS: i64 = 3_600_000;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

/// How long retention by time still leaves records of this timestamp and arrival. Below zero, they have expired.
pub fn time_left_ms(retention_ms: i64, newest: Timestamp, arrived: Timestamp, now: Timestamp) -> i64 {
    let left = |limit_ms: i64, since: Timestamp| limit_ms.saturating_sub(now.0.saturating_sub(since.0));
    left(retention_ms, newest).max(left(retention_ms.min(LEAST_STAY_MS), arrived))
}

impl Segment {
    pub(crate) fn time_left_ms(&self, retention_ms: i64, now: Timestamp) -> i64 {
        time_left_ms(retention_ms, self.newest(), self.last_append, now)
    }
}

impl Log {
    /// For a log that was just opened. A crash may have cost the append times of what lies past the recovery
    /// point, so that counts as having arrived `now`, lest its records or producers go early.
    pub fn date_recovered(&mut self, now: Timestamp) {
        let from = self.checkpoints.recovery_point();
        for segment in self.state.segments.iter_mut().filter(|segment| segment.end > from.max(segment.base)) {
            segment.last_append = segment.last_append.max(now);
        }
        self.state.producers.renew_from(from, now);
        // Replicas that copy these records go by the append times.
        if !self.undated.is_empty() {
            self.state.append_times =
                self.state.append_times.replacing(std::mem::take(&mut self.undated), Some(now));
        }
    }

    /// Moves the start forward to `offset`, but never past the high watermark.
    pub fn advance_start(&mut self, offset: Offset) {
        let start = offset.min(self.high_watermark());
        if start <= self.start() {
            return;
        }
        self.state.start = start;
        self.roll_if_all_is_below(start);
    }

    /// Lets the whole segments below `offset` go, and keeps the start. A bucket must have them.
    pub fn evict_to(&mut self, offset: Offset) {
        let offset = offset.min(self.last_stable());
        let base = match offset == self.end() {
            true => offset,
            false => self.state.segments[self.state.segments_below(offset)].base,
        };
        // The bucket may still hold what the dropped tombstones and markers stood against.
        if base > self.readable_start() && base >= self.tombstone_horizon() {
            (self.state.evicted_until, self.state.was_tiered) = (base, true);
            self.roll_if_all_is_below(base);
        }
    }

    /// The remote prefix now stays where it is, because the topic is tiered.
    pub fn note_tiered(&mut self) {
        if self.remote_prefix().is_some() && !std::mem::replace(&mut self.state.was_tiered, true) {
            self.checkpoints.hasten();
        }
    }

    fn roll_if_all_is_below(&mut self, offset: Offset) {
        if offset == self.end() && self.state.active().size > 0 {
            self.state.roll();
            self.has_partial_write = false;
        }
    }

    /// Moves the start to [`Log::due_start`]. Returns whether it moved.
    pub fn apply_retention(&mut self, now: Timestamp) -> bool {
        let before = self.start();
        self.advance_start(self.due_start(now));
        self.start() != before
    }

    /// By its own retention. A remote prefix is not for the log to judge, so it holds the start.
    pub fn due_start(&self, now: Timestamp) -> Offset {
        match self.remote_prefix() {
            Some(_) => self.start(),
            None => self.expired_until(self.retention(), now),
        }
    }

    pub fn retention(&self) -> Retention {
        Retention { ms: self.config.retention_ms, bytes: self.config.retention_bytes }
    }

    /// Past the whole segments below the high watermark that are too old, or that the disk can lose and still
    /// hold enough bytes.
    pub fn expired_until(&self, Retention { ms, bytes: limit }: Retention, now: Timestamp) -> Offset {
        let mut start = self.local_start();
        let live = &self.state.segments[self.state.segments_below(start)..];
        let mut bytes: u64 = limit.map_or(0, |_| live.iter().map(|segment| segment.size).sum());
        for segment in live.iter().take_while(|segment| segment.end <= self.high_watermark()) {
            bytes = bytes.saturating_sub(segment.size);
            let expired = ms.is_some_and(|ms| segment.time_left_ms(ms, now) < 0);
            if !expired && limit.is_none_or(|limit| bytes < limit) {
                break;
            }
            start = segment.end;
        }
        start
    }
}
