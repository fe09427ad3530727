//! DescribeLogDirs (key 35). A broker has one data folder. Version 4 adds its volume's size, and 5
//! whether it is cordoned, which it never is.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use tailrace_metadata::acls::Operation::Describe;

use crate::api::{Call, text};

pub const VERSIONS: RangeInclusive<i16> = 1..=5;

/// As tools name it.
pub fn folder(call: &Call) -> String {
    let folder = &call.broker().node.options.data_dir;
    std::path::absolute(folder).as_ref().unwrap_or(folder).display().to_string()
}

pub async fn handle(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(error) = call.on_cluster(Describe) {
        return DescribeLogDirsResponse::default().with_error_code(if call.version >= 3 {
            error.code()
        } else {
            0
        });
    }
    let asked: Option<BTreeSet<_>> = (request.topics.as_ref()).map(|topics| {
        topics.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index))).collect()
    });
    let (view, node) = (call.broker().view(), call.broker().node.clone());
    let topics = view.image.topics().map(|topic| {
        let held = topic.partitions().filter_map(|(id, _)| view.replica(id));
        let wanted =
            held.filter(|it| asked.as_ref().is_none_or(|asked| asked.contains(&(&*topic.name, it.id.index))));
        let partitions = wanted.map(|replica| {
            let bytes = replica.with_log(|log| log.size_bytes());
            DescribeLogDirsPartition::default()
                .with_partition_index(replica.id.index)
                .with_partition_size(bytes as i64)
        });
        DescribeLogDirsTopic::default()
            .with_name(text(&topic.name).into())
            .with_partitions(partitions.collect())
    });
    let mut result = DescribeLogDirsResult::default()
        .with_log_dir(folder(&call).into())
        .with_topics(topics.filter(|topic| !topic.partitions.is_empty()).collect());
    match call.broker().node.host.blocking(move || node.host.disk.space(&node.options.data_dir)).await {
        Ok(space) if call.version >= 4 => {
            (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.free_bytes as i64)
        }
        Ok(_) => {}
        Err(_) => result.error_code = ResponseError::KafkaStorageError.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}
