//! ListTransactions (key 66). Version 1 filters by duration, and 2 by a pattern of the id. A broker
//! lists only the ids that it coordinates, so clients ask them all.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use tailrace_coordinator::Pattern;
use tailrace_coordinator::transaction::{State, Transaction};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::Timestamp;

use crate::api::{Call, text};
use crate::coordinator;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// Kafka passes through these, and we never do.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(call: Call, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let Ok(pattern) =
        request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty()).map(Pattern::new).transpose()
    else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let states: BTreeSet<_> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let is_known =
        |name: &str| OTHER_STATES.contains(&name) || State::ALL.iter().any(|state| state.name() == name);
    response.unknown_state_filters =
        states.iter().filter(|name| !is_known(name)).map(|name| text(name)).collect();
    let (broker, now) = (call.broker(), call.broker().node.now());
    let is_wanted = |id: &str, it: &Transaction| {
        (states.is_empty() || states.contains(it.state.name().as_str()))
            && (producers.is_empty() || producers.contains(&it.producer.id.0))
            && (request.duration_filter < 0
                || now.0 - Timestamp::to_wire(it.started) > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
            && call.may(Describe, Kind::TransactionalId, id)
    };
    let shards =
        broker.coordinator.transactions.read_all(broker, coordinator::deadline(broker), |machine, _| {
            let listed =
                machine.transactions().iter().filter(|(id, it)| is_wanted(id, it)).map(|(id, it)| {
                    TransactionState::default()
                        .with_transactional_id(text(id).into())
                        .with_producer_id(it.producer.id.0.into())
                        .with_transaction_state(it.state.name().into())
                });
            listed.collect()
        });
    match coordinator::gather(shards.await) {
        Ok(listed) => response.with_transaction_states(listed),
        Err(error) => response.with_error_code(error.code()),
    }
}
