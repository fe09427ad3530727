//! Whose a bucket is.

use anyhow::Result;
use tailrace_tests::*;

use super::*;

fn one_topic(bucket: &Bucket, settings: &[&str]) -> Result<TestCluster> {
    let cluster = bucket.cluster(1, settings)?;
    cluster.client().create(tiered(NewTopic::new("t", 1)))?;
    append_each(&cluster.client(), "t", &["first"])?;
    backed_up(&cluster.client()).map(|_| cluster)
}

#[test]
fn a_stranger_and_a_copy_leave_the_bucket_as_it_is() -> Result<()> {
    let (bucket, other) = (Bucket::new()?, Bucket::new()?);
    drop(one_topic(&bucket, &[])?);
    let keys = bucket.keys();
    let stranger = started(plan("stranger", 1, &[])?, &[bucket.setting()])?;
    stranger.client().create(tiered(NewTopic::new("t", 1)))?;
    append_each(&stranger.client(), "t", &["a stranger's", "and more"])?;
    assert_eq!(wait_for_problem(&stranger.client(), "--restore-from")?["state"], "refused");
    fails(&stranger.client(), "topics restore t --as u", 1, "belongs to cluster")?;

    let copy = started(plan("copy", 1, &[])?, &[bucket.source(), other.setting()])?;
    append_each(&copy.client(), "t", &["a copy's"])?;
    backed_up(&copy.client())?;
    assert_eq!(bucket.keys(), keys);
    assert_eq!(offset_of(&stranger.client(), "t", EARLIEST_LOCAL)?, 0);

    drop((bucket, copy));
    assert_eq!(committed(&other.heir("heir", 1)?.client(), "t")?, ["0:first", "1:a copy's"]);
    Ok(())
}

#[test]
fn a_cluster_that_was_taken_over_writes_and_deletes_no_more() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut old = one_topic(&bucket, &[])?;
    let heir = bucket.heir("heir", 1)?;
    append_each(&heir.client(), "t", &["the heir's"])?;
    backed_up(&heir.client())?;
    drop(heir);
    let keys = bucket.keys();

    append_each(&old.client(), "t", &["too late"])?;
    assert_eq!(wait_for_problem(&old.client(), "has taken over the bucket")?["state"], "refused");
    old[0].terminate()?;
    old.add_flags(&["--set=tailrace.backup.retention.ms=1000".into()]);
    old.start()?;
    wait_for_status(&old.client(), "its age to rise", |it| it["age_seconds"].as_f64() > Some(2.0))?;
    assert_eq!(committed(&old.client(), "t")?, ["0:first", "1:too late"]);
    assert_eq!(bucket.keys(), keys);
    Ok(())
}

#[test]
fn a_broker_with_another_url_is_named() -> Result<()> {
    let (bucket, other) = (Bucket::new()?, Bucket::new()?);
    let mut cluster = bucket.cluster(3, &[])?;
    cluster.wait_for_voters()?;
    backed_up(&cluster.client())?;
    let odd = (cluster.controller()? + 1) % 3;
    cluster[odd].terminate()?;
    cluster[odd].flags.push(other.setting());
    cluster.start()?;
    cluster.client().create(NewTopic::on("t", &[odd]))?;
    append_each(&cluster.client(), "t", &["a"])?;
    wait_for_problem(&cluster.client(), &format!("broker {odd} does not have tailrace.remote.url"))?;
    assert_eq!(other.keys(), [""; 0]);
    Ok(())
}
