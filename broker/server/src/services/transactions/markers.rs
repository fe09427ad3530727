//! Carrying a decided transaction's outcome to its partitions: the coordinator's end, and the leaders'.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_coordinator::TransactionShard;
use tailrace_coordinator::transaction::Transaction;
use tailrace_log::batch::{Marker, Outcome};
use tailrace_metadata::{Image, TopicKind, internal};
use tailrace_partition::{AppendOptions, Commit};
use tailrace_rpc::peer::{WriteMarkersRequest, WriteMarkersResponse};
use tailrace_types::{BrokerId, PartitionId, ProducerId, Timestamp};
use tailrace_wire::TopicRef;
use tokio::time::{Instant, sleep, timeout_at};

use super::verification::{Outcomes, codes_of, outcomes_of};
use crate::cluster::Broker;
use crate::services::coordinator::Shard;
use crate::services::groups::GroupCoordinator;

const COMMIT_WAIT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// Tries for as long as this broker leads the shard. The next leader takes up what is left.
pub(super) async fn finish(shard: Arc<Shard<TransactionShard>>, id: Arc<str>) {
    let (groups, mut decision, mut pause) = (&shard.common.dependencies, None, FIRST_RETRY);
    while shard.is_led() {
        if decision.is_none() {
            // No marker may be written before the decision is committed.
            let read = shard.read(|machine, context| {
                let transaction = machine.transactions().get(&id).filter(|it| it.state.is_ending())?;
                Some((marker_of(transaction, shard.epoch.0), partitions_of(transaction, context.image)))
            });
            match read.committed(groups.deadline()).await {
                Ok(None) => return,
                read => decision = read.ok().flatten(),
            }
        }
        if let Some((marker, unmarked)) = &mut decision {
            // A cut knows the commits that were decided when it closed the gate. No other may show in it, and the
            // producers of those may not begin their next transactions.
            let (gate, is_commit) = (&groups.broker().cut_gate, marker.outcome.committed);
            if is_commit {
                gate.pass().await;
            }
            *unmarked = deliver(groups, *marker, unmarked).await;
            if unmarked.is_empty() {
                let mut is_held = false;
                let completed = shard.append(|machine, _, effects| {
                    is_held = is_commit && !gate.is_open();
                    if !is_held {
                        machine.complete(&id, marker.decided, effects);
                    }
                });
                if is_held {
                    continue;
                } else if !completed.is_refused() {
                    return;
                }
            }
        }
        sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}

fn marker_of(transaction: &Transaction, coordinator_epoch: i32) -> Marker {
    Marker {
        producer: transaction.producer.id,
        producer_epoch: transaction.producer.epoch,
        outcome: Outcome { committed: transaction.state.outcome() == Some(true), coordinator_epoch },
        decided: transaction.updated,
    }
}

/// Without those of deleted topics.
fn partitions_of(transaction: &Transaction, image: &Image) -> Vec<PartitionId> {
    let topics = transaction
        .partitions
        .iter()
        .filter_map(|(name, indexes)| Some((image.topic_named(name)?.id, indexes)));
    topics
        .flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }))
        .collect()
}

/// Returns the partitions that still lack the marker.
async fn deliver(groups: &GroupCoordinator, marker: Marker, partitions: &[PartitionId]) -> Vec<PartitionId> {
    let (broker, image) = (groups.broker(), groups.broker().metadata().image.clone());
    let mut by_leader = BTreeMap::<Option<BrokerId>, Vec<PartitionId>>::new();
    for (id, state) in partitions.iter().filter_map(|id| Some((*id, image.partition(*id)?))) {
        by_leader.entry(state.leader).or_default().push(id);
    }
    let calls = by_leader.into_iter().map(|(leader, partitions)| {
        let leader = leader.and_then(|leader| image.brokers.get(&leader));
        async move {
            let outcomes = match leader {
                Some(leader) if leader.id == broker.id => write(groups, marker, &partitions).await,
                Some(leader) => call(broker, &leader.peer_address, marker, &partitions).await,
                None => return partitions,
            };
            // A partition that has seen a later epoch has seen this transaction end.
            let is_marked = |outcome| matches!(outcome, Ok(()) | Err(ResponseError::InvalidProducerEpoch));
            partitions
                .into_iter()
                .zip(outcomes)
                .filter(|(_, outcome)| !is_marked(*outcome))
                .map(|(id, _)| id)
                .collect()
        }
    });
    join_all(calls).await.concat()
}

async fn call(broker: &Broker, address: &str, marker: Marker, partitions: &[PartitionId]) -> Outcomes {
    let request = WriteMarkersRequest {
        producer_id: marker.producer.0,
        producer_epoch: marker.producer_epoch.into(),
        committed: marker.outcome.committed,
        coordinator_epoch: marker.outcome.coordinator_epoch,
        decided_ms: marker.decided.0,
        partitions: partitions.iter().map(|id| (*id).into()).collect(),
    };
    let peer = broker.env.peer(address);
    let answer = peer
        .call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.write_markers(request).await });
    outcomes_of(answer.await.ok().map(|it| it.errors), partitions.len(), ResponseError::NetworkException)
}

pub async fn answer(groups: &GroupCoordinator, request: WriteMarkersRequest) -> WriteMarkersResponse {
    let marker = Marker {
        producer: ProducerId(request.producer_id),
        producer_epoch: request.producer_epoch as i16,
        outcome: Outcome { committed: request.committed, coordinator_epoch: request.coordinator_epoch },
        decided: Timestamp(request.decided_ms),
    };
    let partitions: Vec<_> = request.partitions.iter().filter_map(|partition| partition.id()).collect();
    let outcomes = write(groups, marker, &partitions).await;
    WriteMarkersResponse { errors: codes_of(outcomes) }
}

/// Appends the marker to partitions that this broker leads, and waits until it is committed.
pub async fn write(groups: &GroupCoordinator, marker: Marker, partitions: &[PartitionId]) -> Outcomes {
    let appended: Vec<_> = partitions.iter().map(|id| append(groups, marker, *id)).collect();
    let (deadline, mut outcomes) = (Instant::now() + COMMIT_WAIT, Vec::new());
    for commit in appended {
        outcomes.push(match commit {
            Ok(Some(commit)) => {
                timeout_at(deadline, commit).await.unwrap_or(Err(ResponseError::RequestTimedOut))
            }
            other => other.map(drop),
        });
    }
    outcomes
}

fn append(
    groups: &GroupCoordinator,
    marker: Marker,
    id: PartitionId,
) -> Result<Option<Commit>, ResponseError> {
    let (metadata, now) = (groups.broker().brief_metadata(), groups.broker().env.now());
    let led = metadata.led(&TopicRef::Id(id.topic), id.index)?;
    let written = match led.topic.kind() {
        TopicKind::Internal(row) if row.name == internal::OFFSETS.name => {
            groups.shard_on(id)?.append_marker(marker, now)?
        }
        kind if !kind.joins_transactions() => return Err(ResponseError::InvalidTopicException),
        _ => led
            .replica
            .append(&marker.to_batch(), AppendOptions::default(), now)
            .map_err(|refused| refused.error)?,
    };
    Ok(written.commit)
}
