//! Carrying a decided transaction's outcome to its partitions: the coordinator's end, and the leaders'.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_coordinator::TransactionShard;
use tailrace_coordinator::transaction::Transaction;
use tailrace_log::batch::{Marker, Outcome};
use tailrace_metadata::{Image, internal};
use tailrace_rpc::peer::{WriteMarkersRequest, WriteMarkersResponse};
use tailrace_types::{BrokerId, PartitionId, ProducerId, Timestamp};
use tailrace_wire::TopicRef;
use tokio::time::{Instant, sleep, timeout_at};

use super::enrolment::{Outcomes, outcomes_of};
use super::{Shard, deadline};
use crate::broker::Broker;
use crate::refused::code_of;
use crate::replica::{Commit, Terms};

const COMMIT_WAIT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// Tries for as long as this broker leads the shard. The next leader takes up what is left.
pub(super) async fn finish(broker: Arc<Broker>, shard: Arc<Shard<TransactionShard>>, id: Arc<str>) {
    let (mut decision, mut pause) = (None, FIRST_RETRY);
    while shard.is_led() {
        if decision.is_none() {
            // No marker may be written before the decision is committed.
            let read = shard.read(&broker, |machine, context| {
                let transaction = machine.transactions().get(&id).filter(|it| it.state.is_ending())?;
                Some((marker_of(transaction, shard.epoch.0), partitions_of(transaction, context.image)))
            });
            match read.committed(deadline(&broker)).await {
                Ok(None) => return,
                read => decision = read.ok().flatten(),
            }
        }
        if let Some((marker, unmarked)) = &mut decision {
            *unmarked = deliver(&broker, *marker, unmarked).await;
            if unmarked.is_empty() {
                let completed = shard
                    .append(&broker, |machine, _, effects| machine.complete(&id, marker.decided, effects));
                if !completed.is_refused() {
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
async fn deliver(broker: &Arc<Broker>, marker: Marker, partitions: &[PartitionId]) -> Vec<PartitionId> {
    let image = broker.view().image.clone();
    let mut by_leader = BTreeMap::<Option<BrokerId>, Vec<PartitionId>>::new();
    for (id, state) in partitions.iter().filter_map(|id| Some((*id, image.partition(*id)?))) {
        by_leader.entry(state.leader).or_default().push(id);
    }
    let calls = by_leader.into_iter().map(|(leader, partitions)| {
        let leader = leader.and_then(|leader| image.brokers.get(&leader));
        async move {
            let outcomes = match leader {
                Some(leader) if leader.id == broker.id => write(broker, marker, &partitions).await,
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
    let peer = broker.node.peer(address);
    let answer = peer
        .call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.write_markers(request).await });
    outcomes_of(answer.await.ok().map(|it| it.errors), partitions.len(), ResponseError::NetworkException)
}

pub async fn answer(broker: &Arc<Broker>, request: WriteMarkersRequest) -> WriteMarkersResponse {
    let marker = Marker {
        producer: ProducerId(request.producer_id),
        producer_epoch: request.producer_epoch as i16,
        outcome: Outcome { committed: request.committed, coordinator_epoch: request.coordinator_epoch },
        decided: Timestamp(request.decided_ms),
    };
    let partitions: Vec<_> = request.partitions.iter().filter_map(|partition| partition.id()).collect();
    let outcomes = write(broker, marker, &partitions).await;
    WriteMarkersResponse { errors: outcomes.into_iter().map(|outcome| code_of(outcome).into()).collect() }
}

/// Appends the marker to partitions that this broker leads, and waits until it is committed.
pub async fn write(broker: &Arc<Broker>, marker: Marker, partitions: &[PartitionId]) -> Outcomes {
    let appended: Vec<_> = partitions.iter().map(|id| append(broker, marker, *id)).collect();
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

fn append(broker: &Arc<Broker>, marker: Marker, id: PartitionId) -> Result<Option<Commit>, ResponseError> {
    let (view, now) = (broker.brief_view(), broker.node.now());
    let led = view.led(&TopicRef::Id(id.topic), id.index)?;
    let written = match &*led.topic.name {
        name if name == internal::OFFSETS.name => {
            broker.coordinator.groups.shard_on(broker, id)?.append_marker(marker, now)?
        }
        _ if led.topic.kind().is_internal() => return Err(ResponseError::InvalidTopicException),
        _ => {
            led.replica.append(&marker.to_batch(), Terms::default(), now).map_err(|refused| refused.error)?
        }
    };
    Ok(written.commit)
}
