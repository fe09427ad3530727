//! Offsets that hold nothing for a reader, in the bytes of replies to requests like each client's.

use anyhow::{Result, ensure};
use kafka_protocol::messages::FetchRequest;
use tailrace_tests::batch::{ATTRIBUTES_AT, Stored};
use tailrace_tests::*;

use self::Sent::{Empty, Marker, Records};
use crate::compaction::{entry, shown};

/// Its tombstones go at once, but nothing happens before [`compact_now`].
pub fn compacted_topic(name: &str) -> NewTopic {
    NewTopic::new(name, 1).config("cleanup.policy", "compact").config("delete.retention.ms", "0")
}

/// All that has been written, in one segment, and without a further write.
pub fn compact_now(client: &Client, topic: &str) -> Result<()> {
    client.set_config(topic, "max.compaction.lag.ms", Some("1"))
}

fn compacted(client: &Client, topic: &str, left: &[&str], write: impl FnOnce() -> Result<()>) -> Result<()> {
    client.create(compacted_topic(topic))?;
    write()?;
    compact_now(client, topic)?;
    wait::until("compaction", || {
        let shown = shown(client, topic)?;
        ensure!(shown == left, "the topic shows {shown:?}");
        Ok(())
    })
}

/// An idempotent producer writes `keep,a,a`, restarts, and writes `a,a,b`. The batches that it could
/// repeat stay, so offsets 1 to 3 have an empty one each.
pub fn with_empty_batches_in_a_row(client: &Client, topic: &str) -> Result<[&'static str; 3]> {
    let left = ["keep=0", "a=1", "b=2"];
    let write = || {
        for keys in [["keep", "a", "a"], ["a", "a", "b"]] {
            let (producer, mut leader) = (client.new_producer()?, client.leader(topic, 0)?);
            for (sequence, key) in (0..).zip(keys) {
                let batch = entry(key, Some(&sequence.to_string())).sequenced(producer, sequence);
                leader.produce(topic, 0, Acks::All, &batch)?;
            }
        }
        Ok(())
    };
    compacted(client, topic, &left, write).map(|()| left)
}

/// After the records that are left, two offsets have lost a value and its tombstone.
pub fn ending_in_a_gap(client: &Client, topic: &str, left: &[&str]) -> Result<()> {
    let kept = left.iter().filter_map(|record| record.split_once('=')).map(|(key, value)| (key, Some(value)));
    let mut records = kept.chain([("gone", Some("1")), ("gone", None)]);
    compacted(client, topic, left, || {
        records.try_for_each(|(key, value)| client.append(topic, 0, entry(key, value)).map(drop))
    })
}

/// A view with 1.5 MB before, between and after its two records, which are at 1500 and 3001.
pub fn sparse_view(client: &Client, view: &str) -> Result<[&'static str; 2]> {
    let (source, hay) = (format!("{view}-source"), "h".repeat(1000));
    client.create(NewTopic::new(&source, 1))?;
    client.create(NewTopic::view(view, &source, "key = 'needle'"))?;
    for needle in [Some("1"), Some("2"), None] {
        (0..15).try_for_each(|_| client.append(&source, 0, Batch::of([&hay; 100])).map(drop))?;
        if needle.is_some() {
            client.append(&source, 0, entry("needle", needle))?;
        }
    }
    Ok(["needle=1", "needle=2"])
}

#[derive(Clone, Copy)]
enum Like {
    Java,
    OldClient,
    KafkaGoReader,
    KafkaGoClient,
}

/// A batch, from its first offset to its last.
#[derive(Debug, PartialEq)]
enum Sent {
    Records(i64, i64),
    Empty(i64, i64),
    Marker(i64, i64),
}

impl From<&Stored> for Sent {
    fn from(Stored { base_offset, count, bytes, .. }: &Stored) -> Sent {
        let last_delta = i32::from_be_bytes(std::array::from_fn(|at| bytes[ATTRIBUTES_AT + 2 + at]));
        let kind = match (count, bytes[ATTRIBUTES_AT + 1] & 0x20) {
            (0, _) => Empty,
            (_, 0) => Records,
            _ => Marker,
        };
        kind(*base_offset, base_offset + i64::from(last_delta))
    }
}

fn request(like: Like, topic: &str, from: i64) -> (i16, FetchRequest) {
    let usual = fetch_request(topic, [(0, from)], 0);
    let mut with_one_limit = usual.clone().with_max_bytes(usual.topics[0].partitions[0].partition_max_bytes);
    match like {
        Like::Java => (Connection::BY_NAME, usual),
        Like::OldClient => (10, usual),
        Like::KafkaGoReader => {
            with_one_limit.topics[0].partitions[0].log_start_offset = 0;
            (10, with_one_limit)
        }
        Like::KafkaGoClient => (11, with_one_limit.with_session_id(-1)),
    }
}

fn sent(leader: &mut Connection, (version, request): (i16, FetchRequest)) -> Result<Vec<Sent>> {
    let partition = leader.call(version, &request)?.responses.remove(0).partitions.remove(0);
    check(partition.error_code)?;
    Ok(batch::split(partition.records.unwrap_or_default())?.iter().map(Sent::from).collect())
}

#[test]
fn only_kafka_go_has_batches_rebuilt_for_empty_ones_in_a_row() -> Result<()> {
    let (client, topic) = (shared()?, "empty-in-a-row");
    with_empty_batches_in_a_row(&client, topic)?;
    let mut leader = client.leader(topic, 0)?;
    let mut fetch = |like, from| sent(&mut leader, request(like, topic, from));
    assert_eq!(fetch(Like::KafkaGoReader, 0)?, [Records(0, 0), Records(4, 4), Records(5, 5)]);
    assert_eq!(fetch(Like::Java, 0)?[..3], [Records(0, 0), Empty(1, 1), Empty(2, 2)]);
    for like in [Like::Java, Like::OldClient, Like::KafkaGoReader, Like::KafkaGoClient] {
        assert_eq!(fetch(like, 1)?, [Records(4, 4), Records(5, 5)]);
    }
    Ok(())
}

#[test]
fn a_rebuilt_reply_takes_a_bounded_step_whatever_the_client_allows() -> Result<()> {
    let (client, topic, large) = (shared()?, "empty-before-much", "x".repeat(400_000));
    with_empty_batches_in_a_row(&client, topic)?;
    (0..5).try_for_each(|key| client.append(topic, 0, entry(&key.to_string(), Some(&large))).map(drop))?;
    let mut leader = client.leader(topic, 0)?;
    wait::until("compaction to join the segments", || {
        let (version, mut request) = request(Like::KafkaGoReader, topic, 0);
        (request.max_bytes, request.topics[0].partitions[0].partition_max_bytes) = (10 << 20, 10 << 20);
        ensure!(sent(&mut leader, (Connection::BY_NAME, request.clone()))?.last() == Some(&Records(10, 10)));
        assert_eq!(sent(&mut leader, (version, request))?, [0, 4, 5, 6, 7].map(|at| Records(at, at)));
        Ok(())
    })
}

#[test]
fn each_client_is_moved_to_the_end_of_a_log_that_ends_in_a_gap() -> Result<()> {
    let (client, topic, emptied) = (shared()?, "ends-in-a-gap", "is-all-gap");
    ending_in_a_gap(&client, topic, &["a=1", "b=1"])?;
    let mut leader = client.leader(topic, 0)?;
    for isolation in [0, 1] {
        let mut fetch = |like, from| {
            let (version, request) = request(like, topic, from);
            sent(&mut leader, (version, request.with_isolation_level(isolation)))
        };
        assert_eq!(fetch(Like::Java, 2)?, [Marker(3, 3)]);
        assert_eq!(fetch(Like::OldClient, 2)?, [Empty(3, 3)]);
        assert_eq!(fetch(Like::KafkaGoReader, 0)?, [Records(0, 0), Records(1, 1)]);
        assert_eq!(fetch(Like::KafkaGoReader, 2)?, [Marker(1, 3)]);
        assert_eq!(fetch(Like::KafkaGoReader, 3)?, [Marker(2, 3)]);
        assert_eq!(fetch(Like::KafkaGoReader, 4)?, []);
    }
    ending_in_a_gap(&client, emptied, &[])?;
    assert_eq!(
        sent(&mut client.leader(emptied, 0)?, request(Like::KafkaGoReader, emptied, 0))?,
        [Marker(-1, 1)]
    );

    let settings = [("enable.auto.commit", "true"), ("auto.commit.interval.ms", "200")];
    let member = Member::join(&client.bootstrap(), emptied, emptied, &settings)?;
    wait::until("librdkafka to commit the log's end", || {
        assert!(member.poll()?.is_none());
        ensure!(Group::find(&client, emptied, emptied)?.offsets()? == [(0, 2)].into());
        Ok(())
    })
}

#[test]
fn a_batch_that_has_lost_its_last_records_is_not_sent_again() -> Result<()> {
    let (client, topic) = (shared()?, "lost-its-last");
    let batch = Batch::keyed(batch::now_ms(), [("a", Some("1")), ("b", Some("1")), ("gone", None)]);
    compacted(&client, topic, &["a=1", "b=1"], || client.append(topic, 0, batch).map(drop))?;
    let mut leader = client.leader(topic, 0)?;
    let mut fetch = |like, from| sent(&mut leader, request(like, topic, from));
    assert_eq!(fetch(Like::KafkaGoReader, 1)?, [Records(0, 2)]);
    assert_eq!(fetch(Like::KafkaGoReader, 2)?, [Marker(1, 2)]);
    assert_eq!(fetch(Like::Java, 2)?, [Marker(2, 2)]);
    Ok(())
}

#[test]
fn kafka_go_crosses_a_sparse_view_in_bounded_steps() -> Result<()> {
    let (client, view) = (shared()?, "sparse-bytes");
    sparse_view(&client, view)?;
    let mut leader = client.leader(view, 0)?;
    let mut fetch = |like, from| sent(&mut leader, request(like, view, from));
    assert_eq!(fetch(Like::KafkaGoReader, 0)?, [Marker(-1, 999)]);
    assert_eq!(fetch(Like::KafkaGoReader, 1000)?, [Records(1500, 1500)]);
    assert_eq!(fetch(Like::KafkaGoReader, 1501)?, [Marker(1500, 2500)]);

    assert_eq!(fetch(Like::KafkaGoClient, 1501)?, [Marker(2500, 2500)]);
    assert_eq!(fetch(Like::Java, 1501)?, [Marker(2500, 2500)]);
    assert_eq!(fetch(Like::KafkaGoClient, 1501)?, [Records(3001, 3001), Marker(3501, 3501)]);
    assert_eq!(fetch(Like::KafkaGoClient, 1500)?[0], Records(1500, 1500));
    for last in [4001, 4501, 4501] {
        assert_eq!(fetch(Like::KafkaGoClient, 3002)?, [Marker(last, last)]);
    }

    // What the old filter has passed may hold records for the new.
    client.set_config(view, "tailrace.view.filter", Some("key IS NULL"))?;
    wait::until("the new filter", || {
        let sent = fetch(Like::KafkaGoClient, 3002)?;
        ensure!(sent[0] == Records(3002, 3101), "it sends {sent:?}");
        Ok(())
    })
}

#[test]
fn a_view_sends_no_transactions_marker_that_could_pass_for_a_record() -> Result<()> {
    let (client, source, view) = (shared()?, "marked", "marked-view");
    client.create(NewTopic::new(source, 1))?;
    client.create(NewTopic::view(view, source, "key = 'eu'"))?;
    let mut session = Session::start(&client, source, Protocol::New, 60_000)?;
    for commits in [false, true, false] {
        session.write(source, entry("eu", Some("")), 0)?;
        session.end(commits)?;
    }
    let mut leader = client.leader(view, 0)?;
    let mut fetch = |like, from, isolation| {
        let (version, request) = request(like, view, from);
        sent(&mut leader, (version, request.with_isolation_level(isolation)))
    };
    wait::until("the last marker", || {
        ensure!(fetch(Like::Java, 0, 1)? == [Records(2, 2), Marker(5, 5)]);
        Ok(())
    })?;
    assert_eq!(fetch(Like::OldClient, 0, 1)?, [Records(2, 2), Empty(5, 5)]);
    assert_eq!(fetch(Like::KafkaGoReader, 0, 1)?, [Records(2, 2)]);
    assert_eq!(fetch(Like::KafkaGoReader, 3, 1)?, [Marker(2, 5)]);
    assert_eq!(fetch(Like::KafkaGoReader, 0, 0)?, [Records(0, 0), Records(2, 2), Records(4, 4)]);
    Ok(())
}
