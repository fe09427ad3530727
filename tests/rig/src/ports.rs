//! Ports that nothing else will take: [`Ports`].

use std::ffi::OsStr;
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// The blocks end below Kubernetes's node ports, and so below every system's ephemeral ports.
const FIRST_PORT: u32 = 20_000;
const BLOCKS: u32 = 1_660;
const BLOCK_PORTS: u32 = 6;

/// Addresses that stay reserved while their broker is down.
pub struct Ports {
    pub kafka: String,
    pub peer: String,
    pub http: String,
    /// It is open only after [`Cluster::use_rocketmq`](crate::Cluster::use_rocketmq).
    pub rocketmq: String,
    /// It is open only after [`Cluster::use_api`](crate::Cluster::use_api).
    pub api: String,
    /// The network namespace that they are in, unless they are on loopback.
    pub(crate) namespace: Option<String>,
    /// Holding the block's first port locks the rest against other threads and processes.
    _lock: Option<TcpListener>,
}

impl Ports {
    /// On loopback.
    pub fn reserve() -> Result<Ports> {
        // Moving on, instead of reusing a block, keeps one test's stray retries from the next test.
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id().wrapping_mul(257) % BLOCKS;
        (0..BLOCKS)
            .find_map(|_| Ports::claim((start + TAKEN.fetch_add(1, Ordering::Relaxed)) % BLOCKS))
            .context("no loopback ports are free")
    }

    fn claim(block: u32) -> Option<Ports> {
        let address = |index| format!("127.0.0.1:{}", FIRST_PORT + block * BLOCK_PORTS + index);
        let lock = TcpListener::bind(address(0)).ok()?;
        let free = |index| TcpListener::bind(address(index)).ok().map(|_| address(index));
        Some(Ports {
            kafka: free(1)?,
            peer: free(2)?,
            http: free(3)?,
            rocketmq: free(4)?,
            api: free(5)?,
            namespace: None,
            _lock: Some(lock),
        })
    }

    pub(crate) fn of_host(namespace: String, address: &str) -> Ports {
        let [kafka, peer, http, rocketmq, api] =
            [9092, 9093, 9308, 8081, 9380].map(|port| format!("{address}:{port}"));
        Ports { kafka, peer, http, rocketmq, api, namespace: Some(namespace), _lock: None }
    }

    /// Runs a program where it can listen on these ports. The child is the program itself.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(namespace) = &self.namespace else { return Command::new(program) };
        let mut command = Command::new("ip");
        command.args(["netns", "exec", namespace]).arg(program);
        command
    }
}
