//! DeleteAcls (key 31).

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use tailrace_metadata::acls::Acl;
use tailrace_partition::ApiError;

use super::Filter;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::{deadline, text};
use crate::ops::AclFilter;

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(ctx: RequestContext, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let filters = request.filters.iter().map(filter).collect();
    let found = ctx.ops().delete_acls(ctx.principal(), filters, deadline(0)).await;
    let found = found.unwrap_or_else(|refused| vec![Err(refused); request.filters.len()]);
    let results = found.into_iter().map(|matches| {
        let (code, message) = code_and_message(&matches);
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(matches.iter().flatten().map(entry).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn filter(asked: &DeleteAclsFilter) -> Result<AclFilter<'_>, ApiError> {
    let filter = Filter {
        kind: asked.resource_type_filter,
        name: asked.resource_name_filter.as_deref(),
        pattern: asked.pattern_type_filter,
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: asked.operation,
        permission: asked.permission_type,
    };
    filter.translate()
}

fn entry(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
