//! InitProducerId (key 22). Version 3 lets a producer recover with a new epoch (KIP-360), and 4
//! knows `PRODUCER_FENCED`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tailrace_coordinator::transaction::Producer;
use tailrace_metadata::acls::Operation::{IdempotentWrite, Write};
use tailrace_types::ProducerId;

use crate::api::Call;
use crate::coordinator::{self, transactions};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(&call, &request).await {
        Ok(producer) => response.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch),
        Err(error) => {
            response.with_error_code(transactions::code_for(error, call.version >= 4)).with_producer_epoch(-1)
        }
    }
}

async fn init(call: &Call, request: &InitProducerIdRequest) -> Result<Producer, ResponseError> {
    match &request.transactional_id {
        Some(id) => call.on_transaction(Write, id)?,
        None if call.access().may_write_some_topic(call.broker()) => {}
        None => call.on_cluster(IdempotentWrite)?,
    }
    let known = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (id, epoch) => Some(Producer { id: ProducerId(id), epoch }),
    };
    let (broker, unused) = (call.broker(), unused_id(call).await?);
    // Without a transactional id, a producer that already has an id gets a new one too, as in Kafka.
    let Some(id) = &request.transactional_id else { return Ok(Producer { id: unused, epoch: 0 }) };
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let init = transactions::change(broker, id, |machine, context, effects| {
        machine.init(id, (known, request.transaction_timeout_ms), unused, context.now, effects)
    });
    init.await
}

pub async fn unused_id(call: &Call) -> Result<ProducerId, ResponseError> {
    let id = call.broker().next_producer_id(coordinator::deadline(call.broker())).await;
    id.ok_or(ResponseError::CoordinatorLoadInProgress)
}
