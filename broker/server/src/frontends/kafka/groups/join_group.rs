//! JoinGroup (key 11). Version 1 adds the rebalance timeout, 4 hands out the member id first
//! (KIP-394), 5 adds static members (KIP-345), and 9 lets a leader skip assigning (KIP-814).

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use tailrace_coordinator::{Join, Joined};

use crate::frontends::kafka::context::RequestContext;
use crate::ops::JoinError;

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

pub async fn handle(ctx: RequestContext, request: JoinGroupRequest) -> JoinGroupResponse {
    let (version, member_id) = (ctx.version, request.member_id.to_string());
    let joined = async { join(ctx, request).await?.await };
    joined.await.map(respond).unwrap_or_else(|JoinError { error, member_id: given }| {
        let own = (error != ResponseError::GroupAuthorizationFailed).then_some(member_id);
        let response = JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(given.or(own).unwrap_or_default().into());
        response.with_protocol_name((version < 7).then(Default::default))
    })
}

/// It takes the request along, so that the frame is freed before the long wait.
async fn join(
    ctx: RequestContext,
    request: JoinGroupRequest,
) -> Result<impl Future<Output = Result<Joined, JoinError>>, ResponseError> {
    let millis = |timeout_ms: i32| u64::try_from(timeout_ms).map(Duration::from_millis);
    // A negative one is above any maximum.
    let session_timeout = millis(request.session_timeout_ms).unwrap_or(Duration::MAX);
    let join = Join {
        group: &request.group_id,
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        client_id: &tailrace_wire::lossy(&ctx.client_id),
        client_host: &ctx.client_host(),
        session_timeout,
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: &request.protocol_type,
        protocols: request.protocols.iter().map(|offer| (offer.name.as_str(), &offer.metadata[..])).collect(),
        can_learn_member_id: ctx.version >= 4,
        can_skip_assignment: ctx.version >= 9,
        ..Join::default()
    };
    ctx.ops().join_group(ctx.principal(), join).await
}

fn respond(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation.0)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
