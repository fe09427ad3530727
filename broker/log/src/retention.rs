//! Moving the log's start. The files below it go at the next maintenance.

use tailrace_types::{Offset, Timestamp};

use crate::Log;
use crate::segment::Segment;

/// How long consumers have for records that were already too old when they arrived.
const LEAST_STAY_MS: i64 = 3_600_000;

impl Segment {
    /// How long retention by time still leaves it. Below zero, it has expired.
    pub(crate) fn time_left_ms(&self, retention_ms: i64, now: Timestamp) -> i64 {
        let left = |limit_ms: i64, since: Timestamp| limit_ms.saturating_sub(now.0.saturating_sub(since.0));
        left(retention_ms, self.newest()).max(left(retention_ms.min(LEAST_STAY_MS), self.last_append))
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
        if start == self.end() && self.state.active().size > 0 {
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

    /// Past the whole segments below the high watermark that are too old, or that the log can lose and still
    /// hold `retention_bytes`.
    pub fn due_start(&self, now: Timestamp) -> Offset {
        let before = self.start();
        let live = &self.state.segments[self.state.segments_below(before)..];
        let limit = self.config.retention_bytes;
        let mut bytes: u64 = limit.map_or(0, |_| live.iter().map(|segment| segment.size).sum());
        let mut start = before;
        for segment in live.iter().take_while(|segment| segment.end <= self.high_watermark()) {
            bytes = bytes.saturating_sub(segment.size);
            let expired = self.config.retention_ms.is_some_and(|ms| segment.time_left_ms(ms, now) < 0);
            if !expired && limit.is_none_or(|limit| bytes < limit) {
                break;
            }
            start = segment.end;
        }
        start
    }
}
