//! segmentio/kafka-go on its defaults, over offsets that hold nothing for it.

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::driver::Driver;
use crate::empty_batches::{
    compact_now, compacted_topic, ending_in_a_gap, sparse_view, with_empty_batches_in_a_row,
};

/// It has two decoders, each with its own idea of where to go on.
fn reads_once_and_rests(driver: &Driver, expected: &[&str]) -> Result<()> {
    for command in ["follow", "fetch"] {
        assert_eq!(driver.run(command, &[&expected.len().to_string()])?, expected, "{command}");
    }
    Ok(())
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn empty_batches_in_a_row() -> Result<()> {
    let driver = Driver::kafka_go("in-a-row")?;
    reads_once_and_rests(&driver, &with_empty_batches_in_a_row(&driver.client, &driver.topic)?)
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn a_log_whose_last_tombstone_has_expired() -> Result<()> {
    let (driver, left) = (Driver::kafka_go("expired")?, ["a=1", "b=1"]);
    ending_in_a_gap(&driver.client, &driver.topic, &left)?;
    reads_once_and_rests(&driver, &left)
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn a_log_without_any_record_left() -> Result<()> {
    let driver = Driver::kafka_go("emptied")?;
    ending_in_a_gap(&driver.client, &driver.topic, &[])?;
    reads_once_and_rests(&driver, &[])
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn a_compressed_batch_that_has_lost_its_last_record() -> Result<()> {
    let driver = Driver::kafka_go("thinned")?;
    let Driver { client, topic, .. } = &driver;
    client.create(compacted_topic(topic))?;
    driver.run("write", &["gzip", "a=1", "b=1", "gone"])?;
    compact_now(client, topic)?;
    wait::until("the tombstone to expire", || {
        ensure!(client.leader(topic, 0)?.fetch(topic, 0, 0)?.first().is_some_and(|batch| batch.count == 2));
        Ok(())
    })?;
    reads_once_and_rests(&driver, &["a=1", "b=1"])
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn a_view_with_more_between_two_matches_than_a_fetch_reads() -> Result<()> {
    let driver = Driver::kafka_go("sparse")?;
    reads_once_and_rests(&driver, &sparse_view(&driver.client, &driver.topic)?)
}
