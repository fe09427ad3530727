//! One simulated machine, and the broker process on it: [`Machine`].

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tailrace_host::{BoxFuture, Host};
use tailrace_memory_disk::{Backup, MemoryDisk};
use tailrace_metadata::Endpoint;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_server::{Ending, Http, Options, RocketMq};
use tailrace_settings::BrokerSettings;
use tailrace_types::BrokerId;
use tokio::sync::Notify;

use crate::bucket::{Access, SharedStore, Store};
use crate::deletions::{Deleted, Watched};
use crate::network::{Cuts, Gate, Network, Sockets};

pub const CLIENT_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
pub const HTTP_PORT: u16 = 9380;
pub const ROCKETMQ_PORT: u16 = 8081;
pub const METRICS_PORT: u16 = 9308;
pub const DATA_DIR: &str = "/data";
/// When every run begins, since 1970.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);
/// How far off a broker's clock is without a fault.
pub const MAX_SKEW_MS: i64 = 200;
const MEMORY_BYTES: u64 = 64 << 20;

pub fn name(id: usize) -> String {
    format!("broker-{id}")
}

pub struct Machine {
    pub id: usize,
    pub disk: MemoryDisk,
    store: SharedStore,
    restore: Option<RestoreOrder>,
    /// The disk that a wipe took out, which may be put back.
    pub old_disk: Option<MemoryDisk>,
    pub deleted: Deleted,
    /// An earlier state of the disk, which may be restored.
    pub backup: Option<Backup>,
    pub went_back: bool,
    /// The last process was ordered to start again as the only voter.
    pub recovers_quorum: bool,
    /// The disk is another cluster's.
    pub is_foreign: bool,
    /// Otherwise there is room for some sixty clients of each protocol, which a flood can fill.
    pub has_many_files: bool,
    pub memory_bytes: u64,
    /// What a fault has added to its clock.
    pub clock_jump_ms: Arc<AtomicI64>,
    /// How many processes have been started.
    pub runs: u32,
    pub process: Option<Arc<Process>>,
    /// Shut while the disk is stalled.
    pub disk_moves: Gate,
    pub sockets: Arc<Sockets>,
    /// What turmoil runs on this host at its next boot.
    pub boot: Arc<Mutex<Option<BoxFuture<'static, ()>>>>,
}

#[derive(Default)]
pub struct Process {
    pub awake: Gate,
    pub sigterm: Notify,
    pub ending: Mutex<Option<anyhow::Result<Ending>>>,
}

impl Machine {
    pub fn new(id: usize, rng: Rng, store: SharedStore, restore: Option<RestoreOrder>) -> Machine {
        let (old_disk, deleted, runs, process, disk_moves, sockets, boot) = Default::default();
        let (backup, went_back, recovers_quorum, is_foreign) = Default::default();
        Machine {
            id,
            disk: MemoryDisk::new(rng),
            store,
            restore,
            old_disk,
            deleted,
            backup,
            went_back,
            recovers_quorum,
            is_foreign,
            has_many_files: false,
            memory_bytes: MEMORY_BYTES,
            clock_jump_ms: Arc::default(),
            runs,
            process,
            disk_moves,
            sockets,
            boot,
        }
    }

    /// Each run names a rack of its own, so the metadata shows which run has registered.
    pub fn rack(&self, run: u32) -> String {
        format!("{}-run-{run:04}", name(self.id))
    }

    /// Prepares a process, which starts at the host's next boot.
    pub fn spawn(&mut self, peer_ports: &[u16], settings: &BrokerSettings, cuts: &Cuts, mut rng: Rng) {
        self.runs += 1;
        let process = Arc::new(Process::default());
        // Fewer than the logs need, in some runs.
        let max_open_files = if rng.bool() { 8 } else { 200 };
        let options = Options {
            rack: Some(self.rack(self.runs)),
            recover_quorum: std::mem::take(&mut self.recovers_quorum),
            restore: self.restore.clone(),
            buckets: Arc::new(Access {
                store: self.store.clone(),
                broker: self.id,
                is_restored: self.restore.is_some(),
            }),
            memory_bytes: self.memory_bytes,
            max_open_files,
            file_limit: if self.has_many_files { 4096 } else { max_open_files + max_open_files / 8 + 300 },
            rocketmq: Some(RocketMq {
                listen: format!("0.0.0.0:{ROCKETMQ_PORT}"),
                advertise: None,
                tls: None,
            }),
            http: Some(Http {
                listen: format!("0.0.0.0:{HTTP_PORT}"),
                advertise: Vec::new(),
                is_optional: false,
            }),
            peer_listen: format!("0.0.0.0:{}", peer_ports[self.id]),
            peer_advertise: Some(Endpoint { host: name(self.id), port: peer_ports[self.id] }),
            peers: peer_ports.iter().enumerate().map(|(id, port)| format!("{}:{port}", name(id))).collect(),
            ..options(self.id, peer_ports.len(), settings)
        };
        let (awake, disk_moves) = (process.awake.clone(), self.disk_moves.clone());
        let host = Host {
            disk: Arc::new(Watched(self.disk.incarnation(), self.deleted.clone())),
            network: Arc::new(Network {
                host: name(self.id),
                cuts: cuts.clone(),
                awake: awake.clone(),
                sockets: self.sockets.clone(),
            }),
            system: Arc::new(System {
                skew_ms: rng.i64(-MAX_SKEW_MS..MAX_SKEW_MS),
                jump_ms: self.clock_jump_ms.clone(),
                rng: Mutex::new(rng),
                awake,
                disk_moves,
            }),
        };
        self.process = Some(process.clone());
        *self.boot.lock() = Some(Box::pin(async move {
            let signalled = process.clone();
            let served = tailrace_server::serve(
                host,
                options,
                Box::pin(async move { signalled.sigterm.notified().await }),
            );
            let ending = process.awake.clone().guard(served).await;
            *process.ending.lock() = Some(ending);
        }));
    }
}

pub fn options(id: usize, brokers: usize, settings: &BrokerSettings) -> Options {
    let address = |port| Some(Endpoint { host: name(id), port });
    Options {
        id: BrokerId(id as i32),
        data_dir: DATA_DIR.into(),
        rack: None,
        listen: format!("0.0.0.0:{CLIENT_PORT}"),
        advertise: address(CLIENT_PORT),
        tls: None,
        allow_plaintext: false,
        external: None,
        rocketmq: None,
        http: None,
        peer_listen: format!("0.0.0.0:{PEER_PORT}"),
        peer_advertise: address(PEER_PORT),
        metrics_listen: format!("0.0.0.0:{METRICS_PORT}"),
        peers: (0..brokers).map(|id| format!("{}:{PEER_PORT}", name(id))).collect(),
        peer_tls: None,
        managed: false,
        recover_quorum: false,
        restore: None,
        buckets: Arc::new(Access { store: Store::new(Rng::with_seed(0), 0), broker: id, is_restored: false }),
        settings: settings.clone(),
        memory_bytes: MEMORY_BYTES,
        file_limit: 4096,
        max_open_files: 1000,
    }
}

pub fn wall_clock_ms() -> i64 {
    turmoil::since_epoch().unwrap_or_default().as_millis() as i64
}

/// What a true clock shows this long into the run.
pub fn time_ms(elapsed: Duration) -> i64 {
    (EPOCH + elapsed).as_millis() as i64
}

/// For the clients' machine, whose clock is true and which is never paused.
pub fn client_system(rng: Rng) -> Arc<dyn tailrace_host::System> {
    let (skew_ms, jump_ms, awake, disk_moves) = Default::default();
    Arc::new(System { rng: Mutex::new(rng), skew_ms, jump_ms, awake, disk_moves })
}

struct System {
    rng: Mutex<Rng>,
    skew_ms: i64,
    jump_ms: Arc<AtomicI64>,
    awake: Gate,
    disk_moves: Gate,
}

impl tailrace_host::System for System {
    fn wall_clock_ms(&self) -> i64 {
        wall_clock_ms() + self.skew_ms + self.jump_ms.load(Relaxed)
    }

    fn random(&self) -> u128 {
        self.rng.lock().u128(..)
    }

    /// Mostly quick and now and then slow, so that jobs overtake one another.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        let mut rng = self.rng.lock();
        let longest_ms = if rng.u8(..50) == 0 { 150 } else { 4 };
        let delay = Duration::from_millis(rng.u64(..longest_ms));
        self.spawn_data(Box::pin(self.disk_moves.clone().guard(async move {
            tokio::time::sleep(delay).await;
            job();
        })));
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.spawn_data(task);
    }

    fn spawn_data(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(self.awake.clone().guard(task));
    }

    fn spawn_remote(&self, task: BoxFuture<'static, ()>) {
        self.spawn_data(task);
    }
}
