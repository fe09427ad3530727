//! DescribeProducers (key 61). A partition that is named twice is described once.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use tailrace_types::Offset;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(ctx: RequestContext, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut seen = BTreeSet::new();
    let asked = request.topics.iter().map(|topic| {
        (
            topic.name.as_str(),
            topic
                .partition_indexes
                .iter()
                .copied()
                .filter(|index| seen.insert((&topic.name, *index)))
                .collect(),
        )
    });
    let asked: Vec<_> = asked.collect();
    let topics = ctx.ops().describe_producers(ctx.principal(), &asked).into_iter().zip(asked).map(
        |(found, (name, indexes))| {
            let partitions = indexes.into_iter().zip(found).map(|(index, found)| {
                let answer = PartitionResponse::default().with_partition_index(index);
                match found {
                    Ok(producers) => {
                        answer.with_active_producers(producers.into_iter().map(describe).collect())
                    }
                    Err(error) => answer.with_error_code(error.code()),
                }
            });
            TopicResponse::default().with_name(text(name).into()).with_partitions(partitions.collect())
        },
    );
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn describe(producer: tailrace_log::ProducerState) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_append.0)
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(Offset::to_wire(producer.open_since))
}
