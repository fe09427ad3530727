//! ACLs, and what they allow.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::acls::{Acl, CLUSTER, Kind, Operation, USER, user_named};

use crate::frontends::http::input::{Body, Query};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::{List, MAX_LIMIT, Paging};
use crate::frontends::http::problem::{Problem, check_unmanaged};
use crate::frontends::http::routes::Routes;
use crate::ops::{AccessCheck, AclFilter, ManagedBy, PatternFilter};

pub fn add(routes: &mut Routes) {
    routes.add("GET /acls", list_acls, "The ACLs");
    routes.add("POST /acls", create_acls, "Add ACLs. If one is not valid, none is added");
    routes.add("POST /acls/delete", delete_acls, "Delete exactly these ACLs");
    routes.add("GET /access", check_access, "May this user do that, and by which rule?");
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// Such as `User:billing`.
    principal: Option<String>,
    kind: Option<Kind>,
    /// Those that apply to this resource, by its name, a prefix or `*`.
    name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    #[schemars(length(max = MAX_LIMIT))]
    acls: Vec<Acl>,
}

#[derive(Serialize, JsonSchema)]
struct ListedAcl {
    #[serde(flatten)]
    acl: Acl,
    managed_by: Option<ManagedBy>,
}

#[derive(Serialize, JsonSchema)]
struct DeletedAcls {
    /// Those that existed.
    items: Vec<Acl>,
}

#[derive(Deserialize, JsonSchema)]
struct Question {
    /// Without `User:`. By default, whoever asks.
    user: Option<String>,
    /// The IP address that the user comes from.
    host: Option<String>,
    operation: Operation,
    kind: Kind,
    /// Needless for the cluster.
    name: Option<String>,
}

impl Named {
    fn check(&self, call: &Call) -> Result<(), Problem> {
        if self.acls.len() > MAX_LIMIT {
            return Err(Problem::malformed(format!("name at most {MAX_LIMIT} ACLs at once")));
        }
        self.acls.iter().try_for_each(|acl| check_unmanaged("this user's ACLs", owner(call, acl)))
    }
}

fn owner(call: &Call, acl: &Acl) -> Option<ManagedBy> {
    call.ops().rights_managed_by(call.principal(), acl.principal.strip_prefix(USER)?, None)
}

async fn list_acls(
    call: Call,
    Query(Choice { principal, kind, name }): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<List<ListedAcl>> {
    let principal = principal.map(|it| format!("{USER}{}", user_named(&it)));
    let (name, principal) = (name.as_deref(), principal.as_deref());
    let filter = AclFilter {
        kind,
        name,
        pattern: PatternFilter::Match,
        principal,
        host: None,
        operation: None,
        permission: None,
    };
    let all = call.ops().describe_acls(call.principal(), Ok(filter))?;
    let of_one_user = |acls: &[Acl]| {
        let managed_by = owner(&call, &acls[0]);
        Vec::from_iter(acls.iter().map(|acl| ListedAcl { acl: acl.clone(), managed_by: managed_by.clone() }))
    };
    let all = Vec::from_iter(all.chunk_by(|a, b| a.principal == b.principal).flat_map(of_one_user));
    call.list(all, paging, |it| Some(it.acl.clone())).await
}

async fn create_acls(call: Call, Body(named, _turn): Body<Named>) -> Result<Done, Problem> {
    named.check(&call)?;
    call.ops().add_acls(call.principal(), named.acls, call.change(false)).await?;
    Ok(Done)
}

async fn delete_acls(call: Call, Body(named, _turn): Body<Named>) -> Answer<DeletedAcls> {
    named.check(&call)?;
    let filters = named.acls.iter().map(|acl| {
        Ok(AclFilter {
            kind: Some(acl.kind),
            name: Some(&acl.name),
            pattern: PatternFilter::Only(acl.pattern),
            principal: Some(&acl.principal),
            host: Some(&acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        })
    });
    let found =
        call.ops().delete_acls(call.principal(), filters.collect(), call.change(false).deadline).await?;
    Ok(call.outcome(DeletedAcls { items: found.into_iter().flatten().flatten().collect() }))
}

async fn check_access(
    call: Call,
    Query(Question { user, host, operation, kind, name }): Query<Question>,
) -> Answer<AccessCheck> {
    let host = host
        .map(|it| it.trim().parse::<IpAddr>().map_err(|_| Problem::refused("host must be an IP address")))
        .transpose()?;
    let name = if kind == Kind::Cluster { Some(CLUSTER) } else { name.as_deref() };
    let name = name.ok_or_else(|| Problem::refused("give the name of the resource"))?;
    let user = user.as_deref().map_or(call.principal().user(), user_named);
    call.json(call.ops().check_access(call.principal(), (user, host), (operation, kind, name))?).await
}
