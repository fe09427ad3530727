//! Tailrace on a real Kubernetes. `cargo xtask e2e` installs the chart, and runs each test with empty
//! namespaces, where pods and Services can be reached.

mod backlog;
mod bench;
mod day_two;
mod faults;
mod install;
mod kcat;
mod kubectl;
mod manual;
mod monitors;
mod operator;
mod repairs;
mod restore;
mod rocketmq;
mod security;
mod slips;
mod soak;
mod tenants;
mod topics;
mod upgrade;
mod validation;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::{Client, wait};

use self::kubectl::{Namespace, items};
use crate::prometheus::Prometheus;

const DEMO: Namespace = Namespace("tailrace-e2e");
const OTHER: Namespace = Namespace("tailrace-e2e-other");
const OPERATOR: Namespace = Namespace("tailrace-system");
const CLUSTER: &str = "trc/demo";
const BOOTSTRAP: &str = "demo.tailrace-e2e.svc:9092";
const TOPIC: &str = "orders";
/// The same programs as `tailrace:dev`.
const NEXT_IMAGE: &str = "tailrace:e2e-next";

fn step(what: &str, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    run().with_context(|| format!("failed at: {what}"))?;
    println!("{:6.1} s  {what}", start.elapsed().as_secs_f64());
    Ok(())
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tailrace.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Applies [`CLUSTER`], and waits until it serves.
fn start_cluster(spec: Value) -> Result<Client> {
    DEMO.apply("Cluster", "demo", spec)?;
    DEMO.wait_ready(CLUSTER)?;
    let client = Client::new([BOOTSTRAP]);
    wait::until("the Service to answer", || client.connect()?.metadata(&[])).map(|_| client)
}

/// Each broker pod's uid, which tells whether it has been restarted.
fn pod_uids() -> Result<BTreeMap<String, Value>> {
    let pods = DEMO.get("pods -l tailrace.dev/cluster=demo")?;
    let uid = |pod: &Value| Some((pod["metadata"]["name"].as_str()?.into(), pod["metadata"]["uid"].clone()));
    items(&pods["items"]).map(uid).collect::<Option<_>>().context("a pod has no name")
}

/// Starts a pod of one container that meets the restricted Pod Security level.
fn create_pod(name: &str, mut container: Value, mut spec: Value) -> Result<()> {
    container["name"] = json!(name);
    container["securityContext"] = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    (spec["containers"], spec["restartPolicy"]) = (json!([container]), json!("Never"));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    DEMO.pipe("create -f -", &pod).map(drop)
}

/// Waits until an attempt fails for this cause.
fn refused<T>(cause: &str, attempt: impl Fn() -> Result<T>) -> Result<()> {
    wait::until(&format!("a refusal with {cause:?}"), || {
        let error = format!("{:#}", attempt().err().context("it was allowed")?);
        ensure!(error.contains(cause), "{error}");
        Ok(())
    })
}

/// Leaves its volumes and Secrets.
fn delete_cluster() -> Result<()> {
    DEMO.run("delete trc/demo --cascade=foreground --timeout=90s")?;
    wait::until("the pods to go", || pod_uids()?.is_empty().then_some(()).context("some remain"))
}

fn prometheus_with(config: Value) -> Result<Prometheus> {
    Prometheus::with_kubernetes_discovery(config, &DEMO.run("config view --minify --flatten")?)
}

fn without_operator<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    OPERATOR.run("scale deployment --all --replicas=0")?;
    wait::until("the operator to stop", || {
        ensure!(OPERATOR.run("get pods -o name")?.is_empty(), "it still has a pod");
        Ok(())
    })?;
    let outcome = run();
    OPERATOR.run("scale deployment --all --replicas=2")?;
    outcome
}
