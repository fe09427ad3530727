//! OffsetCommit (key 8). Version 6 adds the leader epoch, 7 static members (KIP-345), and 9 the
//! new protocol's epochs. Versions 2 to 4 may name a retention of their own.
//!
//! Version 10 names topics by id.
//!
//! The append happens as the request arrives, so a connection's next request need not wait for
//! this one's followers.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tailrace_coordinator::{Caller, Commit};
use tailrace_wire::WireError;

use crate::frontends::kafka::commits::{Codes, is_unknown_id, name_of, partition_commits};
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;
use crate::frontends::kafka::pending::{Pending, Reply, reply};
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 2..=10;

const FIRST_BY_ID: i16 = 10;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let request: OffsetCommitRequest = tailrace_wire::decode_request(body, ctx.version)?;
    Ok(match ctx.ops().until_group_loaded(&request.group_id) {
        // Later requests wait too, or a newer commit could be overwritten by this one.
        Some(loaded) => Pending::in_turn(async move {
            loaded.await;
            commit(ctx, request).await
        }),
        None => {
            let partitions = request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum();
            Pending::pipelined(partitions, commit(ctx, request))
        }
    })
}

/// Appends at once. The wait that it returns keeps nothing of the request's frame.
fn commit(ctx: RequestContext, mut request: OffsetCommitRequest) -> impl Future<Output = Reply> {
    let by_id = ctx.version >= FIRST_BY_ID;
    if by_id {
        request.topics.iter_mut().for_each(|topic| topic.name = name_of(&ctx, topic.topic_id));
    }
    let instance_id = request.group_instance_id.as_deref();
    let commit = Commit {
        group: &request.group_id,
        caller: Caller::new(&request.member_id, instance_id, request.generation_id_or_member_epoch),
        partitions: partition_commits!(request, by_id).collect(),
        transactional: false,
        may_name_epoch: ctx.version >= 9,
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
    };
    let pending = ctx.ops().commit_offsets(ctx.client(), commit);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .map(|it| OffsetCommitResponsePartition::default().with_partition_index(it.partition_index));
        OffsetCommitResponseTopic::default()
            .with_name(text(&topic.name).into())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    let mut response = OffsetCommitResponse::default().with_topics(topics.collect());
    let RequestContext { session, correlation_id, version, .. } = ctx;
    async move {
        let results = async { Ok(pending?.wait(&session.connection).await) };
        let mut codes = Codes::new(results.await, by_id);
        for topic in &mut response.topics {
            topic.partitions.iter_mut().for_each(|it| it.error_code = code_of(codes.next(&topic.name)));
        }
        reply(correlation_id, version, response)
    }
}
