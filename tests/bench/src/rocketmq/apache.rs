//! Real Apache RocketMQ: a name server, and one broker with the gRPC proxy in its JVM.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tailrace_rig::{Process, Sandbox, tail, wait};
use tempfile::TempDir;

use crate::measure::LONG_WAIT;

pub const ENDPOINT: &str = "127.0.0.1:8081";
const NAME_SERVER: &str = "127.0.0.1:9876";
const OPENED: [&str; 4] = ["java.nio", "jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch"];

pub struct RocketMq {
    pub processes: Vec<Process>,
    classpath: String,
    log: PathBuf,
    home: TempDir,
}

impl RocketMq {
    /// Some of its ports listen on every interface, whatever it is told, so it needs the sandbox.
    pub fn start(_: &Sandbox, classpath: &str, heap: &str, logs: &Path) -> Result<RocketMq> {
        let (home, log) = (TempDir::with_prefix("rocketmq-")?, logs.join("rocketmq.log"));
        let [broker, proxy] = ["broker.conf", "proxy.json"].map(|name| home.path().join(name));
        fs::create_dir_all(logs)?;
        fs::write(&log, "")?;
        fs::write(&broker, "brokerName=bench\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\n")?;
        fs::write(&proxy, r#"{"rocketMQClusterName": "DefaultCluster"}"#)?;
        let mut this = RocketMq { processes: Vec::new(), classpath: classpath.into(), log, home };
        this.serve(this.java(heap, "namesrv.NamesrvStartup"), NAME_SERVER)?;
        let mut both = this.java(heap, "proxy.ProxyStartup");
        both.args(["-pm", "local", "-n", NAME_SERVER, "-bc"]).arg(broker).arg("-pc").arg(proxy);
        this.serve(both, ENDPOINT)?;
        Ok(this)
    }

    /// Its heap grows only as far as it needs, unlike under RocketMQ's start scripts.
    fn java(&self, heap: &str, class: &str) -> Command {
        let mut java = Command::new("java");
        java.env("ROCKETMQ_HOME", self.home.path())
            .arg(format!("-Duser.home={}", self.home.path().display()));
        java.args(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")));
        java.args(["-XX:+UseG1GC", &format!("-Xmx{heap}"), "-cp", &self.classpath]);
        java.arg(format!("org.apache.rocketmq.{class}"));
        java
    }

    fn serve(&mut self, mut command: Command, address: &str) -> Result<()> {
        let process = Process::spawn(&mut command, &self.log)?;
        wait::within(LONG_WAIT, "RocketMQ to listen", || {
            if process.has_exited() { Ok(()) } else { Ok(TcpStream::connect(address).map(drop)?) }
        })?;
        ensure!(!process.has_exited(), "RocketMQ has not started\n{}", tail(&self.log));
        self.processes.push(process);
        Ok(())
    }

    /// With a group of the same name.
    pub fn create_topic(&self, name: &str, kind: &str, queues: i32) -> Result<()> {
        let line = format!("updateTopic -t {name} -a +message.type={kind} -r {queues} -w {queues}");
        // The port is open before the name server knows the broker.
        wait::until("RocketMQ to make a topic", || self.administer(&line))?;
        self.administer(&format!("updateSubGroup -g {name}"))
    }

    fn administer(&self, line: &str) -> Result<()> {
        let mut admin = self.java("128M", "tools.command.MQAdminStartup");
        let output = admin.args(line.split(' ')).args(["-c", "DefaultCluster", "-n", NAME_SERVER]).output();
        let output = output.context("cannot run mqadmin")?;
        // Its status is 0 whatever happens.
        let [said, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(said.contains("success"), "mqadmin {line} has failed: {said}{complaint}");
        Ok(())
    }
}
