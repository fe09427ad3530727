//! TxnOffsetCommit (key 28). Version 3 names the consumer (KIP-447), 5 adds the group to the
//! transaction by itself (KIP-890), and 6 names topics by id (KIP-1319).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use tailrace_coordinator::transaction::Producer;
use tailrace_coordinator::{Caller, Commit, PartitionCommit};
use tailrace_log::batch::Sender;
use tailrace_metadata::acls::Operation::{Read, Write};
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::api::Call;
use crate::api::groups::commits::{self, Codes, Denied, name_of};
use crate::coordinator::enrolment::Enrolment;
use crate::coordinator::{self, Within};

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const FIRST_BY_ID: i16 = 6;

pub async fn handle(call: Call, mut request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let denied = if call.version >= FIRST_BY_ID {
        request.topics.iter_mut().for_each(|topic| topic.name = name_of(&call, topic.topic_id));
        Denied::among_resolved(&call, request.topics.iter().map(|topic| topic.name.as_str()))
    } else {
        Denied::among(&call, request.topics.iter().map(|topic| topic.name.as_str()))
    };
    let stored = commit(&call, &request, &denied).await.map_err(|error| match error {
        ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
        ResponseError::TransactionAbortable if call.version < 4 => ResponseError::InvalidTxnState,
        ResponseError::StaleMemberEpoch if call.version < 6 => ResponseError::IllegalGeneration,
        error => error,
    });
    let mut codes = Codes::new(stored, denied);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let answer =
                TxnOffsetCommitResponsePartition::default().with_partition_index(partition.partition_index);
            answer.with_error_code(codes.next(call.broker(), &topic.name, partition.partition_index))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    call: &Call,
    request: &TxnOffsetCommitRequest,
    denied: &Denied,
) -> Result<Vec<i16>, ResponseError> {
    call.on_transaction(Write, &request.transactional_id)?;
    call.on_group(Read, &request.group_id)?;
    if request.group_id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    let shard = broker.coordinator.groups.loaded(broker, &request.group_id, deadline).await?;
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let sender = Sender { producer: producer.id, epoch: producer.epoch, sequence: -1, transactional: true };
    let proof = shard.replica.begin_proof(sender, false);
    if proof.is_some() {
        let enrolment =
            Enrolment { transactional_id: &request.transactional_id, producer, add: call.version >= 5 };
        enrolment.ask(broker, &[shard.replica.id]).await.into_iter().collect::<Result<(), _>>()?;
    }
    let partitions = request.topics.iter().filter(|topic| !denied.has(&topic.name)).flat_map(|topic| {
        topic.partitions.iter().map(|partition| PartitionCommit {
            topic: &topic.name,
            partition: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        })
    });
    let commit = Commit {
        group: &request.group_id,
        caller: Caller::new(
            &request.member_id,
            request.group_instance_id.as_deref(),
            request.generation_id_or_member_epoch,
        ),
        partitions: partitions.collect(),
        transactional: true,
        retention_ms: None,
        may_name_epoch: true,
    };
    commits::store(&call.session, &shard, commit, Some(Within { producer, proof }))
        .committed(deadline)
        .await?
}
