//! What each edit of a spec does, and what it says when it cannot.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::SignedDuration;
use tailrace_metadata::{Command, Scope};

use super::*;

#[test]
fn a_pods_needs_are_made_before_it() {
    let services =
        ["Service demo", "Service demo-0", "Service demo-1", "Service demo-2", "Service demo-pods"];
    let rest =
        ["PodDisruptionBudget demo", "NetworkPolicy demo", "ConfigMap demo-config", "StatefulSet demo"];
    assert_eq!(World::new(json!({})).apply(), [&["certificate"][..], &services, &rest].concat());
}

#[test]
fn every_field_that_is_applied_exists_in_kubernetes() {
    fn reread<K: serde::de::DeserializeOwned + serde::Serialize>(body: &Value) -> Value {
        json!(serde_json::from_value::<K>(body.clone()).unwrap())
    }
    let mut spec = super::external::node_ports(30092);
    spec["security"] = super::security::secured()["security"].take();
    let objects = World::new(spec).plan().steps.into_iter().skip(1);
    for step in objects {
        let Step::Apply(object) = step else { panic!("{step:?}") };
        let reread = match object.kind {
            Kind::Service => reread::<Service>(&object.body),
            Kind::ConfigMap => reread::<ConfigMap>(&object.body),
            Kind::PodDisruptionBudget => reread::<PodDisruptionBudget>(&object.body),
            Kind::NetworkPolicy => reread::<NetworkPolicy>(&object.body),
            Kind::StatefulSet => reread::<StatefulSet>(&object.body),
        };
        let mut body = object.body;
        if object.kind == Kind::StatefulSet {
            // The typed form of a claim adds these.
            let claim = &mut body["spec"]["volumeClaimTemplates"][0];
            (claim["apiVersion"], claim["kind"]) = ("v1".into(), "PersistentVolumeClaim".into());
        }
        assert_eq!(reread, body);
    }
}

#[test]
fn at_rest_nothing_is_written_and_only_our_own_fields_are_put_back() {
    let mut world = World::running(json!({}));
    world.expect("Ready", "True", "Running", "3 of 3");
    world.stateful_set()["metadata"]["labels"]["team"] = "payments".into();
    assert_eq!(world.apply(), NOTHING);
    let plan = world.plan();
    assert!(plan.commands.is_empty() && plan.quorum_bootstrap.orders.is_empty());
    let later = status(&world.cluster, &world.observed, &plan, None, NOW + SignedDuration::from_hours(1));
    assert_eq!(Some(later), world.cluster.status);

    world.stateful_set()["spec"]["replicas"] = 1.into();
    world.expect("Applied", "True", "InForce", "");
    assert_eq!(world.apply(), ["StatefulSet demo"]);
}

#[test]
fn a_bad_config_never_reaches_the_pods() {
    let mut world = World::running(json!({}));
    world.edit(json!({"config": {"log.retention.huors": 72}, "image": "tailrace:next"}));
    assert_eq!(world.apply(), NOTHING);
    world.expect("Ready", "False", "InvalidConfig", "did you mean log.retention.hours?");
    world.expect("Available", "True", "Serving", "");
}

#[test]
fn a_setting_that_can_change_live_restarts_nothing_and_leaves_a_clients_alone() {
    let mut world = World::running(json!({}));
    let by_a_client = |name: &str| {
        let changes = [(name.into(), Some("5000".into()))].into();
        Command::AlterConfigs { scope: Scope::AllBrokers, changes, replace: false }
    };
    for name in ["log.retention.ms", "message.max.bytes"] {
        world.brokers.submit(&by_a_client(name)).unwrap();
    }
    let in_force = |world: &World| json!(world.brokers.image.configs(&Scope::AllBrokers));
    world.edit(json!({"config": {"log.retention.ms": 6.048e8}, "moves": {"bytesPerSecond": "1Ki"}}));
    assert_eq!(world.plan().commands, [], "it must be noted first");
    assert_eq!(world.settle(), NOTHING);
    let throttle = "leader.replication.throttled.rate";
    assert_eq!(
        in_force(&world),
        json!({"log.retention.ms": "604800000", "message.max.bytes": "5000", throttle: "1024"})
    );
    world.edit(json!({}));
    assert_eq!((world.settle().len(), in_force(&world)), (0, json!({"message.max.bytes": "5000"})));
}

#[test]
fn another_setting_reaches_the_file_and_restarts_the_brokers() {
    let mut world = World::running(json!({}));
    world.edit(json!({"config": {"num.partitions": 6.0e0}}));
    world.expect("Ready", "False", "WaitingForKubernetes", "");
    assert_eq!(world.apply(), ["ConfigMap demo-config", "StatefulSet demo"]);
    let file = world.object(Kind::ConfigMap, "demo-config")["data"]["server.properties"].as_str().unwrap();
    let pairs = tailrace_settings::parse_properties(file.as_bytes()).unwrap();
    assert_eq!(pairs, [("num.partitions".to_string(), "6".to_string())]);
    world.expect("Ready", "False", "WaitingForRestart", "demo-0, demo-1, demo-2");
}

#[test]
fn on_ipv6_brokers_listen_on_it_and_a_domain_reaches_only_clients() {
    let mut world = World::new(json!({}));
    (world.environment.service_host, world.environment.domain) = ("fd00::1".into(), Some("corp.test".into()));
    world.apply();
    let args = world.stateful_set()["spec"]["template"]["spec"]["containers"][0]["args"].to_string();
    assert!(args.contains("[::]:9092") && !args.contains("0.0.0.0"), "{args}");
    assert!(args.contains("data.svc.corp.test:9092") && !args.contains("corp.test:9093"), "{args}");
    assert_eq!(world.status().bootstrap.unwrap(), "demo.data.svc.corp.test:9092");
}

#[test]
fn someone_elses_object_is_never_taken_over() {
    let mut world = World::new(json!({}));
    let foreign = json!({"metadata": {"labels": {"tailrace.dev/cluster": "demo-1"}}});
    world.observed.objects.insert((Kind::Service, "demo-1".into()), foreign);
    assert_eq!(world.apply(), NOTHING);
    world.expect("Ready", "False", "NameTaken", "Service demo-1");
}

#[test]
fn a_paused_cluster_is_left_alone() {
    let mut world = World::running(json!({"brokers": 3}));
    world.edit(json!({"paused": true}));
    world.expect("Ready", "True", "Running", "");
    world.edit(json!({"paused": true, "brokers": 5}));
    world.set_disk(0, None);
    assert_eq!(world.apply(), NOTHING);
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    world.expect("Ready", "False", "Paused", "spec.paused");
}

#[test]
fn only_the_image_that_no_registry_has_is_never_pulled() {
    for (image, policy) in [("tailrace:dev", json!("Never")), ("example.com/tailrace:dev", Value::Null)] {
        let world = &mut World::running(json!({"image": image}));
        let template = &world.stateful_set()["spec"]["template"];
        assert_eq!(template["spec"]["containers"][0]["imagePullPolicy"], policy);
    }
}

#[test]
fn a_pod_template_is_merged_and_a_mistake_in_it_is_named() {
    let mut world = World::running(json!({}));
    world.edit(json!({"podTemplate": {
        "metadata": {"labels": {"team": "a", "tailrace.dev/cluster": "other"}},
        "spec": {"containers": [{"name": "broker", "env": [{"name": "TZ", "value": "UTC"}]}]},
    }}));
    world.apply();
    let template = &world.stateful_set()["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["team"], "a");
    assert_eq!(template["metadata"]["labels"]["tailrace.dev/cluster"], "demo");
    let [container] = &template["spec"]["containers"].as_array().unwrap()[..] else { panic!("{template}") };
    assert_eq!(
        (container["env"].as_array().unwrap().len(), &container["image"]),
        (7, &json!("tailrace:test"))
    );

    world.edit(json!({"podTemplate": {"spec": {"tolerations": [{"keys": "a"}]}}}));
    assert_eq!(world.apply(), NOTHING);
    world.expect("Ready", "False", "InvalidPodTemplate", "spec.tolerations.keys");
}

#[test]
fn a_setting_that_0_5_0_reads_only_at_its_start_stays_in_the_file_until_format_5() {
    let mut world = World::started(json!({"config": {"max.connections": 500, "log.retention.ms": -1}}));
    let file = |world: &mut World| {
        world.settle();
        world.object(Kind::ConfigMap, "demo-config")["data"]["server.properties"]
            .as_str()
            .unwrap()
            .trim()
            .to_owned()
    };
    world.brokers = Brokers::racked_at(3, Some(4));
    (0..3).for_each(|id| world.start_broker(id));
    assert_eq!(file(&mut world), "max.connections=500");
    world.observed.last_poll = None;
    assert_eq!(file(&mut world), "max.connections=500");

    world.brokers.old_format = None;
    (0..3).for_each(|id| world.start_broker(id));
    world.brokers.submit(&Command::Finalize(5)).unwrap();
    world.look();
    assert_eq!(file(&mut world), "");
    assert_eq!(world.brokers.image.configs(&Scope::AllBrokers)["max.connections"], "500");
}

#[test]
fn every_fault_of_a_config_is_named_at_once() {
    let mut world = World::running(json!({}));
    let mut config = json!({
        "a.list": [1],
        "listeners": "SASL_SSL://:9094",
        "num.partitions": "many",
        "sasl.enabled.mechanisms": "PLAIN",
        "ssl.client.auth": "required",
    });
    (0..30).for_each(|number| config[format!("mistake.{number}")] = 1.into());
    world.edit(json!({"config": config, "moves": {"bytesPerSecond": "fast"}}));
    assert_eq!(world.apply(), NOTHING);
    for words in
        ["a.list", "SASL_SSL", "many", "security.authentication", "ssl.client.auth", "mistake.9", "50Mi"]
    {
        world.expect("Ready", "False", "InvalidConfig", words);
    }
}

#[test]
fn retired_and_meaningless_settings_are_listed_and_reach_no_broker() {
    let mut world = World::running(json!({}));
    world
        .edit(json!({"config": {"inter.broker.protocol.version": "3.6", "node.id": 1, "num.io.threads": 8}}));
    assert_eq!(world.settle(), NOTHING);
    world.expect("Applied", "True", "InForce", "inter.broker.protocol.version, node.id, num.io.threads");
    assert!(world.brokers.image.configs(&Scope::AllBrokers).is_empty());
}
