//! Listing, creating and deleting ACLs.

use kafka_protocol::ResponseError::{PolicyViolation, SecurityDisabled};
use tailrace_metadata::acls::{Acl, Acls, Kind, Operation, Pattern, Permission};
use tailrace_metadata::{Command, Image, Outcome};
use tailrace_partition::{ApiError, refuse};
use tokio::time::Instant;

use super::Ops;
use super::changes::{Answers, ChangeOptions, MAX_ITEMS, check_count};
use crate::services::auth::Principal;

/// `None` is any.
pub struct AclFilter<'a> {
    pub kind: Option<Kind>,
    pub name: Option<&'a str>,
    pub pattern: PatternFilter,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PatternFilter {
    Any,
    /// Every ACL that applies to the name.
    Match,
    Only(Pattern),
}

type Matches = Result<Vec<Acl>, ApiError>;

impl AclFilter<'_> {
    fn matches(&self, acl: &Acl) -> bool {
        let is_named =
            |name| if self.pattern == PatternFilter::Match { acl.covers(name) } else { name == acl.name };
        self.kind.is_none_or(|kind| kind == acl.kind)
            && !matches!(self.pattern, PatternFilter::Only(pattern) if pattern != acl.pattern)
            && self.operation.is_none_or(|operation| operation == acl.operation)
            && self.permission.is_none_or(|permission| permission == acl.permission)
            && self.name.is_none_or(is_named)
            && self.principal.is_none_or(|principal| principal == acl.principal)
            && self.host.is_none_or(|host| host == acl.host)
    }

    fn among(&self, acls: &Acls) -> Vec<Acl> {
        acls.iter().filter(|acl| self.matches(acl)).cloned().collect()
    }
}

impl Ops {
    pub fn describe_acls(&self, principal: &Principal, filter: Result<AclFilter, ApiError>) -> Matches {
        self.check_acls_apply(principal, Operation::Describe)?;
        Ok(filter?.among(self.broker.env.image().acls()))
    }

    pub async fn create_acls(
        &self,
        principal: &Principal,
        acls: Vec<Result<Acl, ApiError>>,
        options: ChangeOptions,
    ) -> Answers<Outcome> {
        let (checked, numbered) = (
            self.check_acls_apply(principal, Operation::Alter),
            Vec::from_iter(acls.into_iter().enumerate()),
        );
        let plan = |_: &Image, _, (_, acl): &(usize, Result<Acl, ApiError>)| {
            Ok(Command::AlterAcls { add: vec![checked.clone().and(acl.clone())?], remove: Vec::new() })
        };
        self.decide(&numbered, |(place, _)| *place, plan, options).await
    }

    /// All or none: an Allow without the Deny that was sent with it would open too much.
    pub async fn add_acls(
        &self,
        principal: &Principal,
        add: Vec<Acl>,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        self.check_acls_apply(principal, Operation::Alter)?;
        self.decide_all(vec![Command::AlterAcls { add, remove: Vec::new() }], options).await
    }

    /// Returns what each filter matched.
    pub async fn delete_acls(
        &self,
        principal: &Principal,
        filters: Vec<Result<AclFilter<'_>, ApiError>>,
        deadline: Instant,
    ) -> Result<Vec<Matches>, ApiError> {
        self.check_acls_apply(principal, Operation::Alter)?;
        check_count(filters.len())?;
        let (image, mut found, mut remove) = (self.current_image(deadline).await?, Vec::new(), Vec::new());
        for filter in filters {
            let matches = filter.map(|filter| filter.among(image.acls()));
            remove.extend(matches.iter().flatten().cloned());
            if remove.len() > MAX_ITEMS {
                return refuse(PolicyViolation, format!("one request deletes at most {MAX_ITEMS} ACLs"));
            }
            found.push(matches);
            tokio::task::coop::consume_budget().await;
        }
        self.broker.submit_one(Command::AlterAcls { add: Vec::new(), remove }, deadline).await?;
        Ok(found)
    }

    fn check_acls_apply(&self, principal: &Principal, operation: Operation) -> Result<(), ApiError> {
        self.authorizer(principal).on_cluster(operation)?;
        match self.broker.node.options.authenticates() {
            true => Ok(()),
            false => refuse(SecurityDisabled, "the cluster has no authentication, so ACLs would not apply"),
        }
    }
}
