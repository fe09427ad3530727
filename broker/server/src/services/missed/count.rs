//! Both ends of the call that has leaders count the records that a skip passes over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::Move;
use tailrace_partition::ShareSource;
use tailrace_rpc::peer::{CountRecordsRequest, CountRecordsResponse, Stretch};
use tailrace_types::{Offset, PartitionId};
use tokio::time::Instant;

use crate::cluster::Broker;

const COUNT_FOR: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(7);

/// Fills in what each move passes over, of logs that end where `end_of` says. Where a leader gives no answer,
/// each offset counts as a record.
pub async fn count_unread(broker: &Broker, moves: &mut [Move], end_of: impl Fn(PartitionId) -> Offset) {
    let passed = &|order: &Move| order.from..order.to.min(end_of(order.partition));
    let (image, mut by_leader) = (&broker.env.image(), BTreeMap::<_, Vec<_>>::new());
    for order in moves.iter_mut().filter(|order| !passed(order).is_empty()) {
        order.unread = (passed(order).end - order.from) as u64;
        by_leader
            .entry(image.shown_partition(order.partition).and_then(|it| it.leader))
            .or_default()
            .push(order);
    }
    let calls = by_leader.into_iter().map(|(id, moves)| async move {
        let leader = image.brokers.get(&id?)?;
        let stretches = moves.iter().map(|it| Stretch::of(it.partition, passed(it))).collect();
        let request = CountRecordsRequest { stretches };
        let response =
            if leader.id == broker.id {
                answer(broker, request).await
            } else {
                let peer = broker.env.peer(&leader.peer_address);
                peer.call(request, CALL_TIMEOUT, |mut stub, request| async move {
                    stub.count_records(request).await
                })
                .await
                .ok()?
            };
        moves.into_iter().zip(response.records).for_each(|(order, records)| order.unread = records);
        Some(())
    });
    join_all(calls).await;
}

pub async fn answer(broker: &Broker, request: CountRecordsRequest) -> CountRecordsResponse {
    let (deadline, mut records) = (Instant::now() + COUNT_FOR, Vec::new());
    for (done, stretch) in request.stretches.iter().enumerate() {
        let deadline = share_of(deadline, request.stretches.len() - done);
        records.push(match stretch.parts() {
            Some((id, offsets)) => count(broker, id, offsets, deadline).await,
            None => 0,
        });
    }
    CountRecordsResponse { records }
}

/// The deadline of the first of so many counts.
pub(super) fn share_of(deadline: Instant, counts: usize) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / counts.try_into().unwrap_or(u32::MAX).max(1)
}

pub(super) async fn count(
    broker: &Broker,
    id: PartitionId,
    offsets: Range<Offset>,
    deadline: Instant,
) -> u64 {
    match ShareSource::of(&broker.metadata(), id) {
        Ok(source) => source.count(offsets, deadline).await,
        Err(_) => (offsets.end - offsets.start).max(0) as u64,
    }
}
