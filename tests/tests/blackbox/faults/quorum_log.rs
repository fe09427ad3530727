//! Flipped bits in a voter's copy of the quorum's log.

use std::fs;

use anyhow::{Result, ensure};

use super::schedule::Fault;
use super::stage::Stage;
use crate::set_aside::damage_quorum_log;

/// One bit must be repaired. More must be cut, and the disk must then get its metadata from the others.
pub fn flip_bits(stage: &mut Stage, victim: i32, fault: Fault, mask: u8) -> Result<String> {
    let expected =
        if mask.count_ones() == 1 { "repairing a flipped bit" } else { "the metadata log is damaged" };
    let log = stage.cluster[victim].log.clone();
    let told = || fs::read_to_string(&log).map(|text| text.matches(expected).count());
    let (before, in_last_frame) = (told()?, fault.second == 1);
    stage.cluster[victim].kill()?;
    // Worse damage to a last frame can look like a torn write, which is cut without that word.
    let is_last = in_last_frame && mask.count_ones() == 1;
    damage_quorum_log(
        &stage.cluster[victim],
        mask,
        |bytes| if is_last { bytes.len() - 2 } else { bytes.len() / 2 },
    )?;
    stage.cluster.start()?;
    ensure!(told()? > before, "the broker did not say {expected:?}");
    Ok(format!("it said {expected:?} of {}", if is_last { "its last frame" } else { "an earlier frame" }))
}
