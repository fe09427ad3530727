//! DeleteGroups (key 42), for groups without members. Version 3 adds words to a refusal.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(ctx: RequestContext, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = Vec::from_iter(request.groups_names.iter().map(|id| id.as_str()).collect::<BTreeSet<_>>());
    let results =
        ctx.ops().delete_groups(ctx.principal(), &ids).await.into_iter().zip(ids).map(|(outcome, id)| {
            let mut result = DeletableGroupResult::default().with_group_id(text(id).into());
            (result.error_code, result.error_message) = code_and_message(&outcome);
            result
        });
    DeleteGroupsResponse::default().with_results(results.collect())
}
