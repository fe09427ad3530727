//! Both ends of a leader's question whether its partitions are part of a transaction.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::{Producer, State};
use tailrace_metadata::internal;
use tailrace_rpc::peer::{VerifyTransactionRequest, VerifyTransactionResponse};
use tailrace_types::{PartitionId, ProducerId};

use super::TransactionCoordinator;
use crate::cluster::Broker;
use crate::services::coordinator::leader_in;

const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Verification<'a> {
    pub transactional_id: &'a str,
    pub producer: Producer,
    /// Make the partitions part of the transaction, rather than only check that they are.
    pub add: bool,
}

pub type Outcomes = Vec<Result<(), ResponseError>>;

pub(super) fn codes_of(outcomes: Outcomes) -> Vec<i32> {
    outcomes.into_iter().map(|outcome| outcome.err().map_or(0, |error| error.code().into())).collect()
}

/// An outcome for each code, which must be as many as were asked for.
pub(super) fn outcomes_of(codes: Option<Vec<i32>>, count: usize, otherwise: ResponseError) -> Outcomes {
    match codes.filter(|codes| codes.len() == count) {
        Some(codes) => codes
            .into_iter()
            .map(|code| ResponseError::try_from_code(code as i16).map_or(Ok(()), Err))
            .collect(),
        None => vec![Err(otherwise); count],
    }
}

impl Verification<'_> {
    /// Asks the coordinator, wherever it is. Any error that is worth a retry becomes `NotEnoughReplicas`.
    pub async fn ask(&self, transactions: &TransactionCoordinator, partitions: &[PartitionId]) -> Outcomes {
        use ResponseError::*;
        let (broker, metadata) = (transactions.broker(), transactions.broker().metadata());
        let topic = metadata.image.topic_named(internal::TRANSACTIONS.name);
        let leader = topic.and_then(|topic| leader_in(topic, self.transactional_id));
        let outcomes = match leader.and_then(|leader| metadata.image.brokers.get(&leader)) {
            Some(coordinator) if coordinator.id == broker.id => self.decide(transactions, partitions).await,
            Some(coordinator) => self.call(broker, &coordinator.peer_address, partitions).await,
            None => vec![Err(CoordinatorNotAvailable); partitions.len()],
        };
        let translate = |error: ResponseError| match error {
            ProducerFenced => InvalidProducerEpoch,
            error if error == ConcurrentTransactions || error.is_retriable() => NotEnoughReplicas,
            error => error,
        };
        outcomes.into_iter().map(|outcome| outcome.map_err(translate)).collect()
    }

    async fn call(&self, broker: &Broker, address: &str, partitions: &[PartitionId]) -> Outcomes {
        let request = VerifyTransactionRequest {
            transactional_id: self.transactional_id.into(),
            producer_id: self.producer.id.0,
            producer_epoch: self.producer.epoch.into(),
            partitions: partitions.iter().map(|id| (*id).into()).collect(),
            add: self.add,
        };
        let peer = broker.env.peer(address);
        let answer =
            peer.call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.enrol(request).await });
        outcomes_of(
            answer.await.ok().map(|it| it.errors),
            partitions.len(),
            ResponseError::CoordinatorNotAvailable,
        )
    }

    /// As the coordinator. If a partition does not exist, none is added.
    pub async fn decide(
        &self,
        transactions: &TransactionCoordinator,
        partitions: &[PartitionId],
    ) -> Outcomes {
        let (id, producer) = (self.transactional_id, self.producer);
        let decided = transactions.change(id, |machine, context, effects| {
            let name = |it: &PartitionId| context.image.partition(*it).and(context.image.topic(it.topic));
            let named: Option<Vec<_>> =
                partitions.iter().map(|it| Some((&*name(it)?.name, it.index))).collect();
            let Some(named) = named else {
                return Ok(vec![Err(ResponseError::UnknownTopicOrPartition); partitions.len()]);
            };
            if self.add {
                return machine
                    .add(id, producer, &named, context.now, effects)
                    .map(|()| vec![Ok(()); named.len()]);
            }
            let transaction = machine.admit(id, producer)?;
            let is_part =
                |(topic, index)| transaction.state == State::Ongoing && transaction.has(topic, index);
            Ok(named
                .into_iter()
                .map(|it| is_part(it).then_some(()).ok_or(ResponseError::TransactionAbortable))
                .collect())
        });
        decided.await.unwrap_or_else(|error| vec![Err(error); partitions.len()])
    }
}

pub async fn answer(
    transactions: &TransactionCoordinator,
    request: VerifyTransactionRequest,
) -> VerifyTransactionResponse {
    let producer = Producer { id: ProducerId(request.producer_id), epoch: request.producer_epoch as i16 };
    let verification =
        Verification { transactional_id: &request.transactional_id, producer, add: request.add };
    let partitions: Vec<_> = request.partitions.iter().filter_map(|partition| partition.id()).collect();
    let outcomes = verification.decide(transactions, &partitions).await;
    VerifyTransactionResponse { errors: codes_of(outcomes) }
}
