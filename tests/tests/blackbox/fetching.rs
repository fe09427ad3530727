//! Reads: offsets, timestamps and long polls.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use tailrace_tests::*;

use crate::compaction::entry;
use crate::empty_batches::with_empty_batches_in_a_row;

#[test]
fn a_fetch_returns_whole_batches_and_refuses_offsets_past_the_end() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("offsets", 1))?;
    client.append("offsets", 0, Batch::of(["a", "b", "c"]))?;
    client.append("offsets", 0, Batch::of(["d", "e"]))?;
    let mut leader = client.leader("offsets", 0)?;
    assert_eq!(leader.fetch("offsets", 0, 4)?[0].values()?, ["d", "e"]);
    assert!(leader.fetch("offsets", 0, 5)?.is_empty());
    assert_eq!(refusal(leader.fetch("offsets", 0, 6)), ResponseError::OffsetOutOfRange);
    assert_eq!(refusal(leader.fetch("offsets", 1, 0)), ResponseError::UnknownTopicOrPartition);

    // Otherwise a consumer would be stuck for ever in front of a large batch.
    leader.send(Connection::BY_NAME, &fetch_request("offsets", [(0, 0)], 0).with_max_bytes(1))?;
    let batches = leader.receive_fetched()?;
    assert_eq!((batches.len(), batches[0].count), (1, 3));
    Ok(())
}

#[test]
fn a_long_poll_waits_out_its_time_or_ends_at_a_write() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("polls", 1))?;
    let mut reader = client.leader("polls", 0)?;
    let start = Instant::now();
    reader.send(Connection::BY_NAME, &fetch_request("polls", [(0, 0)], 400))?;
    assert!(reader.receive_fetched()?.is_empty());
    assert!(start.elapsed() >= Duration::from_millis(390), "it came back after {:?}", start.elapsed());

    // These polls would outlast the connection's timeout, so only a write can end them.
    reader.send(Connection::BY_NAME, &fetch_request("polls", [(0, 0)], 600_000))?;
    client.append("polls", 0, Batch::of(["wake up"]))?;
    assert_eq!(reader.receive_fetched()?[0].values()?, ["wake up"]);

    reader.send(Connection::BY_NAME, &fetch_request("polls", [(0, 1)], 600_000).with_min_bytes(1_000))?;
    client.append("polls", 0, Batch::of(["too little"]))?;
    client.append("polls", 0, Batch::of(["enough".repeat(200)]))?;
    assert_eq!(reader.receive_fetched()?.len(), 2);
    Ok(())
}

#[test]
fn the_metrics_count_what_replies_carry_once() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 2))?;
    client.create(NewTopic::view("eu", "t", "key = 'eu'"))?;
    with_empty_batches_in_a_row(&client, "compacted")?;
    let counted = || -> Result<[f64; 2]> {
        Ok([
            cluster[0].metric("tailrace_fetched_records_total")?,
            cluster[0].metric("tailrace_fetched_bytes_total")?,
        ])
    };
    let (mut reader, mut before) = (client.leader("t", 0)?, counted()?);
    let mut expect = |batches: Vec<batch::Stored>, records: f64| {
        let (bytes, now) = (batches.iter().map(|it| it.bytes.len() as f64).sum(), counted()?);
        let more = [now[0] - before[0], now[1] - before[1]];
        before = now;
        ensure!(bytes > 0.0 && more == [records, bytes], "{more:?} for {records} records in {bytes} bytes");
        Ok(())
    };

    // Each write makes the waiting fetch look at all the earlier ones again.
    reader.send(Connection::BY_NAME, &fetch_request("t", [(0, 0)], 600_000).with_min_bytes(2000))?;
    for key in ["eu", "us", "us", "eu"] {
        client.append("t", 0, entry(key, Some("small")))?;
    }
    client.append("t", 0, entry("us", Some(&"large".repeat(400))))?;
    expect(reader.receive_fetched()?, 5.0)?;
    expect(reader.fetch("eu", 0, 0)?, 2.0)?;
    expect(reader.fetch("eu", 0, 4)?, 0.0)?;
    expect(reader.fetch("compacted", 0, 0)?, 3.0)?;
    expect(reader.fetch("compacted", 0, 1)?, 2.0)
}

#[test]
fn a_timestamp_finds_the_first_record_at_or_after_it() -> Result<()> {
    const MAX_TIMESTAMP: i64 = -3;
    let client = shared()?;
    client.create(NewTopic::new("times", 1).config("index.interval.bytes", "100"))?;
    let start = batch::now_ms() - 100_000;
    // Producers' clocks disagree, so times go backwards inside a batch and between batches.
    let times = [[10, 20, 30], [60, 50, 70], [40, 45, 90], [80, 81, 82]];
    for batch in times {
        client.append("times", 0, Batch::timed(batch.map(|ms| (start + ms, "x".repeat(50)))))?;
    }
    let mut leader = client.leader("times", 0)?;
    for asked in 0..=91 {
        let expected =
            times.as_flattened().iter().position(|&ms| ms >= asked).map_or(-1, |offset| offset as i64);
        assert_eq!(leader.offset_at("times", 0, start + asked)?, expected, "at {asked} ms");
    }
    assert_eq!(leader.offset_at("times", 0, EARLIEST)?, 0);
    assert_eq!(leader.offset_at("times", 0, LATEST)?, 12);
    assert_eq!(leader.offset_at("times", 0, MAX_TIMESTAMP)?, 8);
    Ok(())
}

#[test]
fn the_current_epoch_ends_at_the_log_end() -> Result<()> {
    let client = shared()?;
    let epoch = client.create(NewTopic::new("epochs", 1))?[0].epoch;
    client.append("epochs", 0, Batch::of(["a", "b"]))?;
    let mut leader = client.leader("epochs", 0)?;
    assert_eq!(leader.end_of_epoch("epochs", 0, epoch, epoch)?, 2);
    assert_eq!(leader.end_of_epoch("epochs", 0, epoch + 1, epoch)?, -1);
    assert_eq!(
        refusal(leader.end_of_epoch("epochs", 0, epoch, epoch + 1)),
        ResponseError::UnknownLeaderEpoch
    );
    Ok(())
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &[])?;
    cluster.brokers_mut().iter_mut().for_each(|it| it.flags.push(format!("--rack=zone-{}", it.id)));
    cluster.start()?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    client.append("t", 0, Batch::of(["first"]))?;
    let from = |offset, rack, wait_ms| fetch_request("t", [(0, offset)], wait_ms).with_rack_id(text(rack));
    let sent_to = |rack| -> Result<i32> {
        let reply = client.leader("t", 0)?.call(Connection::BY_NAME, &from(0, rack, 0))?;
        Ok(reply.responses[0].partitions[0].preferred_read_replica.0)
    };
    assert_eq!([sent_to("zone-0")?, sent_to("zone-2")?, sent_to("elsewhere")?], [-1, 2, -1]);

    // The poll would outlast the connection's timeout, so only the follower's watermark can end it.
    let mut follower = cluster[2].connect()?;
    follower.send(Connection::BY_NAME, &from(1, "zone-2", 600_000))?;
    client.append("t", 0, Batch::of(["second"]))?;
    assert_eq!(follower.receive_fetched()?[0].values()?, ["second"]);

    cluster[2].kill()?;
    cluster.client().wait_for("t", "broker 2 to leave", |partition| partition.isr == [0, 1])?;
    assert_eq!(sent_to("zone-2")?, -1);
    Ok(())
}

#[test]
fn a_follower_names_the_leader_to_a_producer() -> Result<()> {
    let cluster = TestCluster::running(2, &[])?;
    let epoch = cluster.client().create(NewTopic::on("t", &[1, 0]))?[0].epoch;
    let request = produce_request("t", 0, Acks::All, &Batch::of(["astray"]));
    let reply = cluster[0].connect()?.call(Connection::BY_NAME, &request)?;
    let (refused, leader) = (&reply.responses[0].partition_responses[0], &reply.node_endpoints[0]);
    assert_eq!(refusal(check(refused.error_code)), ResponseError::NotLeaderOrFollower);
    assert_eq!((refused.current_leader.leader_id.0, refused.current_leader.leader_epoch), (1, epoch));
    assert_eq!(format!("{}:{}", leader.host, leader.port), cluster[1].ports.kafka);
    Ok(())
}

#[test]
fn with_log_append_time_records_carry_the_brokers_clock() -> Result<()> {
    let (client, topic) = (shared()?, "append-time");
    client.create(NewTopic::new(topic, 1).config("message.timestamp.type", "LogAppendTime"))?;
    let before = batch::now_ms();
    let request = produce_request(topic, 0, Acks::All, &Batch::timed([(5, "old"), (6, "old")]));
    let reply = client.leader(topic, 0)?.call(Connection::BY_NAME, &request)?;
    let stamped = reply.responses[0].partition_responses[0].log_append_time_ms;
    assert!((before..=batch::now_ms()).contains(&stamped), "{stamped}");
    assert_eq!([client.offset_at(topic, 0, stamped)?, client.offset_at(topic, 0, stamped + 1)?], [0, -1]);
    Ok(())
}
