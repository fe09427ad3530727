//! Syncing a log when its topic asks for it, and at shutdown. Concurrent writes share one sync.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tailrace_log::{SyncError, SyncJob};
use tailrace_types::Offset;
use tokio::time::Instant;

use super::{Inner, Replica, Role};

/// After a sync that could not even start, such as for want of file descriptors.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl Inner {
    fn sync_is_due(&self) -> bool {
        let is_old = |ms: i64| self.last_sync.elapsed().as_millis() >= ms.max(0) as u128;
        let unsynced = self.log.end() - self.log.synced_end();
        unsynced > 0
            && !matches!(self.role, Role::Closed)
            && !self.log.has_failed()
            && self.is_sound()
            && (self.settings.flush_messages.is_some_and(|limit| unsynced >= limit)
                || self.settings.flush_ms.is_some_and(is_old))
    }
}

impl Replica {
    pub(super) fn sync_if_due(self: &Arc<Self>, inner: &mut Inner) {
        if !inner.syncing && inner.sync_is_due() {
            inner.syncing = true;
            self.context.env.spawn(self.clone().sync_while_due());
        }
    }

    async fn sync_while_due(self: Arc<Self>) {
        loop {
            let job = {
                let mut inner = self.inner.lock();
                let job = if inner.sync_is_due() { inner.log.begin_sync() } else { None };
                (inner.syncing, inner.last_sync) = (job.is_some(), Instant::now());
                job
            };
            let Some(job) = job else { return };
            if !self.run_sync(job).await {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Returns whether it succeeded. A log whose sync has failed refuses to begin another.
    pub(super) async fn run_sync(self: &Arc<Self>, job: SyncJob) -> bool {
        let began = Instant::now();
        let done = self.context.env.host.blocking(|| job.run()).await;
        self.context.env.metrics.synced(began.elapsed());
        let mut inner = self.inner.lock();
        let result = inner.log.finish_sync(done);
        self.after_sync(&mut inner, result)
    }

    /// A sync may be all that a writer, or an acknowledgement, was waiting for.
    pub(super) fn after_sync(self: &Arc<Self>, inner: &mut Inner, result: Result<(), SyncError>) -> bool {
        self.settle(inner);
        self.speak_soon(inner);
        result.map_err(|error| self.report_sync_error(error)).is_ok()
    }

    /// After a failed sync nobody knows what is on the disk, so the broker stops as if it had crashed.
    pub(super) fn report_sync_error(&self, error: SyncError) {
        match error {
            SyncError::Failed(_) => self.context.env.fail(format!("partition {}: {error}", self.name)),
            SyncError::Deferred(error) => self.context.disk.note_write_error(&self.name, &error),
        }
    }

    pub(super) fn report_storage_error(&self, inner: &Inner, error: &io::Error) {
        self.suspect_cause_of(error);
        match inner.log.has_failed() {
            true => self.context.env.fail(format!("partition {}: {error}", self.name)),
            false => self.context.disk.note_write_error(&self.name, error),
        }
    }

    /// Retires the replica and makes its log durable. Returns where the log ends.
    pub async fn close(self: Arc<Self>) -> io::Result<Offset> {
        self.retire();
        let _exclusive = self.exclusive.lock().await;
        let this = self.clone();
        let job = move || {
            let log = &mut this.inner.lock().log;
            match log.close() {
                // Only the checkpoint is missing, so the next start merely has more to check.
                Err(SyncError::Deferred(_)) if log.synced_end() == log.end() => Ok(log.end()),
                // The next start sees that the log does not reach this end.
                Err(SyncError::Deferred(error)) if error.kind() == io::ErrorKind::NotFound => Ok(log.end()),
                closed => closed.map(|()| log.end()).map_err(io::Error::from),
            }
        };
        self.context.env.host.blocking(job).await
    }
}
