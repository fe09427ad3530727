//! AlterReplicaLogDirs (key 34). A broker has one data folder, so a replica can only stay in it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub async fn handle(ctx: RequestContext, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let topics =
        || request.dirs.iter().flat_map(|dir| dir.topics.iter().map(|topic| (dir.path.as_str(), topic)));
    let moves = topics().flat_map(|(path, topic)| {
        topic.partitions.iter().map(move |index| (path, topic.name.as_str(), *index))
    });
    let mut outcomes = ctx.ops().move_to_log_dirs(ctx.principal(), moves).into_iter();
    let results = topics().map(|(_, topic)| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(index, outcome)| {
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(*index)
                .with_error_code(code_of(outcome))
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}
