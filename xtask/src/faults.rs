//! `cargo xtask faults`: runs the `faults` black-box tests in namespaces of their own.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use clap::Args;

use crate::shell::{Run, Unshare, command};
use crate::{Build, cargo};

const IN_A_ROW: &str = "faults::nothing_acknowledged_is_lost";

#[derive(Args)]
pub struct Options {
    /// How many faults in a row. Left out, each kind comes once
    #[arg(long)]
    count: Option<u64>,
    /// Fixes the order of the faults. Left out, it is random and printed
    #[arg(long)]
    seed: Option<u64>,
    /// Only these kinds, such as Kill,Wipe, and none of the tests of limits and full disks
    #[arg(long, value_name = "KINDS")]
    only: Option<String>,
    #[command(flatten)]
    build: Build,
}

pub fn run(Options { count, seed, only, build }: &Options) -> Result<()> {
    let unshare = Unshare::check()?;
    let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()) % 1_000_000);
    let (broker, program) = (cargo::broker(&build.profile)?, cargo::blackbox_tests()?);
    let tests = |arguments: &[&str]| {
        let mut tests = unshare.command(&program);
        tests.args(["--ignored", "--test-threads=1"]).args(arguments).env("TAILRACE_BIN", &broker);
        tests
    };
    if only.is_none() {
        // These keep to loopback, and need no namespace.
        command(&program, &["--ignored", "--nocapture", "--test-threads=1", "outlast::"])
            .env("TAILRACE_BIN", &broker)
            .run()?;
        tests(&["faults::", "--skip", IN_A_ROW]).run()?;
    }
    tests(&["--nocapture", IN_A_ROW])
        .env("FAULTS_SEED", seed.to_string())
        .envs(count.map(|count| ("FAULTS_COUNT", count.to_string())))
        .envs(only.iter().map(|kinds| ("FAULTS_ONLY", kinds)))
        .run()
}
