//! Moving replicas, and adding and removing brokers, with no operator.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

use super::produce;

const FEW_SHARDS: &[&str] = &["offsets.topic.num.partitions=3"];
const SLOW: &str = "brokers configure leader.replication.throttled.rate=1000";
const FAST: &str = "brokers configure leader.replication.throttled.rate=";

fn replicas(client: &Client, topic: &str) -> Result<Vec<Value>> {
    Ok(rows(client, &format!("topics describe {topic}"))?.iter().map(|it| it["replicas"].clone()).collect())
}

/// More than a throttled move copies while a test runs.
fn fill(client: &Client, topic: &str) -> Result<()> {
    ensure!(produce(client, topic, format!("{}\n", "x".repeat(100_000)).repeat(200))?.status == 0);
    Ok(())
}

#[test]
fn a_topic_gains_and_loses_replicas_and_moves_where_it_is_told() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 3).replicas(1))?;
    let widths = || anyhow::Ok(Vec::from_iter(replicas(&client, "t")?.iter().map(|it| items(it).count())));
    rows(&client, "topics alter t --partitions 4 --replicas 2 --yes")?;
    assert_eq!(widths()?, [2; 4]);
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    writer.during(|| {
        rows(&client, "topics alter t --replicas 3")?;
        assert_eq!((widths()?, rows(&client, "moves")?.len()), (vec![3; 4], 0));
        assert!(warnings(&client, "topics alter t --replicas 2")?.contains("only 2 of its 3 copies"));
        assert_eq!(widths()?, [2; 4]);
        rows(&client, "moves start t --to 1,2")?;
        assert!(replicas(&client, "t")?.iter().all(|it| [json!([1, 2]), json!([2, 1])].contains(it)));
        rows(&client, "moves start t --partition 1 --to 0,2")?;
        assert_eq!(replicas(&client, "t")?[1], json!([0, 2]));
        Ok(())
    })?;
    writer.written().check(&read_all(&client, "t")?)?;
    client.create(NewTopic::view("v", "t", "key = 'a'"))?;
    for (arguments, cause) in [
        ("moves start t --to 1", "at least that many"),
        ("moves start t --to 1,7", "no broker 7"),
        ("moves start t --partition 0 --to 1", "name that many"),
        ("moves start t --partition 0 --to 1,1", "twice"),
        ("moves start t --partition 9 --to 1,2", "no partition 9"),
        ("moves cancel t", "no such partition is moving"),
        ("topics alter v --replicas 1 --yes", "is a view"),
    ] {
        fails(&client, arguments, 1, cause)?;
    }

    client.create(NewTopic::on("large", &[0]))?;
    fill(&client, "large")?;
    rows(&client, SLOW)?;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| fails(&client, "moves start large --to 1", 1, "were cancelled"));
        wait::until("the move", || {
            let moves = rows(&client, "moves")?;
            ensure!(columns(&moves, &["topic", "from", "to"]) == json!([["large", [0], [1]]]));
            ensure!(moves[0]["copied_bytes"].as_u64() < moves[0]["total_bytes"].as_u64());
            Ok(())
        })?;
        rows(&client, "moves cancel --all")?;
        waiting.join().expect("no panic")
    })?;
    assert_eq!(replicas(&client, "large")?, [json!([0])]);

    cluster[2].terminate()?;
    fails(&cluster.client(), "topics alter large --replicas 3", 1, "need a broker that is down")
}

#[test]
fn a_newcomer_gets_its_share_and_the_controller_is_removed_under_load() -> Result<()> {
    let mut cluster = TestCluster::running(3, FEW_SHARDS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 9))?;
    Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, 7)?;
    fails(&client, "brokers remove 0 --yes", 1, "2 remaining brokers can hold: t.")?;
    fails(&client, "brokers remove 7 --yes", 1, "no broker 7")?;
    cluster.add()?;
    cluster.start()?;
    let (client, leaver) = (cluster.client(), cluster.controller()?);
    let held = || anyhow::Ok(columns(&rows(&client, "brokers")?, &["replicas"]));
    let remove = format!("brokers remove {leaver}");
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    writer.during(|| {
        assert!(!rows(&client, "brokers rebalance --max-partitions 4")?.is_empty());
        assert_eq!(held()?, json!([[9], [9], [9], [9]]));
        assert!(rows(&client, "brokers rebalance")?.is_empty());
        fails(&client, &remove, 1, "hands its 9 replicas")?;
        assert_eq!(rows(&client, &format!("{remove} --yes"))?[0]["state"], "released");
        cluster[leaver].terminate()?;
        assert_eq!(rows(&client, &remove)?[0]["state"], "removed");
        Ok(())
    })?;

    // They still name it in --peers.
    let others = Vec::from_iter((0..4).filter(|id| *id != leaver));
    others.iter().try_for_each(|id| cluster[*id].terminate())?;
    others.iter().try_for_each(|id| cluster[*id].spawn())?;
    others.iter().try_for_each(|id| cluster[*id].wait_ready())?;
    let client = cluster.client();
    client.wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    let left = columns(&rows(&client, "brokers")?, &["id", "replicas", "voter"]);
    assert_eq!(left, Value::from_iter(others.iter().map(|id| json!([id, 12, true]))));
    assert_eq!(wait::until("the offsets", || Group::find(&client, "g", "t")?.offsets())?, [(0, 7)].into());
    writer.written().check(&read_all(&client, "t")?)
}

#[test]
fn a_removal_outlasts_its_command_and_is_cancelled_or_taken_up_again() -> Result<()> {
    let mut cluster = TestCluster::running(3, FEW_SHARDS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("large", &[2, 1]))?;
    fill(&client, "large")?;
    Group::find(&client, "g", "large")?.commit(&Membership::outsider(), 0, 7)?;
    rows(&client, SLOW)?;
    let interrupt = || {
        let mut command = Command::new(program()?);
        let mut child =
            command.args(["brokers", "remove", "2", "--yes", "-b", &client.bootstrap()]).spawn()?;
        let begun = wait::until("the move", || {
            ensure!(columns(&rows(&client, "moves")?, &["topic"]) == json!([["large"]]));
            Ok(())
        });
        child.kill().and_then(|()| child.wait())?;
        begun
    };
    let leaving = || anyhow::Ok(rows(&client, "brokers")?[2]["leaving"].clone());
    interrupt()?;
    assert_eq!(leaving()?, "draining");
    fails(&client, "moves start large --to 1,2", 1, "it is leaving")?;
    assert_eq!(rows(&client, "brokers remove 2 --cancel")?[0]["state"], "staying");
    assert_eq!((leaving()?, replicas(&client, "large")?), (Value::Null, vec![json!([2, 1])]));
    fails(&client, "brokers remove 2 --cancel", 1, "not being removed")?;

    interrupt()?;
    rows(&client, FAST)?;
    assert_eq!(rows(&client, "brokers remove 2")?[0]["state"], "released");
    cluster[2].terminate()?;
    assert_eq!(rows(&client, "brokers remove 2")?[0]["state"], "removed");
    assert_eq!(replicas(&client, "large")?, [json!([1, 0])]);
    assert_eq!(cluster.client().values("large", 0)?.len(), 200);
    assert_eq!(rows(&client, "groups describe g")?[0]["committed"], 7);
    Ok(())
}

#[test]
fn a_dead_broker_is_removed_unless_it_has_the_only_copy() -> Result<()> {
    let mut cluster = TestCluster::running(3, FEW_SHARDS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("only", &[2]))?;
    client.create(NewTopic::on("t", &[2, 0]))?;
    client.append("t", 0, Batch::of(["kept"]))?;
    cluster[2].kill()?;
    let client = cluster.client();
    wait::until("the refusal", || fails(&client, "brokers remove 2", 1, "no leader to copy from: only."))?;
    client.delete("only")?;
    assert_eq!(rows(&client, "brokers remove 2 --yes")?[0]["state"], "removed");
    assert_eq!(replicas(&client, "t")?, [json!([0, 1])]);
    assert_eq!(client.values("t", 0)?, ["kept"]);
    Ok(())
}
