//! A real S3 server, also when it is slow, down, throttling or refusing the keys. `cargo xtask clients` runs these.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tailrace_tests::s3::{ACCESS_KEY, Mode, S3, SECRET_KEY};
use tailrace_tests::*;

use super::*;
use crate::bad_starts::assert_refused;

fn on(store: &S3, name: &str, size: usize, settings: &[&str]) -> Result<TestCluster> {
    let mut cluster = plan(name, size, settings)?;
    cluster.use_s3(store);
    cluster.add_flags(&[format!("--set=tailrace.remote.url={}", store.url("demo"))]);
    Ok(cluster)
}

#[test]
#[ignore = "needs SeaweedFS; run `cargo xtask clients`"]
fn a_failing_store_loses_nothing_holds_no_write_up_and_is_named() -> Result<()> {
    let store = S3::start(&log_dir()?)?;
    let first = started(on(&store, "first", 3, &["tailrace.backup.retention.ms=5000"])?, &[])?;
    let client = first.client();
    let topic = tiered(NewTopic::new("t", 3)).config("segment.ms", "200");
    client.create(topic)?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?.paced(2);
    writer.write(20_000)?;
    let faults = [
        (Mode::Down, "fails a request"),
        (Mode::Throttling, "SlowDown"),
        (Mode::RefusingKeys, "refuses the brokers' keys"),
        (Mode::Slow(Duration::from_secs(6)), "unanswered"),
    ];
    for (mode, words) in faults {
        backed_up(&client)?;
        store.set(mode);
        writer.during(|| {
            wait_for_problem(&client, words)?;
            wait_for_status(&client, "the backup to fall behind", |it| it["state"] == "behind")?;
            writer.wait_for_progress()
        })?;
        let age = metrics::values(&first[0].get("/metrics/cluster")?, "tailrace_backup_age_seconds", &[])?;
        assert!(age[0] > 2.0, "{age:?}");
        store.set(Mode::Healthy);
    }
    backed_up(&client)?;
    wait_until_tiered(&client, "t", 1)?;
    writer.written().check(&read_all(&client, "t")?)?;
    wait_for_status(&client, "all to be well", |it| it["problems"] == json!([]))?;
    assert_eq!(rows(&client, "backup verify")?[0]["bad_objects"], json!([]));

    let heir = started(on(&store, "heir", 1, &[])?, &[format!("--restore-from={}", store.url("demo"))])?;
    writer.written().check(&read_all(&heir.client(), "t")?)?;
    writer.write(1)?;
    wait_for_problem(&client, "has taken over the bucket").map(drop)
}

#[test]
#[ignore = "needs SeaweedFS; run `cargo xtask clients`"]
fn wrong_keys_and_prefixes_are_named_and_the_source_may_have_its_own_keys() -> Result<()> {
    let store = S3::start(&log_dir()?)?;
    let first = started(on(&store, "first", 1, &[])?, &[])?;
    first.client().create(NewTopic::new("t", 1))?;
    append_each(&first.client(), "t", &["a"])?;
    backed_up(&first.client())?;

    let mut copy = plan("copy", 1, &[])?;
    copy.use_s3(&store);
    let from = |prefix| format!("--restore-from={}", store.url(prefix));
    assert_refused(copy[0].command().arg(from("dem")), 1, &["there is no backup at s3://backups/dem"])?;
    copy[0].env.push(("AWS_SECRET_ACCESS_KEY".into(), "wrong".into()));
    copy.add_flags(&[from("demo")]);
    copy[0].spawn()?;
    wait::until("the complaint", || {
        ensure!(tail(&copy[0].log).contains("refuses the brokers' keys"));
        Ok(())
    })?;
    copy[0].terminate()?;
    let keys = [("RESTORE_AWS_ACCESS_KEY_ID", ACCESS_KEY), ("RESTORE_AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    copy[0].env.extend(keys.map(|(name, key)| (name.into(), key.into())));
    let copy = started(copy, &[])?;
    assert_eq!(committed(&copy.client(), "t")?, ["0:a"]);
    Ok(())
}
