//! ConsumerGroupDescribe (key 69), for groups of the new protocol. Version 1 tells which members
//! are still classic. A group that is named twice is described once.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use tailrace_coordinator::{ConsumerGroup, Partitions, Topics};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_wire::uuid;

use super::consumer_group_heartbeat::by_topic;
use crate::api::{Call, text};
use crate::coordinator::{self, Context};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: Call, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for id in request.group_ids.iter().filter(|id| seen.insert(*id)).collect::<Vec<_>>() {
        let read = broker.coordinator.groups.read(broker, id, deadline, |groups, context| {
            Some(describe(groups.group(id)?.consumers()?, context, call.version))
        });
        let found = match call.on_group(Describe, id) {
            Ok(()) if id.is_empty() => Err(ResponseError::InvalidGroupId),
            Ok(()) => read.await,
            Err(error) => Err(error),
        };
        let shows_too_much = |group: &DescribedGroup| {
            let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            assignments
                .flat_map(|it| &it.topic_partitions)
                .any(|it| call.on_topic(Describe, &it.topic_name).is_err())
        };
        let mut group = match found {
            Ok(Some(group)) if shows_too_much(&group) => {
                DescribedGroup::default().with_error_code(ResponseError::TopicAuthorizationFailed.code())
            }
            Ok(Some(group)) => group,
            Ok(None) => DescribedGroup::default()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some("there is no such group under the new consumer protocol".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = call.operations_on(Kind::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

fn describe(group: &ConsumerGroup, context: &Context, version: i16) -> DescribedGroup {
    let members = group.members().iter().map(|(id, member)| {
        Member::default()
            .with_member_id(text(id))
            .with_instance_id(member.profile.instance_id.as_deref().map(text))
            .with_rack_id(member.rack.as_deref().map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&member.profile.client_id))
            .with_client_host(text(&member.profile.client_host))
            .with_subscribed_topic_names(
                member.subscription.topics.iter().map(|name| text(name).into()).collect(),
            )
            .with_subscribed_topic_regex(Some(text(
                member.subscription.pattern.as_deref().unwrap_or_default(),
            )))
            .with_assignment(assignment(&member.assigned.keys().copied().collect(), context))
            .with_target_assignment(assignment(&member.target, context))
            .with_member_type(if version >= 1 { (!member.is_classic()).into() } else { -1 })
    });
    DescribedGroup::default()
        .with_group_state(group.state().name().into())
        .with_group_epoch(group.record().epoch)
        .with_assignment_epoch(group.record().assigned_epoch)
        .with_assignor_name(group.record().assignor.name().into())
        .with_members(members.collect())
}

fn assignment(partitions: &Partitions, context: &Context) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let topic = TopicPartitions::default().with_topic_id(uuid(id)).with_partitions(indexes);
        Some(topic.with_topic_name(text(context.name(id)?).into()))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
