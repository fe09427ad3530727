//! Seeing a backlog through resources, and clearing it.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::*;

const GROUP: &str = "trg/billing";

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn a_backlog_is_shown_slows_its_producers_and_is_cleared() -> Result<()> {
    println!();
    let client = &start_cluster(json!({"brokers": 3}))?;
    DEMO.apply("Topic", TOPIC, json!({"cluster": "demo", "partitions": 1, "backpressure": {"group": "billing", "maxAge": "2s", "minBytesPerSecond": "64Ki"}}))?;
    DEMO.wait_ready("trt/orders")?;
    let writer = &Writer::new(BOOTSTRAP, TOPIC, &[])?;
    writer.write(100)?;
    let member = &Member::join(BOOTSTRAP, "billing", TOPIC, &[])?;
    poll_until(&[member], &mut Vec::new(), 40)?;
    member.commit()?;
    step("an old backlog slows the producers, and shows in the resources", shown)?;
    step("the commands work by kubectl exec", || {
        let lag: Value = serde_json::from_str(&DEMO.run("exec demo-1 -- tailrace lag -o json")?)?;
        ensure!(lag[0]["lag"] == 60, "{lag}");
        ensure!(DEMO.run("exec demo-2 -- tailrace consume orders")?.lines().count() == 100);
        Ok(())
    })?;
    step("the chart's monitors give each series once", monitors::scrape)?;
    step("KEDA's definition takes the example", monitors::keda_takes_the_example)?;
    step("a skip clears it, once", || skip(client, writer))?;
    step("a queue gets its configs and its dead-letter topic", || queue(client))?;
    step("bad groups are refused", || {
        for rewind in [json!({"id": "a"}), json!({"id": "a", "ago": "an hour"}), json!({"ago": "1h"})] {
            let refused = DEMO.apply("ConsumerGroup", "bad", json!({"cluster": "demo", "rewind": rewind}));
            ensure!(
                refused.is_err_and(|error| error.to_string().contains("spec.rewind")),
                "{rewind} was taken"
            );
        }
        OTHER.apply("ConsumerGroup", "billing", json!({"cluster": "tailrace-e2e/demo"}))?;
        OTHER.wait_reason(GROUP, "Ready", "NotAllowed", "allowedNamespaces").map(drop)
    })
}

fn shown() -> Result<()> {
    DEMO.wait_reason("trt/orders", "Slowed", "ProducersSlowed", "billing")?;
    DEMO.wait_events("ProducersSlowed", 1)?;
    DEMO.run("apply -f examples/group.yaml")?;
    DEMO.wait_reason(GROUP, "BacklogTooOld", "WithinMaxAge", "10m")?;
    DEMO.edit(GROUP, json!({"backlog": {"maxAge": "1s"}}))?;
    DEMO.wait_reason(GROUP, "BacklogTooOld", "BacklogTooOld", "1s")?;
    DEMO.wait_ready(GROUP)?;
    let row = DEMO.run("get trg --no-headers")?;
    let cells: Vec<_> = row.split_whitespace().collect();
    assert!(
        cells.starts_with(&["billing", "True", "demo", "Stable", "1", "60"]) && cells[6].ends_with('s'),
        "{row}"
    );
    Ok(())
}

fn skip(client: &Client, writer: &Writer) -> Result<()> {
    let spec = json!({"cluster": "demo", "rewind": {"id": "fix-1", "position": "Latest"}});
    DEMO.apply("ConsumerGroup", "billing", spec.clone())?;
    let status = DEMO.wait_ready(GROUP)?;
    assert_eq!(json!([status["rewindId"], status["lag"]]), json!(["fix-1", 0]));
    DEMO.wait_events("ProducersAtFullSpeed", 1)?;

    writer.write(10)?;
    DEMO.run(&format!("delete {GROUP}"))?;
    DEMO.apply("ConsumerGroup", "billing", spec)?;
    assert_eq!(DEMO.wait_ready(GROUP)?["lag"], 10);
    DEMO.wait_events("AlreadyRewound", 1)?;
    DEMO.edit(GROUP, json!({"rewind": {"id": "fix-2", "position": null, "ago": "1h"}}))?;
    assert_eq!(DEMO.wait_ready(GROUP)?["lag"], 110);
    assert_eq!(Group::find(client, "billing", TOPIC)?.offsets()?, [(0, 0)].into());
    Ok(())
}

fn queue(client: &Client) -> Result<()> {
    DEMO.run("apply -f examples/queue.yaml")?;
    DEMO.wait_ready("trg/mailers")?;
    client.wait_for("dlq.mailers", "its leaders", Partition::is_whole)?;
    client.create(NewTopic::new("emails", 1))?;
    client.append("emails", 0, Batch::of(["malformed"]))?;
    let mut consumer = share::Consumer::join(client, "mailers", "only", "emails", 0)?;
    let records = consumer.poll()?;
    consumer.settle_all(&records, share::REJECT)?;
    wait::until("the dead letter", || {
        ensure!(DEMO.run("exec demo-0 -- tailrace groups dead-letters mailers")?.contains("malformed"));
        Ok(())
    })?;
    ensure!(DEMO.run("exec demo-0 -- tailrace users list")?.starts_with("USER"));
    DEMO.edit(GROUP, json!({"queue": {"maxDeliveries": 3}}))?;
    DEMO.wait_reason(GROUP, "QueueUnused", "NotAShareGroup", "classic").map(drop)
}
