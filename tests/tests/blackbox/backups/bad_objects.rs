//! Objects that are missing or damaged.

use anyhow::Result;
use kafka_protocol::ResponseError::KafkaStorageError;
use serde_json::json;
use tailrace_tests::*;

use super::*;
use crate::bad_starts::assert_refused;

/// Each value has an object of its own.
fn filled(bucket: &Bucket, topic: NewTopic) -> Result<TestCluster> {
    let cluster = bucket.cluster(1, &[])?;
    cluster.client().create(topic)?;
    for value in ["the first", "the second", "the third"] {
        append_each(&cluster.client(), "t", &[value])?;
        backed_up(&cluster.client())?;
    }
    Ok(cluster)
}

fn flip(path: &Path) -> Result<()> {
    let mut bytes = fs::read(path)?;
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    Ok(fs::write(path, bytes)?)
}

fn verify(client: &Client) -> Result<Ran> {
    tailrace(&format!("backup verify -b {}", client.bootstrap()))
}

#[test]
fn verify_names_them_and_the_disks_repair_them() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = filled(&bucket, NewTopic::new("t", 1))?;
    assert_eq!(verify(&cluster.client())?.status, 0);
    let [first, second] = ["the first", "the second"].map(|words| bucket.holding(words).remove(0));
    fs::remove_file(bucket.path(&first))?;
    flip(&bucket.path(&second))?;
    let ran = verify(&cluster.client())?;
    assert_eq!(ran.status, 1);
    assert!(ran.stdout.contains(&format!("the object {first} is missing; it held offsets 0 to 0 of t-0")));
    assert!(
        ran.stdout
            .contains(&format!("{second} is damaged: its checksum does not match; it held offsets 1 to 1"))
    );

    wait::until("the repair", || {
        let is_new = |words| bucket.holding(words).iter().any(|key| *key != second);
        ensure!(
            is_new("the first")
                && is_new("the second")
                && status(&cluster.client())?["bad_objects"] == json!([])
        );
        Ok(())
    })?;
    backed_up(&cluster.client())?;
    drop(cluster);
    assert_eq!(
        committed(&bucket.heir("heir", 1)?.client(), "t")?,
        ["0:the first", "1:the second", "2:the third"]
    );
    Ok(())
}

#[test]
fn a_restore_names_one_and_never_skips_it() -> Result<()> {
    let bucket = Bucket::new()?;
    drop(filled(&bucket, NewTopic::new("t", 1))?);
    let key = bucket.holding("the second").remove(0);
    let content = fs::read(bucket.path(&key))?;
    fs::remove_file(bucket.path(&key))?;

    let heir = bucket.heir("heir", 1)?;
    let client = heir.client();
    let status = wait_for_status(&client, "the object", |it| it["bad_objects"][0]["key"] == key)?;
    let held = json!([{"topic": "t", "partition": 0, "first_offset": 1, "last_offset": 1}]);
    assert_eq!(status["bad_objects"][0]["held"], held);
    wait::until("the read to fail", || {
        let fetched = client.leader("t", 0)?.fetch("t", 0, 1);
        assert!(fetched.as_ref().map_or(true, Vec::is_empty), "it has given other records");
        ensure!(fetched.is_err_and(|error| error.downcast_ref() == Some(&KafkaStorageError)));
        Ok(())
    })?;
    fs::write(bucket.path(&key), content)?;
    assert_eq!(committed(&client, "t")?, ["0:the first", "1:the second", "2:the third"]);
    wait_for_status(&client, "all to be well", |it| {
        it["bad_objects"] == json!([]) && it["bytes_to_copy"] == 0
    })?;
    Ok(())
}

#[test]
fn a_bad_point_is_named_and_the_backup_goes_on() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = filled(&bucket, NewTopic::new("t", 1))?;
    cluster[0].terminate()?;
    let points = Vec::from_iter(bucket.keys().into_iter().filter(|key| key.starts_with("points/")));
    let bad = &points[points.len() - 2];
    flip(&bucket.path(bad))?;
    let blank = plan("blank", 1, &[])?;
    assert_refused(blank[0].command().arg(bucket.source()), 1, &[bad, "or restore to 20"])?;

    cluster.start()?;
    append_each(&cluster.client(), "t", &["the fourth"])?;
    backed_up(&cluster.client())?;
    assert!(verify(&cluster.client())?.stdout.contains(bad));
    let copy = started(blank, &[bucket.source()])?;
    assert_eq!(committed(&copy.client(), "t")?, committed(&cluster.client(), "t")?);
    Ok(())
}

#[test]
fn a_bucket_that_was_emptied_is_filled_again() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = filled(&bucket, NewTopic::new("t", 1))?;
    ["points", "data"].iter().try_for_each(|folder| fs::remove_dir_all(bucket.path(folder)))?;
    append_each(&cluster.client(), "t", &["the fourth"])?;
    backed_up(&cluster.client())?;
    assert_eq!(verify(&cluster.client())?.status, 0);
    let copy = started(plan("copy", 1, &[])?, &[bucket.source()])?;
    assert_eq!(committed(&copy.client(), "t")?, committed(&cluster.client(), "t")?);
    Ok(())
}

#[test]
fn a_bad_point_that_alone_lists_tiered_records_is_not_written_over() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = filled(&bucket, tiered(NewTopic::new("t", 1)))?;
    wait_until_tiered(&cluster.client(), "t", 3)?;
    cluster[0].terminate()?;
    let bad = bucket.path("points/000000000/000000000003");
    flip(&bad)?;
    cluster.start()?;
    wait_for_problem(&cluster.client(), "to 2 of t-0 cannot be found")?;
    flip(&bad)?;
    assert_eq!(committed(&cluster.client(), "t")?, ["0:the first", "1:the second", "2:the third"]);
    Ok(())
}
