//! Serving a consumer from the remote prefix.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::ResponseError::{self, KafkaStorageError};
use tailrace_log::{AbortSearch, Log, Slice, Wanted};
use tailrace_remote::{Access, Error};
use tokio::time::{Instant, timeout};

use super::Prefix;
use crate::remote_storage::Work;
use crate::replica::Replica;

const SHORT_WAIT: Duration = Duration::from_millis(250);
const LONG_WAIT: Duration = Duration::from_secs(10);
/// Consumers that ask again at once get the same error, and cost no request.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(1);
/// Of one partition. Others are woken with those, and try again.
const MAX_WAITING_READS: usize = 64;

/// How long a read waits for the bucket.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// With these two it may get nowhere, and then the partition's readers are woken once it can.
    None,
    Short,
    /// It ends with an error.
    Long,
}

pub struct RemoteRead {
    wanted: Wanted,
    prefix: Prefix,
    /// Those whose markers are on the disk, if the reader skips aborted records.
    aborts: Option<AbortSearch>,
}

type Found = Option<(Slice, AbortSearch)>;

impl Replica {
    pub(in crate::replica) fn plan_remote_read(
        &self,
        log: &Log,
        wanted: Wanted,
        aborts: Option<AbortSearch>,
    ) -> RemoteRead {
        RemoteRead { wanted, prefix: self.prefix(log), aborts }
    }

    pub(in crate::replica) async fn read_remote(
        self: &Arc<Self>,
        mut read: RemoteRead,
        patience: Patience,
    ) -> Result<Found, ResponseError> {
        let wait = match patience {
            Patience::None => return self.read_cached(read),
            Patience::Short => SHORT_WAIT,
            Patience::Long => LONG_WAIT,
        };
        match timeout(wait, self.attempt(&mut read, Access::Waiting)).await {
            Ok(found) => {
                self.note_remote(Work::Read, &found);
                found.map_err(|_| KafkaStorageError)
            }
            Err(_) if patience == Patience::Short => self.read_cached(read),
            Err(_) => Err(KafkaStorageError),
        }
    }

    /// What the cache lacks is fetched in the background.
    pub(in crate::replica) fn read_cached(
        self: &Arc<Self>,
        mut read: RemoteRead,
    ) -> Result<Found, ResponseError> {
        if let Some(Ok(found)) = self.attempt(&mut read, Access::Cached).now_or_never() {
            return Ok(found);
        }
        let (from, reads) = (read.wanted.from, &mut self.inner.lock().remote.reads);
        reads.retain(|_, failed| failed.is_none_or(|at| at.elapsed() < FAILURE_KEPT_FOR));
        match reads.get(&from) {
            Some(Some(_)) => return Err(KafkaStorageError),
            None if reads.len() < MAX_WAITING_READS => reads.insert(from, None),
            _ => return Ok(None),
        };
        let this = self.clone();
        self.context.env.spawn(async move {
            let outcome = this.warm(&read).await;
            this.note_remote(Work::Read, &outcome);
            let inner = &mut *this.inner.lock();
            match outcome {
                Ok(()) => inner.remote.reads.remove(&from),
                Err(_) => inner.remote.reads.insert(from, Some(Instant::now())),
            };
            inner.role.wake_readers();
        });
        Ok(None)
    }

    async fn warm(&self, RemoteRead { wanted, prefix, aborts }: &RemoteRead) -> Result<(), Error> {
        let (reader, _) = self.reader_for(prefix, wanted.from, Access::Waiting).await?;
        // It takes no batch, so the piece stays until its reader has come back.
        let nothing = Wanted { max_bytes: 0, at_least_one: false, ..*wanted };
        reader.read(nothing, prefix.end, aborts.is_some(), Access::Waiting).await.map(drop)
    }

    async fn attempt(&self, read: &mut RemoteRead, access: Access) -> Result<Found, Error> {
        let (reader, agreed) = self.reader_for(&read.prefix, read.wanted.from, access).await?;
        let wanted = Wanted { until: read.wanted.until.min(agreed), ..read.wanted };
        let found = reader.read(wanted, read.prefix.end, read.aborts.is_some(), access).await?;
        Ok(found.map(|(slice, known)| {
            (
                slice,
                read.aborts
                    .take()
                    .zip(known)
                    .map(|(local, known)| local.with_known(known))
                    .unwrap_or_default(),
            )
        }))
    }
}
