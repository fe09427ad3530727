//! The script for Produce: plain, malformed, idempotent and transactional batches.

use anyhow::Result;
use kafka_protocol::messages::*;
use tailrace_tests::batch::{
    ATTRIBUTES_AT, COUNT_AT, CRC_AT, HEADER_BYTES, LENGTH_AT, MAGIC_AT, PRODUCER_AT,
};
use tailrace_tests::*;

use super::{ILLEGAL, but, reading, records, transactions, unknown_id};
use crate::differential::mask::THEN_MS;
use crate::differential::scene::*;

fn to(topic: &Topic, partition: i32, batch: Batch) -> ProduceRequest {
    let mut request = produce_request(&topic.name, partition, Acks::All, &batch);
    request.topic_data[0].topic_id = topic.listed.topic_id;
    request
}

pub fn produce(s: &mut Scene) -> Result<()> {
    if s.version < 3 {
        return s.mislabel("advertised and yet refused", to(&s.stage.common, 0, records(&[0])), 3, s.version);
    }
    let topic = s.topic("plain", &[("max.message.bytes", "1000")])?;
    addressing(s, &topic)?;
    malformed(s, &topic);
    s.ask_at(12, "what was stored", reading::from(&topic, 0, 0));
    configured(s)?;
    compressed(s)?;
    idempotent(s, &topic)?;
    transactional(s)
}

fn addressing(s: &mut Scene, topic: &Topic) -> Result<()> {
    let good = to(topic, 0, records(&[0, 1]));
    s.ask("acks=1", good.clone().with_acks(1));
    s.ask("acks=all", good.clone());
    s.ask("acks=2", good.clone().with_acks(2));
    s.ask("no topics", good.clone().with_topic_data(Vec::new()));
    s.ask("no partitions", but(&good, |it| it.topic_data[0].partition_data.clear()));
    s.ask("unknown partition", to(topic, 2, records(&[0])));
    s.ask("negative partition", to(topic, -1, records(&[0])));
    let renamed = |name| {
        but(&good, |it| (it.topic_data[0].name, it.topic_data[0].topic_id) = (topic_name(name), unknown_id()))
    };
    s.ask("unknown topic", renamed(MISSING));
    s.ask("illegal topic", renamed(ILLEGAL));
    s.at_groups().ask("internal topic", renamed("__consumer_offsets"));
    s.elsewhere().ask("internal topic, to a follower", renamed("__consumer_offsets"));
    s.at(LEADER)
        .ask("one good topic of two", but(&good, |it| it.topic_data.extend(renamed(MISSING).topic_data)));
    s.at(FOLLOWER).ask("to a follower", good.clone());
    s.at(BYSTANDER).ask("to a bystander", good.clone());
    s.at(LEADER).ask("acks=0 that fails", renamed(MISSING).with_acks(0));

    let mut connection = s.connect()?;
    connection.send(s.version, &good.clone().with_acks(0))?;
    connection.skip_reply();
    s.record(s.version, "after acks=0", &good, connection.call(s.version, &good));
    Ok(())
}

fn malformed(s: &mut Scene, topic: &Topic) {
    let good = records(&[0, 1]);
    let flagged = |flags: u8| good.clone().patched(ATTRIBUTES_AT, &[0, flags]);
    let batches = [
        ("no bytes", Batch(Vec::new())),
        ("half a header", Batch(good.0[..30].into())),
        ("cut short", Batch(good.0[..good.0.len() - 1].into())),
        ("two batches", Batch(good.0.repeat(2))),
        ("wrong checksum", but(&good, |it| it.0[CRC_AT] ^= 1)),
        ("magic 1", good.clone().patched(MAGIC_AT, &[1])),
        ("magic 3", good.clone().patched(MAGIC_AT, &[3])),
        ("negative length", good.clone().patched(LENGTH_AT, &[0xff; 4])),
        ("count too high", good.clone().patched(COUNT_AT, &3_i32.to_be_bytes())),
        ("count of zero", good.clone().patched(COUNT_AT, &[0; 4])),
        ("wrong last offset", good.clone().patched(ATTRIBUTES_AT + 2, &7_i32.to_be_bytes())),
        ("record too long", good.clone().patched(HEADER_BYTES, &[0x7e])),
        ("offsets out of order", good.clone().patched(HEADER_BYTES + 3, &[2])),
        ("control batch", flagged(0x20)),
        ("unknown codec", flagged(7)),
        ("not gzip", flagged(1)),
        ("not zstd", flagged(4)),
        ("too large", Batch::timed([(*THEN_MS, [0; 1000])])),
        ("far in the future", records(&[0, 100_000_000])),
        ("negative sequence", good.clone().sequenced(Producer { id: 1 << 40, epoch: 0 }, -1)),
    ];
    for (label, batch) in batches {
        s.ask(label, to(topic, 1, batch));
    }
    // Null records are left out, because Kafka never answers them.
    s.ask("base offset set", to(topic, 1, good.clone().patched(0, &5_i64.to_be_bytes())));
    s.ask("leader epoch set", to(topic, 0, good.clone().patched(MAGIC_AT - 4, &9_i32.to_be_bytes())));
    s.ask("greatest timestamp unset", to(topic, 0, good.patched(PRODUCER_AT - 8, &[0xff; 8])));
}

fn configured(s: &mut Scene) -> Result<()> {
    let topic =
        s.topic("strict", &[("cleanup.policy", "compact"), ("message.timestamp.type", "LogAppendTime")])?;
    s.ask("no key where one is needed", to(&topic, 0, records(&[0])));
    s.ask("two records without keys", to(&topic, 0, records(&[0, 1])));
    s.ask("stamped by the broker", to(&topic, 0, Batch::keyed(*THEN_MS, [("a", Some("1")), ("b", None)])));
    s.ask_at(12, "what was stamped", reading::from(&topic, 0, 0));
    Ok(())
}

fn compressed(s: &mut Scene) -> Result<()> {
    let (plain, producer) = (records(&[0, 2, 1]), s.stage.client.new_producer()?);
    let noise = Batch::timed([(*THEN_MS, (0..=255).collect::<Vec<u8>>())]);
    let limit = noise.0.len().to_string();
    // Each topic takes Kafka a while, and only zstd's rules depend on the version.
    let codecs = ["zstd", "producer", "uncompressed", "gzip", "snappy", "lz4"];
    for codec in codecs.into_iter().take(if s.version == 12 { codecs.len() } else { 1 }) {
        let topic = s.topic(codec, &[("compression.type", codec), ("max.message.bytes", &limit)])?;
        for (label, batch) in [
            ("plain", plain.clone().sequenced(producer, 0)),
            ("gzip", plain.clone().gzipped(u16::MAX, &[])),
            ("two members", plain.clone().gzipped(20, &[])),
            ("padded", plain.clone().gzipped(u16::MAX, &[0; 3])),
            ("too large once it is compressed", noise.clone()),
        ] {
            s.ask(&format!("{label}, to {codec}"), to(&topic, 0, batch));
        }
        for version in [9, 12] {
            s.ask_at(
                version,
                &format!("what {codec} stored, by Fetch {version}"),
                reading::from(&topic, 0, 0),
            );
        }
    }
    if s.version == 12 {
        let topic = s.topic("capped", &[("max.decompressed.message.bytes", "106")])?;
        for bytes in [99, 100] {
            let batch = Batch::timed([(*THEN_MS, vec![0; bytes])]);
            s.ask(&format!("a record of {bytes}"), to(&topic, 0, batch.clone()));
            s.ask(&format!("a compressed record of {bytes}"), to(&topic, 0, batch.gzipped(u16::MAX, &[])));
        }
    }
    Ok(())
}

fn idempotent(s: &mut Scene, topic: &Topic) -> Result<()> {
    let producer = s.stage.client.new_producer()?;
    let mut send = |label: &str, epoch, sequence| {
        s.ask(label, to(topic, 0, records(&[0]).sequenced(Producer { epoch, ..producer }, sequence)));
    };
    send("an unknown producer in mid-sequence", 0, 3);
    send("the next sequence", 0, 4);
    send("a repeat", 0, 3);
    send("a gap", 0, 9);
    (5..10).for_each(|sequence| send(&format!("sequence {sequence}"), 0, sequence));
    send("a repeat from too long ago", 0, 4);
    send("a new epoch in mid-sequence", 1, 10);
    send("a new epoch", 1, 0);
    send("an old epoch", 0, 10);
    Ok(())
}

fn transactional(s: &mut Scene) -> Result<()> {
    let topic = s.topic("transactional", &[])?;
    let own = transactions::begin(s, "writer");
    let write = |own: &transaction::Transactional, partition, sequence| {
        to(&topic, partition, records(&[0]).transactional(own.producer, sequence))
            .with_transactional_id(Some(own.id.clone()))
    };
    s.ask_at(3, "add the partition", own.add(&topic.name, &[0]));
    s.at(LEADER).ask("without its transactional id", write(&own, 0, 0).with_transactional_id(None));
    s.ask(
        "with another transactional id",
        write(&own, 0, 0).with_transactional_id(Some(s.name("other").into())),
    );
    s.ask("in a transaction", write(&own, 0, 0));
    s.ask("outside its open transaction", to(&topic, 0, records(&[0]).sequenced(own.producer, 1)));
    s.ask("to a partition that was not added", write(&own, 1, 0));
    transactions::finish(s, "abort", if s.version >= 12 { 5 } else { 3 }, &own, false);
    s.at(LEADER).ask("after the abort", write(&own, 0, 1));
    let successor = transactions::init(s, "take over", &own.id);
    s.at(LEADER).ask("once fenced", write(&own, 0, 1));
    s.ask("from a later epoch", write(&but(&successor, |it| it.producer.epoch += 1), 0, 0));
    Ok(())
}
