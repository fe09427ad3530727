//! What replicas do with a bucket.
//!
//! A log may have a *remote prefix*: records from its start on that only a bucket has. Tiering makes one by evicting
//! segments (`retention`), and a restore by starting a blank log at its end (`seed`). `read` serves it, and `backfill`
//! copies it to the disk unless the topic is tiered. A leader cuts its log for a backup point (`cut`), writes what is
//! new (`upload`), and keeps its archive short (`tidy`).

mod backfill;
mod cut;
mod faults;
mod read;
mod retention;
mod search;
mod seed;
mod tidy;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_log::Log;
use tailrace_metadata::restore::Source;
use tailrace_remote::{Access, Error, PIECE_BYTES, PieceLimits, Reader};
use tailrace_settings::TopicSettings;
use tailrace_settings::remote::URL;
use tailrace_types::{LeaderEpoch, Offset};
use tokio::time::Instant;

use super::{Replica, ReplicaManager};
use crate::remote_storage::{RemoteStorage, Work};

pub use cut::{Backlog, PartitionCut};
pub(super) use read::{Patience, RemoteRead};
pub use search::RemoteTimes;
pub use tidy::{Proposal, Tidying};
pub use upload::Uploaded;

/// A merged piece spans at most this share of the retention, or else one segment's time.
const PIECES_PER_RETENTION: i64 = 16;

#[derive(Default)]
pub(super) struct State {
    /// Segments of a tiered topic should have left the disk, and the bucket lacks them.
    pub is_overdue: bool,
    /// The records below this went on an order, so they are no hole in the backup.
    pub deleted_until: Offset,
    /// In this leader epoch, no bucket was found to have anything for the blank log.
    has_no_seed_in: Option<LeaderEpoch>,
    /// The reads that wait for the bucket, by their offsets, or when each failed.
    reads: BTreeMap<Offset, Option<Instant>>,
}

pub(super) fn spawn(manager: &Arc<ReplicaManager>) {
    manager.env.spawn(seed::run(manager.clone()));
    manager.env.spawn(retention::run(manager.clone()));
    manager.env.spawn(faults::run(manager.clone()));
    manager.env.spawn(backfill::run(manager.clone()));
}

/// How to get at a log's remote prefix, as far as can be told under the partition's lock.
#[derive(Clone)]
struct Prefix {
    /// Where the log's own records begin.
    end: Offset,
    /// With how far its archive agrees with the log.
    reader: Option<(Reader, Offset)>,
}

impl Replica {
    fn storage(&self) -> &RemoteStorage {
        &self.context.env.remote
    }

    fn source(&self) -> Option<Source> {
        Some(self.context.env.images.borrow().origin(self.id.topic)?.source)
    }

    /// With how far its archive holds what the log holds.
    fn own_reader(&self, log: &Log) -> Option<(Reader, Offset)> {
        let reader = self.storage().own_reader(self.id).filter(|it| !it.archive.is_left_out)?;
        let agreed = reader.archive.agrees_until(|epoch| log.end_of_epoch(epoch));
        Some((reader, agreed))
    }

    fn prefix(&self, log: &Log) -> Prefix {
        let (end, own) = (log.readable_start(), self.own_reader(log));
        let source = || {
            let reader = self.storage().source_reader(self.id)?;
            let end = reader.archive.end;
            Some((reader, end))
        };
        let reader = match own {
            Some((_, agreed)) if agreed >= end => own,
            // Until the cluster's own bucket has all of the prefix, the backup that it is a copy of serves.
            _ if self.source() == Some(Source::Other) => source().filter(|(_, agreed)| *agreed >= end),
            own => own,
        };
        Prefix { end, reader }
    }

    /// With `Waiting`, it reads a catalog that this broker lacks.
    async fn reader_for(
        &self,
        prefix: &Prefix,
        offset: Offset,
        access: Access,
    ) -> Result<(Reader, Offset), Error> {
        let serves = |(reader, agreed): &(Reader, Offset)| reader.archive.holds(offset) && offset < *agreed;
        if let Some(reader) = prefix.reader.clone().filter(serves) {
            return Ok(reader);
        } else if access == Access::Cached {
            return Err(Error::NotCached);
        }
        let (env, again) =
            (&self.context.env, || self.with_log(|log| self.prefix(log)).reader.filter(serves));
        let mut outcome = Ok(());
        if self.source() == Some(Source::Other) {
            outcome = env.remote.read_source(&env.image()).await;
        }
        if let Some(cluster) = env.cluster().filter(|_| again().is_none()) {
            outcome = outcome.and(env.remote.sync(cluster, None).await);
        }
        again().ok_or_else(|| {
            let (name, last) = (&self.name, prefix.end + -1);
            outcome.err().unwrap_or(Error::Refused(match &env.remote.own {
                Some(own) => format!(
                    "offsets {offset} to {last} of {name} are neither on the disk nor in the bucket {}",
                    own.url
                ),
                None => format!(
                    "offsets {offset} to {last} of {name} are only in a bucket, and the broker has no {URL}"
                ),
            }))
        })
    }

    /// Tells of a bad object once, and keeps it for the status and for a repair.
    fn note_remote<T>(&self, work: Work, outcome: &Result<T, Error>) {
        match outcome {
            Err(Error::Object(fault)) if self.storage().note_fault(self.id, fault) => {
                tracing::error!(partition = self.name, "{fault}")
            }
            Err(Error::Object(_)) => {}
            other => self
                .storage()
                .note_outcome(work, &other.as_ref().map_err(|why| format!("{}: {why}", self.name))),
        }
    }
}

fn piece_limits(settings: &TopicSettings) -> PieceLimits {
    let retention_ms = settings.retention_ms.filter(|_| settings.delete);
    PieceLimits {
        bytes: settings.segment_bytes.min(PIECE_BYTES as u64),
        span_ms: retention_ms.map_or(i64::MAX, |ms| settings.segment_ms.max(ms / PIECES_PER_RETENTION)),
    }
}
