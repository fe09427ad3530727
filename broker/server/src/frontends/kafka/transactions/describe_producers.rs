//! DescribeProducers (key 61). A partition that is named twice is described once.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use tailrace_metadata::acls::Operation::Read;
use tailrace_metadata::check_topic_name;
use tailrace_types::Offset;
use tailrace_wire::TopicRef;

use crate::api::Call;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

/// About 50 MB of reply. Partitions past it are refused, and can be asked for apart.
const MAX_PRODUCERS: usize = 500_000;

pub async fn handle(call: Call, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let (view, mut seen, mut total) = (call.broker().view(), BTreeSet::new(), 0);
    let topics = request.topics.iter().map(|topic| {
        let name = TopicRef::Name(topic.name.as_str().into());
        let checked = call.on_topic(Read, &topic.name);
        let partitions =
            topic.partition_indexes.iter().filter(|index| seen.insert((&topic.name, **index))).map(
                |&index| {
                    let answer = PartitionResponse::default().with_partition_index(index);
                    match checked.and_then(|()| view.readable(&name, index)) {
                        Err(_) if check_topic_name(&topic.name).is_err() => {
                            answer.with_error_code(ResponseError::InvalidTopicException.code())
                        }
                        Ok(_) if total > MAX_PRODUCERS => {
                            answer.with_error_code(ResponseError::PolicyViolation.code())
                        }
                        Ok((replica, _)) => {
                            let producers: Vec<_> =
                                replica.with_log(|log| log.producers().map(describe).collect());
                            total += producers.len();
                            answer.with_active_producers(producers)
                        }
                        Err(error) => answer.with_error_code(error.code()),
                    }
                },
            );
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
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
