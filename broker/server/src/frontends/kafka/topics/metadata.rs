//! Metadata (key 3). Version 1 tells "all topics" from "none", 4 lets the client forbid creation,
//! and 12 looks topics up by id.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, MetadataRequest, MetadataResponse, TopicName};
use tailrace_metadata::acls::Operation::{Create, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::{Command, Image, Layout, NewTopic, Topic, check_topic_name, internal};
use tailrace_types::{BrokerId, TopicId};
use tailrace_wire::{WireError, topic_id, uuid};

use crate::api::cluster::describe_quorum;
use crate::api::{Call, Pending, Reply, deadline_after, reply, text};
use crate::controller;

pub const VERSIONS: RangeInclusive<i16> = 0..=13;

const CREATE_TIMEOUT_MS: i32 = 3000;
/// The client asks again for the rest.
const MAX_CREATED: usize = 1000;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let request = tailrace_wire::decode_request(body, call.version)?;
    let reply = async move {
        if call.broker().replicas.is_isolated() {
            // No error code makes a client ask another broker, but a closed connection does.
            return Box::new(|_: &mut _| Err(io::Error::other("this broker is cut off from the cluster")))
                as Reply;
        }
        reply(call.correlation_id, call.version, describe(&call, request).await)
    };
    Ok(Pending::in_turn(reply))
}

async fn describe(call: &Call, request: MetadataRequest) -> MetadataResponse {
    let broker = call.broker();
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let failures = match &asked {
        Some(asked) if request.allow_auto_topic_creation && broker.node.settings().auto_create_topics => {
            create_missing(call, asked).await
        }
        _ => BTreeMap::new(),
    };
    let image = broker.node.image();
    let suspects = broker.suspects.among(&image);
    let mut topics: Vec<_> = match &asked {
        None => image
            .topics()
            .filter(|topic| call.sees_topic(&topic.name))
            .map(|topic| topic_entry(&image, &suspects, topic))
            .collect(),
        Some(asked) => {
            let mut seen = BTreeSet::new();
            // An id outranks a name, so one topic could otherwise be asked for under any number of names.
            let distinct = asked.iter().filter(|topic| {
                seen.insert((topic.name.as_ref().filter(|_| topic.topic_id.is_nil()), topic.topic_id))
            });
            distinct.map(|topic| asked_entry(call, &image, &suspects, topic, &failures)).collect()
        }
    };
    // Operations go by the name, whether or not a topic has it.
    let denied = ResponseError::TopicAuthorizationFailed.code();
    let named = topics
        .iter_mut()
        .filter(|it| it.error_code == 0 || (it.topic_id.is_nil() && it.error_code != denied));
    for topic in named.filter(|_| request.include_topic_authorized_operations) {
        topic.topic_authorized_operations =
            call.operations_on(Kind::Topic, topic.name.as_ref().map_or("", |name| name.as_str()));
    }
    // Told that there are no brokers, librdkafka drops them all and never connects again.
    let alone = image.live_brokers().next().is_none().then_some(broker.id);
    // If one reply both drops a broker and moves its partitions, librdkafka's thread for that broker
    // can undo the move as it ends, which costs a second.
    let view = broker.brief_view();
    let listed =
        image.brokers.values().filter(|it| it.is_live() || view.was_just_fenced(it) || alone == Some(it.id));
    let brokers = listed.filter_map(|broker| {
        let address = call.address_of(broker)?;
        let entry = MetadataResponseBroker::default().with_node_id(broker.id.0.into());
        Some(
            entry
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(broker.rack.name().map(text)),
        )
    });
    let mut response = MetadataResponse::default();
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations_on(Kind::Cluster, CLUSTER);
    }
    response
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&broker.cluster.to_string())))
        .with_controller_id(controller::id_for_clients(&broker.node, &image).0.into())
        .with_topics(topics)
}

/// Returns why each topic that could not be created was not.
async fn create_missing<'a>(
    call: &Call,
    asked: &'a [MetadataRequestTopic],
) -> BTreeMap<&'a str, ResponseError> {
    let node = &call.broker().node;
    let image = node.image();
    let names = asked.iter().filter_map(|topic| topic.name.as_ref()).map(|name| name.as_str());
    let is_creatable = |name: &&str| {
        internal::named(name).is_none()
            && *name != describe_quorum::TOPIC
            && image.topic_named(name).is_none()
            && image.may_auto_create(name)
            && check_topic_name(name).is_ok()
    };
    let missing = names.filter(is_creatable).filter(|name| call.sees_topic(name)).take(MAX_CREATED);
    let (missing, denied): (Vec<_>, Vec<_>) =
        missing.partition(|name| call.on_topic_or_cluster(Create, name).is_ok());
    let create = |name: &&str| {
        let layout = Layout::Spread { partitions: None, replicas: None };
        let id = TopicId::from_random(node.host.system.random());
        Command::auto_create(
            NewTopic { id, name: name.to_string(), layout, configs: BTreeMap::new() },
            &image,
        )
    };
    let commands: Vec<_> = missing.iter().map(create).collect();
    let results = call.broker().submit(&commands, deadline_after(CREATE_TIMEOUT_MS)).await;
    let failures = missing.into_iter().zip(results).filter_map(|(name, result)| match result.err()?.error {
        error @ (ResponseError::InvalidTopicException | ResponseError::PolicyViolation) => {
            Some((name, error))
        }
        // Such as too few brokers, while a new cluster is still gathering. Clients retry this one.
        _ => Some((name, ResponseError::LeaderNotAvailable)),
    });
    failures.chain(denied.into_iter().map(|name| (name, ResponseError::TopicAuthorizationFailed))).collect()
}

fn asked_entry(
    call: &Call,
    image: &Image,
    suspects: &[BrokerId],
    asked: &MetadataRequestTopic,
    failures: &BTreeMap<&str, ResponseError>,
) -> MetadataResponseTopic {
    let found = match &asked.name {
        Some(name) if asked.topic_id.is_nil() => {
            let found = image.topic_named(name).ok_or_else(|| match check_topic_name(name) {
                Ok(()) => {
                    failures.get(name.as_str()).copied().unwrap_or(ResponseError::UnknownTopicOrPartition)
                }
                Err(_) => ResponseError::InvalidTopicException,
            });
            call.on_topic(Describe, name).and(found)
        }
        _ if call.version < 12 => Err(ResponseError::InvalidRequest),
        _ => image
            .topic(topic_id(asked.topic_id))
            .ok_or(ResponseError::UnknownTopicId)
            .and_then(|topic| call.on_topic(Describe, &topic.name).and(Ok(topic))),
    };
    found.map(|topic| topic_entry(image, suspects, topic)).unwrap_or_else(|error| {
        // The name may be null only from version 12.
        let name = asked.name.clone().or_else(|| (call.version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(name)
            .with_topic_id(asked.topic_id)
    })
}

fn topic_entry(image: &Image, suspects: &[BrokerId], topic: &Topic) -> MetadataResponseTopic {
    let wire = |id: &BrokerId| messages::BrokerId(id.0);
    let partitions = image.shown_partitions(topic).map(|(id, partition)| {
        let leader = partition.leader.filter(|leader| !suspects.contains(leader));
        MetadataResponsePartition::default()
            .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
            .with_partition_index(id.index)
            .with_leader_id(BrokerId::to_wire(leader).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(partition.replicas.iter().map(wire).collect())
            .with_isr_nodes(partition.isr.iter().map(wire).collect())
            .with_offline_replicas(
                partition.replicas.iter().filter(|id| !image.is_live(**id)).map(wire).collect(),
            )
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(uuid(topic.id))
        .with_is_internal(topic.kind().is_internal())
        .with_partitions(partitions.collect())
}
