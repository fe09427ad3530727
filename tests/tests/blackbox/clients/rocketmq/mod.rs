//! RocketMQ's official clients on their default settings, against three brokers.

mod driver;
mod features;
mod order_payment;
mod outages;

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tailrace_tests::{Cluster, NewTopic, TestCluster, metrics, wait};

pub use driver::{Driver, Event, Language};

const QUICK_CHECKS: &[&str] = &[
    "tailrace.rocketmq.transaction.timeout.ms=2000",
    "tailrace.rocketmq.transaction.check.interval.ms=1000",
];

/// With the topic `orders`.
fn three_brokers(settings: &[&str]) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(3, settings)?;
    cluster.use_rocketmq();
    cluster.start()?;
    cluster.client().create(NewTopic::new("orders", 3))?;
    Ok(cluster)
}

/// For groups that must get what was sent before their consumers started.
pub fn begin_at_the_start(cluster: &Cluster, groups: &[&str]) -> Result<()> {
    let configs = [("share.auto.offset.reset", "earliest")];
    groups.iter().try_for_each(|group| cluster.client().configure_group(group, &configs))
}

/// Only Java's client can be given several. For the others, one broker passes calls on to the rest.
fn endpoints(cluster: &Cluster, language: Language) -> String {
    let brokers = cluster.brokers().iter().take(if language == Language::Java { usize::MAX } else { 1 });
    Vec::from_iter(brokers.map(|broker| &*broker.ports.rocketmq)).join(";")
}

/// After this the group gets nothing more, so a test has seen all that it will ever get.
fn wait_until_drained(cluster: &Cluster, group: &str) -> Result<()> {
    wait::until(&format!("{group} to finish its messages"), || {
        let queues = cluster.client().queue_offsets(group)?;
        ensure!(!queues.is_empty() && queues.iter().all(|(_, lag)| *lag == 0), "it is at {queues:?}");
        Ok(())
    })
}

fn wait_until_decided(cluster: &Cluster) -> Result<()> {
    wait::until("every half message to be decided", || {
        let page = cluster[0].get("/metrics/cluster")?;
        let undecided = metrics::values(&page, "tailrace_half_messages_undecided", &[])?;
        ensure!(undecided == [0.0], "{undecided:?} are left");
        Ok(())
    })
}

/// Sorted.
fn stored(cluster: &Cluster, topic: &str) -> Result<Vec<String>> {
    let (client, mut all) = (cluster.client(), Vec::new());
    for partition in 0..client.partitions(topic)?.len() {
        all.extend(client.values(topic, partition as i32)?);
    }
    all.sort();
    Ok(all)
}

/// Each as `ATTEMPT MESSAGE`, sorted.
pub fn attempts(events: &[Event]) -> Vec<String> {
    let mut all = Vec::from_iter(events.iter().map(|event| format!("{} {}", event.attempt, event.message)));
    all.sort();
    all
}

/// Sorted.
fn bodies(events: &[Event]) -> Vec<&str> {
    let mut all = Vec::from_iter(events.iter().map(Event::body));
    all.sort();
    all
}

pub fn now_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970").as_secs()
}
