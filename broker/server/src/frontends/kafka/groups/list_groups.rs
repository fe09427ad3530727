//! ListGroups (key 16). Version 4 filters by state, and 5 by type. A broker lists only the groups
//! that it coordinates, so clients ask them all.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use tailrace_coordinator::Group;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: ListGroupsRequest) -> ListGroupsResponse {
    let (types, states) = (Filter::of(&request.types_filter), Filter::of(&request.states_filter));
    let show = |group: &Group| {
        (types.passes(group.kind()) && states.passes(group.state().name())).then(|| {
            ListedGroup::default()
                .with_group_id(text(group.id()).into())
                .with_protocol_type(text(group.protocol_type()))
                .with_group_state(group.state().name().into())
                .with_group_type(group.kind().into())
        })
    };
    match ctx.ops().list_groups(ctx.principal(), show).await {
        Ok(groups) => ListGroupsResponse::default().with_groups(groups),
        Err(error) => ListGroupsResponse::default().with_error_code(error.code()),
    }
}

struct Filter(BTreeSet<String>);

impl Filter {
    fn of(wanted: &[StrBytes]) -> Filter {
        Filter(wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect())
    }

    fn passes(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(&name.to_ascii_lowercase())
    }
}
