//! DeleteAcls (key 31).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use tailrace_metadata::Command;
use tailrace_metadata::acls::{Acl, Acls, Operation};

use super::Filter;
use crate::api::admin::{self, MAX_ITEMS};
use crate::api::{Call, acls, text};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 1..=3;

type Matches = Result<Vec<Acl>, Refused>;

pub async fn handle(call: Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let found =
        delete(&call, &request).await.unwrap_or_else(|refused| vec![Err(refused); request.filters.len()]);
    let results = found.into_iter().map(|matches| {
        let (code, message) = code_and_message(&matches);
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(matches.iter().flatten().map(entry).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

async fn delete(call: &Call, request: &DeleteAclsRequest) -> Result<Vec<Matches>, Refused> {
    acls::check(call, Operation::Alter)?;
    if request.filters.len() > MAX_ITEMS {
        return admin::too_many();
    }
    let deadline = admin::deadline(admin::DEFAULT_TIMEOUT_MS);
    let (image, mut found, mut remove) =
        (admin::current_image(call, deadline).await?, Vec::new(), Vec::new());
    for filter in &request.filters {
        let matches = find(image.acls(), filter);
        remove.extend(matches.iter().flatten().cloned());
        if remove.len() > MAX_ITEMS {
            return refuse(PolicyViolation, format!("one request deletes at most {MAX_ITEMS} ACLs"));
        }
        found.push(matches);
        tokio::task::coop::consume_budget().await;
    }
    call.broker().submit_one(Command::AlterAcls { add: Vec::new(), remove }, deadline).await?;
    Ok(found)
}

fn find(acls: &Acls, asked: &DeleteAclsFilter) -> Matches {
    let filter = Filter {
        kind: asked.resource_type_filter,
        name: asked.resource_name_filter.as_deref(),
        pattern: asked.pattern_type_filter,
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: asked.operation,
        permission: asked.permission_type,
    };
    filter.check().map(|()| acls.iter().filter(|acl| filter.matches(acl)).cloned().collect())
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
