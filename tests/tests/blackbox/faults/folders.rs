//! People's mistakes and moves: a restored folder, new peer addresses, and another cluster's folder.

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::stage::{BROKERS, Stage};
use crate::addresses::{check_refused, cluster_id, plan_another, update_peers};
use crate::restores::{back_up, former_disks, restore};

/// Puts back a copy from before the broker's last start: all of it, or only the quorum's folder.
pub fn restore_folder(stage: &mut Stage, victim: i32, is_cold: bool, part: &str) -> Result<String> {
    let stop = if is_cold { Broker::terminate } else { Broker::kill };
    if is_cold {
        stage.cluster[victim].terminate()?;
    }
    let copy = back_up(&mut stage.cluster, victim)?;
    if !is_cold {
        stage.cluster[victim].kill()?;
    }
    stage.cluster.start()?;
    stage.wait_until_whole()?;
    // The peers hear within moments how far its disk has got, and have by the time that it leads again.
    stage.wait_for_both_roles(victim)?;
    stop(&mut stage.cluster[victim])?;
    restore(&stage.cluster[victim], &copy, part)?;
    let before = former_disks(&stage.cluster[victim]).len();
    stage.cluster.start()?;
    let kept = former_disks(&stage.cluster[victim]);
    ensure!(kept.len() > before, "nobody noticed that the disk had gone back in time");
    Ok(format!("its {} copy of /{part} was noticed, and refilled", if is_cold { "cold" } else { "live" }))
}

/// Restarts this many brokers, from the victim on, with other peer ports.
pub fn move_brokers(stage: &mut Stage, victim: i32, count: i32) -> Result<String> {
    let moved: Vec<_> = (victim..victim + count).map(|id| id % BROKERS).collect();
    stage.cluster.kill_together(&moved)?;
    for &id in &moved {
        let address = &mut stage.cluster[id].ports.peer;
        let (host, port) = address.rsplit_once(':').context("the address has no port")?;
        *address = format!("{host}:{}", 9093 + (port.parse::<u16>()? - 9092) % 100);
    }
    update_peers(&mut stage.cluster);
    stage.cluster.start()?;
    Ok(format!("{moved:?} came back on new peer addresses"))
}

pub fn start_on_foreign_folder(stage: &mut Stage, victim: i32) -> Result<String> {
    let mut other = plan_another(1)?;
    other[0].id = victim;
    other.start()?;
    let (ours, theirs) = (cluster_id(&stage.cluster)?, cluster_id(&other)?);
    other[0].terminate()?;
    stage.cluster[victim].kill()?;
    check_refused(&mut stage.cluster[victim], &other[0].data_dir, &[&ours, &theirs])?;
    stage.cluster.start()?;
    Ok(format!("it refused a folder of cluster {theirs}"))
}
