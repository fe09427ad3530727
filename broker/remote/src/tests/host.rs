//! A host whose clock and randomness a test controls, and which runs all work on the test's thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use parking_lot::Mutex;
use tailrace_host::{BoxFuture, Host, Listener, Network, Stream, System};
use tailrace_memory_disk::MemoryDisk;

pub struct Machine {
    pub now_ms: AtomicI64,
    rng: Mutex<Rng>,
}

impl Machine {
    pub fn new(rng: Rng) -> Arc<Machine> {
        Arc::new(Machine { now_ms: 1_700_000_000_000.into(), rng: rng.into() })
    }

    pub fn host(self: &Arc<Self>) -> Host {
        Host {
            disk: MemoryDisk::new(Rng::with_seed(0)).incarnation(),
            network: self.clone(),
            system: self.clone(),
        }
    }
}

impl System for Machine {
    fn wall_clock_ms(&self) -> i64 {
        self.now_ms.load(Relaxed)
    }

    fn random(&self) -> u128 {
        self.rng.lock().u128(..)
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.spawn_remote(task);
    }

    fn spawn_data(&self, task: BoxFuture<'static, ()>) {
        self.spawn_remote(task);
    }

    fn spawn_remote(&self, task: BoxFuture<'static, ()>) {
        let task = tokio::spawn(task);
        // Whoever awaits a task that has panicked would wait for ever.
        tokio::spawn(async move {
            if task.await.is_err_and(|error| error.is_panic()) {
                std::process::abort();
            }
        });
    }
}

impl Network for Machine {
    fn listen<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }
}
