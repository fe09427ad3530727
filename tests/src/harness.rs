//! Clusters for tests: a test's own ([`TestCluster`]), or one that several share ([`shared`]).

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use tailrace_rig::{Client, Cluster};

/// Lets a test see a session or a retention period end without waiting for long.
const QUICK: &[&str] = &[
    "group.min.session.timeout.ms=500",
    "log.retention.check.interval.ms=200",
    "log.cleaner.backoff.ms=100",
];

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// Such as `target/debug`.
fn profile_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("the test is not in a target folder")?.into())
}

/// The `tailrace` binary, brought up to date once in a run.
pub fn program() -> Result<&'static Path> {
    static PROGRAM: LazyLock<Result<PathBuf>> =
        LazyLock::new(|| env::var_os("TAILRACE_BIN").map_or_else(build, |path| Ok(workspace().join(path))));
    PROGRAM.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn build() -> Result<PathBuf> {
    let dir = profile_dir()?;
    let mut cargo = Command::new(env!("CARGO"));
    // Naming the workspace and a test selects the features that `cargo test --workspace` did, so
    // only the binary is left to build.
    cargo.args(["build", "--workspace", "--bin", "tailrace", "--test", "blackbox"]).current_dir(workspace());
    if let Some(profile) = dir.file_name().filter(|name| *name != "debug") {
        cargo.arg("--profile").arg(profile);
    }
    // Cargo sets these for a test, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output()?;
    ensure!(output.status.success(), "cannot build the broker:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(dir.join("tailrace"))
}

/// Where the running test keeps logs.
pub fn log_dir() -> Result<PathBuf> {
    let test = thread::current().name().unwrap_or("unnamed").replace("::", "-");
    let dir = profile_dir()?.join("test-logs").join(test);
    std::fs::create_dir_all(&dir)?;
    Ok(dir)
}

pub struct TestCluster(Cluster);

impl TestCluster {
    pub fn plan(size: usize, settings: &[&str]) -> Result<TestCluster> {
        Ok(TestCluster(Cluster::plan(program()?, &log_dir()?, size, &[QUICK, settings].concat())?))
    }

    /// For a test that has several. Its logs get a folder of this name.
    pub fn plan_named(name: &str, size: usize, settings: &[&str]) -> Result<TestCluster> {
        Ok(TestCluster(Cluster::plan(program()?, &log_dir()?.join(name), size, &[QUICK, settings].concat())?))
    }

    pub fn running(size: usize, settings: &[&str]) -> Result<TestCluster> {
        let mut cluster = TestCluster::plan(size, settings)?;
        cluster.start()?;
        Ok(cluster)
    }
}

impl Deref for TestCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for TestCluster {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        review(&self.0);
    }
}

/// Clients ride out a crashed broker, so a test could pass without noticing one.
fn review(cluster: &Cluster) {
    // The test runner shows this only if the test fails.
    print!("{}", cluster.log_tails());
    if !thread::panicking() {
        cluster.check_alive().expect("no broker may end on its own");
    }
}

/// A client of three brokers that other tests use too. Name topics and groups after the test.
pub struct Shared {
    client: Client,
    cluster: Option<Arc<Cluster>>,
}

pub fn shared() -> Result<Shared> {
    // A static is never dropped, so it holds the cluster only while some test does.
    static CURRENT: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
    if let Ok(bootstrap) = env::var("TEST_BOOTSTRAP") {
        return Ok(Shared { client: Client::new(bootstrap.split(',')), cluster: None });
    }
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = match current.upgrade().filter(|cluster| cluster.check_alive().is_ok()) {
        Some(cluster) => cluster,
        None => {
            let mut cluster = Cluster::plan(program()?, &log_dir()?, 3, QUICK)?;
            cluster.start().inspect_err(|_| print!("{}", cluster.log_tails()))?;
            Arc::new(cluster)
        }
    };
    *current = Arc::downgrade(&cluster);
    Ok(Shared { client: cluster.client(), cluster: Some(cluster) })
}

impl Shared {
    /// Whether `TEST_BOOTSTRAP` named the cluster.
    pub fn is_foreign(&self) -> bool {
        self.cluster.is_none()
    }
}

impl Deref for Shared {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(cluster) = &self.cluster {
            review(cluster);
        }
    }
}
