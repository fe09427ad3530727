//! Who owns a topic, and what happens to its records when resources come and go.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use serde_json::json;
use tailrace_tests::*;

use super::*;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn resources_come_and_go_and_only_an_order_deletes_records() -> Result<()> {
    println!();
    DEMO.apply("Cluster", "twin", json!({"brokers": 1}))?;
    let granted = json!([{"name": OTHER.0, "prefix": "shop."}]);
    let client = &start_cluster(json!({"brokers": 1, "allowedNamespaces": granted}))?;
    step("a topic is adopted, and its drift undone", || adopt(client))?;
    step("of two claimants one owns, and the other inherits", || inherit(client))?;
    step("an impossible edit holds up no other", || edit_in_part(client))?;
    step("a deleted topic stays gone, in its own cluster only", || delete(client))?;
    step("a view waits for its source, and follows its filter", || view(client))?;
    step("an unreadable resource stops no other", unreadable)?;
    step("a paused cluster is left alone", || pause(client))?;
    step("a restart that no topic can spare is made with a warning", restart)?;
    step("a schedule topic delivers, and its timers hold their target", || schedule(client))?;
    step("another namespace needs a grant, and never hangs", || from_elsewhere(client))
}

fn holds_its_record(client: &Client, topic: &str) -> Result<()> {
    ensure!(client.values(topic, 0)? == ["kept"]);
    Ok(())
}

fn wait_for_retention(client: &Client, topic: &str, expected: &str) -> Result<()> {
    wait::until("the retention", || {
        (client.config(topic, "retention.ms")? == expected).then_some(()).context("no")
    })
}

fn adopt(client: &Client) -> Result<()> {
    for topic in ["adopted", "unclaimed"] {
        client.create(NewTopic::new(topic, 2))?;
        client.append(topic, 0, Batch::of(["kept"]))?;
    }
    DEMO.apply("Topic", "adopted", json!({"cluster": "demo", "config": {"retention.ms": "6.048e8"}}))?;
    assert_eq!(DEMO.wait_ready("trt/adopted")?["partitions"], 2);
    let fewer = DEMO.edit("trt/adopted", json!({"partitions": 1})).expect_err("fewer partitions were taken");
    assert!(fewer.to_string().contains("partitions cannot decrease"), "{fewer}");
    holds_its_record(client, "adopted")?;
    client.set_config("adopted", "retention.ms", Some("86400000"))?;
    wait_for_retention(client, "adopted", "604800000")?;
    client.connect()?.call(
        5,
        &new!(kafka_protocol::messages::DeleteTopicsRequest { topic_names: vec![topic_name("adopted")] }),
    )?;
    DEMO.wait_events("RecordsLost", 1)?;
    holds_its_record(client, "unclaimed")
}

fn view(client: &Client) -> Result<()> {
    DEMO.run("apply -f examples/view.yaml")?;
    DEMO.wait_reason("trt/orders-eu", "Ready", "WaitingForSource", "orders")?;
    client.create(NewTopic::new("orders", 2))?;
    assert_eq!(DEMO.wait_ready("trt/orders-eu")?["partitions"], 2);
    client.append("orders", 0, Batch::keyed(batch::now_ms(), [("a", None), ("b", None)]))?;
    assert_eq!(client.committed("orders-eu", 0)?, []);

    DEMO.edit("trt/orders-eu", json!({"view": {"filter": "key="}}))?;
    DEMO.wait_reason("trt/orders-eu", "Ready", "Refused", "column 5")?;
    DEMO.edit("trt/orders-eu", json!({"view": {"filter": "key='b'"}}))?;
    DEMO.wait_ready("trt/orders-eu")?;
    assert_eq!(crate::compaction::shown(client, "orders-eu")?, ["b"]);
    for (spec, cause) in
        [(json!({"partitions": 3}), "leave them out"), (json!({"view": null}), "source cannot change")]
    {
        let refused = DEMO.edit("trt/orders-eu", spec).expect_err(cause).to_string();
        assert!(refused.contains(cause), "{refused}");
    }
    DEMO.run("delete trt/orders-eu").map(drop)
}

/// Runs a command of the product in the broker's pod.
fn tailrace(arguments: &str, input: &str) -> Result<String> {
    DEMO.pipe_text(&format!("exec -i demo-0 -- tailrace {arguments}"), input)
}

fn schedule(client: &Client) -> Result<()> {
    let (timeouts, expired) = ("trt/order-timeouts", "trt/expired-orders");
    DEMO.run("apply -f examples/schedule.yaml")?;
    DEMO.wait_ready(expired)?;
    assert_eq!(DEMO.wait_ready(timeouts)?["scheduleTarget"], "expired-orders");
    tailrace("produce order-timeouts --key order-1", "in half an hour\n")?;
    let soon = format!("--header tailrace-deliver-at={}", batch::now_ms() + 2000);
    tailrace(&format!("produce order-timeouts --key order-2 {soon}"), "soon\n")?;
    wait::until("the delivery", || {
        let delivered = client.values("expired-orders", 0)?;
        ensure!(delivered == ["soon"], "{delivered:?}");
        Ok(())
    })?;
    assert_eq!(client.config("order-timeouts", "tailrace.schedule.delay.ms")?, "1800000");
    validation::assert_refused(DEMO.edit(timeouts, json!({"schedule": null})), "cannot be removed");

    DEMO.edit(expired, json!({"deletionPolicy": "Delete"}))?;
    DEMO.wait_ready(expired)?;
    DEMO.run(&format!("delete {expired} --wait=false"))?;
    DEMO.wait_reason(expired, "Ready", "HasTimers", "order-timeouts")?;
    assert_eq!(client.values("expired-orders", 0)?, ["soon"]);
    tailrace("produce order-timeouts --key order-1 --header tailrace-cancel=true", "paid\n")?;
    wait::until("the target's resource to go", || {
        ensure!(DEMO.run(&format!("get {expired} --ignore-not-found"))?.is_empty(), "it is still there");
        Ok(())
    })?;
    assert_eq!(refusal(client.partitions("expired-orders")), ResponseError::UnknownTopicOrPartition);
    DEMO.wait_reason(timeouts, "Ready", "WaitingForTarget", "expired-orders")?;

    DEMO.apply("Topic", "unclaimed", json!({"cluster": "demo", "schedule": {"target": "expired-orders"}}))?;
    DEMO.wait_reason("trt/unclaimed", "Ready", "Refused", "has records")?;
    DEMO.edit("trt/unclaimed", json!({"schedule": null}))?;
    DEMO.wait_ready("trt/unclaimed")?;
    DEMO.run(&format!("delete {timeouts} trt/unclaimed")).map(drop)
}

fn inherit(client: &Client) -> Result<()> {
    let claim = |name| {
        resource("Topic", name, json!({"cluster": "demo", "topicName": "shared", "deletionPolicy": "Delete"}))
    };
    DEMO.pipe(
        "apply -f -",
        &json!({"apiVersion": "v1", "kind": "List", "items": [claim("first"), claim("second")]}),
    )?;
    let id = DEMO.wait_ready("trt/first")?["topicId"].take();
    DEMO.wait_reason("trt/second", "Ready", "Conflict", "first")?;
    client.append("shared", 0, Batch::of(["kept"]))?;
    without_operator(|| {
        DEMO.run("delete trt/adopted")?;
        DEMO.apply("Topic", "a-third", claim("a-third")["spec"].take())
    })?;
    DEMO.wait_reason("trt/a-third", "Ready", "Conflict", "first")?;
    DEMO.run("delete trt/a-third trt/first --timeout=60s")?;
    assert_eq!(DEMO.wait_ready("trt/second")?["topicId"], id);
    client.partitions("adopted")?;
    holds_its_record(client, "shared")
}

fn edit_in_part(client: &Client) -> Result<()> {
    DEMO.edit("trt/second", json!({"replicas": 3, "partitions": 2, "config": {"retention.ms": 172800000}}))?;
    let status = DEMO.wait_reason("trt/second", "Ready", "CannotPlace", "3 replicas")?;
    assert_eq!((&status["replicas"], &status["partitions"]), (&json!(1), &json!(2)));
    assert!(DEMO.wait_events("PartitionsAdded", 1)?[0].contains("keys"));
    wait_for_retention(client, "shared", "172800000")
}

fn delete(client: &Client) -> Result<()> {
    DEMO.apply(
        "Topic",
        "twins",
        json!({"cluster": "twin", "topicName": "shared", "deletionPolicy": "Delete"}),
    )?;
    DEMO.wait_ready("trt/twins")?;
    DEMO.wait_ready("trc/twin")?;
    let twin = Client::new([BOOTSTRAP.replace("demo", "twin").as_str()]);
    twin.append("shared", 0, Batch::of(["kept"]))?;
    DEMO.run("delete trt/second --timeout=60s")?;
    // What a producer that is still running sends.
    let topics = vec![new!(MetadataRequestTopic { name: Some(topic_name("shared")) })];
    let reply = client
        .connect()?
        .call(12, &new!(MetadataRequest { topics: Some(topics), allow_auto_topic_creation: true }))?;
    assert_eq!(refusal(check(reply.topics[0].error_code)), ResponseError::UnknownTopicOrPartition);
    holds_its_record(&twin, "shared")?;

    DEMO.edit("trc/twin", json!({"config": {"delete.topic.enable": false}}))?;
    DEMO.wait_ready("trc/twin")?;
    DEMO.run("delete trt/twins --timeout=60s")?;
    assert!(DEMO.wait_events("Retained", 2)?.concat().contains("delete.topic.enable"));
    holds_its_record(&twin, "shared")
}

/// As a newer release's CRD would let in.
fn unreadable() -> Result<()> {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/deletionPolicy/enum/-";
    let patch = json!([{"op": "add", "path": path, "value": "Archive"}]);
    DEMO.run(&format!("patch crd topics.tailrace.dev --type=json -p {patch}"))?;
    wait::until("the CRD to change", || {
        DEMO.apply("Topic", "odd", json!({"cluster": "demo", "deletionPolicy": "Archive"}))
    })?;
    DEMO.wait_reason("trt/odd", "Ready", "Unreadable", "Archive")?;
    DEMO.apply("Topic", "plain", json!({"cluster": "demo"}))?;
    DEMO.wait_ready("trt/plain").map(drop)
}

fn pause(client: &Client) -> Result<()> {
    DEMO.edit(CLUSTER, json!({"paused": true, "brokers": 2}))?;
    DEMO.wait_reason(CLUSTER, "Ready", "Paused", "")?;
    DEMO.edit("trt/plain", json!({"partitions": 3}))?;
    DEMO.wait_reason("trt/plain", "Ready", "Paused", "")?;
    assert_eq!((pod_uids()?.len(), client.partitions("plain")?.len()), (1, 1));
    DEMO.edit(CLUSTER, json!({"paused": false, "brokers": 1}))?;
    assert_eq!(DEMO.wait_ready("trt/plain")?["partitions"], 3);
    Ok(())
}

fn restart() -> Result<()> {
    DEMO.edit("trt/plain", json!({"config": {"min.insync.replicas": 2}}))?;
    DEMO.wait_ready("trt/plain")?;
    let before = pod_uids()?;
    DEMO.run("annotate trc/demo tailrace.dev/restart=now")?;
    assert!(DEMO.wait_events("RestartingWithOutage", 2)?[1].contains("plain"));
    wait::until("a new pod", || {
        (pod_uids()?.get("demo-0").is_some_and(|uid| *uid != before["demo-0"])).then_some(()).context("no")
    })?;
    DEMO.wait_ready(CLUSTER).map(drop)
}

fn from_elsewhere(client: &Client) -> Result<()> {
    let spec = json!({"cluster": format!("{}/demo", DEMO.0), "deletionPolicy": "Delete"});
    ["shop.orders", "unclaimed"].iter().try_for_each(|name| OTHER.apply("Topic", name, spec.clone()))?;
    OTHER.wait_ready("trt/shop.orders")?;
    OTHER.wait_reason("trt/unclaimed", "Ready", "NotAllowed", "shop.")?;
    // Its timer holds the target until the schedule topic has gone too.
    let mut timeouts = spec;
    timeouts["schedule"] = json!({"target": "shop.orders", "delay": "1d"});
    OTHER.apply("Topic", "shop.timeouts", timeouts)?;
    OTHER.wait_ready("trt/shop.timeouts")?;
    client.append("shop.timeouts", 0, Batch::of(["tomorrow"]))?;
    OTHER.run(&format!("delete namespace {} --timeout=90s", OTHER.0))?;
    for topic in ["shop.orders", "shop.timeouts"] {
        assert_eq!(refusal(client.partitions(topic)), ResponseError::UnknownTopicOrPartition);
    }
    holds_its_record(client, "unclaimed")?;
    // The namespace then goes with its brokers, their Secrets and a Topic that wants its records deleted.
    DEMO.edit("trt/plain", json!({"deletionPolicy": "Delete"}))?;
    DEMO.wait_ready("trt/plain")?;
    DEMO.run(&format!("delete namespace {} --timeout=120s", DEMO.0)).map(drop)
}
