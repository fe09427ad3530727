//! CreateAcls (key 30).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use tailrace_metadata::acls::{Acl, Kind, Operation, Pattern, Permission};
use tailrace_partition::refuse;

use crate::frontends::kafka::change_options;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(ctx: RequestContext, request: CreateAclsRequest) -> CreateAclsResponse {
    let vague =
        || refuse(InvalidRequest, "an ACL names one resource type, pattern, operation and permission");
    let acls = request.creations.iter().map(|creation| acl(creation).map_or_else(vague, Ok)).collect();
    let results =
        ctx.ops().create_acls(ctx.principal(), acls, change_options(false, 0)).await.into_iter().map(
            |(_, answer)| {
                let (code, message) = code_and_message(&answer);
                AclCreationResult::default().with_error_code(code).with_error_message(message)
            },
        );
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(creation: &AclCreation) -> Option<Acl> {
    Some(Acl {
        principal: creation.principal.to_string(),
        kind: Kind::from_code(creation.resource_type)?,
        pattern: Pattern::from_code(creation.resource_pattern_type)?,
        name: creation.resource_name.to_string(),
        host: creation.host.to_string(),
        operation: Operation::from_code(creation.operation)?,
        permission: Permission::from_code(creation.permission_type)?,
    })
}
