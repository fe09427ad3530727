//! DescribeLogDirs (key 35). A broker has one data folder. Version 4 adds its volume's size, and 5
//! whether it is cordoned, which it never is.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 1..=5;

pub async fn handle(ctx: RequestContext, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let asked = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index))).collect()
    });
    let dir = match ctx.ops().describe_log_dir(ctx.principal(), asked).await {
        Ok(dir) => dir,
        Err(_) if ctx.version < 3 => return DescribeLogDirsResponse::default(),
        Err(error) => return DescribeLogDirsResponse::default().with_error_code(error.code()),
    };
    let topics = dir.topics.into_iter().map(|(name, sizes)| {
        let partitions = sizes.into_iter().map(|(index, bytes)| {
            DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(bytes as i64)
        });
        DescribeLogDirsTopic::default().with_name(text(&name).into()).with_partitions(partitions.collect())
    });
    let mut result =
        DescribeLogDirsResult::default().with_log_dir(dir.path.into()).with_topics(topics.collect());
    match dir.space {
        Ok(space) if ctx.version >= 4 => {
            (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.free_bytes as i64)
        }
        Ok(_) => {}
        Err(_) => result.error_code = ResponseError::KafkaStorageError.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}
