//! OffsetCommit (key 8). Version 6 adds the leader epoch, 7 static members (KIP-345), and 9 the
//! new protocol's epochs. Versions 2 to 4 may name a retention of their own.
//!
//! Version 10 names topics by id.
//!
//! The append happens as the request arrives, so a connection's next request need not wait for
//! this one's followers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tailrace_coordinator::{Caller, Commit, GroupShard, PartitionCommit};
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::{LeaderEpoch, Offset};
use tailrace_wire::WireError;

use super::commits::{Codes, Denied, name_of, store};
use crate::api::{Call, Pending, Reply, reply, text};
use crate::coordinator::{self, Answer, Shard};

pub const VERSIONS: RangeInclusive<i16> = 2..=10;

const FIRST_BY_ID: i16 = 10;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let request: OffsetCommitRequest = tailrace_wire::decode_request(body, call.version)?;
    let broker = call.broker();
    Ok(match broker.coordinator.groups.shard(broker, &request.group_id) {
        // Later requests wait too, or a newer commit could be overwritten by this one.
        Ok(shard) if shard.is_loading() => {
            let reply = async move {
                shard.await_load(coordinator::deadline(call.broker())).await;
                commit(call, request, Ok(shard)).await
            };
            Pending::in_turn(reply)
        }
        shard => {
            let partitions = request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum();
            Pending::pipelined(partitions, commit(call, request, shard))
        }
    })
}

/// Appends at once. The wait that it returns keeps nothing of the request's frame.
fn commit(
    call: Call,
    mut request: OffsetCommitRequest,
    shard: Result<Arc<Shard<GroupShard>>, ResponseError>,
) -> impl Future<Output = Reply> {
    let denied = if call.version >= FIRST_BY_ID {
        request.topics.iter_mut().for_each(|topic| topic.name = name_of(&call, topic.topic_id));
        Denied::among_resolved(&call, request.topics.iter().map(|topic| topic.name.as_str()))
    } else {
        Denied::among(&call, request.topics.iter().map(|topic| topic.name.as_str()))
    };
    let shard = call.on_group(Read, &request.group_id).and(shard);
    let answer = shard.map_or_else(Answer::refused, |shard| append(&call, &shard, &request, &denied));
    let topics = request.topics.iter().map(|topic| {
        let partitions = (topic.partitions.iter()).map(|partition| {
            OffsetCommitResponsePartition::default().with_partition_index(partition.partition_index)
        });
        OffsetCommitResponseTopic::default()
            .with_name(text(&topic.name).into())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    let mut response = OffsetCommitResponse::default().with_topics(topics.collect());
    let deadline = coordinator::deadline(call.broker());
    let Call { session, correlation_id, version, .. } = call;
    async move {
        let mut codes =
            Codes::new(answer.committed_before(session.alarm.at(deadline)).await.flatten(), denied);
        for topic in &mut response.topics {
            for partition in &mut topic.partitions {
                partition.error_code = codes.next(&session.broker, &topic.name, partition.partition_index);
            }
        }
        reply(correlation_id, version, response)
    }
}

fn append(
    call: &Call,
    shard: &Arc<Shard<GroupShard>>,
    request: &OffsetCommitRequest,
    denied: &Denied,
) -> Answer<Result<Vec<i16>, ResponseError>> {
    let partitions = request.topics.iter().filter(|topic| !denied.has(&topic.name)).flat_map(|topic| {
        topic.partitions.iter().map(|partition| PartitionCommit {
            topic: &topic.name,
            partition: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        })
    });
    let instance_id = request.group_instance_id.as_deref();
    let commit = Commit {
        group: &request.group_id,
        caller: Caller::new(&request.member_id, instance_id, request.generation_id_or_member_epoch),
        partitions: partitions.collect(),
        transactional: false,
        may_name_epoch: call.version >= 9,
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
    };
    store(&call.session, shard, commit, None)
}
