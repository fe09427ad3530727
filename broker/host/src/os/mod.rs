//! The real machine.

mod buffers;
mod disk;
mod net;
#[allow(unsafe_code)]
mod sys;

use std::sync::Arc;
use std::time::SystemTime;

pub use buffers::Buffers;
pub use disk::OsDisk;
pub use net::OsNetwork;
pub use sys::raise_open_file_limit;
use tokio::runtime::Handle;

use crate::{BoxFuture, Host, System};

/// A host whose clients and replication run on `data`, and whose raft and heartbeats on `control`.
pub fn host(data: Handle, control: Handle) -> Host {
    host_with_remote(data.clone(), control, data)
}

/// Its work on object storage runs on `remote`.
pub fn host_with_remote(data: Handle, control: Handle, remote: Handle) -> Host {
    Host {
        disk: Arc::new(OsDisk),
        network: Arc::new(OsNetwork),
        system: Arc::new(OsSystem { data, control, remote }),
    }
}

struct OsSystem {
    data: Handle,
    control: Handle,
    remote: Handle,
}

impl System for OsSystem {
    fn wall_clock_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn random(&self) -> u128 {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system provides random numbers");
        u128::from_ne_bytes(bytes)
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        // Each runtime has a pool of its own, so the quorum's syncs never queue behind the logs'.
        Handle::try_current().as_ref().unwrap_or(&self.data).spawn_blocking(job);
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.control.spawn(task);
    }

    fn spawn_data(&self, task: BoxFuture<'static, ()>) {
        self.data.spawn(task);
    }

    fn spawn_remote(&self, task: BoxFuture<'static, ()>) {
        self.remote.spawn(task);
    }
}
