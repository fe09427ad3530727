//! JoinGroup (key 11). Version 1 adds the rebalance timeout, 4 hands out the member id first
//! (KIP-394), 5 adds static members (KIP-345), and 9 lets a leader skip assigning (KIP-814).

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use tailrace_coordinator::{GroupError, Join, Joined, Reply};
use tailrace_metadata::acls::Operation::Read;

use crate::api::{Call, text};
use crate::coordinator::{self, refusal};

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

pub async fn handle(call: Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let (broker, version) = (call.broker().clone(), call.version);
    let (group, member_id) = (request.group_id.to_string(), request.member_id.to_string());
    let refuse = |error: ResponseError, member_id: &str| {
        let response =
            JoinGroupResponse::default().with_error_code(error.code()).with_member_id(text(member_id));
        response.with_protocol_name((version < 7).then(Default::default))
    };
    if let Err(error) = call.on_group(Read, &group) {
        return refuse(error, "");
    }
    let shard = match broker.coordinator.groups.loaded(&broker, &group, coordinator::deadline(&broker)).await
    {
        Ok(shard) => shard,
        Err(error) => return refuse(error, &member_id),
    };
    // The step takes the request along, so its frame is freed before the long wait.
    let reply = shard.ask(&broker, move |groups, ticket, context, effects| {
        let millis = |timeout_ms: i32| u64::try_from(timeout_ms).map(Duration::from_millis);
        // A negative one is above any maximum.
        let session_timeout = millis(request.session_timeout_ms).unwrap_or(Duration::MAX);
        let join = Join {
            group: &request.group_id,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            client_id: &tailrace_wire::lossy(&call.client_id),
            client_host: &call.client_host(),
            session_timeout,
            rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            protocol_type: &request.protocol_type,
            protocols: request
                .protocols
                .iter()
                .map(|offer| (offer.name.as_str(), &offer.metadata[..]))
                .collect(),
            can_learn_member_id: version >= 4,
            can_skip_assignment: version >= 9,
            nonce: call.broker().node.host.system.random(),
        };
        groups.join(ticket, &join, context, context.now, effects);
    });
    match reply.await {
        Ok(Ok(Reply::Joined(joined))) => respond(joined),
        Ok(Ok(Reply::Assigned(_))) => unreachable!("a join was answered as a sync"),
        Ok(Err(GroupError::MemberIdRequired(id))) => refuse(ResponseError::MemberIdRequired, &id),
        Ok(Err(error)) => refuse(refusal(&broker, &group, &error), &member_id),
        Err(error) => refuse(error, &member_id),
    }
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
