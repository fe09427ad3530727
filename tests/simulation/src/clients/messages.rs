//! RocketMQ's producers and consumers. They and their checks are those of [`tailrace_rig::messages`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tailrace_rig::NewTopic;
use tailrace_rig::messages::{GROUPS, Kind, Outcome, PARTITIONS, Recall, Sent, Site, TOPIC, Tally, Workload};
use tailrace_rig::rocketmq::Caller;
use tailrace_rig::scheduled::Clocks;
use tokio::time::{Instant, sleep};

use super::{Stage, admin, queue};
use crate::machine::{ROCKETMQ_PORT, name, wall_clock_ms};
use crate::run::FAULTS_FOR;

const PACE_MS: u64 = 900;
/// A message whose delivery was lost comes back after ten seconds, and later if a push consumer was thought to have it.
const DRAIN_LIMIT: Duration = Duration::from_secs(35);

struct Simulated(Arc<Stage>);

impl Site for Simulated {
    fn caller(&self, broker: usize, client_id: &str) -> Caller {
        let address = format!("{}:{ROCKETMQ_PORT}", name(broker % self.0.brokers));
        Caller::over(Arc::new(self.0.network.clone()), &address, client_id)
    }

    fn now_ms(&self) -> i64 {
        wall_clock_ms()
    }

    fn ends_soon(&self) -> bool {
        self.0.is_stopping() || turmoil::elapsed() > FAULTS_FOR - Duration::from_secs(5)
    }

    fn is_stopping(&self) -> bool {
        self.0.is_stopping()
    }

    fn progressed(&self, client: &'static str) {
        self.0.history.lock().progressed(client);
    }

    fn failed(&self, error: anyhow::Error) {
        tracing::debug!("a client of RocketMQ: {error:#}");
        self.0.history.lock().note("a failed call");
    }
}

pub async fn run(stage: Arc<Stage>) {
    for group in &GROUPS {
        queue::configure(&stage, group.name, &group.configs()).await;
    }
    admin::create(&stage, [NewTopic::new(TOPIC, PARTITIONS).replicas(3).config("segment.ms", "9000")]).await;
    let rng = stage.rng.lock().fork();
    let workload = Workload::new(Simulated(stage.clone()), rng, PACE_MS);
    let _clients = tokio::select! {
        biased;
        clients = workload.run() => clients,
        () = note_answers(&stage, &workload) => unreachable!("it runs for ever"),
    };

    // Checks and consumers are still at work, so only a verdict that lasts counts.
    let deadline = Instant::now() + DRAIN_LIMIT;
    while let Err(why) = audit(&stage, &workload).await {
        if Instant::now() > deadline {
            return stage.history.lock().violated(format!("RocketMQ's messages: {why:#}"));
        }
        sleep(Duration::from_millis(400)).await;
    }
    stage.history.lock().timeline.messages = workload.history.borrow().sent.clone();
}

/// The workload does not note when it was answered.
async fn note_answers(stage: &Stage, workload: &Workload) {
    let (mut acknowledged, mut recalled) = (BTreeSet::new(), BTreeSet::new());
    loop {
        sleep(Duration::from_millis(100)).await;
        let timeline = &mut stage.history.lock().timeline;
        for sent in &workload.history.borrow().sent {
            if sent.acknowledged.is_some() && acknowledged.insert(sent.number) {
                timeline.messages_acknowledged.note(sent.number);
            }
            if matches!(sent.kind, Kind::Delayed { recall: Recall::Done, .. }) && recalled.insert(sent.number)
            {
                timeline.messages_recalled.note(sent.number);
            }
        }
    }
}

/// Producers that send nothing answer a restored cluster's checks, and consumers empty its queues.
pub async fn check_restored(stage: Arc<Stage>, sent: Vec<Sent>, clocks: Clocks) -> Result<Tally> {
    stage.stopping.store(true, Relaxed);
    let rng = stage.rng.lock().fork();
    let workload = Workload::new(Simulated(stage.clone()), rng, PACE_MS);
    workload.history.borrow_mut().sent = sent;
    let (_clients, deadline) = (workload.run().await, Instant::now() + DRAIN_LIMIT);
    loop {
        // It excuses no message. The groups cannot be judged without the deliveries of the first cluster.
        let check = |outcome| workload.history.borrow().check(&outcome, &clocks, Some(0));
        match Outcome::read(&stage.any_client()).await.and_then(check) {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(400)).await,
            verdict => return verdict,
        }
    }
}

async fn audit(stage: &Stage, workload: &Workload) -> Result<()> {
    let outcome = Outcome::read(&stage.any_client()).await?;
    let own = &mut *stage.history.lock();
    let check = |lost_until| workload.history.borrow().check(&outcome, &own.timers.clocks, lost_until);
    let tally = match (check(None), own.last_blackout_ms()) {
        (Err(why), Some(blackout)) => {
            let tally = check(Some(blackout))?;
            own.excused_messages = Some(format!("{why:#}"));
            tally
        }
        (verdict, _) => verdict?,
    };
    own.note(Vec::from_iter(outcome.log.iter().map(|(place, it)| (place, it.timestamp, &it.value))));
    own.counts.extend(counts(tally));
    Ok(())
}

pub fn counts(tally: Tally) -> [(&'static str, u64); 11] {
    [
        ("messages, plain or FIFO", tally.plain),
        ("messages delayed", tally.delayed),
        ("messages recalled", tally.recalled),
        ("half messages committed", tally.committed),
        ("half messages committed by a check", tally.committed_by_check),
        ("half messages rolled back", tally.rolled_back),
        ("half messages rolled back by a check", tally.rolled_back_by_check),
        ("messages acknowledged by a group", tally.consumed),
        ("messages delivered again", tally.redelivered),
        ("messages dead-lettered", tally.dead),
        ("messages that followed another of their message group", tally.ordered),
    ]
}
