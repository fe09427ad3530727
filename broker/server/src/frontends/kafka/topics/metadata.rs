//! Metadata (key 3). Version 1 tells "all topics" from "none", 4 lets the client forbid creation,
//! and 12 looks topics up by id.

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, MetadataRequest, MetadataResponse, TopicName};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::{Image, Topic};
use tailrace_types::BrokerId;
use tailrace_wire::{TopicRef, WireError, topic_id, uuid};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::{Pending, reply};
use crate::frontends::kafka::{distinct, text};
use crate::ops::TopicMetadata;

pub const VERSIONS: RangeInclusive<i16> = 0..=13;

const FIRST_BY_ID: i16 = 12;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let request = tailrace_wire::decode_request(body, ctx.version)?;
    Ok(Pending::in_turn(async move {
        match describe(&ctx, request).await {
            Some(response) => reply(ctx.correlation_id, ctx.version, response),
            // No error code makes a client ask another broker, but a closed connection does.
            None => Box::new(|_: &mut _| Err(io::Error::other("this broker is cut off from the cluster"))),
        }
    }))
}

async fn describe(ctx: &RequestContext, request: MetadataRequest) -> Option<MetadataResponse> {
    let asked = request.topics.as_ref().filter(|topics| ctx.version > 0 || !topics.is_empty());
    // An id outranks a name, so one topic could otherwise be asked for under any number of names.
    let asked =
        asked.map(|all| distinct(all, |it| (it.name.as_ref().filter(|_| it.topic_id.is_nil()), it.topic_id)));
    let named: Option<Vec<_>> =
        asked.as_ref().map(|all| all.iter().filter_map(|it| translate(it, ctx.version)).collect());
    let TopicMetadata { cluster, brokers, suspects, topics } = ctx
        .ops()
        .describe_topics(ctx.principal(), named.as_deref(), request.allow_auto_topic_creation)
        .await?;
    let mut found =
        topics.into_iter().map(|found| found.map(|topic| topic_entry(&cluster.image, &suspects, &topic)));
    let mut topics: Vec<_> = match asked {
        None => found.flatten().collect(),
        Some(asked) => {
            let entries = asked.into_iter().map(|asked| {
                let found = translate(asked, ctx.version)
                    .and_then(|_| found.next())
                    .unwrap_or(Err(ResponseError::InvalidRequest));
                found.unwrap_or_else(|error| {
                    // The name may be null only where ids are known.
                    let name =
                        asked.name.clone().or_else(|| (ctx.version < FIRST_BY_ID).then(TopicName::default));
                    MetadataResponseTopic::default()
                        .with_error_code(error.code())
                        .with_name(name)
                        .with_topic_id(asked.topic_id)
                })
            });
            entries.collect()
        }
    };
    // Operations go by the name, whether or not a topic has it.
    let denied = ResponseError::TopicAuthorizationFailed.code();
    let named = topics
        .iter_mut()
        .filter(|it| it.error_code == 0 || (it.topic_id.is_nil() && it.error_code != denied));
    for topic in named.filter(|_| request.include_topic_authorized_operations) {
        topic.topic_authorized_operations =
            ctx.operations_on(Kind::Topic, topic.name.as_ref().map_or("", |name| name.as_str()));
    }
    let brokers = brokers.iter().filter_map(|id| {
        let broker = cluster.image.brokers.get(id)?;
        let (address, entry) =
            (ctx.address_of(broker)?, MetadataResponseBroker::default().with_node_id(id.0.into()));
        Some(
            entry
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(broker.rack.name().map(text)),
        )
    });
    let mut response = MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ctx.operations_on(Kind::Cluster, CLUSTER);
    }
    Some(
        response
            .with_cluster_id(Some(cluster.id.to_string().into()))
            .with_controller_id(cluster.controller.0.into()),
    )
}

fn translate(asked: &MetadataRequestTopic, version: i16) -> Option<TopicRef> {
    match &asked.name {
        Some(name) if asked.topic_id.is_nil() => Some(TopicRef::Name(name.as_str().into())),
        _ => (version >= FIRST_BY_ID).then(|| TopicRef::Id(topic_id(asked.topic_id))),
    }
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
