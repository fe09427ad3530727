//! DescribeTopicPartitions (key 75): Metadata in pages, with the eligible replicas (KIP-966).

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{self, InvalidRequest, InvalidTopicException, UnknownTopicOrPartition};
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{self, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::{Image, Partition, check_topic_name};
use tailrace_types::BrokerId;

use crate::api::{Call, text};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

/// Kafka's page size.
const MAX_PAGE: i32 = 2000;

pub async fn handle(call: Call, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let image = call.broker().node.image();
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => image.topics().map(|topic| &*topic.name).filter(|name| call.sees_topic(name)).collect(),
        false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let cursor = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    let mut response = DescribeTopicPartitionsResponse::default();
    if cursor.is_some_and(|(name, index)| index < 0 || !(request.topics.is_empty() || names.contains(name))) {
        return response
            .with_topics(request.topics.iter().map(|topic| failed(&topic.name, InvalidRequest)).collect());
    }
    let (first_name, first_index) = cursor.unwrap_or_default();
    let mut room = request.response_partition_limit.clamp(1, MAX_PAGE) as usize;
    for &name in names.range(first_name..) {
        if let Err(error) = call.on_topic(Describe, name) {
            response.topics.push(failed(name, error));
            continue;
        }
        let operations = call.operations_on(Kind::Topic, name);
        let Some(topic) = image.topic_named(name) else {
            let error = check_topic_name(name).map_or(InvalidTopicException, |()| UnknownTopicOrPartition);
            response.topics.push(failed(name, error).with_topic_authorized_operations(operations));
            continue;
        };
        let mut rest =
            image.shown_partitions(topic).skip(if name == first_name { first_index as usize } else { 0 });
        if room > 0 {
            let page: Vec<_> =
                rest.by_ref().take(room).map(|(id, state)| entry(&image, id.index, state)).collect();
            room -= page.len();
            let described = TopicEntry::default()
                .with_name(Some(text(name).into()))
                .with_topic_id(tailrace_wire::uuid(topic.id))
                .with_is_internal(topic.kind().is_internal())
                .with_topic_authorized_operations(operations);
            response.topics.push(described.with_partitions(page));
        }
        if let Some((next, _)) = rest.next() {
            let cursor =
                Cursor::default().with_topic_name(text(name).into()).with_partition_index(next.index);
            return response.with_next_cursor(Some(cursor));
        }
    }
    response
}

fn failed(name: &str, error: ResponseError) -> TopicEntry {
    TopicEntry::default().with_name(Some(text(name).into())).with_error_code(error.code())
}

fn entry(image: &Image, index: i32, partition: &Partition) -> PartitionEntry {
    let wire = |id: &BrokerId| messages::BrokerId(id.0);
    let all = |ids: &[BrokerId]| ids.iter().map(wire).collect();
    PartitionEntry::default()
        .with_partition_index(index)
        .with_leader_id(BrokerId::to_wire(partition.leader).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(all(&partition.replicas))
        .with_isr_nodes(all(&partition.isr))
        .with_eligible_leader_replicas(Some(all(&partition.eligible)))
        .with_last_known_elr(Some(all(&partition.last_known)))
        .with_offline_replicas(
            partition.replicas.iter().filter(|id| !image.is_live(**id)).map(wire).collect(),
        )
}
