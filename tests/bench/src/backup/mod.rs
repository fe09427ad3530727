//! What backups cost and how much they can lose, and how fast a cluster reads and comes back from a bucket.
//!
//! The store is SeaweedFS on the same machine, so its work competes with the brokers'.

mod cost;
mod large;
mod objects;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use tailrace_rig::s3::S3;
use tailrace_rig::{Client, Cluster, wait};
use tailrace_tests::tailrace_quietly;

use crate::measure::LONG_WAIT;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    Loss,
    Cost,
    Requests,
    /// Replacing a broker, reading and restoring, with 10 GB. It needs 45 GB of disk
    Large,
    Memory,
}

/// Lays out a cluster of some name and size.
type Plan<'a> = &'a dyn Fn(&str, usize) -> Result<Cluster>;

struct Stage<'a> {
    plan: Plan<'a>,
    store: S3,
    rounds: usize,
}

pub fn run(plan: Plan, logs: &Path, parts: &[Part], rounds: usize) -> Result<()> {
    println!("\n| Figure | Median, least and most |\n|---|---|");
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        let stage = Stage { plan, store: S3::start(logs)?, rounds };
        match part {
            Part::Loss => cost::loss(&stage),
            Part::Cost => cost::cpu_and_latency(&stage),
            Part::Requests => cost::requests(&stage),
            Part::Large => large::run(&stage),
            Part::Memory => objects::memory(&stage),
        }?;
    }
    Ok(())
}

impl Stage<'_> {
    /// Three brokers that can reach the store, and have yet to start.
    fn cluster(&self, name: &str, flags: &[String]) -> Result<Cluster> {
        let mut cluster = (self.plan)(name, 3)?;
        cluster.use_s3(&self.store);
        cluster.add_flags(flags);
        Ok(cluster)
    }

    fn backing_up(&self, prefix: &str) -> Result<Cluster> {
        let mut cluster =
            self.cluster(prefix, &[format!("--set=tailrace.remote.url={}", self.store.url(prefix))])?;
        cluster.start().map(|()| cluster)
    }

    fn source(&self, prefix: &str) -> String {
        format!("--restore-from={}", self.store.url(prefix))
    }
}

/// Waits until a point has every change, and returns the status.
fn backed_up(client: &Client) -> Result<Value> {
    wait::within(LONG_WAIT, "the backup", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let ran = tailrace_quietly(&format!("backup status -o json -b {}", client.bootstrap()), b"")?;
        let status: Value = serde_json::from_str(&ran.stdout).context(ran.stderr)?;
        ensure!(status["state"] == "current" && status["age_seconds"] == 0.0, "{status}");
        Ok(status)
    })
}
