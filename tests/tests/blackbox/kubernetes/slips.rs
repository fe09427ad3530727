//! A slip never opens a cluster, and never destroys records.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::kubectl::condition;
use super::validation::assert_refused;
use super::*;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn a_slip_closes_a_door_and_never_opens_one() -> Result<()> {
    println!();
    // Applied first, so that a client could find the brokers before the operator has tried it.
    let mistyped = json!({"cluster": "demo", "partitions": 6, "config": {"cleanup.policy": "compacted"}});
    DEMO.apply("Topic", "prices", mistyped)?;
    let client = &start_cluster(json!({"allowedNamespaces": [{"name": OTHER.0, "prefix": "shop."}]}))?;
    let started = Instant::now();
    step("a refused Topic is not created by its producer", || keep_the_name(client))?;
    step("a config with no value shortens no retention", || bare_config(client))?;
    step("a new cluster admits only its namespaces", confined)?;
    step("keys with no value turn nothing off, and start nothing open", bare_keys)?;
    step("a roll waits for a broker that is fenced for a moment", || fence_briefly(started))?;
    step("deleted claims hold restarts until their records are safe", || delete_the_claims(client))
}

fn keep_the_name(client: &Client) -> Result<()> {
    DEMO.wait_reason("trt/prices", "Ready", "InvalidConfig", "cleanup.policy")?;
    let produce = |topic| Writer::new(BOOTSTRAP, topic, &[("message.timeout.ms", "3000")])?.write(1);
    Writer::new(BOOTSTRAP, "unclaimed", &[])?.write(1)?;
    ensure!(produce("prices").is_err() && client.partitions("prices").is_err(), "it was created");
    DEMO.edit("trt/prices", json!({"config": {"cleanup.policy": "compact"}}))?;
    DEMO.wait_ready("trt/prices")?;
    assert_eq!(client.wait_for("prices", "its leaders", Partition::is_whole)?.len(), 6);

    DEMO.apply("Topic", "dropped", json!({"cluster": "demo", "replicas": 9}))?;
    DEMO.wait_reason("trt/dropped", "Ready", "CannotPlace", "")?;
    ensure!(produce("dropped").is_err(), "it was created");
    DEMO.run("delete trt/dropped")?;
    wait::until("the name to be free", || produce("dropped"))
}

fn bare_config(client: &Client) -> Result<()> {
    let head =
        "apiVersion: tailrace.dev/v1alpha1\nkind: Topic\nmetadata: {name: ledger}\nspec:\n  cluster: demo";
    let apply = |config: &str| DEMO.pipe_text("apply -f -", &format!("{head}\n  config:\n{config}"));
    apply("    retention.ms: -1\n")?;
    DEMO.wait_ready("trt/ledger")?;
    for slip in ["    retention.ms:\n", ""] {
        apply(slip)?;
        DEMO.wait_reason("trt/ledger", "Ready", "InvalidConfig", "applied with no value")?;
        assert_eq!(client.config("ledger", "retention.ms")?, "-1");
    }
    Ok(())
}

fn confined() -> Result<()> {
    let admitted = |port: u16| {
        let policy = DEMO.get("networkpolicy/demo")?;
        let rule =
            items(&policy["spec"]["ingress"]).find(|rule| items(&rule["ports"]).any(|it| it["port"] == port));
        anyhow::Ok(rule.context("the port is closed")?["from"].clone())
    };
    let within =
        |namespace| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    assert_eq!([admitted(9092)?, admitted(9308)?], [json!([within(DEMO.0), within(OTHER.0)]), json!(null)]);
    let operator = &admitted(9093)?[1];
    assert_eq!(operator["namespaceSelector"], within(OPERATOR.0)["namespaceSelector"]);
    let name =
        operator["podSelector"]["matchLabels"]["app.kubernetes.io/name"].as_str().context("no label")?;
    ensure!(!OPERATOR.run(&format!("get pods -o name -l app.kubernetes.io/name={name}"))?.is_empty());
    DEMO.wait_reason(CLUSTER, "Secured", "OpenToNamespaces", &format!("{}, {}", DEMO.0, OTHER.0)).map(drop)
}

fn bare_keys() -> Result<()> {
    let apply = |how: &str, security: &str| {
        let head =
            "apiVersion: tailrace.dev/v1alpha1\nkind: Cluster\nmetadata: {name: own}\nspec:\n  brokers: 1";
        OTHER.pipe_text(&format!("{how} -f -"), &format!("{head}\n  security:\n{security}"))
    };
    let (bare, half) = ("    tls:\n    authentication:\n", "    tls: {}\n    authentication:\n");
    for how in ["apply", "create", "apply --server-side"] {
        assert_refused(apply(how, bare), "write `tls: {}`");
    }
    for how in ["create", "apply --server-side"] {
        assert_refused(apply(how, half), "has no value");
    }
    apply("apply", half)?;
    OTHER.wait_reason("trc/own", "Ready", "Insecure", "write `authentication: {}`")?;
    ensure!(OTHER.run("get statefulsets -o name")?.is_empty());

    apply("apply", "    tls: {}\n    authentication: {}\n")?;
    OTHER.wait_ready("trc/own")?;
    for (security, cause) in [
        (bare, "turns TLS off"),
        (half, "turns authentication off"),
        ("", "turns TLS off"),
        ("    tls: {}\n    authentication: {}\n    allowPlaintext: true\n", "opens port 9092"),
    ] {
        assert_refused(apply("apply", security), cause);
    }
    OTHER.run("delete trc/own --cascade=foreground --timeout=60s")?;
    refused("NotFound", || OTHER.get("statefulset/own"))?;
    apply("apply", "")?;
    OTHER.wait_reason("trc/own", "Ready", "Insecure", "had security.tls")?;
    ensure!(OTHER.run("get statefulsets -o name")?.is_empty());
    OTHER.run("delete trc/own").map(drop)
}

fn fence_briefly(started: Instant) -> Result<()> {
    // Only a container that is older than the roll's patience was ever at risk.
    std::thread::sleep(Duration::from_secs(121).saturating_sub(started.elapsed()));
    let (before, controller) = (pod_uids()?, DEMO.wait_ready(CLUSTER)?["controller"].take());
    let pod = if controller == 1 { "demo-2" } else { "demo-1" };
    faults::signal(DEMO, pod, "STOP")?;
    let held = DEMO.wait_for(CLUSTER, "short of a broker", |it| it["readyBrokers"] == 2).and_then(|_| {
        DEMO.edit(CLUSTER, json!({"logging": {"level": "Info"}}))?;
        DEMO.wait_reason(CLUSTER, "Applied", "WaitingForRestart", &format!("waiting for {pod} to be ready"))?;
        let pod = DEMO.get(&format!("pod/{pod}"))?;
        ensure!(pod_uids()? == before && pod["metadata"]["deletionTimestamp"].is_null(), "it was deleted");
        Ok(())
    });
    faults::signal(DEMO, pod, "CONT").and(held)?;
    DEMO.wait_ready(CLUSTER).map(drop)
}

fn delete_the_claims(client: &Client) -> Result<()> {
    DEMO.apply("Topic", "lonely", json!({"cluster": "demo", "partitions": 3, "replicas": 1}))?;
    DEMO.wait_ready("trt/lonely")?;
    (0..3).try_for_each(|partition| client.append("lonely", partition, Batch::of(["kept"])).map(drop))?;
    let before = pod_uids()?;
    DEMO.run("delete pvc --all --wait=false")?;
    DEMO.wait_reason(CLUSTER, "Ready", "VolumesTerminating", "data-demo-0, data-demo-1, data-demo-2")?;
    DEMO.wait_events("VolumesTerminating", 1)?;
    DEMO.edit(CLUSTER, json!({"logging": null}))?;
    DEMO.wait_reason(CLUSTER, "Applied", "WaitingForRestart", "no other replica is in sync for lonely")?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "demo-0"}});
    let evict = format!("create --raw /api/v1/namespaces/{}/pods/demo-0/eviction?dryRun=All -f -", DEMO.0);
    refused("disruption budget", || DEMO.pipe(&evict, &eviction))?;
    assert_eq!(pod_uids()?, before);

    DEMO.edit("trt/lonely", json!({"replicas": 3}))?;
    DEMO.wait_for(CLUSTER, "on new volumes", |it| condition(it, "Ready")["status"] == "True")?;
    DEMO.wait_events("ReplacingVolume", 3)?;
    for partition in 0..3 {
        assert_eq!(client.values("lonely", partition)?, ["kept"]);
    }
    Ok(())
}
