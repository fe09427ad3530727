//! One limit at a time: it is met with a refusal that says why, and others are served meanwhile.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError::{MessageTooLarge, PolicyViolation};
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest};
use tailrace_tests::*;

use super::nuisances::{greedy_fetches, lie, snappy_bomb, zstd_bomb};

const SMALL: &str = "--memory-bytes=268435456";

fn small_broker(settings: &[&str]) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(1, settings)?;
    cluster[0].flags.push(SMALL.into());
    cluster.start()?;
    cluster.client().create(NewTopic::new("t", 1))?;
    Ok(cluster)
}

fn wait_for_log(broker: &Broker, words: &str) -> Result<String> {
    wait::until(&format!("the log to say {words:?}"), || {
        Some(fs::read_to_string(&broker.log)?).filter(|log| log.contains(words)).context("it does not")
    })
}

#[test]
fn what_is_too_large_is_refused() -> Result<()> {
    let cluster = small_broker(&[])?;
    let (broker, mut connection) = (&cluster[0], cluster[0].connect()?);
    for bomb in [zstd_bomb(17), snappy_bomb()] {
        assert_eq!(refusal(connection.produce("t", 0, Acks::All, &bomb)), MessageTooLarge);
    }
    assert_eq!(connection.produce("t", 0, Acks::All, &zstd_bomb(15))?, 0);

    let topics = vec![NewTopic::new("wide", 50_000).0];
    let refused = connection.call(7, &CreateTopicsRequest::default().with_topics(topics))?.topics.remove(0);
    assert_eq!(refusal(check(refused.error_code)), PolicyViolation);
    assert!(refused.error_message.is_some_and(|why| why.contains("at most 12500 partitions")));

    // Only Produce may be this large.
    connection.write(&lie(ApiKey::Metadata, (4 << 20) + 1, 10))?;
    connection.wait_closed()?;
    wait_for_log(broker, "a request of 4194305 bytes is not within 8 to 4194304").map(drop)
}

#[test]
fn stalled_requests_give_their_memory_to_those_that_wait() -> Result<()> {
    let cluster = small_broker(&[])?;
    let (broker, mut liars) = (&cluster[0], Vec::new());
    for claimed in [[100 << 20; 2].as_slice(), &[2_000_000; 20]].concat() {
        let mut liar = broker.connect()?;
        liar.write(&lie(ApiKey::Produce, claimed, 5000))?;
        liars.push(liar);
    }
    wait_for_log(broker, "stalled at 5004 of its 104857604 bytes while others waited")?;
    wait_for_log(broker, "stalled at 5004 of its 2000004 bytes while others waited")?;
    cluster.client().set_config("t", "max.message.bytes", Some("5000000"))?;
    for bytes in [1_900_000, 4_000_000] {
        cluster.client().append("t", 0, Batch::of([vec![0; bytes]]))?;
    }
    Ok(())
}

#[test]
fn consumers_that_never_read_are_dropped_when_their_replies_add_up() -> Result<()> {
    let cluster = small_broker(&[])?;
    let (broker, fetches) = (&cluster[0], greedy_fetches(&cluster.client(), "unread")?);
    let mut consumers = Vec::new();
    while !fs::read_to_string(&broker.log)?.contains("unread replies and waiting requests took more") {
        ensure!(consumers.len() < 200, "none was dropped");
        let mut consumer = TcpStream::connect(&broker.ports.kafka)?;
        consumer.set_read_timeout(Some(wait::DEADLINE))?;
        consumer.write_all(&fetches)?;
        consumer.read_exact(&mut [0])?;
        consumers.push(consumer);
    }
    assert!(consumers.len() > 16, "dropped with only {} open", consumers.len());
    assert_eq!(broker.connect()?.fetch("unread", 0, 0)?.len(), 1);
    Ok(())
}

#[test]
fn quiet_clients_are_dropped_but_not_those_that_wait_for_the_broker() -> Result<()> {
    let cluster = small_broker(&["connections.max.idle.ms=1000"])?;
    let [mut idle, mut half_sent, mut polling] =
        [cluster[0].connect()?, cluster[0].connect()?, cluster[0].connect()?];
    half_sent.write(&lie(ApiKey::Produce, 100_000, 50_000))?;
    polling.send(Connection::BY_NAME, &fetch_request("t", [(0, 0)], 60_000))?;
    idle.wait_closed()?;
    half_sent.wait_closed()?;
    // A second client's whole life passes while the first still polls.
    cluster[0].connect()?.wait_closed()?;
    cluster.client().append("t", 0, Batch::of(["late"]))?;
    assert_eq!(polling.receive_fetched()?.len(), 1);
    Ok(())
}

#[test]
fn fetch_sessions_past_the_brokers_allowance_are_not_kept() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let opening =
        fetch_request("absent", (0..41_000).map(|partition| (partition, 0)), 0).with_session_epoch(0);
    let mut connections = (0..5).map(|_| cluster[0].connect()).collect::<Result<Vec<_>>>()?;
    let is_kept = |it: &mut Connection| Ok(it.call(Connection::BY_NAME, &opening)?.session_id != 0);
    let kept = connections.iter_mut().map(is_kept).collect::<Result<Vec<_>>>()?;
    assert_eq!(kept, [true, true, true, true, false]);
    Ok(())
}

#[test]
fn names_stay_text_in_logs_and_never_name_a_file() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, name) = (cluster.client(), "../g\x1b[2J\nERROR forged");
    let topics = vec![NewTopic::new(name, 1).0, NewTopic::new("..", 1).0];
    let reply = client.connect()?.call(7, &CreateTopicsRequest::default().with_topics(topics))?;
    assert!(reply.topics.iter().all(|topic| topic.error_code != 0), "{reply:?}");

    Group::find(&client, name, "t")?.join(5, 500)?;
    let log = wait_for_log(&cluster[0], r#"group="../g\u{1b}[2J\nERROR forged""#)?;
    assert!(!log.contains('\x1b') && !log.contains("\nERROR forged"));
    Ok(())
}

#[test]
fn connections_past_the_limit_are_closed_until_one_ends() -> Result<()> {
    for settings in [
        ["max.connections=8", "max.connections.per.ip=99"],
        ["max.connections=99", "max.connections.per.ip=8"],
    ] {
        let cluster = TestCluster::running(1, &settings)?;
        let served = || cluster[0].connect().and_then(|mut it| it.metadata(&[]).map(|_| it));
        let mut open = (0..8).map(|_| wait::until("a place", served)).collect::<Result<Vec<_>>>()?;
        cluster[0].connect()?.wait_closed()?;
        wait_for_log(&cluster[0], "max.connections")?;
        open.pop();
        wait::until("the place to be free", served)?;
    }
    Ok(())
}
