//! Scripts for the configs of topics, brokers and groups.

use anyhow::Result;
use kafka_protocol::messages::*;
use tailrace_tests::*;

use super::{ILLEGAL, but};
use crate::differential::scene::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// Without `keys`, all of them.
fn describe(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let resource = new!(describe_configs_request::DescribeConfigsResource {
        resource_type: kind,
        resource_name: text(name),
        configuration_keys: (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect()),
    });
    new!(DescribeConfigsRequest { resources: vec![resource] })
}

/// Describes some configs once the first of them has this value.
fn look(s: &mut Scene, label: &str, kind: i8, name: &str, keys: &[&str], value: &str) {
    s.until(4, label, describe(kind, name, keys), |reply| {
        reply.results[0]
            .configs
            .iter()
            .any(|it| it.name.as_str() == keys[0] && it.value.as_deref() == Some(value))
    });
}

pub fn describe_configs(s: &mut Scene) -> Result<()> {
    let topic = s.topic("topic", &[("retention.ms", "5000000")])?.name;
    s.ask("a topic", describe(TOPIC, &topic, &[]));
    let some = describe(TOPIC, &topic, &["retention.ms", "cleanup.policy", "segment.bytes", "nonsense"]);
    s.ask("synonyms", some.clone().with_include_synonyms(true).with_include_documentation(s.version >= 3));
    s.ask("a topic twice", but(&some, |it| it.resources.extend_from_within(..)));
    s.ask("unknown topic", describe(TOPIC, MISSING, &[]));
    s.ask("illegal topic", describe(TOPIC, ILLEGAL, &[]));
    let keys = [
        "num.partitions",
        "message.max.bytes",
        "default.replication.factor",
        "log.retention.hours",
        "log.retention.ms",
        "auto.create.topics.enable",
        "broker.id",
        "node.id",
        "broker.rack",
    ];
    s.ask("a broker", describe(BROKER, "0", &keys).with_include_synonyms(true));
    s.ask("all brokers", describe(BROKER, "", &["message.max.bytes"]));
    s.ask("another broker", describe(BROKER, "1", &keys));
    s.ask("not a broker's number", describe(BROKER, "first", &keys));
    s.ask(
        "a group",
        describe(GROUP, &s.name("group"), &["consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"]),
    );
    s.ask("empty group id", describe(GROUP, "", &[]));
    s.ask("loggers", describe(LOGGER, "0", &["nonsense"]));
    s.ask("unknown type", describe(99, "name", &[]));
    Ok(())
}

type Alteration<'a> = (&'static str, i8, &'a str, &'static str, Option<&'static str>);

/// What both ways of setting a config must judge alike.
fn doubtful(topic: &str) -> [Alteration<'_>; 20] {
    [
        ("unknown topic", TOPIC, MISSING, "retention.ms", Some("1")),
        ("empty topic name", TOPIC, "", "retention.ms", Some("1")),
        ("unknown config", TOPIC, topic, "nonsense", Some("1")),
        ("not a number", TOPIC, topic, "retention.ms", Some("soon")),
        ("out of range", TOPIC, topic, "min.insync.replicas", Some("0")),
        ("null", TOPIC, topic, "retention.ms", None),
        ("a broker", BROKER, "0", "log.retention.ms", Some("86400000")),
        ("a broker's connections", BROKER, "0", "max.connections", Some("5000")),
        ("all brokers' producers", BROKER, "", "producer.id.expiration.ms", Some("5000000")),
        ("all brokers' codec", BROKER, "", "compression.type", Some("lz4")),
        ("not a codec", TOPIC, topic, "compression.type", Some("none")),
        ("a broker's fixed setting", BROKER, "0", "auto.create.topics.enable", Some("false")),
        ("a broker's bad value", BROKER, "0", "log.retention.ms", Some("soon")),
        ("a broker's unknown setting", BROKER, "0", "nonsense", Some("1")),
        ("not a broker's number", BROKER, "first", "log.retention.ms", Some("1")),
        ("a group", GROUP, "group", "consumer.session.timeout.ms", Some("50000")),
        ("a group's short session", GROUP, "group", "consumer.session.timeout.ms", Some("1")),
        ("a group's unknown config", GROUP, "group", "nonsense", Some("1")),
        ("empty group id", GROUP, "", "consumer.session.timeout.ms", Some("50000")),
        ("unknown type", 99, "name", "nonsense", Some("1")),
    ]
}

pub fn alter_configs(s: &mut Scene) -> Result<()> {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let alter = |kind, name: &str, key, value: Option<&str>| {
        let configs = vec![new!(AlterableConfig { name: text(key), value: value.map(text) })];
        let resource =
            new!(AlterConfigsResource { resource_type: kind, resource_name: text(name), configs: configs });
        new!(AlterConfigsRequest { resources: vec![resource] })
    };
    let topic = s.topic("topic", &[("retention.ms", "5000000")])?.name;
    for (label, kind, name, key, value) in doubtful(&topic) {
        s.ask(label, alter(kind, name, key, value).with_validate_only(true));
    }
    let good = alter(TOPIC, &topic, "retention.bytes", Some("9000"));
    // Kafka never answers one that names a resource twice.
    s.ask("a config twice", but(&good, |it| it.resources[0].configs.extend_from_within(..)));
    s.ask("a topic", good);
    look(s, "the others are reset", TOPIC, &topic, &["retention.bytes", "retention.ms"], "9000");
    Ok(())
}

fn change(
    kind: i8,
    name: &str,
    operation: i8,
    key: &str,
    value: Option<&str>,
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs =
        vec![new!(AlterableConfig { name: text(key), config_operation: operation, value: value.map(text) })];
    let resource =
        new!(AlterConfigsResource { resource_type: kind, resource_name: text(name), configs: configs });
    new!(IncrementalAlterConfigsRequest { resources: vec![resource] })
}

pub fn incremental_alter_configs(s: &mut Scene) -> Result<()> {
    let topic = s.topic("topic", &[("retention.ms", "5000000")])?.name;
    for (label, kind, name, key, value) in doubtful(&topic) {
        s.ask(label, change(kind, name, SET, key, value).with_validate_only(true));
    }
    let edit = |operation, key, value| change(TOPIC, &topic, operation, key, value);
    let good = edit(SET, "retention.bytes", Some("9000"));
    s.ask("a topic twice", but(&good, |it| it.resources.extend_from_within(..)));
    s.ask("a config twice", but(&good, |it| it.resources[0].configs.extend_from_within(..)));
    s.ask("unknown operation", edit(9, "retention.ms", Some("1")));
    s.ask("append to a number", edit(APPEND, "retention.ms", Some("1")));
    s.ask("delete an unknown config", edit(DELETE, "nonsense", None));
    s.ask("set", good);
    s.ask("append", edit(APPEND, "cleanup.policy", Some("compact")));
    let keys = ["cleanup.policy", "retention.bytes", "retention.ms"];
    look(s, "after appending", TOPIC, &topic, &keys, "delete,compact");
    s.ask("delete", edit(DELETE, "retention.ms", None));
    s.ask("subtract", edit(SUBTRACT, "cleanup.policy", Some("delete")));
    look(s, "after subtracting", TOPIC, &topic, &keys, "compact");
    let (group, key) = (s.name("group"), "consumer.heartbeat.interval.ms");
    s.ask("set a group's", change(GROUP, &group, SET, key, Some("6000")));
    look(s, "the group's", GROUP, &group, &[key], "6000");
    Ok(())
}

pub fn list_config_resources(s: &mut Scene) -> Result<()> {
    let of = |kinds: &[i8]| new!(ListConfigResourcesRequest { resource_types: kinds.into() });
    s.ask("all", of(&[]));
    if s.version >= 1 {
        let (group, key) = (s.name("group"), "consumer.heartbeat.interval.ms");
        s.ask_at(1, "configure a group", change(GROUP, &group, SET, key, Some("6000")));
        look(s, "the group's", GROUP, &group, &[key], "6000");
        for kind in [TOPIC, BROKER, LOGGER, CLIENT_METRICS, GROUP, 99] {
            s.ask(&format!("type {kind}"), of(&[kind]));
        }
    }
    Ok(())
}
