//! RocketMQ's producers and consumers, on a thread of their own: [`Messages`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use tailrace_client::{Config, Timeouts};
use tailrace_host::os::{self, OsNetwork};
use tailrace_metadata::Endpoint;
use tailrace_tests::messages::*;
use tailrace_tests::rocketmq::Caller;
use tailrace_tests::scheduled::Clocks;
use tailrace_tests::share::GROUP_RESOURCE;
use tailrace_tests::{Cluster, NewTopic, batch, wait};
use tokio::runtime::{Builder, Handle};
use tokio::task::LocalSet;

const PACE_MS: u64 = 200;

pub struct Messages {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<Tally>>>,
}

#[derive(Default)]
struct Shared {
    /// The brokers' ports for RocketMQ.
    addresses: Vec<String>,
    is_stopping: AtomicBool,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    progress: BTreeMap<&'static str, u64>,
    last_error: Option<String>,
}

struct Real(Arc<Shared>);

impl Messages {
    /// Creates the topic.
    pub fn start(cluster: &Cluster, seed: u64) -> Result<Messages> {
        let client = cluster.client();
        for group in &GROUPS {
            for (name, value) in group.configs() {
                client.alter(GROUP_RESOURCE, group.name, name, Some(value))?;
            }
        }
        client.create(NewTopic::new(TOPIC, PARTITIONS))?;
        let addresses = cluster.brokers().iter().map(|it| it.ports.rocketmq.clone()).collect();
        let (shared, kafka) =
            (Arc::new(Shared { addresses, ..Shared::default() }), cluster[0].ports.kafka.parse()?);
        let site = Real(shared.clone());
        let thread = thread::spawn(move || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            LocalSet::new().block_on(&runtime, run(site, seed, kafka))
        });
        Ok(Messages { shared, thread: Some(thread) })
    }

    /// Waits until each kind of client has succeeded once more.
    pub fn wait_for_progress(&self) -> Result<()> {
        let before = self.shared.notes().progress.clone();
        wait::until("RocketMQ's clients to get on", || {
            let Notes { progress, last_error } = &*self.shared.notes();
            let stuck = CLIENTS.iter().find(|client| progress.get(*client) == before.get(*client));
            stuck.map_or(Ok(()), |client| {
                Err(anyhow!("no success for {client}; the last error was {last_error:?}"))
            })
        })
    }

    /// Stops, checks all that happened, and returns a summary.
    pub fn finish(mut self) -> Result<String> {
        self.shared.is_stopping.store(true, Relaxed);
        let joined = self.thread.take().and_then(|thread| thread.join().ok());
        let tally = joined.ok_or_else(|| anyhow!("a client of RocketMQ panicked"))??;
        let Tally {
            plain,
            delayed,
            recalled,
            committed,
            rolled_back,
            consumed,
            redelivered,
            dead,
            ordered,
            ..
        } = tally;
        ensure!(committed > 0 && delayed > 0 && ordered > 0, "a check had nothing to judge: {tally:?}");
        Ok(format!(
            "{committed} half messages committed and delivered once, {} of them by a check, and {rolled_back} rolled \
             back, {} by a check; {plain} plain messages, {delayed} delayed and {recalled} recalled; two groups \
             acknowledged {consumed} and dead-lettered {dead}, with {redelivered} delivered again and {ordered} in order",
            tally.committed_by_check, tally.rolled_back_by_check
        ))
    }
}

impl Drop for Messages {
    /// After a failure the brokers may be gone, so nothing waits for the thread.
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Relaxed);
    }
}

async fn run(site: Real, seed: u64, kafka: SocketAddr) -> Result<Tally> {
    let workload = Workload::new(site, Rng::with_seed(seed), PACE_MS);
    let _clients = workload.run().await;
    let (host, patience) = (os::host(Handle::current(), Handle::current()), Some(Duration::from_secs(5)));
    let config =
        Config::new("faults", Timeouts { connect: patience, handshake: patience, request: patience });
    let bootstrap = vec![Endpoint { host: kafka.ip().to_string(), port: kafka.port() }];
    let (client, began) =
        (tailrace_client::Client::new(host.network, host.system, bootstrap, config), Instant::now());
    // Checks and consumers are still at work, so only a verdict that lasts counts.
    loop {
        let outcome = Outcome::read(&client).await;
        match outcome.and_then(|it| workload.history.borrow().check(&it, &Clocks::default(), None)) {
            Err(_) if began.elapsed() < wait::DEADLINE => {
                tokio::time::sleep(Duration::from_millis(500)).await
            }
            verdict => return verdict,
        }
    }
}

impl Shared {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("a client of RocketMQ panicked")
    }
}

impl Site for Real {
    fn caller(&self, broker: usize, client_id: &str) -> Caller {
        Caller::over(Arc::new(OsNetwork), &self.0.addresses[broker % self.0.addresses.len()], client_id)
    }

    fn now_ms(&self) -> i64 {
        batch::now_ms()
    }

    fn ends_soon(&self) -> bool {
        self.is_stopping()
    }

    fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(Relaxed)
    }

    fn progressed(&self, client: &'static str) {
        *self.0.notes().progress.entry(client).or_default() += 1;
    }

    fn failed(&self, error: anyhow::Error) {
        self.0.notes().last_error = Some(format!("{error:#}"));
    }
}
