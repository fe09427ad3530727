//! Exactly once, through restarts and failovers.

use anyhow::Result;
use tailrace_tests::history::{Record, Written};
use tailrace_tests::*;

use super::schedule::TIMERS;
use super::{DELAY, Schedule, Timer};

const SETTINGS: &[&str] =
    &["tailrace.timers.topic.num.partitions=1", "leader.imbalance.check.interval.seconds=1"];

/// Waits until all that was written is delivered. Returns both, without their places in the two topics.
fn outcome(schedule: &Schedule, writer: &Writer) -> Result<(Written, Vec<Record>)> {
    let mut written = writer.written();
    schedule.wait_for_counts([0, written.acknowledged.len(), 0])?;
    let mut read = read_all(&schedule.client, &schedule.target)?;
    written.acknowledged.iter_mut().chain(&mut read).for_each(|it| (it.partition, it.offset) = (0, 0));
    Ok((written, read))
}

#[test]
fn records_cancels_and_open_transactions_outlast_a_stop_and_a_kill() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let schedule = Schedule::without_target(&cluster.client(), NewTopic::new("kept", 2))?;
    let transactor =
        schedule.scheduler(&[("transactional.id", "kept"), ("reconnect.backoff.max.ms", "200")])?;
    schedule.write(["stays", "goes", "goes later"].map(|key| Timer::new(key, key).via(0)))?;
    schedule.write([Timer::cancel("goes").via(1), Timer::new("distant", "").distant()])?;
    transactor.begin([Timer::cancel("goes later").via(1), Timer::new("new", "committed").via(1)])?;
    cluster[0].terminate()?;
    cluster.start()?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([2, 1, 1])?;

    cluster[0].kill()?;
    cluster.start()?;
    transactor.commit()?;
    schedule.write([Timer::cancel("distant")])?;
    schedule.wait_for_counts([0, 2, 3])?;
    assert_eq!(schedule.values()?, ["stays", "committed"]);
    Ok(())
}

#[test]
fn each_record_arrives_once_and_in_order_when_the_leader_of_each_topic_is_killed() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    // The first timer creates their topic, and the other two get other leaders.
    Schedule::new(&client, "first")?.write([Timer::new("k", "").distant()])?;
    let first = client.wait_for(TIMERS, "all replicas", Partition::is_whole)?[0].replicas[0];
    let from = |step| [0, 1, 2].map(|place| (first + step + place) % 3);
    let schedule = Schedule::without_target(&client, NewTopic::on("killed", &from(1)).config(DELAY, "200"))?;
    client.create(NewTopic::on(&schedule.target, &from(2)))?;
    let (topics, writer) = (
        [TIMERS, &schedule.topic, &schedule.target],
        Writer::new(&client.bootstrap(), "killed", &[])?.paced(2),
    );
    writer.during(|| {
        topics.iter().try_for_each(|topic| {
            let is_home = |it: &Partition| it.is_whole() && it.leader == it.replicas[0];
            let leader = client.wait_for(topic, "the preferred leader", is_home)?[0].leader;
            cluster[leader].kill()?;
            let due = writer.wait_for_progress().map(|()| writer.acknowledged() as i64)?;
            wait::until("deliveries to go on", || {
                anyhow::ensure!(client.offset_at(&schedule.target, 0, LATEST)? >= due);
                Ok(())
            })?;
            cluster.start()?;
            topics
                .iter()
                .try_for_each(|topic| client.wait_for(topic, "all replicas", Partition::is_whole).map(drop))
        })
    })?;
    let (written, read) = outcome(&schedule, &writer)?;
    written.check(&read)
}

#[test]
fn a_rolling_restart_repeats_nothing_of_a_producer_without_idempotence() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    let schedule = Schedule::without_target(&client, NewTopic::new("rolled", 3).config(DELAY, "200"))?;
    schedule.create_target(3, &[])?;
    let writer = Writer::new(&client.bootstrap(), "rolled", &[("enable.idempotence", "false")])?.paced(2);
    writer.during(|| {
        (0..3).try_for_each(|id| {
            cluster[id].terminate()?;
            writer.wait_for_progress()?;
            cluster.start()?;
            let topics = [TIMERS, &schedule.topic, &schedule.target];
            topics
                .iter()
                .try_for_each(|topic| client.wait_for(topic, "all replicas", Partition::is_whole).map(drop))
        })
    })?;
    let (written, mut read) = outcome(&schedule, &writer)?;
    // Such a producer's retries may overtake one another.
    read.sort_by_key(|record| record.number);
    written.check(&read)
}
