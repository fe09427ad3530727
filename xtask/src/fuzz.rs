//! `cargo xtask fuzz`: builds `tests/fuzz` with coverage counters, and runs libFuzzer on its targets.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::scratch;
use crate::shell::{Run, command};

pub const TARGETS: [&str; 10] = [
    "frames",
    "batches",
    "segments",
    "stream",
    "filters",
    "selectors",
    "handles",
    "logins",
    "messages",
    "schemas",
];

/// What cargo-fuzz passes without a sanitizer, all of which stable Rust has.
const INSTRUMENTED: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// Optimizing the other dependencies would take longer than it saves.
const HOT: [&str; 8] =
    ["bytes", "crc-fast", "libfuzzer-sys", "lz4_flex", "miniz_oxide", "regex-automata", "snap", "zstd-sys"];

pub fn run(targets: &[String], minutes: u64, replayed: Option<PathBuf>) -> Result<()> {
    let program = build()?;
    for target in targets {
        let mut fuzzer = command(&program, &["-timeout=30", "-rss_limit_mb=1024", "-print_final_stats=1"]);
        // Otherwise each refused request may capture a backtrace.
        fuzzer.env("FUZZ_TARGET", target).env("RUST_LIB_BACKTRACE", "0");
        if let Some(input) = &replayed {
            fuzzer.arg(std::path::absolute(input)?).env("RUST_BACKTRACE", "1").run()?;
            continue;
        }
        let corpus = scratch(&format!("fuzz/corpus/{target}"))?;
        let findings = scratch("fuzz/findings")?.join(format!("{target}-"));
        let limit = if minutes == 0 { "-runs=0".into() } else { format!("-max_total_time={}", minutes * 60) };
        fuzzer.args([limit, "-max_len=8192".into(), format!("-artifact_prefix={}", findings.display())]);
        // Slow targets would otherwise never get to long inputs.
        fuzzer.arg("-len_control=0");
        fuzzer.arg(&corpus).env("FUZZ_CORPUS", &corpus).run()?;
    }
    Ok(())
}

fn build() -> Result<PathBuf> {
    let version = command(env!("CARGO"), &["--version", "--verbose"]).read()?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: ")).context("Cargo names no host")?;
    let folder = scratch("fuzz")?;
    // With a named target, build scripts and macros go without the counters.
    command(env!("CARGO"), &["build", "--package=tailrace-fuzz", "--features=libfuzzer", "--target", host])
        .args(["--config=profile.dev.opt-level=1", r#"--config=profile.dev.package."*".opt-level=0"#])
        .args(HOT.map(|name| format!("--config=profile.dev.package.{name}.opt-level=1")))
        .arg("--config=profile.dev.package.tailrace-metadata.opt-level=0")
        .env("CARGO_TARGET_DIR", &folder)
        .env("RUSTFLAGS", INSTRUMENTED.join(" "))
        .run()?;
    Ok(fs::canonicalize(folder.join(host).join("debug/tailrace-fuzz"))?)
}
