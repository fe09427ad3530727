//! The machines, the network between them and the passing of time: [`World`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use fastrand::Rng;
use parking_lot::Mutex;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_settings::BrokerSettings;
use tailrace_types::BrokerId;
use tokio::sync::mpsc;
use turmoil::Sim;

use crate::bucket::{SharedStore, Store};
use crate::clients::{self, Observed, Stage};
use crate::machine::{EPOCH, MAX_SKEW_MS, Machine, PEER_PORT, name};
use crate::network::{Cuts, Network};
use crate::rot::Rot;

pub const CLIENTS: &str = "clients";
const OBSERVER: &str = "observer";
pub const TICK: Duration = Duration::from_millis(4);
pub const LATENCY: Duration = Duration::from_millis(12);

/// Shorter waits than the defaults, so that more happens in a simulated second.
const SETTINGS: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "1500"),
    ("replica.lag.time.max.ms", "2500"),
    ("leader.imbalance.check.interval.seconds", "2"),
    ("log.retention.check.interval.ms", "500"),
    ("offsets.topic.num.partitions", "1"),
    ("offsets.commit.timeout.ms", "2000"),
    ("tailrace.disk.stall.timeout.ms", "1500"),
    ("tailrace.disk.reserve.bytes", "20000"),
    ("tailrace.scrub.bytes.per.second", "50000000"),
];

type Action = Box<dyn FnOnce(&mut World)>;

/// What a cluster has to do with object storage.
pub struct Setup {
    /// Since 1970.
    pub began: Duration,
    pub store: SharedStore,
    pub restore: Option<RestoreOrder>,
    pub tiered: Vec<&'static str>,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup { began: EPOCH, store: Store::new(Rng::with_seed(0), 0), restore: None, tiered: Vec::new() }
    }
}

pub struct World {
    pub sim: Sim<'static>,
    pub rng: Rng,
    pub machines: Vec<Machine>,
    /// Where each broker's next start listens for its peers.
    pub peer_ports: Arc<Mutex<Vec<u16>>>,
    pub store: SharedStore,
    /// Another cluster, which shares only the store and the time.
    pub neighbour: Option<Box<World>>,
    pub stage: Arc<Stage>,
    pub observed: Arc<Mutex<Observed>>,
    /// Brokers that may have lost writes, each with the first run that must catch up to end that.
    pub weakened: BTreeMap<usize, u32>,
    /// Damage weakens its broker for as long as it is there.
    pub rot: Option<Rot>,
    /// How many faults give each broker a reason to stop by itself.
    pub may_fail: Vec<u32>,
    /// How many faults keep each broker from being started.
    pub held_down: Vec<u32>,
    clients: mpsc::UnboundedSender<Pin<Box<dyn Future<Output = ()>>>>,
    settings: BrokerSettings,
    cuts: Cuts,
    cut_counts: BTreeMap<(String, String), u32>,
    agenda: BTreeMap<(Duration, u64), Action>,
    scheduled: u64,
}

impl World {
    #[cfg(test)]
    pub fn new(rng: Rng, brokers: usize, settings: &[(&str, &str)]) -> Result<World> {
        World::with(rng, brokers, settings, Setup::default())
    }

    pub fn with(mut rng: Rng, brokers: usize, settings: &[(&str, &str)], setup: Setup) -> Result<World> {
        let Setup { began, store, restore, tiered } = setup;
        let settings =
            SETTINGS.iter().chain(settings).map(|(name, value)| (name.to_string(), value.to_string()));
        let settings = BrokerSettings::from_pairs(settings)?;
        let mut sim = turmoil::Builder::new()
            .rng_seed(rng.u64(..))
            .epoch(SystemTime::UNIX_EPOCH + began)
            .simulation_duration(Duration::MAX)
            .tick_duration(TICK)
            .max_message_latency(LATENCY)
            .tcp_capacity(1024)
            .enable_random_order()
            .build();
        let machines: Vec<_> =
            (0..brokers).map(|id| Machine::new(id, rng.fork(), store.clone(), restore.clone())).collect();
        for machine in &machines {
            let (boot, sockets) = (machine.boot.clone(), machine.sockets.clone());
            sim.host(name(machine.id), move || {
                let (process, sockets) = (boot.lock().take(), sockets.clone());
                async move {
                    sockets.close_kept();
                    if let Some(process) = process {
                        process.await;
                    }
                    // The kernel stays up, and refuses connections.
                    std::future::pending().await
                }
            });
        }
        let cuts = Cuts::default();
        let network = |host: &str| Network {
            host: host.into(),
            cuts: cuts.clone(),
            awake: Default::default(),
            sockets: Default::default(),
        };
        let (history, stopping) = Default::default();
        let stage = Arc::new(Stage {
            network: network(CLIENTS),
            system: crate::machine::client_system(rng.clone()),
            brokers,
            tiered,
            history,
            orders: Mutex::default(),
            rng: Mutex::new(rng.fork()),
            stopping,
        });
        // Within a tick the hosts run one after another, each from its beginning.
        stage.history.lock().timers.clocks.skew_ms = MAX_SKEW_MS + TICK.as_millis() as i64;
        let (clients, mut new_clients) = mpsc::unbounded_channel();
        sim.client(CLIENTS, async move {
            while let Some(client) = new_clients.recv().await {
                tokio::task::spawn_local(client);
            }
            Ok(())
        });
        let observed = Arc::<Mutex<Observed>>::default();
        let peer_ports = Arc::new(Mutex::new(vec![PEER_PORT; brokers]));
        let observers: Vec<_> = (0..brokers)
            .map(|id| clients::observe(network(OBSERVER), id, peer_ports.clone(), observed.clone()))
            .collect();
        sim.client(OBSERVER, async {
            observers.into_iter().for_each(|observer| drop(tokio::task::spawn_local(observer)));
            std::future::pending().await
        });
        let (weakened, rot, cut_counts, agenda, scheduled) = Default::default();
        let (may_fail, held_down) = (vec![0; brokers], vec![0; brokers]);
        Ok(World {
            sim,
            rng,
            machines,
            peer_ports,
            store,
            neighbour: None,
            stage,
            observed,
            weakened,
            rot,
            may_fail,
            held_down,
            clients,
            settings,
            cuts,
            cut_counts,
            agenda,
            scheduled,
        })
    }

    /// Starts a client. Its result appears as time passes.
    pub fn start<T: 'static>(
        &self,
        client: impl AsyncFnOnce(Arc<Stage>) -> T + 'static,
    ) -> Rc<RefCell<Option<T>>> {
        let result = Rc::<RefCell<_>>::default();
        let (stage, slot) = (self.stage.clone(), result.clone());
        self.clients.send(Box::pin(async move { drop(slot.replace(Some(client(stage).await))) })).ok();
        result
    }

    /// Lets a client try until it succeeds. After the limit, its last failure is the error.
    pub fn attempt<T: 'static>(
        &mut self,
        what: &str,
        limit: Duration,
        attempt: impl AsyncFn(&Stage) -> Result<T> + 'static,
    ) -> Result<T> {
        let outcome = Rc::new(RefCell::new(Err(anyhow!("it got no answer"))));
        let last = outcome.clone();
        self.start(async move |stage| {
            // It gives up with its caller.
            while Rc::strong_count(&last) > 1 {
                let outcome = attempt(&stage).await;
                let is_done = outcome.is_ok();
                drop(last.replace(outcome));
                if is_done {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        });
        self.run_until(limit, |_| outcome.borrow().is_ok())?;
        outcome.replace(Err(anyhow!("it was given up"))).with_context(|| format!("{what} failed"))
    }

    pub fn has_bucket(&self) -> bool {
        self.settings.remote.url.is_some()
    }

    /// By a true clock.
    pub fn now_ms(&self) -> i64 {
        self.sim.since_epoch().as_millis() as i64
    }

    pub fn later(&mut self, delay: Duration, action: impl FnOnce(&mut World) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((self.sim.elapsed() + delay, self.scheduled), Box::new(action));
    }

    pub fn is_calm(&self) -> bool {
        self.agenda.is_empty()
    }

    /// Ends now every fault that has a time to end.
    #[cfg(test)]
    pub fn end_faults(&mut self) {
        while let Some((_, action)) = self.agenda.pop_first() {
            action(self);
        }
    }

    /// Lets time pass until `done`, and returns whether that came within the limit.
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&mut World) -> bool) -> Result<bool> {
        let deadline = self.sim.elapsed() + limit;
        while self.sim.elapsed() < deadline {
            if done(self) {
                return Ok(true);
            }
            self.step()?;
        }
        Ok(false)
    }

    fn step(&mut self) -> Result<()> {
        self.sim.step().map_err(|error| anyhow!("{error}"))?;
        if let Some(neighbour) = &mut self.neighbour {
            neighbour.step().context("in the old cluster")?;
        }
        self.store.lock().advance(self.now_ms());
        while let Some(due) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.sim.elapsed()) {
            due.remove()(self);
        }
        for id in 0..self.machines.len() {
            self.supervise(id)?;
        }
        match &self.stage.history.lock().violation {
            Some(violation) => bail!("at {:.3?}: {violation}", self.sim.elapsed()),
            None => Ok(()),
        }
    }

    /// Reaps a process that has ended, and starts one where none runs, as Kubernetes would.
    fn supervise(&mut self, id: usize) -> Result<()> {
        let machine = &mut self.machines[id];
        let Some(process) = &machine.process else {
            if self.held_down[id] == 0 {
                machine.spawn(&self.peer_ports.lock(), &self.settings, &self.cuts, self.rng.fork());
                self.sim.bounce(name(id));
            }
            return Ok(());
        };
        let Some(ending) = process.ending.lock().take() else { return Ok(()) };
        machine.recovers_quorum = matches!(ending, Ok(tailrace_server::Ending::RecoverQuorum));
        if machine.is_foreign
            && ending.as_ref().is_err_and(|it| it.to_string().contains("belongs to cluster"))
        {
            self.stage.history.lock().count("starts that refused another cluster's folder");
        }
        match ending {
            Err(error) if self.may_fail[id] == 0 && !self.lacks_room_to_start(id, &error) => {
                bail!("{} stopped by itself: {error:#}", name(id))
            }
            ending => tracing::info!(
                "{:.3?}: {} has ended: {:?}",
                self.sim.elapsed(),
                name(id),
                ending.map_err(|error| format!("{error:#}"))
            ),
        }
        let downtime = Duration::from_millis(self.rng.u64(10..1500));
        self.kill(id, downtime);
        Ok(())
    }

    /// A broker cannot begin on a full disk, where it has set no room aside yet, or must first copy a damaged
    /// quorum log.
    fn lacks_room_to_start(&self, id: usize, error: &anyhow::Error) -> bool {
        let has_joined = self.observed.lock().image.brokers.contains_key(&BrokerId(id as i32));
        let may_be_blank = !has_joined
            || self.weakened.contains_key(&id)
                && (self.machines[id].old_disk.is_some() || self.machines[id].went_back);
        let why = format!("{error:#}");
        (may_be_blank || why.contains("cannot be cut without a copy"))
            && why.contains(&ErrorKind::StorageFull.to_string())
    }

    /// Ends a broker's process as `kill -9` does.
    pub fn kill(&mut self, id: usize, downtime: Duration) {
        self.machines[id].process = None;
        self.machines[id].boot.lock().take();
        self.machines[id].disk.crash();
        self.machines[id].sockets.keep_open();
        self.sim.bounce(name(id));
        self.held_down[id] += 1;
        self.later(downtime, move |world| world.held_down[id] -= 1);
    }

    /// Delivers late whatever two hosts send each other, as TCP does after a short partition.
    pub fn hold(&mut self, one: &str, other: &str, time: Duration) {
        let (one, other) = (one.to_string(), other.to_string());
        self.sim.hold(&*one, &*other);
        self.later(time, move |world| {
            world.sim.release(one, other);
            // Turmoil keeps one state for a link, so that has ended its cuts too.
            world.cuts.lock().iter().for_each(|(from, to)| world.sim.partition_oneway(&**from, &**to));
        });
    }

    /// Drops every packet from one host to another for a while.
    pub fn cut(&mut self, from: &str, to: &str, time: Duration) {
        let way = (from.to_string(), to.to_string());
        *self.cut_counts.entry(way.clone()).or_default() += 1;
        self.cuts.lock().insert(way.clone());
        self.sim.partition_oneway(from, to);
        self.later(time, move |world| {
            let count = world.cut_counts.entry(way.clone()).or_default();
            *count -= 1;
            if *count == 0 {
                world.cuts.lock().remove(&way);
                world.sim.repair_oneway(way.0, way.1);
            }
        });
    }
}
