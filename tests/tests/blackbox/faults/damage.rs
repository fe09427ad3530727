//! Faults that change a broker's files behind its back.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::stage::{BROKERS, Stage, TOPIC};
use crate::compaction::{eagerly_compacted, entry};
use crate::damage::{UNCHECKED, batches_on_disk, counted, flip_at};
use crate::storage::segments_of;

const COMPACTED: &str = "compacted";

/// A partition that the victim leads.
fn led_by(stage: &Stage, victim: i32) -> Result<i32> {
    let partitions = stage.wait_for_both_roles(victim)?;
    Ok(partitions.iter().position(|it| it.leader == victim).context("it leads nothing")? as i32)
}

/// A reader asks for the batch at once, and must get it as it was written.
pub fn flip_bit(stage: &Stage, victim: i32, seed: u64) -> Result<String> {
    let (broker, partition) = (&stage.cluster[victim], led_by(stage, victim)?);
    let end = stage.cluster.client().offset_at(TOPIC, partition, LATEST)?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let stored = batches_on_disk(broker, TOPIC, partition)?;
    let (path, position, batch) = rng
        .choice(Vec::from_iter(stored.into_iter().filter(|it| it.2.base_offset < end)))
        .context("no batch")?;
    sleep(UNCHECKED);
    let (repaired, byte) = (counted(broker, "repaired_total")?, rng.usize(..batch.bytes.len().min(80)));
    flip_at(&path, position + byte as u64, 1 << rng.u8(..8))?;
    let read = wait::until("an answer", || {
        let mut leader = stage.cluster.client().leader(TOPIC, partition)?;
        let reply =
            leader.call(Connection::BY_NAME, &fetch_request(TOPIC, [(partition, batch.base_offset)], 0))?;
        let answer = &reply.responses[0].partitions[0];
        check(answer.error_code)?;
        answer.records.clone().filter(|records| !records.is_empty()).context("it has no records")
    })?;
    ensure!(read.starts_with(&batch.bytes), "a reader got a falsified batch");
    wait::until("the repair", || {
        (counted(broker, "repaired_total")? > repaired).then_some(()).context("none")
    })?;
    Ok(format!("byte {byte} of batch {} flipped, and was repaired for a reader", batch.base_offset))
}

/// Each replica is hit in another of its latest batches.
pub fn flip_each_and_kill_all(stage: &mut Stage, victim: i32, seed: u64) -> Result<String> {
    let partition = led_by(stage, victim)?;
    let end = stage.cluster.client().offset_at(TOPIC, partition, LATEST)?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut places = Vec::new();
    for broker in stage.cluster.brokers() {
        let mut stored = batches_on_disk(broker, TOPIC, partition)?;
        stored.retain(|(.., batch)| batch.base_offset < end - 1);
        let is_free =
            |it: &(_, _, batch::Stored)| places.iter().all(|(_, _, offset)| *offset != it.2.base_offset);
        let latest = Vec::from_iter(stored.into_iter().rev().filter(is_free).take(20));
        let (path, position, batch) = rng.choice(latest).context("too few batches")?;
        places.push((path, position + rng.u64(..batch.bytes.len() as u64), batch.base_offset));
    }
    stage.cluster.kill_together(&Vec::from_iter(0..BROKERS))?;
    places.iter().try_for_each(|(path, position, _)| flip_at(path, *position, 1))?;
    stage.cluster.start()?;
    for broker in stage.cluster.brokers() {
        // Damage below the recovery point waits for the background check.
        wait::until("the repairs", || {
            (counted(broker, "repaired_total")? > 0.0).then_some(()).context("none")
        })?;
    }
    Ok(format!("batches {:?} were hit, and repaired", Vec::from_iter(places.iter().map(|place| place.2))))
}

/// The others have compacted the batch away by the time that the victim finds it damaged.
pub fn flip_compacted(stage: &mut Stage, victim: i32) -> Result<String> {
    let client = stage.cluster.client();
    let topic = eagerly_compacted(NewTopic::new(COMPACTED, 1)).config("min.compaction.lag.ms", "3600000");
    client.create(topic)?;
    for value in ["old", "new"] {
        client.append(COMPACTED, 0, entry("key", Some(value)))?;
    }
    let (path, position, batch) = wait::until("the victim's copy", || {
        batches_on_disk(&stage.cluster[victim], COMPACTED, 0)?.into_iter().next().context("it has none")
    })?;
    stage.cluster[victim].terminate()?;
    flip_at(&path, position + batch.bytes.len() as u64 - 2, 1)?;
    stage.cluster.client().set_config(COMPACTED, "min.compaction.lag.ms", None)?;
    wait::until("the others to compact", || {
        stage.cluster.client().append(COMPACTED, 0, entry("tick", Some("")))?;
        for broker in stage.cluster.brokers().iter().filter(|broker| broker.id != victim) {
            ensure!(
                batches_on_disk(broker, COMPACTED, 0)?.first().is_some_and(|it| it.2.count == 0),
                "not yet"
            );
        }
        Ok(())
    })?;
    stage.cluster.start()?;
    wait_for_refill(stage, victim, 0.0)?;
    client.wait_for(COMPACTED, "the victim to be in sync", Partition::is_whole)?;
    ensure!(crate::compaction::shown(&client, COMPACTED)? == ["key=new"], "the compacted topic is wrong");
    client.delete(COMPACTED)?;
    Ok("a batch that nobody else had any more was hit, and the replica refilled".into())
}

pub fn delete_folder(stage: &Stage, writer: &Writer, victim: i32) -> Result<String> {
    let (broker, partition) = (&stage.cluster[victim], led_by(stage, victim)?);
    let (refills, segments) = (counted(broker, "refills_total")?, segments_of(broker, TOPIC, partition)?);
    let folder = segments.first().and_then(|path| path.parent()).context("it has no segment")?;
    // The broker may make a file while the others go.
    wait::until("the folder to go", || Ok(fs::remove_dir_all(folder)?))?;
    wait_for_refill(stage, victim, refills)?;
    writer.wait_for_progress()?;
    Ok(format!("the folder of partition {partition} was deleted, and refilled"))
}

pub fn shorten_segment(stage: &Stage, writer: &Writer, victim: i32, seed: u64) -> Result<String> {
    let (broker, partition) = (&stage.cluster[victim], led_by(stage, victim)?);
    let mut rng = fastrand::Rng::with_seed(seed);
    let segments = segments_of(broker, TOPIC, partition)?;
    let path =
        if rng.bool() { segments.last() } else { rng.choice(&segments) }.context("it has no segment")?;
    let dealt_with = || anyhow::Ok(counted(broker, "repaired_total")? + counted(broker, "refills_total")?);
    let (before, intact) = (dealt_with()?, fs::read(path)?);
    let size = rng.u64(..=intact.len() as u64 / 2);
    File::options().write(true).open(path)?.set_len(size)?;
    wait::until("a repair or a refill", || (dealt_with()? > before).then_some(()).context("none"))?;
    writer.wait_for_progress()?;
    wait::until("the damage to be gone", || {
        let (stored, end) = (
            batches_on_disk(broker, TOPIC, partition)?,
            stage.cluster.client().offset_at(TOPIC, partition, LATEST)?,
        );
        let reached =
            stored.iter().fold(0, |next, it| if it.2.base_offset == next { next + it.2.count } else { next });
        ensure!(
            reached + 1000 >= end && broker.get("/readyz").is_ok(),
            "its log is whole up to {reached} of {end}"
        );
        ensure!(
            stored.last().is_some_and(|it| it.2.base_offset < reached),
            "its log has a hole at {reached}"
        );
        Ok(())
    })?;
    Ok(format!("a segment of partition {partition} was cut from {} to {size} bytes", intact.len()))
}

fn wait_for_refill(stage: &Stage, victim: i32, before: f64) -> Result<()> {
    let broker = &stage.cluster[victim];
    wait::within(Duration::from_secs(60), "the victim to refill", || {
        ensure!(counted(broker, "refills_total")? > before, "it has not begun");
        broker.get("/readyz").map(drop)
    })
}
