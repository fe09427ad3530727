//! The port for RocketMQ's clients.

use super::security::secured;
use super::*;
use crate::bare_keys::LAST_APPLIED;

const FLAG: &str = "--rocketmq-listen";

fn with_port(mut spec: Value) -> Value {
    spec["rocketmq"] = json!({});
    spec
}

impl World {
    fn port(&mut self, service: &str) -> Option<Value> {
        let ports = self.object(Kind::Service, service)["spec"]["ports"].as_array().unwrap();
        ports.iter().find(|port| port["name"] == "rocketmq").cloned()
    }

    fn endpoints(&self) -> Value {
        let status = self.status();
        json!([status.rocketmq_endpoint, status.external_rocketmq_endpoint])
    }

    pub(super) fn restart_all(&mut self) {
        self.settle();
        (0..3).for_each(|id| self.start_broker(id));
        self.settle();
    }
}

#[test]
fn the_field_opens_the_port_and_its_removal_leaves_no_trace() {
    let mut world = World::running(json!({}));
    let before = world.observed.objects.clone();
    assert!(
        before.values().all(|it| !["rocketmq", ":8081"].iter().any(|word| it.to_string().contains(word)))
    );
    world.edit(with_port(json!({})));
    assert_eq!(world.settle(), ["Service demo", "NetworkPolicy demo", "StatefulSet demo", "Evict 2"]);
    assert_eq!(world.port("demo"), Some(json!({"name": "rocketmq", "port": 8081, "targetPort": "rocketmq"})));
    let ports = world.stateful_set()["spec"]["template"]["spec"]["containers"][0]["ports"].clone();
    assert_eq!(ports[3], json!({"name": "rocketmq", "containerPort": 8081}));
    assert_eq!(
        (world.admitted(8081).unwrap(), world.endpoints()),
        (vec!["data".into()], json!([null, null]))
    );
    world.restart_all();
    world.expect("Ready", "True", "Running", "");
    assert_eq!(world.endpoints(), json!(["demo.data.svc:8081", null]));

    world.observed.last_poll = Some(Err("no quorum".into()));
    assert_eq!(world.apply(), NOTHING, "an outage changes no pod");
    world.look();
    world.edit(json!({}));
    world.restart_all();
    assert_eq!((&world.observed.objects, world.endpoints()), (&before, json!([null, null])));

    world.cluster.annotations_mut().insert(LAST_APPLIED.into(), r#"{"spec": {"rocketmq": null}}"#.into());
    world.expect("Applied", "False", "InvalidSpec", "write `rocketmq: {}`");
}

#[test]
fn the_policy_treats_it_as_a_port_for_clients() {
    assert_eq!(World::running(with_port(secured())).admitted(8081), None);
    let mut spec = with_port(secured());
    let shop = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}});
    spec["security"]["networkPolicy"]["clients"] = json!([shop]);
    assert_eq!(World::running(spec).admitted(8081).unwrap(), ["shop"]);

    // It asks for a login even while port 9092 does not.
    let world =
        World::running(with_port(json!({"security": {"authentication": {}, "allowPlaintext": true}})));
    assert_eq!([9092, 8081].map(|port| world.admitted(port)), [Some(vec!["data".into()]), None]);
}

#[test]
fn each_kind_of_external_service_has_it_under_a_name_that_the_certificate_covers() {
    let mut spec = with_port(secured());
    spec["external"] = json!({"type": "NodePort", "firstPort": 30092});
    spec["rocketmq"]["externalPort"] = 30081.into();
    let mut world = World::running(spec.clone());
    assert_eq!(world.endpoints(), json!(["demo.data.svc:8081", "192.0.2.0:30081"]));
    assert_eq!(world.status().external_bootstrap.unwrap(), "192.0.2.0:30092");
    assert!(world.names("192.0.2.0") && world.port("demo-0-ext").is_none() && world.admitted(8081).is_none());

    spec["external"] = json!({"type": "LoadBalancer", "host": "mq-{id}.test", "insecure": true});
    spec["rocketmq"] = json!({});
    world.edit(spec);
    world.restart_all();
    assert_eq!(world.endpoints()[1], Value::Null);
    world.object(Kind::Service, "demo-ext")["status"] =
        json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}});
    assert_eq!(world.endpoints()[1], "mq-bootstrap.test:8081");
    assert!(world.names("mq-bootstrap.test") && !world.names("mq-0.test"));
}

#[test]
fn it_goes_outside_only_once_every_pod_asks_for_a_login() {
    let mut world = World::running(with_port(json!({})));
    let mut spec = with_port(secured());
    spec["external"] = json!({"type": "NodePort", "firstPort": 30092});
    world.edit(spec);
    for id in [2, 1] {
        world.settle();
        assert_eq!((world.port("demo-ext"), world.admitted(8081)), (None, Some(vec!["data".into()])));
        world.start_broker(id);
        world.catch_up();
    }
    world.apply();
    world.restart_all();
    assert!(world.port("demo-ext").is_some() && world.admitted(8081).is_none());
}

#[test]
fn it_stays_closed_until_the_upgrade_is_finalized() {
    let mut world = World::started(json!({}));
    world.brokers = Brokers::racked_at(3, Some(4));
    (0..3).for_each(|id| world.start_broker(id));
    world.settle();
    let before = world.template();
    world.edit(with_port(json!({})));
    world.settle();
    world.expect("Ready", "False", "ImageTooOld", "needs format 5");
    world.observed.last_poll = Some(Err("no quorum".into()));
    world.apply();
    assert_eq!(world.template(), before);

    world.brokers.old_format = None;
    (0..3).for_each(|id| world.start_broker(id));
    world.settle();
    world.expect("Ready", "False", "NotFinalized", "set spec.format to 5");
    assert_eq!((world.template(), world.endpoints()), (before, json!([null, null])));
    world.edit(with_port(json!({"format": 5})));
    world.settle();
    assert!(world.template().contains(FLAG));
}

#[test]
fn a_new_cluster_whose_image_lacks_the_flag_starts_without_it() {
    let mut world = World::started(with_port(json!({"image": "tailrace:0.5.0"})));
    assert!(world.template().contains(FLAG));
    let log = "error: unexpected argument '--rocketmq-listen' found\n\nFor more information, try '--help'.\n";
    let container = json!({"name": "broker", "lastState": {"terminated": {"exitCode": 2, "message": log}}});
    let crashed = serde_json::from_value(json!({"status": {"containerStatuses": [container]}})).unwrap();
    let refuses_optional_ports = BrokerPod::of(crashed, None, "zone").refuses_optional_ports;
    for pod in world.observed.pods.values_mut() {
        (pod.running_since, pod.refuses_optional_ports) = (None, refuses_optional_ports);
    }
    world.observed.identities.clear();
    assert_eq!(world.apply(), ["StatefulSet demo"]);
    world.expect("Applied", "False", "ImageTooOld", "has no --rocketmq-listen");
    assert_eq!(world.apply(), ["Delete 0", "Delete 1", "Delete 2"]);
    assert!(world.apply().is_empty() && !world.template().contains(FLAG));
}
