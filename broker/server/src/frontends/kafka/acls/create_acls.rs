//! CreateAcls (key 30).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use tailrace_metadata::Command;
use tailrace_metadata::acls::{Acl, Kind, Operation, Pattern, Permission};

use crate::api::{Call, acls, admin};
use crate::refused::{code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

pub async fn handle(call: Call, request: CreateAclsRequest) -> CreateAclsResponse {
    let checked = acls::check(&call, Operation::Alter);
    let numbered: Vec<_> = request.creations.iter().enumerate().collect();
    let answers = admin::decide(
        &call,
        &numbered,
        |(place, _)| *place,
        |_, (_, creation)| match checked.clone().map(|()| acl(creation))? {
            Some(acl) => Ok(Command::AlterAcls { add: vec![acl], remove: Vec::new() }),
            None => {
                refuse(InvalidRequest, "an ACL names one resource type, pattern, operation and permission")
            }
        },
        false,
        admin::deadline(admin::DEFAULT_TIMEOUT_MS),
    );
    let results = answers.await.into_iter().map(|(_, answer)| {
        let (code, message) = code_and_message(&answer);
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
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
