//! One producer and one consumer group work through everything that an administrator does.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

use super::kubectl::{condition, items};
use super::*;
use crate::administration::BROKER;

const BROKERS: [&str; 3] = ["demo-0", "demo-1", "demo-2"];
const OFFSETS: &str = "__consumer_offsets";
/// A node without power closes no connection, and librdkafka would wait for it for a minute.
const SETTINGS: &[(&str, &str)] = &[
    ("topic.metadata.refresh.interval.ms", "1000"),
    ("socket.timeout.ms", "5000"),
    ("socket.connection.setup.timeout.ms", "3000"),
];

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn no_write_fails_through_scaling_upgrades_and_repairs() -> Result<()> {
    println!();
    DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "partitions": 6}))?;
    let client = &start_cluster(json!({"brokers": 1}))?;
    DEMO.wait_ready("trt/orders")?;
    let writer = Writer::new(BOOTSTRAP, TOPIC, SETTINGS)?.paced(2);
    let witness = Witness::start(BOOTSTRAP, TOPIC, 6, SETTINGS)?;
    let under_load = |what: &str, run: &dyn Fn() -> Result<()>| {
        step(what, || {
            run()?;
            writer.wait_for_progress()?;
            witness.wait_for_progress(writer.acknowledged())
        })?;
        println!("          the slowest write took {:.1?}", writer.take_longest_wait());
        anyhow::Ok(())
    };
    writer.during(|| {
        under_load("the clients start", &|| Ok(()))?;
        under_load("one broker becomes three", &|| grow_to_three(client))?;
        under_load("the topic gets three replicas", &|| set_replicas(client, TOPIC, 3))?;
        under_load("settings and volumes change with no restart", &|| change_in_place(client))?;
        under_load("three become five, through a cancellation and two deaths", &|| grow_to_five(client))?;
        under_load("five become three", &|| shrink_to_three(client))?;
        under_load("the image is upgraded", &upgrade)?;
        under_load("a bad image is reverted", &revert_a_bad_image)?;
        under_load("a volume is deleted", &|| delete_a_volume(client))?;
        under_load("nodes are drained with no operator", &|| without_operator(drain_nodes))?;
        match std::env::var_os("E2E_POWER_SOCKET") {
            Some(socket) => {
                under_load("the operator's node loses power, and its broker moves away and back", &|| {
                    lose_a_node(socket.as_ref())
                })
            }
            None => {
                println!("No node is powered off, for want of --power.");
                Ok(())
            }
        }
    })?;
    witness.wait_for_progress(writer.acknowledged())?;
    let seen = witness.seen();
    drop(witness);
    step("the Cluster is deleted and applied again", || {
        delete_cluster()?;
        let stored = read_all(&start_cluster(json!({"storage": {"size": "12Gi"}}))?, TOPIC)?;
        println!("          {} records", stored.len());
        writer.written().check(&stored).and(seen.check(&stored))
    })
}

fn scale(brokers: usize) -> Result<()> {
    DEMO.run(&format!("scale {CLUSTER} --replicas={brokers}")).map(drop)
}

fn voters(status: &Value) -> usize {
    items(&status["brokers"]).filter(|broker| broker["voter"] == true).count()
}

/// Waits until each broker holds about as many replicas as the others of its rack, and leads its share.
fn wait_until_even(client: &Client, topic: &str, brokers: usize, replicas: usize) -> Result<()> {
    let status = DEMO
        .wait_for(CLUSTER, "settled", |it| condition(it, "Ready")["status"] == "True" && voters(it) == 3)?;
    let racks: Vec<_> = items(&status["brokers"]).map(|broker| broker["rack"].to_string()).collect();
    assert_eq!(racks.len(), brokers);
    wait::until(&format!("{topic} to be even"), || {
        let partitions = client.wait_for(topic, "all replicas to be in sync", Partition::is_whole)?;
        for partition in &partitions {
            let spread: BTreeSet<_> = partition.replicas.iter().map(|id| racks.get(*id as usize)).collect();
            ensure!([partition.replicas.len(), spread.len()] == [replicas; 2], "{partition:?} in {racks:?}");
        }
        let holds = |id: usize| partitions.iter().filter(|it| it.replicas.contains(&(id as i32))).count();
        let leads = |id: usize| partitions.iter().filter(|it| it.leader == id as i32).count();
        for (one, other) in (0..brokers).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let are_even = racks[one] != racks[other] || holds(one).abs_diff(holds(other)) <= 1;
            ensure!(are_even && leads(one).abs_diff(leads(other)) <= 1, "{partitions:?}");
        }
        Ok(())
    })
}

fn grow_to_three(client: &Client) -> Result<()> {
    let before = pod_uids()?;
    scale(3)?;
    wait_until_even(client, OFFSETS, 3, 3)?;
    wait_until_even(client, TOPIC, 3, 1)?;
    assert_eq!(pod_uids()?["demo-0"], before["demo-0"]);
    DEMO.wait_reason(CLUSTER, "Replicated", "SingleReplicas", "disk: orders").map(drop)
}

fn set_replicas(client: &Client, topic: &str, count: usize) -> Result<()> {
    DEMO.edit(&format!("trt/{topic}"), json!({"replicas": count}))?;
    assert_eq!(DEMO.wait_ready(&format!("trt/{topic}"))?["replicas"], count);
    client.wait_for(topic, "the replicas", |it| it.is_whole() && it.replicas.len() == count)?;
    DEMO.wait_reason(CLUSTER, "Replicated", "Replicated", "").map(drop)
}

fn claim_sizes() -> Result<Vec<Value>> {
    Ok(items(&DEMO.get("pvc")?["items"]).map(|it| it["status"]["capacity"]["storage"].clone()).collect())
}

fn change_in_place(client: &Client) -> Result<()> {
    let before = pod_uids()?;
    client.alter(BROKER, "", "log.retention.ms", Some("99999999"))?;
    DEMO.run("label statefulset/demo pod/demo-0 team=payments")?;
    DEMO.edit(CLUSTER, json!({"config": {"log.retention.ms": 6.048e8}, "storage": {"size": "12Gi"}}))?;
    DEMO.wait_ready(CLUSTER)?;
    wait::until("the setting", || {
        (client.config(TOPIC, "retention.ms")? == "604800000").then_some(()).context("no")
    })?;
    assert_eq!((claim_sizes()?, pod_uids()?), (vec![json!("12Gi"); 3], before));
    Ok(())
}

fn grow_to_five(client: &Client) -> Result<()> {
    DEMO.apply("Topic", "bulk", json!({"cluster": "demo", "partitions": 2, "replicas": 3}))?;
    DEMO.wait_ready("trt/bulk")?;
    for partition in (0..2).cycle().take(80) {
        client.append("bulk", partition, Batch::of([vec![b'x'; 1_000_000]]))?;
    }
    let wait_for_bulk = || {
        DEMO.wait_for(CLUSTER, "in the middle of a move", |status| {
            let (moves, is_bulk) = (&status["moves"], |it: &Value| it.to_string().contains("bulk-"));
            let is_partly_done =
                moves["percentCopied"].as_i64().is_some_and(|percent| (1..90).contains(&percent));
            is_partly_done && items(&moves["partitions"]).any(is_bulk)
        })
    };
    DEMO.edit(CLUSTER, json!({"brokers": 5, "moves": {"bytesPerSecond": "256Ki"}}))?;
    wait_for_bulk()?;
    DEMO.edit(CLUSTER, json!({"moves": {"cancel": true}}))?;
    DEMO.wait_reason(CLUSTER, "Applied", "MovesCancelled", "")?;
    client.wait_for("bulk", "the move to be undone", |it| it.replicas.iter().all(|id| *id < 3))?;

    DEMO.edit(CLUSTER, json!({"moves": {"cancel": false}}))?;
    let before = wait_for_bulk()?;
    let controller = &before["controller"];
    faults::kill_container(OPERATOR, &super::operator::leader()?)?;
    faults::delete(&format!("demo-{controller}"))?;
    DEMO.wait_for(CLUSTER, "moving the same partition under another controller", |status| {
        let is_same = |it: &Value| items(&before["moves"]["partitions"]).any(|earlier| earlier == it);
        let mut moving = items(&status["moves"]["partitions"]).filter(|it| it.to_string().contains("bulk-"));
        status["controller"].is_number() && status["controller"] != *controller && moving.any(is_same)
    })?;
    DEMO.edit(CLUSTER, json!({"moves": {"bytesPerSecond": null}}))?;
    [OFFSETS, TOPIC, "bulk"].iter().try_for_each(|topic| wait_until_even(client, topic, 5, 3))?;
    assert_eq!(claim_sizes()?, vec![json!("12Gi"); 5]);
    Ok(())
}

fn shrink_to_three(client: &Client) -> Result<()> {
    set_replicas(client, "bulk", 2)?;
    scale(2)?;
    let refused = DEMO.wait_reason(CLUSTER, "Applied", "TopicsNeedBrokers", "hold: orders (3).")?;
    assert!(items(&refused["brokers"]).all(|broker| broker["leaving"].is_null()));
    scale(3)?;
    [OFFSETS, TOPIC].iter().try_for_each(|topic| wait_until_even(client, topic, 3, 3))?;
    assert!(pod_uids()?.keys().eq(["demo-0", "demo-1", "demo-2"]));
    for partition in 0..2 {
        assert_eq!(client.batches("bulk", partition)?.len(), 40);
    }
    Ok(())
}

fn upgrade() -> Result<()> {
    let controller = &DEMO.wait_ready(CLUSTER)?["controller"];
    DEMO.edit(CLUSTER, json!({"image": NEXT_IMAGE}))?;
    DEMO.wait_ready(CLUSTER)?;
    let restarts = DEMO.wait_events("Restarting", 3)?;
    assert_eq!(restarts[2..], [format!("restarting demo-{controller}")]);
    let pods = DEMO.get("pods")?;
    assert!(items(&pods["items"]).all(|pod| pod["spec"]["containers"][0]["image"] == NEXT_IMAGE));
    Ok(())
}

fn revert_a_bad_image() -> Result<()> {
    let before = pod_uids()?;
    let restarted = || anyhow::Ok(pod_uids()?.iter().filter(|(name, uid)| before[*name] != **uid).count());
    // An image that is there, but holds no broker.
    DEMO.edit(CLUSTER, json!({"image": "tailrace-e2e-shell:dev"}))?;
    DEMO.wait_reason(CLUSTER, "Ready", "WaitingForBrokers", "CrashLoopBackOff")?;
    assert_eq!(restarted()?, 1);
    let endpoints = DEMO.get("endpointslices -l kubernetes.io/service-name=demo")?;
    let serving = items(&endpoints["items"][0]["endpoints"]).filter(|it| it["conditions"]["ready"] == true);
    assert_eq!(serving.count(), 2);
    DEMO.edit(CLUSTER, json!({"image": NEXT_IMAGE}))?;
    DEMO.wait_ready(CLUSTER)?;
    assert_eq!(restarted()?, 1);
    Ok(())
}

fn delete_a_volume(client: &Client) -> Result<()> {
    let pod = format!("demo-{}", DEMO.wait_ready(CLUSTER)?["controller"]);
    DEMO.run(&format!("delete pvc data-{pod} --wait=false"))?;
    faults::delete(&pod)?;
    DEMO.wait_reason(CLUSTER, "Ready", "WaitingForBrokers", &pod)?;
    wait_until_even(client, TOPIC, 3, 3)
}

fn node_of(pod: &str) -> Result<String> {
    Ok(DEMO.get(&format!("pod/{pod}"))?["spec"]["nodeName"].as_str().context("it has no node")?.into())
}

/// Volumes are tied to their nodes, so a broker stays down until its node is uncordoned.
fn drain_nodes() -> Result<()> {
    let drain = |node: &str, seconds: u32| {
        DEMO.run(&format!(
            "drain {node} --ignore-daemonsets --pod-selector=tailrace.dev/cluster --timeout={seconds}s"
        ))
    };
    let nodes = [node_of("demo-0")?, node_of("demo-1")?, node_of("demo-2")?];
    for (index, node) in nodes.iter().enumerate() {
        drain(node, 90)?;
        if let Some(next) = nodes.get(index + 1) {
            let refusal = drain(next, 2).expect_err("two brokers were evicted at once").to_string();
            assert!(refusal.contains("disruption budget"), "{refusal}");
        }
        DEMO.run(&format!("uncordon {node}"))?;
    }
    Ok(())
}

fn lose_a_node(socket: &Path) -> Result<()> {
    let ready = "wait --for=condition=Ready --timeout=120s";
    DEMO.run(&format!("{ready} pod/demo-0 pod/demo-1 pod/demo-2"))?;
    OPERATOR.run("rollout status deployment --timeout=60s")?;
    DEMO.wait_reason(CLUSTER, "Spread", "Apart", "")?;
    let operators = OPERATOR.run("get pods -o name")?;
    let leader =
        wait::until("a running leader", || OPERATOR.get(&format!("pod/{}", super::operator::leader()?)))?;
    let node = leader["spec"]["nodeName"].as_str().context("it has no node")?;
    let pod = BROKERS
        .into_iter()
        .find(|pod| node_of(pod).is_ok_and(|it| it == node))
        .context("no broker is there")?;
    faults::power(socket, "off", node)?;
    let replace = || {
        step("(the status shows it)", || {
            DEMO.wait_for(CLUSTER, "short of one", |it| it["readyBrokers"] == 2).map(drop)
        })?;
        ensure!(operators.contains(&super::operator::leader()?), "it waited for a new pod");
        DEMO.wait_reason(CLUSTER, "Ready", "WaitingForBrokers", &format!("annotate claim data-{pod}"))?;
        DEMO.run(&format!("annotate pvc data-{pod} tailrace.dev/replace=true"))?;
        DEMO.wait_for(CLUSTER, "whole", |it| condition(it, "Ready")["status"] == "True" && voters(it) == 3)?;
        assert_ne!(node_of(pod)?, node);
        DEMO.wait_reason(CLUSTER, "Spread", "SharedNode", &format!("share node {}", node_of(pod)?))?;
        let page = super::operator::scrape(&super::operator::leader()?)?;
        assert_eq!(
            metrics::values(&page, "tailrace_operator_cluster_condition", &[("reason", "SharedNode")])?,
            [0.0]
        );
        Ok(())
    };
    let replaced = replace();
    faults::power(socket, "on", node)?;
    DEMO.run(&format!("{ready} node/{node}")).and(replaced)?;

    DEMO.wait_reason(CLUSTER, "Spread", "SharedNode", "fewer than 2 other replicas are in sync for bulk")?;
    DEMO.edit("trt/bulk", json!({"replicas": 3}))?;
    DEMO.wait_for(CLUSTER, "spread out again", |it| {
        ["Ready", "Spread"].iter().all(|type_| condition(it, type_)["status"] == "True") && voters(it) == 3
    })?;
    assert_eq!(BROKERS.into_iter().map(node_of).collect::<Result<BTreeSet<_>>>()?.len(), 3);
    DEMO.wait_events("Spreading", 1).map(drop)
}
