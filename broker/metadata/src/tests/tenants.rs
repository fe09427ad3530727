//! Owners, and the limits of namespaces.

use super::*;
use crate::owners::{Owned, Owner};
use crate::quotas::Flow;
use crate::tenants::{Limits, Tenants};

const DAY_MS: u64 = 86_400_000;

pub(super) fn tenants() -> Tenants {
    let limits = Limits {
        max_partitions: Some(10),
        replicas: 2..=2,
        max_retention_ms: Some(DAY_MS),
        bytes_per_second: [(Flow::Produce, 1000)].into(),
    };
    let pair = |(name, namespace): (&str, &str)| (name.to_owned(), namespace.to_owned());
    Tenants {
        prefixes: [("shop.", "shop"), ("shop.eu.", "europe"), ("pay.", "pay")].map(pair).into(),
        names: [("shop.fees".into(), Some("pay".into())), ("shop.both".into(), None)].into(),
        limits: [("shop".into(), limits)].into(),
        dead_letter_prefix: "dlq.".into(),
        default_retention_ms: Some(7 * DAY_MS),
    }
}

pub(super) fn shared() -> Cluster {
    let mut cluster = Cluster::of(3);
    cluster.submit(Command::SetTenants(tenants())).unwrap();
    cluster
}

pub(super) fn owner(namespace: &str) -> Option<Owner> {
    Some(Owner { namespace: namespace.into(), name: "resource".into(), ..Owner::default() })
}

fn topic(id: u128, name: &str, partitions: i32, replicas: Option<i16>, configs: &[(&str, &str)]) -> NewTopic {
    let configs = configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let layout = Layout::Spread { partitions: Some(partitions), replicas };
    NewTopic { id: TopicId(id), name: name.into(), layout, configs }
}

#[test]
fn a_name_is_the_resources_then_the_exact_listers_then_the_longest_prefixs() {
    let mut cluster = shared();
    cluster.submit(Command::SetOwner(Owned::Topic, "shop.audit".into(), owner("platform"))).unwrap();
    for (name, namespace) in [
        ("shop.orders", Some("shop")),
        ("shop.zebra", Some("shop")),
        ("shop.eu.orders", Some("europe")),
        ("shop.fees", Some("pay")),
        ("shop.both", None),
        ("shop.audit", Some("platform")),
        ("dlq.shop.orders", Some("shop")),
        ("shop", None),
        ("", None),
    ] {
        assert_eq!(cluster.image.namespace_of(Owned::Topic, name), namespace, "{name}");
    }
    assert_eq!(cluster.image.namespace_of(Owned::Group, "dlq.shop.orders"), None);
}

#[test]
fn a_tenants_topics_keep_to_its_limits_whoever_asks() {
    let mut cluster = shared();
    let create = |id, name, partitions, replicas, configs: &[_]| {
        Command::CreateTopic(topic(id, name, partitions, replicas, configs))
    };
    cluster.refuses(create(7, "shop.a", 1, Some(1), &[]), "at least 2 replicas");
    cluster.refuses(create(7, "shop.a", 1, Some(3), &[]), "at most 2 replicas");
    cluster.refuses(create(7, "shop.a", 11, None, &[]), "10 partitions");
    cluster.refuses(create(7, "shop.a", 1, None, &[("retention.ms", "-1")]), "for ever");
    let made = cluster.submit(create(7, "shop.a", 6, None, &[])).unwrap();
    assert_eq!(made, Outcome::Topic { partitions: 6, replicas: 2 });
    assert_eq!(cluster.image.topic_named("shop.a").unwrap().configs["retention.ms"], DAY_MS.to_string());

    cluster.refuses(create(8, "dlq.shop.a", 5, None, &[]), "it has 6, and 5 more");
    cluster.refuses(
        create(8, "shop.view", 1, None, &[(views::SOURCE, "shop.a"), (views::FILTER, "key = 'a'")]),
        "6 more",
    );
    cluster
        .refuses(Command::AddPartitions { topic: TopicId(7), total: 11, assignments: None }, "maxPartitions");
    assert!(cluster.configure("retention.ms", "86400001").unwrap_err().message.contains("maxRetention"));
    let clear = Command::AlterTopicConfigs { topic: TopicId(7), changes: BTreeMap::new(), replace: true };
    cluster.refuses(clear, "not 604800000");

    cluster.submit(create(8, "shop.table", 1, None, &[("cleanup.policy", "compact")])).unwrap();
    cluster.submit(create(9, "pay.a", 50, Some(1), &[])).unwrap();
    cluster.submit(Command::SetOwner(Owned::Topic, "shop.audit".into(), owner("platform"))).unwrap();
    cluster.submit(create(10, "shop.audit", 50, Some(3), &[])).unwrap();
}

#[test]
fn a_new_limit_shortens_nothing_and_lets_nothing_grow() {
    let mut cluster = Cluster::of(3);
    cluster.submit(Command::CreateTopic(topic(7, "shop.a", 20, None, &[]))).unwrap();
    cluster.submit(Command::SetTenants(tenants())).unwrap();
    cluster.configure("max.message.bytes", "1000").unwrap();
    assert!(!cluster.image.topic_named("shop.a").unwrap().configs.contains_key("retention.ms"));
    cluster.configure("retention.ms", "200000000").unwrap();
    cluster.configure("retention.ms", "200000001").unwrap_err();
}

#[test]
fn a_claimed_name_is_created_only_on_request() {
    let (mut cluster, orders) = (Cluster::of(3), topic(7, "orders", 1, None, &[]));
    let mention = Command::auto_create(orders.clone(), &cluster.image);
    cluster.submit(Command::SetOwner(Owned::Topic, "orders".into(), owner("shop"))).unwrap();
    assert!(!cluster.image.may_auto_create("orders"));
    cluster.refuses(mention.clone(), "waits for the resource shop/resource");
    cluster.submit(Command::Validate(Box::new(Command::CreateTopic(orders)))).unwrap();
    cluster.submit(Command::SetOwner(Owned::Topic, "orders".into(), None)).unwrap();
    cluster.submit(mention).unwrap();
}

#[test]
fn a_namespaces_users_share_its_rate() {
    let mut cluster = shared();
    cluster.submit(Command::SetOwner(Owned::User, "shop.app".into(), owner("shop"))).unwrap();
    assert_eq!(cluster.image.shared_quota_of("shop.app", Flow::Produce), Some(("shop", 1000)));
    assert_eq!(cluster.image.shared_quota_of("shop.app", Flow::Fetch), None);
    assert_eq!(cluster.image.shared_quota_of("other", Flow::Produce), None);
}

#[test]
fn none_of_this_is_written_before_the_upgrade_is_finalized() {
    let mut cluster = Cluster::default();
    let earlier = Registration { newest_format: 4, ..cluster.registration(0, false) };
    cluster.start_as(earlier);
    cluster.refuses(Command::SetTenants(tenants()), "format 5");
    cluster.refuses(Command::SetOwner(Owned::User, "a".into(), owner("shop")), "format 5");
    assert!(matches!(
        Command::auto_create(topic(7, "a", 1, None, &[]), &cluster.image),
        Command::CreateTopic(_)
    ));
}

#[test]
fn a_very_short_limit_is_given_to_no_topic_unasked() {
    let (mut cluster, mut tenants) = (Cluster::of(3), tenants());
    tenants.limits.get_mut("shop").unwrap().max_retention_ms = Some(360_000);
    cluster.submit(Command::SetTenants(tenants)).unwrap();
    cluster.refuses(Command::CreateTopic(topic(7, "shop.a", 1, None, &[])), "retention.ms=360000");
    cluster.submit(Command::CreateTopic(topic(7, "shop.a", 1, None, &[("retention.ms", "360000")]))).unwrap();
}
