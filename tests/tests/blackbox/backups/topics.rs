//! One topic that comes back into a running cluster, and how long it can.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::*;

#[test]
fn a_deleted_topic_comes_back_under_its_name_and_outlasts_its_point() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = bucket.cluster(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("orders", 2).config("max.message.bytes", "54321"))?;
    append_each(&client, "orders", &["a", "b"])?;
    let early = backed_up(&client)?;
    append_each(&client, "orders", &["c"])?;
    client.delete_records("orders", 0, 1)?;
    backed_up(&client)?;
    fails(&client, "topics restore orders --as orders", 1, "already exists")?;
    client.delete("orders")?;
    let deleted = wait_for_status(&client, "the deletion", |it| it["deleted_topics"][0]["name"] == "orders")?;
    assert_eq!(deleted["bytes"], 0);
    fails(&client, "topics restore typo --as new", 1, "has no topic typo")?;
    fails(&client, "topics restore orders --as __consumer_offsets", 1, "an internal topic")?;
    fails(&client, "topics restore orders --as new --time 2020-01-01T00:00:00Z", 1, "reaches back to")?;

    let planned = rows(&client, "topics restore orders --as orders --dry-run")?;
    assert_eq!(columns(&planned, &["partitions", "records", "is_serving"]), json!([[2, 2, false]]));
    assert!(client.partitions("orders").is_err());
    assert_eq!(rows(&client, "topics restore orders --as orders")?[0]["is_serving"], true);
    rows(&client, &format!("topics restore orders --as earlier --time {early}"))?;
    append_each(&client, "orders", &["d"])?;
    assert_eq!(client.config("orders", "max.message.bytes")?, "54321");
    backed_up(&client)?;

    cluster.kill_together(&[0, 1, 2])?;
    let heir = bucket.heir("heir", 1)?;
    assert_eq!(committed(&heir.client(), "orders")?, ["1:b", "2:c", "3:d"]);
    assert_eq!(committed(&heir.client(), "earlier")?, ["0:a", "1:b"]);
    Ok(())
}

#[test]
fn deleted_records_and_orphans_leave_the_bucket_after_the_retention_and_then_it_rests() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = bucket.cluster(1, &["tailrace.backup.retention.ms=1500"])?;
    let client = cluster.client();
    for topic in ["doomed", "trimmed"] {
        client.create(NewTopic::new(topic, 1))?;
    }
    append_each(&client, "doomed", &["of a deleted topic"])?;
    append_each(&client, "trimmed", &["a deleted record", "a kept record"])?;
    backed_up(&client)?;
    let held = bucket.holding("a kept record").remove(0);
    let orphan = format!("{}/00000000000000ab.pack", held.rsplit_once('/').context("it has no folder")?.0);
    fs::write(bucket.path(&orphan), "an orphan")?;
    fs::write(bucket.path("notes.txt"), "someone else's")?;
    client.delete("doomed")?;
    client.delete_records("trimmed", 0, 1)?;

    wait::until("the sweep", || {
        let left = ["of a deleted topic", "a deleted record", "an orphan"].map(|words| bucket.holding(words));
        ensure!(left.concat().is_empty(), "these are left: {left:?}");
        Ok(())
    })?;
    assert_eq!(status(&client)?["deleted_topics"], json!([]));
    fails(&client, "topics restore doomed --as doomed", 1, "has no topic doomed")?;
    assert!(bucket.path("notes.txt").exists());
    let requests = || metrics::values(&cluster[0].get("/metrics")?, "tailrace_remote_requests_total", &[]);
    wait::until("fifteen intervals without a request", || {
        let before: Result<_> = requests();
        std::thread::sleep(std::time::Duration::from_secs(3));
        ensure!(before? == requests()?);
        Ok(())
    })?;
    assert_eq!(rows(&client, "backup verify")?[0]["bad_objects"], json!([]));
    rows(&client, "topics restore trimmed --as copy")?;
    assert_eq!(committed(&client, "copy")?, ["1:a kept record"]);
    Ok(())
}

#[test]
fn without_a_bucket_the_commands_say_how_to_get_one() -> Result<()> {
    let client = shared()?;
    assert!(
        tailrace(&format!("backup status -b {}", client.bootstrap()))?
            .stdout
            .contains("off; set tailrace.remote.url")
    );
    fails(&client, "backup verify", 1, "tailrace.remote.url")?;
    fails(&client, "topics restore a --as b", 1, "tailrace.remote.url")?;
    fails(&client, "topics create untierable --config remote.storage.enable=true", 1, "tailrace.remote.url")
}
