//! InitProducerId (key 22). Version 3 lets a producer recover with a new epoch (KIP-360), and 4
//! knows `PRODUCER_FENCED`.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{code_for, producer};
use crate::frontends::kafka::context::RequestContext;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    let known = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => Ok(None),
        (-1, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (_, epoch) => Ok(Some(producer(request.producer_id, epoch))),
    };
    let id = request.transactional_id.as_ref().map(|id| id.as_str());
    match ctx.ops().init_producer(ctx.principal(), id, known, request.transaction_timeout_ms).await {
        Ok(producer) => response.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch),
        Err(error) => response.with_error_code(code_for(error, ctx.version >= 4)).with_producer_epoch(-1),
    }
}
