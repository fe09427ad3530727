//! Configs go back in as they came out, and brokers' settings change while they run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::*;
use tailrace_tests::*;

use crate::administration::{BROKER, GROUP};
use crate::compaction::{eagerly_compacted, entry, wait_until_shown};

const TOPIC: i8 = 2;

type Shown = BTreeMap<String, Option<String>>;

fn describe(client: &Client, kind: i8, name: &str) -> Result<Shown> {
    let resource = new!(describe_configs_request::DescribeConfigsResource {
        resource_type: kind,
        resource_name: text(name),
        configuration_keys: None,
    });
    let result = client
        .connect()?
        .call(4, &new!(DescribeConfigsRequest { resources: vec![resource] }))?
        .results
        .remove(0);
    check(result.error_code)?;
    Ok(result.configs.iter().map(|it| (it.name.to_string(), it.value.as_deref().map(String::from))).collect())
}

/// By both calls that alter configs.
fn send_back(client: &Client, kind: i8, name: &str, shown: &Shown) -> Result<()> {
    let mut incremental =
        alter_request(kind, name, shown.iter().map(|(name, value)| (&**name, value.as_deref())));
    incremental.resources[0].configs.iter_mut().for_each(|config| config.config_operation = 0);
    let configs = incremental.resources[0].configs.iter().map(|it| {
        new!(alter_configs_request::AlterableConfig { name: it.name.clone(), value: it.value.clone() })
    });
    let whole = new!(alter_configs_request::AlterConfigsResource {
        resource_type: kind,
        resource_name: text(name),
        configs: configs.collect(),
    });
    let answer = client.connect()?.call(1, &incremental)?.responses.remove(0);
    ensure!(answer.error_code == 0, "{answer:?}");
    let answer =
        client.connect()?.call(2, &new!(AlterConfigsRequest { resources: vec![whole] }))?.responses.remove(0);
    ensure!(answer.error_code == 0, "{answer:?}");
    Ok(())
}

#[test]
fn whatever_is_described_is_accepted_back_and_changes_nothing() -> Result<()> {
    let cluster =
        TestCluster::running(1, &["compression.type=lz4", "log.retention.hours=-1", "num.partitions=2"])?;
    let client = cluster.client();
    client.create(NewTopic::new("orders", 1).config("cleanup.policy", "compact"))?;
    client.create(NewTopic::view("eu", "orders", "key = 'eu'"))?;
    Group::find(&client, "billing", "orders")?;
    client.alter(GROUP, "billing", "tailrace.backlog.max.age.ms", Some("5000"))?;
    client.alter(BROKER, "", "num.io.threads", Some("16"))?;
    client.alter(BROKER, "", "min.insync.replicas", Some("1"))?;
    assert_eq!(client.config_of(BROKER, "0", "num.io.threads")?, "16");
    let topics = ["orders", "eu", "__consumer_offsets"].map(|name| (TOPIC, name));
    for (kind, name) in
        topics.into_iter().chain([(GROUP, "billing"), (GROUP, "new"), (BROKER, ""), (BROKER, "0")])
    {
        let shown = describe(&client, kind, name)?;
        assert!(kind == BROKER || shown.values().all(Option::is_some), "{shown:?}");
        send_back(&client, kind, name, &shown)?;
        assert_eq!(describe(&client, kind, name)?, shown, "{name}");
    }
    // What cannot be set is passed over only as it was shown.
    assert_eq!(refusal(client.alter(BROKER, "0", "num.partitions", Some("3"))), InvalidRequest);
    assert_eq!(refusal(client.set_config("eu", "retention.ms", Some("5"))), InvalidConfig);
    Ok(())
}

/// As kafka-ui's "Recreate topic" does.
#[test]
fn a_topic_and_a_view_are_made_again_from_their_descriptions() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("source", 1))?;
    for (name, topic) in [
        ("orders", NewTopic::new("orders", 1).config("compression.type", "zstd")),
        ("eu", NewTopic::view("eu", "source", "key = 'eu'")),
    ] {
        client.create(topic)?;
        let shown = describe(&client, TOPIC, name)?;
        client.delete(name)?;
        let mut again = NewTopic::new(name, 1).replicas(1);
        again.0.configs.extend(shown.iter().map(|(name, value)| {
            new!(create_topics_request::CreatableTopicConfig {
                name: text(name),
                value: value.as_deref().map(text)
            })
        }));
        client.create(again)?;
        assert_eq!(describe(&client, TOPIC, name)?, shown);
    }
    Ok(())
}

#[test]
fn the_limits_on_connections_change_for_all_brokers_and_for_one() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let served = || cluster[0].connect().and_then(|mut it| it.metadata(&[]).map(|_| it));
    let mut admin = served()?;
    let mut set = |broker, name, value| {
        check(admin.call(1, &alter_request(BROKER, broker, [(name, value)]))?.responses[0].error_code)
    };
    for (name, tight, loose) in [
        ("max.connections", "1", "100"),
        ("max.connections.per.ip", "1", "100"),
        ("max.connections.per.ip.overrides", "127.0.0.1:0", "10.0.0.1:0"),
    ] {
        set("", name, Some(tight))?;
        cluster[0].connect()?.wait_closed()?;
        set("0", name, Some(loose))?;
        served()?;
    }
    set("", "max.connection.creation.rate", Some("10"))?;
    let began = Instant::now();
    (0..21).try_for_each(|_| served().map(drop))?;
    assert!(began.elapsed() >= Duration::from_secs(1));
    Ok(())
}

#[test]
fn a_shorter_backoff_wakes_the_cleaner() -> Result<()> {
    let cluster = TestCluster::running(1, &["log.cleaner.backoff.ms=86400000"])?;
    let client = cluster.client();
    client.create(eagerly_compacted(NewTopic::new("t", 1)))?;
    for value in ["1", "2"] {
        client.append("t", 0, entry("a", Some(value)))?;
    }
    client.alter(BROKER, "0", "log.cleaner.backoff.ms", Some("100"))?;
    wait_until_shown(&client, "t", &["a=2"])
}
