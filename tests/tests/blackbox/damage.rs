//! Bits that flip in stored batches: found, counted, and repaired from another replica.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, TopicPartitionList};
use tailrace_tests::*;

use crate::storage::{log_bytes, segments, segments_of};

/// A round then takes a quarter of a second.
const FAST_SCRUB: &str = "tailrace.scrub.bytes.per.second=1073741824";
const NO_SCRUB: &str = "tailrace.scrub.bytes.per.second=0";

/// For this long after an append, a fetch does not check the batch again.
pub const UNCHECKED: Duration = Duration::from_millis(1050);

/// The last byte of each field that no checksum covers, and one that it does.
const OFFSET: usize = 7;
const LENGTH: usize = 11;
const EPOCH: usize = 15;
const RECORD: usize = 1000;

/// Five fill a segment of 1 MiB.
fn batch(number: usize) -> Batch {
    Batch::of([vec![b'a' + number as u8; 200_000]])
}

fn fill(client: &Client, topic: &str, numbers: std::ops::Range<usize>) -> Result<()> {
    numbers.into_iter().try_for_each(|number| client.append(topic, 0, batch(number)).map(drop))
}

/// Flips these bits in one byte of one batch, behind the broker's back.
fn flip(broker: &Broker, topic: &str, number: usize, byte: usize, bits: u8) -> Result<()> {
    let mut position = (number * batch(0).0.len() + byte) as u64;
    for path in segments(broker, topic)? {
        match position.checked_sub(fs::metadata(&path)?.len()) {
            Some(further) => position = further,
            None => return flip_at(&path, position, bits),
        }
    }
    bail!("broker {} does not hold batch {number}", broker.id)
}

pub fn flip_at(path: &Path, position: u64, bits: u8) -> Result<()> {
    let (file, mut byte) = (File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, position)?;
    Ok(file.write_all_at(&[byte[0] ^ bits], position)?)
}

/// Each with its file and its place there. It fails if one is damaged.
pub fn batches_on_disk(
    broker: &Broker,
    topic: &str,
    partition: i32,
) -> Result<Vec<(PathBuf, u64, batch::Stored)>> {
    let mut batches = Vec::new();
    for path in segments_of(broker, topic, partition)? {
        let mut position = 0;
        for stored in batch::split(fs::read(&path)?.into())? {
            let size = stored.bytes.len() as u64;
            batches.push((path.clone(), position, stored));
            position += size;
        }
    }
    Ok(batches)
}

/// The segments of all that the broker has set aside.
pub fn set_aside_bytes(broker: &Broker) -> Result<Vec<u8>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(broker.data_dir.join("set-aside")).into_iter().flatten() {
        paths.extend(fs::read_dir(entry?.path())?.flatten().map(|file| file.path()));
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    Ok(paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn counted(broker: &Broker, name: &str) -> Result<f64> {
    broker.metric(&format!("tailrace_damage_{name}"))
}

/// Waits for the counts of damage found, repaired and unrepaired.
fn wait_for_counts(broker: &Broker, expected: [f64; 3]) -> Result<()> {
    wait::until(&format!("broker {} to count {expected:?}", broker.id), || {
        let names = ["found_total", "repaired_total", "unrepaired"];
        let page = broker.get("/metrics")?;
        let counts = names.map(|name| metrics::values(&page, &format!("tailrace_damage_{name}"), &[]).ok());
        ensure!(counts == expected.map(|count| Some(vec![count])), "it counts {counts:?}");
        Ok(())
    })
}

#[test]
fn replicas_that_are_each_damaged_elsewhere_all_heal() -> Result<()> {
    let cluster = TestCluster::running(3, &[FAST_SCRUB])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]).config("segment.bytes", "1048576"))?;
    fill(&client, "t", 0..12)?;
    let intact = log_bytes(&cluster[0], "t")?;
    assert_eq!(segments(&cluster[0], "t")?.len(), 3);

    // Batch 6 is left whole on one replica only, and batch 11 is in the active segment.
    let damage = [
        [(0, RECORD), (6, LENGTH), (11, EPOCH)],
        [(1, OFFSET), (6, RECORD), (9, LENGTH)],
        [(2, EPOCH), (5, batch::CRC_AT), (7, batch::MAGIC_AT)],
    ];
    for (broker, places) in cluster.brokers().iter().zip(damage) {
        places.into_iter().try_for_each(|(number, byte)| flip(broker, "t", number, byte, 1))?;
    }
    for broker in cluster.brokers() {
        wait_for_counts(broker, [3.0, 3.0, 0.0])?;
        assert!(log_bytes(broker, "t")? == intact, "broker {} differs", broker.id);
        let scrubbed = metrics::values(&broker.get("/metrics")?, "tailrace_scrubbed_bytes_total", &[])?;
        assert!(scrubbed[0] >= 8.0 * 200_000.0);
    }
    assert_eq!(client.batches("t", 0)?.len(), 12);
    Ok(())
}

#[test]
fn damage_without_a_good_copy_is_counted_and_kept_until_one_appears() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[FAST_SCRUB])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1]).config("segment.bytes", "1048576"))?;
    fill(&client, "t", 0..7)?;
    let intact = log_bytes(&cluster[0], "t")?;
    cluster[1].terminate()?;
    cluster.client().wait_for("t", "broker 1 to leave", |partition| partition.isr == [0])?;

    // The second place shows that the check goes on past one that it cannot repair.
    flip(&cluster[0], "t", 1, LENGTH, 1)?;
    flip(&cluster[0], "t", 3, RECORD, 1)?;
    let damaged = log_bytes(&cluster[0], "t")?;
    wait_for_counts(&cluster[0], [2.0, 0.0, 2.0])?;
    wait::until("the log to name the cause", || {
        let log = fs::read_to_string(&cluster[0].log)?;
        let lines = log
            .lines()
            .filter(|line| line.contains("cannot repair") && line.contains("broker 1: it is down"));
        ensure!(lines.count() == 2, "it does not, once for each place");
        Ok(())
    })?;
    assert!(log_bytes(&cluster[0], "t")? == damaged, "the log was changed");
    assert_eq!(cluster.client().leader("t", 0)?.fetch("t", 0, 4)?[0].base_offset, 4);

    cluster.start()?;
    wait_for_counts(&cluster[0], [2.0, 2.0, 0.0])?;
    assert!(log_bytes(&cluster[0], "t")? == intact);
    Ok(())
}

#[test]
fn damage_that_retention_takes_is_no_longer_counted() -> Result<()> {
    let cluster = TestCluster::running(1, &[FAST_SCRUB])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    fill(&client, "t", 0..2)?;
    flip(&cluster[0], "t", 0, RECORD, 1)?;
    wait_for_counts(&cluster[0], [1.0, 0.0, 1.0])?;
    client.set_config("t", "retention.ms", Some("1"))?;
    wait_for_counts(&cluster[0], [1.0, 0.0, 0.0])
}

#[test]
fn a_refill_that_meets_damage_on_the_leader_has_it_repaired_at_once() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[NO_SCRUB, "leader.imbalance.check.interval.seconds=1"])?;
    let client = cluster.client();
    let topics = ["record", "length", "offset", "epoch"];
    for topic in topics {
        client.create(NewTopic::on(topic, &[0, 1, 2]))?;
        fill(&client, topic, 0..2)?;
    }
    cluster[0].terminate()?;
    cluster.start()?;
    for topic in topics {
        client.wait_for(topic, "the preferred leader", |state| state.is_whole() && state.leader == 0)?;
        fill(&client, topic, 2..4)?;
    }
    cluster[2].terminate()?;
    cluster[2].wipe()?;

    // The first batch of the new epoch then claims the old one, which would pass for a valid log.
    let stored = log_bytes(&cluster[0], "epoch")?;
    let epochs = stored[EPOCH] ^ stored[2 * batch(0).0.len() + EPOCH];
    for (topic, (byte, bits)) in
        topics.into_iter().zip([(RECORD, 1), (LENGTH, 1), (OFFSET, 1), (EPOCH, epochs)])
    {
        flip(&cluster[0], topic, 2, byte, bits)?;
    }
    cluster.start()?;
    wait_for_counts(&cluster[0], [4.0, 4.0, 0.0])?;
    for topic in topics {
        let intact = log_bytes(&cluster[1], topic)?;
        assert!(
            log_bytes(&cluster[0], topic)? == intact && log_bytes(&cluster[2], topic)? == intact,
            "{topic}"
        );
    }
    Ok(())
}

fn payments(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("pay=100 #{number:04}")).collect()
}

/// Turns `pay=100` into `pay=900` in one batch, and returns how.
fn falsify(broker: &Broker, topic: &str, number: usize) -> Result<(PathBuf, u64)> {
    let (path, position, batch) = batches_on_disk(broker, topic, 0)?.swap_remove(number);
    let at = batch.bytes.windows(4).position(|bytes| bytes == b"pay=").unwrap() + 4;
    Ok((path, position + at as u64))
}

/// With librdkafka's defaults, which check no checksum.
fn read_unchecked(client: &Client, topic: &str, count: usize) -> Result<Vec<(i64, String)>> {
    let reader: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", client.bootstrap())
        .set("group.id", "unused")
        .create()?;
    let mut from = TopicPartitionList::new();
    from.add_partition_offset(topic, 0, rdkafka::Offset::Beginning)?;
    reader.assign(&from)?;
    let next = |_| {
        let record = reader.poll(Duration::from_secs(30)).context("no record came")??;
        Ok((record.offset(), String::from_utf8_lossy(record.payload().unwrap_or_default()).into()))
    };
    (0..count).map(next).collect()
}

#[test]
fn every_kind_of_reader_gets_the_bytes_that_were_written() -> Result<()> {
    let cluster = TestCluster::running(3, &[NO_SCRUB])?;
    let (client, written) = (cluster.client(), payments(10));
    let mut places = Vec::new();
    for topic in ["record", "offset", "viewed"] {
        client.create(NewTopic::on(topic, &[0, 1, 2]))?;
        written.iter().try_for_each(|value| client.append(topic, 0, Batch::of([value])).map(drop))?;
        places.push(falsify(&cluster[0], topic, 5)?);
    }
    client.create(NewTopic::view("view", "viewed", "timestamp > 0"))?;
    places[1].1 = batches_on_disk(&cluster[0], "offset", 0)?[5].1 + 4;
    sleep(UNCHECKED);
    places.iter().try_for_each(|(path, position)| flip_at(path, *position, b'1' ^ b'9'))?;

    for topic in ["record", "offset"] {
        assert_eq!(
            read_unchecked(&client, topic, 10)?,
            Vec::from_iter((0..).zip(written.clone())),
            "{topic}"
        );
    }
    // The first answer is the repaired batch, and no error.
    assert_eq!(client.leader("view", 0)?.fetch("view", 0, 5)?[0].values()?[0], written[5]);
    wait_for_counts(&cluster[0], [3.0, 3.0, 0.0])
}

#[test]
fn damage_without_a_copy_is_an_error_and_its_neighbours_are_served() -> Result<()> {
    let cluster = TestCluster::running(1, &[NO_SCRUB])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    payments(10).iter().try_for_each(|value| client.append("t", 0, Batch::of([value])).map(drop))?;
    let (path, position) = falsify(&cluster[0], "t", 5)?;
    sleep(UNCHECKED);
    flip_at(&path, position, b'1' ^ b'9')?;
    let read = |offset| client.leader("t", 0)?.fetch("t", 0, offset);
    assert_eq!((read(0)?.len(), read(6)?.len()), (5, 4));
    assert_eq!(refusal(read(5)), ResponseError::KafkaStorageError);
    wait_for_counts(&cluster[0], [1.0, 0.0, 1.0])
}

/// Writes 5,000 records in batches of ten, kills all brokers, and flips a bit in one batch of each.
fn crash_with_damage(cluster: &mut Cluster, flush: &str, hit: &[usize]) -> Result<Vec<String>> {
    let (client, written) = (cluster.client(), payments(5000));
    client.create(NewTopic::new("t", 1).config("flush.messages", flush))?;
    let mut leader = client.leader("t", 0)?;
    written
        .chunks(10)
        .try_for_each(|values| leader.produce("t", 0, Acks::All, &Batch::of(values)).map(drop))?;
    let places = cluster.brokers().iter().zip(hit).map(|(broker, number)| falsify(broker, "t", *number));
    let places = places.collect::<Result<Vec<_>>>()?;
    cluster.kill_together(&Vec::from_iter(0..hit.len() as i32))?;
    places.iter().try_for_each(|(path, position)| flip_at(path, *position, 1))?;
    cluster.start().map(|()| written)
}

#[test]
fn a_crash_with_a_flipped_bit_costs_a_lone_replica_only_that_batch() -> Result<()> {
    for flush in ["1", "1000000"] {
        let mut cluster = TestCluster::running(1, &[])?;
        let written = crash_with_damage(&mut cluster, flush, &[9])?;
        let client = cluster.client();
        assert_eq!(client.append("t", 0, Batch::of(["next"]))?, 5000);
        let read = |offset| -> Result<Vec<String>> {
            let batches = client.leader("t", 0)?.fetch("t", 0, offset)?;
            Ok(batches.iter().map(batch::Stored::values).collect::<Result<Vec<_>>>()?.concat())
        };
        assert_eq!(read(0)?, written[..90]);
        assert_eq!(refusal(read(90)), ResponseError::KafkaStorageError);
        assert_eq!(read(100)?[..4900], written[100..]);
        wait_for_counts(&cluster[0], [1.0, 0.0, 1.0])?;
    }
    Ok(())
}

#[test]
fn a_crash_with_another_batch_hit_on_each_replica_loses_nothing() -> Result<()> {
    for flush in ["1", "1000000"] {
        let mut cluster = TestCluster::running(3, &[NO_SCRUB])?;
        let written = crash_with_damage(&mut cluster, flush, &[9, 28, 400])?;
        cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
        assert_eq!(cluster.client().values("t", 0)?, written);
        for broker in cluster.brokers() {
            wait_for_counts(broker, [1.0, 1.0, 0.0])?;
            assert_eq!((batches_on_disk(broker, "t", 0)?.len(), set_aside_bytes(broker)?.len()), (500, 0));
        }
    }
    Ok(())
}

#[test]
fn a_batch_that_every_replica_has_lost_is_dropped_on_an_order() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[FAST_SCRUB])?;
    let written = crash_with_damage(&mut cluster, "1", &[9, 9, 9])?;
    cluster.brokers().iter().try_for_each(|broker| wait_for_counts(broker, [1.0, 0.0, 1.0]))?;
    cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    let run = |cluster: &Cluster, words: &str| {
        tailrace(&format!("damage {words} -b {}", cluster.client().bootstrap()))
    };
    assert_eq!(run(&cluster, "list")?.stdout.lines().filter(|line| line.contains(" 90 ")).count(), 3);

    cluster[2].terminate()?;
    for (words, complaint) in [
        ("drop t --partition 1 --yes", "no leader of t-1 knows of any damage"),
        ("drop t --partition 0", "give --yes"),
        ("drop t --partition 0 --yes --force", "broker 2: it is down"),
    ] {
        let ran = run(&cluster, words)?;
        assert!(ran.status == 1 && ran.stderr.contains(complaint), "{words}: {}", ran.stderr);
    }
    cluster.start()?;
    let dropped = wait::until("every replica to answer", || {
        let ran = run(&cluster, "drop t --partition 0 --yes -o json")?;
        serde_json::from_str::<serde_json::Value>(&ran.stdout).context(ran.stderr)
    })?;
    assert_eq!(
        dropped,
        serde_json::json!([{"topic": "t", "partition": 0, "first_offset": 90, "last_offset": 99}])
    );
    for broker in cluster.brokers() {
        wait::until("the replica to be whole", || {
            ensure!(
                batches_on_disk(broker, "t", 0)?.len() == 500 && counted(broker, "unrepaired")? == 0.0,
                "it is not"
            );
            Ok(())
        })?;
    }
    cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    let left = (0..).zip(written).filter(|(offset, _)| !(90..100).contains(offset));
    assert_eq!(read_unchecked(&cluster.client(), "t", 4990)?, Vec::from_iter(left));
    Ok(())
}

#[test]
fn a_lone_brokers_groups_come_back_once_a_damaged_commit_is_dropped() -> Result<()> {
    let mut cluster = TestCluster::running(1, &["offsets.topic.num.partitions=1"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    for offset in 1..=3 {
        wait::until("a commit", || {
            Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, offset)
        })?;
    }
    let (path, position, batch) = batches_on_disk(&cluster[0], "__consumer_offsets", 0)?.swap_remove(1);
    cluster[0].terminate()?;
    flip_at(&path, position + batch.bytes.len() as u64 - 2, 1)?;
    cluster.start()?;
    wait_for_counts(&cluster[0], [1.0, 0.0, 1.0])?;
    let ran =
        tailrace(&format!("damage drop __consumer_offsets --partition 0 --yes -b {}", client.bootstrap()))?;
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(wait::until("the offsets", || Group::find(&client, "g", "t")?.offsets())?, [(0, 3)].into());
    Ok(())
}
