//! One consumer's dealings with one queue: settling records, and taking more.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::Place;
use tailrace_coordinator::queue::{AcknowledgeError, Acknowledgement, Holder, Taken, Want};
use tailrace_partition::{ApiError, FetchWatcher, Scanned, ShareSource};
use tailrace_settings::share::Start;
use tailrace_types::{Offset, PartitionId};
use tailrace_wire::Lease;
use tailrace_wire::fetch::Records;
use tokio::time::Instant;

use super::content::Content;
use super::{GroupQueues, Receipt, ShareManager, dead_letter_copies, memory_budget};

/// Bounds the work for one partition in one pass of a fetch.
const MAX_SCANS: usize = 8;
/// What a queue may hold while the broker or the coordinator is short of memory.
const FEW_RECORDS: usize = 64;
/// After the dead-letter topic has failed to answer.
const COPIES_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Ready(usize),
    /// No new records: only those that the queue has must be found again.
    OnlyKnown,
}

/// What a fetch still has room for.
#[derive(Clone, Copy)]
pub struct FetchLimits {
    pub holder: Holder,
    pub records: usize,
    pub bytes: usize,
    pub whole_batches: bool,
    pub is_empty_handed: bool,
    pub holds_others: bool,
}

/// Locked records. The consumer may have them once the receipt is stored.
pub struct Delivery {
    pub taken: Taken,
    pub batches: Vec<Records>,
    pub receipt: Receipt,
}

impl GroupQueues {
    pub fn acknowledge(
        &self,
        id: PartitionId,
        source: &ShareSource,
        holder: Holder,
        all: &[Acknowledgement],
    ) -> Result<Receipt, ApiError> {
        let now = Instant::now().into_std();
        let refuse = |error: AcknowledgeError| ApiError {
            error: ResponseError::InvalidRecordState,
            message: error.to_string(),
        };
        let not_held =
            || refuse(AcknowledgeError::NotHeld(Offset(all.first().map_or(0, |it| *it.offsets.start()))));
        let (outcome, receipt) =
            self.step(id, source, |queue| queue.acknowledge(holder, all, now)).ok_or_else(not_held)?;
        outcome.map(|()| receipt).map_err(refuse)
    }

    /// `None` if there is nothing now. Then either `watcher` is woken or the group has news, once
    /// there may be.
    pub async fn take(
        &self,
        shares: &ShareManager,
        (id, source): (PartitionId, &ShareSource),
        start: Start,
        limits: FetchLimits,
        watcher: &Arc<FetchWatcher>,
        lease: &mut Lease,
    ) -> Result<Option<Delivery>, ApiError> {
        let readable = source.readable(Some(watcher))?;
        if !self.open(shares, id, source, start).await? {
            return Ok(None);
        }
        let FetchLimits { holder, records, whole_batches, is_empty_handed, holds_others, .. } = limits;
        let sessions =
            || self.state.lock().sessions.values().filter(|it| it.partitions.contains(&id)).count();
        let sharers = if source.by_key { sessions() } else { 1 };
        self.follow_start(id, source, readable.start);
        self.look_ahead(shares, id, source, Wanted::Ready(records.saturating_mul(sharers)), readable.end)
            .await?;
        self.look_at_copies(shares, id, source).await;

        let want = Want {
            records,
            whole_batches,
            sharers,
            is_empty_handed,
            holds_others,
            takes_copies: self.takes_copies(id),
        };
        let acquired = self.step(id, source, |queue| queue.acquire(holder, want, Instant::now().into_std()));
        let Some((mut taken, receipt)) = acquired.filter(|(taken, _)| !taken.records.is_empty()) else {
            return Ok(None);
        };
        if let Some(place) = taken.copy {
            let batch =
                self.deliver_copy(shares, (id, source), holder, (taken.records[0].0, place), lease).await;
            return Ok(batch.map(|batch| Delivery { taken, batches: vec![batch], receipt }));
        }
        let offsets: Vec<_> = taken.records.iter().map(|(offset, _)| *offset).collect();
        let snapshot = source.gather(&offsets, limits.bytes, lease, is_empty_handed).await;
        // A consumer would report a locked record that it was not sent as a gap, which finishes it.
        let unsent = taken.records.split_off(snapshot.as_ref().map_or(0, |(_, covered)| *covered));
        self.put_back(id, source, holder, &unsent);
        let (batches, _) = snapshot?;
        Ok((!taken.records.is_empty()).then_some(Delivery { taken, batches, receipt }))
    }

    /// Retention trims a queue before the log, with an exact count. This is for when that has failed.
    pub(super) fn follow_start(&self, id: PartitionId, source: &ShareSource, start: Offset) {
        self.step(id, source, |queue| {
            let unseen = (start - queue.uncounted_from()).max(0) as u64;
            queue.trim(start, if source.filter.is_some() { 0 } else { unseen })
        });
    }

    pub(super) fn takes_copies(&self, id: PartitionId) -> bool {
        self.state.lock().slots.get(&id).is_some_and(|slot| slot.copies_from <= Instant::now())
    }

    /// `None` if it cannot be read now.
    pub(super) async fn read_copy(
        &self,
        shares: &ShareManager,
        at: (PartitionId, Offset),
        place: Place,
    ) -> Option<Option<Content>> {
        let read = dead_letter_copies::read(shares, self, at, place).await.inspect_err(|why| {
            shares.warning.log("resent records wait for their copies", &self.id, why);
            let slots = &mut self.state.lock().slots;
            slots
                .get_mut(&at.0)
                .into_iter()
                .for_each(|slot| slot.copies_from = Instant::now() + COPIES_PAUSE);
        });
        read.ok()
    }

    /// Finds the keys of a few records that were resent from their copies.
    pub(super) async fn look_at_copies(&self, shares: &ShareManager, id: PartitionId, source: &ShareSource) {
        for _ in 0..MAX_SCANS {
            let next = self.step(id, source, |queue| queue.next_copy()).and_then(|(next, _)| next);
            let Some((offset, place)) = next.filter(|_| self.takes_copies(id)) else { return };
            let Some(found) = self.read_copy(shares, (id, offset), place).await else { return };
            self.step(id, source, |queue| {
                queue.copied(offset, found.map(|it| source.order_of(it.key.as_deref())))
            });
        }
    }

    /// A batch with the locked record at its old offset. Without one, the lock is given up.
    async fn deliver_copy(
        &self,
        shares: &ShareManager,
        (id, source): (PartitionId, &ShareSource),
        holder: Holder,
        (offset, place): (Offset, Place),
        lease: &mut Lease,
    ) -> Option<Records> {
        match self.read_copy(shares, (id, offset), place).await {
            Some(Some(content)) => {
                let batch = Content::batch(std::slice::from_ref(&content), content.timestamp);
                let batch = batch.to_vec_at(offset, source.epoch);
                if lease.grow(&shares.broker.env.replies, batch.len(), true).await {
                    return Some(Records::Rebuilt(batch));
                }
            }
            Some(None) => _ = self.step(id, source, |queue| queue.lose_copy(holder, offset)),
            None => {}
        }
        self.put_back(id, source, holder, &[(offset, 0)]);
        None
    }

    pub fn put_back(&self, id: PartitionId, source: &ShareSource, holder: Holder, records: &[(Offset, u8)]) {
        if !records.is_empty() {
            self.step(id, source, |queue| queue.put_back(holder, records.iter().map(|(offset, _)| *offset)));
        }
    }

    /// Each step is stored, and so brings news that lets a waiting fetch go on from there.
    pub(super) async fn look_ahead(
        &self,
        shares: &ShareManager,
        id: PartitionId,
        source: &ShareSource,
        wanted: Wanted,
        end: Offset,
    ) -> Result<(), ResponseError> {
        let (turn, is_full) = {
            let state = self.state.lock();
            (state.slots.get(&id).map(|slot| slot.scanning.clone()), state.is_coordinator_full)
        };
        let is_tight = is_full || shares.bytes.total() > memory_budget(shares);
        let (wanted, at_most) = match wanted {
            Wanted::Ready(records) => (records, if is_tight { FEW_RECORDS } else { usize::MAX }),
            Wanted::OnlyKnown => (0, 0),
        };
        let next = || {
            self.step(id, source, |queue| queue.next_scan(wanted, at_most))?.0.filter(|scan| scan.from < end)
        };
        let Some(turn) = turn.filter(|_| next().is_some()) else { return Ok(()) };
        let _turn = turn.lock().await;
        for _ in 0..MAX_SCANS {
            let Some(scan) = next() else { break };
            let Some(Scanned { records, unreadable, reached }) = source.scan(scan, end).await? else { break };
            self.step(id, source, |queue| queue.scanned(scan, &records, &unreadable, reached));
            shares.broker.env.metrics.unreadable_records.inc_by(if scan.is_again {
                0
            } else {
                unreadable.len() as u64
            });
        }
        Ok(())
    }
}
