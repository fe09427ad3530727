//! Heartbeat (key 12). Version 3 adds static members (KIP-345).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use tailrace_coordinator::Caller;
use tailrace_metadata::acls::Operation::Read;

use crate::api::Call;
use crate::coordinator::{self, refusal};

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let (broker, group) = (call.broker(), request.group_id.as_str());
    if let Err(error) = call.on_group(Read, group) {
        return HeartbeatResponse::default().with_error_code(error.code());
    }
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let beat =
        broker.coordinator.groups.read(broker, group, coordinator::deadline(broker), |groups, context| {
            groups.heartbeat(group, caller, context.now)
        });
    let error = match beat.await {
        // As in Kafka: sessions start anew after a load, so the member need do nothing.
        Ok(Ok(())) | Err(ResponseError::CoordinatorLoadInProgress) => return HeartbeatResponse::default(),
        Ok(Err(error)) => refusal(broker, group, &error),
        Err(error) => error,
    };
    HeartbeatResponse::default().with_error_code(error.code())
}
