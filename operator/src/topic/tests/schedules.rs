//! Schedule topics and their targets.

use std::time::Duration;

use tailrace_metadata::{Refusal, RefusalKind};

use super::*;
use crate::bare_keys::LAST_APPLIED;
use crate::resources::KafkaResource;

const TARGET: &str = "tailrace.schedule.target";
const DELAY: &str = "tailrace.schedule.delay.ms";

/// The two ways in which a spec names a target.
fn specs(target: &str) -> [Value; 2] {
    [json!({"schedule": {"target": target}}), json!({"config": {TARGET: target}})]
}

fn edit_shops(resource: &mut Topic, mut spec: Value) {
    spec["cluster"] = "data/demo".into();
    edit(resource, spec);
}

fn shown_target(resource: &Topic) -> Option<&str> {
    resource.status.as_ref().unwrap().schedule_target.as_deref()
}

#[test]
fn a_schedule_becomes_configs_and_follows_its_spec() {
    let mut world = World::of(3);
    world.brokers.create("due", 1, 3);
    world.brokers.create("later", 1, 3);
    let mut orders = topic("orders", json!({"schedule": {"target": "due", "delay": "30m"}}));
    world.expect(&mut orders, "True", "InSync", "");
    assert_eq!(world.configs(), json!({TARGET: "due", DELAY: "1800000"}));

    // As with a view and backpressure, the field outranks the config.
    edit(&mut orders, json!({"schedule": {"target": "later", "delay": "104w3d"}, "config": {TARGET: "due"}}));
    world.expect(&mut orders, "True", "InSync", "");
    assert_eq!(world.configs(), json!({TARGET: "later", DELAY: "63158400000"}));
    assert_eq!(shown_target(&orders), Some("later"));

    edit(&mut orders, json!({"schedule": {"target": "later", "delay": "732d"}}));
    world.expect(&mut orders, "False", "InvalidConfig", "spec.schedule");
    edit(&mut orders, json!({"schedule": {"target": "later"}}));
    let bare = json!({"spec": {"schedule": {"target": "later", "delay": null}}});
    orders.annotations_mut().insert(LAST_APPLIED.into(), bare.to_string());
    world.expect(&mut orders, "False", "InvalidConfig", "delay was applied with no value");
    assert_eq!(world.configs()[DELAY], "63158400000");
    orders.annotations_mut().clear();
    world.expect(&mut orders, "True", "InSync", "");
    assert_eq!(world.configs(), json!({TARGET: "later"}));
}

#[test]
fn a_schedule_topic_is_created_before_its_target_and_watches_for_it() {
    for spec in specs("due") {
        let (mut world, mut orders) = (World::of(3), topic("orders", spec));
        assert_eq!(world.settle(&mut orders), ["Created"]);
        world.expect(&mut orders, "False", "WaitingForTarget", "no topic due");
        assert!(orders.watched_names().any(|name| name == "due"));
        let due = world.brokers.create("due", 1, 3);
        world.expect(&mut orders, "True", "InSync", "");
        world.brokers.submit(&Command::DeleteTopic(due)).unwrap();
        world.expect(&mut orders, "False", "WaitingForTarget", "no topic due");

        let unreached = Observed { last_poll: Some(Err("no answer".into())), ..world.observe() };
        let Step::Report { status, .. } = plan(&orders, &unreached) else { panic!("it acts blindly") };
        assert_eq!(status.schedule_target.as_deref(), Some("due"));
    }
}

#[test]
fn a_schedule_that_leaves_the_spec_keeps_its_target_and_its_delay() {
    let mut world = World { may_refuse: true, ..World::of(3) };
    let mut orders = topic("orders", json!({"config": {TARGET: "due", DELAY: 60_000}}));
    world.settle(&mut orders);
    edit(&mut orders, json!({"partitions": 2}));
    world.expect(&mut orders, "False", "Refused", "cannot be removed");
    assert_eq!(world.configs(), json!({TARGET: "due", DELAY: "60000"}));
    assert_eq!(orders.status.unwrap().partitions, Some(2));
}

#[test]
fn a_schedule_that_the_brokers_refuse_can_be_taken_back() {
    let mut world = World { may_refuse: true, ..World::of(3) };
    world.settle(&mut topic("first", json!({"schedule": {"target": "due"}})));
    world.brokers.create("orders", 1, 3);
    let mut orders = topic("orders", json!({"schedule": {"target": "first", "delay": "1h"}}));
    world.expect(&mut orders, "False", "Refused", "first, is a schedule topic");
    assert_eq!(shown_target(&orders), None);
    edit(&mut orders, json!({}));
    world.expect(&mut orders, "True", "InSync", "");

    world.brokers = Brokers::racked_at(3, Some(4));
    let mut early = topic("early", json!({"schedule": {"target": "due"}}));
    world.expect(&mut early, "False", "Refused", "finalize the upgrade");
}

#[test]
fn pending_timers_hold_a_targets_deletion_only_for_a_while() {
    let mut world = World::of(3);
    let mut due = topic("due", json!({"deletionPolicy": "Delete"}));
    world.settle(&mut due);
    world.settle(&mut topic("orders", json!({"schedule": {"target": "due"}})));
    let refused = |topic: &Topic, minutes, pending: u32| {
        let refusal = Refusal { kind: RefusalKind::NotSafe, message: format!("{pending} are pending") };
        let now = NOW + SignedDuration::from_mins(minutes);
        after_refusal(topic, &Observed { now, ..world.observe() }, refusal)
    };
    let Step::Report { status, .. } = refused(&due, 6, 2) else { panic!("it is not being deleted") };
    assert_eq!(status.conditions[0].reason, "Refused");

    delete(&mut due);
    assert_eq!(refused(&due, 1, 2), refused(&due, 1, 3), "each count rewrites the status");
    let Step::Report { status, recheck } = refused(&due, 1, 2) else { panic!("it does not wait") };
    assert_eq!((&*status.conditions[0].reason, recheck), ("HasTimers", Some(Duration::from_secs(5))));
    assert!(status.conditions[0].message.contains("timers: orders;"), "{status:?}");
    let Step::RemoveFinalizer(Some(event)) = refused(&due, 6, 2) else { panic!("it waits for ever") };
    assert_eq!((&*event.reason, &*event.message), ("Retained", "topic due was not deleted: 2 are pending"));

    due.status = Some(status);
    assert_eq!(world.settle(&mut due), ["Deleted"]);
}

#[test]
fn a_tenants_target_is_among_its_own_names_from_the_start_and_after_an_edit() {
    for (own, foreign) in specs("due").into_iter().zip(specs("payroll")) {
        let mut world = shared(json!({"name": "shop", "names": ["orders", "due"]}));
        let mut orders = shops("orders", foreign.clone());
        world.expect(&mut orders, "False", "NotAllowed", "schedule target payroll");
        assert!(!world.has("orders"));

        edit_shops(&mut orders, json!({}));
        world.expect(&mut orders, "True", "InSync", "");
        edit_shops(&mut orders, foreign.clone());
        world.expect(&mut orders, "False", "NotAllowed", "schedule target payroll");
        assert_eq!(world.configs(), json!({}));

        edit_shops(&mut orders, own);
        world.expect(&mut orders, "False", "WaitingForTarget", "due");
        edit_shops(&mut orders, foreign);
        world.expect(&mut orders, "False", "NotAllowed", "schedule target payroll");
        assert_eq!(world.configs(), json!({TARGET: "due"}));
        assert!(orders.is_owner());
    }
}

#[test]
fn another_namespaces_exact_name_is_no_target_however_it_is_padded() {
    let entries = json!([{"name": "shop", "prefix": "shop."}, {"name": "pay", "names": ["shop.ledger"]}]);
    let mut world = World { cluster: Some(cluster(json!({"allowedNamespaces": entries}))), ..World::of(3) };
    for spec in ["shop.ledger", "shop.ledger ", " shop.ledger"].into_iter().flat_map(specs) {
        world.expect(&mut shops("shop.later", spec), "False", "NotAllowed", "for another namespace");
    }
    let mut home = topic("shop.later", json!({"schedule": {"target": "shop.ledger"}}));
    assert_eq!(world.settle(&mut home), ["Created"]);
}

#[test]
fn a_tenant_that_loses_its_target_is_told_and_still_loses_its_group() {
    let mut world = shared(json!({"name": "shop", "names": ["orders", "due", "billing"]}));
    let mut orders =
        shops("orders", json!({"schedule": {"target": "due"}, "backpressure": {"group": "billing"}}));
    world.settle(&mut orders);
    world.cluster = shared(json!({"name": "shop", "names": ["orders", "billing"]})).cluster;
    world.expect(&mut orders, "False", "NotAllowed", "schedule target due");
    world.cluster = shared(json!({"name": "shop", "names": ["orders"]})).cluster;
    world.expect(&mut orders, "False", "NotAllowed", "backpressure group billing");
    assert_eq!(world.configs(), json!({TARGET: "due"}));
    assert!(orders.is_owner());
}

#[test]
fn a_tenant_that_adopts_a_schedule_topic_must_have_its_target_or_give_it_another() {
    let mut world = shared(json!({"name": "shop", "names": ["orders", "due"]}));
    world.brokers.create("orders", 1, 3);
    world.brokers.create("due", 1, 3);
    world.brokers.set_target("orders", "payroll");
    let mut orders = shops("orders", json!({"config": {DELAY: 5}}));
    world.expect(&mut orders, "False", "NotAllowed", "schedule target payroll");
    assert_eq!(world.configs(), json!({TARGET: "payroll"}));
    edit_shops(&mut orders, json!({"schedule": {"target": "due"}}));
    world.expect(&mut orders, "True", "InSync", "");

    world.expect(&mut shops("orders", json!({})), "True", "InSync", "");
    assert_eq!(world.configs(), json!({TARGET: "due"}));
}
