//! SyncGroup (key 14). Version 3 adds static members (KIP-345), and 5 names the protocol (KIP-559).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use tailrace_coordinator::{Assigned, Caller, Reply, SyncGroup};
use tailrace_metadata::acls::Operation::Read;

use crate::api::Call;
use crate::coordinator::{self, refusal};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: SyncGroupRequest) -> SyncGroupResponse {
    match sync(call, request).await {
        Ok(assigned) => SyncGroupResponse::default()
            .with_protocol_type(Some(assigned.protocol_type.into()))
            .with_protocol_name(Some(assigned.protocol.into()))
            .with_assignment(assigned.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

async fn sync(call: Call, request: SyncGroupRequest) -> Result<Assigned, ResponseError> {
    if call.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    call.on_group(Read, &request.group_id)?;
    let (broker, group) = (call.broker().clone(), request.group_id.to_string());
    // The frame is freed before the long wait: the call goes now, and the request with the step.
    drop(call);
    let shard = broker.coordinator.groups.loaded(&broker, &group, coordinator::deadline(&broker)).await?;
    let reply = shard.ask(&broker, move |groups, ticket, context, effects| {
        let assignments =
            request.assignments.iter().map(|share| (share.member_id.as_str(), &share.assignment[..]));
        let sync = SyncGroup {
            group: &request.group_id,
            caller: Caller::new(
                &request.member_id,
                request.group_instance_id.as_deref(),
                request.generation_id,
            ),
            protocol_type: request.protocol_type.as_deref(),
            protocol: request.protocol_name.as_deref(),
            assignments: assignments.collect(),
        };
        groups.sync(ticket, &sync, context, context.now, effects);
    });
    match reply.await?.map_err(|error| refusal(&broker, &group, &error))? {
        Reply::Assigned(assigned) => Ok(assigned),
        Reply::Joined(_) => unreachable!("a sync was answered as a join"),
    }
}
