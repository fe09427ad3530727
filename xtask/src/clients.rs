//! `cargo xtask clients` and `rocketmq`: run the black-box tests that need other people's clients and tools.

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::shell::{Run, command, prefixed, require};
use crate::{cargo, kafka};

pub const MODULES: [&str; 9] = [
    "backups::s3::",
    "tools::",
    "jvm::",
    "clients::",
    "differential::",
    "monitoring::",
    "manual::local::",
    "console::",
    "api::schemathesis::",
];

pub fn run(filters: &[String]) -> Result<()> {
    require(&[
        "chromium",
        "curl",
        "go",
        "java",
        "javac",
        "kcat",
        "make",
        "mvn",
        "node",
        "npm",
        "openssl",
        "prometheus",
        "promtool",
        "python3",
        "timeout",
    ])?;
    command("make", &["--silent", "--directory", "tests/clients", "lint"]).run()?;
    let program = cargo::blackbox_tests()?;
    let listed = command(&program, &["--ignored", "--list", "--format=terse"]).args(filters).read()?;
    ensure!(!listed.is_empty(), "no ignored test has any of {filters:?} in its name");
    if listed.contains("debezium::") {
        require(&["pg_config"]).context("Debezium's test needs PostgreSQL's server")?;
    }
    // One test may run three brokers and several JVMs, so more at once would only starve each other.
    command(&program, &["--ignored", "--test-threads=2"])
        .args(filters)
        .env("KAFKA_CLASSPATH", kafka::classpath()?)
        .run()
}

#[derive(Args)]
pub struct RocketMq {
    /// Its gRPC proxy, which must take both TLS and plain text
    #[arg(long, value_name = "HOST:PORT")]
    endpoint: String,
    /// A command that runs its mqadmin with the arguments given after it
    #[arg(long, value_name = "CMD")]
    admin: String,
    /// A command that runs the program given after it where the proxy can be reached. Leave it out
    /// if it can be from here
    #[arg(long, value_name = "CMD", default_value = "env", hide_default_value = true)]
    exec: String,
}

pub fn compare(rocketmq: &RocketMq) -> Result<()> {
    require(&["go", "java", "javac", "make", "mvn", "node", "npm", "python3"])?;
    // Nothing may be left to fetch where the test runs.
    command("make", &["--silent", "--directory", "tests/clients", "rocketmq-go", "rocketmq-python", "node"])
        .run()?;
    command("mvn", &["--quiet", "--batch-mode", "--file", "tests/jvm/rocketmq"])
        .args(["checkstyle:check", "compile", "dependency:build-classpath"])
        .run()?;
    prefixed(&rocketmq.exec)
        .arg(cargo::blackbox_tests()?)
        .args(["--ignored", "--nocapture", "beside_rocketmq::"])
        .env("TAILRACE_BIN", cargo::program("dev", "tailrace")?)
        .envs([("ROCKETMQ_ENDPOINT", &rocketmq.endpoint), ("ROCKETMQ_ADMIN", &rocketmq.admin)])
        .run()
}
