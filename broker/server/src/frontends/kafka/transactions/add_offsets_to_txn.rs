//! AddOffsetsToTxn (key 25), which adds a group's partition of the offsets topic to a transaction.
//! Version 2 knows `PRODUCER_FENCED`.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{code_for, producer};
use crate::frontends::kafka::context::RequestContext;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(ctx: RequestContext, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = producer(request.producer_id, request.producer_epoch);
    let added = ctx
        .ops()
        .add_group_to_transaction(ctx.principal(), &request.transactional_id, producer, &request.group_id)
        .await;
    AddOffsetsToTxnResponse::default()
        .with_error_code(added.err().map_or(0, |error| code_for(error, ctx.version >= 2)))
}
