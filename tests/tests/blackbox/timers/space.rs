//! Disk space: nothing takes a pending record, and a pending record pins nothing else.

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::schedule::TIMERS;
use super::{Schedule, Timer};
use crate::storage::segments;

const MIB: u64 = 1 << 20;
const RECORDS: usize = 600;
const VALUE_BYTES: usize = 40_000;

fn wait_for_start(schedule: &Schedule, offset: i64) -> Result<()> {
    wait::until("the schedule topic's start to move", || {
        let start = schedule.client.offset_at(&schedule.topic, 0, EARLIEST)?;
        ensure!(start == offset, "it is {start}");
        Ok(())
    })
}

#[test]
fn neither_retention_nor_delete_records_takes_a_pending_record() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("trimmed-timers", 1))?;
    schedule.write([Timer::new("k", "distant").distant(), Timer::new("k", "deleted")])?;
    // Not even from a transaction that is open while its records go.
    let transactor = schedule.scheduler(&[("transactional.id", "trimmed-timers")])?;
    transactor.begin([Timer::new("k", "in a transaction")])?;
    client.delete_records(&schedule.topic, 0, -1)?;
    wait_for_start(&schedule, 3)?;
    transactor.commit()?;

    client.set_config(&schedule.topic, "retention.ms", Some("1"))?;
    schedule.write([Timer::new("k", "expired")])?;
    wait_for_start(&schedule, 5)?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([1, 3, 0])?;
    assert_eq!(schedule.values()?, ["deleted", "in a transaction", "expired"]);
    Ok(())
}

#[test]
fn one_distant_timer_pins_nothing_that_is_delivered_cancelled_or_deleted() -> Result<()> {
    let settings = ["tailrace.timers.topic.num.partitions=1", "tailrace.timers.topic.segment.bytes=1048576"];
    let mut cluster = TestCluster::running(1, &settings)?;
    let client = cluster.client();
    let create = |name| Schedule::without_target(&client, NewTopic::new(name, 1).config("retention.ms", "1"));
    let (busy, doomed, idle) = (create("busy")?, create("doomed")?, create("idle")?);
    let stored = || {
        let sizes = segments(&cluster[0], TIMERS)?.into_iter().map(|path| Ok(path.metadata()?.len()));
        sizes.sum::<Result<u64>>()
    };
    let fill = |schedule: &Schedule, timer: fn(Timer) -> Timer| {
        schedule.write((0..RECORDS).map(|key| timer(Timer::new(key, "x".repeat(VALUE_BYTES)))))?;
        let bytes = wait::until("the size", stored)?;
        ensure!(bytes >= (RECORDS * VALUE_BYTES) as u64, "only {bytes} bytes are stored");
        Ok(())
    };
    let shrinks = |after: &str| {
        wait::until(&format!("{TIMERS} to shrink after {after}"), || {
            let bytes = stored()?;
            ensure!(bytes < 4 * MIB, "it has {bytes} bytes");
            Ok(())
        })
    };
    busy.write([Timer::new("distant", "").distant()])?;
    idle.write([Timer::new("k", "moved three times")])?;

    fill(&busy, |timer| timer)?;
    busy.create_target(1, &[])?;
    busy.wait_for_counts([1, RECORDS, 0])?;
    shrinks("the deliveries")?;
    wait_for_start(&busy, 1 + RECORDS as i64)?;

    fill(&busy, Timer::distant)?;
    busy.write((0..RECORDS).map(Timer::cancel))?;
    shrinks("the cancels")?;

    fill(&doomed, Timer::distant)?;
    client.delete(&doomed.topic)?;
    shrinks("the deletion")?;

    cluster[0].kill()?;
    cluster.start()?;
    idle.create_target(1, &[])?;
    idle.wait_for_counts([0, 1, 0])?;
    assert_eq!(idle.values()?, ["moved three times"]);
    assert_eq!(busy.counts()?, [1, RECORDS, RECORDS]);
    assert_eq!(columns(&rows(&client, "timers busy")?, &["key"]), serde_json::json!([["distant"]]));
    Ok(())
}
