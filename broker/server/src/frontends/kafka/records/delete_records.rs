//! DeleteRecords (key 21), which moves partitions' starts forward.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tailrace_types::Offset;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::deadline;
use crate::frontends::kafka::errors::code_of;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(ctx: RequestContext, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let start = |offset| Some(Offset(offset)).filter(|_| offset != HIGH_WATERMARK);
    let asked = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index, start(it.offset)))
    });
    let asked: Vec<_> = asked.collect();
    let mut starts =
        ctx.ops().delete_records(ctx.principal(), &asked, deadline(request.timeout_ms)).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut starts).map(|(asked, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(Offset::to_wire(start.ok()))
                .with_error_code(code_of(start.map(drop)))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
