//! Readers that keep a deleted segment open.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::holdings::{deleted_segments, evicted};
use super::nuisances::{fill_to_pin, stuck_consumer};

fn wait_for_deleted(broker: &Broker, count: usize) -> Result<()> {
    wait::until(&format!("{count} deleted segments to be open"), || {
        let open = deleted_segments(broker)?;
        ensure!(open == count, "{open} are");
        Ok(())
    })
}

#[test]
#[ignore = "takes twenty seconds: cargo xtask faults"]
fn a_stuck_consumer_loses_its_deleted_segment_and_a_slow_one_does_not() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (broker, client) = (&cluster[0], cluster.client());
    let connect = |topic| stuck_consumer(broker, &fill_to_pin(&client, NewTopic::new(topic, 1), 6)?);
    let (_stuck, mut slow, mut harmless) = (connect("stuck")?, connect("slow")?, connect("kept")?);
    ["stuck", "slow"].into_iter().try_for_each(|topic| client.delete(topic))?;
    wait_for_deleted(broker, 2)?;

    let mut read_bytes = 0;
    while deleted_segments(broker)? == 2 || read_bytes < 1_500_000 {
        slow.read_exact(&mut [0; 10_000]).context("the slow consumer was cut off")?;
        read_bytes += 10_000;
        ensure!(read_bytes < 4_000_000, "the stuck consumer still has its segment");
        sleep(Duration::from_millis(100));
    }
    slow.read_exact(&mut vec![0; 5_400_000 - read_bytes])?;
    harmless.read_exact(&mut vec![0; 5_400_000])?;
    wait_for_deleted(broker, 0)?;
    assert_eq!(evicted(broker, "deleted_segment")?, 1.0);
    Ok(())
}

#[test]
fn a_fetch_that_waits_for_more_gives_up_its_deleted_segment() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (broker, client) = (&cluster[0], cluster.client());
    let request = fill_to_pin(&client, NewTopic::new("t", 1), 1)?;
    let mut waiting = broker.connect()?;
    waiting.send(Connection::BY_NAME, &request.with_min_bytes(i32::MAX).with_max_wait_ms(600_000))?;
    client.set_config("t", "retention.ms", Some("1"))?;
    waiting.read_frame()?;
    wait_for_deleted(broker, 0)
}

#[test]
#[ignore = "takes twenty seconds: cargo xtask faults"]
fn a_frozen_follower_loses_its_deleted_segment() -> Result<()> {
    let patient = ["replica.lag.time.max.ms=600000", "broker.session.timeout.ms=600000"];
    let mut cluster = TestCluster::running(3, &patient)?;
    let leader = cluster.controller()?;
    let (follower, client) = ((leader + 1) % 3, Client::new([cluster[leader].ports.kafka.as_str()]));
    cluster.client().create(NewTopic::on("t", &[leader, follower]))?;
    client.append("t", 0, Batch::of(["first"]))?;
    cluster[follower].pause()?;
    let (mut producer, batch) = (cluster[leader].connect()?, Batch::of([vec![b'f'; 900_000]]));
    (0..40).try_for_each(|_| producer.produce("t", 0, Acks::Leader, &batch).map(drop))?;
    let request = new!(kafka_protocol::messages::DeleteTopicsRequest {
        topic_names: vec![topic_name("t")],
        timeout_ms: 30_000
    });
    check(producer.call(5, &request)?.responses[0].error_code)?;
    wait::until("the follower's stream to be closed", || {
        (evicted(&cluster[leader], "deleted_segment")? > 0.0).then_some(()).context("it is open")
    })?;
    wait_for_deleted(&cluster[leader], 0)
}
