//! OffsetFetch (key 9). Version 2 can ask for all of a group's offsets, 7 for those that no open
//! transaction may change (KIP-447), and 8 for several groups. 9 names a member of the new protocol,
//! and 10 names topics by id.
//!
//! A group or a partition that is named twice is answered once, so that a small request cannot
//! ask for many copies of a large reply.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tailrace_types::{LeaderEpoch, TopicId};
use tailrace_wire::{TopicRef, topic_id, uuid};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;
use crate::frontends::kafka::{distinct, text};
use crate::ops::{OffsetsQuery, TopicOffsets};

pub const VERSIONS: RangeInclusive<i16> = 1..=10;

const FIRST_BY_ID: i16 = 10;

pub async fn handle(ctx: RequestContext, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if ctx.version < 8 {
        return fetch_one_group(&ctx, request).await;
    }
    let (mut groups, deadline) = (Vec::new(), ctx.ops().coordinator_deadline());
    for group in distinct(&request.groups, |group| &group.group_id) {
        let named = |topic: &OffsetFetchRequestTopics| match ctx.version {
            FIRST_BY_ID.. => TopicRef::Id(topic_id(topic.topic_id)),
            _ => TopicRef::Name(topic.name.as_str().into()),
        };
        let is_named = group.member_id.is_some() || group.member_epoch >= 0;
        let query = OffsetsQuery {
            group: &group.group_id,
            member: is_named.then(|| (group.member_id.as_deref().unwrap_or_default(), group.member_epoch)),
            topics: group
                .topics
                .as_ref()
                .map(|all| all.iter().map(|it| (named(it), &it.partition_indexes[..])).collect()),
            require_stable: request.require_stable,
        };
        let entry = OffsetFetchResponseGroup::default().with_group_id(group.group_id.clone());
        groups.push(match ctx.ops().fetch_offsets(ctx.client(), &query, deadline).await {
            Ok(topics) => entry.with_topics(topics.into_iter().map(topic_entry).collect()),
            Err(error) => entry.with_error_code(error.code()),
        });
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// Before version 8, the same fields have other types.
async fn fetch_one_group(ctx: &RequestContext, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let topics = request.topics.as_ref().map(|all| {
        all.iter().map(|it| (TopicRef::Name(it.name.as_str().into()), &it.partition_indexes[..])).collect()
    });
    let query = OffsetsQuery {
        group: &request.group_id,
        member: None,
        topics,
        require_stable: request.require_stable,
    };
    let topics = match ctx.ops().fetch_offsets(ctx.client(), &query, ctx.ops().coordinator_deadline()).await {
        Ok(topics) => topics,
        Err(error) if ctx.version >= 2 => {
            return OffsetFetchResponse::default().with_error_code(error.code());
        }
        // Version 1 has only the partitions to carry an error.
        Err(error) => {
            let mut seen = BTreeSet::new();
            let topics = request.topics.iter().flatten().map(|topic| {
                let indexes =
                    topic.partition_indexes.iter().filter(|index| seen.insert((**index, &topic.name)));
                TopicOffsets {
                    name: topic.name.to_string(),
                    id: TopicId::default(),
                    partitions: indexes.map(|index| (*index, Err(error))).collect(),
                }
            });
            topics.collect()
        }
    };
    let topics = topics.into_iter().map(topic_entry).map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

fn topic_entry(TopicOffsets { name, id, partitions }: TopicOffsets) -> OffsetFetchResponseTopics {
    let partitions = partitions.into_iter().map(|(index, found)| {
        let committed = found.as_ref().ok().and_then(Option::as_ref);
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(committed.map_or(-1, |committed| committed.offset.0))
            .with_committed_leader_epoch(LeaderEpoch::to_wire(
                committed.and_then(|committed| committed.leader_epoch),
            ))
            .with_metadata(Some(text(committed.map_or("", |committed| &committed.metadata))))
            .with_error_code(code_of(found.map(drop)))
    });
    OffsetFetchResponseTopics::default()
        .with_name(text(&name).into())
        .with_topic_id(uuid(id))
        .with_partitions(partitions.collect())
}
