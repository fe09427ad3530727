//! QueryRoute and QueryAssignment. Any broker serves any partition, so a queue only tells a client where to call.

use std::collections::BTreeMap;
use std::net::IpAddr;

use parking_lot::Mutex;
use tailrace_metadata::Endpoint;
use tailrace_rocketmq::Refusal;
use tailrace_rocketmq::proto::*;
use tokio::time::Instant;

use super::call::Call;

/// A push consumer keeps a long poll open for each.
const MAX_QUEUES: usize = 16;
/// Whichever has messages.
const ANY_QUEUE: i32 = -1;
const MAX_ADDRESSES: usize = 32;
const MAX_ADDRESSES_BYTES: usize = 2048;
const MAX_NOTED: usize = 64;

/// When a connection's clients have asked for their latest routes. A running consumer that subscribes to a topic asks
/// for nothing else until seconds later, so this is where its new group must begin.
#[derive(Default)]
pub struct Routes(Mutex<BTreeMap<(String, String), Instant>>);

impl Routes {
    /// The first time counts, or the last at which there was no route.
    fn note(&self, client: &str, topic: String, was_found: bool) {
        let (all, now) = (&mut *self.0.lock(), Instant::now());
        let at = all.entry((client.into(), topic)).or_insert(now);
        if !was_found {
            *at = now;
        }
        if all.len() > MAX_NOTED {
            let oldest = all.iter().min_by_key(|(_, at)| **at).map(|(key, _)| key.clone());
            oldest.map(|key| all.remove(&key));
        }
    }
}

impl Call {
    pub fn subscribed_at(&self, topic: &str) -> Instant {
        let asked = self.connection.routes.0.lock().get(&(self.client().id.into(), topic.into())).copied();
        asked.unwrap_or_else(Instant::now)
    }
}

pub fn route(
    call: &Call,
    QueryRouteRequest { topic, endpoints }: QueryRouteRequest,
) -> Result<Vec<MessageQueue>, Refusal> {
    let name = call.topic(topic.as_ref())?;
    let partitions = call.ops().route(call.client(), &name);
    call.connection.routes.note(call.client().id, name, partitions.is_ok());
    queues(call, topic, endpoints, 0..partitions?.min(MAX_QUEUES) as i32)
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
