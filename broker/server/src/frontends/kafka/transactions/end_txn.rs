//! EndTxn (key 26). Version 2 knows `PRODUCER_FENCED`, and 5 gives each transaction an epoch of its
//! own (KIP-890).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{code_for, producer};
use crate::frontends::kafka::context::RequestContext;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: EndTxnRequest) -> EndTxnResponse {
    let response = EndTxnResponse::default();
    let (id, producer) = (&request.transactional_id, producer(request.producer_id, request.producer_epoch));
    match ctx.ops().end_transaction(ctx.principal(), id, producer, request.committed, ctx.version >= 5).await
    {
        Ok(next) if ctx.version >= 5 => {
            response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
        }
        Ok(_) => response,
        Err(error) => response.with_error_code(code_for(error, ctx.version >= 2)),
    }
}
