//! Backups, restores and tiering. The bucket is a folder, except in `s3`.

mod bad_objects;
mod ownership;
mod restores;
mod s3;
mod tiering;
mod topics;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tailrace_rpc::admin::show_time;
use tailrace_tests::*;
use tempfile::TempDir;

pub const QUICK: &[&str] = &[
    "tailrace.backup.interval.ms=200",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "tailrace.timers.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
];

pub struct Bucket(TempDir);

impl Bucket {
    pub fn new() -> Result<Bucket> {
        Ok(Bucket(TempDir::with_prefix("bucket-")?))
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.0.path().display())
    }

    pub fn setting(&self) -> String {
        format!("--set=tailrace.remote.url={}", self.url())
    }

    pub fn source(&self) -> String {
        format!("--restore-from={}", self.url())
    }

    /// A new cluster that backs up to it.
    pub fn cluster(&self, size: usize, settings: &[&str]) -> Result<TestCluster> {
        started(plan("first", size, settings)?, &[self.setting()])
    }

    /// A cluster that is restored from its newest point, and takes it over.
    pub fn heir(&self, name: &str, size: usize) -> Result<TestCluster> {
        started(plan(name, size, &[])?, &[self.setting(), self.source()])
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.0.path().join(key)
    }

    /// Sorted.
    pub fn keys(&self) -> Vec<String> {
        fn walk(folder: &Path, all: &mut Vec<PathBuf>) {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_dir() { walk(&path, all) } else { all.push(path) }
            }
        }
        let mut paths = Vec::new();
        walk(self.0.path(), &mut paths);
        paths.sort();
        paths
            .iter()
            .filter_map(|path| Some(path.strip_prefix(self.0.path()).ok()?.to_str()?.into()))
            .collect()
    }

    /// The objects that hold these words.
    pub fn holding(&self, words: &str) -> Vec<String> {
        let holds = |bytes: Vec<u8>| bytes.windows(words.len()).any(|window| window == words.as_bytes());
        self.keys().into_iter().filter(|key| fs::read(self.path(key)).is_ok_and(holds)).collect()
    }
}

/// A test may have several, each with its own logs.
pub fn plan(name: &str, size: usize, settings: &[&str]) -> Result<TestCluster> {
    TestCluster::plan_named(name, size, &[QUICK, settings].concat())
}

pub fn started(mut cluster: TestCluster, flags: &[String]) -> Result<TestCluster> {
    cluster.add_flags(flags);
    cluster.start().map(|()| cluster)
}

pub fn status(client: &Client) -> Result<Value> {
    rows(client, "backup status")?.pop().context("there is no status")
}

pub fn wait_for_status(client: &Client, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::until(what, || {
        let status = status(client)?;
        ensure!(holds(&status), "the status is {status}");
        Ok(status)
    })
}

/// Waits until a point has every change, and returns that point's time.
pub fn backed_up(client: &Client) -> Result<String> {
    let status =
        wait_for_status(client, "the backup", |it| it["state"] == "current" && it["age_seconds"] == 0.0)?;
    Ok(show_time(status["newest_point_ms"].as_i64().context("there is no point")?))
}

pub fn wait_for_problem(client: &Client, words: &str) -> Result<Value> {
    wait_for_status(client, words, |it| it["problems"].to_string().contains(words))
}

/// Each batch closes a segment, which leaves the disks once the bucket has it.
pub fn tiered(topic: NewTopic) -> NewTopic {
    topic.config("remote.storage.enable", "true").config("local.retention.ms", "1").config("segment.ms", "1")
}

/// ListOffsets' specs for the first offset on the disk, the last in the bucket, and the first that it lacks.
pub const EARLIEST_LOCAL: i64 = -4;
pub const LATEST_TIERED: i64 = -5;
pub const EARLIEST_PENDING: i64 = -6;

pub fn offset_of(client: &Client, topic: &str, spec: i64) -> Result<i64> {
    use kafka_protocol::messages::ListOffsetsRequest;
    use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    let partitions = vec![new!(ListOffsetsPartition { timestamp: spec })];
    let topics = vec![new!(ListOffsetsTopic { name: topic_name(topic), partitions: partitions })];
    let request = new!(ListOffsetsRequest { replica_id: (-1).into(), topics: topics, timeout_ms: 30_000 });
    let answer = client.leader(topic, 0)?.call(11, &request)?.topics.remove(0).partitions.remove(0);
    check(answer.error_code).map(|()| answer.offset)
}

/// Waits until the leader's disk has none of the first partition's records below `offset`.
pub fn wait_until_tiered(client: &Client, topic: &str, offset: i64) -> Result<()> {
    wait::until("records to leave the disk", || {
        let local = offset_of(client, topic, EARLIEST_LOCAL)?;
        ensure!(local >= offset, "it has those from {local} on");
        Ok(())
    })
}

pub fn append_each(client: &Client, topic: &str, values: &[&str]) -> Result<()> {
    values.iter().try_for_each(|value| client.append(topic, 0, Batch::of([value])).map(drop))
}

/// What a `read_committed` consumer gets, with the offsets.
pub fn committed(client: &Client, topic: &str) -> Result<Vec<String>> {
    let entries = wait::until("a read", || client.committed(topic, 0))?;
    Ok(entries.into_iter().map(|it| format!("{}:{}", it.offset, it.value.unwrap_or_default())).collect())
}
