//! EndTxn (key 26). Version 2 knows `PRODUCER_FENCED`, and 5 gives each transaction an epoch of its
//! own (KIP-890).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use tailrace_coordinator::transaction::{End, LAST_EPOCH, Producer};
use tailrace_metadata::acls::Operation::Write;
use tailrace_types::ProducerId;

use super::init_producer_id::unused_id;
use crate::api::Call;
use crate::coordinator::transactions;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: EndTxnRequest) -> EndTxnResponse {
    let response = EndTxnResponse::default();
    match end(&call, &request).await {
        Ok(next) if call.version >= 5 => {
            response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(error) => response.with_error_code(transactions::code_for(error, call.version >= 2)),
    }
}

async fn end(call: &Call, request: &EndTxnRequest) -> Result<Producer, ResponseError> {
    let (broker, id) = (call.broker(), &request.transactional_id);
    call.on_transaction(Write, id)?;
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let spare = if producer.epoch == LAST_EPOCH { Some(unused_id(call).await?) } else { None };
    let end = End { producer, commit: request.committed, new_epoch: call.version >= 5, spare };
    let next = transactions::change(broker, id, |machine, context, effects| {
        machine.end(id, &end, context.now, effects)
    })
    .await?;
    // The outcome stands either way. Waiting lets the producer read its writes and begin again at once.
    transactions::await_end(broker, id).await;
    Ok(next)
}
