//! Heartbeat (key 12). Version 3 adds static members (KIP-345).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use tailrace_coordinator::Caller;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(ctx: RequestContext, request: HeartbeatRequest) -> HeartbeatResponse {
    let member = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let heard = ctx.ops().heartbeat(ctx.principal(), &request.group_id, member).await;
    HeartbeatResponse::default().with_error_code(code_of(heard))
}
