//! Clients that take more than a broker can spare.

use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_rig::Acks;

use super::{A, B, C, FOR_GOOD, Scene};
use crate::clients::PLACES;
use crate::crowds;

#[test]
fn a_flooded_leader_takes_a_new_producer_and_a_restarted_follower() -> Result<()> {
    let mut scene = Scene::new(&[A, B, C], &[])?;
    scene.kill(B, Duration::from_secs(3));
    scene.wait_for_isr(&[A, C])?;
    crowds::flood(&mut scene, A, FOR_GOOD);
    scene.pass(Duration::from_millis(200))?;
    assert_eq!(scene.write(A, Acks::All, "second")?, 1);
    scene.wait_for_isr(&[A, B, C])?;
    scene.ends_with(&["first", "second"])
}

#[test]
fn a_stuck_consumer_is_closed_only_once_its_segment_is_deleted() -> Result<()> {
    for (retention_ms, is_closed) in [("-1", false), ("3000", true)] {
        let mut scene = Scene::new(&[A], &[("segment.ms", "1000"), ("retention.ms", retention_ms)])?;
        scene.write(A, Acks::All, "x".repeat(20_000).leak())?;
        let sockets = scene.machines[A].sockets.clone();
        let stuck = scene.start(async |_| crowds::stick(sockets, A, PLACES[0]).await);
        scene.pass(Duration::from_secs(9))?;
        ensure!(stuck.borrow().is_none(), "it was closed early");
        scene.pass(Duration::from_secs(5))?;
        assert_eq!(stuck.take().transpose()?, is_closed.then_some(true));
    }
    Ok(())
}
