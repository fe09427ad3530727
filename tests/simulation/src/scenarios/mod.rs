//! Scripted runs of whole brokers, each named after the rule or the trap that it tests: [`Scene`].

mod disks;
mod failovers;
mod limits;
mod messages;
mod partitions;
mod real_threads;
mod restores;
mod set_aside;
mod tenants;

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kafka_protocol::protocol::Request;
use tailrace_metadata::Partition;
use tailrace_rig::{Acks, Batch, NewTopic, check, produce_request};
use tailrace_types::BrokerId;

use crate::audit;
use crate::clients::{self, PLACES, PLAIN, Stage};
use crate::machine::{name, wall_clock_ms};
use crate::world::World;

/// The brokers that hold the partition. The three before them vote, so that a fault among the
/// replicas leaves the controller alone.
const A: usize = 3;
const B: usize = 4;
const C: usize = 5;

/// Until [`World::end_faults`].
const FOR_GOOD: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

type Pending<T> = Rc<RefCell<Option<T>>>;

/// Six brokers and one partition.
struct Scene(World);

impl Scene {
    /// The first replica leads, and "first" has been acknowledged at offset 0.
    fn new(replicas: &[usize], configs: &[(&str, &str)]) -> Result<Scene> {
        let settings = [("auto.leader.rebalance.enable", "false")];
        let mut scene = Scene(World::new(Rng::with_seed(0), C + 1, &settings)?);
        scene.machines.iter_mut().for_each(|machine| machine.has_many_files = true);
        scene.wait_for_brokers()?;
        let topic = NewTopic::on(PLAIN, &replicas.iter().map(|id| *id as i32).collect::<Vec<_>>());
        let topic = configs.iter().fold(topic, |topic, (name, value)| topic.config(name, value));
        scene.act(async |stage| clients::create(&stage, [topic]).await)?;
        scene.values()?;
        assert_eq!(scene.write(replicas[0], Acks::All, "first")?, 0);
        Ok(scene)
    }

    fn finish<T>(&mut self, pending: Pending<T>) -> Result<T> {
        self.run_until(PATIENCE, |_| pending.borrow().is_some())?;
        pending.take().context("a client did not finish")
    }

    fn act<T: 'static>(&mut self, client: impl AsyncFnOnce(Arc<Stage>) -> T + 'static) -> Result<T> {
        let pending = self.start(client);
        self.finish(pending)
    }

    fn pass(&mut self, time: Duration) -> Result<()> {
        self.run_until(time, |_| false).map(drop)
    }

    fn call<R: Request + 'static>(&mut self, broker: usize, version: i16, request: R) -> Result<R::Response> {
        self.act(async move |stage| {
            Ok(stage.client(broker).connect().await?.call(version, &request).await?)
        })?
    }

    fn start_write(&self, broker: usize, acks: Acks, value: &'static str) -> Pending<Result<i64>> {
        self.start(async move |stage| {
            let request = produce_request(PLAIN, 0, acks, &Batch::timed([(wall_clock_ms(), value)]));
            let reply = stage.client(broker).connect().await?.call(12, &request).await?;
            let outcome = &reply.responses[0].partition_responses[0];
            check(outcome.error_code).map(|()| outcome.base_offset)
        })
    }

    /// One attempt. Returns the offset.
    fn write(&mut self, broker: usize, acks: Acks, value: &'static str) -> Result<i64> {
        let pending = self.start_write(broker, acks, value);
        self.finish(pending)?
    }

    /// What a consumer reads from the leader.
    fn values(&mut self) -> Result<Vec<String>> {
        Ok(self.act(async |stage| clients::read_whole_log(&stage, PLACES[0]).await)?.1)
    }

    fn partition(&self) -> Option<Arc<Partition>> {
        self.observed.lock().image.topic_named(PLAIN)?.partition(0).cloned()
    }

    fn wait(&mut self, what: &str, holds: impl Fn(&Partition) -> bool) -> Result<Arc<Partition>> {
        let deadline = self.sim.elapsed() + PATIENCE;
        while !self.partition().is_some_and(|state| holds(&state)) {
            ensure!(self.sim.elapsed() < deadline, "gave up waiting for {what}: {:?}", self.partition());
            self.pass(Duration::from_millis(1))?;
        }
        // For every broker to hear of it too.
        self.pass(Duration::from_millis(100))?;
        self.partition().context("the topic is gone")
    }

    fn wait_for_leader(&mut self, broker: usize) -> Result<Arc<Partition>> {
        self.wait(&format!("broker {broker} to lead"), |state| state.leader == Some(id(broker)))
    }

    fn wait_for_isr(&mut self, brokers: &[usize]) -> Result<Arc<Partition>> {
        self.wait(&format!("the ISR {brokers:?}"), |state| {
            state.isr.iter().copied().eq(brokers.iter().copied().map(id))
        })
    }

    fn wait_for_brokers(&mut self) -> Result<()> {
        let is_whole = |world: &mut World| {
            world.machines.iter().all(|machine| world.has_caught_up(machine.id, machine.runs))
        };
        ensure!(self.run_until(PATIENCE, is_whole)?, "the cluster did not recover: {:?}", self.partition());
        Ok(())
    }

    /// Drops the packets between two brokers.
    fn sever(&mut self, one: usize, other: usize) {
        self.cut(&name(one), &name(other), FOR_GOOD);
        self.cut(&name(other), &name(one), FOR_GOOD);
    }

    /// SIGTERM, and no new start.
    fn stop(&mut self, broker: usize) -> Result<()> {
        self.held_down[broker] += 1;
        self.later(FOR_GOOD, move |world| world.held_down[broker] -= 1);
        crate::faults::terminate(self, broker, FOR_GOOD);
        ensure!(
            self.run_until(PATIENCE, |world| world.machines[broker].process.is_none())?,
            "it did not stop"
        );
        Ok(())
    }

    /// Ends the faults, and checks that every replica then holds exactly these values.
    fn ends_with(mut self, values: &[&str]) -> Result<()> {
        self.end_faults();
        self.pass(Duration::from_millis(10))?;
        self.wait_for_brokers()?;
        assert_eq!(self.values()?, values);
        self.stage.history.lock().final_ends.insert(PLACES[0].to_string(), values.len() as i64);
        audit::check_replicas_agree(&mut self)
    }
}

fn id(broker: usize) -> BrokerId {
    BrokerId(broker as i32)
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}
