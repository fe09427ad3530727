//! [`Cluster`]: members on loopback, each on a runtime of its own so that it can be killed.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tailrace_host::{Disk, Host};
use tailrace_types::{ClusterId, DiskId};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, sleep};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};

use super::faulty_disk::FaultyDisk;
use crate::{Dialer, Endpoint, Member, Options, Quorum, QuorumError, StateMachine, Status};

pub const CLUSTER: ClusterId = ClusterId(7);

pub fn disk(n: u8) -> DiskId {
    DiskId(n.into())
}

pub fn member(n: u8) -> Member {
    Member { disk: disk(n), address: format!("member-{n}") }
}

pub fn host(disk: impl Disk + 'static) -> Host {
    Host { disk: Arc::new(disk), ..tailrace_host::os::host(Handle::current(), Handle::current()) }
}

pub async fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(1)).await;
    }
}

/// The entries, joined. An empty one is answered with `false`, and `poison` is an error.
#[derive(Default)]
pub struct Text {
    pub bytes: Mutex<Vec<u8>>,
    pub restores: Mutex<usize>,
}

impl StateMachine for Text {
    fn apply(&self, entry: &[u8]) -> io::Result<bool> {
        if entry == b"poison" {
            return Err(io::Error::other("the entry is poison"));
        }
        self.bytes.lock().extend_from_slice(entry);
        Ok(!entry.is_empty())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.bytes.lock().clone()
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        *self.bytes.lock() = snapshot.to_vec();
        *self.restores.lock() += 1;
        Ok(())
    }
}

/// Where each address leads. A member that restarts gets a new port.
pub type Names = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

pub struct Connections {
    names: Names,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Connections {
    pub fn new(names: Names) -> Self {
        Self { names, channels: Mutex::default() }
    }
}

impl Dialer for Connections {
    fn channel(&self, member: &Member) -> Channel {
        let (names, address) = (self.names.clone(), member.address.clone());
        let connect = tower::service_fn(move |_| {
            let found = names.lock().get(&address).copied();
            async move {
                let stream = TcpStream::connect(found.ok_or(io::ErrorKind::ConnectionRefused)?).await?;
                stream.set_nodelay(true)?;
                io::Result::Ok(TokioIo::new(stream))
            }
        });
        let dial = || Channel::from_static("http://localhost").connect_with_connector_lazy(connect);
        self.channels.lock().entry(member.address.clone()).or_insert_with(dial).clone()
    }

    fn failed(&self, member: &Member) {
        self.channels.lock().remove(&member.address);
    }
}

pub fn serve(endpoint: &Endpoint) -> SocketAddr {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let address = incoming.local_addr().unwrap();
    tokio::spawn(Server::builder().add_service(endpoint.service()).serve_with_incoming(incoming));
    address
}

pub struct Node {
    pub quorum: Quorum,
    pub text: Arc<Text>,
    runtime: Option<Runtime>,
}

impl Node {
    pub fn status(&self) -> Status {
        self.quorum.status().borrow().clone()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Dropping a runtime waits for its writes, which an async context does not allow.
        let runtime = self.runtime.take();
        std::thread::spawn(move || drop(runtime)).join().unwrap();
    }
}

pub struct Cluster {
    pub nodes: BTreeMap<u8, Node>,
    pub names: Names,
    pub snapshot_every_entries: u64,
    /// All that [`Cluster::write`] has committed.
    pub written: Vec<u8>,
    disks: BTreeMap<u8, FaultyDisk>,
    root: TempDir,
}

impl std::ops::Index<u8> for Cluster {
    type Output = Node;

    fn index(&self, n: u8) -> &Node {
        &self.nodes[&n]
    }
}

impl Cluster {
    pub fn new(snapshot_every_entries: u64) -> Self {
        Self {
            nodes: BTreeMap::new(),
            names: Names::default(),
            snapshot_every_entries,
            written: Vec::new(),
            disks: BTreeMap::new(),
            root: tempfile::tempdir().unwrap(),
        }
    }

    pub async fn bootstrapped(voters: u8, snapshot_every_entries: u64) -> Self {
        let mut cluster = Self::new(snapshot_every_entries);
        cluster.bootstrap(voters).await;
        cluster
    }

    /// Starts members 1 to `voters`, as a broker does at every start.
    pub async fn bootstrap(&mut self, voters: u8) {
        for n in 1..=voters {
            self.start(n).await;
        }
        let started =
            self.nodes.values().map(|node| node.quorum.bootstrap((1..=voters).map(member).collect()));
        futures_util::future::try_join_all(started).await.unwrap();
    }

    pub fn dir(&self, n: u8) -> PathBuf {
        self.root.path().join(n.to_string())
    }

    pub fn disk(&mut self, n: u8) -> FaultyDisk {
        self.disks.entry(n).or_default().clone()
    }

    pub async fn start(&mut self, n: u8) {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut options = Options::new(self.dir(n), disk(n), CLUSTER);
        options.snapshot_every_entries = self.snapshot_every_entries;
        let text = Arc::new(Text::default());
        let (disk, names, machine) = (self.disk(n), self.names.clone(), text.clone());
        let starting = runtime.spawn(async move {
            let dialer = Arc::new(Connections::new(names.clone()));
            let quorum = Quorum::open(host(disk), options, machine, dialer).await.unwrap();
            let endpoint = Endpoint::default();
            endpoint.attach(quorum.clone());
            names.lock().insert(member(n).address, serve(&endpoint));
            quorum
        });
        self.nodes.insert(n, Node { quorum: starting.await.unwrap(), text, runtime: Some(runtime) });
    }

    pub fn kill(&mut self, n: u8) {
        self.names.lock().remove(&member(n).address);
        self.nodes.remove(&n);
    }

    /// The running member that names itself leader in the highest term of all.
    pub async fn leader(&self) -> u8 {
        eventually("a member leads", || {
            let term = self.nodes.values().map(|node| node.status().term).max()?;
            let leads = |(&n, node): (&u8, &Node)| {
                let status = node.status();
                (status.leader == Some(disk(n)) && status.term == term).then_some(n)
            };
            self.nodes.iter().find_map(leads)
        })
        .await
    }

    pub async fn follower(&self) -> u8 {
        let leader = self.leader().await;
        *self.nodes.keys().find(|&&n| n != leader).unwrap()
    }

    pub async fn write(&mut self, entry: impl Into<Vec<u8>>) {
        self.try_write(entry).await.unwrap();
    }

    pub async fn try_write(&mut self, entry: impl Into<Vec<u8>>) -> Result<(), QuorumError> {
        let entry = entry.into();
        assert!(self[self.leader().await].quorum.propose(entry.clone()).await?);
        self.written.extend(entry);
        Ok(())
    }

    pub async fn agree(&self) {
        for (n, node) in &self.nodes {
            let what = format!("member {n} has applied what was written");
            eventually(&what, || (*node.text.bytes.lock() == self.written).then_some(())).await;
        }
    }

    pub async fn caught_up(&self, leader: u8, n: u8) {
        let is_fit = || self[leader].quorum.caught_up().contains(&disk(n)).then_some(());
        eventually("the member has caught up", is_fit).await;
    }
}
