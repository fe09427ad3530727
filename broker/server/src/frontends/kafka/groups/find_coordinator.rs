//! FindCoordinator (key 10). Version 4 asks about several keys at once. The first request creates
//! the topic that holds its kind of key. A share group is found as any other group is.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tailrace_partition::{ApiError, refuse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;
use crate::ops::CoordinatorKind;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn handle(ctx: RequestContext, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let kind = match request.key_type {
        GROUP_KEY => Some(CoordinatorKind::Group),
        TRANSACTION_KEY => Some(CoordinatorKind::Transaction),
        _ => None,
    };
    let keys = if ctx.version >= 4 { request.coordinator_keys } else { vec![request.key] };
    let (image, found) = ctx
        .ops()
        .find_coordinators(ctx.principal(), kind, &Vec::from_iter(keys.iter().map(|key| key.as_str())))
        .await;
    let entries = keys.into_iter().zip(found).map(|(key, found)| {
        let address = |id| Some((id, ctx.address_of(image.brokers.get(&id)?)?));
        let unled =
            || refuse(ResponseError::CoordinatorNotAvailable, "the coordinator's partition has no leader");
        let entry = Coordinator::default().with_key(key);
        match found.and_then(|leader| leader.and_then(address).map_or_else(unled, Ok)) {
            Ok((id, address)) => entry
                .with_node_id(id.0.into())
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_error_message(None),
            Err(ApiError { error, message }) => entry
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(error.code())
                .with_error_message(Some(message.into())),
        }
    });
    let (response, mut entries) = (FindCoordinatorResponse::default(), Vec::from_iter(entries));
    if ctx.version >= 4 {
        return response.with_coordinators(entries);
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = entries.swap_remove(0);
    let response = response.with_node_id(node_id).with_host(host).with_port(port);
    response.with_error_code(error_code).with_error_message(error_message)
}
