//! Disk, network, object storage, clock and randomness behind small traits.
//!
//! Everything that a broker does to the outside world goes through a [`Host`], so the same code
//! runs on a machine ([`os`]) and inside a seeded simulation. Monotonic time is `tokio::time`,
//! which a simulation already controls.

mod bucket;
mod disk;
mod net;
pub mod os;
pub mod sealed;
mod watch;

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;

pub use bucket::{Bucket, BucketCall, BucketError, BucketRole, Buckets};
pub use disk::{Disk, EIO, File, FileRange, Open, SECTOR_BYTES, Space, is_device_error, is_out_of_files};
pub use net::{Listener, Network, Stream, copy_from_file};
use tokio::sync::oneshot;
pub use watch::when;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The wall clock, randomness, and the places where work can run.
pub trait System: Send + Sync {
    /// Milliseconds since 1970.
    fn wall_clock_ms(&self) -> i64;

    /// Random bits, good enough for secrets on a real machine.
    fn random(&self) -> u128;

    /// Runs a job that may wait for the disk, away from the threads that serve sockets.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Runs a task on the thread kept for raft and heartbeats.
    fn spawn_control(&self, task: BoxFuture<'static, ()>);

    /// Runs a task on the threads that serve clients and replication.
    fn spawn_data(&self, task: BoxFuture<'static, ()>);

    /// Runs a task on the threads kept for object storage, which also run its blocking jobs.
    fn spawn_remote(&self, task: BoxFuture<'static, ()>);
}

#[derive(Clone)]
pub struct Host {
    pub disk: Arc<dyn Disk>,
    pub network: Arc<dyn Network>,
    pub system: Arc<dyn System>,
}

impl Host {
    /// Starts `job` at once on a thread that may wait for the disk, and resolves to its result.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.system.spawn_blocking(Box::new(move || drop(done.send(job()))));
        outcome(result)
    }

    /// Starts `task` at once on the threads kept for object storage, and resolves to its result.
    pub fn remote<T, F>(&self, task: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.system.spawn_remote(Box::pin(async move { drop(done.send(task.await)) }));
        outcome(result)
    }
}

async fn outcome<T>(result: oneshot::Receiver<T>) -> T {
    match result.await {
        Ok(value) => value,
        // Work is only dropped when the process is going down.
        Err(_) => std::future::pending().await,
    }
}
