//! What a leader does for producers and coordinators.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use kafka_protocol::ResponseError;
use tailrace_log::AppendError;
use tailrace_log::batch::CheckedBatch;
use tailrace_types::{LeaderEpoch, Offset, Timestamp};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::producer_admission::ProducerStatus;
use super::txn_verification::VerificationGuard;
use super::{Inner, Replica, Role};
use crate::error::ApiError;

/// Writers that one partition keeps waiting. Connections have a smaller limit of their own; this
/// one is reached only by writers that gave up while a follower could be neither heard nor removed.
const MAX_WAITERS: usize = 100_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Acks {
    Leader,
    #[default]
    All,
}

/// What a write depends on.
#[derive(Clone, Copy, Default)]
pub struct AppendOptions {
    pub acks: Acks,
    /// Append only as the leader of this epoch.
    pub epoch: Option<LeaderEpoch>,
    pub verification: Option<VerificationGuard>,
    pub status: ProducerStatus,
}

pub struct AppendInfo {
    pub base: Offset,
    pub end: Offset,
    pub append_time: Option<Timestamp>,
    pub log_start: Offset,
    /// The log had it already.
    pub duplicate: bool,
    /// The write counts only if this succeeds. `None` if there is nothing to wait for.
    pub commit: Option<Commit>,
}

/// Succeeds only if the watermark passes the write under the leader epoch that took it.
pub struct Commit(oneshot::Receiver<Result<(), ResponseError>>);

impl Future for Commit {
    type Output = Result<(), ResponseError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|sent| sent.unwrap_or(Err(ResponseError::NotLeaderOrFollower)))
    }
}

impl Replica {
    /// Appends as the leader. During a hand-over nothing is appended, `end` equals `base`, and the commit
    /// fails when the hand-over is over.
    pub fn append(
        self: &Arc<Self>,
        batch: &CheckedBatch,
        AppendOptions { acks, epoch, verification, status }: AppendOptions,
        now: Timestamp,
    ) -> Result<AppendInfo, ApiError> {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let leading = inner
            .role
            .leading(epoch, inner.state.leader_epoch)
            .map_err(|_| ResponseError::NotLeaderOrFollower)?;
        let (log_start, isr) = (inner.log.start(), inner.state.isr.len());
        if leading.waiters.len() + leading.held.len() >= MAX_WAITERS
            || (inner.state.has_successor() && self.context.is_isolated())
        {
            return Err(ResponseError::NotLeaderOrFollower.into());
        }
        if leading.rules.is_handing_over() || self.context.is_stopping() {
            let (waiter, commit) = oneshot::channel();
            leading.held.push(waiter);
            let end = inner.log.end();
            return Ok(AppendInfo {
                base: end,
                end,
                append_time: None,
                log_start,
                duplicate: false,
                commit: Some(Commit(commit)),
            });
        }
        if acks == Acks::All && !inner.state.has_min_isr() {
            let message =
                format!("{} has {isr} in-sync replicas, and needs {}", self.name, inner.state.min_isr);
            return Err(ApiError { error: ResponseError::NotEnoughReplicas, message });
        }
        // Without its marker, a transaction would keep consumers from all that follows it.
        let is_ours = self.internal || batch.is_marker();
        if !is_ours && !self.context.disk.admits_producer(batch.size()) {
            let id = self.context.env.id;
            let message = format!("the disk of broker {id} is nearly full; enlarge it, or shorten retention");
            return Err(ApiError { error: ResponseError::KafkaStorageError, message });
        }
        if !is_ours && inner.remote.is_overdue && self.context.disk.is_short() {
            let id = self.context.env.id;
            let message = format!(
                "the disk of broker {id} is nearly full, and the topic's records cannot go to the bucket; see `tailrace backup status`"
            );
            return Err(ApiError { error: ResponseError::KafkaStorageError, message });
        }
        let sender = batch.sender().filter(|sender| !is_ours && !sender.producer.is_brokers());
        let doubt = |inner: &Inner, refused| match sender {
            Some(sender) => self.doubt_gap(inner, sender, status, refused),
            None => refused,
        };
        if let Some(sender) = batch.sender().filter(|sender| sender.transactional) {
            let verification = verification.filter(|it| it.epoch == inner.state.leader_epoch);
            super::txn_verification::check(&inner.log, sender, verification)
                .map_err(|refused| doubt(inner, refused))?;
        }
        if let Some(sender) = sender.filter(|sender| inner.log.producer(sender.producer).is_none()) {
            self.admit(inner, sender, status)?;
        }
        let appended = inner.log.append(batch, inner.state.leader_epoch, now);
        let appended = appended.map_err(|error| doubt(inner, self.refuse(&error)))?;
        if !appended.duplicate {
            if !is_ours {
                inner.uncounted.produced_records += batch.record_count() as u64;
                inner.uncounted.produced_bytes += batch.size() as u64;
            }
            if let Role::Leader(leading) = &mut inner.role {
                leading.rules.appended(appended.end, Instant::now().into_std());
                leading.links.iter_mut().for_each(|link| link.wake(self.id));
            }
            self.settle(inner);
        }
        // A duplicate waits too: its original may not be committed yet.
        let commit = if acks == Acks::All { inner.wait_for(appended.end) } else { None };
        Ok(AppendInfo {
            base: appended.base,
            end: appended.end,
            append_time: appended.append_time,
            log_start,
            duplicate: appended.duplicate,
            commit,
        })
    }

    fn refuse(&self, error: &AppendError) -> ApiError {
        if let AppendError::Io(error) = error {
            self.context.disk.note_write_error(&self.name, error);
        }
        ApiError::coded(error.kafka_code(), error)
    }

    /// Waits until everything below `end` is committed under this epoch; `None` if it already is.
    pub fn commit_of(&self, end: Offset, epoch: LeaderEpoch) -> Result<Option<Commit>, ResponseError> {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let leading = inner
            .role
            .leading(Some(epoch), inner.state.leader_epoch)
            .map_err(|_| ResponseError::NotLeaderOrFollower)?;
        if end > inner.log.high_watermark()
            && (!inner.state.has_min_isr() || leading.waiters.len() >= MAX_WAITERS)
        {
            return Err(ResponseError::NotEnoughReplicas);
        }
        Ok(inner.wait_for(end))
    }
}

impl Inner {
    fn wait_for(&mut self, end: Offset) -> Option<Commit> {
        if end <= self.log.high_watermark() {
            return None;
        }
        let (waiter, commit) = oneshot::channel();
        if let Role::Leader(leading) = &mut self.role {
            let at = leading.waiters.partition_point(|(other, _)| *other <= end);
            leading.waiters.insert(at, (end, waiter));
        }
        Some(Commit(commit))
    }
}
