//! AddOffsetsToTxn (key 25), which adds a group's partition of the offsets topic to a transaction.
//! Version 2 knows `PRODUCER_FENCED`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use tailrace_coordinator::transaction::Producer;
use tailrace_metadata::acls::Operation::{Read, Write};
use tailrace_types::ProducerId;

use crate::api::Call;
use crate::coordinator::enrolment::Enrolment;
use crate::coordinator::{self, transactions};

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let code =
        add(&call, &request).await.err().map_or(0, |error| transactions::code_for(error, call.version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

async fn add(call: &Call, request: &AddOffsetsToTxnRequest) -> Result<(), ResponseError> {
    call.on_transaction(Write, &request.transactional_id)?;
    call.on_group(Read, &request.group_id)?;
    let broker = call.broker();
    let topic = broker
        .coordinator
        .groups
        .topic(broker, coordinator::deadline(broker))
        .await
        .map_err(|refused| refused.error)?;
    let partition = coordinator::shard_in(&topic, &request.group_id);
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let enrolment = Enrolment { transactional_id: &request.transactional_id, producer, add: true };
    enrolment.decide(broker, &[partition]).await.into_iter().collect()
}
