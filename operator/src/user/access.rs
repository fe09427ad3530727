//! What a User's `access` and `quotas` come to, and the commands that bring the brokers there.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tailrace_metadata::acls::{self, Acl, Kind, Operation, Pattern, Permission};
use tailrace_metadata::owners::Owned;
use tailrace_metadata::quotas::{Entity, Flow, Pick};
use tailrace_metadata::{Command, TopicKind};
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::BrokerSettings;

use crate::conditions::Condition;
use crate::resources::{Access, Allowed, Cluster, KafkaResource, User, byte_rate};
use crate::{ownership, tenants};

pub type Rates = BTreeMap<Flow, u64>;

/// The ACLs that the User's namespace may grant, and the first reason why it may not grant others.
pub fn acls(user: &User, cluster: &Cluster, image: &RedactedImage) -> (BTreeSet<Acl>, Result<(), Condition>) {
    let (mut granted, mut allowed) = (BTreeSet::new(), Ok(()));
    let (settings, tenant) = (tenants::settings(cluster, image), ownership::tenant(user, cluster));
    let letters = settings.dead_letter_prefix();
    for access in user.spec.access.iter().flatten() {
        for (kind, pattern, name) in resources(access) {
            let checked = match (kind, pattern, name.strip_prefix(&letters)) {
                (Kind::Cluster, ..) if ownership::is_guest(user) => Err(Condition::no(
                    "NotAllowed",
                    "only Users in the Cluster's namespace may have cluster access",
                )),
                (Kind::Topic, Pattern::Literal, _) => {
                    ownership::check_topic_allowed(user, name, cluster, &settings)
                }
                (Kind::Topic, _, Some(rest)) => {
                    tenant.check_prefix(name).or_else(|_| tenant.check_prefix(rest))
                }
                (_, Pattern::Literal, _) => tenant.check_name(name),
                (_, Pattern::Prefixed, _) => tenant.check_prefix(name),
            };
            let allowing = |operation, pattern, name: &str| {
                Acl::allowing(user.kafka_name(), operation, kind, pattern, name)
            };
            if checked.is_ok() {
                granted.extend(access.allow.iter().map(|it| allowing(operation(*it), pattern, name)));
            }
            if checked.is_ok() && pattern == Pattern::Prefixed && !tenant.may_use_any_name() {
                // Another namespace's exact name outranks the prefix.
                let with_letters = |other: &String| {
                    [other.clone()]
                        .into_iter()
                        .chain((kind == Kind::Topic).then(|| format!("{letters}{other}")))
                };
                let covered =
                    tenant.foreign_names().flat_map(with_letters).filter(|other| other.starts_with(name));
                granted.extend(covered.map(|other| denying(user, kind, &other)));
            }
            let about =
                |why: Condition| Condition::no(why.reason, format!("access to {name}: {}", why.message));
            allowed = allowed.and(checked.map_err(about));
        }
    }
    let covers = |topic: &&str| granted.iter().any(|it| it.kind == Kind::Topic && it.covers(topic));
    let [views, schedules] = [TopicKind::source, TopicKind::target].map(|leads_to| {
        Vec::from_iter(leading_out(user, cluster, image, &settings, leads_to).filter(covers))
    });
    granted.extend(views.into_iter().map(|view| denying(user, Kind::Topic, view)));
    // The other rights stay, for it takes them to give the topic another target.
    let closing = |topic| Acl { operation: Operation::Write, ..denying(user, Kind::Topic, topic) };
    granted.extend(schedules.into_iter().map(closing));
    (granted, allowed)
}

fn denying(user: &User, kind: Kind, name: &str) -> Acl {
    Acl {
        permission: Permission::Deny,
        ..Acl::allowing(user.kafka_name(), Operation::All, kind, Pattern::Literal, name)
    }
}

/// Topics that lead to one that the User's namespace does not have. Reading a view needs no right to its source, nor
/// writing to a schedule topic any to its target. Those that the Cluster's own namespace declares are meant for that.
fn leading_out<'a>(
    user: &User,
    cluster: &Cluster,
    image: &'a RedactedImage,
    settings: &BrokerSettings,
    leads_to: fn(TopicKind<'a>) -> Option<&'a str>,
) -> impl Iterator<Item = &'a str> {
    let is_foreign = move |other| ownership::check_topic_allowed(user, other, cluster, settings).is_err();
    let outward = image.topics().filter(move |topic| leads_to(topic.kind()).is_some_and(is_foreign));
    outward.map(|topic| &*topic.name).filter(move |name| !is_shared(name, cluster, image))
}

fn is_shared(topic: &str, cluster: &Cluster, image: &RedactedImage) -> bool {
    image.namespace_of(Owned::Topic, topic) == cluster.metadata.namespace.as_deref()
}

fn resources(access: &Access) -> impl Iterator<Item = (Kind, Pattern, &str)> {
    let named = [
        (Kind::Topic, Pattern::Literal, access.topic.as_deref()),
        (Kind::Topic, Pattern::Prefixed, access.topic_prefix.as_deref()),
        (Kind::Group, Pattern::Literal, access.group.as_deref()),
        (Kind::Group, Pattern::Prefixed, access.group_prefix.as_deref()),
        (Kind::TransactionalId, Pattern::Literal, access.transactional_id.as_deref()),
        (Kind::TransactionalId, Pattern::Prefixed, access.transactional_id_prefix.as_deref()),
        (Kind::Cluster, Pattern::Literal, (access.cluster == Some(true)).then_some(acls::CLUSTER)),
    ];
    named.into_iter().filter_map(|(kind, pattern, name)| Some((kind, pattern, name?)))
}

fn operation(allowed: Allowed) -> Operation {
    match allowed {
        Allowed::Read => Operation::Read,
        Allowed::Write => Operation::Write,
        Allowed::Create => Operation::Create,
        Allowed::Delete => Operation::Delete,
        Allowed::Alter => Operation::Alter,
        Allowed::Describe => Operation::Describe,
        Allowed::DescribeConfigs => Operation::DescribeConfigs,
        Allowed::AlterConfigs => Operation::AlterConfigs,
        Allowed::IdempotentWrite => Operation::IdempotentWrite,
        Allowed::ClusterAction => Operation::ClusterAction,
        Allowed::All => Operation::All,
    }
}

pub fn live_acls(user: &str, image: &RedactedImage) -> BTreeSet<Acl> {
    image.acls().of(&format!("{}{user}", acls::USER)).cloned().collect()
}

pub fn acl_change(user: &str, wanted: &BTreeSet<Acl>, image: &RedactedImage) -> Option<Command> {
    let live = live_acls(user, image);
    (live != *wanted).then(|| Command::AlterAcls {
        add: wanted.difference(&live).cloned().collect(),
        remove: live.difference(wanted).cloned().collect(),
    })
}

pub fn rates(user: &User) -> Result<Rates, Condition> {
    let quotas = user.spec.quotas.clone().unwrap_or_default();
    let asked =
        [(Flow::Produce, quotas.produce_bytes_per_second), (Flow::Fetch, quotas.consume_bytes_per_second)];
    let parse = |(flow, rate): (Flow, Option<Value>)| {
        let invalid = || Condition::no("InvalidSpec", "spec.quotas: a rate is a size above 0, such as 10Mi");
        Some(byte_rate(&rate?).map(|rate| (flow, rate as u64)).ok_or_else(invalid))
    };
    asked.into_iter().filter_map(parse).collect()
}

/// Lowers the rates to those of the User's namespace, which also stand in for any that are not given.
pub fn limit(rates: &mut Rates, user: &User, cluster: &Cluster) -> Result<(), Condition> {
    let (tenant, mut checked) = (ownership::tenant(user, cluster), Ok(()));
    for (flow, most) in tenant.limits().map(|limits| limits.bytes_per_second).unwrap_or_default() {
        let rate = rates.entry(flow).or_insert(most);
        if *rate > most {
            let (namespace, verb) =
                (tenant.namespace, if flow == Flow::Produce { "produce" } else { "consume" });
            let message = format!(
                "namespace {namespace} may {verb} {most} bytes a second, and spec.quotas asks for {rate}"
            );
            (checked, *rate) = (Err(Condition::no("OverLimit", message)), most);
        }
    }
    checked
}

fn entity(user: &str) -> Entity {
    Entity { user: Pick::Named(user.into()), client: Pick::All }
}

pub fn live_rates(user: &str, image: &RedactedImage) -> Rates {
    let entity = entity(user);
    image.quotas().iter().filter(|it| it.entity == entity).map(|it| (it.flow, it.bytes_per_second)).collect()
}

/// Of the `managed` flows, those that are not `wanted` lose their quota.
pub fn quota_change(user: &str, wanted: &Rates, managed: &[Flow], image: &RedactedImage) -> Option<Command> {
    let live = live_rates(user, image);
    let differing = managed.iter().filter(|flow| live.get(flow) != wanted.get(flow));
    let changes: Vec<_> = differing.map(|flow| (*flow, wanted.get(flow).copied())).collect();
    (!changes.is_empty()).then(|| Command::AlterQuotas(entity(user), changes))
}
