//! AlterReplicaLogDirs (key 34). A broker has one data folder, so a replica can only stay in it.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_wire::TopicRef;

use super::describe_log_dirs::folder;
use crate::api::Call;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub async fn handle(call: Call, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let (view, folder) = (call.broker().view(), folder(&call));
    let checked = call.on_cluster(Alter);
    let topics =
        request.dirs.iter().flat_map(|dir| dir.topics.iter().map(|topic| (*dir.path == *folder, topic)));
    let results = topics.map(|(is_ours, topic)| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = match view.held(&TopicRef::Name(topic.name.as_str().into()), index) {
                _ if let Err(error) = checked => error.code(),
                _ if !is_ours => ResponseError::LogDirNotFound.code(),
                Ok(_) => 0,
                Err(ResponseError::NotLeaderOrFollower) => ResponseError::ReplicaNotAvailable.code(),
                Err(error) => error.code(),
            };
            AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}
