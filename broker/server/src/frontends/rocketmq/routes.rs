//! QueryRoute and QueryAssignment. Any broker serves any partition, so a queue only tells a client where to call.

use std::net::IpAddr;

use tailrace_metadata::Endpoint;
use tailrace_rocketmq::Refusal;
use tailrace_rocketmq::proto::*;

use super::call::Call;

/// A push consumer keeps a long poll open for each.
const MAX_QUEUES: usize = 16;
/// Whichever has messages.
const ANY_QUEUE: i32 = -1;
const MAX_ADDRESSES: usize = 32;
const MAX_ADDRESSES_BYTES: usize = 2048;

pub fn route(
    call: &Call,
    QueryRouteRequest { topic, endpoints }: QueryRouteRequest,
) -> Result<Vec<MessageQueue>, Refusal> {
    let partitions = call.ops().route(call.client(), &call.topic(topic.as_ref())?)?;
    queues(call, topic, endpoints, 0..partitions.min(MAX_QUEUES) as i32)
}

/// In an ordered group a push consumer works through each queue's messages one by one, so it gets several.
pub fn assignments(call: &Call, request: QueryAssignmentRequest) -> Result<Vec<Assignment>, Refusal> {
    let (group, topic) = (call.group(request.group.as_ref())?, call.topic(request.topic.as_ref())?);
    let ids = match call.ops().ordered_partitions(call.client(), &group, &topic)? {
        Some(partitions) => 0..partitions.min(MAX_QUEUES) as i32,
        None => ANY_QUEUE..0,
    };
    let queues = queues(call, request.topic, request.endpoints, ids)?;
    Ok(queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect())
}

fn queues(
    call: &Call,
    topic: Option<Resource>,
    reached: Option<Endpoints>,
    ids: std::ops::Range<i32>,
) -> Result<Vec<MessageQueue>, Refusal> {
    let is_sound = |Endpoints { addresses, .. }: &Endpoints| {
        (1..=MAX_ADDRESSES).contains(&addresses.len())
            && addresses.iter().map(|it| it.host.len()).sum::<usize>() <= MAX_ADDRESSES_BYTES
    };
    let Some(endpoints) =
        call.connection.server.options.advertise.as_ref().map(endpoints_of).or(reached.filter(is_sound))
    else {
        return Code::IllegalAccessPoint
            .because(format!("the call must name the 1 to {MAX_ADDRESSES} addresses that the client uses"));
    };
    let types = [MessageType::Normal, MessageType::Fifo, MessageType::Delay, MessageType::Transaction];
    let queue = MessageQueue {
        topic,
        id: 0,
        permission: Permission::ReadWrite.into(),
        broker: Some(Broker { name: "tailrace".into(), endpoints: Some(endpoints) }),
        accept_message_types: types.map(Into::into).into(),
    };
    Ok(ids.map(|id| MessageQueue { id, ..queue.clone() }).collect())
}

fn endpoints_of(Endpoint { host, port }: &Endpoint) -> Endpoints {
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
        Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
        Err(_) => AddressScheme::DomainName,
    };
    Endpoints { scheme: scheme.into(), addresses: vec![Address { host: host.clone(), port: (*port).into() }] }
}
