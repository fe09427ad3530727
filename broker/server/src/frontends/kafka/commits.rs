//! What OffsetCommit and TxnOffsetCommit share: topics that are named by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use tailrace_wire::topic_id;
use uuid::Uuid;

use super::context::RequestContext;
use super::text;

/// The name of a topic that a request gives by its id. It is empty if there is no such topic.
pub fn name_of(ctx: &RequestContext, id: Uuid) -> TopicName {
    ctx.ops().topic_name(topic_id(id)).map(|name| text(&name)).unwrap_or_default().into()
}

/// Hands out a commit's error codes, in the order of its partitions.
pub struct Codes {
    results: Result<std::vec::IntoIter<Result<(), ResponseError>>, ResponseError>,
    by_id: bool,
}

/// Such a topic is left out of the commit.
pub fn is_unknown_id(name: &str, by_id: bool) -> bool {
    by_id && name.is_empty()
}

impl Codes {
    pub fn new(results: Result<Vec<Result<(), ResponseError>>, ResponseError>, by_id: bool) -> Codes {
        Codes { results: results.map(Vec::into_iter), by_id }
    }

    pub fn next(&mut self, topic: &str) -> Result<(), ResponseError> {
        match &mut self.results {
            Err(denied) => Err(*denied),
            Ok(_) if is_unknown_id(topic, self.by_id) => Err(ResponseError::UnknownTopicId),
            Ok(results) => results.next().expect("a result for each partition"),
        }
    }
}

/// The partitions of either request, whose types differ only in name.
macro_rules! partition_commits {
    ($request:expr, $by_id:expr) => {
        $request.topics.iter().filter(|topic| !is_unknown_id(&topic.name, $by_id)).flat_map(|topic| {
            topic.partitions.iter().map(|partition| tailrace_coordinator::PartitionCommit {
                topic: &topic.name,
                partition: partition.partition_index,
                offset: tailrace_types::Offset(partition.committed_offset),
                leader_epoch: tailrace_types::LeaderEpoch::from_wire(partition.committed_leader_epoch),
                metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
            })
        })
    };
}
pub(super) use partition_commits;
