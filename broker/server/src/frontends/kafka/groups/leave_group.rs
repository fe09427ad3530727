//! LeaveGroup (key 13). Version 3 removes several members at once, static ones too (KIP-345).

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use tailrace_coordinator::Caller;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leavers: Vec<_> = match ctx.version {
        ..3 => vec![Caller { member_id: &request.member_id, ..Caller::default() }],
        _ => (request.members.iter())
            .map(|member| Caller::new(&member.member_id, member.group_instance_id.as_deref(), -1))
            .collect(),
    };
    let response = LeaveGroupResponse::default();
    match ctx.ops().leave_group(ctx.principal(), &request.group_id, &leavers).await {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if ctx.version < 3 => response.with_error_code(code_of(outcomes[0])),
        Ok(outcomes) => {
            let members = leavers.iter().zip(outcomes).map(|(leaver, outcome)| {
                MemberResponse::default()
                    .with_member_id(text(leaver.member_id))
                    .with_group_instance_id(leaver.instance_id.map(text))
                    .with_error_code(code_of(outcome))
            });
            response.with_members(members.collect())
        }
    }
}
