//! `tailrace cluster`: commands about brokers and leaders.

mod elect;
mod finalize;

use anyhow::Result;
use clap::Subcommand;
use elect::Elect;
use tailrace_rpc::admin::{BrokerReport, Brokers};

use crate::common::Family;
use crate::common::output::{Row, joined, or_dash};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show each broker (the default)
    Describe,
    /// Give partitions to their preferred leaders, or with --unclean revive those that have no leader
    Elect(Elect),
    /// Finalize an upgrade, after which the earlier release can no longer run
    Finalize,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::Describe) {
        Command::Describe => remote.output.print(&broker.admin(Brokers {}).await?),
        Command::Elect(elect) => elect::run(&elect, broker, &remote.output).await,
        Command::Finalize => finalize::run(broker, &remote.output).await,
    }
}

impl Row for BrokerReport {
    const COLUMNS: &[&str] =
        &["BROKER", "ADDRESS", "RACK", "STATE", "QUORUM", "LEADERS", "REPLICAS", "OUT-OF-SYNC"];

    fn cells(&self) -> Vec<String> {
        let role = if self.controller { Some("controller") } else { self.voter.then_some("voter") };
        let counts = [self.leaders, self.replicas, self.out_of_sync].map(|count| count.to_string());
        let about = [
            self.id.to_string(),
            self.address.clone(),
            or_dash(self.rack.as_ref()),
            joined([&self.state].into_iter().chain(&self.leaving)),
            or_dash(role),
        ];
        about.into_iter().chain(counts).collect()
    }
}
