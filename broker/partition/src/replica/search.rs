//! Reading a leader's committed records one by one, for people who look for some.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_log::batch::{RecordView, for_each_committed};
use tailrace_log::{Aborted, Slice, Wanted};
use tailrace_types::Offset;

use super::remote::Patience;
use super::{Inner, Replica};

/// On busy cores a client's request would otherwise wait milliseconds, for a search's whole time slice.
const BYTES_PER_YIELD: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// Whole batches that are in the page cache.
pub struct Stretch {
    slice: Slice,
    aborted: Aborted,
}

/// How far a visit came, and the bytes of the batches that it read.
pub struct Visited {
    pub end: Offset,
    pub bytes: usize,
}

impl Stretch {
    pub fn bytes(&self) -> usize {
        self.slice.range.len
    }

    pub fn end(&self) -> Offset {
        self.slice.next
    }
}

impl Replica {
    pub fn bounds(&self) -> Result<Bounds, ResponseError> {
        let mut guard = self.inner.lock();
        let Inner { log, role, state, .. } = &mut *guard;
        if !role.leading(None, state.leader_epoch)?.rules.watermark_is_current() {
            return Err(ResponseError::OffsetNotAvailable);
        }
        Ok(Bounds {
            start: log.start(),
            last_stable: log.last_stable(),
            high_watermark: log.high_watermark(),
        })
    }

    /// At least the batch that holds `from`. `None` if the log has changed under the read.
    pub async fn stretch_at(
        self: &Arc<Self>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Option<Stretch>, ResponseError> {
        let located = {
            let mut guard = self.inner.lock();
            let Inner { log, role, state, .. } = &mut *guard;
            role.leading(None, state.leader_epoch)?;
            if !(log.start()..log.last_stable()).contains(&from) {
                return Ok(None);
            }
            self.locate_in(
                log,
                Wanted { from, until: log.last_stable(), max_bytes, at_least_one: true },
                true,
            )
        };
        let Some((slice, aborts)) = self.finish(located, Patience::Long).await? else { return Ok(None) };
        let aborted = self.find_aborts(aborts, from, slice.next).await?;
        Ok(aborted.map(|aborted| Stretch { slice, aborted: Aborted::of(aborted) }))
    }

    /// Shows `visit` the records of the batches that begin before `until`, on a thread that may wait.
    pub async fn visit<S: Send + 'static>(
        &self,
        Stretch { slice, aborted }: Stretch,
        until: Offset,
        mut state: S,
        mut visit: impl FnMut(&mut S, &RecordView) + Send + 'static,
    ) -> Result<(S, Visited), ResponseError> {
        let job = move || {
            let mut stored = Vec::new();
            slice.range.read_into(&mut stored)?;
            let mut unbroken = BYTES_PER_YIELD;
            let (end, bytes) = for_each_committed(&stored, &aborted, until, |record| {
                if unbroken >= BYTES_PER_YIELD {
                    unbroken = 0;
                    std::thread::yield_now();
                }
                unbroken += record.size();
                visit(&mut state, record)
            })?;
            let end = end.filter(|_| bytes < stored.len()).unwrap_or(slice.next);
            Ok((state, Visited { end, bytes }))
        };
        self.context.env.host.blocking(job).await.map_err(|error| self.unreadable(&error))
    }
}
