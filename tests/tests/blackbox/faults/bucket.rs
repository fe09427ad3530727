//! A disk that fills up while the bucket takes nothing.

use std::fs;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_tests::*;

use super::stage::mount_volumes;
use crate::backups::{Bucket, backed_up, plan, status, wait_for_problem};

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn only_tiered_topics_are_refused_and_the_others_leave_a_hole() -> Result<()> {
    Sandbox::enter()?;
    let (bucket, mut cluster) = (Bucket::new()?, plan("first", 1, &[])?);
    let _volumes = mount_volumes(&mut cluster, 64 << 20)?;
    cluster.add_flags(&[bucket.setting()]);
    cluster.start()?;
    let (client, batch) = (cluster.client(), Batch::of([vec![b'x'; 300_000]]));
    let small = |name| NewTopic::new(name, 1).config("segment.bytes", "1048576");
    client.create(small("plain").config("retention.bytes", "1048576"))?;
    client.create(
        small("tiered").config("remote.storage.enable", "true").config("local.retention.bytes", "1048576"),
    )?;
    client.append("plain", 0, batch.clone())?;
    backed_up(&client)?;

    // A file in the place of the folder fails every upload.
    fs::rename(bucket.path("data"), bucket.path("away"))?;
    fs::write(bucket.path("data"), "")?;
    (0..30).try_for_each(|_| client.append("plain", 0, batch.clone()).map(drop))?;
    wait_for_problem(&client, "cannot back up records")?;
    assert!(client.offset_at("plain", 0, EARLIEST)? <= 1, "only the first record is backed up, and may go");

    let mut written = 0;
    wait::until("the tiered topic to be refused", || {
        let reply = client
            .leader("tiered", 0)?
            .call(Connection::BY_NAME, &produce_request("tiered", 0, Acks::All, &batch))?;
        let answer = &reply.responses[0].partition_responses[0];
        written += usize::from(answer.error_code == 0);
        let names_the_bucket = answer.error_message.as_ref().is_some_and(|it| it.contains("the bucket"));
        ensure!(answer.error_code == KafkaStorageError.code() && names_the_bucket, "it says {answer:?}");
        ensure!(client.offset_at("plain", 0, EARLIEST)? > 1, "retention has yet to make room");
        Ok(())
    })?;
    (0..30).try_for_each(|_| client.append("plain", 0, batch.clone()).map(drop))?;

    fs::remove_file(bucket.path("data"))?;
    fs::rename(bucket.path("away"), bucket.path("data"))?;
    client.append("tiered", 0, batch.clone())?;
    backed_up(&client)?;
    assert_eq!(client.batches("tiered", 0)?.len(), written + 1);
    let hole = status(&client)?["holes"][0]["records"].clone();
    assert_eq!((hole["topic"].as_str(), hole["first_offset"].as_i64()), (Some("plain"), Some(1)));
    Ok(())
}
