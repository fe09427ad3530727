//! DescribeQuorum (key 55). Offsets count the commits that each broker has applied. Version 2 adds
//! disks' ids and peer addresses.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use tailrace_metadata::Broker;
use tailrace_metadata::acls::Operation::Describe;
use uuid::Uuid;

use crate::api::{Call, admin, text};
use crate::controller;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// No real topic may have this name.
pub const TOPIC: &str = "__cluster_metadata";

pub async fn handle(call: Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    if let Err(error) = call.on_cluster(Describe) {
        return response.with_error_code(error.code());
    }
    let asked = request
        .topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|asked| (it.topic_name.as_str(), asked.partition_index)));
    if !asked.eq([(TOPIC, 0)]) {
        let topics = request.topics.iter().map(|topic| {
            let unknown =
                PartitionData::default().with_error_code(ResponseError::UnknownTopicOrPartition.code());
            let partitions =
                topic.partitions.iter().map(|it| unknown.clone().with_partition_index(it.partition_index));
            TopicData::default()
                .with_topic_name(topic.topic_name.clone())
                .with_partitions(partitions.collect())
        });
        return response.with_topics(topics.collect());
    }
    let node = &call.broker().node;
    let image = match admin::current_image(&call, admin::deadline(0)).await {
        Ok(image) => image,
        Err(refused) => return response.with_error_code(refused.error.code()),
    };
    let status = node.quorum_status.borrow().clone();
    let mut quorum = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(controller::id(node, &image).map_or(-1, |id| id.0).into())
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(image.version as i64);
    let states =
        join_all(image.brokers.values().map(|broker| progress_of(&call, broker, image.version))).await;
    let mut nodes = Vec::new();
    for (broker, state) in image.brokers.values().zip(states) {
        if !status.voters.contains(&broker.disk) {
            quorum.observers.push(state);
            continue;
        }
        quorum.current_voters.push(state);
        let (host, port) = broker.peer_address.rsplit_once(':').unwrap_or_default();
        let listener = Listener::default()
            .with_name("PEER".into())
            .with_host(text(host))
            .with_port(port.parse().unwrap_or(0));
        nodes.extend(
            (call.version >= 2)
                .then(|| Node::default().with_node_id(broker.id.0.into()).with_listeners(vec![listener])),
        );
    }
    response
        .with_topics(vec![
            TopicData::default().with_topic_name(text(TOPIC).into()).with_partitions(vec![quorum]),
        ])
        .with_nodes(nodes)
}

async fn progress_of(call: &Call, broker: &Broker, current: u64) -> ReplicaState {
    let node = &call.broker().node;
    let mut state = ReplicaState::default().with_replica_id(broker.id.0.into()).with_log_end_offset(-1);
    if call.version >= 2 {
        state.replica_directory_id = Uuid::from_u128(broker.disk.0);
    }
    if let Ok(description) = node.peer(&broker.peer_address).describe(Some(current), Duration::ZERO).await {
        let applied = description.image.map_or(current, |image| image.version.min(current));
        state.log_end_offset = applied as i64;
        if call.version >= 1 {
            state.last_fetch_timestamp = node.now().0;
            state.last_caught_up_timestamp = if applied == current { node.now().0 } else { -1 };
        }
    }
    state
}
