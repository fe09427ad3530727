//! Moving a log's start, by retention and on request.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_types::{LeaderEpoch, Offset, Timestamp};
use tokio::time::{Instant, sleep};

use super::{Inner, Replica, Role};

const POLL: Duration = Duration::from_millis(10);

impl Replica {
    /// Where retention would have a leader's log start.
    pub fn due_start(&self, now: Timestamp) -> Option<(LeaderEpoch, Offset)> {
        let inner = self.lock_unless_busy()?;
        matches!(inner.role, Role::Leader(_))
            .then(|| (inner.state.leader_epoch, self.start_by_retention(&inner, now)))
    }

    /// Applies retention, but no further than `start`.
    pub fn expire_to(&self, start: Offset, now: Timestamp) {
        let inner = &mut *self.inner.lock();
        let start = start.min(self.start_by_retention(inner, now));
        let Inner { role: Role::Leader(leading), log, .. } = inner else { return };
        if start > log.start() {
            log.advance_start(start);
            leading.links.iter_mut().for_each(|link| link.tell_later(self.id));
            leading.readers.wake();
        }
    }

    /// Whether the log may start at `offset`. `None` stands for the end of what is committed.
    pub fn check_start(&self, offset: Option<Offset>) -> Result<Offset, ResponseError> {
        let Inner { log, role, state, .. } = &mut *self.inner.lock();
        let leading = role.leading(None, state.leader_epoch)?;
        match offset.unwrap_or(log.high_watermark()) {
            offset if offset <= log.high_watermark() => Ok(offset),
            // A new leader's watermark may be behind what the client has read.
            _ if !leading.rules.watermark_is_current() => Err(ResponseError::LeaderNotAvailable),
            _ => Err(ResponseError::OffsetOutOfRange),
        }
    }

    /// Drops the committed records before `offset`.
    pub fn delete_records(&self, offset: Offset) -> Result<Offset, ResponseError> {
        let mut guard = self.inner.lock();
        let Inner { log, role, state, remote, .. } = &mut *guard;
        let leading = role.leading(None, state.leader_epoch)?;
        log.advance_start(offset);
        remote.deleted_until = log.start();
        leading.links.iter_mut().for_each(|link| link.wake(self.id));
        leading.readers.wake();
        Ok(log.start())
    }

    /// Waits until the start is on the disk of every in-sync replica, which takes a round of maintenance.
    pub async fn until_deleted(
        self: &Arc<Self>,
        start: Offset,
        deadline: Instant,
    ) -> Result<(), ResponseError> {
        self.maintain(self.context.env.now()).await;
        while !self.all_start_at(start)? {
            if Instant::now() >= deadline {
                return Err(ResponseError::RequestTimedOut);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn all_start_at(&self, start: Offset) -> Result<bool, ResponseError> {
        let mut guard = self.inner.lock();
        let Inner { log, role, state, .. } = &mut *guard;
        let links = &role.leading(None, state.leader_epoch)?.links;
        let trimmed =
            links.iter().filter(|link| state.isr.contains(&link.follower()) && link.log_start >= start);
        Ok(log.stored_start() >= start && trimmed.count() + 1 >= state.isr.len())
    }
}
