//! When a record is delivered, and in what shape.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tailrace_tests::batch::now_ms;
use tailrace_tests::*;

use super::{DELAY, HOUR_MS, Schedule, Timer};
use crate::clients::printed;

const YEAR_MS: i64 = 366 * 24 * HOUR_MS;

/// As RFC 3339, in a zone that is named as for `TZ`.
pub fn written_out(time_ms: i64, zone: &str) -> Result<String> {
    let mut date = Command::new("date");
    date.env("TZ", zone).arg(format!("--date=@{}.{:03}", time_ms / 1000, time_ms % 1000));
    Ok(printed(date.arg("+%FT%T.%3N%:z"))?.concat().replace("+00:00", "Z"))
}

/// The first records of the target's partition 0, as librdkafka gives them to an application.
fn consume(schedule: &Schedule, count: usize) -> Result<Vec<(Timer, rdkafka::Timestamp)>> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", schedule.client.bootstrap()).set("group.id", "unused");
    let consumer: BaseConsumer =
        config.set("check.crcs", "true").set("enable.auto.commit", "false").create()?;
    let mut from = TopicPartitionList::new();
    from.add_partition_offset(&schedule.target, 0, Offset::Offset(0))?;
    consumer.assign(&from)?;
    let text = |bytes: Option<&[u8]>| bytes.map(|it| String::from_utf8_lossy(it).into_owned());
    let next = || {
        let message = consumer.poll(Duration::from_millis(100)).context("none has come")??;
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let headers = headers.map(|it| (it.key.into(), text(it.value))).collect();
        let timer =
            Timer { key: text(message.key()), value: text(message.payload()), headers, ..Timer::default() };
        Ok((timer, message.timestamp()))
    };
    (0..count).map(|_| wait::until("a record", next)).collect()
}

#[test]
fn a_record_appears_at_its_time_or_after_the_default_delay_and_never_before() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("timed", 3).config(DELAY, "900"))?;
    schedule.create_target(1, &[])?;
    let scheduler = schedule.scheduler(&[])?;
    // The first write waits for connections, which would hide a record that came early.
    scheduler.write([Timer::new("year", "").at(now_ms() + YEAR_MS)])?;
    let now = now_ms();
    let due =
        BTreeMap::from([("default", 900), ("number", 1000), ("utc", 1100), ("east", 1200), ("west", 1300)]);
    scheduler.write([
        // The delay does not count from a record's timestamp.
        Timer { timestamp_ms: Some(now - HOUR_MS), ..Timer::new("default", "") },
        Timer::new("number", "").at(now + due["number"]),
        Timer::new("utc", "").at(written_out(now + due["utc"], "UTC0")?),
        Timer::new("east", "").at(written_out(now + due["east"], "IST-5:30")?),
        Timer::new("west", "").at(written_out(now + due["west"], "PST8")?),
    ])?;
    wait::until("the records", || {
        let (arrivals, seen) = (schedule.arrivals()?, now_ms());
        for arrival in &arrivals {
            assert!(
                (now + due[&*arrival.key]..=seen).contains(&arrival.timestamp_ms),
                "{arrival:?} at {seen}"
            );
        }
        ensure!(arrivals.len() == due.len(), "only {arrivals:?} have come");
        Ok(())
    })?;
    schedule.wait_for_counts([1, 5, 0])
}

#[test]
fn a_time_in_the_past_is_due_now_whatever_the_default_delay() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("past", 1).config(DELAY, "3600000"))?;
    schedule.create_target(1, &[])?;
    schedule.write([
        Timer::new("k", "waits"),
        Timer::new("k", "just now").at(now_ms() - 1),
        Timer::new("k", "long ago").at("2001-01-01T00:00:00Z"),
        Timer::new("k", "zero").at(0),
    ])?;
    schedule.wait_for_counts([1, 3, 0])?;
    assert_eq!(schedule.values()?, ["zero", "long ago", "just now"], "those of one batch go by their times");

    // A record keeps the delay under which it was taken.
    schedule.configure(&schedule.topic, DELAY, "0")?;
    schedule.write([Timer::new("k", "undelayed")])?;
    schedule.wait_for_counts([1, 4, 0])?;
    assert_eq!(schedule.values()?[3..], ["undelayed"]);
    Ok(())
}

#[test]
fn a_record_keeps_its_key_value_and_headers_and_is_stamped_with_its_delivery() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("shaped", 1))?;
    let headers =
        [("trace", Some("1")), ("null", None), ("empty", Some("")), ("trace", Some("2")), ("", Some("é"))];
    let timers = [
        headers
            .iter()
            .fold(Timer::new("ключ", "value").at(1), |timer, (name, value)| timer.header(name, *value)),
        // Of two times the last counts, as for any header.
        Timer::new("twice", "").distant().at(2),
        Timer::new("", ""),
        Timer::new("", "no key").keyless(),
        Timer { value: None, ..Timer::new("tombstone", "") },
        Timer::default(),
    ];
    schedule.write(timers.iter().map(|timer| Timer { timestamp_ms: Some(1234), ..timer.clone() }))?;
    let before = now_ms();
    schedule.create_target(1, &[])?;
    let (read, stamps): (Vec<_>, Vec<_>) = consume(&schedule, timers.len())?.into_iter().unzip();
    assert_eq!(read, timers);
    for stamp in stamps {
        assert!(
            matches!(stamp, rdkafka::Timestamp::CreateTime(ms) if (before..=now_ms()).contains(&ms)),
            "{stamp:?}"
        );
    }
    assert_eq!(client.offset_at(&schedule.topic, 0, LATEST)?, 6, "the schedule topic keeps its own copy");
    Ok(())
}

#[test]
fn a_key_goes_where_java_would_put_it_also_after_either_topic_has_grown() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("placed", 2))?;
    schedule.create_target(2, &[])?;
    let keys = |value: &'static str| (0..40).map(move |key| Timer::new(format!("order-{key}"), value));
    // With as many partitions in both topics, Java's partitioner says where each key belongs.
    let as_java = |value| schedule.scheduler(&[("partitioner", "murmur2_random")])?.write(keys(value));
    let placed = |value: &str| {
        let arrivals = schedule.arrivals()?.into_iter().filter(|it| it.value == value);
        let by_key: BTreeMap<_, _> = arrivals.map(|it| (it.key, it.partition)).collect();
        anyhow::Ok(keys("").map(|it| by_key[&it.key.unwrap_or_default()]).collect::<Vec<_>>())
    };
    let (javas, own) = (as_java("java")?, schedule.scheduler(&[])?.write(keys("own"))?);
    assert_ne!(javas, own);
    schedule.wait_for_counts([0, 80, 0])?;
    assert_eq!([placed("java")?, placed("own")?], [javas.clone(), javas]);

    schedule.write([Timer::new("early", "").distant()])?;
    client.grow(&schedule.topic, 5).and_then(|()| client.grow(&schedule.target, 5))?;
    let javas = as_java("grown")?;
    assert_eq!(BTreeSet::from_iter(&javas).len(), 5);
    schedule.write([Timer::cancel("early").via(4)])?;
    schedule.wait_for_counts([0, 120, 1])?;
    assert_eq!(placed("grown")?, javas);
    Ok(())
}

#[test]
fn every_codec_and_every_acks_is_taken() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "packed-timers")?;
    let (codecs, mut expected) = (["none", "gzip", "snappy", "lz4", "zstd"], Vec::new());
    for (codec, acks) in codecs.into_iter().zip(["all", "0", "1"].into_iter().cycle()) {
        let (value, scheduler) = (
            format!("{codec}{PADDING}"),
            schedule.scheduler(&[("compression.type", codec), ("acks", acks)])?,
        );
        let timers = [Timer::new(codec, &value).distant(), Timer::cancel(codec), Timer::new(codec, &value)];
        scheduler.write(timers.map(|timer| Timer { value: Some(value.repeat(5)), ..timer.via(0) }))?;
        expected.push(value.repeat(5));
        schedule.wait_for_counts([0, expected.len(), expected.len()])?;
    }
    assert_eq!(schedule.values()?, expected);
    let stored = BTreeSet::from_iter(client.batches(&schedule.topic, 0)?.iter().map(|it| it.codec));
    assert_eq!(stored.len(), codecs.len());
    Ok(())
}

#[test]
fn a_target_applies_its_own_codec_and_timestamp_type() -> Result<()> {
    let client = shared()?;
    let schedule =
        Schedule::without_target(&client, NewTopic::new("restamped", 1).config("compression.type", "lz4"))?;
    schedule
        .create_target(1, &[("compression.type", "zstd"), ("message.timestamp.type", "LogAppendTime")])?;
    let (timers, before) = ([0, 1, 2].map(|key| Timer::new(key, PADDING).at(key)), now_ms());
    let scheduler = schedule.scheduler(&[("compression.type", "gzip")])?;
    timers.iter().try_for_each(|timer| scheduler.write([timer.clone()]).map(drop))?;
    schedule.wait_for_counts([0, 3, 0])?;
    let (read, stamps): (Vec<_>, Vec<_>) = consume(&schedule, 3)?.into_iter().unzip();
    assert_eq!(read, timers);
    assert!(
        stamps.iter().all(|it| matches!(it, rdkafka::Timestamp::LogAppendTime(ms) if *ms >= before)),
        "{stamps:?}"
    );
    let stored = client.batches(&schedule.target, 0)?;
    assert_eq!(BTreeSet::from_iter(stored.iter().map(|it| it.codec)), [4].into());
    assert_eq!(stored.iter().map(|it| it.count).sum::<i64>(), 3);
    Ok(())
}

#[test]
fn a_compacted_target_keeps_each_keys_last_delivery() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("latest", 1))?;
    let eager =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "50"), ("min.cleanable.dirty.ratio", "0")];
    schedule.create_target(1, &eager)?;
    let scheduler = schedule.scheduler(&[])?;
    for (round, value) in ["old", "new"].into_iter().enumerate() {
        scheduler.write([Timer::new("a", value), Timer::new("b", value)])?;
        schedule.wait_for_counts([0, 2 * round + 2, 0])?;
        wait::until("compaction", || {
            let shown = crate::compaction::shown(&client, &schedule.target)?;
            ensure!(shown == [format!("a={value}"), format!("b={value}")], "it holds {shown:?}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn groups_queues_and_views_read_the_target_as_any_topic() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "consumed")?;
    let target = &schedule.target;
    client.create(NewTopic::view("consumed-view", target, "key = '1'"))?;
    let mut queue = crate::queues::first_member(&client, target, &[])?;
    let member = Member::join(&client.bootstrap(), "consumed-group", target, &[])?;
    let values = [0, 1, 2].map(|number| format!("{number}{PADDING}"));
    schedule.write((0..3).map(|key| Timer::new(key, &values[key]).via(0)))?;
    schedule.wait_for_counts([0, 3, 0])?;

    let mut read = Vec::new();
    poll_until(&[&member], &mut read, 3)?;
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.number)), [0, 1, 2]);
    let mut taken = Vec::new();
    while taken.len() < 3 {
        taken.extend(queue.poll()?.into_iter().flat_map(|it| it.value));
    }
    assert_eq!(taken, values);
    assert_eq!(table_of(client.committed("consumed-view", 0)?), [("1".into(), values[1].clone())].into());
    Ok(())
}
