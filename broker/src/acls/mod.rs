//! `tailrace acls`.

mod choice;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use choice::{Choice, Scope};
use clap::Subcommand;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use tailrace_client::{Connection, check_explained};
use tailrace_metadata::acls::{Acl, Kind, Operation, Pattern, Permission, USER};
use tailrace_metadata::owners::Owned;

use crate::common::output::{self, Row};
use crate::common::{Family, confirm, managed};

const VERSIONS: std::ops::RangeInclusive<i16> = 1..=3;
/// Kafka's code for any value, in a filter.
const ANY: i8 = 1;
/// Each filter is held against every ACL, so a request with many would take long.
const REMOVED_AT_ONCE: usize = 500;

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show the ACLs (the default), or those that apply to a user or a resource
    List(Scope),
    /// Let a user produce, consume or do single operations, or deny those
    Add(Choice),
    /// Remove what `add` makes of the same flags. Any that are left out match all, but denials need --deny
    Remove {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        confirm: confirm::Flags,
    },
}

/// What clap cannot see.
pub fn check(flags: &Flags) -> Result<()> {
    match &flags.command {
        Some(Command::Add(choice)) => choice.to_add().map(drop),
        Some(Command::Remove { choice, .. }) => choice.check_removal(),
        _ => Ok(()),
    }
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::List(Scope::default())) {
        Command::List(scope) => {
            let mut acls = list(broker).await?;
            scope.narrow(&mut acls);
            remote.output.print(&acls)
        }
        Command::Add(choice) => {
            let acls = choice.to_add()?;
            warn_of_users(broker, &acls).await?;
            add(broker, &acls).await.context("cannot add the ACLs")?;
            remote.output.print(&acls)
        }
        Command::Remove { choice, confirm } => {
            let mut acls = list(broker).await?;
            choice.narrow(&mut acls);
            ensure!(
                !acls.is_empty(),
                "no ACL matches; `tailrace acls` lists them, and some need --prefixed or --deny"
            );
            warn_of_users(broker, &acls).await?;
            confirm.ask(&output::table(&acls), "Remove these?")?;
            for some in acls.chunks(REMOVED_AT_ONCE) {
                remove(broker, some).await.context("cannot remove the ACLs")?;
            }
            remote.output.print(&acls)
        }
    }
}

async fn warn_of_users(broker: &mut Connection, acls: &[Acl]) -> Result<()> {
    for user in BTreeSet::from_iter(acls.iter().filter_map(|acl| acl.principal.strip_prefix(USER))) {
        managed::warn_if(broker, Owned::User, user, |owner| owner.acls).await?;
    }
    Ok(())
}

async fn list(broker: &mut Connection) -> Result<Vec<Acl>> {
    let all = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let reply = broker.call(VERSIONS, &all).await?;
    check_explained(reply.error_code, reply.error_message).context("cannot list the ACLs")?;
    let acls = reply.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|acl| {
            Some(Acl {
                principal: acl.principal.to_string(),
                kind: Kind::from_code(resource.resource_type)?,
                pattern: Pattern::from_code(resource.pattern_type)?,
                name: resource.resource_name.to_string(),
                host: acl.host.to_string(),
                operation: Operation::from_code(acl.operation)?,
                permission: Permission::from_code(acl.permission_type)?,
            })
        })
    });
    let mut acls =
        acls.collect::<Option<Vec<_>>>().context("an ACL is of a kind that this command does not know")?;
    acls.sort();
    Ok(acls)
}

async fn add(broker: &mut Connection, acls: &[Acl]) -> Result<()> {
    let creations = acls.iter().cloned().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.kind as i8)
            .with_resource_name(acl.name.into())
            .with_resource_pattern_type(acl.pattern as i8)
            .with_principal(acl.principal.into())
            .with_host(acl.host.into())
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let reply =
        broker.call(VERSIONS, &CreateAclsRequest::default().with_creations(creations.collect())).await?;
    Ok(reply.results.into_iter().try_for_each(|it| check_explained(it.error_code, it.error_message))?)
}

/// Exactly these, and none that has been added since they were shown.
async fn remove(broker: &mut Connection, acls: &[Acl]) -> Result<()> {
    let filters = acls.iter().cloned().map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.kind as i8)
            .with_resource_name_filter(Some(acl.name.into()))
            .with_pattern_type_filter(acl.pattern as i8)
            .with_principal_filter(Some(acl.principal.into()))
            .with_host_filter(Some(acl.host.into()))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let reply = broker.call(VERSIONS, &DeleteAclsRequest::default().with_filters(filters.collect())).await?;
    Ok(reply
        .filter_results
        .into_iter()
        .try_for_each(|it| check_explained(it.error_code, it.error_message))?)
}

impl Row for Acl {
    const COLUMNS: &[&str] = &["PRINCIPAL", "PERMISSION", "OPERATION", "KIND", "NAME", "PATTERN", "HOST"];

    fn cells(&self) -> Vec<String> {
        let Acl { principal, permission, operation, kind, name, pattern, host } = self;
        let words = [format!("{permission:?}"), format!("{operation:?}"), format!("{kind:?}")];
        [&[principal.clone()][..], &words, &[name.clone(), format!("{pattern:?}"), host.clone()]].concat()
    }
}
