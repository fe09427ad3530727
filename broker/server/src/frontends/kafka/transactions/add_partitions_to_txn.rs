//! AddPartitionsToTxn (key 24). Version 2 knows `PRODUCER_FENCED`, and 4, which Kafka's brokers
//! send each other, takes several transactions and can merely check.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use tailrace_coordinator::transaction::Producer;
use tailrace_metadata::acls::Operation::{ClusterAction, Write};
use tailrace_metadata::internal;
use tailrace_types::ProducerId;

use crate::api::{Call, partition_named};
use crate::coordinator::enrolment::Enrolment;
use crate::coordinator::transactions::code_for;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.version < 4 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(add(&call, &only).await);
    }
    if let Err(error) = call.on_cluster(ClusterAction) {
        return response.with_error_code(error.code());
    }
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default().with_topic_results(add(&call, &transaction).await);
        response.results_by_transaction.push(result.with_transactional_id(transaction.transactional_id));
    }
    response
}

async fn add(call: &Call, asked: &AddPartitionsToTxnTransaction) -> Vec<AddPartitionsToTxnTopicResult> {
    let image = call.broker().view().image.clone();
    let named = asked
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.as_str(), *index)));
    let find = |(topic, index)| {
        if call.version < 4 {
            call.on_transaction(Write, &asked.transactional_id)?;
            call.on_topic(Write, topic)?;
        }
        if topic == internal::TRANSACTIONS.name
            || image.topic_named(topic).is_some_and(|it| !it.kind().stores_records())
        {
            return Err(ResponseError::InvalidTopicException);
        }
        partition_named(&image, topic, index)
    };
    let found: Vec<_> = named.map(find).collect();
    let producer = Producer { id: ProducerId(asked.producer_id.0), epoch: asked.producer_epoch };
    let enrolment =
        Enrolment { transactional_id: &asked.transactional_id, producer, add: !asked.verify_only };
    let outcomes = match found.iter().copied().collect::<Result<Vec<_>, _>>() {
        Ok(partitions) => enrolment.decide(call.broker(), &partitions).await,
        Err(_) => {
            found.into_iter().map(|found| found.and(Err(ResponseError::OperationNotAttempted))).collect()
        }
    };
    let mut codes = outcomes
        .into_iter()
        .map(|outcome| outcome.err().map_or(0, |error| code_for(error, call.version >= 2)));
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
