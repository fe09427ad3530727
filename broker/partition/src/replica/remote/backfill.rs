//! Copying the remote prefix of a topic that is not tiered to the disk, in the background. Each replica copies its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tailrace_log::Log;
use tailrace_metadata::restore::Source;
use tailrace_remote::{Access, Error, PIECE_BYTES};
use tokio::time::sleep;

use crate::remote_storage::Work;
use crate::replica::{Inner, Phase, Replica, ReplicaManager};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Little is lost to a restart, and the other partitions get their turn.
const MAX_SEGMENT_BYTES: u64 = 128 << 20;

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let (env, mut is_idle) = (&manager.env, true);
    while *manager.phase.borrow() < Phase::HandingOver {
        if is_idle {
            sleep(LOOK_EVERY).await;
        }
        let metadata = manager.metadata();
        if env.remote.own.is_none() && metadata.image.origins().is_empty() {
            continue;
        }
        let has_prefix =
            |it: &&Arc<Replica>| it.lock_unless_busy().is_some_and(|it| it.log.remote_prefix().is_some());
        let with_prefix = Vec::from_iter(metadata.replicas().filter(has_prefix).cloned());
        if with_prefix.iter().any(|replica| replica.needs_source()) {
            env.remote.note_outcome(Work::Seed, &env.remote.read_source(&metadata.image).await);
        } else if !metadata.replicas().any(|replica| replica.is_being_restored()) {
            env.remote.forget_source();
        }
        drop(metadata);
        let due = with_prefix
            .into_iter()
            .filter(|replica| !replica.internal && replica.bytes_to_backfill().is_some());
        let copy = |replica: Arc<Replica>| async move {
            let outcome = replica.backfill_segment().await;
            outcome.inspect_err(|error| replica.note_remote::<()>(Work::Backfill, &Err(error.clone())))
        };
        let at_once = (env.remote.transfer_bytes / (4 * PIECE_BYTES)).max(1);
        let outcomes: Vec<_> =
            stream::iter(Vec::from_iter(due)).map(copy).buffer_unordered(at_once).collect().await;
        if outcomes.iter().all(Result::is_ok) {
            env.remote.note_outcome(Work::Backfill, &Ok::<_, Error>(()));
        }
        is_idle = !outcomes.contains(&Ok(true));
    }
}

impl Replica {
    /// Whether it reads from the backup that the cluster is a copy of.
    pub fn needs_source(&self) -> bool {
        let own_has_all = |log: &Log| self.own_reader(log).is_some_and(|(_, it)| it >= log.readable_start());
        self.source() == Some(Source::Other) && !self.with_log(own_has_all)
    }

    /// `None` if it has nothing to copy to its disk. It is 0 while the size is not known.
    pub fn bytes_to_backfill(&self) -> Option<u64> {
        let inner = self.inner.lock();
        self.backfills(&inner).then(|| self.remote_bytes(&inner.log))
    }

    fn backfills(&self, inner: &Inner) -> bool {
        // Without its bucket, a tiered topic's prefix can only be a copy's.
        let stays_remote =
            self.tiering(inner).is_some() || (inner.settings.tiering.is_some() && inner.log.was_tiered());
        inner.is_in_use() && inner.log.remote_prefix().is_some() && !stays_remote
    }

    /// Returns whether it has added one.
    pub(super) async fn backfill_segment(self: &Arc<Self>) -> Result<bool, Error> {
        let _rewriting = self.rewriting.lock().await;
        let (offsets, prefix, mut job, limit) = {
            let inner = self.inner.lock();
            let Some(offsets) = inner.log.remote_prefix().filter(|_| self.backfills(&inner)) else {
                return Ok(false);
            };
            (offsets, self.prefix(&inner.log), inner.log.begin_backfill(), inner.settings.segment_bytes)
        };
        if self.context.disk.is_short() {
            return Err(Error::Unavailable("the disk is nearly full; enlarge it, or tier the topic".into()));
        }
        let (reader, _) = self.reader_for(&prefix, offsets.end + -1, Access::Waiting).await?;
        let (mut from, mut bytes) = (offsets.end, 0);
        for extent in
            reader.archive.extents.iter().rev().filter(|it| it.base < offsets.end && it.end > offsets.start)
        {
            if bytes > 0 && bytes + extent.bytes > limit.min(MAX_SEGMENT_BYTES) {
                break;
            }
            (from, bytes) = (extent.base.max(offsets.start), bytes + extent.bytes);
        }
        let (this, horizon) = (self.clone(), reader.archive.cleaner.tombstone_horizon);
        let copy = async move {
            let host = &this.context.env.host;
            let mut chunks = std::pin::pin!(reader.chunks(from..offsets.end));
            while let Some((extent, chunk)) = chunks.try_next().await? {
                let pushed;
                (pushed, job) = host
                    .blocking(move || {
                        (
                            chunk.clipped(from..offsets.end).and_then(|it| job.push(&it, extent.last_append)),
                            job,
                        )
                    })
                    .await;
                pushed.map_err(unwritten)?;
            }
            let (synced, job) = host.blocking(move || (job.sync(), job)).await;
            synced.map(|()| job).map_err(unwritten)
        };
        let job = self.context.env.host.remote(copy).await?;
        let (this, exclusive) = (self.clone(), self.exclusive.lock().await);
        let finish = move || match &mut *this.inner.lock() {
            inner if inner.is_in_use() => inner.log.finish_backfill(&job, horizon),
            _ => Err(io::ErrorKind::Interrupted.into()),
        };
        let finished = self.context.env.host.blocking(finish).await;
        drop(exclusive);
        self.maintain(self.context.env.now()).await;
        match finished {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            finished => finished.map(|()| true).map_err(unwritten),
        }
    }
}

fn unwritten(error: io::Error) -> Error {
    Error::Unavailable(error.to_string())
}
