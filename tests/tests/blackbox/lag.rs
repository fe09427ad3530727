//! The cluster-wide metrics.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteRecordsRequest, delete_records_request};
use tailrace_tests::*;

fn wait_for_lag(broker: &Broker, expected: [f64; 3]) -> Result<String> {
    wait::until(&format!("the lag on broker {}", broker.id), || {
        let page = broker.get("/metrics/cluster")?;
        for (partition, lag) in ["0", "1", "2"].into_iter().zip(expected) {
            let labels = [("consumergroup", "billing"), ("topic", "orders"), ("partition", partition)];
            let values = metrics::values(&page, "kafka_consumergroup_lag", &labels)?;
            ensure!(values == [lag], "partition {partition} shows {values:?} in\n{page}");
        }
        Ok(page)
    })
}

#[test]
fn any_broker_reports_each_partitions_lag_once_also_after_a_failover() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("orders", 3))?;
    let mut group = Group::find(&client, "billing", "orders")?;
    let began = Instant::now();
    for (partition, committed) in [(0, 10), (1, 7), (2, 0)] {
        // A backfill, and a fast clock: lag in seconds must count from the append, not from these timestamps.
        let stamp = batch::now_ms() + if partition == 1 { 600_000 } else { -86_400_000 };
        client.append("orders", partition, Batch::timed([(stamp, "order"); 10]))?;
        group.commit(&Membership::outsider(), partition, committed)?;
    }

    let appended = began..Instant::now();
    for broker in cluster.brokers() {
        let page = wait_for_lag(broker, [0.0, 3.0, 10.0])?;
        let values = |name, labels: &[_]| metrics::values(&page, name, labels);
        let orders = [("topic", "orders")];
        assert_eq!(values("kafka_brokers", &[])?, [3.0]);
        assert_eq!(values("kafka_topic_partitions", &orders)?, [3.0]);
        assert_eq!(values("kafka_topic_partition_current_offset", &orders)?, [10.0; 3]);
        assert_eq!(values("kafka_consumergroup_lag_sum", &orders)?, [13.0]);
        let own = broker.get("/metrics")?;
        if cfg!(target_os = "linux") {
            assert_eq!(metrics::values(&own, "process_resident_memory_bytes", &[])?.len(), 1);
        }
        assert!(
            metrics::values(&own, "kafka_consumergroup_lag", &[])?.is_empty(),
            "each pod would repeat it"
        );
        broker.get("/healthz")?;
    }

    check_age(&cluster[0], &appended)?;
    client.append("orders", 1, Batch::of(["one more"]))?;

    client.wait_for("__consumer_offsets", "every replica to be in sync", Partition::is_whole)?;
    for victim in [group.coordinator, client.partitions("orders")?[2].leader] {
        cluster[victim].kill()?;
        let survivor = &cluster[(victim + 1) % 3];
        wait_for_lag(survivor, [0.0, 4.0, 10.0])?;
        check_age(survivor, &appended)?;
        cluster.start()?;
    }
    Ok(())
}

/// The age must be within 2 s of the truth, which lies between two clocks read around each event.
fn check_age(broker: &Broker, appended: &Range<Instant>) -> Result<()> {
    let (least, ages, most) = wait::until("the unread records to age", || {
        let least = appended.end.elapsed().as_secs_f64();
        let ages =
            metrics::values(&broker.get("/metrics/cluster")?, "tailrace_consumergroup_lag_seconds", &[])?;
        ensure!(least > 3.0 && ages.len() == 3, "their ages are {ages:?}");
        Ok((least, ages, appended.start.elapsed().as_secs_f64()))
    })?;
    println!("{:.2} s is shown for a truth between {least:.2} and {most:.2} s", ages[2]);
    ensure!(
        ages[0] == 0.0 && ages[1..].iter().all(|age| (least - 2.0..most + 2.0).contains(age)),
        "{ages:?}"
    );
    Ok(())
}

fn wait_for_series(broker: &Broker, expected: &[(&str, &[f64])]) -> Result<()> {
    wait::until("the series", || {
        let page = broker.get("/metrics/cluster")?;
        for (name, wanted) in expected {
            let found = metrics::values(&page, name, &[("consumergroup", "g")])?;
            ensure!(found == *wanted, "{name} is {found:?}, not {wanted:?}");
        }
        Ok(())
    })
}

#[test]
fn lag_is_right_where_exporters_are_wrong() -> Result<()> {
    const LAG: &str = "kafka_consumergroup_lag";
    const AGE: &str = "tailrace_consumergroup_lag_seconds";
    const EXPIRED: &str = "tailrace_consumergroup_expired_records";
    const HEADROOM: &str = "tailrace_consumergroup_retention_headroom_seconds";
    let cluster = TestCluster::running(1, &[])?;
    let (client, broker) = (cluster.client(), &cluster[0]);
    client.create(NewTopic::new("t", 1).config("retention.ms", "3600000"))?;
    let mut group = Group::find(&client, "g", "t")?;
    let mut commit = |offset| group.commit(&Membership::outsider(), 0, offset);
    commit(99)?;
    wait_for_series(broker, &[(LAG, &[0.0]), (AGE, &[0.0])])?;

    let mut session = Session::start(&client, "writer", Protocol::New, 60_000)?;
    session.write("t", Batch::of(["a", "b"]), 0)?;
    session.end(true)?;
    session.wait_for_state("CompleteCommit")?;
    commit(2)?;
    assert_eq!(client.offset_at("t", 0, LATEST)?, 3);
    wait_for_series(broker, &[(LAG, &[0.0]), (AGE, &[0.0]), (HEADROOM, &[])])?;

    client.append("t", 0, Batch::of(["c"; 7]))?;
    let partitions = vec![new!(delete_records_request::DeleteRecordsPartition { offset: 6 })];
    let topics = vec![new!(delete_records_request::DeleteRecordsTopic {
        name: topic_name("t"),
        partitions: partitions
    })];
    client.connect()?.call(2, &new!(DeleteRecordsRequest { topics: topics, timeout_ms: 25_000 }))?;
    wait_for_series(broker, &[(LAG, &[4.0]), (EXPIRED, &[3.0]), ("kafka_consumergroup_members", &[0.0])])?;
    commit(6)?;
    let headroom = metrics::values(&broker.get("/metrics/cluster")?, HEADROOM, &[])?;
    assert!(headroom.len() == 1 && (3_400.0..=3_602.0).contains(&headroom[0]), "{headroom:?}");

    client.delete("t")?;
    wait_for_series(broker, &[(LAG, &[]), (EXPIRED, &[])])?;
    client.create(NewTopic::new("t", 1))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    writer.write(5)?;
    let member = Member::join(&client.bootstrap(), "g", "t", &[])?;
    poll_until(&[&member], &mut Vec::new(), 2)?;
    wait_for_series(
        broker,
        &[(LAG, &[]), ("tailrace_consumergroup_assigned_uncommitted_partitions", &[1.0])],
    )?;
    drop(member);
    wait_for_series(broker, &[(LAG, &[3.0]), ("kafka_consumergroup_members", &[0.0])])?;
    check(
        group
            .connection
            .call(2, &new!(DeleteGroupsRequest { groups_names: vec![group.id.clone()] }))?
            .results[0]
            .error_code,
    )?;
    wait_for_series(broker, &[(LAG, &[]), ("kafka_consumergroup_members", &[])])
}

#[test]
fn what_arrives_in_a_partition_without_a_commit_is_lag() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 2))?;
    client.append("t", 1, Batch::timed([(batch::now_ms() - 1, "from before the group"); 7]))?;
    client.append("t", 0, Batch::of(["read"]))?;
    Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, 1)?;
    wait_for_series(&cluster[0], &[("kafka_consumergroup_lag", &[0.0])])?;
    client.append("t", 1, Batch::timed([(batch::now_ms() + 1, "unread"); 5000]))?;
    client.grow("t", 3)?;
    client.append("t", 2, Batch::of(["in a new partition"]))?;

    cluster[0].terminate()?;
    cluster.start()?;
    Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, 1)?;
    let lags =
        [("kafka_consumergroup_lag", &[0.0, 5000.0, 1.0][..]), ("kafka_consumergroup_lag_sum", &[5001.0])];
    wait_for_series(&cluster[0], &lags)?;
    let shown = &rows(&client, "lag g")?[0];
    assert!(shown["lag"] == 5001 && shown["lag_seconds"].as_f64() > Some(0.0), "{shown}");
    client.delete_records("t", 1, 1007)?;
    crate::missed::wait_for_missed(&cluster[0], "g", "expired", 1000.0)
}

#[test]
fn transactions_add_only_their_committed_records_to_the_lag_and_an_open_one_is_named() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, name) = (cluster.client(), "t");
    let _worker = crate::queues::queue(&client, name, &[])?.fetch(0)?;
    Group::find(&client, "g", name)?.commit(&Membership::outsider(), 0, 0)?;
    let mut session = Session::start(&client, "writer", Protocol::New, 120_000)?;
    for (records, commits) in [(20, true), (20, true), (9, false), (10, true)] {
        session.write(name, Batch::of(vec!["record"; records]), 0)?;
        session.end(commits)?;
        session.wait_for_state(if commits { "CompleteCommit" } else { "CompleteAbort" })?;
    }
    assert_eq!(columns(&rows(&client, "lag")?, &["group", "lag"]), serde_json::json!([["g", 50], ["t", 50]]));

    session.write(name, Batch::of(["undecided"]), 0)?;
    let consumed = tailrace(&format!("consume t -b {}", client.bootstrap()))?;
    assert_eq!(consumed.stdout.lines().count(), 50);
    assert!(consumed.stderr.contains("open transaction holds back partition 0 from offset 63"));
    Group::find(&client, "g", name)?.commit(&Membership::outsider(), 0, 62)?;
    assert_eq!(rows(&client, "groups describe g")?[0]["open_transaction"], 63);
    Ok(())
}

#[test]
fn consumers_that_close_one_by_one_are_not_constantly_rebalancing() -> Result<()> {
    let cluster = TestCluster::running(1, &["group.consumer.heartbeat.interval.ms=200"])?;
    let client = cluster.client();
    for protocol in ["classic", "consumer"] {
        client.create(NewTopic::new(protocol, 60))?;
        let join = |_| Member::join(&client.bootstrap(), protocol, protocol, &[("group.protocol", protocol)]);
        let mut members = (0..6).map(join).collect::<Result<Vec<_>>>()?;
        while !members.is_empty() {
            settle(&members.iter().collect::<Vec<_>>(), &mut Vec::new(), 60)?;
            members.pop();
        }
        client.append(protocol, 0, Batch::of(["unread"]))?;
        wait::until("the group to be empty", || {
            let cause = &rows(&client, &format!("lag {protocol}"))?[0]["cause"];
            ensure!(cause["kind"] == "no-members", "{cause}");
            Ok(())
        })?;
    }
    Ok(())
}
