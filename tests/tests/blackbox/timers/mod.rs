//! Schedule topics, whose records go to a target when they are due.

mod cancels;
mod commands;
mod delivery;
mod refusals;
mod restarts;
mod rules;
mod schedule;
mod scheduler;
mod space;
mod targets;
mod transactions;

pub use schedule::{DELAY, Schedule, TARGET};
pub use scheduler::Timer;
use scheduler::{HOUR_MS, Scheduler};

/// Checks that a change was refused with this code, and with a message that names the cause.
#[track_caller]
fn assert_refused<T>(outcome: anyhow::Result<T>, code: kafka_protocol::ResponseError, cause: &str) {
    let outcome = outcome.map(drop);
    let message = format!("{:#}", outcome.as_ref().expect_err(cause));
    assert!(message.contains(cause), "{message}");
    assert_eq!(tailrace_tests::refusal(outcome), code, "{message}");
}
