//! ListTransactions (key 66). Version 1 filters by duration, and 2 by a pattern of the id. A broker
//! lists only the ids that it coordinates, so clients ask them all.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use tailrace_coordinator::Pattern;
use tailrace_coordinator::transaction::{State, Transaction};
use tailrace_types::ProducerId;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;
use crate::ops::TransactionFilter;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// Kafka passes through these, and we never do.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(ctx: RequestContext, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let Ok(pattern) =
        request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty()).map(Pattern::new).transpose()
    else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let states: BTreeSet<_> = request.state_filters.iter().map(|state| state.as_str()).collect();

    let is_known =
        |name: &str| OTHER_STATES.contains(&name) || State::ALL.iter().any(|state| state.name() == name);
    response.unknown_state_filters =
        states.iter().filter(|name| !is_known(name)).map(|name| text(name)).collect();
    let filter = TransactionFilter {
        states,
        producers: request.producer_id_filters.iter().map(|id| ProducerId(id.0)).collect(),
        longer_than_ms: Some(request.duration_filter).filter(|ms| *ms >= 0),
        id: pattern,
    };
    let show = |id: &str, it: &Transaction| {
        TransactionState::default()
            .with_transactional_id(text(id).into())
            .with_producer_id(it.producer.id.0.into())
            .with_transaction_state(it.state.name().into())
    };
    match ctx.ops().list_transactions(ctx.principal(), &filter, show).await {
        Ok(listed) => response.with_transaction_states(listed),
        Err(error) => response.with_error_code(error.code()),
    }
}
