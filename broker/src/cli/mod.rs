//! The command line: a file or a folder for each command. Those that talk to a cluster share `client`
//! and `output`.

mod address;
mod client;
pub mod cluster;
mod confirm;
pub mod consume;
pub mod damage;
pub mod groups;
pub mod lag;
pub mod output;
mod peer_tls;
mod pem_files;
pub mod produce;
pub mod recover;
pub mod serve;
pub mod set_aside;
pub mod topics;
pub mod users;

use std::path::Path;

use anyhow::Context;
use clap::Args;
use clap::builder::RangedI64ValueParser;
use tailrace_rpc::admin::parse_duration;

/// The flags of every command that talks to a cluster.
#[derive(Args)]
#[group(skip)]
struct Remote {
    #[command(flatten)]
    client: client::Flags,
    #[command(flatten)]
    output: output::Flags,
}

/// Reads the file that a flag names.
fn read(path: &Path, flag: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}

/// Parses a topic's name.
fn topic(name: &str) -> Result<String, tailrace_metadata::Refusal> {
    tailrace_metadata::check_topic_name(name).map(|()| name.into())
}

fn partition() -> RangedI64ValueParser<i32> {
    RangedI64ValueParser::new().range(0..=i32::MAX.into())
}

fn offset() -> RangedI64ValueParser<i64> {
    RangedI64ValueParser::new().range(0..)
}

/// Parses a length of time, as the moment that long ago.
fn ago(text: &str) -> Result<i64, String> {
    let length_ms = i64::try_from(parse_duration(text)?.as_millis()).unwrap_or(i64::MAX);
    Ok(now_ms().saturating_sub(length_ms).max(0))
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
