//! DescribeAcls (key 29).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use tailrace_metadata::acls::Operation::Describe;

use super::Filter;
use crate::api::{Call, acls, text};
use crate::refused::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(call: Call, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = Filter {
        kind: request.resource_type_filter,
        name: request.resource_name_filter.as_deref(),
        pattern: request.pattern_type_filter,
        principal: request.principal_filter.as_deref(),
        host: request.host_filter.as_deref(),
        operation: request.operation,
        permission: request.permission_type,
    };
    let (checked, image) = (acls::check(&call, Describe).and(filter.check()), call.broker().node.image());
    if let (code, message) = code_and_message(&checked)
        && code != 0
    {
        return DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    }
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for acl in image.acls().iter().filter(|acl| filter.matches(acl)) {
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
