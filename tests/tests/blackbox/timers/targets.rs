//! Targets that cannot take their records for a while. Nothing is dropped.

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{NotEnoughReplicas, RequestTimedOut};
use tailrace_tests::*;

use super::schedule::TIMERS;
use super::{Schedule, Timer};
use crate::throttling::set_quota;

#[test]
fn records_wait_for_a_missing_target_which_is_not_created_for_them() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("stranded", 1))?;
    schedule.write((0..3).map(|number| Timer::new("k", number)))?;
    schedule.wait_for_problem(3, "the target, stranded-due, does not exist")?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([0, 3, 0])?;
    assert_eq!(schedule.values()?, ["0", "1", "2"]);
    assert_eq!(columns(&[schedule.report()?], &["overdue", "problem"]), serde_json::json!([[0, null]]));
    Ok(())
}

#[test]
fn a_record_that_no_longer_fits_holds_only_its_key_until_the_target_takes_it() -> Result<()> {
    let client = shared()?;
    let (schedule, large) = (Schedule::new(&client, "outgrown")?, "x".repeat(2000));
    let timers = [
        Timer::new("k", &large),
        Timer::new("k", "behind"),
        Timer::new("", "no key").keyless(),
        Timer::new("free", "free"),
    ];
    // The transaction keeps them back while the target changes.
    let transactor = schedule.scheduler(&[("transactional.id", "outgrown-timers")])?;
    transactor.begin(timers.map(|timer| timer.via(0)))?;
    schedule.configure(&schedule.target, "max.message.bytes", "1000")?;
    schedule.configure(&schedule.target, "cleanup.policy", "compact")?;
    transactor.commit()?;
    schedule.wait_for_counts([3, 1, 0])?;
    schedule.wait_for_problem(3, "the target takes at most 1000 (max.message.bytes)")?;
    assert_eq!(schedule.values()?, ["free"]);

    client.set_config(&schedule.target, "cleanup.policy", Some("delete"))?;
    schedule.wait_for_counts([2, 2, 0])?;
    client.set_config(&schedule.target, "max.message.bytes", Some("3000"))?;
    schedule.wait_for_counts([0, 4, 0])?;
    assert_eq!(schedule.values()?, ["free", "no key", &large, "behind"]);
    Ok(())
}

#[test]
fn too_few_replicas_hold_deliveries_in_the_target_and_writes_in_the_timers_topic() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["tailrace.timers.topic.num.partitions=1"])?;
    cluster.wait_for_voters()?;
    let mut schedule = Schedule::without_target(&cluster.client(), NewTopic::on("thin", &[0]))?;
    schedule.client.create(NewTopic::on(&schedule.target, &[1, 2]).config("min.insync.replicas", "2"))?;
    schedule.write([Timer::new("k", "first")])?;
    schedule.wait_for_counts([0, 1, 0])?;
    assert_eq!(schedule.client.wait_for(TIMERS, "all replicas", Partition::is_whole)?[0].replicas.len(), 3);

    cluster[2].terminate()?;
    schedule.client = cluster.client();
    schedule.client.wait_for(&schedule.target, "one replica in sync", |it| it.isr == [1])?;
    schedule.write([Timer::new("k", "second").at(0)])?;
    schedule.wait_for_problem(1, "too few replicas in sync")?;
    assert_eq!(schedule.values()?, ["first"]);

    // The schedule topic has all its replicas, and this producer asks for only one.
    schedule.configure(TIMERS, "min.insync.replicas", "3")?;
    let batch = Timer::batch(&[Timer::new("k", "third")])?.sequenced(schedule.client.new_producer()?, 0);
    let request = produce_request("thin", 0, Acks::Leader, &batch).with_timeout_ms(200);
    let mut leader = schedule.client.leader("thin", 0)?;
    wait::until("the write to be refused with the reason", || {
        let answer =
            leader.call(Connection::BY_NAME, &request)?.responses.remove(0).partition_responses.remove(0);
        assert!(
            [RequestTimedOut, NotEnoughReplicas].iter().any(|it| it.code() == answer.error_code),
            "{answer:?}"
        );
        ensure!(
            answer.error_message.as_ref().is_some_and(|it| it.contains("too few replicas in sync")),
            "{answer:?}"
        );
        Ok(())
    })?;

    cluster.start()?;
    wait::until("the retry to be taken", || leader.produce("thin", 0, Acks::Leader, &batch))?;
    schedule.wait_for_counts([0, 3, 0])?;
    assert_eq!(schedule.values()?, ["first", "second", "third"]);
    Ok(())
}

#[test]
fn quotas_and_the_targets_backpressure_hold_no_delivery_up() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    let schedule = Schedule::without_target(&client, NewTopic::new("pressed", 1))?;
    let rule = [
        ("tailrace.backpressure.group", "g"),
        ("tailrace.backpressure.max.age.ms", "1"),
        ("tailrace.backpressure.min.bytes.per.second", "1024"),
        ("max.message.bytes", "20000"),
    ];
    schedule.create_target(1, &rule)?;
    let mut group = Group::find(&client, "g", &schedule.target)?;
    let member = group.join(5, 120_000)?;
    group.sync(3, &member).and_then(|()| group.commit(&member, 0, 0))?;
    client.append(&schedule.target, 0, Batch::of(["unread"]))?;
    wait::until("backpressure", || {
        let page = cluster[0].get("/metrics/cluster")?;
        ensure!(metrics::values(&page, "tailrace_topic_backpressure", &[])? == [1.0]);
        Ok(())
    })?;
    let mut broker = client.connect()?;
    for (client_id, rate) in [(Some("rdkafka"), 1e9), (None, 1024.0)] {
        check(
            broker.call(1, &set_quota(client_id, "producer_byte_rate", Some(rate)))?.entries[0].error_code,
        )?;
    }
    // At either rate, these would take a quarter of an hour.
    schedule.write((0..60).map(|key| Timer::new(key, "x".repeat(15_000))))?;
    schedule.wait_for_counts([0, 60, 0])
}
