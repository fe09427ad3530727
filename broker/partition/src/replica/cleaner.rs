//! The broker's one task that compacts logs. Every replica compacts its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tailrace_log::{Compaction, CompactionLimits, Progress};
use tailrace_types::Offset;
use tokio::time::timeout;

use super::{Inner, Replica, Role};
use crate::broker::{Broker, Phase};
use crate::waits::when;

const LEAST_BACKOFF: Duration = Duration::from_millis(50);

pub(super) async fn run(broker: Arc<Broker>) {
    while *broker.phase.borrow() < Phase::HandingOver {
        let backoff = broker.view().settings.cleaner_backoff;
        let changed = when(&broker.views, |view| (view.settings.cleaner_backoff != backoff).then_some(()));
        timeout(backoff.max(LEAST_BACKOFF), changed).await.ok();
        // 0.1.0 cannot open a compacted log.
        if broker.node.image().format() < 2 {
            continue;
        }
        let compacted = broker.view().compacted_replicas().cloned().collect::<Vec<_>>();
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
        let limits = CompactionLimits {
            key_bytes: self.shared.node.live_settings.load().cleaner_key_bytes,
            room_bytes: self.shared.disk.room_for_compaction(),
            followed_until: followed_until.unwrap_or(Offset(i64::MAX)),
        };
        inner.log.begin_compaction(self.shared.node.now(), limits)
    }

    async fn compact(self: &Arc<Self>, mut job: Compaction) -> io::Result<()> {
        let node = &self.shared.node;
        let outcome = loop {
            let stepped;
            (stepped, job) = node.host.blocking(move || (job.step(), job)).await;
            let exclusive = self.exclusive.lock().await;
            let this = self.clone();
            let advanced;
            (advanced, job) =
                node.host.blocking(move || (this.advance_compaction(&mut job, stepped), job)).await;
            drop(exclusive);
            match advanced {
                Ok(Progress::Working) => {}
                Ok(Progress::Swapped) => self.upkeep(node.now()).await,
                Ok(Progress::Done) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        // It may have a draft to delete.
        node.host.blocking(move || drop(job)).await;
        outcome
    }

    fn advance_compaction(&self, job: &mut Compaction, stepped: io::Result<()>) -> io::Result<Progress> {
        match &mut *self.inner.lock() {
            Inner { role: Role::Closed, .. } => Err(io::ErrorKind::Interrupted.into()),
            Inner { unfit: Some(_), .. } => Err(io::ErrorKind::Interrupted.into()),
            Inner { log, role, .. } => {
                // Their reads of a segment that is replaced come to nothing.
                role.wake_readers();
                stepped.and_then(|()| log.advance_compaction(job, self.shared.node.now()))
            }
        }
    }
}
