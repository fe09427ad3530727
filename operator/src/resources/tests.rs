//! The CEL rules, run by a local interpreter, and how settings are read.

use kube::core::cel::{ValidationErrors, validate_cel, validate_cel_update};
use serde_json::{Value, json};

use super::{Cluster, Config, Topic};
use crate::fixtures::{cluster, topic};

#[track_caller]
fn assert_refused(result: Result<(), ValidationErrors>, phrase: &str) {
    let errors = result.expect_err(phrase).into_vec();
    assert!(errors.iter().any(|error| error.message.contains(phrase)), "{errors:?}");
}

#[test]
fn the_examples_are_valid_and_have_no_stray_fields() {
    for yaml in [
        include_str!("../../../examples/cluster.yaml"),
        include_str!("../../../examples/kind/cluster.yaml"),
        include_str!("../../../examples/secure-cluster.yaml"),
        include_str!("../../../examples/backed-up-cluster.yaml"),
        include_str!("../../../examples/rocketmq.yaml").split_once("---\n").unwrap().0,
    ] {
        let example: Cluster = serde_saphyr::from_str(yaml).unwrap();
        validate_cel(&example).unwrap();
        let written: Value = serde_saphyr::from_str(yaml).unwrap();
        for (field, value) in written["spec"].as_object().unwrap() {
            assert_eq!(&json!(example.spec)[field], value);
        }
    }
    let files = [
        include_str!("../../../examples/topic.yaml"),
        include_str!("../../../examples/view.yaml"),
        include_str!("../../../examples/schedule.yaml"),
    ];
    for yaml in files.iter().flat_map(|file| file.split("---\n")) {
        let example: Topic = serde_saphyr::from_str(yaml).unwrap();
        validate_cel(&example).unwrap();
        let written: Value = serde_saphyr::from_str(yaml).unwrap();
        for (field, value) in written["spec"].as_object().unwrap() {
            assert_eq!(&json!(example.spec)[field], value);
        }
    }
}

#[test]
fn a_clusters_name_must_suit_its_pods_and_services() {
    let named = |name: &str| validate_cel(&Cluster::new(name, Default::default()));
    named(&"a".repeat(52)).unwrap();
    assert_refused(named(&"a".repeat(53)), "at most 52");
    assert_refused(named("my.cluster"), "Service");
    assert_refused(named("1st"), "Service");
}

#[test]
fn rocketmqs_external_port_is_none_of_kafkas() {
    let at = |port: i32| {
        let external = json!({"type": "NodePort", "firstPort": 30092, "insecure": true});
        validate_cel(&cluster(json!({"external": external, "rocketmq": {"externalPort": port}})))
    };
    at(30091).and(at(30096)).unwrap();
    assert_refused(at(30092), "below firstPort");
    assert_refused(at(30095), "below firstPort");
}

#[test]
fn storage_grows_but_neither_shrinks_nor_changes_class() {
    let change = |old: Value, new: Value| {
        validate_cel_update(&cluster(json!({"storage": new})), &cluster(json!({"storage": old})))
    };
    change(json!({"size": "10Gi", "className": "a"}), json!({"size": "1Ti", "className": "a"})).unwrap();
    change(json!({"size": "1Gi"}), json!({"size": "1024Mi"})).unwrap();
    assert_refused(change(json!({"size": "10Gi"}), json!({"size": "10G"})), "cannot shrink");
    assert_refused(change(json!({"size": "20Gi"}), json!({})), "cannot shrink");
    assert_refused(change(json!({}), json!({"size": "lots"})), "such as 10Gi");
    assert_refused(change(json!({}), json!({"className": "a"})), "cannot change");
    assert_refused(change(json!({"className": "a"}), json!({"className": "b"})), "cannot change");
    assert_refused(change(json!({"className": "a"}), json!({})), "cannot change");
}

#[test]
fn external_access_is_secured_or_called_insecure() {
    let external = json!({"type": "NodePort", "host": "127.0.0.1", "firstPort": 30092});
    assert_refused(validate_cel(&cluster(json!({"external": external}))), "insecure: true");
    let with = |security: Value| validate_cel(&cluster(json!({"external": external, "security": security})));
    with(json!({"tls": {}, "authentication": {"mechanisms": ["PLAIN"]}})).unwrap();
    assert_refused(with(json!({"tls": {}})), "insecure: true");
    assert_refused(with(json!({"authentication": {"mechanisms": ["PLAIN"]}})), "PLAIN sends");
    assert_refused(with(json!({"authentication": {"clientCaSecretName": "a"}})), "certificates need");
}

#[test]
fn a_topic_keeps_its_name_its_cluster_and_its_partitions() {
    let mut old = topic("orders", json!({"partitions": 60}));
    validate_cel_update(&topic("orders", json!({"partitions": 1})), &old).unwrap();
    old.status = Some(super::TopicStatus { partitions: Some(6), ..Default::default() });
    let change = |new: Value| validate_cel_update(&topic("orders", new), &old);
    change(json!({"partitions": 7, "topicName": "orders"})).unwrap();
    change(json!({})).unwrap();
    assert_refused(change(json!({"partitions": 5})), "cannot decrease");
    assert_refused(change(json!({"topicName": "other"})), "cannot be renamed");
    assert_refused(change(json!({"cluster": "other"})), "cannot move");
}

#[test]
fn a_topics_name_follows_kafkas_rules() {
    let named = |name: &str| validate_cel(&topic("orders", json!({"topicName": name})));
    named("Orders_v2.eu-1").unwrap();
    for bad in ["", ".", "..", "a b", "a/b", "é"] {
        assert_refused(named(bad), "ASCII letters");
    }
    for topic in tailrace_metadata::internal::ALL {
        assert_refused(named(topic.name), "belong to the brokers");
    }
    assert_refused(validate_cel(&topic(&"a".repeat(250), json!({}))), "at most 249");
    assert_refused(validate_cel(&topic("orders", json!({"cluster": "a/b/c"}))), "NAMESPACE/NAME");
}

#[test]
fn a_schedule_leads_to_another_plain_topic() {
    let to = |target: &str| validate_cel(&topic("timeouts", json!({"schedule": {"target": target}})));
    to("Orders_v2").unwrap();
    for bad in ["", "..", "a b"] {
        assert_refused(to(bad), "ASCII letters");
    }
    for topic in tailrace_metadata::internal::ALL {
        assert_refused(to(topic.name), "belong to the brokers");
    }
    assert_refused(to("timeouts"), "another topic");
    let renamed =
        |target| validate_cel(&topic("a", json!({"topicName": "b", "schedule": {"target": target}})));
    renamed("a").unwrap();
    assert_refused(renamed("b"), "another topic");
    let both = json!({"schedule": {"target": "b"}, "view": {"source": "c", "filter": "1 = 1"}});
    assert_refused(validate_cel(&topic("a", both)), "cannot have a schedule");
}

#[test]
fn a_delay_is_at_most_731_days_in_any_units() {
    let after = |delay: &str| validate_cel(&topic("a", json!({"schedule": {"target": "b", "delay": delay}})));
    for most in ["731d", "104w3d", "17544h", "1052640m", "63158400s", "63158400000ms", "730d23h59m59s1000ms"]
    {
        after(most).unwrap();
    }
    for more in ["732d", "104w4d", "17545h", "1052641m", "1052640m1ms", "63158401s", "63158400001ms"] {
        assert_refused(after(more), "at most 731d");
    }
    assert_refused(after(&format!("{}w", "9".repeat(31))), "at most 731d");
}

#[test]
fn a_schedule_that_has_taken_effect_can_change_but_not_go() {
    let mut old = topic("a", json!({"schedule": {"target": "b", "delay": "30m"}}));
    old.status = Some(super::TopicStatus { topic_id: Some("id".into()), ..Default::default() });
    validate_cel_update(&topic("a", json!({})), &old).unwrap();
    old.status.as_mut().unwrap().schedule_target = Some("b".into());
    assert_refused(validate_cel_update(&topic("a", json!({})), &old), "cannot be removed");
    validate_cel_update(&topic("a", json!({"schedule": {"target": "c"}})), &old).unwrap();
    // It was adopted, or has its target from `config`.
    old.spec.schedule = None;
    validate_cel_update(&topic("a", json!({"partitions": 2})), &old).unwrap();
}

#[test]
fn a_setting_means_the_same_however_yaml_spells_it() {
    let text = |value: Value| {
        serde_json::from_value::<Config>(json!({"key": value}))
            .unwrap()
            .as_text()
            .map(|text| text["key"].clone())
    };
    for week in [json!(604800000), json!("604800000"), json!(6.048e8), json!("6.048e+08")] {
        assert_eq!(text(week).unwrap(), "604800000");
    }
    assert_eq!(text(json!(i64::MAX)).unwrap(), i64::MAX.to_string());
    assert_eq!(text(json!(0.5)).unwrap(), "0.5");
    assert_eq!(text(json!(true)).unwrap(), "true");
    assert!(text(json!(["delete"])).unwrap_err().contains("\"key\" must be"));
}

#[test]
fn a_bucket_is_in_a_cloud_and_its_keys_are_in_a_secret() {
    for field in ["objectStorage", "restore"] {
        let at = |url: &str, endpoint: &str| {
            validate_cel(&cluster(json!({field: {"url": url, "endpoint": endpoint}})))
        };
        at("s3://backups/demo", "http://minio:9000").and(at("az://backups", "")).unwrap();
        assert_refused(at("file:///data/backup", ""), "lost with the brokers");
        assert_refused(at("s3://id:key@backups/demo", ""), "no keys");
        assert_refused(at("gs://backups/demo", "minio:9000"), "with its scheme");
    }
}
