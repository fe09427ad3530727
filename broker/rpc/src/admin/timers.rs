//! The question behind `tailrace timers` and the timers' metrics.

use serde::{Deserialize, Serialize};

/// In one answer.
pub const MAX_LISTED_TIMERS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timers {
    /// Schedule topics, or targets, which stand for theirs. With none, all schedule topics.
    pub topics: Vec<String>,
    /// List only the timers with this key.
    pub key: Option<Vec<u8>>,
    /// How many of each topic's next timers to list.
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleReport {
    pub topic: String,
    pub target: String,
    /// `None` without an answer from the broker that holds them.
    pub counts: Option<TimerCounts>,
    /// Why timers wait, or why there are no counts.
    pub obstacle: Option<String>,
    pub timers: Vec<PendingTimer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimerCounts {
    /// Committed records that have not reached the target. The next two are among them.
    pub pending: u64,
    pub undecided: u64,
    /// Due for over a second.
    pub overdue: u64,
    /// How long the first of those has been due.
    pub overdue_seconds: f64,
    pub bytes: u64,
    /// Since the topic was created.
    pub delivered: u64,
    pub cancelled: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingTimer {
    /// `None` while it is undecided.
    pub due_ms: Option<i64>,
    /// Its first KiB.
    pub key: Option<Vec<u8>>,
    /// Of its key, value and headers.
    pub bytes: u32,
}
