//! A leader that stands still for four seconds and wakes, under a producer on default settings.
//!
//! That producer keeps its connection, so the woken broker refuses a batch while the next ones are
//! already on their way to the new leader.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_tests::batch::PRODUCER_AT;
use tailrace_tests::*;

use super::stage::Stage;

const TOPIC: &str = "frozen";
const PARTITIONS: i32 = 12;
const FROZEN_FOR: Duration = Duration::from_secs(4);

pub fn freeze(stage: &mut Stage, victim: i32) -> Result<String> {
    let client = stage.cluster.client();
    client.create(NewTopic::new(TOPIC, PARTITIONS))?;
    let before = client.partitions(TOPIC)?;
    let writer = Writer::new(&client.bootstrap(), TOPIC, &[])?;
    writer.during(|| {
        stage.cluster[victim].pause()?;
        sleep(FROZEN_FOR);
        stage.cluster[victim].resume()?;
        writer.wait_for_progress()?;
        client.wait_for(TOPIC, "every replica to be in sync", Partition::is_whole)
    })?;
    let after = client.partitions(TOPIC)?;
    let moved = before.iter().zip(after).filter(|(before, after)| after.epoch > before.epoch).count();
    ensure!(moved > 0, "no leader changed");

    let mut senders = std::collections::BTreeSet::new();
    for partition in 0..PARTITIONS {
        // A producer's id and epoch.
        senders.extend(
            client.batches(TOPIC, partition)?.iter().map(|it| it.bytes[PRODUCER_AT..][..10].to_vec()),
        );
    }
    ensure!(senders.len() == 1, "the producer took a new epoch or id: {senders:?}");
    writer.written().check(&read_all(&client, TOPIC)?)?;
    client.delete(TOPIC)?;
    Ok(format!("{moved} of {PARTITIONS} leaders changed under {} records", writer.acknowledged()))
}
