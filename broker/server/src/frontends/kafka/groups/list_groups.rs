//! ListGroups (key 16). Version 4 filters by state, and 5 by type. A broker lists only the groups
//! that it coordinates, so clients ask them all.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::acls::{CLUSTER, Kind};

use crate::api::{Call, text};
use crate::coordinator;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let (types, states) = (Filter::of(&request.types_filter), Filter::of(&request.states_filter));
    let (broker, sees_all) = (call.broker(), call.may(Describe, Kind::Cluster, CLUSTER));
    let shards = broker.coordinator.groups.read_all(broker, coordinator::deadline(broker), |groups, _| {
        let listed = groups
            .groups()
            .filter(|group| types.passes(group.kind()) && states.passes(group.state().name()))
            .filter(|group| sees_all || call.may(Describe, Kind::Group, group.id()))
            .map(|group| {
                ListedGroup::default()
                    .with_group_id(text(group.id()).into())
                    .with_protocol_type(text(group.protocol_type()))
                    .with_group_state(group.state().name().into())
                    .with_group_type(group.kind().into())
            });
        listed.collect::<Vec<_>>()
    });
    match coordinator::gather(shards.await) {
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
