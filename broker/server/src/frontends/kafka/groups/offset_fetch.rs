//! OffsetFetch (key 9). Version 2 can ask for all of a group's offsets, 7 for those that no open
//! transaction may change (KIP-447), and 8 for several groups. 9 names a member of the new protocol,
//! and 10 names topics by id.
//!
//! A group or a partition that is named twice is answered once, so that a small request cannot
//! ask for many copies of a large reply.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use tailrace_coordinator::{Committed, Group};
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::LeaderEpoch;
use tailrace_wire::uuid;
use tokio::time::Instant;
use uuid::Uuid;

use super::commits::name_of;
use crate::api::{Call, text};
use crate::coordinator::{self, Context, refusal};

pub const VERSIONS: RangeInclusive<i16> = 1..=10;

const FIRST_BY_ID: i16 = 10;

/// Topics, with their ids from version 10, and their partitions.
type Asked = Vec<(TopicName, Uuid, Vec<i32>)>;

struct Query<'a> {
    group: &'a str,
    /// The id and epoch of the member that asks.
    member: Option<(&'a str, i32)>,
    /// `None` for all that the group has.
    asked: Option<&'a Asked>,
    require_stable: bool,
}

pub async fn handle(call: Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let deadline = coordinator::deadline(call.broker());
    if call.version < 8 {
        return fetch_one_group(&call, request, deadline).await;
    }
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for group in request.groups {
        if !seen.insert(group.group_id.clone()) {
            continue;
        }
        let named = |topic: OffsetFetchRequestTopics| {
            let name = if call.version >= FIRST_BY_ID { name_of(&call, topic.topic_id) } else { topic.name };
            (name, topic.topic_id, topic.partition_indexes)
        };
        let asked = group.topics.map(|topics| topics.into_iter().map(named).collect());
        let is_named = group.member_id.is_some() || group.member_epoch >= 0;
        let member = is_named.then(|| (group.member_id.as_deref().unwrap_or_default(), group.member_epoch));
        let query = Query {
            group: &group.group_id,
            member,
            asked: asked.as_ref(),
            require_stable: request.require_stable,
        };
        let fetched = fetch(&call, query, deadline).await;
        let entry = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        groups.push(match fetched {
            Ok(topics) => entry.with_topics(topics),
            Err(error) => entry.with_error_code(error.code()),
        });
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// Before version 8, the same fields have other types.
async fn fetch_one_group(call: &Call, request: OffsetFetchRequest, deadline: Instant) -> OffsetFetchResponse {
    let asked: Option<Asked> = request.topics.map(|topics| {
        topics.into_iter().map(|topic| (topic.name, Uuid::nil(), topic.partition_indexes)).collect()
    });
    let query = Query {
        group: &request.group_id,
        member: None,
        asked: asked.as_ref(),
        require_stable: request.require_stable,
    };
    let topics = match fetch(call, query, deadline).await {
        Ok(topics) => topics,
        Err(error) if call.version >= 2 => {
            return OffsetFetchResponse::default().with_error_code(error.code());
        }
        // Version 1 has only the partitions to carry an error.
        Err(error) => {
            chosen(&asked.unwrap_or_default(), |_, index| entry(index, None).with_error_code(error.code()))
        }
    };
    let topics = topics.into_iter().map(|topic| {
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

async fn fetch(
    call: &Call,
    query: Query<'_>,
    deadline: Instant,
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    call.on_group(Describe, query.group)?;
    let broker = call.broker();
    let read = broker.coordinator.groups.read(broker, query.group, deadline, |groups, context| {
        let group = groups.group(query.group);
        if let Some((consumers, (member_id, epoch))) = group.and_then(Group::consumers).zip(query.member) {
            consumers.admit_fetch(member_id, epoch).map_err(|error| refusal(broker, query.group, &error))?;
        }
        let find = |topic: &str, index| match group {
            _ if call.version >= FIRST_BY_ID && topic.is_empty() => {
                entry(index, None).with_error_code(ResponseError::UnknownTopicId.code())
            }
            _ if let Err(error) = call.on_topic(Describe, topic) => {
                entry(index, None).with_error_code(error.code())
            }
            Some(group) if query.require_stable && group.is_unstable(topic, index) => {
                entry(index, None).with_error_code(ResponseError::UnstableOffsetCommit.code())
            }
            _ => entry(index, group.and_then(|group| group.offset(topic, index, context))),
        };
        call.session.outsider.has_read(query.group, group);
        Ok(match query.asked {
            Some(asked) => chosen(asked, find),
            None => chosen(&group.map(|group| all(call, group, context)).unwrap_or_default(), find),
        })
    });
    read.await?
}

fn chosen(
    asked: &Asked,
    find: impl Fn(&str, i32) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let mut seen = BTreeSet::new();
    let topics = asked.iter().map(|(name, id, indexes)| {
        let distinct = indexes.iter().filter(|&&index| seen.insert((index, name, id)));
        let partitions = distinct.map(|&index| find(name, index));
        OffsetFetchResponseTopics::default()
            .with_name(name.clone())
            .with_topic_id(*id)
            .with_partitions(partitions.collect())
    });
    topics.collect()
}

fn all(call: &Call, group: &Group, context: &Context) -> Asked {
    let offsets: Vec<_> = group.offsets(context).filter(|(topic, ..)| call.sees_topic(topic)).collect();
    let topics = offsets.chunk_by(|(one, ..), (next, ..)| one == next);
    let asked = topics.map(|offsets| {
        let (name, _, committed) = offsets[0];
        (text(name).into(), uuid(committed.topic_id), offsets.iter().map(|(_, index, _)| *index).collect())
    });
    asked.collect()
}

fn entry(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset.0))
        .with_committed_leader_epoch(LeaderEpoch::to_wire(
            committed.and_then(|committed| committed.leader_epoch),
        ))
        .with_metadata(Some(text(committed.map_or("", |committed| &committed.metadata))))
}
