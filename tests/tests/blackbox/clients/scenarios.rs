//! What aiokafka, kafkajs and kafka-go must each be able to do.
//!
//! None negotiates as Java does. kafkajs ignores the broker's lowest versions, kafka-go's `Reader` knows
//! only a few, and aiokafka up to 0.12 pipelines ApiVersions 0 with Metadata 0 and then guesses a Kafka
//! release. So every scenario also shows that the versions which they settle on are served.

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::driver::Driver;
use crate::administration::delete_records;
use crate::compaction::{eagerly_compacted, entry, wait_until_shown};
use crate::empty_batches::with_empty_batches_in_a_row;

/// Long enough that a client finds it worth compressing.
fn record(key: &str, word: &str) -> String {
    format!("{key}={}", word.repeat(100))
}

fn committed_offset(Driver { client, topic, .. }: &Driver) -> Result<Option<i64>> {
    Ok(Group::find(client, topic, topic)?.offsets()?.remove(&0))
}

fn reads_back_every_codec(driver: &Driver) -> Result<()> {
    let Driver { client, topic, codecs, .. } = driver;
    client.create(NewTopic::new(topic, 1))?;
    let mut written = Vec::new();
    for codec in *codecs {
        let records = ["a", "b"].map(|key| record(key, codec));
        driver.run("write", &[codec, &records[0], &records[1]])?;
        written.extend(records);
    }
    let stored: Vec<_> = client.batches(topic, 0)?.iter().map(|batch| usize::from(batch.codec)).collect();
    assert_eq!(stored, Vec::from_iter(1..=codecs.len()));
    assert_eq!(driver.run("read", &[topic, &written.len().to_string()])?, written);
    Ok(())
}

/// Compaction is the one place where the broker compresses, and snappy has two framings.
fn reads_batches_that_compaction_rewrote(driver: &Driver) -> Result<()> {
    let Driver { client, topic, codecs, .. } = driver;
    client.create(eagerly_compacted(NewTopic::new(topic, 1)))?;
    let mut kept = Vec::new();
    for codec in *codecs {
        let latest = record(codec, "new");
        driver.run("write", &[codec, &record(codec, "old"), &latest])?;
        kept.push(latest);
    }
    wait::until("every batch to lose its first record", || {
        // The newest segment is never compacted.
        client.append(topic, 0, entry("tick", Some("")))?;
        for id in 1..=codecs.len() {
            let batch = client.leader(topic, 0)?.fetch(topic, 0, 2 * id as i64 - 1)?.remove(0);
            ensure!((usize::from(batch.codec), batch.count) == (id, 1), "one is {batch:?}");
        }
        Ok(())
    })?;
    assert_eq!(driver.run("read", &[topic, &kept.len().to_string()])?, kept);
    Ok(())
}

/// kafkajs does not move past a reply without records.
fn reads_past_batches_that_compaction_emptied(driver: &Driver) -> Result<()> {
    let Driver { client, topic, .. } = driver;
    client.create(eagerly_compacted(NewTopic::new(topic, 1)))?;
    for (key, value) in [("a", "old"), ("b", "kept"), ("a", "newer"), ("a", "newest")] {
        client.append(topic, 0, entry(key, Some(value)))?;
    }
    wait_until_shown(client, topic, &["b=kept", "a=newest"])?;
    assert_eq!(driver.run("read", &[topic, "2"])?, ["b=kept", "a=newest"]);
    Ok(())
}

fn reads_past_empty_batches_in_a_row(driver: &Driver) -> Result<()> {
    let Driver { client, topic, .. } = driver;
    let left = with_empty_batches_in_a_row(client, topic)?;
    assert_eq!(driver.run("read", &[topic, "3"])?, left);
    Ok(())
}

fn resumes_from_commits_and_shares_partitions(driver: &Driver) -> Result<()> {
    let Driver { client, topic, .. } = driver;
    client.create(NewTopic::new(topic, 2))?;
    driver.run("write", &["gzip", "a=1", "b=2", "c=3"])?;
    assert_eq!(driver.run("read", &[topic, "2"])?, ["a=1", "b=2"]);
    assert_eq!(committed_offset(driver)?, Some(2));
    assert_eq!(driver.run("read", &[topic, "1"])?, ["c=3"]);
    assert_eq!(committed_offset(driver)?, Some(3));
    assert_eq!(driver.run("pair", &[])?, ["0", "1"]);
    Ok(())
}

/// With one batch a fetch, most fetches hold only a marker or aborted data, on which kafkajs once looped.
fn reads_only_committed_transactions(driver: &Driver) -> Result<()> {
    let Driver { client, topic, .. } = driver;
    client.create(NewTopic::new(topic, 1))?;
    driver.run("transact", &["abort:a=1", "commit:b=2", "abort:c=3", "commit:d=4", "abort:e=5"])?;
    wait::until("five records with their markers, and the last committed offset", || {
        let (end, offset) = (client.offset_at(topic, 0, LATEST)?, committed_offset(driver)?);
        ensure!((end, offset) == (10, Some(4)), "the log ends at {end}, and the offset is {offset:?}");
        Ok(())
    })?;
    driver.run("write", &["gzip", "f=6"])?;
    assert_eq!(driver.run("read", &[&format!("{topic}-reader"), "3"])?, ["b=2", "d=4", "f=6"]);
    Ok(())
}

/// With one batch a fetch, some hold no record, and only move the reader on.
fn reads_only_what_matches_in_a_view(driver: &Driver) -> Result<()> {
    let Driver { client, topic, codecs, .. } = driver;
    let view = format!("{topic}-view");
    client.create(NewTopic::new(topic, 1))?;
    client.create(NewTopic::view(&view, topic, "key = 'eu'"))?;
    // Two at once, of which the view hides the first.
    let mut sessions = Vec::new();
    for key in ["us", "eu"] {
        let session = Session::start(client, &format!("{topic}-{key}"), Protocol::New, 60_000)?;
        session.write(topic, entry(key, Some("aborted")), 0)?;
        sessions.push(session);
    }
    sessions.iter_mut().try_for_each(|session| session.end(false).map(drop))?;
    for (commits, key, value) in
        [(false, "eu", "1"), (true, "us", "2"), (false, "us", "3"), (true, "eu", "4")]
    {
        sessions[0].write(topic, entry(key, Some(value)), 0)?;
        sessions[0].end(commits)?;
    }
    let mut matching = vec![String::from("eu=4")];
    for codec in *codecs {
        let (wanted, other) = (record("eu", codec), record("us", codec));
        driver.run("write", &[codec, &other, &other])?;
        driver.run("write", &[codec, &other, &wanted, &other])?;
        matching.push(wanted);
    }
    assert_eq!(driver.run_on(&view, "read", &[&view, &matching.len().to_string()])?, matching);
    Ok(())
}

fn administers_a_topic_and_a_group(driver: &Driver) -> Result<()> {
    let Driver { client, topic, .. } = driver;
    driver.run("create", &["retention.ms", "3600000"])?;
    assert_eq!(client.wait_for(topic, "its replicas", Partition::is_whole)?.len(), 1);
    assert_eq!(client.config(topic, "retention.ms")?, "3600000");
    driver.run("write", &["gzip", "a=1", "b=2"])?;

    driver.run("alter", &["retention.ms", "7200000"])?;
    if !driver.deletes_records {
        delete_records(client, topic, 1)?;
    }
    assert_eq!(client.offset_at(topic, 0, EARLIEST)?, 1);
    assert_eq!(driver.run("read", &[topic, "1"])?, ["b=2"]);
    wait::until("the changes to be described", || {
        let facts = driver.run("describe", &["retention.ms"])?;
        let expected = ["brokers 3", "partitions 2", "retention.ms 7200000", "group Empty", "offset 2"];
        ensure!(facts == expected, "the client sees {facts:?}");
        Ok(())
    })?;

    driver.run("delete", &[])?;
    client.wait_for_metadata("the topic to go", &[topic], |metadata| {
        let unknown = kafka_protocol::ResponseError::UnknownTopicOrPartition.code();
        ensure!(metadata.topics[0].error_code == unknown, "it is still listed");
        Ok(())
    })
}

/// A module for each scenario, with a test for each client. kafka-go has no transactions.
macro_rules! for_each_client {
    ($($scenario:ident $(+ $go:ident)?),*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            #[ignore = "needs Python; run `cargo xtask clients`"]
            fn aiokafka_old() -> Result<()> {
                $scenario(&Driver::aiokafka("aiokafka-old", stringify!($scenario))?)
            }

            #[test]
            #[ignore = "needs Python; run `cargo xtask clients`"]
            fn aiokafka_current() -> Result<()> {
                $scenario(&Driver::aiokafka("aiokafka-current", stringify!($scenario))?)
            }

            #[test]
            #[ignore = "needs Node; run `cargo xtask clients`"]
            fn kafkajs() -> Result<()> {
                $scenario(&Driver::kafkajs(stringify!($scenario))?)
            }

            $(
                #[test]
                #[ignore = "needs Go; run `cargo xtask clients`"]
                fn $go() -> Result<()> {
                    $scenario(&Driver::$go(stringify!($scenario))?)
                }
            )?
        }
    )*};
}

for_each_client!(
    reads_back_every_codec + kafka_go,
    reads_batches_that_compaction_rewrote + kafka_go,
    reads_past_batches_that_compaction_emptied + kafka_go,
    reads_past_empty_batches_in_a_row + kafka_go,
    resumes_from_commits_and_shares_partitions + kafka_go,
    reads_only_committed_transactions,
    reads_only_what_matches_in_a_view + kafka_go,
    administers_a_topic_and_a_group + kafka_go
);
