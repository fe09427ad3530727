//! TxnOffsetCommit (key 28). Version 3 names the consumer (KIP-447), 5 adds the group to the
//! transaction by itself (KIP-890), and 6 names topics by id (KIP-1319).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use tailrace_coordinator::{Caller, Commit};

use super::producer;
use crate::frontends::kafka::commits::{Codes, is_unknown_id, name_of, partition_commits};
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const FIRST_BY_ID: i16 = 6;

pub async fn handle(ctx: RequestContext, mut request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let by_id = ctx.version >= FIRST_BY_ID;
    if by_id {
        request.topics.iter_mut().for_each(|topic| topic.name = name_of(&ctx, topic.topic_id));
    }
    let instance_id = request.group_instance_id.as_deref();
    let commit = Commit {
        group: &request.group_id,
        caller: Caller::new(&request.member_id, instance_id, request.generation_id_or_member_epoch),
        partitions: partition_commits!(request, by_id).collect(),
        transactional: true,
        retention_ms: None,
        may_name_epoch: true,
    };
    let transaction =
        (request.transactional_id.as_str(), producer(request.producer_id, request.producer_epoch));
    let results =
        ctx.ops().commit_offsets_in_transaction(ctx.client(), transaction, ctx.version >= 5, commit).await;
    let mut codes = Codes::new(results, by_id);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let result = codes.next(&topic.name).map_err(|error| match error {
                ResponseError::TransactionAbortable if ctx.version < 4 => ResponseError::InvalidTxnState,
                ResponseError::StaleMemberEpoch if ctx.version < 6 => ResponseError::IllegalGeneration,
                error => error,
            });
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code_of(result))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
