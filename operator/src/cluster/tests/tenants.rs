//! What the brokers are told of tenants and owners, and the condition about them.

use tailrace_metadata::owners::{Owned, Owner};

use super::*;

fn allowing(entries: Value) -> Value {
    json!({"allowedNamespaces": entries})
}

#[test]
fn entries_that_confine_nobody_are_named() {
    for (entries, holds, reason, phrase) in [
        (json!([{"name": "old"}]), "False", "NoPrefix", "every topic: old."),
        (json!([{"name": "ops", "unrestricted": true}]), "True", "Unrestricted", "ops"),
        (
            json!([{"name": "a", "prefix": "shop"}, {"name": "b", "prefix": "shop.eu"}]),
            "False",
            "PrefixesOverlap",
            "shop of a covers shop.eu of b",
        ),
        (
            json!([{"name": "a", "prefix": "d"}, {"name": "b", "prefix": "b."}]),
            "False",
            "PrefixesOverlap",
            "dlq.b.",
        ),
        (
            json!([{"name": "a", "names": ["x"]}, {"name": "b", "names": ["x"]}]),
            "False",
            "NameListedTwice",
            ": x",
        ),
        (
            json!([{"name": "a", "prefixes": ["a.", "a.b."]}, {"name": "b", "names": ["a.x"]}]),
            "True",
            "Confined",
            "",
        ),
    ] {
        World::running(allowing(entries)).expect("Confined", holds, reason, phrase);
    }
    let mut spec = allowing(json!([{"name": "a", "prefix": "a.", "limits": {"minReplicas": 4}}]));
    World::running(spec.clone()).expect("Confined", "False", "TooFewBrokers", ": a");
    spec["config"] = json!({"allow.everyone.if.no.acl.found": true});
    World::running(spec).expect("Confined", "False", "OpenWithoutAcls", "every tenant");
}

#[test]
fn limits_bring_replicas_into_range_and_report_what_they_cannot_take_away() {
    let mut world = World::running(json!({}));
    let (lonely, other) = (world.brokers.create("shop.a", 4, 1), world.brokers.create("other", 1, 1));
    let exempt = world.brokers.create("shop.audit", 1, 1);
    let home = Owner { namespace: "data".into(), name: "audit".into(), ..Owner::default() };
    world.observed.declared = Some([((Owned::Topic, "shop.audit".into()), home)].into());
    let limits = json!({"minReplicas": 2, "maxPartitions": 3, "maxRetention": "1d"});
    world.edit(allowing(json!([{"name": "shop", "prefix": "shop.", "limits": limits}])));
    world.settle();
    world.catch_up();
    assert_eq!(
        [lonely, other, exempt].map(|id| world.brokers.image.topic(id).unwrap().replication_factor()),
        [2, 1, 1]
    );
    world.expect(
        "Confined",
        "False",
        "OverLimit",
        "shop has 4 partitions of 3, shop.a keeps records for longer",
    );
}

#[test]
fn names_are_claimed_even_in_a_pause_and_released_with_their_resources() {
    let mut spec = allowing(json!([{"name": "ops", "unrestricted": true}]));
    spec["paused"] = true.into();
    let mut world = World::running(json!({}));
    world.edit(spec);
    let owner = Owner { namespace: "ops".into(), name: "resource".into(), ..Owner::default() };
    world.observed.declared =
        Some([Owned::Topic, Owned::Group].map(|kind| ((kind, "a".into()), owner.clone())).into());
    world.settle();
    assert!(!world.brokers.image.may_auto_create("a"));

    world.cluster.spec.paused = false;
    world.observed.declared = None;
    world.settle();
    assert!(!world.brokers.image.may_auto_create("a"), "a restarted operator has yet to read them");
    world.observed.declared = Some(Default::default());
    world.settle();
    assert!(world.brokers.image.may_auto_create("a"));
    assert_eq!(world.brokers.image.namespace_of(Owned::Group, "a"), Some("ops"));
    world.edit(json!({}));
    world.settle();
    assert_eq!(world.brokers.image.namespace_of(Owned::Group, "a"), None);
}

#[test]
fn one_tenants_resources_do_not_use_up_the_room_for_names() {
    let mut world =
        World::running(allowing(json!([{"name": "a", "prefix": "a."}, {"name": "b", "prefix": "b."}])));
    let claim = |namespace: &str, number| {
        let owner = Owner { namespace: namespace.into(), name: "resource".into(), ..Owner::default() };
        ((Owned::Topic, format!("{namespace}.{number}")), owner)
    };
    world.observed.declared =
        Some((0..1100).map(|number| claim("a", number)).chain([claim("b", 0)]).collect());
    world.settle();
    assert_eq!(world.brokers.image.owners(Owned::Topic).len(), 1001);
    assert!(!world.brokers.image.may_auto_create("b.0"));
}
