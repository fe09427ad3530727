//! The operator and its chart: two replicas, chosen namespaces, CRD upgrades and uninstalling.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

use super::kubectl::items;
use super::*;

const IMAGE: &str = "--set image.repository=tailrace --set image.tag=dev";
const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn the_operator_is_replaced_confined_and_removed_without_loss() -> Result<()> {
    println!();
    DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "deletionPolicy": "Delete"}))?;
    let client = &start_cluster(json!({"brokers": 1, "logging": {"format": "Json"}}))?;
    DEMO.wait_ready("trt/orders")?;
    client.append(TOPIC, 0, Batch::of(["kept"]))?;
    logs_json(&DEMO.run("logs demo-0")?)?;
    step("an upgrade brings the CRDs along, and keeps to its namespaces", || upgrade(client))?;
    step("one of two replicas acts, and the other succeeds it", fail_over)?;
    step("a holder that loses the Lease stops, and a silent one's runs out", lose_the_lease)?;
    step("CRDs of a later release stay, and older ones are not worked with", keep_newer_crds)?;
    step("on OpenShift, pods run with the ids that it gives", || openshift(client))?;
    step("uninstalling leaves the brokers and no finalizer", || {
        let before = pod_uids()?;
        OPERATOR.helm("uninstall tailrace --wait")?;
        DEMO.run("delete trt/orders --timeout=20s")?;
        assert_eq!((client.values(TOPIC, 0)?, pod_uids()?), (vec!["kept".into()], before));
        Ok(())
    })?;
    step("deleting the CRDs keeps the records, whatever a Topic's policy", || {
        let install = format!("install tailrace charts/tailrace {IMAGE} --wait");
        // As a later chart would, this one differs from what the operator has applied.
        let later = log_dir()?.join("chart");
        std::fs::remove_dir_all(&later).ok();
        ensure!(
            Command::new("cp")
                .arg("-R")
                .arg(workspace().join("charts/tailrace"))
                .arg(&later)
                .status()?
                .success()
        );
        let crd = later.join("crds/clusters.tailrace.dev.yaml");
        std::fs::write(
            &crd,
            std::fs::read_to_string(&crd)?.replace("How many brokers to run", "The brokers"),
        )?;
        OPERATOR.helm(&format!("install tailrace {} {IMAGE} --wait", later.display()))?;
        DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "deletionPolicy": "Delete"}))?;
        DEMO.wait_ready("trt/orders")?;
        for crd in ["topics", "consumergroups", "users", "clusters"] {
            DEMO.run(&format!("delete crd {crd}.tailrace.dev --timeout=60s"))?;
        }
        OPERATOR.helm("uninstall tailrace --wait")?;
        wait::until("the pods to go", || pod_uids()?.is_empty().then_some(()).context("some remain"))?;
        OPERATOR.helm(&install)?;
        ensure!(start_cluster(json!({"brokers": 1}))?.values(TOPIC, 0)? == ["kept"]);
        Ok(())
    })
}

/// The pod that holds the Lease.
pub fn leader() -> Result<String> {
    wait::until("a holder of the Lease", || {
        let lease = OPERATOR.get("lease/tailrace-operator")?;
        Ok(lease["spec"]["holderIdentity"].as_str().context("there is none")?.into())
    })
}

pub fn scrape(pod: &str) -> Result<String> {
    let address = OPERATOR.get(&format!("pod/{pod}"))?["status"]["podIP"].take();
    http::get(&format!("{}:8080", address.as_str().context("the pod has no address")?), "/metrics")
}

fn logs_json(log: &str) -> Result<()> {
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(lines.iter().any(|line| line["level"] == "INFO" && line["message"].is_string()), "{log}");
    Ok(())
}

fn upgrade(client: &Client) -> Result<()> {
    let mistyped = OPERATOR.helm(&format!("upgrade tailrace charts/tailrace {IMAGE} --set watchNamespace=a"));
    assert!(mistyped.expect_err("a mistyped value was taken").to_string().contains("watchNamespace"));
    let manages_crds = |wanted: bool| {
        let rendered =
            OPERATOR.helm(&format!("template tailrace charts/tailrace --set crds.manage={wanted}"))?;
        anyhow::Ok([rendered.contains("--manage-crds"), rendered.contains("verbs: [get, create, patch]")])
    };
    assert_eq!([manages_crds(true)?, manages_crds(false)?], [[true; 2], [false; 2]]);
    let field = &format!("{FIELDS}/format");
    edit_crd(json!({"op": "remove", "path": field}))?;

    let values =
        format!("replicas=2,logging.format=json,clusterDomain=cluster.local,watchNamespaces={{{}}}", DEMO.0);
    OPERATOR.helm(&format!("upgrade tailrace charts/tailrace {IMAGE} --set {values} --wait"))?;
    DEMO.wait_for(CLUSTER, "qualified", |status| {
        status["bootstrap"] == format!("demo.{}.svc.cluster.local:9092", DEMO.0)
    })?;
    assert!(DEMO.get("crd/clusters.tailrace.dev")?.pointer(field).is_some());
    OTHER.apply("Cluster", "ignored", json!({}))?;
    DEMO.wait_ready(CLUSTER)?;
    client.wait_for_metadata("the full name", &[], |metadata| {
        ensure!(metadata.brokers.iter().any(|broker| broker.host.ends_with(".svc.cluster.local")));
        Ok(())
    })?;
    let reported = scrape(&leader()?)?;
    assert!(reported.contains("name=\"demo\"") && !reported.contains("ignored"), "{reported}");
    let may_read = "auth can-i get secrets --as=system:serviceaccount:tailrace-system:tailrace-operator";
    assert!(DEMO.run(may_read).is_ok() && OTHER.run(may_read).is_err());
    logs_json(&OPERATOR.run(&format!("logs {}", leader()?))?)
}

fn edit_crd(change: Value) -> Result<()> {
    DEMO.run(&format!("patch crd clusters.tailrace.dev --type=json -p {}", json!([change]))).map(drop)
}

/// Returns once a new operator is at work.
fn restart() -> Result<()> {
    without_operator(|| {
        DEMO.edit(CLUSTER, json!({"moves": {"maxPartitions": 1 + DEMO.get(CLUSTER)?["metadata"]["generation"].as_i64().unwrap_or(0)}}))
    })?;
    DEMO.wait_ready(CLUSTER).map(drop)
}

fn keep_newer_crds() -> Result<()> {
    let future = format!("{FIELDS}/future");
    edit_crd(json!({"op": "add", "path": future, "value": {"type": "string"}}))?;
    wait::until("the field to be kept", || {
        DEMO.edit(CLUSTER, json!({"future": "kept"}))?;
        (DEMO.get(CLUSTER)?["spec"]["future"] == "kept").then_some(()).context("it is dropped")
    })?;
    restart()?;
    assert_eq!(DEMO.get(CLUSTER)?["spec"]["future"], "kept");

    edit_crd(json!({"op": "remove", "path": future}))?;
    edit_crd(json!({"op": "remove", "path": format!("{FIELDS}/allowedNamespaces/items/properties/limits")}))?;
    without_operator(|| {
        OPERATOR.helm("upgrade tailrace charts/tailrace --reuse-values --force-conflicts --set crds.manage=false,replicas=0")
    })?;
    wait::until("the operator to say why it stops", || {
        let pods = OPERATOR.run("get pods -o json")?;
        pods.contains("lacks v1alpha1.spec.allowedNamespaces.limits").then_some(()).context("it does not")
    })?;
    OPERATOR.helm("upgrade tailrace charts/tailrace --reuse-values --force-conflicts --set crds.manage=true,replicas=2 --wait")?;
    restart()
}

/// A definition in its API group stands for OpenShift, and the pod template for what `restricted-v2` fills in.
fn openshift(client: &Client) -> Result<()> {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "security.openshift.io", "scope": "Cluster", "names": {"kind": "Sign", "plural": "signs"}, "versions": [version]});
    let metadata = json!({"name": "signs.security.openshift.io"});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    DEMO.pipe("apply -f -", &crd)?;
    let run = || {
        DEMO.pipe("wait --for=condition=Established -f -", &crd)?;
        let given = json!({"runAsUser": 1_000_680_000, "fsGroup": 1_000_680_000});
        without_operator(|| {
            DEMO.edit(CLUSTER, json!({"podTemplate": {"spec": {"securityContext": given}}}))
        })?;
        DEMO.wait_ready(CLUSTER)?;
        let chart =
            OPERATOR.helm("template tailrace charts/tailrace --api-versions security.openshift.io/v1")?;
        for text in [DEMO.get("pod/demo-0")?["spec"].to_string(), chart] {
            ensure!(text.contains("runAsNonRoot") && !text.contains("65532"), "{text}");
        }
        client.append(TOPIC, 1, Batch::of(["under another id"]))?;
        (client.values(TOPIC, 0)? == ["kept"]).then_some(()).context("the record is gone")
    };
    let outcome = run();
    DEMO.pipe("delete -f -", &crd).and(outcome)
}

fn fail_over() -> Result<()> {
    let first = leader()?;
    let pods = OPERATOR.get("pods")?;
    assert_eq!(items(&pods["items"]).count(), 2);
    for pod in items(&pods["items"]).filter_map(|pod| pod["metadata"]["name"].as_str()) {
        let (page, acts) = (scrape(pod)?, pod == first);
        assert!(page.contains(&format!("tailrace_operator_leader {}", u8::from(acts))), "{page}");
        let ready = metrics::values(&page, "tailrace_operator_resource_ready", &[("name", "demo")])?;
        assert_eq!(ready, if acts { vec![1.0] } else { vec![] });
    }
    OPERATOR.run(&format!("delete pod {first}"))?;
    DEMO.edit("trt/orders", json!({"partitions": 2}))?;
    assert_eq!(DEMO.wait_ready("trt/orders")?["partitions"], 2);
    assert_ne!(leader()?, first);
    Ok(())
}

fn lose_the_lease() -> Result<()> {
    let deposed = leader()?;
    OPERATOR.run(r#"patch lease/tailrace-operator --type=merge -p {"spec":{"holderIdentity":"silent"}}"#)?;
    DEMO.edit("trt/orders", json!({"partitions": 3}))?;
    wait::until("a pod to take the Lease over", || {
        (leader()? != "silent").then_some(()).context("none has")
    })?;
    assert_eq!(OPERATOR.get(&format!("pod/{deposed}"))?["status"]["containerStatuses"][0]["restartCount"], 1);
    assert_eq!(DEMO.wait_ready("trt/orders")?["partitions"], 3);
    Ok(())
}
