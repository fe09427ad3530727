//! DescribeGroups (key 15). Version 4 shows static members, and from 6 a missing group is an error
//! (KIP-1043). A group that is named twice is described once.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use tailrace_coordinator::{Description, MemberRecord};
use tailrace_metadata::acls::Kind;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::distinct;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

pub async fn handle(ctx: RequestContext, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let (mut groups, deadline) = (Vec::new(), ctx.ops().coordinator_deadline());
    for id in distinct(&request.groups, |id| *id) {
        let mut group = match ctx.ops().describe_group(ctx.principal(), id, deadline).await {
            Ok(Some(description)) => describe(description),
            Ok(None) => missing(ctx.version),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ctx.operations_on(Kind::Group, id);
        }
        groups.push(group.with_group_id(id.clone()));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

fn describe(description: Description) -> DescribedGroup {
    let members =
        description.members.into_iter().map(|MemberRecord { id, profile, subscription, assignment }| {
            DescribedGroupMember::default()
                .with_member_id(id.into())
                .with_group_instance_id(profile.instance_id.map(Into::into))
                .with_client_id(profile.client_id.into())
                .with_client_host(profile.client_host.into())
                .with_member_metadata(subscription)
                .with_member_assignment(assignment)
        });
    DescribedGroup::default()
        .with_group_state(description.state.name().into())
        .with_protocol_type(description.protocol_type.into())
        .with_protocol_data(description.protocol.into())
        .with_members(members.collect())
}

fn missing(version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    if version < 6 {
        return dead;
    }
    let message = "there is no such group under the classic protocol".into();
    dead.with_error_code(ResponseError::GroupIdNotFound.code()).with_error_message(Some(message))
}
