//! Real `tailrace serve` processes: [`Cluster`] and [`Broker`].

use std::fs;
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::api::Api;
use crate::s3::{self, S3};
use crate::{Access, Authority, Client, Connection, Identity, Ports, Process, http, tail, wait};

/// Brokers, indexed by id. Dropping it kills them and deletes their data, but keeps their logs.
pub struct Cluster {
    brokers: Vec<Broker>,
    program: PathBuf,
    /// Flags that every broker gets.
    flags: Vec<String>,
    logs: PathBuf,
    data: TempDir,
    /// For [`Cluster::client`].
    pub access: Access,
}

impl Cluster {
    /// Lays a cluster out on loopback without starting it. `settings` are `KEY=VALUE`.
    pub fn plan(program: &Path, logs: &Path, size: usize, settings: &[&str]) -> Result<Cluster> {
        let ports = (0..size).map(|_| Ports::reserve()).collect::<Result<_>>()?;
        Cluster::plan_at(program, logs, ports, settings)
    }

    pub fn plan_at(program: &Path, logs: &Path, ports: Vec<Ports>, settings: &[&str]) -> Result<Cluster> {
        fs::create_dir_all(logs)?;
        let mut flags: Vec<_> = settings.iter().map(|setting| format!("--set={setting}")).collect();
        if ports.iter().any(|ports| ports.namespace.is_some()) {
            flags.push("--insecure-peers".into());
        }
        if ports.len() > 1 {
            let peers: Vec<_> = ports.iter().map(|ports| ports.peer.as_str()).collect();
            flags.push(format!("--peers={}", peers.join(",")));
        }
        let data = TempDir::with_prefix("tailrace-")?;
        let mut cluster = Cluster {
            brokers: Vec::new(),
            program: program.into(),
            flags,
            logs: logs.into(),
            data,
            access: Access::default(),
        };
        for ports in ports {
            cluster.push(ports)?;
        }
        Ok(cluster)
    }

    /// Lays out one more broker, which knows the founders as its peers.
    pub fn add(&mut self) -> Result<&mut Broker> {
        self.push(Ports::reserve()?)
    }

    fn push(&mut self, ports: Ports) -> Result<&mut Broker> {
        let id = self.brokers.len() as i32;
        let log = self.logs.join(format!("broker-{id}.log"));
        fs::write(&log, "")?;
        self.brokers.push(Broker {
            id,
            ports,
            tls_ports: None,
            data_dir: self.data.path().join(id.to_string()),
            flags: self.flags.clone(),
            env: Vec::new(),
            log,
            program: self.program.clone(),
            process: None,
            file_limit: None,
            paused: false,
        });
        Ok(&mut self[id])
    }

    /// Opens each broker's port for RocketMQ's clients at its next start.
    pub fn use_rocketmq(&mut self) {
        self.brokers
            .iter_mut()
            .for_each(|it| it.flags.push(format!("--rocketmq-listen={}", it.ports.rocketmq)));
    }

    /// Opens each broker's port for the HTTP API and the console at its next start.
    pub fn use_api(&mut self) {
        self.brokers.iter_mut().for_each(|it| it.flags.push(format!("--http-listen={}", it.ports.api)));
    }

    /// Gives each broker these flags at its next start.
    pub fn add_flags(&mut self, flags: &[String]) {
        self.brokers.iter_mut().for_each(|it| it.flags.extend_from_slice(flags));
    }

    /// Gives each broker the store's address and keys at its next start.
    pub fn use_s3(&mut self, store: &S3) {
        self.add_flags(&[format!("--set=tailrace.remote.endpoint={}", store.endpoint())]);
        let keys = [("AWS_ACCESS_KEY_ID", s3::ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", s3::SECRET_KEY)];
        self.brokers
            .iter_mut()
            .for_each(|it| it.env.extend(keys.map(|(name, key)| (name.into(), key.into()))));
    }

    /// Starts every broker that is down, and waits until all are ready and know one another.
    pub fn start(&mut self) -> Result<()> {
        self.brokers.iter_mut().filter(|broker| broker.process.is_none()).try_for_each(Broker::spawn)?;
        self.brokers.iter().try_for_each(Broker::wait_ready)?;
        self.client().wait_for_brokers(self.brokers.len())
    }

    /// `kill -9` for all of these, before any can react to another's death.
    pub fn kill_together(&mut self, ids: &[i32]) -> Result<()> {
        self.check_alive()?;
        ids.iter().try_for_each(|&id| self[id].process()?.signal(Signal::KILL))?;
        ids.iter().for_each(|&id| self[id].process = None);
        Ok(())
    }

    /// Waits until every broker's disk has a vote, so that the quorum can spare any one.
    pub fn wait_for_voters(&self) -> Result<()> {
        wait::until("every broker to vote", || {
            self.brokers.iter().try_for_each(|broker| {
                ensure!(broker.metric("tailrace_voter")? == 1.0, "broker {} does not", broker.id);
                Ok(())
            })
        })
    }

    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    pub fn brokers_mut(&mut self) -> &mut [Broker] {
        &mut self.brokers
    }

    pub fn data_dir(&self) -> &Path {
        self.data.path()
    }

    /// A client of the brokers that are running now.
    pub fn client(&self) -> Client {
        self.client_with(self.access.clone())
    }

    pub fn client_with(&self, access: Access) -> Client {
        let running = self.brokers.iter().filter(|broker| broker.process.is_some() && !broker.paused);
        let tls = access.tls.is_some();
        Client::new(running.map(|it| if tls { it.tls_address() } else { &it.ports.kafka })).with(access)
    }

    /// Waits until exactly one broker says that it is the controller. All must be running.
    pub fn controller(&self) -> Result<i32> {
        wait::until("one controller", || {
            let mut claims = Vec::new();
            for broker in &self.brokers {
                claims.extend((broker.metric("tailrace_controller")? == 1.0).then_some(broker.id));
            }
            ensure!(claims.len() == 1, "these claim the office: {claims:?}");
            Ok(claims[0])
        })
    }

    pub fn log_tails(&self) -> String {
        self.brokers.iter().map(|broker| tail(&broker.log) + "\n").collect()
    }

    /// Fails if a broker has ended without being told to.
    pub fn check_alive(&self) -> Result<()> {
        for broker in &self.brokers {
            ensure!(!broker.process.as_ref().is_some_and(Process::has_exited), "broker {} died", broker.id);
        }
        Ok(())
    }
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        &self.brokers[id as usize]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.brokers[id as usize]
    }
}

pub struct Broker {
    /// First, so that the process ends before its ports are given up.
    process: Option<Process>,
    pub id: i32,
    pub ports: Ports,
    tls_ports: Option<Ports>,
    pub data_dir: PathBuf,
    /// Further flags for the next start.
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    pub log: PathBuf,
    /// For the next start.
    pub program: PathBuf,
    /// The soft and hard limit on open files, from the next start.
    pub file_limit: Option<usize>,
    paused: bool,
}

impl Broker {
    pub fn command(&self) -> Command {
        let mut command = self.ports.command(self.file_limit.map_or(&*self.program, |_| Path::new("sh")));
        if let Some(limit) = self.file_limit {
            command.args(["-c", r#"ulimit -n "$0" && exec "$@""#, &limit.to_string()]).arg(&self.program);
        }
        command.args(["serve", "--id", &self.id.to_string(), "--listen", &self.ports.kafka]);
        command.args(["--peer-listen", &self.ports.peer, "--metrics-listen", &self.ports.http]);
        command.arg("--data-dir").arg(&self.data_dir).args(&self.flags).envs(self.env.clone());
        command
    }

    /// Opens a TLS port at the next start.
    pub fn use_tls(&mut self, authority: &Authority) -> Result<()> {
        self.certify("tls", &authority.issue("broker")?, authority)?;
        self.tls_ports = Some(Ports::reserve()?);
        self.flags.push(format!("--tls-listen={}", self.tls_address()));
        self.flags.extend(["cert", "key"].map(|kind| self.file_flag("tls", kind)));
        Ok(())
    }

    /// Demands certificates on the peer port from the next start.
    pub fn use_peer_tls(&mut self, authority: &Authority) -> Result<()> {
        self.flags.extend(["cert", "key", "ca"].map(|kind| self.file_flag("peer", kind)));
        self.certify("peer", &authority.issue("broker")?, authority)
    }

    /// Writes the files of a port, `tls` or `peer`.
    pub fn certify(&self, port: &str, own: &Identity, trusted: &Authority) -> Result<()> {
        let files = [("cert", &own.certificate), ("key", &own.key), ("ca", &trusted.pem())];
        files.into_iter().try_for_each(|(kind, pem)| Ok(fs::write(self.pem_file(port, kind), pem)?))
    }

    /// The kinds are `cert`, `key` and `ca`.
    pub fn pem_file(&self, port: &str, kind: &str) -> String {
        format!("{}-{port}-{kind}.pem", self.data_dir.display())
    }

    pub fn file_flag(&self, port: &str, kind: &str) -> String {
        format!("--{port}-{kind}={}", self.pem_file(port, kind))
    }

    pub fn tls_address(&self) -> &str {
        &self.tls_ports.as_ref().expect("the broker was not given TLS").kafka
    }

    pub fn spawn(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "broker {} already runs", self.id);
        self.process = Some(Process::spawn(&mut self.command(), &self.log)?);
        self.paused = false;
        Ok(())
    }

    pub fn wait_ready(&self) -> Result<()> {
        let process = self.process()?;
        wait::until(&format!("broker {} to be ready", self.id), || match process.has_exited() {
            true => Ok(()),
            false => self.get("/readyz").map(drop),
        })?;
        ensure!(!process.has_exited(), "broker {} exited instead of becoming ready", self.id);
        Ok(())
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().with_context(|| format!("broker {} is not running", self.id))
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        ensure!(!self.process()?.has_exited(), "broker {} had already died", self.id);
        self.process = None;
        Ok(())
    }

    /// Sends SIGTERM, and does not wait.
    pub fn ask_to_stop(&self) -> Result<()> {
        self.process()?.ask_to_stop()
    }

    /// Waits for exit status 0.
    pub fn wait_stopped(&mut self) -> Result<()> {
        let status = self.process.take().context("the broker is not running")?.wait()?;
        ensure!(status.success(), "broker {} stopped with {status}", self.id);
        Ok(())
    }

    /// SIGTERM, which must end in exit status 0.
    pub fn terminate(&mut self) -> Result<()> {
        self.ask_to_stop()?;
        self.wait_stopped()
    }

    /// SIGSTOP: the broker's sockets stay open, and nothing answers.
    pub fn pause(&mut self) -> Result<()> {
        self.paused = true;
        self.process()?.pause()
    }

    pub fn resume(&mut self) -> Result<()> {
        self.paused = false;
        self.process()?.signal(Signal::CONT)
    }

    /// Replaces a stopped broker's disk with a blank one.
    pub fn wipe(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "broker {} still runs", self.id);
        Ok(fs::remove_dir_all(&self.data_dir)?)
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.ports.kafka)
    }

    /// Plain and anonymous.
    pub fn api(&self) -> Api {
        Api::at(&self.ports.api)
    }

    /// A page from the metrics port.
    pub fn get(&self, path: &str) -> Result<String> {
        http::get(&self.ports.http, path)
    }

    /// A series without labels from `/metrics`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let page = self.get("/metrics")?;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("broker {} has no series {name}", self.id))?.parse()?)
    }
}
