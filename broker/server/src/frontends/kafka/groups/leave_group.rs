//! LeaveGroup (key 13). Version 3 removes several members at once, static ones too (KIP-345).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use tailrace_coordinator::Caller;
use tailrace_metadata::acls::Operation::Read;

use crate::api::{Call, text};
use crate::coordinator::{self, refusal};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leavers: Vec<_> = match call.version {
        ..3 => vec![Caller { member_id: &request.member_id, ..Caller::default() }],
        _ => (request.members.iter())
            .map(|member| Caller::new(&member.member_id, member.group_instance_id.as_deref(), -1))
            .collect(),
    };
    let response = LeaveGroupResponse::default();
    match leave(&call, &request.group_id, &leavers).await {
        Err(error) => response.with_error_code(error.code()),
        Ok(codes) if call.version < 3 => response.with_error_code(codes[0]),
        Ok(codes) => {
            let members = leavers.iter().zip(codes).map(|(leaver, code)| {
                MemberResponse::default()
                    .with_member_id(text(leaver.member_id))
                    .with_group_instance_id(leaver.instance_id.map(text))
                    .with_error_code(code)
            });
            response.with_members(members.collect())
        }
    }
}

/// Returns an error code for each leaver.
async fn leave(call: &Call, group: &str, leavers: &[Caller<'_>]) -> Result<Vec<i16>, ResponseError> {
    call.on_group(Read, group)?;
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    let shard = broker.coordinator.groups.loaded(broker, group, deadline).await?;
    let left =
        shard.change(broker, |groups, context, effects| groups.leave(group, leavers, context.now, effects));
    let outcomes = left.committed(deadline).await?.map_err(|error| refusal(broker, group, &error))?;
    let code =
        |outcome: Result<(), _>| outcome.err().map_or(0, |error| refusal(broker, group, &error).code());
    Ok(outcomes.into_iter().map(code).collect())
}
