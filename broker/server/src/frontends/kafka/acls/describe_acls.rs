//! DescribeAcls (key 29).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::Filter;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(ctx: RequestContext, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = Filter {
        kind: request.resource_type_filter,
        name: request.resource_name_filter.as_deref(),
        pattern: request.pattern_type_filter,
        principal: request.principal_filter.as_deref(),
        host: request.host_filter.as_deref(),
        operation: request.operation,
        permission: request.permission_type,
    };
    let found = ctx.ops().describe_acls(ctx.principal(), filter.translate());
    let Ok(acls) = &found else {
        let (code, message) = code_and_message(&found);
        return DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    };
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for acl in acls {
        let entry = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8);
        by_resource.entry((acl.kind, acl.pattern, &acl.name)).or_default().push(entry);
    }
    let resources = by_resource.into_iter().map(|((kind, pattern, name), acls)| {
        let resource = DescribeAclsResource::default().with_resource_type(kind as i8).with_acls(acls);
        resource.with_pattern_type(pattern as i8).with_resource_name(text(name))
    });
    DescribeAclsResponse::default().with_resources(resources.collect())
}
