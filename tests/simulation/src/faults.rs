//! The faults, and the limit within which the promise holds.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_memory_disk::MemoryDisk;
use tailrace_metadata::voters::voter_count;
use tailrace_rig::scheduled::Jump;
use tailrace_types::BrokerId;

use crate::bucket::Outage;
use crate::clients::SCHEDULE;
use crate::machine::{name, time_ms};
use crate::mistakes;
use crate::world::{CLIENTS, LATENCY, TICK, World};
use crate::{quorum_files, rot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// One broker at a time may lose unsynced writes, until it has caught up.
    Plain,
    /// Every topic has `flush.messages=1`, so any number of brokers may lose power.
    Flushed,
    /// Power is cut to all, though most topics do not flush.
    PastThePromise,
}

#[derive(Clone, Copy, PartialEq)]
enum Cost {
    Nothing,
    UnsyncedWrites,
    Disk,
    OneRecord,
    AllUnsyncedWrites,
}

struct Fault {
    name: &'static str,
    cost: Cost,
    weight: usize,
    inject: fn(&mut World, usize, Duration),
}

const fn fault(
    name: &'static str,
    cost: Cost,
    weight: usize,
    inject: fn(&mut World, usize, Duration),
) -> Fault {
    Fault { name, cost, weight, inject }
}

const FAULTS: &[Fault] = &[
    fault("fault: kill -9", Cost::Nothing, 3, World::kill),
    fault("fault: kill -9 of all", Cost::Nothing, 1, kill_all),
    fault("fault: SIGTERM", Cost::Nothing, 2, terminate),
    fault("fault: pause", Cost::Nothing, 2, pause),
    fault("fault: one-way partition", Cost::Nothing, 3, cut_one_way),
    fault("fault: cut off from the other brokers", Cost::Nothing, 3, cut_from_brokers),
    fault("fault: cut off from everyone", Cost::Nothing, 1, cut_from_everyone),
    fault("fault: packets held back", Cost::Nothing, 2, hold_packets),
    fault("fault: slow link", Cost::Nothing, 2, slow_link),
    fault("fault: connection flood", Cost::Nothing, 1, crate::crowds::flood),
    fault("fault: stuck consumers", Cost::Nothing, 1, crate::crowds::stuck_consumers),
    fault("fault: clock set back", Cost::Nothing, 2, |world, id, time| {
        set_clock(world, id, time, -20_000..0)
    }),
    fault("fault: clock set forward", Cost::Nothing, 1, |world, id, time| {
        set_clock(world, id, time, 1..3000)
    }),
    fault("fault: outage of the bucket", Cost::Nothing, 5, fail_bucket),
    fault("fault: stalled disk", Cost::Nothing, 1, stall_disk),
    fault("fault: full disk", Cost::Nothing, 1, fill_disk),
    fault("fault: flipped bit in the quorum's log", Cost::Nothing, 2, quorum_files::flip_bit),
    fault("fault: power loss", Cost::UnsyncedWrites, 5, cut_power),
    fault("fault: power loss in mid-operation", Cost::UnsyncedWrites, 2, cut_power_midway),
    fault("fault: failed sync", Cost::UnsyncedWrites, 2, fail_sync),
    fault("fault: flipped bit", Cost::OneRecord, 4, rot::flip_bit),
    fault("fault: flipped bit, and kill -9", Cost::OneRecord, 3, rot::flip_bit_and_kill),
    fault(
        "fault: a flipped bit on each replica, and kill -9 of all",
        Cost::OneRecord,
        3,
        rot::flip_each_replica_and_kill_all,
    ),
    fault("fault: deleted folder of a partition", Cost::OneRecord, 3, rot::delete_folder),
    fault("fault: shortened segment", Cost::OneRecord, 3, rot::shorten_segment),
    fault("fault: wiped disk", Cost::Disk, 2, wipe),
    fault("fault: a replaced disk comes back", Cost::Disk, 8, bring_old_disk_back),
    fault("fault: damaged frame in the quorum's log", Cost::Disk, 2, quorum_files::damage_frame),
    fault("fault: restored folder", Cost::Disk, 3, mistakes::restore_folder),
    fault("fault: another cluster's folder", Cost::Disk, 1, mistakes::swap_in_foreign_folder),
    fault("fault: new peer addresses", Cost::Nothing, 1, mistakes::move_brokers),
    fault("fault: power loss to all", Cost::AllUnsyncedWrites, 3, black_out),
];

impl World {
    /// Injects one fault that this kind of run allows now.
    pub fn disturb(&mut self, kind: Kind, longest_ms: u64) {
        let controller = self.observed.lock().controller.filter(|_| self.rng.u8(..4) == 0);
        let id = controller.map_or(self.rng.usize(..self.machines.len()), |id| id.0 as usize);
        self.forget_healed();
        self.take_backups();
        let is_allowed = |fault: &&Fault| match fault.cost {
            Cost::Nothing => true,
            Cost::UnsyncedWrites => kind == Kind::Flushed || self.weakened.keys().all(|other| *other == id),
            Cost::Disk => {
                self.weakened.is_empty() && self.may_fail[id] == 0 && self.observed.lock().voters > 0
            }
            // A power cut to all could take the only good copy.
            Cost::OneRecord => self.weakened.is_empty() && kind != Kind::PastThePromise,
            Cost::AllUnsyncedWrites => kind != Kind::Plain,
        };
        let is_possible = |fault: &&Fault| {
            (!fault.name.ends_with("comes back") || self.machines[id].old_disk.is_some())
                && (!fault.name.ends_with("bucket") || self.has_bucket())
        };
        let choices = FAULTS.iter().filter(is_allowed).filter(is_possible);
        let choices: Vec<_> = choices.flat_map(|fault| std::iter::repeat_n(fault, fault.weight)).collect();
        let fault = choices[self.rng.usize(..choices.len())];

        let time = Duration::from_millis(self.rng.u64(10..longest_ms));
        tracing::info!("{:.3?}: {}, {} for {time:?}", self.sim.elapsed(), fault.name, name(id));
        let mut history = self.stage.history.lock();
        history.count(fault.name);
        if fault.cost == Cost::AllUnsyncedWrites && kind == Kind::PastThePromise {
            history.blackouts.push((self.sim.elapsed(), self.observed.lock().image.clone()));
        }
        drop(history);
        (fault.inject)(self, id, time);
    }

    /// Whether a run of the broker, no earlier than this one, is in sync everywhere, and the quorum
    /// has all its voters.
    pub fn has_caught_up(&self, id: usize, run: u32) -> bool {
        let (observed, broker) = (self.observed.lock(), BrokerId(id as i32));
        let is_new_run = |rack: &str| *rack >= *self.machines[id].rack(run);
        observed
            .image
            .brokers
            .get(&broker)
            .is_some_and(|it| it.is_live() && it.rack.name().is_some_and(is_new_run))
            && observed.voters == voter_count(self.machines.len())
            && observed.image.partitions().all(|(_, state)| {
                state.has_min_isr() && (state.isr.contains(&broker) || !state.replicas.contains(&broker))
            })
    }

    pub fn is_whole(&self) -> bool {
        self.machines.iter().all(|it| it.process.is_some() && self.has_caught_up(it.id, it.runs))
    }

    pub fn forget_healed(&mut self) {
        if self.rot.as_ref().is_some_and(|rot| self.has_healed(rot)) {
            self.rot = None;
            self.stage.history.lock().count("damaged logs that were then repaired, refilled or expired");
        }
        if self.rot.is_some() {
            return;
        }
        let weakened = std::mem::take(&mut self.weakened).into_iter();
        self.weakened =
            weakened.filter(|(id, run)| self.may_fail[*id] > 0 || !self.has_caught_up(*id, *run)).collect();
    }

    pub fn weaken(&mut self, id: usize) {
        self.weakened.insert(id, self.machines[id].runs + 1);
    }

    fn another(&mut self, id: usize) -> usize {
        (id + self.rng.usize(1..self.machines.len())) % self.machines.len()
    }

    /// For this long the broker may stop by itself, and then `after` happens.
    pub fn excuse(&mut self, id: usize, time: Duration, after: impl FnOnce(&mut World) + 'static) {
        self.may_fail[id] += 1;
        self.later(time, move |world| {
            after(world);
            // A failure takes a moment to end the process.
            world.later(Duration::from_secs(1), move |world| world.may_fail[id] -= 1);
        });
    }
}

pub fn kill_all(world: &mut World, _: usize, time: Duration) {
    for id in 0..world.machines.len() {
        let downtime = time.mul_f64(world.rng.f64());
        world.kill(id, downtime);
    }
}

pub fn terminate(world: &mut World, id: usize, _: Duration) {
    world.machines[id].process.iter().for_each(|process| process.sigterm.notify_one());
}

fn pause(world: &mut World, id: usize, time: Duration) {
    if let Some(process) = world.machines[id].process.clone() {
        process.awake.shut();
        world.later(time, move |_| process.awake.open());
    }
}

fn cut_one_way(world: &mut World, id: usize, time: Duration) {
    let other = if world.rng.u8(..5) == 0 { CLIENTS.into() } else { name(world.another(id)) };
    world.cut(&name(id), &other, time);
}

pub fn cut_from_brokers(world: &mut World, id: usize, time: Duration) {
    for other in (0..world.machines.len()).filter(|other| *other != id) {
        world.cut(&name(id), &name(other), time);
        world.cut(&name(other), &name(id), time);
    }
}

pub fn cut_from_everyone(world: &mut World, id: usize, time: Duration) {
    cut_from_brokers(world, id, time);
    world.cut(&name(id), CLIENTS, time);
    world.cut(CLIENTS, &name(id), time);
}

fn hold_packets(world: &mut World, id: usize, time: Duration) {
    let others = (0..world.machines.len()).filter(|other| *other != id).map(name).chain([CLIENTS.into()]);
    for other in others {
        if world.rng.u8(..3) > 0 {
            world.hold(&name(id), &other, time);
        }
    }
}

fn slow_link(world: &mut World, id: usize, time: Duration) {
    let (other, latency) = (name(world.another(id)), Duration::from_millis(world.rng.u64(50..3000)));
    world.sim.set_link_max_message_latency(name(id), other.clone(), latency);
    world.later(time, move |world| world.sim.set_link_max_message_latency(name(id), other, LATENCY));
}

/// It jumps the other way when it is set right again. Half of the time it is the clock that the timers go by.
fn set_clock(world: &mut World, id: usize, time: Duration, by_ms: Range<i64>) {
    let image = world.observed.lock().image.clone();
    let topic = if world.rng.bool() { SCHEDULE } else { tailrace_rig::messages::TOPIC };
    let shard = image.topic_named(topic).and_then(|topic| image.timer_shard_of(topic.id));
    let keeper = shard.and_then(|shard| image.partition(shard)?.leader).filter(|_| world.rng.bool());
    let id = keeper.map_or(id, |it| it.0 as usize);
    let clock = world.machines[id].clock_jump_ms.clone();
    let (by_ms, now, time) = (world.rng.i64(by_ms), world.sim.elapsed(), time + Duration::from_secs(1));
    if clock.compare_exchange(0, by_ms, Relaxed, Relaxed).is_ok() {
        tracing::info!("the clock of broker {id} is off by {by_ms} ms");
        let jump = Jump { from: time_ms(now - TICK.min(now)), until: time_ms(now + time + 2 * TICK), by_ms };
        world.stage.history.lock().timers.clocks.jumps.push(jump);
        world.later(time, move |_| clock.store(0, Relaxed));
    }
}

/// Requests fail or hang, for one broker or for all.
pub fn fail_bucket(world: &mut World, id: usize, time: Duration) {
    let (broker, hangs) = (world.rng.bool().then_some(id), world.rng.bool());
    let until_ms = world.now_ms() + 2 * time.as_millis() as i64;
    world.store.lock().outages.push(Outage { broker, until_ms, hangs });
    // The cluster is not calm until it is over.
    world.later(2 * time, |_| {});
}

pub fn stall_disk(world: &mut World, id: usize, time: Duration) {
    world.machines[id].disk_moves.shut();
    world.later(time, move |world| world.machines[id].disk_moves.open());
}

/// Another program takes all the room, which no reserve can prevent.
fn fill_disk(world: &mut World, id: usize, time: Duration) {
    let disk = world.machines[id].disk.clone();
    disk.set_capacity(disk.used_bytes() + world.rng.u64(..40_000));
    world.later(time, move |_| disk.set_capacity(u64::MAX));
}

/// Nothing tells the others: no connection is closed, and none is refused.
pub fn cut_power(world: &mut World, id: usize, time: Duration) {
    cut_from_everyone(world, id, time);
    world.machines[id].disk.power_cut();
    world.kill(id, time);
    world.weaken(id);
}

fn cut_power_midway(world: &mut World, id: usize, time: Duration) {
    world.machines[id].disk.fail_after(world.rng.u64(..60));
    world.weaken(id);
    world.excuse(id, Duration::from_millis(300), move |world| cut_power(world, id, time));
}

/// Linux takes the pages that it could not write for clean. The broker must stop; if it went on, a
/// later sync would succeed, and the power loss here would show the hole.
pub fn fail_sync(world: &mut World, id: usize, time: Duration) {
    world.machines[id].disk.fail_next_sync();
    world.weaken(id);
    world.excuse(id, time, move |world| cut_power(world, id, Duration::from_millis(100)));
}

pub fn wipe(world: &mut World, id: usize, time: Duration) {
    let blank = MemoryDisk::new(world.rng.fork());
    swap_disk(world, id, time, blank);
}

pub fn bring_old_disk_back(world: &mut World, id: usize, time: Duration) {
    if let Some(old) = world.machines[id].old_disk.take() {
        swap_disk(world, id, time, old);
    }
}

fn swap_disk(world: &mut World, id: usize, time: Duration, disk: MemoryDisk) {
    world.kill(id, time);
    world.weaken(id);
    let machine = &mut world.machines[id];
    machine.old_disk = Some(std::mem::replace(&mut machine.disk, disk));
}

pub fn black_out(world: &mut World, _: usize, time: Duration) {
    for id in 0..world.machines.len() {
        let downtime = time.mul_f64(world.rng.f64());
        cut_power(world, id, downtime);
    }
}
