//! SyncGroup (key 14). Version 3 adds static members (KIP-345), and 5 names the protocol (KIP-559).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use tailrace_coordinator::{Assigned, Caller, SyncGroup};

use crate::frontends::kafka::context::RequestContext;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: SyncGroupRequest) -> SyncGroupResponse {
    let synced = async { sync(ctx, request).await?.await };
    match synced.await {
        Ok(assigned) => SyncGroupResponse::default()
            .with_protocol_type(Some(assigned.protocol_type.into()))
            .with_protocol_name(Some(assigned.protocol.into()))
            .with_assignment(assigned.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

/// It takes the request along, so that the frame is freed before the long wait.
async fn sync(
    ctx: RequestContext,
    request: SyncGroupRequest,
) -> Result<impl Future<Output = Result<Assigned, ResponseError>>, ResponseError> {
    if ctx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let assignments =
        request.assignments.iter().map(|share| (share.member_id.as_str(), &share.assignment[..]));
    let sync = SyncGroup {
        group: &request.group_id,
        caller: Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id),
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: assignments.collect(),
    };
    ctx.ops().sync_group(ctx.principal(), sync).await
}
