//! RocketMQ's Java client, on its default settings and with what a User's Secret holds.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::*;
use crate::clients::rocketmq::{Driver, Language};

const SECRET: &str = "payments-tailrace";
const UNAUTHORIZED: u32 = 40100;
const FORBIDDEN: u32 = 40300;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn the_java_client_is_served_inside_and_outside_until_its_key_is_revoked() -> Result<()> {
    println!();
    DEMO.run("apply -f examples/rocketmq.yaml -f examples/topic.yaml")?;
    let status = DEMO.wait_ready(CLUSTER)?;
    DEMO.wait_ready("trt/orders")?;
    DEMO.wait_ready("tru/payments")?;
    let inside = &DEMO.secret(SECRET, "endpoints")?;
    assert_eq!([&status["rocketmqEndpoint"], &json!(inside)], ["demo.tailrace-e2e.svc:8081"; 2]);
    let first_secret = DEMO.secret(SECRET, "secretKey")?;

    step("a message and a checked half message pass through the bootstrap Service", || {
        exchange(inside, "in")
    })?;
    step("they pass through a node port", || {
        DEMO.edit(CLUSTER, json!({"external": {"type": "NodePort"}, "rocketmq": {"externalPort": 30081}}))?;
        let status = DEMO.wait_ready(CLUSTER)?;
        let outside = status["externalRocketmqEndpoint"].as_str().context("no external address")?;
        ensure!(outside.ends_with(":30081"), "{outside}");
        exchange(outside, "out")
    })?;
    step("a tenant reads its own dead letters, and no others", || serve_a_tenant(inside))?;
    step("a deleted Secret comes back with another key", || {
        let mut before = producer(inside)?;
        DEMO.run(&format!("delete secret/{SECRET}"))?;
        wait_refused(&mut before)?;
        producer(inside)?.run("send orders rotated")
    })?;
    step("the key goes with the field", || {
        let mut before = producer(inside)?;
        DEMO.edit("tru/payments", json!({"rocketmq": null}))?;
        wait_refused(&mut before)?;
        DEMO.wait_ready("tru/payments")?;
        ensure!(DEMO.get(&format!("secret/{SECRET}"))?["data"]["secretKey"].is_null());
        Ok(())
    })?;
    step("the key goes with the User", || {
        DEMO.edit("tru/payments", json!({"rocketmq": {}}))?;
        DEMO.wait_ready("tru/payments")?;
        let mut before = producer(inside)?;
        DEMO.run("delete tru/payments")?;
        wait_refused(&mut before)
    })?;
    security::keeps_quiet_about(&[first_secret, DEMO.secret(SECRET, "secretKey")?])
}

fn java(namespace: Namespace, secret: &str, endpoint: &str) -> Result<Driver> {
    let (id, key) = (namespace.secret(secret, "accessKey")?, namespace.secret(secret, "secretKey")?);
    Driver::start(Language::Java, &[endpoint, &id, &key])
}

fn producer(endpoint: &str) -> Result<Driver> {
    let mut driver = java(DEMO, SECRET, endpoint)?;
    // A Service and a key take a moment to reach every node and broker.
    wait::until("a producer to start", || driver.run("producer orders")).map(|()| driver)
}

fn wait_refused(producer: &mut Driver) -> Result<()> {
    wait::until("the key to be refused", || {
        let failure = producer.refused("send orders late")?;
        ensure!(failure.code == UNAUTHORIZED, "{failure:?}");
        Ok(())
    })
}

/// The producer decides neither half message until it is asked.
fn exchange(endpoint: &str, name: &str) -> Result<()> {
    let mut driver = producer(endpoint)?;
    driver.run(&format!(
        "simple payments orders tag *
         begin orders {name}-void,check=rollback
         begin orders {name}-half,check=commit
         send orders {name}-plain"
    ))?;
    driver.take("checked", 2)?;
    let received = driver.receive(2, 600)?;
    let mut bodies = Vec::from_iter(received.iter().map(|event| event.body()));
    bodies.sort();
    assert_eq!(bodies, [format!("{name}-half"), format!("{name}-plain")]);
    bodies.iter().try_for_each(|body| driver.run(&format!("ack {body}")))?;
    driver.run("close")
}

fn serve_a_tenant(endpoint: &str) -> Result<()> {
    let shop = json!({"name": OTHER.0, "prefix": "shop.", "limits": {"maxPartitions": 2}});
    DEMO.edit(CLUSTER, json!({"allowedNamespaces": [shop]}))?;
    DEMO.wait_ready(CLUSTER)?;
    let cluster = format!("{}/demo", DEMO.0);
    let access = json!([
        {"topicPrefix": "shop.", "allow": ["Read", "Write"]},
        {"groupPrefix": "shop.", "allow": ["Read"]},
        {"topicPrefix": "dlq.shop.", "allow": ["Read"]},
    ]);
    OTHER.apply("User", "shop.app", json!({"cluster": cluster, "rocketmq": {}, "access": access}))?;
    OTHER.apply("Topic", "shop.jobs", json!({"cluster": cluster, "partitions": 1}))?;
    for (group, queue) in
        [("shop.workers", json!({"maxDeliveries": 2})), ("shop.audit", json!({"startFrom": "Earliest"}))]
    {
        OTHER.apply("ConsumerGroup", group, json!({"cluster": cluster, "queue": queue}))?;
    }
    for resource in ["tru/shop.app", "trt/shop.jobs", "trg/shop.workers", "trg/shop.audit"] {
        OTHER.wait_ready(resource)?;
    }

    let mut driver = java(OTHER, "shop.app-tailrace", endpoint)?;
    let failure = driver.refused("simple audit %DLQ%payments tag *")?;
    ensure!(failure.code == FORBIDDEN && failure.text.contains("dlq.payments"), "{failure:?}");
    // The client allows no dot in a name, so its namespace stands for the prefix.
    driver.run("namespace shop\n producer jobs\n push workers jobs tag *\n send jobs poison,fail=100")?;
    assert_eq!(Vec::from_iter(driver.take("consumed", 2)?.iter().map(|it| it.attempt)), [1, 2]);
    driver.run("simple audit %DLQ%workers tag *")?;
    assert_eq!(driver.receive(1, 600)?[0].body(), "poison");

    // The second group came at the namespace's limit.
    let topics = DEMO.run("exec demo-0 -- tailrace topics list")?;
    let made = ["dlq.payments", "dlq.shop.workers", "dlq.shop.audit"].map(|name| topics.contains(name));
    assert_eq!(made, [true, true, false], "{topics}");
    Ok(())
}
