//! ConsumerGroupDescribe (key 69), for groups of the new protocol. Version 1 tells which members
//! are still classic. A group that is named twice is described once.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use tailrace_coordinator::{ConsumerGroup, Partitions, Topics};
use tailrace_metadata::acls::Kind;
use tailrace_wire::uuid;

use super::consumer_group_heartbeat::by_topic;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::{distinct, text};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    ctx: RequestContext,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let (mut groups, deadline) = (Vec::new(), ctx.ops().coordinator_deadline());
    for id in distinct(&request.group_ids, |id| *id) {
        let found = ctx.ops().describe_consumer_group(ctx.principal(), id, deadline, |group, topics| {
            describe(group, topics, ctx.version)
        });
        let mut group = match found.await {
            Ok(Some(group)) => group,
            Ok(None) => DescribedGroup::default()
                .with_error_code(ResponseError::GroupIdNotFound.code())
                .with_error_message(Some("there is no such group under the new consumer protocol".into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ctx.operations_on(Kind::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

fn describe(group: &ConsumerGroup, context: &dyn Topics, version: i16) -> DescribedGroup {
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

fn assignment(partitions: &Partitions, context: &dyn Topics) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let topic = TopicPartitions::default().with_topic_id(uuid(id)).with_partitions(indexes);
        Some(topic.with_topic_name(text(context.name(id)?).into()))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
