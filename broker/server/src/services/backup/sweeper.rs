//! Deleting from the bucket, in the background, what only expired points needed.

use std::sync::Arc;

use tailrace_partition::{Ownership, Work};
use tailrace_remote::{Catalog, Result, sweep};
use tokio::time::sleep;

use super::lead::Lead;
use super::{BackupService, LAST_RETRY};

impl Lead {
    pub(super) async fn sweep_old_points(&self) {
        let remote = self.service.remote();
        loop {
            let swept = self.notes.lock().swept;
            // A step goes on from what a point has noted.
            let is_due = |it: &Arc<Catalog>| (swept..it.header.horizon.number).contains(&it.header.swept);
            let Some(catalog) =
                remote.catalog().filter(is_due).filter(|_| remote.ownership() == Ownership::Ours)
            else {
                self.sweep.notified().await;
                continue;
            };
            let fence = Owner(self.service.clone());
            let own = self.own.clone();
            let step = async move { sweep::step(&own, &catalog, &fence).await };
            let reached = self.service.broker.env.host.remote(step).await;
            remote.note_outcome(Work::Sweep, &reached);
            match reached {
                Ok(reached) => self.notes.lock().swept = reached,
                Err(_) => sleep(LAST_RETRY.max(self.service.settings().backup_interval)).await,
            }
        }
    }
}

struct Owner(Arc<BackupService>);

impl sweep::Fence for Owner {
    async fn holds(&self) -> Result<bool> {
        let remote = self.0.remote();
        let (Some(own), Some(catalog), Ownership::Ours) = (&remote.own, remote.catalog(), remote.ownership())
        else {
            return Ok(false);
        };
        // The point that takes a bucket over follows the last of its old owner, and is never deleted.
        let mut number = catalog.header.at.number;
        loop {
            number += 1;
            match own.point(number).await {
                Err(error) if error.is_missing() => return Ok(true),
                Ok(point) if point.header.owner == self.0.broker.cluster => {}
                other => return other.map(|_| false),
            }
        }
    }
}
