//! ShareGroupDescribe (key 77). A group that is named twice is described once.

use std::ops::RangeInclusive;

use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ShareGroupDescribeRequest, ShareGroupDescribeResponse};
use tailrace_coordinator::{ShareGroup, Topics};
use tailrace_metadata::acls::Kind;
use tailrace_wire::uuid;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::{distinct, text};

pub const VERSIONS: RangeInclusive<i16> = 1..=1;

pub async fn handle(ctx: RequestContext, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in distinct(&request.group_ids, |id| *id) {
        let found = ctx.ops().describe_share_group(ctx.principal(), id, describe).await;
        let (code, message) = code_and_message(&found);
        let mut group = found.unwrap_or_default().with_error_code(code).with_error_message(message);
        if request.include_authorized_operations && code == 0 {
            group.authorized_operations = ctx.operations_on(Kind::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ShareGroupDescribeResponse::default().with_groups(groups)
}

fn describe(group: &ShareGroup, context: &dyn Topics) -> DescribedGroup {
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
