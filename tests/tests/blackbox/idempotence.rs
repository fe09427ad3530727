//! No answer makes an idempotent producer take a new epoch needlessly, and none is forgotten early.

use std::ops::Range;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{self, MessageTooLarge, NotEnoughReplicas, OutOfOrderSequenceNumber};
use tailrace_tests::*;

use crate::outlast::nuisances::zstd_bomb;

/// Room for 26,214 producers.
const SMALL: &str = "--memory-bytes=67108864";

fn write(client: &Client, topic: &str, producer: Producer, sequence: i32) -> Result<i64> {
    let batch = Batch::of([sequence.to_string()]).sequenced(producer, sequence);
    client.leader(topic, 0)?.produce(topic, 0, Acks::All, &batch)
}

#[test]
fn after_a_change_of_leader_an_overtaken_batch_is_awaited_and_a_real_gap_is_told() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    let [known, unknown] = [client.new_producer()?, client.new_producer()?];
    wait::until("a first write", || write(&client, "t", known, 0))?;
    cluster[0].terminate()?;
    client.append("t", 0, Batch::of(["other"]))?;

    let renewed = Producer { epoch: known.epoch + 1, ..known };
    for (producer, first) in [(known, 1), (unknown, 0), (renewed, 0)] {
        assert_eq!(refusal(write(&client, "t", producer, first + 1)), NotEnoughReplicas);
        write(&client, "t", producer, first)?;
        write(&client, "t", producer, first + 1)?;
    }
    assert_eq!(client.values("t", 0)?, ["0", "other", "1", "2", "0", "1", "0", "1"]);

    let (mut leader, behind_a_gap) = (client.leader("t", 0)?, Batch::of(["x"]).sequenced(renewed, 9));
    let told = wait::until("the gap to be told", || {
        let error = refusal(leader.produce("t", 0, Acks::All, &behind_a_gap));
        ensure!(error != NotEnoughReplicas, "it is still in doubt");
        Ok(error)
    })?;
    assert_eq!(told, OutOfOrderSequenceNumber);
    // One that the log has forgotten goes on from where it was.
    let forgotten = client.new_producer()?;
    assert_eq!(refusal(write(&client, "t", forgotten, 70)), NotEnoughReplicas);
    assert_eq!(write(&client, "t", forgotten, 70)?, 8);
    Ok(())
}

#[test]
fn a_batch_does_not_overtake_one_that_was_refused_on_another_connection() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("overtaking", 1))?;
    client.append("overtaking", 0, Batch::of(["other"]))?;
    let producer = client.new_producer()?;
    for sequence in [0, 2] {
        let mut garbled = Batch::of(["garbled"]).sequenced(producer, sequence);
        garbled.0[batch::HEADER_BYTES + 8] ^= 1;
        let refused = client.leader("overtaking", 0)?.produce("overtaking", 0, Acks::All, &garbled);
        assert_eq!(refusal(refused), ResponseError::CorruptMessage);
        assert_eq!(refusal(write(&client, "overtaking", producer, sequence + 1)), NotEnoughReplicas);
        write(&client, "overtaking", producer, sequence)?;
        write(&client, "overtaking", producer, sequence + 1)?;
    }
    assert_eq!(client.values("overtaking", 0)?, ["other", "0", "1", "2", "3"]);
    Ok(())
}

#[test]
fn a_retry_gets_its_originals_answer_though_the_topics_rules_have_changed() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("stricter", 1))?;
    let producer = client.new_producer()?;
    let batch = |sequence| Batch::timed([(1000, "x".repeat(500))]).sequenced(producer, sequence);
    client.on_leader("stricter", 0, |mut leader| leader.produce("stricter", 0, Acks::All, &batch(0)))?;
    client.set_config("stricter", "cleanup.policy", Some("compact"))?;
    client.set_config("stricter", "message.timestamp.before.max.ms", Some("1000"))?;
    client.set_config("stricter", "max.message.bytes", Some("200"))?;
    let mut leader = client.leader("stricter", 0)?;
    wait::until("the limit to apply", || {
        let answer = leader.produce("stricter", 0, Acks::All, &Batch::of(["x".repeat(500)]));
        ensure!(answer.is_err() && refusal(answer) == MessageTooLarge, "it does not");
        Ok(())
    })?;
    assert_eq!(leader.produce("stricter", 0, Acks::All, &batch(0))?, 0);
    assert_eq!(refusal(leader.produce("stricter", 0, Acks::All, &batch(1))), MessageTooLarge);
    Ok(())
}

#[test]
fn a_batch_that_is_too_large_only_beside_others_is_retried() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push("--memory-bytes=2147483648".into());
    cluster.start()?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 2))?;
    let batch = zstd_bomb(70).sequenced(client.new_producer()?, 0);
    let mut request = produce_request("t", 0, Acks::All, &batch);
    request.topic_data.extend(produce_request("t", 1, Acks::All, &batch).topic_data);
    let mut leader = client.leader("t", 1)?;
    let answers = leader.call(Connection::BY_NAME, &request)?.responses;
    let codes = answers.iter().flat_map(|it| &it.partition_responses).map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [0, NotEnoughReplicas.code()]);
    assert_eq!(leader.produce("t", 1, Acks::All, &batch)?, 0);
    Ok(())
}

fn one_shot(id: i64) -> Batch {
    Batch::of(["once"]).sequenced(Producer { id: (1 << 40) + id, epoch: 0 }, 0)
}

/// Sends one batch for each producer, and returns how many were stored. The others must be retriable.
fn flood(leader: &mut Connection, partition: i32, ids: Range<i64>) -> Result<usize> {
    let mut request = produce_request("flooded", partition, Acks::All, &one_shot(0));
    let parts = &mut request.topic_data[0].partition_data;
    *parts = ids.map(|id| parts[0].clone().with_records(Some(one_shot(id).0.into()))).collect();
    let answers = leader.call(Connection::BY_NAME, &request)?.responses;
    let codes: Vec<_> =
        answers.iter().flat_map(|it| &it.partition_responses).map(|it| it.error_code).collect();
    ensure!(codes.iter().all(|code| [0, NotEnoughReplicas.code()].contains(code)), "{codes:?}");
    Ok(codes.iter().filter(|code| **code == 0).count())
}

#[test]
fn a_flood_of_producers_is_slowed_for_a_leader_or_a_follower_and_nobody_is_forgotten() -> Result<()> {
    for small in [0, 1] {
        let mut cluster = TestCluster::plan(2, &[])?;
        cluster[small].flags.push(SMALL.into());
        cluster.start()?;
        let client = cluster.client();
        for topic in ["flooded", "other"] {
            client.create(NewTopic::on(topic, &[0, 1]))?;
        }
        let steady = client.new_producer()?;
        wait::until("a first write", || write(&client, "flooded", steady, 0))?;
        let mut leader = client.leader("flooded", 0)?;
        // Four fifths of the room, and a little.
        let stored: usize =
            (0..21).map(|n| flood(&mut leader, 0, n * 1000..(n + 1) * 1000)).sum::<Result<_>>()?;
        assert!(stored > 20_900, "{stored}");
        let mut next = 21_000;
        wait::until("new producers to be slowed", || {
            next += 1;
            ensure!(flood(&mut leader, 0, next..next + 1)? == 0, "they are let in");
            Ok(())
        })?;
        assert!(cluster[0].metric("tailrace_producers_slowed_total")? > 0.0);

        assert_eq!(write(&client, "flooded", steady, 0)?, 0);
        assert_eq!(leader.produce("flooded", 0, Acks::All, &one_shot(0))?, 1);
        write(&client, "flooded", steady, 1)?;
        // One that is at work in another topic is let in too.
        let newcomer = client.new_producer()?;
        for topic in ["other", "flooded"] {
            leader.produce(topic, 0, Acks::All, &Batch::of(["new"]).sequenced(newcomer, 0))?;
        }
        let metric = |name| cluster[small].metric(name);
        wait::until("the producers to be counted", || {
            let (held, limit) = (metric("tailrace_producers")?, metric("tailrace_producers_limit")?);
            ensure!((stored as f64..limit).contains(&held), "{held} of {limit}");
            Ok(())
        })?;
        assert_eq!(metric("tailrace_producers_evicted_total")?, 0.0);
    }
    Ok(())
}

#[test]
fn a_follower_with_far_more_producers_than_it_has_room_for_stops_copying_their_topic() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &[])?;
    cluster[0].flags.push("--memory-bytes=2147483648".into());
    cluster[1].flags.push(SMALL.into());
    cluster.start()?;
    let client = cluster.client();
    let mut flooded = NewTopic::on("flooded", &[0, 1]);
    let first = flooded.0.assignments[0].clone();
    flooded.0.assignments.extend((1..8).map(|index| first.clone().with_partition_index(index)));
    client.create(flooded)?;
    client.create(NewTopic::on("other", &[0, 1]).config("min.insync.replicas", "2"))?;
    let steady = client.new_producer()?;
    wait::until("a first write", || write(&client, "flooded", steady, 0))?;
    cluster[1].terminate()?;
    let mut leader = client.leader("flooded", 0)?;
    for n in 0..332 {
        assert_eq!(flood(&mut leader, n as i32 % 8, n * 1000..(n + 1) * 1000)?, 1000);
    }
    cluster.start()?;
    wait::until("the follower to count them", || {
        ensure!(cluster[1].metric("tailrace_producers")? >= 330_000.0);
        Ok(())
    })?;
    write(&client, "flooded", steady, 1)?;
    client.append("other", 0, Batch::of(["copied"]))?;
    let partitions = client.partitions("flooded")?;
    assert_eq!(
        (partitions[0].isr.as_slice(), cluster[1].metric("tailrace_producers_evicted_total")?),
        (&[0][..], 0.0)
    );
    Ok(())
}
