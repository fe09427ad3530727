//! Damage to a broker's logs, until it is repaired: [`Rot`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_host::{Disk, Open};
use tailrace_memory_disk::MemoryDisk;
use tailrace_metadata::internal;
use tailrace_rig::batch::{self, Stored};
use tailrace_types::{BrokerId, PartitionId};

use crate::clients::{BRIEF, SCHEDULE, TARGET};
use crate::machine::DATA_DIR;
use crate::world::World;

/// A broker does not check what it appended within the last second, so a bit flips only after that.
const FRESH: Duration = Duration::from_millis(1100);

#[derive(Default)]
pub struct Rot {
    /// Bits that have yet to flip.
    pending: usize,
    wounds: Vec<Wound>,
}

struct Wound {
    broker: usize,
    id: PartitionId,
    sign: Sign,
}

enum Sign {
    /// A batch as it now reads.
    Flipped(Vec<u8>),
    /// The log has lost records below this offset.
    Lacks(i64),
    /// The same, in a log whose start moves.
    LacksSinceStart(i64),
}

struct Segment {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Segment {
    fn base_offset(&self) -> Option<i64> {
        self.path.file_stem()?.to_str()?.parse().ok()
    }

    /// Those before the first that is damaged, and where each begins.
    fn batches(&self) -> Vec<(usize, Stored)> {
        let (mut batches, mut at) = (Vec::new(), 0);
        while let Some(length) = self.bytes.get(at + batch::LENGTH_AT..).and_then(|rest| rest.first_chunk())
            && let Some(bytes) =
                self.bytes[at..].get(..u32::from_be_bytes(*length) as usize + batch::LENGTH_AT + 4)
            && let Some(stored) = batch::split(bytes.to_vec().into()).ok().and_then(|mut one| one.pop())
        {
            batches.push((at, stored));
            at += bytes.len();
        }
        batches
    }
}

fn dir(id: PartitionId) -> PathBuf {
    Path::new(DATA_DIR).join("logs").join(id.to_string())
}

fn segments(disk: &MemoryDisk, id: PartitionId) -> Vec<Segment> {
    let names = disk.peek_names(&dir(id)).into_iter();
    let paths =
        names.filter(|name| name.starts_with('0') && name.ends_with(".log")).map(|name| dir(id).join(name));
    paths.filter_map(|path| Some(Segment { bytes: disk.peek(&path)?, path })).collect()
}

/// The topics that timers pass through.
const TIMERS: [&str; 3] = [SCHEDULE, TARGET, internal::TIMERS.name];

/// The offsets that each replica has on its disk, if all are in sync.
fn held_by_all(world: &World, id: PartitionId) -> Option<Range<i64>> {
    let state =
        world.observed.lock().image.partition(id).filter(|it| it.isr.len() == it.replicas.len())?.clone();
    state.replicas.iter().try_fold(0..i64::MAX, |common, broker| {
        let segments = segments(&world.machines[broker.0 as usize].disk, id);
        let (_, last) = segments.iter().rev().find_map(|segment| segment.batches().pop())?;
        Some(common.start.max(segments[0].base_offset()?)..common.end.min(last.base_offset + last.count))
    })
}

/// Half of the time it is in the log of the timers' engine.
fn any_timer_record(world: &mut World) -> Option<(PartitionId, i64)> {
    let image = world.observed.lock().image.clone();
    let id = match world.rng.usize(..4) {
        topic @ ..2 => world.rng.choice(Vec::from_iter(image.topic_named(TIMERS[topic])?.partitions()))?.0,
        _ => image.timer_shard_of(image.topic_named(SCHEDULE)?.id)?,
    };
    let held = held_by_all(world, id).filter(|held| !held.is_empty())?;
    Some((id, if world.rng.bool() { held.end - 1 } else { world.rng.i64(held) }))
}

/// A record that another replica has: an acknowledged one of a topic that keeps them all, or one of the timers'.
fn any_record(world: &mut World) -> Option<(PartitionId, i64)> {
    if world.rng.u8(..3) == 0 {
        return any_timer_record(world);
    }
    let (place, offset) = world.stage.history.lock().any_acknowledged(&mut world.rng)?;
    let topic = world.observed.lock().image.topic_named(place.topic).filter(|_| place.topic != BRIEF)?.id;
    Some((PartitionId { topic, index: place.index }, offset))
}

/// The segment that holds the offset, and the batch's place in it.
fn find(disk: &MemoryDisk, id: PartitionId, offset: i64) -> Option<(Segment, usize, Stored)> {
    segments(disk, id).into_iter().find_map(|segment| {
        let holds = |(_, batch): &(usize, Stored)| (0..batch.count).contains(&(offset - batch.base_offset));
        segment.batches().into_iter().find(holds).map(|(at, batch)| (segment, at, batch))
    })
}

impl World {
    fn wound(&mut self, broker: usize, id: PartitionId, sign: Sign) {
        if self.observed.lock().image.topic(id.topic).is_some_and(|topic| TIMERS.contains(&&*topic.name)) {
            self.stage.history.lock().count("damaged logs that timers pass through");
        }
        self.rot.get_or_insert_default().wounds.push(Wound { broker, id, sign });
        self.weakened.entry(broker).or_insert(self.machines[broker].runs);
    }

    /// Half of them are in the header, most of which no checksum covers.
    fn flip_later(&mut self, broker: usize, id: PartitionId, path: PathBuf, at: usize, batch: Stored) {
        let within = if self.rng.bool() {
            self.rng.usize(..batch::ATTRIBUTES_AT)
        } else {
            self.rng.usize(..batch.bytes.len())
        };
        self.rot.get_or_insert_default().pending += 1;
        self.weakened.entry(broker).or_insert(self.machines[broker].runs);
        self.later(FRESH, move |world| {
            world.rot.iter_mut().for_each(|rot| rot.pending -= 1);
            let disk = &world.machines[broker].disk;
            let is_there = disk
                .peek(&path)
                .is_some_and(|bytes| bytes.get(at..).is_some_and(|it| it.starts_with(&batch.bytes)));
            if is_there && disk.flip_bit(&path, (at + within) as u64).is_ok() {
                tracing::info!(
                    "flipped byte {within} of batch {} in {} on broker {broker}",
                    batch.base_offset,
                    path.display()
                );
                let mut damaged = batch.bytes.to_vec();
                damaged[within] ^= 1;
                world.wound(broker, id, Sign::Flipped(damaged));
            }
        });
    }

    /// Whether all damage is repaired, or has gone with its segment or its replica.
    pub fn has_healed(&self, rot: &Rot) -> bool {
        let is_healed = |Wound { broker, id, sign }: &Wound| {
            let image = &self.observed.lock().image;
            if image.partition(*id).is_none_or(|state| !state.replicas.contains(&BrokerId(*broker as i32))) {
                return true;
            }
            let segments = segments(&self.machines[*broker].disk, *id);
            let whole_from = |start| {
                let batches = segments.iter().flat_map(Segment::batches);
                batches
                    .fold(start, |next, (_, it)| if it.base_offset == next { next + it.count } else { next })
            };
            match sign {
                Sign::Flipped(batch) => {
                    !segments.iter().any(|segment| segment.bytes.windows(batch.len()).any(|it| it == batch))
                }
                Sign::Lacks(end) => whole_from(0) >= *end,
                Sign::LacksSinceStart(end) => segments
                    .first()
                    .and_then(Segment::base_offset)
                    .is_some_and(|start| whole_from(start) >= *end),
            }
        };
        rot.pending == 0 && rot.wounds.iter().all(is_healed)
    }
}

/// In any batch of any partition, the compacted and the internal ones too.
pub fn flip_bit(world: &mut World, broker: usize, _: Duration) {
    let image = world.observed.lock().image.clone();
    let held = image
        .partitions()
        .filter(|(_, state)| state.replicas.len() > 1 && state.isr.contains(&BrokerId(broker as i32)));
    let Some(id) = world.rng.choice(Vec::from_iter(held.map(|(id, _)| id))) else { return };
    let Some(segment) = world.rng.choice(segments(&world.machines[broker].disk, id)) else { return };
    if let Some((at, batch)) = world.rng.choice(segment.batches()) {
        world.flip_later(broker, id, segment.path, at, batch);
    }
}

/// The start then meets the damage, mostly past the recovery point.
pub fn flip_bit_and_kill(world: &mut World, broker: usize, time: Duration) {
    flip_bit(world, broker, time);
    world.later(FRESH, move |world| {
        world.kill(broker, time);
        world.weaken(broker);
    });
}

/// No replica is left whole, and every batch has a good copy.
pub fn flip_each_replica_and_kill_all(world: &mut World, _: usize, time: Duration) {
    let Some((id, last)) = any_record(world) else { return };
    let mut hit = BTreeSet::new();
    for broker in 0..world.machines.len() {
        let offset = (last - world.rng.i64(0..60)).max(0);
        if let Some((segment, at, batch)) = find(&world.machines[broker].disk, id, offset)
            && hit.insert(batch.base_offset)
        {
            world.flip_later(broker, id, segment.path, at, batch);
        }
    }
    world.later(FRESH, move |world| {
        for broker in 0..world.machines.len() {
            let downtime = time.mul_f64(world.rng.f64());
            world.kill(broker, downtime);
            world.weaken(broker);
        }
    });
}

pub fn delete_folder(world: &mut World, broker: usize, _: Duration) {
    let disk = world.machines[broker].disk.clone();
    let Some((id, _)) = any_record(world).filter(|(id, offset)| find(&disk, *id, *offset).is_some()) else {
        return;
    };
    let sign = lack(world, id);
    if disk.remove_dir_all(&dir(id)).and_then(|()| disk.sync_dir(&Path::new(DATA_DIR).join("logs"))).is_ok() {
        tracing::info!("deleted {} on broker {broker}", dir(id).display());
        world.wound(broker, id, sign);
    }
}

pub fn shorten_segment(world: &mut World, broker: usize, _: Duration) {
    let disk = world.machines[broker].disk.clone();
    let Some((id, offset)) = any_record(world) else { return };
    let Some((segment, at, batch)) = find(&disk, id, offset) else { return };
    let size = (at + world.rng.usize(..batch.bytes.len())) as u64;
    let sign = lack(world, id);
    if disk.open(&segment.path, Open::Existing).and_then(|file| file.set_size(size)).is_ok() {
        tracing::info!("cut {} to {size} bytes on broker {broker}", segment.path.display());
        world.wound(broker, id, sign);
    }
}

/// What a replica that loses records now must get back.
fn lack(world: &World, id: PartitionId) -> Sign {
    let name =
        world.observed.lock().image.topic(id.topic).map(|topic| topic.name.to_string()).unwrap_or_default();
    if TIMERS.contains(&&*name) {
        return Sign::LacksSinceStart(held_by_all(world, id).map_or(0, |held| held.end));
    }
    let end = world.stage.history.lock().acknowledged_end(&name, id.index);
    // The audit holds what a replica leaves to the bucket to what the bucket serves.
    if world.stage.tiered.contains(&&*name) { Sign::LacksSinceStart(end) } else { Sign::Lacks(end) }
}
