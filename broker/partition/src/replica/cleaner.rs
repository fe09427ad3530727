//! The broker's one task that compacts logs. Every replica compacts its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_log::{Compaction, CompactionLimits, Progress};
use tokio::time::timeout;

use super::manager::{Phase, ReplicaManager};
use super::{Inner, Replica, Role};

const LEAST_BACKOFF: Duration = Duration::from_millis(50);

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    while *manager.phase.borrow() < Phase::HandingOver {
        let backoff = manager.metadata().settings.cleaner_backoff;
        let changed =
            when(&manager.updates, |metadata| (metadata.settings.cleaner_backoff != backoff).then_some(()));
        timeout(backoff.max(LEAST_BACKOFF), changed).await.ok();

        let compacted = manager.metadata().compacted_replicas().cloned().collect::<Vec<_>>();
        for replica in compacted {
            let Ok(_rewriting) = replica.rewriting.try_lock() else { continue };
            // A pass that ran out of memory for keys is followed by another.
            while let Some(job) = replica.begin_compaction() {
                let end = replica.with_log(|log| log.end());
                match replica.compact(job).await {
                    // Otherwise a busy log could keep the others waiting.
                    Ok(()) if replica.with_log(|log| log.end()) == end => continue,
                    Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                        tracing::warn!(partition = replica.name, %error, "cannot compact the log");
                        replica.suspect_cause_of(&error);
                    }
                    _ => {}
                }
                break;
            }
        }
    }
}

impl Replica {
    fn begin_compaction(&self) -> Option<Compaction> {
        let mut inner = self.lock_unless_busy().filter(|inner| inner.is_sound())?;
        let followed_until = match &inner.role {
            Role::Leader(leading) => leading.links.iter().map(|link| link.next).min(),
            Role::Follower(_) | Role::Idle => None,
            Role::Closed => return None,
        };
        let (until, deletes_until) = self.compactable(&inner);
        let limits = CompactionLimits {
            key_bytes: self.context.env.live_settings.load().cleaner_key_bytes,
            room_bytes: self.context.disk.room_for_compaction(),
            followed_until: followed_until.map_or(deletes_until, |until| until.min(deletes_until)),
            until,
        };
        inner.log.begin_compaction(self.context.env.now(), limits)
    }

    async fn compact(self: &Arc<Self>, mut job: Compaction) -> io::Result<()> {
        let env = &self.context.env;
        let outcome = loop {
            let stepped;
            (stepped, job) = env.host.blocking(move || (job.step(), job)).await;
            let exclusive = self.exclusive.lock().await;
            let this = self.clone();
            let advanced;
            (advanced, job) =
                env.host.blocking(move || (this.advance_compaction(&mut job, stepped), job)).await;
            drop(exclusive);
            match advanced {
                Ok(Progress::Working) => {}
                Ok(Progress::Swapped) => self.maintain(env.now()).await,
                Ok(Progress::Done) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        // It may have a half-written segment to delete.
        env.host.blocking(move || drop(job)).await;
        outcome
    }

    fn advance_compaction(&self, job: &mut Compaction, stepped: io::Result<()>) -> io::Result<Progress> {
        match &mut *self.inner.lock() {
            Inner { role: Role::Closed, .. } => Err(io::ErrorKind::Interrupted.into()),
            Inner { unfit: Some(_), .. } => Err(io::ErrorKind::Interrupted.into()),
            Inner { log, role, .. } => {
                // Their reads of a segment that is replaced come to nothing.
                role.wake_readers();
                stepped.and_then(|()| log.advance_compaction(job, self.context.env.now()))
            }
        }
    }
}
