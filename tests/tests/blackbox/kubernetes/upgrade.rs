//! An earlier commit's chart, operator and brokers are upgraded to this one's under load, and back.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::kubectl::condition;
use super::*;

const EARLIER: &str = "e2e-earlier";

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e upgrade --from COMMIT`"]
fn no_write_fails_through_an_upgrade_and_its_rollback() -> Result<()> {
    println!();
    step("the earlier release is installed", install_the_earlier)?;
    DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "partitions": 6}))?;
    // What this release would refuse.
    let allowed =
        json!([{"name": OTHER.0}, {"name": "a", "prefix": "shop"}, {"name": "b", "prefix": "shop.eu"}]);
    let client = &start_cluster(
        json!({"brokers": 3, "config": {"log.retention.ms": -1}, "allowedNamespaces": allowed}),
    )?;
    let access = json!([{"topic": "pay.*", "allow": ["Read"]}]);
    OTHER.apply("User", "guest", json!({"cluster": format!("{}/demo", DEMO.0), "access": access}))?;
    OTHER.wait_reason("tru/guest", "Ready", "AuthenticationOff", "")?;
    DEMO.apply(
        "Topic",
        "strict",
        json!({"cluster": "demo", "replicas": 1, "config": {"min.insync.replicas": 2}}),
    )?;
    DEMO.wait_ready("trt/orders")?;
    let writer = Writer::new(BOOTSTRAP, TOPIC, &[])?.paced(2);
    writer.write(100_000)?;
    let witness = Witness::start(BOOTSTRAP, TOPIC, 6, &[])?;
    let roll = |what: &str, tag: &str, change: &dyn Fn() -> Result<()>| {
        step(what, || {
            witness.wait_for_progress(writer.acknowledged())?;
            change()?;
            wait_for_image(tag)?;
            client.wait_for(TOPIC, "all replicas to be in sync", Partition::is_whole)?;
            assert_eq!(client.config(TOPIC, "retention.ms")?, "-1");
            writer.wait_for_progress()
        })?;
        println!("          the slowest write took {:.1?}", writer.take_longest_wait());
        anyhow::Ok(())
    };
    let upgrade = || {
        let values = "--reset-then-reuse-values --set image.tag=dev";
        OPERATOR.helm(&format!("upgrade tailrace charts/tailrace {values} --wait")).map(drop)
    };
    let pin = |image: Option<String>| DEMO.edit(CLUSTER, json!({"image": image}));
    writer.during(|| {
        roll("helm upgrade", "dev", &upgrade)?;
        step("its tenants and clients stay, under a warning", tenants_stay)?;
        roll("the brokers alone go back", EARLIER, &|| pin(Some(format!("tailrace:{EARLIER}"))))?;
        roll("and forward", "dev", &|| pin(None))?;
        roll("helm rollback", EARLIER, &|| OPERATOR.helm("rollback tailrace --wait").map(drop))?;
        roll("helm upgrade again", "dev", &upgrade)?;
        roll("the upgrade is finalized", "dev", &finalize)?;
        step("the users' owners have moved to the brokers", || {
            refused("NotFound", || DEMO.get("configmap/demo-users"))?;
            OTHER.run("delete tru/guest")?;
            DEMO.wait_events("UserRevoked", 1).map(drop)
        })
    })?;
    witness.wait_for_progress(writer.acknowledged())?;
    let stored = read_all(client, TOPIC)?;
    println!("          {} records", stored.len());
    writer.written().check(&stored).and(witness.seen().check(&stored))
}

fn tenants_stay() -> Result<()> {
    let add = |entry: Value| {
        let patch = json!([{"op": "add", "path": "/spec/allowedNamespaces/-", "value": entry}]);
        DEMO.run(&format!("patch {CLUSTER} --type=json -p {patch}"))
    };
    validation::assert_refused(add(json!({"name": "c"})), "needs a prefix");
    validation::assert_refused(add(json!({"name": "c", "prefix": "shop.us"})), "overlap");
    add(json!({"name": "c", "prefix": "pay."}))?;
    DEMO.wait_reason(CLUSTER, "Confined", "NoPrefix", OTHER.0)?;
    DEMO.wait_reason(CLUSTER, "Secured", "OpenToAll", "confine: true")?;
    DEMO.edit("trt/strict", json!({"partitions": 2}))?;
    DEMO.wait_reason("trt/strict", "Ready", "MinimumCapped", "is 2")?;
    OTHER.edit("tru/guest", json!({"quotas": {"produceBytesPerSecond": "1Mi"}}))?;
    assert_eq!(OTHER.wait_reason("tru/guest", "Ready", "AuthenticationOff", "")?["userName"], "guest");
    refused("NotFound", || DEMO.get("networkpolicy/demo"))
}

fn install_the_earlier() -> Result<()> {
    let chart = std::env::var("EARLIER_CHART").context("EARLIER_CHART is not set")?;
    OPERATOR.helm("uninstall tailrace --wait")?;
    OPERATOR.run("delete -f crds --timeout=60s")?;
    let image = format!("--set image.repository=tailrace --set image.tag={EARLIER}");
    OPERATOR.helm(&format!("install tailrace {chart} {image} --wait")).map(drop)
}

fn wait_for_image(tag: &str) -> Result<()> {
    wait::within(3 * wait::DEADLINE, &format!("three ready pods of tailrace:{tag}"), || {
        let (cluster, pods) = (DEMO.get(CLUSTER)?, DEMO.get("pods -l tailrace.dev/cluster=demo")?);
        let status = &cluster["status"];
        let done = items(&pods["items"])
            .filter(|pod| condition(&pod["status"], "Ready")["status"] == "True")
            .filter(|pod| pod["spec"]["containers"][0]["image"] == format!("tailrace:{tag}"));
        ensure!(done.count() == 3, "{status}");
        Ok(())
    })?;
    DEMO.wait_ready(CLUSTER).map(drop)
}

/// Takes the number from the condition, as a user does.
fn finalize() -> Result<()> {
    let status = DEMO.wait_ready(CLUSTER)?;
    let finalized = condition(&status, "Finalized");
    println!("          {}: {}", finalized["reason"], finalized["message"]);
    if finalized["status"] == "True" {
        return Ok(());
    }
    let words = finalized["message"].as_str().unwrap_or_default().split([' ', '.', ',']);
    let format: u32 = words.filter_map(|it| it.parse().ok()).max().context("it names no format")?;
    DEMO.edit(CLUSTER, json!({"format": format}))?;
    DEMO.wait_for(CLUSTER, "finalized", |status| {
        status["format"] == format && condition(status, "Finalized")["status"] == "True"
    })
    .map(drop)
}
