//! A broker that cannot start says why, with exit status 2 for a wrong call and 1 for a failure.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use tailrace_tests::*;

/// The message must hold each of `words`.
pub fn assert_refused(command: &mut Command, status: i32, words: &[&str]) -> Result<()> {
    let log = log_dir()?.join("refused.log");
    fs::write(&log, "")?;
    let exit =
        Process::spawn(command, &log)?.wait().with_context(|| format!("{command:?} was not refused"))?;
    let message = fs::read_to_string(log)?;
    assert_eq!(exit.code(), Some(status), "{command:?} said: {message}");
    for word in words {
        assert!(message.contains(word), "{command:?} did not mention {word}: {message}");
    }
    Ok(())
}

#[test]
fn a_wrong_flag_or_setting_is_named() -> Result<()> {
    let cluster = TestCluster::plan(1, &[])?;
    let file = cluster.data_dir().join("server.properties");
    fs::write(&file, "num.partitions=3\nlisteners=SSL://:9093\n")?;
    let config = format!("--config={}", file.display());
    for (flag, words) in [
        ("--no-such-flag", &["--no-such-flag"][..]),
        ("--advertise=nowhere", &["--advertise"]),
        ("--peers=127.0.0.1:port", &["--peers"]),
        ("--peer-cert=alone.pem", &["--peer-key"]),
        ("--set=num.partitions", &["num.partitions"]),
        ("--set=num.partitions=many", &["num.partitions", "many"]),
        ("--set=num.partitons=3", &["num.partitons", "num.partitions"]),
        (&config, &["listeners", "--tls-cert"]),
    ] {
        assert_refused(cluster[0].command().arg(flag), 2, words)?;
    }
    assert!(!cluster[0].data_dir.exists(), "a refused start left a data folder behind");
    Ok(())
}

#[test]
fn one_start_names_every_fault_of_the_file_and_the_flags() -> Result<()> {
    let cluster = TestCluster::plan(1, &[])?;
    let (file, data_dir) = (cluster.data_dir().join("server.properties"), &cluster[0].data_dir);
    fs::write(&file, "num.partitons=3\nauthorizer.class.name=Ours\nprocess.roles=broker\n")?;
    fs::create_dir(data_dir)?;
    fs::write(data_dir.join("meta.properties"), "node.id=1\n")?;
    let mut command = cluster[0].command();
    command.arg("--config").arg(file).args([
        "--set=segment.ms=1",
        "--set=lonely",
        "--external-listen=127.0.0.1:0",
    ]);
    let words = [
        "num.partitions",
        "ACLs",
        "--peers",
        "log.roll.ms",
        "lonely",
        "folder of Kafka's",
        "--external-advertise",
    ];
    assert_refused(&mut command, 2, &[&words[..], &["7 faults"]].concat())
}

#[test]
fn a_file_of_kafkas_starts_a_broker_with_one_warning() -> Result<()> {
    let kraft = "node.id=4\nprocess.roles=broker,controller\ncontroller.quorum.voters=4@localhost:9093\n";
    let zookeeper = "broker.id=4\nzookeeper.connect=localhost:2181\nzookeeper.connection.timeout.ms=18000\n";
    for (own, ignored) in [(kraft, "process.roles"), (zookeeper, "zookeeper.connect")] {
        let (cluster, log) = (TestCluster::plan(1, &[])?, log_dir()?.join("started.log"));
        let Broker { ports, data_dir, .. } = &cluster[0];
        let file = cluster.data_dir().join("server.properties");
        let common = format!(
            "listeners=PLAINTEXT://{}\nlog.dirs={}\nnum.io.threads=8",
            ports.kafka,
            data_dir.display()
        );
        fs::write(&file, format!("{own}{common}"))?;
        fs::write(&log, "")?;
        let mut command = Command::new(program()?);
        command
            .args(["serve", "--peer-listen", &ports.peer, "--metrics-listen", &ports.http, "--config"])
            .arg(file);
        let _broker = Process::spawn(&mut command, &log)?;
        let client = Client::new([&*ports.kafka]);
        client.wait_for_brokers(1)?;
        assert_eq!(client.create(NewTopic::new("t", 1))?[0].leader, 4);
        assert!(data_dir.join("identity").exists());
        let log = fs::read_to_string(log)?;
        let warnings: Vec<_> = log.lines().filter(|line| line.contains("no effect")).collect();
        let is_whole = |line: &str| ["WARN", ignored, "num.io.threads"].iter().all(|it| line.contains(it));
        assert!(matches!(warnings[..], [only] if is_whole(only)), "{log}");
    }
    Ok(())
}

#[test]
fn a_peer_port_beyond_loopback_needs_certificates_or_consent() -> Result<()> {
    let cluster = TestCluster::plan(1, &[])?;
    let broker = &cluster[0];
    let everywhere = broker.ports.peer.replace("127.0.0.1", "0.0.0.0");
    let mut command = Command::new(program()?);
    command.args(["serve", "--listen", &broker.ports.kafka, "--metrics-listen", &broker.ports.http]);
    command.args(["--peer-listen", &everywhere, "--peer-advertise", &broker.ports.peer]);
    assert_refused(command.arg("--data-dir").arg(&broker.data_dir), 2, &["--insecure-peers", "--peer-cert"])
}

#[test]
fn a_data_folder_serves_one_broker_with_one_id() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    client.append("t", 0, Batch::of(["precious"]))?;
    let data_dir = cluster[0].data_dir.clone();
    let intruder = cluster.add()?;
    intruder.data_dir = data_dir.clone();
    intruder.id = 0;
    assert_refused(&mut intruder.command(), 1, &["locked", &data_dir.to_string_lossy()])?;

    intruder.id = 7;
    cluster[0].terminate()?;
    assert_refused(&mut cluster[1].command(), 1, &["--id"])?;

    cluster[0].spawn()?;
    assert_eq!(client.values("t", 0)?, ["precious"]);
    Ok(())
}

#[test]
fn a_port_in_use_is_named() -> Result<()> {
    let cluster = TestCluster::plan(1, &[])?;
    let _taken = std::net::TcpListener::bind(&cluster[0].ports.kafka)?;
    assert_refused(&mut cluster[0].command(), 1, &[&cluster[0].ports.kafka])
}

#[test]
fn a_folder_that_has_lost_its_metadata_is_refused_and_keeps_its_records() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    client.append("t", 0, Batch::of(["precious"]))?;
    cluster[0].terminate()?;
    let (log, kept) = (cluster[0].data_dir.join("quorum/log"), cluster.data_dir().join("kept"));
    fs::rename(&log, &kept)?;
    assert_refused(&mut cluster[0].command(), 1, &["quorum/log", "restore"])?;

    fs::rename(&kept, &log)?;
    cluster[0].spawn()?;
    assert_eq!(client.values("t", 0)?, ["precious"]);
    Ok(())
}
