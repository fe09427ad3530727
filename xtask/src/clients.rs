//! `cargo xtask clients`: runs the black-box tests that need other people's clients and tools.

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, require};
use crate::{cargo, kafka};

pub const MODULES: [&str; 6] =
    ["tools::", "jvm::", "clients::", "differential::", "monitoring::", "manual::local::"];

pub fn run(filters: &[String]) -> Result<()> {
    require(&[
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
