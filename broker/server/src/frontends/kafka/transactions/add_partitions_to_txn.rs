//! AddPartitionsToTxn (key 24). Version 2 knows `PRODUCER_FENCED`, and 4, which Kafka's brokers
//! send each other, takes several transactions and can merely check.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{code_for, producer};
use crate::frontends::kafka::context::RequestContext;
use crate::ops::AddPartitions;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if ctx.version < 4 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let outcomes = ctx.ops().add_partitions_to_transaction(ctx.principal(), &translate(&only)).await;
        return response.with_results_by_topic_v3_and_below(results(&only, outcomes, ctx.version));
    }
    let asked: Vec<_> = request.transactions.iter().map(translate).collect();
    match ctx.ops().add_partitions_as_broker(ctx.principal(), &asked).await {
        Ok(all) => {
            let all = request.transactions.iter().zip(all).map(|(it, outcomes)| {
                AddPartitionsToTxnResult::default()
                    .with_transactional_id(it.transactional_id.clone())
                    .with_topic_results(results(it, outcomes, ctx.version))
            });
            response.with_results_by_transaction(all.collect())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}

fn translate(asked: &AddPartitionsToTxnTransaction) -> AddPartitions<'_> {
    let named = asked
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.as_str(), *index)));
    AddPartitions {
        transactional_id: &asked.transactional_id,
        producer: producer(asked.producer_id, asked.producer_epoch),
        partitions: named.collect(),
        verify_only: asked.verify_only,
    }
}

fn results(
    asked: &AddPartitionsToTxnTransaction,
    outcomes: Vec<Result<(), ResponseError>>,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut codes =
        outcomes.into_iter().map(|outcome| outcome.err().map_or(0, |error| code_for(error, version >= 2)));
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
