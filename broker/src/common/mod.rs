//! What the commands share: flags, the way to a cluster, and printing.

pub mod address;
pub mod args;
pub mod bootstrap;
mod command_config;
pub mod configs;
pub mod confirm;
pub mod errors;
pub mod managed;
pub mod moving;
pub mod output;
pub mod peer_tls;
pub mod pem_files;
pub mod progress;

use std::path::Path;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

/// The flags of every command that talks to a cluster.
#[derive(Args)]
#[group(skip)]
pub struct Remote {
    #[command(flatten)]
    pub bootstrap: bootstrap::Flags,
    #[command(flatten)]
    pub output: output::Flags,
}

/// The flags of a command whose subcommands all talk to a cluster, and one of which is the default.
#[derive(Args)]
#[group(skip)]
pub struct Family<C: Subcommand> {
    #[command(flatten)]
    pub remote: Remote,
    #[command(subcommand)]
    pub command: Option<C>,
}

/// Runs a command. It is the only task, so it may block on the terminal or a pipe.
pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Reads the file that a flag names.
pub fn read(path: &Path, flag: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
