//! One partition of `__tailrace_timers` under one leader epoch: [`Shard`], which runs its engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_metadata::Image;
use tailrace_partition::Replica;
use tailrace_timers::{Engine, Error, Limits};
use tailrace_types::{LeaderEpoch, Timestamp, TopicId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::delivery::{self, Deliverer};
use super::orders::Line;
use super::store::ReplicaStore;
use super::{TimerService, checks};
use crate::cluster::Broker;

/// The engines of one broker share this part of its memory, even if it leads all shards.
const MEMORY_SHARE: u64 = 8;
const COMMIT_WAIT: Duration = Duration::from_secs(3);
/// After a load has failed. Damage may be repaired meanwhile.
const RETRY: Duration = Duration::from_millis(250);
/// How often a log that has grown is looked at for room to free, and one that has not.
const RECLAIM_EVERY: Duration = Duration::from_secs(1);
const IDLE_RECLAIM_EVERY: Duration = Duration::from_secs(10);

pub struct Shard {
    broker: Arc<Broker>,
    pub replica: Arc<Replica>,
    epoch: LeaderEpoch,
    memory_bytes: usize,
    /// Callers take turns in the order in which they came.
    slot: Arc<tokio::sync::Mutex<Slot>>,
    pub line: Line,
    deliverers: Mutex<BTreeMap<TopicId, Arc<Deliverer>>>,
    /// The engine has been loaded, and its schedules have yet to be woken.
    is_fresh: AtomicBool,
    needs_maintenance: Notify,
    is_closed: watch::Sender<bool>,
}

#[derive(Default)]
struct Slot {
    engine: Option<Engine>,
    needs_rebuild: bool,
    /// Of the last load.
    failure: Option<(Instant, String)>,
}

enum Step {
    Worked,
    LacksRoom,
    Idle,
}

impl Shard {
    pub fn open(
        service: &Arc<TimerService>,
        replica: Arc<Replica>,
        epoch: LeaderEpoch,
        shards: usize,
    ) -> Arc<Shard> {
        let broker = service.broker.clone();
        let memory_bytes = (broker.env.memory_bytes / MEMORY_SHARE) as usize / shards;
        let (slot, line, deliverers, is_fresh, needs_maintenance, is_closed) = Default::default();
        let shard = Shard {
            broker,
            replica,
            epoch,
            memory_bytes,
            slot,
            line,
            deliverers,
            is_fresh,
            needs_maintenance,
            is_closed,
        };
        let shard = Arc::new(shard);
        shard.spawn(shard.clone().maintain(service.clone()));
        shard
    }

    pub fn is_of(&self, replica: &Arc<Replica>, epoch: LeaderEpoch) -> bool {
        Arc::ptr_eq(&self.replica, replica) && self.epoch == epoch
    }

    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// Acts on a new image, and returns whether it is still this broker's.
    pub fn review(&self, image: &Image) -> bool {
        for (_, deliverer) in self.deliverers.lock().iter().filter(|(id, _)| image.topic(**id).is_none()) {
            deliverer.wake.notify_one();
        }
        let is_led = self.replica.leader_epoch() == Some(self.epoch);
        if !is_led {
            self.close();
        }
        is_led
    }

    /// The task ends with the shard.
    fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let this = self.clone();
        self.broker.env.spawn(async move {
            tokio::select! {
                biased;
                () = when(&this.is_closed, |is_closed| is_closed.then_some(())) => {}
                () = task => {}
            }
        });
    }

    /// Starts it if need be.
    pub fn deliverer(self: &Arc<Self>, service: &Arc<TimerService>, id: TopicId) -> Arc<Deliverer> {
        let start = || {
            let (this, service, deliverer) = (self.clone(), service.clone(), Arc::new(Deliverer::default()));
            let own = deliverer.clone();
            self.spawn(async move {
                tokio::select! {
                    biased;
                    () = delivery::run(&service, &this, id, &own) => {}
                    never = checks::run(&service, &this, id, &own.wake_checks) => never,
                }
                this.deliverers.lock().remove(&id);
            });
            deliverer
        };
        self.deliverers.lock().entry(id).or_insert_with(start).clone()
    }

    pub fn obstacle(&self, id: TopicId) -> Option<String> {
        self.deliverers.lock().get(&id)?.obstacle.lock().clone()
    }

    /// Whether it takes so many bytes of new records now.
    pub fn admit(&self, bytes: usize) -> Result<(), String> {
        let (broker, name) = (&self.broker, &self.replica.name);
        if broker.brief_metadata().image.partition(self.replica.id).is_some_and(|state| !state.has_min_isr())
        {
            return Err(format!("{name}, which holds the timers, has too few replicas in sync"));
        }
        // The reserve is left for the flights to targets on other disks, and for cleaning.
        match broker.replicas.context.disk.admits_producer(bytes) {
            true => Ok(()),
            false => Err(format!(
                "the disk of broker {}, which leads {name}, is nearly full; enlarge it",
                broker.id
            )),
        }
    }

    /// Runs `work` where it may wait for the disk. What it finds counts only once that is [`Shard::committed`].
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Engine, Timestamp) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let (mut slot, this) = (self.slot.clone().lock_owned().await, self.clone());
        let asked = Instant::now();
        let job = move || {
            let mut engine = slot.engine.take().map_or_else(|| this.load(&mut slot, asked), Ok)?;
            let outcome = work(&mut engine, this.broker.env.now());
            slot.needs_rebuild = matches!(outcome, Err(Error::LostNode(_)));
            slot.engine = Some(engine).filter(|engine| engine.is_sound() && !slot.needs_rebuild);
            if slot.engine.as_ref().is_none_or(Engine::needs_maintenance) {
                this.needs_maintenance.notify_one();
            }
            outcome.map_err(|error| this.explain(&error))
        };
        self.broker.env.host.blocking(job).await
    }

    fn load(&self, slot: &mut Slot, now: Instant) -> Result<Engine, String> {
        if let Some((_, why)) = slot.failure.as_ref().filter(|(at, _)| now < *at + RETRY) {
            return Err(why.clone());
        }
        let (context, random) = (self.broker.replicas.context.clone(), self.broker.env.host.system.random());
        let store =
            Box::new(ReplicaStore::new(context, self.replica.clone(), self.epoch, self.memory_bytes / 8));
        let limits = Limits::within(self.memory_bytes / 8 * 7);
        let engine = Engine::load(store, limits, random as u64, slot.needs_rebuild).map_err(|error| {
            slot.needs_rebuild |= matches!(error, Error::LostNode(_));
            slot.failure.insert((now, self.explain(&error))).1.clone()
        })?;
        self.is_fresh.store(true, Relaxed);
        self.needs_maintenance.notify_one();
        Ok(engine)
    }

    fn explain(&self, error: &impl std::fmt::Display) -> String {
        format!("{}, which holds the timers, cannot be used: {error}", self.replica.name)
    }

    /// Waits until all that has been appended is committed.
    pub async fn committed(&self) -> Result<(), String> {
        let commit = self.replica.commit_of(self.replica.with_log(|log| log.end()), self.epoch);
        match commit.map_err(|error| self.explain(&error))? {
            Some(commit) => match timeout(COMMIT_WAIT, commit).await {
                Ok(outcome) => outcome.map_err(|error| self.explain(&error)),
                Err(_) => Err(self.explain(&"its followers are slow")),
            },
            None => Ok(()),
        }
    }

    async fn maintain(self: Arc<Self>, service: Arc<TimerService>) {
        let mut reclaimed = (Instant::now(), None);
        loop {
            let end = Some(self.replica.with_log(|log| log.end()));
            let reclaims =
                reclaimed.0.elapsed() >= if reclaimed.1 == end { IDLE_RECLAIM_EVERY } else { RECLAIM_EVERY };
            if reclaims {
                reclaimed = (Instant::now(), end);
            }
            match self.step(&service, reclaims).await {
                Ok(Step::Worked) => {}
                Ok(Step::LacksRoom) => sleep(RECLAIM_EVERY).await,
                Ok(Step::Idle) => _ = timeout(RECLAIM_EVERY, self.needs_maintenance.notified()).await,
                Err(why) => {
                    service.warning.log("timers wait", &self.replica.name, &why);
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// It waits for the followers, so that they never fall far behind.
    async fn step(self: &Arc<Self>, service: &Arc<TimerService>, reclaims: bool) -> Result<Step, String> {
        if self.is_fresh.swap(false, Relaxed) {
            // If this fails there is no engine, and the next load asks again.
            let schedules = self.with(|engine, _| Ok(Vec::from_iter(engine.schedules()))).await?;
            for deliverer in schedules.into_iter().map(|id| self.deliverer(service, id)) {
                deliverer.wake.notify_one();
                deliverer.wake_checks.notify_one();
            }
        }
        self.committed().await?;
        let (step, start) = self
            .with(move |engine, now| {
                if reclaims {
                    engine.reclaim(now)?;
                }
                let step = match engine.maintain()? {
                    true => Step::Worked,
                    false if engine.needs_maintenance() => Step::LacksRoom,
                    false => Step::Idle,
                };
                Ok((step, engine.first_needed()))
            })
            .await?;
        let start = start.min(self.replica.backed_up_until());
        if start > self.replica.with_log(|log| log.start()) {
            self.committed().await?;
            self.replica.delete_records(start).map_err(|error| self.explain(&error))?;
        }
        Ok(step)
    }
}
