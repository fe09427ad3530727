//! Faults that people cause: a restored folder, new peer addresses, and another cluster's folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_host::sealed::Format;
use tailrace_memory_disk::{Backup, MemoryDisk};
use tailrace_types::ClusterId;

use crate::machine::DATA_DIR;
use crate::world::World;

const IDENTITY_FORMAT: Format = Format { tag: *b"TRID", version: 1 };
/// For the observer to hear of what a dead broker has helped to commit.
const SETTLE: Duration = Duration::from_millis(100);

fn in_folder(name: &str) -> PathBuf {
    Path::new(DATA_DIR).join(name)
}

impl World {
    /// Gives a broker a disk that holds this, and returns the one that it had.
    pub fn put_in(&mut self, id: usize, backup: &Backup) -> MemoryDisk {
        let disk = MemoryDisk::new(self.rng.fork());
        disk.restore(backup).expect("a new disk has no faults");
        std::mem::replace(&mut self.machines[id].disk, disk)
    }

    /// Keeps a copy of each disk that has none, running or not, unless a flipped bit would come back with it.
    pub fn take_backups(&mut self) {
        for machine in
            self.machines.iter_mut().filter(|it| it.backup.is_none() && !it.is_foreign && self.rot.is_none())
        {
            machine.backup = self.rng.bool().then(|| machine.disk.back_up());
        }
    }
}

/// Puts back the whole folder, or only the quorum's. That is within the promise while every other broker has
/// all that this one has helped to commit. Otherwise it may fork the metadata, which the scenarios cover.
pub fn restore_folder(world: &mut World, id: usize, time: Duration) {
    world.kill(id, time + 3 * SETTLE);
    world.weaken(id);
    world.later(SETTLE, move |world| {
        let version = world.observed.lock().image.version;
        world.later(SETTLE, move |world| {
            let versions = world.observed.lock().versions.clone();
            let is_safe = (0..world.machines.len()).all(|it| it == id || versions.get(&it) >= Some(&version));
            let Some(mut backup) = world.machines[id].backup.take_if(|_| is_safe) else { return };
            let (mut now, identity, quorum) =
                (world.machines[id].disk.back_up(), in_folder("identity"), in_folder("quorum"));
            if backup.get(&identity) == now.get(&identity) && world.rng.u8(..3) == 0 {
                now.retain(|path, _| !path.starts_with(&quorum));
                backup.retain(|path, _| path.starts_with(&quorum));
                backup.append(&mut now);
            }
            world.put_in(id, &backup);
            world.machines[id].went_back = true;
            world.stage.history.lock().count("folders that were restored");
        });
    });
}

/// Restarts this broker, and perhaps others, on other peer ports. Every later start is told of those.
pub fn move_brokers(world: &mut World, id: usize, time: Duration) {
    let brokers = world.machines.len();
    for id in (id..id + world.rng.usize(1..=brokers)).map(|id| id % brokers) {
        world.peer_ports.lock()[id] += 1;
        let downtime = time.mul_f64(world.rng.f64());
        world.kill(id, downtime);
    }
    // A broker that is still starting may know nothing but its `--peers`.
    for id in 0..brokers {
        if !world.has_caught_up(id, world.machines[id].runs) {
            world.kill(id, Duration::ZERO);
        }
    }
}

/// For a while the broker has a folder that differs from its own only in the cluster's id.
pub fn swap_in_foreign_folder(world: &mut World, id: usize, time: Duration) {
    let backup = world.machines[id].disk.back_up();
    if world.observed.lock().image.brokers.len() < world.machines.len() {
        return;
    }
    world.kill(id, Duration::ZERO);
    world.weaken(id);
    let own = world.put_in(id, &backup);
    let (disk, path) = (world.machines[id].disk.clone(), in_folder("identity"));
    let identity =
        IDENTITY_FORMAT.read(&disk, &path).ok().flatten().expect("a registered broker has an identity");
    let identity = String::from_utf8_lossy(&identity);
    let (before, after) = identity.split_once(r#""cluster":""#).expect("and a cluster");
    let other = ClusterId::from_random(world.rng.u128(..)).to_string();
    let foreign = format!(r#"{before}"cluster":"{other}{}"#, &after[other.len()..]);
    IDENTITY_FORMAT.write(&disk, &path, foreign.as_bytes()).expect("a new disk has no faults");
    world.machines[id].is_foreign = true;
    world.excuse(id, time, move |world| {
        world.kill(id, Duration::ZERO);
        world.weaken(id);
        (world.machines[id].disk, world.machines[id].is_foreign) = (own, false);
    });
}
