//! What is on disk: recovery, retention and deletion.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use tailrace_tests::*;

const MIB: usize = 1 << 20;

/// The segments of a topic's partition 0, oldest first.
pub fn segments(broker: &Broker, topic: &str) -> Result<Vec<PathBuf>> {
    segments_of(broker, topic, 0)
}

pub fn segments_of(broker: &Broker, topic: &str, partition: i32) -> Result<Vec<PathBuf>> {
    let id = broker.connect()?.metadata(&[topic])?.topics[0].topic_id;
    let dir = broker.data_dir.join(format!("logs/{}-{partition}", tailrace_types::TopicId(id.as_u128())));
    let mut paths = Vec::new();
    for entry in fs::read_dir(&dir).with_context(|| format!("cannot list {}", dir.display()))? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    Ok(paths)
}

/// All that a broker stores of a topic's partition 0.
pub fn log_bytes(broker: &Broker, topic: &str) -> Result<Vec<u8>> {
    Ok(segments(broker, topic)?.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn wait_for_copy(original: &Broker, copy: &Broker, topic: &str) -> Result<()> {
    wait::until(&format!("broker {} to hold what broker {} does", copy.id, original.id), || {
        let (original, copy) = (log_bytes(original, topic)?, log_bytes(copy, topic)?);
        ensure!(
            !original.is_empty() && original == copy,
            "they hold {} and {} bytes",
            copy.len(),
            original.len()
        );
        Ok(())
    })
}

#[test]
fn a_torn_tail_is_cut_and_the_log_goes_on() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    let torn = Batch::of(["torn"]);
    let mut expected = Vec::new();
    for round in 0..3_i64 {
        expected.push(format!("kept {round}"));
        assert_eq!(client.append("t", 0, Batch::of(expected.last()))?, round);
        let segment = segments(&cluster[0], "t")?.pop().context("there is no segment")?;
        cluster[0].kill()?;

        let mut tail = torn.clone().patched(0, &(round + 1).to_be_bytes()).0;
        match round {
            0 => tail.truncate(tail.len() - 3),
            1 => tail[batch::HEADER_BYTES..].fill(0),
            _ => tail = vec![0; 4096],
        }
        File::options().append(true).open(segment)?.write_all(&tail)?;
        cluster.start()?;
        assert_eq!(client.values("t", 0)?, expected);
        let kept = crate::damage::set_aside_bytes(&cluster[0])?;
        assert_eq!(kept.ends_with(&tail), round < 2, "all but zeros is kept");
    }
    assert_eq!(client.append("t", 0, Batch::of(["last"]))?, 3);
    Ok(())
}

/// Appends a batch that fills a segment of 1 MiB too far for another like it.
fn fill_segment(client: &Client, topic: &str, timestamp_ms: i64) -> Result<i64> {
    client.append(topic, 0, Batch::timed([(timestamp_ms, vec![b'x'; 6 * MIB / 10])]))
}

pub fn wait_for_start(client: &Client, topic: &str, offset: i64) -> Result<()> {
    let start = wait::until("retention", || {
        let start = client.offset_at(topic, 0, EARLIEST)?;
        ensure!(start >= offset, "the log starts at {start}");
        Ok(start)
    })?;
    assert_eq!(start, offset, "retention took too much");
    assert_eq!(
        refusal(client.leader(topic, 0)?.fetch(topic, 0, offset - 1)),
        ResponseError::OffsetOutOfRange
    );
    Ok(())
}

#[test]
fn retention_by_time_takes_only_old_segments() -> Result<()> {
    const HOUR_MS: i64 = 3_600_000;
    let client = shared()?;
    client.create(NewTopic::new("aging", 1).config("segment.bytes", "1048576"))?;
    for minutes_ahead in [-300, -240, 50, 50] {
        fill_segment(&client, "aging", batch::now_ms() + minutes_ahead * HOUR_MS / 60)?;
    }
    assert_eq!(client.batches("aging", 0)?.len(), 4);
    client.set_config("aging", "retention.ms", Some("1"))?;
    wait_for_start(&client, "aging", 2)?;

    // An emptied log still knows its next offset.
    client.create(NewTopic::new("emptied", 1).config("retention.ms", "1"))?;
    client.append("emptied", 0, Batch::of(["gone"; 4]))?;
    wait_for_start(&client, "emptied", 4)?;
    assert_eq!(client.append("emptied", 0, Batch::of(["next"]))?, 4);
    Ok(())
}

#[test]
fn old_records_that_have_just_arrived_outlast_a_restart_a_failover_and_a_refill() -> Result<()> {
    const TOPICS: [(&str, &str); 2] = [("backfill", "delete"), ("table", "compact,delete")];
    let mut cluster = TestCluster::running(3, &["log.cleaner.backoff.ms=100"])?;
    let (client, long_ago) = (cluster.client(), batch::now_ms() - 8 * 86_400_000);
    let on_two =
        |name| NewTopic::on(name, &[0, 1]).config("min.insync.replicas", "1").config("segment.ms", "1");
    client.create(on_two("control").config("retention.ms", "1"))?;
    for (topic, policy) in TOPICS {
        client.create(on_two(topic).config("cleanup.policy", policy))?;
        for key in ["a", "b", "c"] {
            client.append(topic, 0, Batch::keyed(long_ago, [(key, Some(key))]))?;
        }
    }
    let check_kept = || {
        // The second is taken by a round of retention that began after the call.
        for _ in 0..2 {
            let end = client.append("control", 0, Batch::of(["brief"]))? + 1;
            wait_for_start(&client, "control", end)?;
        }
        for (topic, _) in TOPICS {
            assert_eq!(client.values(topic, 0)?, ["a", "b", "c"], "{topic}");
        }
        anyhow::Ok(())
    };
    let wait_until_whole = || {
        ["control", "backfill", "table"]
            .into_iter()
            .try_for_each(|topic| client.wait_for(topic, "both replicas", Partition::is_whole).map(drop))
    };
    check_kept()?;
    cluster.kill_together(&[0, 1])?;
    cluster.start()?;
    wait_until_whole()?;
    check_kept()?;
    cluster[1].kill()?;
    cluster[1].wipe()?;
    check_kept()?;
    cluster.start()?;
    wait_until_whole()?;
    cluster[0].terminate()?;
    check_kept()
}

#[test]
fn retention_by_size_and_deletion_free_every_replicas_disk() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(
        NewTopic::new("t", 1).config("segment.bytes", "1048576").config("retention.bytes", "1048576"),
    )?;
    for _ in 0..6 {
        fill_segment(&client, "t", batch::now_ms())?;
    }
    // One segment alone would be less than the limit.
    wait_for_start(&client, "t", 4)?;
    assert_eq!(client.batches("t", 0)?.len(), 2);

    let mut files = Vec::new();
    for broker in cluster.brokers() {
        wait::until("old segments to go", || {
            let bytes = log_bytes(broker, "t")?.len();
            ensure!((MIB..3 * MIB / 2).contains(&bytes), "broker {} holds {bytes} bytes", broker.id);
            Ok(())
        })?;
        files.extend(segments(broker, "t")?);
    }
    client.delete("t")?;
    wait::until("the topic's files to go", || {
        files.retain(|file| file.exists());
        ensure!(files.is_empty(), "{files:?} remain");
        Ok(())
    })
}

#[test]
fn segments_roll_under_load_and_lose_nothing() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("rolling", 2))?;
    let writer = Writer::new(&client.bootstrap(), "rolling", &[])?;
    writer.during(|| {
        client.set_config("rolling", "segment.ms", Some("20"))?;
        (0..5).try_for_each(|_| writer.wait_for_progress())
    })?;
    writer.written().check(&read_all(&client, "rolling")?)
}

#[test]
fn a_new_volumes_lost_and_found_is_left_alone() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    let stray = cluster[0].data_dir.join("lost+found/12");
    fs::create_dir_all(&stray)?;
    cluster.start()?;
    cluster.client().create(NewTopic::new("t", 1))?;
    cluster.client().append("t", 0, Batch::of(["kept"]))?;
    cluster[0].kill()?;
    cluster.start()?;
    assert_eq!(cluster.client().values("t", 0)?, ["kept"]);
    assert!(stray.is_dir());
    Ok(())
}
