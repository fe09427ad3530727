//! FindCoordinator (key 10). Version 4 asks about several keys at once. The first request creates
//! the topic that holds its kind of key. A share group is found as any other group is.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::{Topic, internal};

use crate::api::{Call, text};
use crate::coordinator;
use crate::refused::Refused;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn handle(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic =
        topic(&call, request.key_type).await.map_err(|refused| (refused.error, text(&refused.message)));
    let image = call.broker().node.image();
    let find = |key: StrBytes| {
        let checked = match request.key_type {
            GROUP_KEY => call.on_group(Describe, &key),
            TRANSACTION_KEY => call.on_transaction(Describe, &key),
            _ => Ok(()),
        };
        let checked = checked.map_err(|error| (error, "no ACL allows Describe on it".into()));
        let found = checked.and(topic.as_ref().map_err(Clone::clone)).and_then(|topic| {
            let leader = coordinator::leader_in(topic, &key).and_then(|id| image.brokers.get(&id));
            let found = leader.and_then(|leader| Some((leader.id, call.address_of(leader)?)));
            found.ok_or((
                ResponseError::CoordinatorNotAvailable,
                "the coordinator's partition has no leader".into(),
            ))
        });
        let entry = Coordinator::default().with_key(key);
        match found {
            Ok((id, address)) => entry
                .with_node_id(id.0.into())
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_error_message(None),
            Err((error, message)) => entry
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(error.code())
                .with_error_message(Some(message)),
        }
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= 4 {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    let response = response.with_node_id(node_id).with_host(host).with_port(port);
    response.with_error_code(error_code).with_error_message(error_message)
}

async fn topic(call: &Call, key_type: i8) -> Result<Arc<Topic>, Refused> {
    let broker = call.broker();
    let (error, message) = match key_type {
        GROUP_KEY | TRANSACTION_KEY if broker.replicas.is_isolated() => {
            (ResponseError::CoordinatorNotAvailable, "this broker is cut off from the cluster")
        }
        GROUP_KEY => return broker.coordinator.groups.topic(broker, coordinator::deadline(broker)).await,
        TRANSACTION_KEY => {
            // 0.2.0 kept transactions under format 1, and they must go on through its upgrade.
            if broker.node.image().topic_named(internal::TRANSACTIONS.name).is_none() {
                broker.require_format(2, "a transaction")?;
            }
            return broker.coordinator.transactions.topic(broker, coordinator::deadline(broker)).await;
        }
        _ => (ResponseError::InvalidRequest, "only groups and transactions have coordinators"),
    };
    Err(Refused { error, message: message.into() })
}
