//! The worst days: pods that cannot start, a lost majority, and the ways in from outside.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::kubectl::{condition, items};
use super::*;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn a_cluster_comes_back_from_what_breaks_it() -> Result<()> {
    println!();
    let client = &Client::new([BOOTSTRAP]);
    step("pods that cannot be scheduled go once the spec is right", || {
        let nowhere = json!({"spec": {"nodeSelector": {"no-such": "node"}}});
        DEMO.apply("Cluster", "demo", json!({"podTemplate": nowhere}))?;
        DEMO.wait_reason(CLUSTER, "Ready", "WaitingForBrokers", "node affinity/selector")?;
        start_cluster(json!({"external": {"type": "NodePort", "insecure": true}})).map(drop)
    })?;
    DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "partitions": 3, "replicas": 3}))?;
    DEMO.wait_ready("trt/orders")?;
    let writer = Writer::new(BOOTSTRAP, TOPIC, &[])?;
    writer.write(1000)?;
    let is_whole = || {
        client.wait_for(TOPIC, "all replicas to be in sync", Partition::is_whole)?;
        writer.written().check(&read_all(client, TOPIC)?)
    };
    step("node ports are found and advertised", || node_ports(&writer))?;
    step("a node's IPv6 address is not advertised for an IPv4 Service", dual_stack)?;
    step("load balancers' addresses are advertised, with no restart", load_balancers)?;
    step("a lost majority is recovered", || lose_the_majority().and_then(|()| is_whole()))?;
    step("three brokers become one, and three again on their old volumes", || {
        for (brokers, voters) in [(1, 1), (3, 3)] {
            DEMO.edit("trt/orders", json!({"replicas": brokers}))?;
            DEMO.edit(CLUSTER, json!({"brokers": brokers, "external": null}))?;
            DEMO.wait_ready("trt/orders")?;
            DEMO.wait_for(CLUSTER, "settled", |status| {
                let voting = items(&status["brokers"]).filter(|broker| broker["voter"] == true);
                condition(status, "Ready")["status"] == "True" && voting.count() == voters
            })?;
            assert_eq!(pod_uids()?.len(), brokers);
            writer.write(100)?;
            is_whole()?;
        }
        Ok(())
    })
}

fn node_ports(writer: &Writer) -> Result<()> {
    let status = DEMO.wait_ready(CLUSTER)?;
    let outside = Client::new([status["externalBootstrap"].as_str().context("no address")?]);
    outside.wait_for_brokers(3)?;
    for broker in outside.connect()?.metadata(&[])?.brokers {
        let pod = DEMO.get(&format!("pod/demo-{}", broker.node_id.0))?;
        let service = DEMO.get(&format!("service/demo-{}-ext", broker.node_id.0))?;
        let expected = json!([pod["status"]["hostIP"], service["spec"]["ports"][0]["nodePort"]]);
        assert_eq!(json!([broker.host.as_str(), broker.port]), expected);
    }
    writer.written().check(&read_all(&outside, TOPIC)?)
}

/// The kubelet takes the address away again within seconds, so a try counts only if it outlasted the reconcile.
fn dual_stack() -> Result<()> {
    let before = DEMO.wait_ready(CLUSTER)?["brokers"].take();
    let node = format!("node/{}", DEMO.get("pod/demo-0")?["spec"]["nodeName"].as_str().context("no node")?);
    let added = json!([{"op": "add", "path": "/status/addresses/0", "value": {"type": "ExternalIP", "address": "2001:db8::1"}}]);
    let mut edits = 40..;
    let after = wait::until("a reconcile with that address", || {
        DEMO.run(&format!("patch {node} --subresource=status --type=json -p {added}"))?;
        DEMO.edit(CLUSTER, json!({"moves": {"maxPartitions": edits.next()}}))?;
        DEMO.wait_ready(CLUSTER)?;
        DEMO.edit(CLUSTER, json!({"moves": {"maxPartitions": edits.next()}}))?;
        let status = DEMO.wait_ready(CLUSTER)?;
        ensure!(DEMO.get(&node)?["status"]["addresses"].to_string().contains("2001:db8::1"));
        Ok(status)
    })?;
    assert_eq!(after["brokers"], before);
    Ok(())
}

/// The test plays the cloud's part, with names that nothing dials.
fn load_balancers() -> Result<()> {
    let before = pod_uids()?;
    DEMO.edit(
        CLUSTER,
        json!({"external": {"type": "LoadBalancer", "annotations": {"example.test/name": "kafka-{id}"}}}),
    )?;
    DEMO.wait_reason(
        CLUSTER,
        "Applied",
        "WaitingForAddress",
        "demo-ext, demo-0-ext, demo-1-ext, demo-2-ext",
    )?;
    for service in
        ["demo-ext", "demo-0-ext", "demo-1-ext", "demo-2-ext"].map(|name| format!("service/{name}"))
    {
        let name = wait::until("the annotation", || {
            let annotation = DEMO.get(&service)?["metadata"]["annotations"]["example.test/name"].take();
            annotation.as_str().map(String::from).context("there is none")
        })?;
        let status =
            json!({"status": {"loadBalancer": {"ingress": [{"hostname": format!("{name}.example.test")}]}}});
        DEMO.run(&format!("patch {service} --subresource=status --type=merge -p {status}"))?;
    }
    assert_eq!(DEMO.wait_ready(CLUSTER)?["externalBootstrap"], "kafka-bootstrap.example.test:9095");
    let behind_the_balancer = Client::new([format!("demo-ext.{}.svc:9095", DEMO.0).as_str()]);
    behind_the_balancer.wait_for_metadata("the new addresses", &[], |metadata| {
        let told: Vec<_> = metadata.brokers.iter().map(|it| format!("{}:{}", it.host, it.port)).collect();
        ensure!(told == [0, 1, 2].map(|id| format!("kafka-{id}.example.test:9095")), "{told:?}");
        Ok(())
    })?;
    assert_eq!(pod_uids()?, before);
    Ok(())
}

/// The procedure of docs/operations.md.
fn lose_the_majority() -> Result<()> {
    let id = DEMO.wait_ready(CLUSTER)?["clusterId"].take();
    DEMO.run("annotate pvc data-demo-0 data-demo-1 tailrace.dev/replace=accept-loss")?;
    DEMO.run("wait --for=condition=Available=Unknown trc/demo --timeout=2m")?;
    DEMO.wait_events("ReplacingVolume", 2)?;
    DEMO.wait_reason(CLUSTER, "Available", "NoController", "")?;
    DEMO.run("annotate pvc data-demo-2 tailrace.dev/replace=true")?;
    DEMO.wait_reason(CLUSTER, "Applied", "VolumeNeeded", "data-demo-2")?;
    DEMO.run("annotate pvc data-demo-2 tailrace.dev/replace-")?;

    DEMO.run("annotate trc/demo tailrace.dev/recover-quorum=1")?;
    assert!(DEMO.wait_events("QuorumRecovered", 1)?[0].contains("broker 2"));
    assert_eq!(DEMO.wait_ready(CLUSTER)?["clusterId"], id);
    Ok(())
}
