//! Data folders that releases wrote, in `tests/stored`: every one must open whole.
//!
//! [`write`] and [`verify`] describe the same content. A folder is never rewritten, so what a later
//! version adds to `write` may be verified only in folders from that version on.

mod queues;
mod rewinds;
mod transactions;
mod users;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use tailrace_tests::*;

/// Nothing may expire, however old the folder is.
const SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "offsets.retention.minutes=2147483647",
    "producer.id.expiration.ms=9223372036854775807",
    "transaction.state.log.num.partitions=1",
    // This cannot pass 25 days, so the search for expired ids is put off instead.
    "offsets.retention.check.interval.ms=2147483647",
];

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const RECORDS_PER_CODEC: u64 = 10;
const CONFIGS: [(&str, &str); 3] =
    [("retention.ms", "-1"), ("index.interval.bytes", "1"), ("max.message.bytes", "54321")];

/// The first that a cluster hands out.
const PRODUCER: Producer = Producer { id: 0, epoch: 0 };
/// `history` has one record in each batch. Retention has taken those before its start.
const START: i64 = 1;
const EPOCH_ENDS: [i64; 3] = [5, 9, 13];
const END: i64 = EPOCH_ENDS[2];

fn value(offset: i64) -> String {
    format!("record {offset}")
}

fn timestamp_ms(offset: i64) -> i64 {
    1_700_000_000_000 + offset * 1000
}

fn produce(client: &Client, offset: i64) -> Result<i64> {
    let batch = Batch::timed([(timestamp_ms(offset), value(offset))]).sequenced(PRODUCER, offset as i32);
    client.leader("history", 0)?.produce("history", 0, Acks::All, &batch)
}

fn write(cluster: &mut TestCluster) -> Result<()> {
    cluster.start()?;
    let client = cluster.client();
    ensure!(client.new_producer()? == PRODUCER);
    client.create(NewTopic::new("history", 2))?;
    produce(&client, 0)?;
    wait::until("retention", || {
        ensure!(client.offset_at("history", 0, EARLIEST)? == START);
        Ok(())
    })?;
    CONFIGS.iter().try_for_each(|(name, value)| client.set_config("history", name, Some(value)))?;
    client.create(NewTopic::new("codecs", 1).config("retention.ms", "-1"))?;
    for codec in CODECS {
        let settings = [("compression.type", codec), ("linger.ms", "200")];
        Writer::new(&client.bootstrap(), "codecs", &settings)?.write(RECORDS_PER_CODEC)?;
    }

    for offset in START..END {
        if offset == EPOCH_ENDS[0] {
            write_quorum_snapshot(cluster)?;
            cluster[0].kill()?;
        } else if offset == EPOCH_ENDS[1] {
            cluster[0].terminate()?;
        }
        cluster.start()?;
        // Segments and epochs begin at different offsets.
        let rolls = offset % 4 == 3;
        client.set_config("history", "segment.ms", rolls.then_some("1"))?;
        std::thread::sleep(Duration::from_millis(2));
        ensure!(produce(&client, offset)? == offset);
    }

    let mut group = Group::find(&client, "readers", "history")?;
    for (partition, offset) in [(0, 2), (0, 7), (1, 0)] {
        group.commit(&Membership::outsider(), partition, offset)?;
    }
    client.create(NewTopic::new("deleted", 1))?;
    client.delete("deleted")?;
    transactions::write(&client)?;
    rewinds::write(&client)?;
    queues::write(&client)?;
    users::write(cluster)?;
    cluster[0].terminate()
}

/// Makes small changes until the quorum takes a snapshot.
fn write_quorum_snapshot(cluster: &TestCluster) -> Result<()> {
    let client = cluster.client();
    client.create(NewTopic::new("x", 1))?;
    for number in 1..10_000 {
        if cluster[0].data_dir.join("quorum/snapshot").exists() {
            return client.delete("x");
        }
        client.set_config("x", "flush.ms", (number % 2 == 1).then_some("1"))?;
    }
    anyhow::bail!("the quorum took no snapshot")
}

/// A broker on a copy of the folder.
pub fn start_on(folder: &Path) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(1, SETTINGS)?;
    copy(folder, &cluster[0].data_dir)?;
    cluster.start().map(|()| cluster)
}

fn verify(folder: &Path) -> Result<()> {
    let mut cluster = start_on(folder)?;
    let client = cluster.client();

    let partitions = client.partitions("history")?;
    assert_eq!(partitions.len(), 2);
    for (name, value) in CONFIGS {
        assert_eq!(client.config("history", name)?, value);
    }
    assert_eq!(refusal(client.partitions("deleted")), ResponseError::UnknownTopicOrPartition);

    assert_eq!(crate::storage::segments(&cluster[0], "history")?.len(), 4);
    assert_eq!(client.values("history", 0)?, (START..END).map(value).collect::<Vec<_>>());
    assert_eq!(client.offset_at("history", 1, LATEST)?, 0);
    let mut leader = client.leader("history", 0)?;
    for offset in START..END {
        assert_eq!(leader.fetch("history", 0, offset)?[0].base_offset, offset);
        assert_eq!(leader.offset_at("history", 0, timestamp_ms(offset) - 1)?, offset);
    }
    let ends = (0..partitions[0].epoch).map(|epoch| leader.end_of_epoch("history", 0, epoch, -1));
    let mut ends = ends.collect::<Result<Vec<_>>>()?;
    ends.dedup();
    assert_eq!(ends, EPOCH_ENDS);

    let mut codecs: Vec<_> = client.batches("codecs", 0)?.iter().map(|batch| batch.codec).collect();
    codecs.dedup();
    assert_eq!(codecs, [0, 1, 2, 3, 4]);
    let numbers: Vec<_> = read_all(&client, "codecs")?.iter().map(|record| record.number).collect();
    assert_eq!(numbers, Vec::from_iter(0..RECORDS_PER_CODEC).repeat(CODECS.len()));

    assert_eq!(Group::find(&client, "readers", "history")?.offsets()?, [(0, 7), (1, 0)].into());
    let page = cluster[0].get("/metrics/cluster")?;
    let first = [("topic", "history"), ("partition", "0")];
    // The crash while the folder was written is on record, and this start was a clean one.
    let loss = metrics::values(&page, "tailrace_partition_possible_loss_epoch", &first)?;
    assert_eq!(leader.end_of_epoch("history", 0, loss[0] as i32, -1)?, EPOCH_ENDS[1]);

    // The producer's retries and gaps are recognized, and it can go on. A new leader waits for a gap to be filled.
    assert_eq!(produce(&client, END - 2)?, END - 2);
    assert_eq!(refusal(produce(&client, END + 1)), ResponseError::NotEnoughReplicas);
    assert_eq!(produce(&client, END)?, END);
    assert!(client.new_producer()?.id > CODECS.len() as i64, "a producer id was handed out twice");

    let waited = metrics::values(&page, "tailrace_consumergroup_lag_seconds", &first)?;
    let since_creation = (batch::now_ms() - timestamp_ms(END)) as f64 / 1000.0;
    assert!(waited[0] < since_creation - 86_400.0, "the append times are lost: {waited:?}");

    transactions::verify(&client)?;
    rewinds::verify(&client)?;
    queues::verify(&client)?;
    users::verify(&mut cluster)?;
    cluster[0].terminate()?;
    let log = fs::read_to_string(&cluster[0].log)?;
    ensure!(!log.contains("damaged") && !log.contains("torn"), "the broker found fault with the folder");
    Ok(())
}

/// Leaves out empty folders, as git does.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    fs::create_dir_all(to.parent().context("a file has a folder")?)?;
    Ok(fs::copy(from, to).map(drop)?)
}

#[test]
fn every_stored_folder_opens_whole() -> Result<()> {
    let folders = fs::read_dir(workspace().join("tests/stored"))?.map(|entry| Ok(entry?.path()));
    let mut folders = folders.collect::<Result<Vec<_>>>()?;
    folders.retain(|path| path.is_dir());
    assert!(folders.iter().any(|folder| folder.ends_with("0.5.0")));
    folders.iter().try_for_each(|folder| verify(folder).with_context(|| folder.display().to_string()))
}

/// Each file's bytes, and `None` for each folder.
fn contents(path: &Path) -> Result<BTreeMap<PathBuf, Option<Vec<u8>>>> {
    if !path.is_dir() {
        return Ok([(path.into(), Some(fs::read(path)?))].into());
    }
    let mut all = BTreeMap::from([(path.into(), None)]);
    for entry in fs::read_dir(path)? {
        all.extend(contents(&entry?.path())?);
    }
    Ok(all)
}

#[test]
fn a_folder_below_format_4_is_refused_and_stays_as_it_is() -> Result<()> {
    let cluster = TestCluster::plan(1, &[])?;
    let folder = &cluster[0].data_dir;
    copy(&workspace().join("tests/tests/blackbox/stored/format_3"), folder)?;
    let before = contents(folder)?;
    let words = ["has format 3", "run 0.5.0", "tailrace cluster finalize"];
    crate::bad_starts::assert_refused(&mut cluster[0].command(), 1, &words)?;
    ensure!(contents(folder)? == before, "the refused start changed the folder");
    Ok(())
}

#[test]
#[ignore = "adds a folder to the checkout; see docs/storage.md"]
fn write_this_versions_folder() -> Result<()> {
    let folder = workspace().join("tests/stored").join(env!("CARGO_PKG_VERSION"));
    ensure!(!folder.exists(), "{} exists, and a stored folder is never rewritten", folder.display());
    let mut cluster = TestCluster::plan(1, SETTINGS)?;
    write(&mut cluster)?;

    // The quorum's log ends in megabytes of zeros, which a broker adds again.
    let path = cluster[0].data_dir.join("quorum/log");
    let log = fs::read(&path)?;
    let used = log.iter().rposition(|byte| *byte != 0).context("the quorum's log is empty")?;
    fs::write(path, &log[..used + 1024])?;
    verify(&cluster[0].data_dir)?;
    copy(&cluster[0].data_dir, &folder)
}
