//! Both ends of the call in which a leader opens and saves a group's queues at its coordinator.

use std::collections::BTreeSet;
use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_coordinator::{Effects, GroupShard, Opening, Snapshot};
use tailrace_rpc::peer::queue_write::Kind;
use tailrace_rpc::peer::{QueueResult, QueueWrite, StoreQueuesRequest, StoreQueuesResponse};
use tailrace_types::{LeaderEpoch, Offset};
use tokio::time::Instant;

use super::{ShareManager, stored_budget};
use crate::services::coordinator::Context;
use crate::services::groups::coordinator_of;

/// Short, so that a coordinator that has gone silent is soon given up for its successor.
const COMMIT_WAIT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// Leaves room in the answer for one more of the largest queues.
const MAX_OPENED_BYTES: usize = tailrace_rpc::MAX_MESSAGE_BYTES / 2;
/// A group that takes less is not made to pay for what others take.
const LITTLE_BYTES: usize = 64 << 10;

/// It has a result for each write. With `None`, they may or may not count.
pub(super) async fn send(
    shares: &Arc<ShareManager>,
    group: &str,
    writes: Vec<QueueWrite>,
) -> Option<StoreQueuesResponse> {
    let (metadata, count) = (shares.broker.metadata(), writes.len());
    let coordinator = metadata.image.brokers.get(&coordinator_of(&metadata.image, group)?)?;
    let request = StoreQueuesRequest { group_id: group.into(), writes };
    let response = if coordinator.id == shares.broker.id {
        answer(shares, request).await
    } else {
        let peer = shares.broker.env.peer(&coordinator.peer_address);
        peer.call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.store_queues(request).await })
            .await
            .ok()?
    };
    (response.error == 0 && response.results.len() == count).then_some(response)
}

pub async fn answer(shares: &Arc<ShareManager>, request: StoreQueuesRequest) -> StoreQueuesResponse {
    let (group, deadline) = (&request.group_id, Instant::now() + COMMIT_WAIT);
    let store = async {
        let shard = shares.coordinator.loaded(group, deadline).await?;
        let step = shard.append(|groups, context, effects| {
            let (mut seen, mut opened_bytes) = (BTreeSet::new(), 0);
            let results = request.writes.iter().map(|write| {
                let is_first = seen.insert(write.partition.as_ref().and_then(|it| it.id()));
                let outcome = match write.kind {
                    _ if !is_first => Err(lasting("it is named twice")),
                    Some(Kind::OpenAt(_)) if opened_bytes > MAX_OPENED_BYTES => {
                        Err(passing("other queues open first"))
                    }
                    _ => {
                        decide(groups, group, write, context, effects).inspect(|it| opened_bytes += it.len())
                    }
                };
                outcome.map_or_else(identity, |opened| QueueResult {
                    opened: opened.into(),
                    ..QueueResult::default()
                })
            });
            let (results, own, all) = (results.collect(), groups.share_group(group).ok(), &shares);
            StoreQueuesResponse {
                error: 0,
                results,
                is_full: own
                    .is_some_and(|it| has_enough(shares, it.backlog_bytes(), &all.stored_backlog_bytes)),
                has_enough_letters: own
                    .is_some_and(|it| has_enough(shares, it.letter_bytes(), &all.stored_letter_bytes)),
            }
        });
        step.committed(deadline).await
    };
    store
        .await
        .unwrap_or_else(|error| StoreQueuesResponse { error: error.code().into(), ..Default::default() })
}

/// One group may take half the budget. Once all of it is used, only the smallest go on growing.
fn has_enough(shares: &ShareManager, own_bytes: usize, all_bytes: &AtomicUsize) -> bool {
    let budget = stored_budget(shares);
    match all_bytes.load(Relaxed) / budget.max(1) {
        0 => own_bytes > budget / 2,
        1 => own_bytes > LITTLE_BYTES,
        _ => true,
    }
}

fn decide(
    groups: &GroupShard,
    group: &str,
    write: &QueueWrite,
    context: &Context,
    effects: &mut Effects<GroupShard>,
) -> Result<Vec<u8>, QueueResult> {
    let id =
        write.partition.as_ref().and_then(|it| it.id()).ok_or_else(|| lasting("no partition is named"))?;
    let kind =
        write.kind.as_ref().ok_or_else(|| lasting("the coordinator does not know this kind of write"))?;
    let outcome = match kind {
        Kind::OpenAt(_)
            if context.image.shown_partition(id).is_some_and(|it| it.leader_epoch.0 > write.leader_epoch) =>
        {
            return Err(passing("the partition has a newer leader"));
        }
        Kind::OpenAt(start) => {
            let opening = Opening {
                owner: write.owner,
                leader_epoch: LeaderEpoch(write.leader_epoch),
                start: Offset(*start),
            };
            groups
                .open_queue(group, id, opening, context, context.now, effects)
                .map(|snapshot| snapshot.encode())
        }
        Kind::Save(bytes) => {
            let snapshot = Snapshot::decode(bytes).map_err(lasting)?;
            groups.save_queue(group, id, write.owner, snapshot, context.now, effects).map(|()| Vec::new())
        }
    };
    outcome.map_err(|error| if error.is_limit() { lasting(error) } else { passing(error) })
}

fn lasting(why: impl ToString) -> QueueResult {
    QueueResult { refusal: why.to_string(), ..QueueResult::default() }
}

fn passing(why: impl ToString) -> QueueResult {
    QueueResult { is_passing: true, ..lasting(why) }
}
