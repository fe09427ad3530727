//! Clients that take a broker's connections or its disk, and do nothing with them.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::stage::{FILE_LIMIT, Stage, mount_volumes};
use crate::outlast::holdings::{deleted_segments, descriptors, evicted};
use crate::outlast::nuisances::{allow_open_files, during_flood, fill_to_pin, stuck_consumer};

/// More silent connections on each port than the broker may have files.
pub fn flood(stage: &Stage, writer: &Writer, victim: i32) -> Result<String> {
    allow_open_files()?;
    let broker = &stage.cluster[victim];
    let before = evicted(broker, "idle")?;
    let Ports { kafka, rocketmq, peer, http, .. } = &broker.ports;
    let addresses = [kafka, rocketmq, peer, http].map(String::clone);
    let open = during_flood(&addresses, FILE_LIMIT + 76, || {
        writer.wait_for_progress()?;
        stage.view_of(victim)?;
        broker.get("/healthz")?;
        Ok(descriptors(broker)?.len())
    })?;
    let closed = evicted(broker, "idle")? - before;
    ensure!(closed > 0.0 && open < FILE_LIMIT, "it closed {closed} connections, and had {open} descriptors");
    Ok(format!("it closed {closed} idle connections, and had {open} descriptors"))
}

pub fn stuck_consumers(stage: &Stage, victim: i32) -> Result<String> {
    let (broker, client) = (&stage.cluster[victim], stage.cluster.client());
    let before = evicted(broker, "deleted_segment")?;
    let request = fill_to_pin(&client, NewTopic::on("stuck", &[victim]), 3)?;
    let stuck = (0..5).map(|_| stuck_consumer(broker, &request)).collect::<Result<Vec<_>>>()?;
    client.delete("stuck")?;
    wait::until("the stuck consumers to be closed", || {
        let (closed, open) = (evicted(broker, "deleted_segment")? - before, deleted_segments(broker)?);
        ensure!(
            closed >= stuck.len() as f64 && open == 0,
            "{closed} are, and {open} deleted segments are open"
        );
        Ok(format!("it closed {closed} consumers that held a deleted segment"))
    })
}

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn a_disk_that_is_short_of_room_takes_a_deleted_segment_even_from_a_live_reader() -> Result<()> {
    Sandbox::enter()?;
    let mut cluster = TestCluster::plan(1, &[])?;
    let volumes = mount_volumes(&mut cluster, 64 << 20)?;
    cluster.start()?;
    let (broker, client) = (&cluster[0], cluster.client());
    client.create(NewTopic::new("kept", 1))?;
    let mut slow = stuck_consumer(broker, &fill_to_pin(&client, NewTopic::new("doomed", 1), 40)?)?;
    client.delete("doomed")?;
    wait::until("the deletion", || (deleted_segments(broker)? == 1).then_some(()).context("it has a name"))?;
    volumes[0].fill(1 << 20)?;

    // At this pace it would keep the segment for six minutes.
    wait::until("the segment's room to be free", || {
        slow.read_exact(&mut [0; 10_000]).ok();
        sleep(Duration::from_millis(50));
        let free = broker.metric("tailrace_disk_free_bytes")?;
        ensure!(free > 36e6, "{free} bytes are");
        Ok(())
    })?;
    assert!(std::fs::read_to_string(&broker.log)?.contains("while the disk was short of room"));
    wait::until("a write", || client.append("kept", 0, Batch::of(["after"]))).map(drop)
}
