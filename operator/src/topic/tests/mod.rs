//! A Topic's plan, carried out by the controller's real rules.

mod schedules;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};
use tailrace_metadata::{Command, Rack};

use super::plan::{FINALIZER, Observed, Step, after_refusal, plan, reservation};
use super::status::warnings;
use crate::fixtures::{Brokers, NOW, cluster, topic};
use crate::resources::{Cluster, Topic};

struct World {
    cluster: Option<Cluster>,
    brokers: Brokers,
    rivals: Vec<Topic>,
    slowed: Option<bool>,
    /// Otherwise a command that the controller refuses fails the test.
    may_refuse: bool,
}

impl World {
    fn of(brokers: i32) -> World {
        let cluster = Some(cluster(json!({"brokers": brokers})));
        World {
            cluster,
            brokers: Brokers::racked(brokers),
            rivals: Vec::new(),
            slowed: None,
            may_refuse: false,
        }
    }

    fn observe(&self) -> Observed<'_> {
        Observed {
            cluster: self.cluster.as_ref().map(Ok),
            last_poll: self.cluster.as_ref().map(|_| Ok(self.brokers.metadata())),
            warming_up: false,
            slowed: self.slowed,
            rivals: self.rivals.iter().collect(),
            in_flight: Vec::new(),
            unused_id: self.brokers.unused_id(),
            now: NOW,
        }
    }

    /// Follows the plan until it changes nothing, and returns the reasons of the events.
    fn settle(&mut self, topic: &mut Topic) -> Vec<String> {
        let mut events = Vec::new();
        for _ in 0..10 {
            reservation(topic, &self.observe()).inspect(|command| _ = self.brokers.submit(command).unwrap());
            let mut step = plan(topic, &self.observe());
            if let Step::Submit(changes) = &mut step {
                for change in std::mem::take(changes) {
                    match self.brokers.submit(&change.command) {
                        Ok(_) => events.push(change.event),
                        Err(refusal) if self.may_refuse => {
                            step = after_refusal(topic, &self.observe(), refusal)
                        }
                        Err(refusal) => panic!("{refusal:?}"),
                    }
                }
            }
            match step {
                Step::Report { status, .. } if topic.status.clone().unwrap_or_default() == status => {
                    return events.into_iter().map(|event: crate::conditions::Event| event.reason).collect();
                }
                Step::Report { status, .. } => {
                    events.extend(warnings(&topic.status.clone().unwrap_or_default(), &status));
                    topic.status = Some(status);
                }
                Step::AddFinalizer => topic.finalizers_mut().push(FINALIZER.into()),
                Step::RemoveFinalizer(event) => {
                    topic.finalizers_mut().clear();
                    events.extend(event);
                }
                Step::Submit(_) => {}
            }
        }
        panic!("the plan never comes to rest");
    }

    #[track_caller]
    fn expect(&mut self, topic: &mut Topic, status: &str, reason: &str, phrase: &str) {
        self.settle(topic);
        let ready = &topic.status.as_ref().unwrap().conditions[0];
        assert_eq!((&*ready.status, &*ready.reason), (status, reason), "{}", ready.message);
        assert!(ready.message.contains(phrase), "{}", ready.message);
        assert_eq!(ready.observed_generation, topic.metadata.generation);
    }

    fn has(&self, name: &str) -> bool {
        self.brokers.image.topic_named(name).is_some()
    }

    fn configs(&self) -> Value {
        json!(self.brokers.image.topic_named("orders").unwrap().configs)
    }
}

fn edit(resource: &mut Topic, spec: Value) {
    resource.spec = topic("any", spec).spec;
    resource.metadata.generation = resource.metadata.generation.map(|generation| generation + 1);
}

fn delete(resource: &mut Topic) {
    resource.metadata.deletion_timestamp = Some(Time(NOW));
}

#[test]
fn a_new_topic_is_spread_over_racks_and_shown_in_status() {
    let (mut world, mut orders) = (World::of(6), topic("orders", json!({"partitions": 6})));
    assert_eq!(world.settle(&mut orders), ["Created"]);
    world.expect(&mut orders, "True", "InSync", "");
    let status = orders.status.unwrap();
    assert_eq!((status.partitions, status.replicas), (Some(6), Some(3)));
    assert_eq!(status.assignments.iter().map(|one| one.leader.unwrap()).collect::<BTreeSet<_>>().len(), 6);
    for assignment in status.assignments {
        assert_eq!(assignment.replicas.iter().map(|id| id % 3).collect::<BTreeSet<_>>().len(), 3);
    }
}

#[test]
fn a_huge_topic_has_a_small_status() {
    let mut orders = topic("orders", json!({"partitions": 1000}));
    World::of(3).settle(&mut orders);
    let status = orders.status.unwrap();
    assert_eq!((status.partitions, status.assignments.len()), (Some(1000), 100));
}

#[test]
fn topics_placed_at_the_same_moment_get_different_leaders() {
    let mut world = World::of(3);
    let mut in_flight = Vec::new();
    for (n, name) in (1..).zip(["a", "b", "c"]) {
        let unused_id = tailrace_types::TopicId(n);
        let observed = Observed { in_flight: in_flight.clone(), unused_id, ..world.observe() };
        let Step::Submit(changes) = plan(&topic(name, json!({})), &observed) else { panic!("{name} waits") };
        in_flight.extend(changes.into_iter().map(|change| change.command));
    }
    for command in &in_flight {
        world.brokers.submit(command).unwrap();
    }
    assert_eq!(world.brokers.image.partitions().map(|(_, one)| one.leader).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn the_first_topic_waits_for_its_cluster_and_every_broker() {
    let (mut world, mut orders) = (World::of(2), topic("orders", json!({"replicas": 1})));
    world.cluster = None;
    world.expect(&mut orders, "False", "WaitingForCluster", "data/demo");
    world.cluster = Some(cluster(json!({"brokers": 3})));
    world.expect(&mut orders, "False", "WaitingForBrokers", "join: 2");
    world.brokers.start(2, Rack::Awaited);
    world.expect(&mut orders, "False", "WaitingForBrokers", "join: 2");
    world.brokers.start(2, Rack::None);
    world.expect(&mut orders, "True", "InSync", "");

    world.cluster = Some(cluster(json!({"brokers": 5})));
    world.brokers.fence(1);
    world.expect(&mut topic("later", json!({"replicas": 2})), "True", "InSync", "");
    world.expect(&mut topic("wide", json!({"replicas": 4})), "False", "CannotPlace", "4 replicas");
}

#[test]
fn only_the_configs_that_the_resource_sets_are_enforced() {
    let mut world = World::of(3);
    let id = world.brokers.create("orders", 4, 2);
    let over_the_wire = |name: &str, value: &str| {
        let changes = [(name.into(), Some(value.into()))].into();
        Command::AlterTopicConfigs { topic: id, changes, replace: false }
    };
    world.brokers.submit(&over_the_wire("retention.bytes", "1000000")).unwrap();
    let mut orders = topic("orders", json!({"config": {"retention.ms": 6.048e8}}));
    assert_eq!(world.settle(&mut orders), ["Configured"]);
    let status = orders.status.clone().unwrap();
    assert_eq!((status.topic_id, status.partitions, status.replicas), (Some(id.into()), Some(4), Some(2)));

    world.brokers.submit(&over_the_wire("retention.ms", "1000")).unwrap();
    world.settle(&mut orders);
    assert_eq!(world.configs(), json!({"retention.bytes": "1000000", "retention.ms": "604800000"}));

    edit(&mut orders, json!({"config": {"retention.sm": 1}}));
    world.expect(&mut orders, "False", "InvalidConfig", "did you mean retention.ms?");
    assert_eq!(world.configs()["retention.ms"], "604800000");

    edit(&mut orders, json!({}));
    world.settle(&mut orders);
    assert_eq!(world.configs(), json!({"retention.bytes": "1000000"}));
    world.brokers.submit(&over_the_wire("retention.ms", "1000")).unwrap();
    assert!(world.settle(&mut orders).is_empty());
}

#[test]
fn a_config_is_noted_before_it_is_set() {
    let orders = topic("orders", json!({"config": {"retention.ms": 1000}}));
    let Step::Report { status, .. } = plan(&orders, &World::of(3).observe()) else {
        panic!("it was set first")
    };
    assert_eq!(status.managed_config, ["retention.ms"]);
    assert_eq!(status.conditions[0].status, "False");
}

#[test]
fn partitions_grow_and_what_cannot_change_is_not_claimed() {
    let (mut world, mut orders) = (World::of(3), topic("orders", json!({"partitions": 2, "replicas": 1})));
    world.settle(&mut orders);
    edit(&mut orders, json!({"partitions": 5, "replicas": 3}));
    assert_eq!(world.settle(&mut orders), ["PartitionsAdded"]);
    world.expect(&mut orders, "False", "WaitingForMoves", "0 of 5");
    let status = orders.status.clone().unwrap();
    assert_eq!((status.partitions, status.replicas), (Some(5), Some(1)));
    for (partition, _) in world.brokers.image.clone().partitions() {
        let replicas = Some([0, 1, 2].map(tailrace_types::BrokerId).into());
        world.brokers.submit(&Command::Reassign { partition, replicas }).unwrap();
    }
    world.expect(&mut orders, "False", "WaitingForMoves", "0 of 5");
    assert_eq!(orders.status.as_ref().unwrap().replicas, Some(1));
    world.brokers.catch_up();
    world.expect(&mut orders, "True", "InSync", "");
    edit(&mut orders, json!({"replicas": 4, "config": {"retention.ms": 5}}));
    world.expect(&mut orders, "False", "CannotPlace", "there are 3");
    assert_eq!(world.configs()["retention.ms"], "5");
    edit(&mut orders, json!({"partitions": 3}));
    world.expect(&mut orders, "False", "TooManyPartitions", "has 5 partitions");
}

#[test]
fn readiness_follows_the_replicas() {
    let (mut world, mut orders) = (World::of(3), topic("orders", json!({})));
    world.settle(&mut orders);
    for (broker, status, reason) in
        [(0, "True", "UnderReplicated"), (1, "False", "BelowMinInSync"), (2, "False", "PartitionsOffline")]
    {
        world.brokers.fence(broker);
        world.expect(&mut orders, status, reason, ": 0");
    }
}

#[test]
fn a_topic_removed_over_the_wire_comes_back_with_a_warning() {
    let (mut world, mut orders) = (World::of(3), topic("orders", json!({})));
    world.settle(&mut orders);
    let id = world.brokers.image.topic_named("orders").unwrap().id;
    world.brokers.submit(&Command::DeleteTopic(id)).unwrap();
    assert_eq!(world.settle(&mut orders), ["Created", "RecordsLost"]);
}

#[test]
fn a_second_resource_changes_nothing_and_inherits_the_records() {
    let mut world = World::of(3);
    let mut owner = topic("z", json!({"topicName": "orders", "deletionPolicy": "Delete"}));
    world.settle(&mut owner);
    // Older and first by name, but the owner stays.
    let mut second = topic("a", json!({"topicName": "orders", "partitions": 9, "deletionPolicy": "Delete"}));
    second.metadata.creation_timestamp = Some(Time(NOW - SignedDuration::from_secs(1)));
    world.rivals = vec![owner.clone()];
    world.expect(&mut second, "False", "Conflict", "data/z");
    assert!(second.finalizers().is_empty());
    assert_eq!(world.brokers.image.partitions().count(), 1);

    world.rivals = vec![second.clone()];
    world.expect(&mut owner, "True", "InSync", "");
    delete(&mut owner);
    assert_eq!(world.settle(&mut owner), ["Retained"]);
    world.rivals = vec![owner.clone()];
    world.expect(&mut second, "True", "InSync", "");
    assert_eq!(second.status.unwrap().topic_id, owner.status.unwrap().topic_id);
}

#[test]
fn records_are_deleted_only_when_that_was_asked_for_and_is_allowed() {
    let survives = |policy: &str, cluster_then: Option<Value>| {
        let (mut world, mut orders) = (World::of(3), topic("orders", json!({"deletionPolicy": policy})));
        world.settle(&mut orders);
        assert_eq!(orders.finalizers().is_empty(), policy == "Retain");
        world.cluster = cluster_then.map(cluster);
        delete(&mut orders);
        world.settle(&mut orders);
        (world.has("orders"), orders.finalizers().len())
    };
    assert_eq!(survives("Retain", Some(json!({}))), (true, 0));
    assert_eq!(survives("Delete", Some(json!({}))), (false, 0));
    assert_eq!(survives("Delete", None), (true, 0));
    assert_eq!(survives("Delete", Some(json!({"config": {"delete.topic.enable": false}}))), (true, 0));
    assert_eq!(survives("Delete", Some(json!({"paused": true}))), (true, 1));
}

#[test]
fn another_namespace_needs_a_grant_and_its_prefix() {
    let mut world = World::of(3);
    let from_shop = |name| {
        let mut resource = topic(name, json!({"cluster": "data/demo"}));
        resource.metadata.namespace = Some("shop".into());
        resource
    };
    world.expect(&mut from_shop("shop.orders"), "False", "NotAllowed", "allowedNamespaces");
    world.cluster = Some(cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]})));
    world.expect(&mut from_shop("orders"), "False", "NotAllowed", "\"shop.\"");
    assert!(!world.has("orders"));
    world.expect(&mut from_shop("shop.orders"), "True", "InSync", "");

    // A Topic that is not allowed blocks nobody, however old it is.
    world.rivals = vec![from_shop("orders")];
    world.rivals[0].metadata.creation_timestamp = Some(Time(NOW - SignedDuration::from_hours(1)));
    world.expect(&mut topic("orders", json!({})), "True", "InSync", "");
}

#[test]
fn a_restarted_operator_rewrites_no_status_before_it_has_asked() {
    let (mut world, mut orders) = (World::of(3), topic("orders", json!({})));
    world.settle(&mut orders);
    let reported =
        |warming_up| match plan(&orders, &Observed { last_poll: None, warming_up, ..world.observe() }) {
            Step::Report { status, .. } => status,
            other => panic!("{other:?}"),
        };
    assert_eq!(Some(reported(true)), orders.status);
    assert_eq!(reported(false).conditions[0].status, "Unknown");
}

#[test]
fn a_deletion_that_cannot_be_carried_out_does_not_hold_its_namespace_for_ever() {
    let (mut world, mut orders) = (World::of(3), topic("orders", json!({"deletionPolicy": "Delete"})));
    world.settle(&mut orders);
    delete(&mut orders);
    let after = |minutes| {
        let now = NOW + SignedDuration::from_mins(minutes);
        plan(&orders, &Observed { last_poll: Some(Err("no answer".into())), now, ..world.observe() })
    };
    assert!(matches!(after(1), Step::Report { recheck: Some(_), .. }));
    assert!(matches!(after(6), Step::RemoveFinalizer(Some(event)) if event.reason == "Retained"));
}

#[test]
fn backpressure_becomes_configs_and_shows_while_it_acts() {
    let mut world = World::of(3);
    let mut orders = topic(
        "orders",
        json!({"backpressure": {"group": "billing", "maxAge": "10m", "minBytesPerSecond": "1Mi"}}),
    );
    let configs = |world: &World| {
        world.brokers.image.topic_named("orders").unwrap().configs.values().cloned().collect::<Vec<_>>()
    };
    assert_eq!(world.settle(&mut orders), ["Created"]);
    assert_eq!(configs(&world), ["billing", "600000", "1048576"]);
    for (slowed, event) in [
        (Some(false), None),
        (Some(true), Some("ProducersSlowed")),
        (None, None),
        (Some(false), Some("ProducersAtFullSpeed")),
    ] {
        world.slowed = slowed;
        assert_eq!(world.settle(&mut orders), event.as_slice());
    }
    orders.spec.backpressure = None;
    world.settle(&mut orders);
    assert!(configs(&world).is_empty());
    assert_eq!(orders.status.unwrap().conditions.len(), 1);
}

#[test]
fn a_view_waits_for_its_source_shows_its_partitions_and_stays_within_its_namespaces_names() {
    let mut world = World::of(3);
    let mut view = topic("eu", json!({"view": {"source": "orders", "filter": "headers.region = 'eu'"}}));
    let reason = |topic: &Topic| topic.status.as_ref().unwrap().conditions[0].reason.clone();
    world.settle(&mut view);
    assert_eq!(reason(&view), "WaitingForSource");
    world.brokers.create("orders", 4, 3);
    assert_eq!(world.settle(&mut view), ["Created"]);
    assert_eq!((&*reason(&view), view.status.unwrap().partitions), ("InSync", Some(4)));

    world.cluster = Some(cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]})));
    let mut prying =
        topic("shop.all", json!({"cluster": "data/demo", "view": {"source": "orders", "filter": "1 = 1"}}));
    prying.metadata.namespace = Some("shop".into());
    world.settle(&mut prying);
    assert_eq!(reason(&prying), "NotAllowed");
}

#[test]
fn a_view_takes_over_no_ordinary_topic_and_holds_its_source_only_for_a_while() {
    let mut world = World::of(3);
    let mut orders = topic("orders", json!({"deletionPolicy": "Delete"}));
    let spec = json!({"view": {"source": "orders", "filter": "1 = 1"}, "deletionPolicy": "Delete"});
    world.settle(&mut orders);
    world.brokers.create("taken", 1, 3);
    let mut late = topic("taken", spec.clone());
    world.expect(&mut late, "False", "NameTaken", "not a view of orders");
    assert_eq!(late.status.as_ref().unwrap().topic_id, None);
    delete(&mut late);
    assert_eq!(world.settle(&mut late), ["Retained"]);

    world.settle(&mut topic("all", spec));
    delete(&mut orders);
    world.expect(&mut orders, "False", "HasViews", "view all");
    let later = plan(&orders, &Observed { now: NOW + SignedDuration::from_mins(6), ..world.observe() });
    assert!(matches!(later, Step::RemoveFinalizer(Some(event)) if event.reason == "Retained"));
}

#[test]
fn another_namespace_has_the_topics_that_it_made_or_that_its_prefix_gives_it() {
    let mut world = World::of(3);
    world.cluster = Some(cluster(json!({"allowedNamespaces": [{"name": "shop"}, {"name": "bank"}]})));
    let from = |namespace: &str, name: &str| {
        let mut resource = topic(name, json!({"cluster": "data/demo", "deletionPolicy": "Delete"}));
        resource.metadata.namespace = Some(namespace.into());
        resource
    };
    world.brokers.create("payroll", 1, 3);
    world.expect(&mut from("shop", "payroll"), "False", "Conflict", "shop did not make it");
    world.rivals = vec![from("bank", "payroll")];
    world.expect(&mut topic("payroll", json!({})), "True", "InSync", "");
    world.rivals.clear();
    let mut forged = from("shop", "payroll");
    forged.finalizers_mut().push(FINALIZER.into());
    delete(&mut forged);
    assert_eq!(world.settle(&mut forged), ["Retained"]);

    assert_eq!(world.settle(&mut from("shop", "carts")), ["Created"]);
    world.expect(&mut from("bank", "carts"), "False", "Conflict", "bank did not make it");
    world.expect(&mut from("shop", "carts"), "True", "InSync", "");
    world.cluster = Some(cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "pay"}]})));
    world.expect(&mut from("shop", "payroll"), "True", "InSync", "");
}

fn shared(entry: Value) -> World {
    World { cluster: Some(cluster(json!({"allowedNamespaces": [entry]}))), ..World::of(3) }
}

fn shops(name: &str, mut spec: Value) -> Topic {
    spec["cluster"] = "data/demo".into();
    let mut resource = topic(name, spec);
    resource.metadata.namespace = Some("shop".into());
    resource
}

#[test]
fn a_refused_topic_keeps_its_name_but_a_stranger_keeps_none() {
    let mut world = World::of(3);
    world.expect(
        &mut topic("orders", json!({"config": {"cleanup.policy": "compacted"}})),
        "False",
        "InvalidConfig",
        "",
    );
    world.expect(&mut shops("payroll", json!({})), "False", "NotAllowed", "");
    assert_eq!(["orders", "payroll"].map(|name| world.brokers.image.may_auto_create(name)), [false, true]);
}

#[test]
fn a_tenants_topic_keeps_to_its_limits_before_the_controller_knows_them() {
    let limits = json!({"maxPartitions": 6, "minReplicas": 2, "maxReplicas": 2, "maxRetention": "1d"});
    let mut world = shared(json!({"name": "shop", "names": ["orders"], "limits": limits}));
    for (spec, phrase) in [
        (json!({"replicas": 1}), "minReplicas"),
        (json!({"replicas": 3}), "maxReplicas"),
        (json!({"partitions": 7}), "maxPartitions"),
        (json!({"config": {"retention.ms": -1}}), "maxRetention"),
    ] {
        world.expect(&mut shops("orders", spec), "False", "OverLimit", phrase);
    }
    let mut orders = shops("orders", json!({"partitions": 6}));
    world.expect(&mut orders, "True", "InSync", "");
    assert_eq!(
        (orders.status.as_ref().unwrap().replicas, world.configs()),
        (Some(2), json!({"retention.ms": "86400000"}))
    );
    edit(&mut orders, json!({"cluster": "data/demo", "partitions": 7, "config": {"retention.ms": 1000}}));
    world.expect(&mut orders, "False", "OverLimit", "it has 6");
    assert_eq!(world.configs(), json!({"retention.ms": "1000"}));
}

#[test]
fn a_topic_cannot_follow_another_tenants_group_and_stops_if_it_did() {
    let mut world = shared(json!({"name": "shop", "names": ["orders", "billing"]}));
    let by_config = json!({"config": {"tailrace.backpressure.group": "payroll"}});
    for spec in [json!({"backpressure": {"group": "payroll"}}), by_config] {
        world.expect(&mut shops("orders", spec), "False", "NotAllowed", "backpressure group payroll");
    }
    let mut orders = shops("orders", json!({"backpressure": {"group": "billing"}}));
    world.expect(&mut orders, "True", "InSync", "");
    world.cluster = shared(json!({"name": "shop", "names": ["orders"]})).cluster;
    world.expect(&mut orders, "False", "NotAllowed", "billing");
    assert_eq!(world.configs(), json!({}));
    assert!(orders.status.unwrap().topic_id.is_some());
}

#[test]
fn a_minimum_above_the_clusters_default_replicas_is_told() {
    let mut orders = topic("orders", json!({"config": {"min.insync.replicas": 4}}));
    World::of(3).expect(&mut orders, "True", "MinimumCapped", "3 replicas");
}

#[test]
fn a_topic_waits_for_a_restore_and_then_adopts_what_came_back() {
    let (mut lost, spec) = (World::of(3), json!({"partitions": 2, "config": {"retention.ms": 86_400_000}}));
    let mut before = topic("orders", spec.clone());
    lost.settle(&mut before);

    let (mut world, mut orders) =
        (World { brokers: Brokers::restoring(), ..World::of(3) }, topic("orders", spec));
    world.expect(&mut orders, "False", "WaitingForRestore", "data/demo is being restored");
    let restoring = Ok(world.brokers.metadata());
    world.brokers.restore(&lost.brokers.image.saved(), true);
    assert!(crate::admin_client::Change::between(Some(&restoring), &Ok(world.brokers.metadata())).all_topics);
    assert_eq!(world.settle(&mut orders), [""; 0]);
    assert_eq!(orders.status.unwrap().topic_id, before.status.unwrap().topic_id);
}

#[test]
fn a_tenant_tiers_a_topic_once_there_is_a_bucket_and_keeps_to_its_retention() {
    const DAY: i64 = 86_400_000;
    let tiered = |total: i64, local: i64| {
        let config =
            json!({"remote.storage.enable": true, "retention.ms": total, "local.retention.ms": local});
        json!({"cluster": "data/demo", "config": config})
    };
    let mut spec = json!({"allowedNamespaces": [{"name": "shop", "names": ["orders"], "limits": {"maxRetention": "30d"}}]});
    let (mut world, mut orders) = (World::of(3), topic("orders", tiered(30 * DAY, DAY)));
    (world.cluster, orders.metadata.namespace) = (Some(cluster(spec.clone())), Some("shop".into()));
    world.expect(&mut orders, "False", "NoObjectStorage", "the Cluster's spec.objectStorage");
    spec["objectStorage"] = json!({"url": crate::fixtures::BUCKET});
    world.cluster = Some(cluster(spec));
    world.expect(&mut orders, "False", "WaitingForCluster", "not in force yet");
    world.brokers.give_bucket();
    world.expect(&mut orders, "True", "InSync", "");
    assert_eq!(world.configs()["remote.storage.enable"], "true");

    world.may_refuse = true;
    for (spec, reason, cause) in [
        (tiered(31 * DAY, DAY), "OverLimit", "maxRetention"),
        (tiered(30 * DAY, 31 * DAY), "Refused", "must not exceed retention.ms"),
        (json!({"cluster": "data/demo"}), "Refused", "deletes the records that only the bucket has"),
    ] {
        edit(&mut orders, spec);
        world.expect(&mut orders, "False", reason, cause);
    }
}
