//! RocketMQ's producers and consumers for the tests of faults, real and simulated: [`Workload`].
//!
//! They note what they do and are told in a [`History`], which is then checked against an [`Outcome`].

mod check;
mod consumers;
mod history;
mod outcome;
mod producers;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::rocketmq::proto::FilterType;
use crate::rocketmq::{Caller, Code, code_of};

pub use check::Tally;
pub use history::{Delivery, Ending, History, Kind, Local, Place, Recall, Sent};
pub use outcome::{Letter, Outcome};

pub const TOPIC: &str = "orders";
pub const PARTITIONS: i32 = 2;
pub const MAX_DELIVERIES: i32 = 3;
/// What the brokers need. No run lasts long enough to park a message.
pub const SETTINGS: [(&str, &str); 3] = [
    ("tailrace.rocketmq.transaction.timeout.ms", "1000"),
    ("tailrace.rocketmq.transaction.check.interval.ms", "1000"),
    ("tailrace.rocketmq.transaction.check.max", "100"),
];
/// Each tells [`Site::progressed`] of its successes.
pub const CLIENTS: [&str; 4] = [SENDERS, TRANSACTORS, GROUPS[0].name, GROUPS[1].name];
pub const GROUPS: [Group; 2] = [
    Group { name: "billing", is_fifo: false, filter: (FilterType::Tag, "new || paid"), unwanted: "sent" },
    Group { name: "shipping", is_fifo: true, filter: (FilterType::Sql, "TAGS <> 'new'"), unwanted: "new" },
];

const SENDERS: &str = "senders of messages";
const TRANSACTORS: &str = "senders of half messages";
const TAGS: [&str; 3] = ["new", "paid", "sent"];
/// For a call, beyond the time that it asks the broker to wait.
const PATIENCE: Duration = Duration::from_millis(2500);
const ATTEMPTS: usize = 4;

pub struct Group {
    pub name: &'static str,
    is_fifo: bool,
    filter: (FilterType, &'static str),
    /// The one tag that its filter does not take.
    unwanted: &'static str,
}

impl Group {
    /// Set them before the topic is created. The brokers add the rest, with the dead-letter topic.
    pub fn configs(&self) -> [(&'static str, &'static str); 5] {
        [
            ("share.auto.offset.reset", "earliest"),
            ("share.delivery.count.limit", "3"),
            ("share.session.timeout.ms", "8000"),
            ("share.record.lock.duration.ms", "10000"),
            ("tailrace.share.ordering", if self.is_fifo { "key" } else { "none" }),
        ]
    }

    pub fn dead_letter_topic(&self) -> String {
        format!("dlq.{}", self.name)
    }
}

/// Where a workload runs.
pub trait Site {
    /// With a new connection, to the broker that the number stands for.
    fn caller(&self, broker: usize, client_id: &str) -> Caller;

    /// The true time, since 1970.
    fn now_ms(&self) -> i64;

    /// Consumers then leave no more messages behind, each of which would come back only after ten seconds.
    fn ends_soon(&self) -> bool;

    /// Nothing more is then sent.
    fn is_stopping(&self) -> bool;

    fn progressed(&self, client: &'static str);

    /// Faults cause errors, so one is of interest only when progress stops.
    fn failed(&self, error: anyhow::Error);
}

pub struct Workload {
    pub history: RefCell<History>,
    site: Box<dyn Site>,
    rng: RefCell<Rng>,
    /// A producer's longest pause between two messages.
    pace_ms: u64,
    clients: Cell<u64>,
}

impl Workload {
    pub fn new(site: impl Site + 'static, rng: Rng, pace_ms: u64) -> Rc<Workload> {
        let (history, clients) = Default::default();
        Rc::new(Workload { history, site: Box::new(site), rng: rng.into(), pace_ms, clients })
    }

    /// Runs on a `LocalSet` until the site stops it. Returns the clients that go on consuming and answering checks.
    pub async fn run(self: &Rc<Self>) -> JoinSet<()> {
        let mut clients = JoinSet::new();
        for is_push in [false, true] {
            clients.spawn_local(self.clone().transact());
            (0..GROUPS.len()).for_each(|group| _ = clients.spawn_local(self.clone().consume(group, is_push)));
        }
        tokio::join!(biased; self.send_in_order(), self.send_at_random());
        clients
    }

    fn now(&self) -> i64 {
        self.site.now_ms()
    }

    fn below(&self, limit: u64) -> u64 {
        self.rng.borrow_mut().u64(..limit)
    }

    fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    async fn pause(&self, up_to_ms: u64) {
        sleep(Duration::from_millis(1 + self.below(up_to_ms))).await;
    }

    /// A new client, of any broker.
    fn connect(&self) -> Caller {
        self.connect_as(self.below(u32::MAX.into()) as usize, self.clients.replace(self.clients.get() + 1))
    }

    fn connect_as(&self, broker: usize, client: u64) -> Caller {
        Caller { timeout: PATIENCE, ..self.site.caller(broker, &format!("client-{client}")) }
    }

    /// One attempt. A refusal that neither a fault explains nor the caller expects is noted.
    async fn call<T>(&self, expected: &[Code], call: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = timeout(2 * PATIENCE, call).await.context("no answer").flatten();
        if let (Some(code), Err(refusal)) = (code_of(&outcome), &outcome)
            && !(is_passing(code) || expected.contains(&code))
        {
            self.history.borrow_mut().surprise.get_or_insert(refusal.to_string());
        }
        outcome
    }

    /// A few attempts, of which all but the first go to any broker.
    async fn persist<T>(
        &self,
        caller: &Caller,
        expected: &[Code],
        attempt: impl AsyncFn(&Caller) -> Result<T>,
    ) -> Result<T> {
        let mut outcome = self.call(expected, attempt(caller)).await;
        for _ in 1..ATTEMPTS {
            if outcome.is_ok() || is_refused(&outcome) {
                break;
            }
            self.pause(300).await;
            outcome = self.call(expected, attempt(&self.connect())).await;
        }
        outcome
    }
}

/// A broker may not have heard of the topic yet, and the entries of a batch may fail apart.
fn is_passing(code: Code) -> bool {
    use Code::*;
    matches!(code, HaNotAvailable | TooManyRequests | RequestTimeout | TopicNotFound | MultipleResults)
}

/// Whether another attempt would get the same answer.
fn is_refused<T>(outcome: &Result<T>) -> bool {
    code_of(outcome).is_some_and(|code| !is_passing(code))
}
