//! The questions behind `tailrace timers` and the timers' metrics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In one answer.
pub const MAX_LISTED_TIMERS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timers {
    /// A target also stands for its schedule topics. With none, all topics that have had timers.
    pub topics: Vec<String>,
    /// List only the timers with this key.
    pub key: Option<Vec<u8>>,
    /// How many of each topic's next timers to list.
    pub limit: usize,
    /// Between brokers: also those of its shards' topics that are no schedule topics.
    pub with_others: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleReport {
    pub topic: String,
    /// The topic itself, unless it is a schedule topic.
    pub target: String,
    /// `None` without an answer from the broker that holds them.
    pub counts: Option<TimerCounts>,
    /// Why timers wait, or why there are no counts.
    pub obstacle: Option<String>,
    pub timers: Vec<PendingTimer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimerCounts {
    /// Committed records that have not reached the target. The next three are among them.
    pub pending: u64,
    /// Half messages that are still being checked, and those that no longer are.
    pub undecided: u64,
    pub parked: u64,
    /// Due for over a second.
    pub overdue: u64,
    /// How long the first of those has been due.
    pub overdue_seconds: f64,
    /// How long a check has been due that no producer was there for.
    pub unchecked_seconds: f64,
    pub bytes: u64,
    /// Since the topic was created. Recalls and rollbacks count as cancels.
    pub delivered: u64,
    pub cancelled: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingTimer {
    pub state: TimerState,
    /// The first KiB of each.
    pub key: Option<Vec<u8>>,
    pub message_id: Option<Vec<u8>>,
    pub arrived_ms: Option<i64>,
    /// Of its key, value and headers.
    pub bytes: u32,
}

/// In the order of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimerState {
    Parked,
    Undecided {
        checks: u8,
    },
    Due {
        ms: i64,
    },
    /// Its time could not be read.
    Malformed,
}

impl TimerState {
    /// Its name, with the time that it is due and the checks that it has had.
    pub fn parts(self) -> (&'static str, Option<i64>, Option<u8>) {
        match self {
            TimerState::Parked => ("parked", None, None),
            TimerState::Undecided { checks } => ("undecided", None, Some(checks)),
            TimerState::Due { ms } => ("pending", Some(ms), None),
            TimerState::Malformed => ("malformed", None, None),
        }
    }
}

/// Commits half messages, or rolls them back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decide {
    pub topic: String,
    pub ids: Vec<String>,
    pub commit: bool,
}
