//! Faults that strike a stopped broker's `quorum/`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_memory_disk::MemoryDisk;

use crate::machine::DATA_DIR;
use crate::world::World;

/// A file's header is too short to be cut behind.
const HEADER_BYTES: usize = 18;

pub fn log_path() -> PathBuf {
    Path::new(DATA_DIR).join("quorum/log")
}

/// The log without the zeros at its end.
pub fn used_bytes(disk: &MemoryDisk) -> Vec<u8> {
    let mut bytes = disk.peek(&log_path()).unwrap_or_default();
    while bytes.ends_with(&[0; 4096]) {
        bytes.truncate(bytes.len() - 4096);
    }
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    bytes
}

/// A broker that has caught up has repaired any earlier flip, so no frame gets two.
pub fn flip_bit(world: &mut World, id: usize, time: Duration) {
    if world.machines[id].process.is_some() && world.has_caught_up(id, world.machines[id].runs) {
        strike(world, id, time, 1);
    }
}

/// Too much to repair, so the disk forgets what it has promised.
pub fn damage_frame(world: &mut World, id: usize, time: Duration) {
    if world.machines[id].process.is_some() && world.has_caught_up(id, world.machines[id].runs) {
        strike(world, id, time, 2);
        world.machines[id].went_back = true;
        world.weaken(id);
    }
}

/// Kills the broker, and flips neighbouring bits: half of the time in the last frame or near it.
pub fn strike(world: &mut World, id: usize, time: Duration, bits: usize) {
    world.kill(id, time);
    let disk = world.machines[id].disk.clone();
    let end = used_bytes(&disk).len().saturating_sub(bits);
    if end > HEADER_BYTES {
        let from = if world.rng.bool() { end.saturating_sub(100).max(HEADER_BYTES) } else { HEADER_BYTES };
        let at = world.rng.usize(from..=end);
        (at..at + bits).for_each(|at| disk.flip_bit(&log_path(), at as u64).expect("the byte is there"));
    }
}

/// Puts an earlier copy of the log in place. No run is long enough for a snapshot.
#[cfg(test)]
pub fn restore(disk: &MemoryDisk, copy: &[u8]) -> std::io::Result<()> {
    use tailrace_host::{Disk, Open};

    let file = disk.open(&log_path(), Open::Existing)?;
    let size = file.size()?;
    file.set_size(0)?;
    file.write_all_at(&mut [std::io::IoSlice::new(copy)], 0)?;
    file.set_size(size.max(copy.len() as u64))?;
    file.sync()
}
