//! The records that a group will never get.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_tests::share::*;
use tailrace_tests::*;

use crate::queues::{first_member, queue, shown};

pub fn wait_for_missed(broker: &Broker, group: &str, reason: &str, expected: f64) -> Result<()> {
    wait::until(&format!("{group} to have missed {expected} as {reason}"), || {
        let (page, labels) =
            (broker.get("/metrics/cluster")?, [("consumergroup", group), ("reason", reason)]);
        let found = metrics::values(&page, "tailrace_consumergroup_missed_records_total", &labels)?;
        ensure!(found == [expected], "it is {found:?}");
        Ok(())
    })
}

#[test]
fn what_retention_takes_is_counted_for_every_kind_of_group_and_outlasts_every_broker() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["offsets.topic.num.partitions=3"])?;
    let client = cluster.client();
    let mut live = queue(&client, "jobs", &[])?;
    client.create(NewTopic::view("tenths", "jobs", "value LIKE '%0'"))?;
    client.append("jobs", 0, Batch::of((0..5000).map(|number| format!("job {number}"))))?;
    live.session.max_records = 390;
    let first = live.poll()?;
    live.settle_all(&first, ACCEPT)?;
    Group::find(&client, "stopped", "jobs")?.commit(&Membership::outsider(), 0, 1000)?;
    Group::find(&client, "done", "jobs")?.commit(&Membership::outsider(), 0, 5000)?;
    Group::find(&client, "viewer", "tenths")?.commit(&Membership::outsider(), 0, 4000)?;
    client.configure_group("idle", &[("share.delivery.count.limit", "3")])?;
    rows(&client, "groups rewind idle --topic tenths --to-offset 2000")?;
    let expected = [("jobs", 4610.0), ("stopped", 4000.0), ("done", 0.0), ("viewer", 100.0), ("idle", 300.0)];
    expected.iter().try_for_each(|(group, _)| wait_for_missed(&cluster[0], group, "expired", 0.0))?;

    client.set_config("jobs", "retention.ms", Some("1"))?;
    expected.iter().try_for_each(|(group, count)| wait_for_missed(&cluster[0], group, "expired", *count))?;
    assert_eq!(columns(&rows(&client, "lag jobs")?, &["lag", "missed"]), json!([[0, 4610]]));

    // Neither a consumer that moves on nor a new leader may lower a count, or add the same records again.
    Group::find(&client, "stopped", "jobs")?.commit(&Membership::outsider(), 0, 5000)?;
    cluster.brokers_mut().iter_mut().try_for_each(Broker::terminate)?;
    cluster.start()?;
    cluster.client().append("jobs", 0, Batch::of(["job 5000", "job 5001"]))?;
    let more = [2.0, 2.0, 2.0, 1.0, 1.0];
    let mut after = expected.iter().zip(more);
    after.try_for_each(|((group, count), more)| wait_for_missed(&cluster[1], group, "expired", count + more))
}

#[test]
fn markers_aborted_records_and_what_a_consumer_had_fetched_are_not_missed() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, broker) = (cluster.client(), &cluster[0]);
    client.create(NewTopic::new("t", 1))?;
    let mut session = Session::start(&client, "writer", Protocol::New, 60_000)?;
    for (commits, state) in [(true, "CompleteCommit"), (false, "CompleteAbort")] {
        session.write("t", Batch::of(["record"; 100]), 0)?;
        session.end(commits)?;
        session.wait_for_state(state)?;
    }
    Group::find(&client, "done", "t")?.commit(&Membership::outsider(), 0, 100)?;
    Group::find(&client, "behind", "t")?.commit(&Membership::outsider(), 0, 90)?;
    let mut slow = Group::find(&client, "slow", "t")?;
    let member = slow.join(5, 120_000)?;
    slow.sync(3, &member)?;
    slow.commit(&member, 0, 10)?;

    client.delete_records("t", 0, 80)?;
    // It works on through what it has fetched, and then finds the rest gone.
    slow.commit(&member, 0, 75)?;
    slow.commit(&member, 0, 100)?;
    client.delete_records("t", 0, 202)?;
    for (group, count) in [("behind", 10.0), ("slow", 5.0), ("done", 0.0)] {
        wait_for_missed(broker, group, "expired", count)?;
    }
    let (page, done) = (broker.get("/metrics/cluster")?, [("consumergroup", "done")]);
    assert_eq!(metrics::values(&page, "tailrace_consumergroup_expired_records", &done)?, [0.0]);
    Ok(())
}

#[test]
fn records_that_a_filter_cannot_read_are_counted_once_for_each_group_that_passes_them() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, broker) = (cluster.client(), &cluster[0]);
    client.create(NewTopic::new("orders", 1))?;
    client.create(NewTopic::view("eu", "orders", "value.region = 'eu'"))?;
    let framed = "\0\0\0\0\u{7}{\"region\":\"eu\"}";
    let values =
        [r#"{"region":"eu","note":"gift \ud83d"}"#, "<order/>", r#"{"region":"us"}"#, "{", framed, "?"];
    client.append("orders", 0, Batch::of(values))?;
    assert_eq!(shown(&first_member(&client, "eu", &[])?.poll()?), [(0, 1), (4, 1)]);
    wait_for_missed(broker, "eu", "unreadable", 3.0)?;

    Group::find(&client, "latecomers", "eu")?.commit(&Membership::outsider(), 0, 6)?;
    // That group is told from the readers by the time of its commit.
    let began = batch::now_ms();
    wait::until("the next moment", || (batch::now_ms() > began + 100).then_some(()).context("it is not"))?;
    let mut group = Group::find(&client, "readers", "eu")?;
    for (commit, count) in [(5, 2.0), (6, 3.0)] {
        assert_eq!(client.committed("eu", 0)?.iter().map(|it| it.offset).collect::<Vec<_>>(), [0, 4]);
        group.commit(&Membership::outsider(), 0, commit)?;
        wait_for_missed(broker, "readers", "unreadable", count)?;
    }
    wait_for_missed(broker, "latecomers", "unreadable", 0.0)?;
    // Once for the queue, and once for all other readers.
    assert_eq!(broker.metric("tailrace_view_unreadable_records_total")?, 6.0);
    Ok(())
}

#[test]
fn a_skip_says_how_many_records_it_gives_up() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    let mut session = Session::start(&client, "writer", Protocol::New, 60_000)?;
    session.write("t", Batch::of(["record"; 50]), 0)?;
    session.end(true)?;
    session.wait_for_state("CompleteCommit")?;
    Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, 8)?;
    let skip = |flags: &str| tailrace(&format!("groups rewind g {flags} -b {}", client.bootstrap()));
    assert!(skip("--to-latest --dry-run")?.stderr.contains("would give up 42 records"));
    wait_for_missed(&cluster[0], "g", "skipped", 0.0)?;
    assert!(skip("--to-latest")?.stderr.contains("gives up 42 records"));
    assert!(!skip("--to-earliest")?.stderr.contains("up "));
    wait_for_missed(&cluster[0], "g", "skipped", 42.0)
}
