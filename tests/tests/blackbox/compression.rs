//! A topic's `compression.type`, and batches of several compressed streams.

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{InvalidRecord, MessageTooLarge, NotEnoughReplicas};
use tailrace_tests::batch::HEADER_BYTES;
use tailrace_tests::*;

use crate::administration::BROKER;
use crate::queues::queue;

const TYPE: &str = "compression.type";

fn codecs(client: &Client, topic: &str) -> Result<Vec<u8>> {
    Ok(client.batches(topic, 0)?.iter().map(|batch| batch.codec).collect())
}

#[test]
fn whatever_producers_send_is_stored_in_the_topics_codec() -> Result<()> {
    let client = shared()?;
    for (id, stored) in (0..).zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"]) {
        for sent in ["none", if stored == "lz4" { "zstd" } else { "lz4" }] {
            let topic = format!("packed-{sent}-{stored}");
            client.create(NewTopic::new(&topic, 2).config(TYPE, stored))?;
            let writer = Writer::new(&client.bootstrap(), &topic, &[(TYPE, sent)])?;
            writer.write(1_000)?;
            writer.written().check(&read_all(&client, &topic)?)?;
            let found = codecs(&client, &topic)?;
            assert!(!found.is_empty() && found.iter().all(|codec| *codec == id), "{topic}: {found:?}");
        }
    }
    Ok(())
}

#[test]
fn a_batch_that_has_the_codec_keeps_its_bytes_and_the_brokers_default_applies_at_once() -> Result<()> {
    let cluster = TestCluster::running(1, &["compression.type=gzip"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    let (plain, gzipped) =
        (Batch::of(["x".repeat(500)]), Batch::of(["x".repeat(500)]).gzipped(u16::MAX, &[]));
    client.append("t", 0, gzipped.clone())?;
    client.append("t", 0, plain.clone())?;
    let stored = client.batches("t", 0)?;
    assert_eq!(stored[0].bytes[HEADER_BYTES..], gzipped.0[HEADER_BYTES..]);
    assert!(stored[1].bytes.len() < 200);

    client.alter(BROKER, "", TYPE, Some("zstd"))?;
    client.append("t", 0, plain.clone())?;
    client.set_config("t", TYPE, Some("producer"))?;
    client.append("t", 0, plain)?;
    assert_eq!(codecs(&client, "t")?, [1, 1, 4, 0]);
    Ok(())
}

#[test]
fn pipelined_batches_keep_their_order_and_their_retries_are_stored_once() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("packed-order", 1).config(TYPE, "uncompressed"))?;
    let (producer, mut leader) = (client.new_producer()?, client.leader("packed-order", 0)?);
    // Every other one needs no work, and so could overtake.
    let batch = |n: i32| match Batch::of([n.to_string()]).sequenced(producer, n) {
        plain if n % 2 == 0 => plain.gzipped(u16::MAX, &[]),
        plain => plain,
    };
    for n in (0..5).chain(0..5) {
        leader.send(Connection::BY_NAME, &produce_request("packed-order", 0, Acks::All, &batch(n)))?;
    }
    let offsets: Vec<_> = (0..10).map(|_| leader.receive_produced()).collect::<Result<_>>()?;
    assert_eq!(offsets, [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]);
    assert_eq!(client.values("packed-order", 0)?, ["0", "1", "2", "3", "4"]);
    Ok(())
}

#[test]
fn a_transaction_is_recompressed_and_still_whole_or_absent() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("packed-transactions", 1).config(TYPE, "uncompressed"))?;
    let mut session = Session::start(&client, "packed-transactions", Protocol::New, 60_000)?;
    for (value, commit) in [("aborted", false), ("committed", true)] {
        let batch = Batch::keyed(batch::now_ms(), [("key", Some(value))]).gzipped(10, &[]);
        session.write("packed-transactions", batch, 0)?;
        session.end(commit)?;
    }
    wait::until("the commit to show", || {
        let values: Vec<_> =
            client.committed("packed-transactions", 0)?.into_iter().flat_map(|it| it.value).collect();
        ensure!(values == ["committed"], "the topic shows {values:?}");
        Ok(())
    })
}

#[test]
fn dead_letters_are_stored_in_their_topics_codec() -> Result<()> {
    let client = shared()?;
    let letters = NewTopic::new("dlq.packed", 1).config("errors.deadletterqueue.group.enable", "true");
    client.create(letters.config(TYPE, "zstd"))?;
    let mut consumer = queue(&client, "packed-jobs", &[("errors.deadletterqueue.topic.name", "dlq.packed")])?;
    client.append("packed-jobs", 0, Batch::of(["bad"]))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, share::REJECT)])?;
    wait::until("the letter", || {
        ensure!(codecs(&client, "dlq.packed")? == [4]);
        Ok(())
    })
}

#[test]
fn a_write_without_acks_is_stored_although_its_client_hangs_up_at_once() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("packed-unanswered", 1).config(TYPE, "gzip"))?;
    let mut leader = client.leader("packed-unanswered", 0)?;
    let batch = Batch::of([vec![7; 900_000]]);
    leader.send(Connection::BY_NAME, &produce_request("packed-unanswered", 0, Acks::None, &batch))?;
    drop(leader);
    wait::until("the batch", || {
        ensure!(codecs(&client, "packed-unanswered")? == [1]);
        Ok(())
    })
}

#[test]
fn the_limits_hold_for_what_is_sent_and_for_what_is_stored() -> Result<()> {
    let (client, topic) = (shared()?, "packed-limits");
    let plain = Batch::of([(0..=255).collect::<Vec<u8>>()]);
    client.create(
        NewTopic::new(topic, 1).config(TYPE, "gzip").config("max.message.bytes", &plain.0.len().to_string()),
    )?;
    let mut leader = client.leader(topic, 0)?;
    // Without repeats, gzip only adds its header.
    assert_eq!(refusal(leader.produce(topic, 0, Acks::All, &plain)), MessageTooLarge);
    assert_eq!(refusal(leader.produce(topic, 0, Acks::All, &Batch::of([[0; 257]]))), MessageTooLarge);
    assert_eq!(leader.produce(topic, 0, Acks::All, &Batch::of([[0; 256]]))?, 0);

    client.create(NewTopic::new("packed-records", 1).config("max.decompressed.message.bytes", "100"))?;
    let mut leader = client.leader("packed-records", 0)?;
    let mut write = |batch| leader.produce("packed-records", 0, Acks::All, &batch);
    assert_eq!(refusal(write(Batch::of([[0; 200]]).gzipped(u16::MAX, &[]))), InvalidRecord);
    assert_eq!(
        [write(Batch::of([[0; 80]; 3]).gzipped(u16::MAX, &[]))?, write(Batch::of([[0; 200]]))?],
        [0, 3]
    );
    Ok(())
}

#[test]
fn librdkafka_reads_every_record_of_several_gzip_members_and_of_a_padded_one() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("members-source", 1))?;
    client.create(NewTopic::new("members", 1))?;
    let writer = Writer::new(&client.bootstrap(), "members-source", &[("linger.ms", "100")])?;
    writer.write(50)?;
    writer.write(50)?;
    for (number, stored) in client.batches("members-source", 0)?.into_iter().enumerate() {
        let batch = Batch(stored.bytes.into()).patched(0, &[0; 8]);
        let batch = if number % 2 == 0 { batch.gzipped(100, &[]) } else { batch.gzipped(u16::MAX, &[0; 7]) };
        client.append("members", 0, batch)?;
    }
    writer.written().check(&read_all(&client, "members")?)
}

#[test]
fn a_flood_of_batches_to_recompress_closes_no_connection() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push("--memory-bytes=268435456".into());
    cluster.start()?;
    let client = cluster.client();
    client.create(NewTopic::new("slow", 1).config(TYPE, "zstd").config("compression.zstd.level", "19"))?;
    client.create(NewTopic::new("other", 1))?;
    let mut bystander = client.leader("other", 0)?;
    let wide =
        fetch_request("other", [(0, 0)], 120_000).with_min_bytes(1).with_rack_id(text(&"r".repeat(2000)));
    bystander.send(Connection::BY_NAME, &wide)?;

    let value: String = (0..100_000u64).map(|n| format!("{:09}", n * n % 999_999_937)).collect();
    let request = produce_request("slow", 0, Acks::All, &Batch::of([value]));
    let mut producers: Vec<_> = (0..64).map(|_| client.leader("slow", 0)).collect::<Result<_>>()?;
    producers.iter_mut().try_for_each(|it| it.send(Connection::BY_NAME, &request))?;
    let mut stored = 0;
    for producer in &mut producers {
        match producer.receive_produced() {
            Ok(_) => stored += 1,
            refused => assert_eq!(refusal(refused), NotEnoughReplicas),
        }
    }
    assert!(stored >= 16, "{stored}");
    assert_eq!(producers[0].produce("slow", 0, Acks::All, &Batch::of(["next"]))?, stored);
    client.append("other", 0, Batch::of(["awaited"]))?;
    assert_eq!(bystander.receive_fetched()?.len(), 1);
    Ok(())
}
