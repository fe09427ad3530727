//! Changing topics, groups and brokers' settings, through any one broker.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_host::os::OsNetwork;
use tailrace_metadata::Command;
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_rpc::Peers;
use tailrace_tests::*;

/// Its value, its default and its source.
fn shown(client: &Client, arguments: &str, name: &str) -> Result<Value> {
    let own = Vec::from_iter(rows(client, arguments)?.into_iter().filter(|it| it["name"] == name));
    Ok(columns(&own, &["value", "default", "source"])[0].clone())
}

#[test]
fn a_topic_changes_wholly_or_not_at_all_and_grows_only_when_told_yes() -> Result<()> {
    let cluster = TestCluster::running(1, &["log.retention.hours=2"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 2))?;
    let retention = || shown(&client, "topics config t", "retention.ms");
    fails(&client, "topics alter t --partitions 3 --config retention.ms=9000000", 1, "can never shrink")?;
    for (bad, cause) in
        [("--partitions 1", "partitions"), ("--replicas 2", "1 to 1 replicas"), ("--config a=b", "configs")]
    {
        fails(&client, &format!("topics alter t --config retention.ms=9000000 {bad} --yes"), 1, cause)?;
    }
    fails(&client, "topics alter t", 2, "--partitions")?;
    fails(&client, "topics alter absent --partitions 3", 1, "does not exist")?;
    assert_eq!((client.partitions("t")?.len(), retention()?), (2, json!(["7200000", "7200000", "startup"])));

    let changed = rows(&client, "topics alter t --partitions 3 --config retention.ms=9000000 --yes")?;
    assert_eq!(
        columns(&changed, &["setting", "from", "to"]),
        json!([["partitions", "2", "3"], ["retention.ms", "7200000", "9000000"]])
    );
    assert_eq!((client.partitions("t")?.len(), retention()?), (3, json!(["9000000", "7200000", "topic"])));
    assert_eq!(rows(&client, "topics config t --changed")?.len(), 1);
    assert_eq!(warnings(&client, "topics alter t --partitions 3 --replicas 1")?, "");
    assert!(warnings(&client, "topics alter t --config retention.ms=")?.contains("a lower retention.ms"));
    assert_eq!(retention()?[2], "startup");
    fails(&client, "topics config absent", 1, "does not exist")
}

#[test]
fn groups_and_brokers_are_reached_through_any_broker() -> Result<()> {
    let cluster = TestCluster::running(3, &["offsets.topic.num.partitions=3"])?;
    let client = cluster.client();
    let only = |id: i32| Client::new([cluster[id % 3].ports.kafka.as_str()]);
    let elsewhere = |group| anyhow::Ok(only(client.find_coordinator(CoordinatorKey::Group(group))?.0 + 1));
    for topic in ["old", "new"] {
        client.create(NewTopic::new(topic, 1))?;
        Writer::new(&client.bootstrap(), topic, &[])?.write(3)?;
        Group::find(&client, "g", topic)?.commit(&Membership::outsider(), 0, 1)?;
    }
    let (far, member) = (elsewhere("g")?, Member::join(&client.bootstrap(), "g", "new", &[])?);
    wait::until("the member to read", || member.poll()?.context("nothing"))?;
    fails(&far, "groups delete g --yes", 1, "has 1 member")?;
    fails(&far, "groups delete g --topic new --yes", 1, "still reads the topic")?;
    fails(&far, "groups delete g --topic old", 1, "with 2 records unread")?;
    rows(&far, "groups delete g --topic old --yes")?;
    assert_eq!(rows(&far, "groups")?[0]["topics"], json!(["new"]));
    fails(&far, "groups delete g --topic old --yes", 1, "no offsets in old")?;
    drop(member);
    wait::until("the member to leave", || rows(&far, "groups delete g --yes"))?;
    fails(&far, "groups delete g --yes", 1, "does not exist")?;

    rows(&client, "groups configure q share.delivery.count.limit=3")?;
    assert_eq!(shown(&client, "groups config q", "share.delivery.count.limit")?, json!(["3", "5", "group"]));
    rows(&client, "groups rewind q --topic old --topic new --to-earliest")?;
    let far = elsewhere("q")?;
    rows(&far, "groups delete q --topic old --yes")?;
    assert_eq!(columns(&rows(&far, "groups")?, &["protocol", "topics"]), json!([["share", ["new"]]]));
    rows(&far, "groups delete q --yes")?;
    assert!(rows(&far, "groups")?.is_empty());

    let (first, name) = (only(0), "log.retention.ms");
    rows(&first, "brokers configure log.retention.ms=5000000")?;
    rows(&first, "brokers configure --broker 2 log.retention.ms=6000000")?;
    wait::until("each broker to have its own", || {
        let seen = ["", " 1", " 2"]
            .map(|id| shown(&first, &format!("brokers config{id}"), name).unwrap_or_default());
        let for_all = json!(["5000000", null, "all-brokers"]);
        ensure!(json!(seen) == json!([for_all, for_all, ["6000000", null, "this-broker"]]), "{seen:?}");
        Ok(())
    })?;
    rows(&first, "brokers configure log.retention.ms=")?;
    assert!(rows(&first, "brokers config")?.is_empty());
    fails(&first, "brokers configure log.retention.ms=soon", 1, name)?;
    fails(&first, "brokers configure --broker 9 log.retention.ms=1", 1, "broker 9")?;
    fails(&first, "brokers config 9", 1, "no broker 9")
}

/// As the operator would: the topic, the group and the user `owned` belong to resources named `shop/mine`.
pub fn claim_for_shop(broker: &Broker) -> Result<()> {
    let (address, quotas) = (&broker.ports.peer, vec![tailrace_metadata::quotas::Flow::Produce]);
    let owner = Owner { namespace: "shop".into(), name: "mine".into(), acls: false, quotas };
    let claim = |kind| Command::SetOwner(kind, "owned".into(), Some(owner.clone()));
    let decided = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let peers = Peers::new(Arc::new(OsNetwork), None);
        let cluster = peers.client(address, None).identify().await?.founding.map(|it| it.cluster);
        peers.client(address, cluster).submit(&[Owned::Topic, Owned::Group, Owned::User].map(claim)).await
    })?;
    ensure!(decided.results.iter().all(Result::is_ok));
    Ok(())
}

#[test]
fn what_the_operator_manages_is_warned_of_or_refused() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("owned", 1))?;
    assert_eq!(warnings(&client, "brokers configure log.retention.ms=5000000")?, "");
    cluster[0].terminate()?;
    cluster[0].flags.push("--managed".into());
    cluster.start()?;
    claim_for_shop(&cluster[0])?;

    for (arguments, warning) in [
        ("topics alter owned --config segment.ms=900000", "Topic shop/mine manages"),
        ("groups configure owned consumer.session.timeout.ms=50000", "ConsumerGroup shop/mine manages"),
        ("quotas set --user owned --produce 1Mi", "User shop/mine manages"),
        ("brokers configure log.retention.ms=", "spec.config"),
    ] {
        wait::until("the warning", || fails(&client, arguments, 0, warning))?;
    }
    assert_eq!(warnings(&client, "quotas set --user owned --consume 1Mi")?, "");
    assert_eq!(warnings(&client, "groups configure free consumer.session.timeout.ms=50000")?, "");
    let set = tailrace_reading(
        &format!("users set owned --password-file - --peer {}", cluster[0].ports.peer),
        b"secret",
    )?;
    assert!(set.status == 0 && set.stderr.contains("User shop/mine manages"));
    fails(&client, "brokers remove 0 --yes", 1, "spec.brokers")?;
    fails(&client, "brokers rebalance", 1, "tailrace.dev/rebalance")
}
