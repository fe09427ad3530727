//! The ACLs that a command line means: [`Choice`].

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tailrace_metadata::acls::Operation::{self, All, Create, Describe, Read, Write};
use tailrace_metadata::acls::{Acl, CLUSTER, Kind, Pattern, Permission, USER, WILDCARD, user_named};

/// Whose, and on what.
#[derive(Args, Default)]
#[group(skip)]
pub struct Scope {
    /// A user's name, or * for all users
    #[arg(long = "user", visible_alias = "principal", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    users: Vec<String>,
    /// A topic, or * for all. Like the others, it may be repeated
    #[arg(long = "topic", value_name = "NAME", value_parser = topic)]
    topics: Vec<String>,
    /// A group, or * for all
    #[arg(long = "group", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    groups: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long = "transactional-id", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    transactional_ids: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Choice {
    #[command(flatten)]
    scope: Scope,
    /// The names stand for all that begin with them
    #[arg(long, conflicts_with = "cluster")]
    prefixed: bool,
    /// Write, Describe and Create on the topics, and Write and Describe on the transactional ids
    #[arg(long, requires = "topics")]
    producer: bool,
    /// Read and Describe on the topics, and Read on the groups
    #[arg(long, requires_all = ["topics", "groups"])]
    consumer: bool,
    /// Such as Read, Write, Describe, AlterConfigs or All
    #[arg(long = "operation", value_name = "NAME,...", value_delimiter = ',', value_parser = operation)]
    operations: Vec<Operation>,
    /// A denial, which wins over every allowance
    #[arg(long, conflicts_with_all = ["producer", "consumer"])]
    deny: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "ADDRESS")]
    host: Option<std::net::IpAddr>,
}

/// An ACL for a name that no topic can have would never apply.
fn topic(name: &str) -> Result<String, String> {
    match name.strip_suffix(WILDCARD) {
        Some("") => Ok(name.into()),
        Some(prefix) => Err(format!("only a lone * is a wildcard; give {prefix} with --prefixed")),
        // As a prefix, a lone dot is a name too.
        None if [".", ".."].contains(&name) => Ok(name.into()),
        None => crate::common::args::topic(name).map_err(|why| why.message),
    }
}

fn operation(text: &str) -> Result<Operation, String> {
    let kinds = [Kind::Topic, Kind::Cluster].into_iter();
    let mut known = Vec::from_iter(kinds.flat_map(Kind::operations).copied().chain([All]));
    known.sort();
    known.dedup();
    let found =
        known.iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&text.trim().replace(['-', '_'], "")));
    found.copied().ok_or_else(|| format!("expected one of {known:?}"))
}

impl Scope {
    fn principals(&self) -> Vec<String> {
        self.users.iter().map(|name| format!("{USER}{}", user_named(name))).collect()
    }

    fn resources(&self) -> Vec<(Kind, &str)> {
        let named = [
            (Kind::Topic, &self.topics),
            (Kind::Group, &self.groups),
            (Kind::TransactionalId, &self.transactional_ids),
        ];
        let named =
            named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((Kind::Cluster, CLUSTER))).collect()
    }

    /// Keeps those that apply, also through a prefix or a wildcard.
    pub fn narrow(&self, acls: &mut Vec<Acl>) {
        let (principals, resources) = (self.principals(), self.resources());
        let is_for_all = |acl: &Acl| acl.principal.strip_prefix(USER) == Some(WILDCARD);
        acls.retain(|acl| principals.is_empty() || principals.contains(&acl.principal) || is_for_all(acl));
        acls.retain(|acl| {
            resources.is_empty() || resources.iter().any(|(kind, name)| *kind == acl.kind && acl.covers(name))
        });
    }
}

impl Choice {
    fn pattern(&self) -> Pattern {
        if self.prefixed { Pattern::Prefixed } else { Pattern::Literal }
    }

    fn permission(&self) -> Permission {
        if self.deny { Permission::Deny } else { Permission::Allow }
    }

    fn names_operations(&self) -> bool {
        self.producer || self.consumer || !self.operations.is_empty()
    }

    /// The roles are those of kafka-acls.sh.
    fn operations_on(&self, kind: Kind) -> Vec<Operation> {
        let (producer, consumer): (&[_], &[_]) = match kind {
            Kind::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            Kind::Group => (&[], &[Read]),
            Kind::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let roles =
            producer.iter().filter(|_| self.producer).chain(consumer.iter().filter(|_| self.consumer));
        roles.chain(&self.operations).copied().collect()
    }

    pub fn to_add(&self) -> Result<Vec<Acl>> {
        let (principals, resources) = (self.scope.principals(), self.scope.resources());
        ensure!(!principals.is_empty(), "name a user with --user");
        ensure!(!resources.is_empty(), "name a --topic, a --group, a --transactional-id or the --cluster");
        ensure!(self.names_operations(), "give --producer, --consumer or --operation");
        let (host, mut acls) = (self.host.map_or(WILDCARD.into(), |ip| ip.to_string()), Vec::new());
        for (kind, name) in resources {
            ensure!(
                !self.prefixed || !name.contains(WILDCARD),
                "a prefix needs no *, and would take it as part of the name"
            );
            let operations = self.operations_on(kind);
            ensure!(!operations.is_empty(), "that role has no rights on {kind:?} {name:?}");
            for operation in operations {
                let possible = kind.operations();
                ensure!(
                    operation == All || possible.contains(&operation),
                    "{operation:?} means nothing for {kind:?} {name:?}, whose operations are {possible:?}"
                );
                let acl = Acl::allowing("", operation, kind, self.pattern(), name);
                let acl = Acl { host: host.clone(), permission: self.permission(), ..acl };
                acls.extend(
                    principals.iter().map(|principal| Acl { principal: principal.clone(), ..acl.clone() }),
                );
            }
        }
        acls.sort();
        acls.dedup();
        Ok(acls)
    }

    pub fn check_removal(&self) -> Result<()> {
        ensure!(
            !self.scope.users.is_empty() || !self.scope.resources().is_empty(),
            "name a --user, or a resource"
        );
        Ok(())
    }

    /// Keeps those that adding with these flags would make. What the flags leave out may be anything.
    pub fn narrow(&self, acls: &mut Vec<Acl>) {
        let (principals, resources) = (self.scope.principals(), self.scope.resources());
        acls.retain(|acl| {
            let is_on_them = match resources.is_empty() {
                true => !self.prefixed || acl.pattern == Pattern::Prefixed,
                false => acl.pattern == self.pattern() && resources.contains(&(acl.kind, &acl.name)),
            };
            is_on_them
                && acl.permission == self.permission()
                && (principals.is_empty() || principals.contains(&acl.principal))
                && (!self.names_operations() || self.operations_on(acl.kind).contains(&acl.operation))
                && self.host.is_none_or(|ip| acl.host.parse() == Ok(ip))
        });
    }
}
