//! The commands that need no Kubernetes. They use the default ports, so they share one test.

use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tailrace_tests::{program, wait, workspace};

use super::{Terminal, plan};
use crate::jvm::QUICK_START;

const PORTS: [u16; 10] = [9092, 9093, 9094, 9192, 9193, 9194, 9292, 9293, 9294, 9308];

/// The built broker stands for a release build, and the jars that Maven fetched for Kafka's download.
const PROFILE: &str = r#"
export PATH=$PWD/target/release:$PWD/python/bin:$PATH KAFKA=$PWD/kafka
export PYTHONPATH=$(echo "$PWD"/confluent-kafka/lib/*/site-packages)
unset TAILRACE_BOOTSTRAP TAILRACE_COMMAND_CONFIG
cargo() { [[ $* == "run --release -- "* ]] && tailrace "${@:4}"; }
"#;

#[test]
#[ignore = "needs kcat, Java, Python, OpenSSL and the default ports; run `cargo xtask clients`"]
fn the_commands_work_as_written() -> Result<()> {
    ports_are_free().context("the commands would reach a server that is not the test's; stop it")?;
    for steps in plan::LOCAL {
        terminal()?.follow(steps)?;
        wait::until("the brokers to end", ports_are_free)?;
    }
    Ok(())
}

fn ports_are_free() -> Result<()> {
    for port in PORTS {
        ensure!(TcpStream::connect(("127.0.0.1", port)).is_err(), "port {port} is in use");
    }
    Ok(())
}

fn terminal() -> Result<Terminal> {
    let jars =
        env::var("KAFKA_CLASSPATH").context("KAFKA_CLASSPATH is not set; use `cargo xtask clients`")?;
    let terminal = Terminal::open(&format!("{PROFILE}export JDK_JAVA_OPTIONS='{}'", QUICK_START.join(" ")))?;
    for (name, original) in [
        ("target/release/tailrace", program()?.to_owned()),
        ("kafka/libs", jars.trim_end_matches("/*").into()),
        ("python", workspace().join("target/clients/aiokafka-current")),
        ("confluent-kafka", workspace().join("target/clients/confluent-kafka")),
    ] {
        let link = terminal.folder().join(name);
        fs::create_dir_all(link.parent().context("a link has no folder")?)?;
        symlink(original, link)?;
    }
    Ok(terminal)
}
