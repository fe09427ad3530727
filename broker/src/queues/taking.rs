//! One consumer's dealings with one queue: settling records, and taking more.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_coordinator::queue::{AcknowledgeError, Acknowledgement, Holder, Taken, Want};
use tailrace_settings::share::Start;
use tailrace_types::{Offset, PartitionId};
use tailrace_wire::Lease;
use tailrace_wire::fetch::Records;
use tokio::time::Instant;

use super::{Group, Receipt, memory_budget};
use crate::broker::Broker;
use crate::refused::Refused;
use crate::replica::{Interest, Source};

/// Bounds the work for one partition in one pass of a fetch.
const MAX_SCANS: usize = 8;
/// What a queue may hold while the broker or the coordinator is short of memory.
const FEW_RECORDS: usize = 64;

/// What a fetch still has room for.
#[derive(Clone, Copy)]
pub struct Appetite {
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

impl Group {
    pub fn acknowledge(
        &self,
        id: PartitionId,
        source: &Source,
        holder: Holder,
        all: &[Acknowledgement],
    ) -> Result<Receipt, Refused> {
        let now = Instant::now().into_std();
        let refuse = |error: AcknowledgeError| Refused {
            error: ResponseError::InvalidRecordState,
            message: error.to_string(),
        };
        let not_held =
            || refuse(AcknowledgeError::NotHeld(Offset(all.first().map_or(0, |it| *it.offsets.start()))));
        let (outcome, receipt) =
            self.step(id, source, |queue| queue.acknowledge(holder, all, now)).ok_or_else(not_held)?;
        outcome.map(|()| receipt).map_err(refuse)
    }

    /// `None` if there is nothing now. Then either `interest` is stirred or the group has news, once
    /// there may be.
    pub async fn take(
        &self,
        broker: &Broker,
        (id, source): (PartitionId, &Source),
        start: Start,
        appetite: Appetite,
        interest: &Arc<Interest>,
        lease: &mut Lease,
    ) -> Result<Option<Delivery>, Refused> {
        let readable = source.readable(Some(interest))?;
        if !self.open(broker, id, source, start).await? {
            return Ok(None);
        }
        let Appetite { holder, records, whole_batches, is_empty_handed, holds_others, .. } = appetite;
        let sessions =
            || self.state.lock().sessions.values().filter(|it| it.partitions.contains(&id)).count();
        let sharers = if source.by_key { sessions() } else { 1 };
        self.step(id, source, |queue| queue.trim(readable.start));
        self.look_ahead(broker, id, source, records.saturating_mul(sharers), readable.end).await?;

        let want = Want { records, whole_batches, sharers, is_empty_handed, holds_others };
        let acquired = self.step(id, source, |queue| queue.acquire(holder, want, Instant::now().into_std()));
        let Some((mut taken, receipt)) = acquired.filter(|(taken, _)| !taken.records.is_empty()) else {
            return Ok(None);
        };
        let offsets: Vec<_> = taken.records.iter().map(|(offset, _)| *offset).collect();
        let gathered = source.gather(&offsets, appetite.bytes, lease, is_empty_handed).await;
        // A consumer would report a locked record that it was not sent as a gap, which finishes it.
        let unsent = taken.records.split_off(gathered.as_ref().map_or(0, |(_, covered)| *covered));
        self.put_back(id, source, holder, &unsent);
        let (batches, _) = gathered?;
        Ok((!taken.records.is_empty()).then_some(Delivery { taken, batches, receipt }))
    }

    pub fn put_back(&self, id: PartitionId, source: &Source, holder: Holder, records: &[(Offset, u8)]) {
        if !records.is_empty() {
            self.step(id, source, |queue| queue.put_back(holder, records.iter().map(|(offset, _)| *offset)));
        }
    }

    /// Each step is stored, and so brings news that lets a waiting fetch go on from there.
    pub(super) async fn look_ahead(
        &self,
        broker: &Broker,
        id: PartitionId,
        source: &Source,
        wanted: usize,
        end: Offset,
    ) -> Result<(), ResponseError> {
        let (turn, is_full) = {
            let state = self.state.lock();
            (state.slots.get(&id).map(|slot| slot.scanning.clone()), state.is_coordinator_full)
        };
        let is_tight = is_full || broker.queues.bytes.total() > memory_budget(broker);
        let at_most = if is_tight { FEW_RECORDS } else { usize::MAX };
        let next = || {
            self.step(id, source, |queue| queue.next_scan(wanted, at_most))?.0.filter(|scan| scan.from < end)
        };
        let Some(turn) = turn.filter(|_| next().is_some()) else { return Ok(()) };
        let _turn = turn.lock().await;
        for _ in 0..MAX_SCANS {
            let Some(scan) = next() else { break };
            let Some((records, reached)) = source.scan(scan, end).await? else { break };
            self.step(id, source, |queue| queue.scanned(scan, &records, reached));
        }
        Ok(())
    }
}
