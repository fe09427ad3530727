//! DescribeTransactions (key 65). An id that is named twice is described once.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use tailrace_coordinator::transaction::Transaction;
use tailrace_types::Timestamp;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    ctx: RequestContext,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let deadline = ctx.ops().coordinator_deadline();
    let mut response = DescribeTransactionsResponse::default();
    for id in request.transactional_ids.into_iter().collect::<BTreeSet<_>>() {
        let found =
            ctx.ops().describe_transaction(ctx.principal(), &id, deadline).await.map(|it| describe(&it));
        let state = found.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
        response.transaction_states.push(state.with_transactional_id(id.clone()));
    }
    response
}

fn describe(transaction: &Transaction) -> TransactionState {
    let topics = transaction.partitions.iter().map(|(topic, indexes)| {
        TopicData::default().with_topic(text(topic).into()).with_partitions(indexes.iter().copied().collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(Timestamp::to_wire(transaction.started))
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
