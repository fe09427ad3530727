//! A broker's memory with many objects in its bucket.
//!
//! That many objects of the usual size would be 400 GB, so it writes small ones itself, with the brokers' own writer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_host::{BucketRole, Buckets, os};
use tailrace_log::Chunk;
use tailrace_object_store::ObjectStores;
use tailrace_remote::{Archive, Edit, Kind, Pace, Piece, Repository, SnapshotKind, Writer};
use tailrace_rig::{Batch, NewTopic, batch};
use tailrace_settings::BrokerSettings;
use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::{Stage, backed_up};
use crate::usage::memory_bytes;

const TOPIC: &str = "many";
const PARTITIONS: i32 = 100;
const COUNTS: [i64; 2] = [100, 100_000];

pub fn memory(stage: &Stage) -> Result<()> {
    let [few, many] = COUNTS.map(|objects| measure(stage, objects));
    let (few, many) = (few?, many?);
    println!(
        "| Anonymous memory, MiB, with {} objects; {}; more | {many:.1}; {few:.1}; {:.1} |",
        COUNTS[1],
        COUNTS[0],
        many - few
    );
    Ok(())
}

/// Of one broker that has taken the bucket over, made a point, and served the first partitions.
fn measure(stage: &Stage, objects: i64) -> Result<f64> {
    let folder = TempDir::with_prefix("bucket-")?;
    let url = format!("file://{}", folder.path().display());
    let start = |flags: &[String]| {
        let mut cluster = (stage.plan)("memory", 1)?;
        cluster.add_flags(&[&[format!("--set=tailrace.remote.url={url}")], flags].concat());
        cluster.start().map(|()| cluster)
    };
    let first = start(&[])?;
    first.client().create(NewTopic::new(TOPIC, PARTITIONS).config("remote.storage.enable", "true"))?;
    let topic = TopicId(first[0].connect()?.metadata(&[TOPIC])?.topics[0].topic_id.as_u128());
    backed_up(&first.client())?;
    drop(first);
    let each = objects / i64::from(PARTITIONS);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(add_objects(&url, topic, each))?;

    let cluster = start(&[format!("--restore-from={url}")])?;
    let client = cluster.client();
    for index in 0..PARTITIONS {
        client.append(TOPIC, index, Batch::of(["after"]))?;
    }
    backed_up(&client)?;
    for index in 0..PARTITIONS / 10 {
        ensure!(client.values(TOPIC, index)?.len() as i64 == each + 1, "records are missing");
    }
    std::thread::sleep(Duration::from_secs(45));
    Ok(memory_bytes(cluster[0].process()?.id())?.1 as f64 / f64::from(1 << 20))
}

async fn add_objects(url: &str, topic: TopicId, each: i64) -> Result<()> {
    let bucket = ObjectStores::new(&BrokerSettings::default().remote).open(url, BucketRole::Remote);
    let (host, bucket) =
        (os::host(Handle::current(), Handle::current()), bucket.map_err(anyhow::Error::msg)?);
    let repository = Repository::new(host, url.into(), bucket, Pace::default());
    let mut catalog =
        repository.catalog(repository.newest().await?.context("there is no backup")?, None).await?;
    let now = Timestamp(batch::now_ms());
    for id in (0..PARTITIONS).map(|index| PartitionId { topic, index }) {
        let (mut writer, mut extents) =
            (Writer::new(repository.clone(), catalog.header.era, usize::MAX), Vec::new());
        for offset in 0..each {
            let stored = Batch::of(["record"]).patched(0, &offset.to_be_bytes()).patched(12, &[0; 4]);
            let piece =
                Piece { chunk: Chunk::new(stored.0.into(), Vec::new())?, records: 1, appended: (now, now) };
            extents.push(writer.add_piece(id, &piece, Kind::Own).await);
        }
        let begin = Edit::Put(Box::new(Archive::at(id, Offset(0), None)));
        let mut edits = [begin, Edit::Append { extents, epochs: vec![(LeaderEpoch(0), Offset(0))] }];
        ensure!(
            writer.finish().await.complete(&mut edits) && catalog.edit(id, &edits),
            "cannot write the objects"
        );
    }
    let mut point = catalog.next(now);
    catalog.finish(&mut point, Some(SnapshotKind::Plain));
    ensure!(repository.create(&point).await?);
    Ok(())
}
