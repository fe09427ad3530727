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
}

#[test]
fn limits_bring_replicas_into_range_and_report_what_they_cannot_take_away() {
    let mut world = World::running(json!({}));
    let (lonely, other) = (world.brokers.create("shop.a", 4, 1), world.brokers.create("other", 1, 1));
    let limits = json!({"minReplicas": 2, "maxPartitions": 3, "maxRetention": "1d"});
    world.edit(allowing(json!([{"name": "shop", "prefix": "shop.", "limits": limits}])));
    world.settle();
    world.catch_up();
    assert_eq!([lonely, other].map(|id| world.brokers.image.topic(id).unwrap().replication_factor()), [2, 1]);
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
