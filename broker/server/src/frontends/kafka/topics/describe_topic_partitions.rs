//! DescribeTopicPartitions (key 75): Metadata in pages, with the eligible replicas (KIP-966).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{self, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::{Image, Partition};
use tailrace_types::BrokerId;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    ctx: RequestContext,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let names = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    let response = DescribeTopicPartitionsResponse::default();
    let page = match ctx.ops().page_partitions(
        ctx.principal(),
        names,
        cursor,
        request.response_partition_limit.max(0) as usize,
    ) {
        Ok(page) => page,
        Err(error) => {
            return response
                .with_topics(request.topics.iter().map(|topic| failed(&topic.name, error)).collect());
        }
    };
    let topics = page.topics.into_iter().map(|(name, found)| {
        let described = match found {
            Err(error @ ResponseError::TopicAuthorizationFailed) => return failed(&name, error),
            Err(error) => failed(&name, error),
            Ok((topic, indexes)) => {
                let partitions = page.image.shown_partitions(&topic).take(indexes.end).skip(indexes.start);
                TopicEntry::default()
                    .with_name(Some(text(&name).into()))
                    .with_topic_id(tailrace_wire::uuid(topic.id))
                    .with_is_internal(topic.kind().is_internal())
                    .with_partitions(
                        partitions.map(|(id, state)| entry(&page.image, id.index, state)).collect(),
                    )
            }
        };
        described.with_topic_authorized_operations(ctx.operations_on(Kind::Topic, &name))
    });
    let next = page.next.map(|(name, index)| {
        Cursor::default().with_topic_name(text(&name).into()).with_partition_index(index)
    });
    response.with_topics(topics.collect()).with_next_cursor(next)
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
