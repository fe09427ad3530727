//! DeleteRecords (key 21), which moves partitions' starts forward.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tailrace_metadata::acls::Operation::Delete;
use tailrace_types::Offset;
use tailrace_wire::TopicRef;
use tokio::time::{Instant, timeout_at};

use crate::api::{Call, admin};
use crate::missed::expiring;
use crate::replica::{Led, Replica, View};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(call: Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (view, deadline) = (call.broker().view(), admin::deadline(request.timeout_ms));
    let admitted = request
        .topics
        .iter()
        .map(|topic| topic.partitions.iter().map(|it| admit(&call, &view, &topic.name, it)).collect());
    let admitted: Vec<Vec<_>> = admitted.collect();
    let starts: BTreeMap<_, _> = admitted
        .iter()
        .flatten()
        .flatten()
        .filter(|(replica, start)| replica.with_log(|log| log.start()) < *start)
        .map(|(replica, start)| (replica.id, *start))
        .collect();
    // If it fails, the next round of retention makes up for it.
    expiring::count(
        call.broker(),
        &starts,
        deadline - deadline.saturating_duration_since(Instant::now()) / 2,
    )
    .await;
    // All first, so that their followers' answers travel together.
    let trim = |(replica, start): (Arc<Replica>, Offset)| replica.trim(start).map(|start| (replica, start));
    let trimmed = admitted.into_iter().map(|topic| topic.into_iter().map(|it| it.and_then(trim)).collect());
    let mut response = DeleteRecordsResponse::default();
    for (topic, trimmed) in request.topics.iter().zip(trimmed.collect::<Vec<Vec<_>>>()) {
        let mut partitions = Vec::new();
        for (asked, trimmed) in topic.partitions.iter().zip(trimmed) {
            let everywhere = async {
                let (replica, start) = trimmed?;
                if Instant::now() >= deadline {
                    return Err(ResponseError::RequestTimedOut);
                }
                // A task of its own, since the deadline must not cut its upkeep short.
                let (done, followed) = tokio::sync::oneshot::channel();
                call.broker()
                    .node
                    .spawn(async move { _ = done.send(replica.until_trimmed(start, deadline).await) });
                let followed = timeout_at(deadline, followed).await.ok().and_then(Result::ok);
                followed.unwrap_or(Err(ResponseError::RequestTimedOut)).map(|()| start)
            };
            let result = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            partitions.push(match everywhere.await {
                Ok(start) => result.with_low_watermark(start.0),
                Err(error) => result.with_low_watermark(-1).with_error_code(error.code()),
            });
        }
        response.topics.push(
            DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions),
        );
    }
    response
}

fn admit(
    call: &Call,
    view: &View,
    topic: &str,
    asked: &DeleteRecordsPartition,
) -> Result<(Arc<Replica>, Offset), ResponseError> {
    call.on_topic(Delete, topic)?;
    let Led { topic, settings, replica } = view.led(&TopicRef::Name(topic.into()), asked.partition_index)?;
    let offset = match asked.offset {
        _ if topic.kind().is_internal() => return Err(ResponseError::InvalidTopicException),
        _ if settings.compact && !settings.delete => return Err(ResponseError::PolicyViolation),
        HIGH_WATERMARK => None,
        offset => Some(Offset::from_wire(offset).ok_or(ResponseError::OffsetOutOfRange)?),
    };
    Ok((replica.clone(), replica.check_start(offset)?))
}
