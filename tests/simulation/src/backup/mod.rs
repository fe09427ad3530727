//! Backups, tiering and restores in a seed's run: its [`Plan`], and the checks once the faults have ended.

mod fencing;
mod judge;
mod restore;

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tailrace_rig::messages;
use tailrace_rpc::admin::{BackupState, VerifyBackup};
use tailrace_settings::remote;

pub use judge::{Past, check_copies};
pub use restore::{Disaster, restore};
#[cfg(test)]
pub use {fencing::FENCED, judge::COPIES, restore::RESTORES};

use crate::bucket::FAILURE;
use crate::clients::{self, BRIEF, CHORES, FLUSHED, JOBS, LEDGER, NOTES, PLAIN, TABLE, TARGET};
use crate::world::World;

pub const URL: &str = "s3://backups/first";
const TIERABLE: [&str; 10] =
    [PLAIN, FLUSHED, BRIEF, LEDGER, TABLE, TARGET, JOBS.topic, CHORES.topic, NOTES.topic, messages::TOPIC];
/// Longer than a take-over needs, so that the old cluster does not sweep its point away.
const SHORT_RETENTION_MS: i64 = 7000;
/// More than two intervals, and than any background task's period.
const REST: Duration = Duration::from_millis(2500);
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug)]
pub struct Plan {
    interval_ms: u64,
    retention_ms: i64,
    /// Of a hundred requests.
    pub mishaps: u8,
    pub tiered: Vec<&'static str>,
}

impl Plan {
    pub fn draw(rng: &mut Rng, sweeps: bool) -> Plan {
        let has_tiering = rng.u8(..4) > 0;
        Plan {
            interval_ms: [300, 600, 1000][rng.usize(..3)],
            retention_ms: if sweeps { SHORT_RETENTION_MS } else { 3_600_000 },
            mishaps: [0, 2, 6][rng.usize(..3)],
            tiered: TIERABLE.into_iter().filter(|_| has_tiering && rng.bool()).collect(),
        }
    }

    pub fn sweeps(&self) -> bool {
        self.retention_ms == SHORT_RETENTION_MS
    }

    pub fn settings(&self, url: &str) -> [(&'static str, String); 3] {
        [
            (remote::URL, url.into()),
            ("tailrace.backup.interval.ms", self.interval_ms.to_string()),
            ("tailrace.backup.retention.ms", self.retention_ms.to_string()),
        ]
    }
}

/// With no client at work, the backup must catch up, be sound, and then cost nothing.
pub fn check_settles(world: &mut World) -> Result<()> {
    world.store.lock().mishaps = 0;
    await_current(world)?;
    let mut last_request = (0, Duration::ZERO);
    let rests = world.run_until(PATIENCE, |world| {
        let requests = world.store.lock().requests;
        if requests != last_request.0 {
            last_request = (requests, world.sim.elapsed());
        }
        world.sim.elapsed() - last_request.1 > REST
    })?;
    ensure!(rests, "a cluster at rest keeps making requests to its bucket");
    let (objects, bad) = world.attempt("verifying the backup", PATIENCE, async |stage| {
        let (mut from, mut objects, mut bad) = (None, 0, Vec::new());
        loop {
            let part = stage.patient_client(PATIENCE).connect().await?.admin(VerifyBackup { from }).await?;
            (from, objects) = (part.next, objects + part.objects);
            bad.extend(part.bad_objects);
            if from.is_none() {
                return Ok((objects, bad));
            }
        }
    })?;
    ensure!(bad.is_empty() && objects > 0, "of the backup's {objects} objects, these are bad: {bad:?}");
    *world.stage.history.lock().counts.entry("bucket: objects verified").or_default() += objects;
    Ok(())
}

fn await_current(world: &mut World) -> Result<()> {
    world.attempt("the backup's catching up", PATIENCE, async |stage| {
        let report = clients::backup_status(stage).await?;
        // A request that failed is told of for two minutes, unless the same work succeeds meanwhile.
        let is_past = |problem: &String| problem.contains(FAILURE) && !problem.contains("point");
        let is_current = report.state == BackupState::Current && report.age_seconds == 0.0;
        let waiting = report.pending_records + report.waiting_partitions + report.bytes_to_copy;
        ensure!(
            is_current
                && waiting == 0
                && report.problems.iter().all(is_past)
                && report.bad_objects.is_empty(),
            "{report:?}"
        );
        Ok(())
    })
}
