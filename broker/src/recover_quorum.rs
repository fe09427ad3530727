//! `tailrace recover-quorum`, for a cluster that has lost most of its voters' disks, or whose
//! metadata has forked.

use std::sync::Arc;

use anyhow::anyhow;
use clap::Args;
use tailrace_host::os::OsNetwork;
use tailrace_metadata::Endpoint;
use tailrace_rpc::Peers;
use tailrace_types::BrokerId;

use crate::common::address::reachable;
use crate::common::peer_tls;

#[derive(Args)]
pub struct Flags {
    /// The peer address of every broker
    #[arg(long, required = true, value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = reachable)]
    peers: Vec<Endpoint>,
    /// Where the metadata has forked, keep this broker's history; brokers with another set theirs aside
    #[arg(long, value_name = "BROKER")]
    keep: Option<i32>,
    #[command(flatten)]
    peer_tls: peer_tls::Flags,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let addresses: Vec<_> = flags.peers.iter().map(Endpoint::to_string).collect();
    let peers = Peers::new(Arc::new(OsNetwork), flags.peer_tls.load()?);
    if let Some(keep) = flags.keep {
        let losers = peers.keep_history(&addresses, BrokerId(keep)).await.map_err(|why| anyhow!(why))?;
        let losers: Vec<_> = losers.iter().map(BrokerId::to_string).collect();
        eprintln!(
            "the history of broker {keep} goes on; these set theirs aside and refill: {}",
            losers.join(", ")
        );
        return Ok(());
    }
    let survivor = peers.recover_quorum(&addresses).await.map_err(|why| anyhow!(why))?;
    eprintln!("broker {survivor} restarts as the only voter, and the others then join it");
    Ok(())
}
