//! The simulation's clients. They retry as stock clients do, and write down what they are told.

mod admin;
mod browser;
mod committer;
mod connection;
mod consumer;
mod deleter;
mod letters;
mod logs;
mod messages;
mod mover;
mod producer;
mod queue;
mod registry;
mod restorer;
mod timers;
mod transactor;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use admin::{Observed, create, observe};
pub use browser::NOTES;
pub use committer::check_restored as check_restored_commits;
use fastrand::Rng;
pub use letters::CHORES;
pub use logs::{Log, Logs, read_topic};
pub use messages::check_restored as check_restored_messages;
use parking_lot::Mutex;
pub use producer::new_producer;
pub use queue::{JOBS, check_restored as check_restored_queues};
pub use registry::REGISTRY_SETTING;
pub use restorer::{TopicCopy, run as restore_topics, status as backup_status};
use tailrace_host::System;
pub use timers::{SCHEDULE, TARGET, outcome as timer_outcome};
use tokio::task::JoinSet;
pub use transactor::{check_restored as check_restored_transactions, numbers, row_of};
#[cfg(test)]
pub use {consumer::read_whole_log, messages::counts as message_counts};

use crate::deletions::Orders;
use crate::history::History;
use crate::network::Network;

pub const PLAIN: &str = "plain";
/// Has `flush.messages=1`.
pub const FLUSHED: &str = "flushed";
/// Keeps records for a few seconds, so that replicas fall behind its log start.
pub const BRIEF: &str = "brief";
/// Each transaction writes its number to both of its partitions.
pub const LEDGER: &str = "ledger";
/// Compacted, and written by the same transactions.
pub const TABLE: &str = "table";
pub const PLACES: [Place; 4] = [
    Place { topic: PLAIN, index: 0 },
    Place { topic: PLAIN, index: 1 },
    Place { topic: FLUSHED, index: 0 },
    Place { topic: BRIEF, index: 0 },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub topic: &'static str,
    pub index: i32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// What the clients share with one another and with the run.
pub struct Stage {
    pub network: Network,
    pub system: Arc<dyn System>,
    pub brokers: usize,
    /// The topics that are created with a tiny local retention.
    pub tiered: Vec<&'static str>,
    pub history: Mutex<History>,
    pub orders: Mutex<Orders>,
    pub rng: Mutex<Rng>,
    pub stopping: AtomicBool,
}

impl Stage {
    fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    async fn pause(&self, up_to_ms: u64) {
        let pause = Duration::from_millis(self.rng.lock().u64(1..=up_to_ms));
        tokio::time::sleep(pause).await;
    }

    /// Repeats an attempt until it succeeds.
    pub async fn insist<T>(&self, mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
        loop {
            match attempt().await {
                Ok(done) => return done,
                Err(error) => {
                    tracing::debug!("{error:#}");
                    self.history.lock().note("a failed attempt");
                    self.pause(200).await;
                }
            }
        }
    }

    /// Makes a few attempts, or only one unless it is safe to repeat.
    async fn retry<T>(
        &self,
        is_safe: bool,
        attempt: impl AsyncFn() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        for _ in 0..if is_safe { 3 } else { 0 } {
            match attempt().await {
                Ok(done) => return Ok(done),
                Err(_) => self.pause(300).await,
            }
        }
        attempt().await
    }
}

/// Creates the topics, works until told to stop, and then checks what the logs hold.
pub async fn run(stage: Arc<Stage>, has_timer_burst: bool) {
    admin::create_topics(&stage).await;
    let mut clients = JoinSet::new();
    for (number, place) in PLACES.into_iter().chain([PLACES[0]]).enumerate() {
        clients.spawn_local(producer::run(stage.clone(), format!("producer-{number}"), place));
    }
    for place in PLACES {
        clients.spawn_local(consumer::run(stage.clone(), place));
    }
    clients.spawn_local(committer::run(stage.clone()));
    clients.spawn_local(transactor::run(stage.clone()));
    clients.spawn_local(queue::run(stage.clone()));
    clients.spawn_local(browser::run(stage.clone()));
    clients.spawn_local(letters::run(stage.clone()));
    clients.spawn_local(deleter::run(stage.clone()));
    clients.spawn_local(timers::run(stage.clone(), has_timer_burst));
    clients.spawn_local(messages::run(stage.clone()));
    if stage.brokers > 3 {
        clients.spawn_local(mover::run(stage.clone()));
    }
    clients.join_all().await;
    for place in PLACES {
        let (start, values) = consumer::read_whole_log(&stage, place).await;
        stage.history.lock().check_log(place, start, &values);
    }
}

/// A producer and a consumer for each place, a second producer for the first, the committer,
/// the transactions' producer and consumer, the share consumers, their view's reader, the browser, those of timers, and RocketMQ's.
pub const CLIENT_COUNT: usize =
    2 * PLACES.len() + 7 + timers::CLIENT_COUNT + tailrace_rig::messages::CLIENTS.len();
