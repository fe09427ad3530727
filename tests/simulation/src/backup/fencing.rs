//! The checks of who may write to a bucket that two clusters know.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_rig::{Acks, Batch, NewTopic, produce_request};
use tailrace_rpc::admin::BackupState;

use super::{PATIENCE, URL};
use crate::bucket::Store;
use crate::clients::{self, Place, Stage};
use crate::machine::wall_clock_ms;
use crate::world::World;

pub const FENCED: &str = "restores: old clusters that were fenced";
const AFTERMATH: Place = Place { topic: "aftermath", index: 0 };
/// For the controller to tell the other brokers.
const HEARING: Duration = Duration::from_millis(500);
const WATCHED: Duration = Duration::from_secs(3);

/// Gives the old cluster something to back up, for ever.
pub async fn keep_writing(stage: Arc<Stage>) {
    clients::create(&stage, [NewTopic::new(AFTERMATH.topic, 1).replicas(3)]).await;
    let write = async || -> Result<()> {
        let mut leader = stage.leader(AFTERMATH, &mut 0).await?;
        loop {
            let batch = Batch::timed([(wall_clock_ms(), "more")]);
            let reply = leader.call(12, &produce_request(AFTERMATH.topic, 0, Acks::All, &batch)).await?;
            tailrace_rig::check(reply.responses[0].partition_responses[0].error_code)?;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    stage.insist(write).await
}

pub fn check_old_cluster_is_fenced(old: &mut World) -> Result<()> {
    old.attempt("the old cluster's noticing the take-over", PATIENCE, async |stage| {
        let report = clients::backup_status(stage).await?;
        ensure!(report.state == BackupState::Refused, "{report:?}");
        Ok(())
    })?;
    old.run_until(HEARING, |_| false)?;
    let noticed_ms = old.now_ms();
    // One that starts anew knows only what the bucket tells it.
    let id = old.rng.usize(..old.machines.len());
    old.kill(id, Duration::ZERO);
    old.run_until(WATCHED, |_| false)?;

    let store = old.store.lock();
    let (taken, taken_ms) = take_over(&store).context("the bucket was never taken over")?;
    for write in store.writes.iter().filter(|write| !write.by_restored) {
        ensure!(
            write.asked_ms < noticed_ms,
            "the old cluster touched {} after it had noticed the take-over",
            write.key
        );
        // A try from before may land late, on the key of a point that has since been swept.
        let is_new = |(number, _)| number > taken || write.asked_ms > taken_ms;
        ensure!(
            !write.created.is_some_and(is_new),
            "the old cluster created {} after the take-over",
            write.key
        );
    }
    old.stage.history.lock().count(FENCED);
    Ok(())
}

/// The restored cluster's first point in the old one's bucket, and when it was created.
pub fn take_over(store: &Store) -> Option<(u64, i64)> {
    store.writes.iter().filter(|it| it.by_restored && it.url == URL).filter_map(|it| it.created).min()
}

pub fn check_copy_only_read(store: &Store) -> Result<()> {
    let touched = store.writes.iter().find(|it| it.by_restored && it.url == URL).map(|write| &write.key);
    ensure!(touched.is_none(), "a copy touched {touched:?} in the bucket that it was restored from");
    Ok(())
}
