//! ShareGroupDescribe (key 77). A group that is named twice is described once.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ShareGroupDescribeRequest, ShareGroupDescribeResponse};
use tailrace_coordinator::{ShareGroup, Topics};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_wire::uuid;

use super::read_group;
use crate::api::{Call, text};
use crate::coordinator::Context;
use crate::refused::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 1..=1;

pub async fn handle(call: Call, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for id in request.group_ids.iter().filter(|id| seen.insert(*id)).collect::<Vec<_>>() {
        let found = read_group(&call, id, describe).await.and_then(|group| {
            let mut topics = group.members.iter().flat_map(|it| &it.assignment.topic_partitions);
            topics.try_for_each(|it| call.on_topic(Describe, &it.topic_name))?;
            Ok(group)
        });
        let (code, message) = code_and_message(&found);
        let mut group = found.unwrap_or_default().with_error_code(code).with_error_message(message);
        if request.include_authorized_operations && code == 0 {
            group.authorized_operations = call.operations_on(Kind::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ShareGroupDescribeResponse::default().with_groups(groups)
}

fn describe(group: &ShareGroup, context: &Context) -> DescribedGroup {
    let members = group.members().iter().map(|(id, member)| {
        let topics = member.assigned.iter().filter_map(|(id, count)| {
            let topic =
                TopicPartitions::default().with_topic_id(uuid(*id)).with_partitions((0..*count).collect());
            Some(topic.with_topic_name(text(context.name(*id)?).into()))
        });
        Member::default()
            .with_member_id(text(id))
            .with_rack_id(member.rack.as_deref().map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&member.profile.client_id))
            .with_client_host(text(&member.profile.client_host))
            .with_subscribed_topic_names(member.topics.iter().map(|name| text(name).into()).collect())
            .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
    });
    DescribedGroup::default()
        .with_group_state(group.state().name().into())
        .with_group_epoch(group.epoch())
        .with_assignment_epoch(group.epoch())
        .with_assignor_name("simple".into())
        .with_members(members.collect())
}
