//! One seed's run: found a cluster, disturb it, let it recover, check what is left, and restore its backup.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tailrace_rig::messages;

use crate::backup::{Disaster, Past, Plan};
use crate::bucket::Store;
use crate::faults::Kind;
use crate::world::{Setup, World};
use crate::{audit, backup, clients, deletions};

pub const SEEDS: &str = "seeds";

pub const FAULTS_FOR: Duration = Duration::from_secs(25);
/// Turmoil never sends a dropped segment again, so recovery includes timing out hung connections.
const RECOVERY_LIMIT: Duration = Duration::from_secs(40);
/// Shared by three engines, it leaves each the least room for timers that one can have.
const SMALL_MEMORY_BYTES: u64 = 18 << 20;

/// The internal topics are compacted too, and a replica that is away for a moment misses tombstones.
const COMPACTION: &[(&str, &str)] = &[
    ("log.roll.ms", "3000"),
    ("log.cleaner.backoff.ms", "500"),
    ("log.cleaner.delete.retention.ms", "500"),
    ("log.cleaner.min.cleanable.ratio", "0.1"),
    ("transaction.state.log.num.partitions", "1"),
];

#[derive(Debug, PartialEq)]
pub struct Report {
    pub counts: BTreeMap<&'static str, u64>,
    pub trace: u64,
}

/// An error is a broken promise.
pub fn run(seed: u64) -> Result<Report> {
    let kind = [Kind::Plain, Kind::Plain, Kind::Flushed, Kind::PastThePromise][seed as usize % 4];
    let brokers = if seed % 5 >= 3 { 4 } else { 3 };
    let flush = (kind == Kind::Flushed).then_some(("log.flush.interval.messages", "1"));
    tracing::info!("seed {seed}: {brokers} brokers, {kind:?}");
    let is_small = seed % 7 == 1;
    let shards = [("tailrace.timers.topic.num.partitions", if is_small { "3" } else { "1" })];
    let settings =
        [COMPACTION, flush.as_slice(), &shards, &[clients::REGISTRY_SETTING], &messages::SETTINGS].concat();
    let mut rng = Rng::with_seed(seed);
    let plan = (seed % 11 != 5).then(|| Plan::draw(&mut rng, seed.is_multiple_of(3)));
    tracing::info!("its backup: {plan:?}");
    let remote = Vec::from_iter(plan.iter().flat_map(|plan| plan.settings(backup::URL)));
    let all =
        Vec::from_iter(settings.iter().copied().chain(remote.iter().map(|(name, value)| (*name, &**value))));
    let setup = plan.as_ref().map_or_else(Setup::default, |plan| Setup {
        store: Store::new(rng.fork(), plan.mishaps),
        tiered: plan.tiered.clone(),
        ..Setup::default()
    });
    let mut world = World::with(rng, brokers, &all, setup)?;
    if is_small {
        world.machines.iter_mut().for_each(|machine| machine.memory_bytes = SMALL_MEMORY_BYTES);
    }
    let clients = world.start(async move |stage| clients::run(stage, is_small).await);
    let copies = plan.as_ref().map(|plan| {
        let (observed, may_expire) = (world.observed.clone(), plan.sweeps());
        world.start(async move |stage| clients::restore_topics(stage, observed, may_expire).await)
    });
    let disaster = Rc::new(Cell::new(None));
    if world.rng.u8(..3) > 0 {
        let (at, disaster) = (FAULTS_FOR.mul_f64(world.rng.f64().sqrt()), disaster.clone());
        world.later(at, move |world| disaster.set(Some(Disaster::now(world))));
    }

    // Some runs have a fault every moment, and some give the cluster time to heal between them.
    let longest_calm_ms = [1000, 2500, 5000][world.rng.usize(..3)];
    while world.sim.elapsed() < FAULTS_FOR {
        let calm = Duration::from_millis(world.rng.u64(..longest_calm_ms));
        world.run_until(calm, |_| false)?;
        // Faults that outlast a session are the rarer the more there are, or little would ever be written.
        let longest_ms = if world.rng.u64(..7000) < longest_calm_ms { 6000 } else { 800 };
        world.disturb(kind, longest_ms);
    }
    recover(&mut world)?;
    await_repair(&mut world)?;

    world.stage.stopping.store(true, Relaxed);
    let finished = world.run_until(RECOVERY_LIMIT, |_| {
        clients.borrow().is_some() && copies.iter().all(|it| it.borrow().is_some())
    })?;
    ensure!(finished, "the clients could not finish, though the cluster had recovered");
    let mut past = None;
    if let Some(copies) = copies.and_then(|it| it.take()) {
        backup::check_settles(&mut world)?;
        backup::check_copies(past.insert(Past::of(&mut world)?), &copies)?;
    }
    audit::check_replicas_agree(&mut world)?;
    deletions::check(&world)?;
    audit::check_losses_are_reported(&world)?;

    let (stage, store) = (world.stage.clone(), world.store.clone());
    if let Some((plan, past)) = plan.zip(past) {
        backup::restore(world, &plan, &settings, past, disaster.take())?;
    }

    let mut history = stage.history.lock();
    history.counts.extend(&store.lock().counts);
    history.count(SEEDS);
    if !history.excused.is_empty() || history.excused_timers.is_some() || history.excused_messages.is_some() {
        history.count("seeds that lost records past the promise, and reported it");
    }
    Ok(Report { counts: history.counts.clone(), trace: history.trace() })
}

/// Once the faults have ended, every broker must come back in sync and every client must get on.
fn recover(world: &mut World) -> Result<()> {
    world.run_until(RECOVERY_LIMIT, |world| world.is_calm())?;
    let before = world.stage.history.lock().progress.clone();
    let stuck = |world: &World| {
        let behind = world.machines.iter().find(|machine| !world.has_caught_up(machine.id, machine.runs));
        let history = world.stage.history.lock();
        let idle = history
            .progress
            .iter()
            .find(|(client, count)| **count <= before.get(*client).map_or(1, |count| count + 1));
        let missing =
            (history.progress.len() < clients::CLIENT_COUNT).then(|| "a client has never succeeded".into());
        behind
            .map(|machine| format!("broker {} is not in sync", machine.id))
            .or(idle.map(|(client, _)| format!("{client} is stuck")))
            .or(missing)
    };
    world.run_until(RECOVERY_LIMIT, |world| world.is_calm() && stuck(world).is_none())?;
    match stuck(world) {
        Some(why) => anyhow::bail!("the cluster did not recover: {why}"),
        None => Ok(()),
    }
}

fn await_repair(world: &mut World) -> Result<()> {
    let deadline = world.sim.elapsed() + RECOVERY_LIMIT;
    world.forget_healed();
    while world.rot.is_some() {
        ensure!(world.sim.elapsed() < deadline, "a damaged log was not repaired");
        world.run_until(Duration::from_millis(500), |_| false)?;
        world.forget_healed();
    }
    Ok(())
}
