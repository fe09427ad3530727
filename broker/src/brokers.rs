//! `tailrace brokers`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use tailrace_client::Connection;
use tailrace_rpc::admin::{
    Brokers, ConfigsOf, Rebalance, Removal, RemovalAction, RemovalState, RemoveBroker,
};

use crate::common::moving::Watcher;
use crate::common::output::{Row, counted};
use crate::common::{Family, Remote, args, configs, confirm, managed};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show each broker (the default)
    List,
    /// Show a broker's settings, with their defaults and where each comes from
    Config {
        /// With none, what has been set for all brokers while they run
        #[arg(value_parser = args::broker())]
        id: Option<i32>,
        #[command(flatten)]
        show: configs::Show,
    },
    /// Change settings of all brokers while they run
    Configure {
        /// With nothing after the =, it returns to what the brokers started with
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = args::pair)]
        configs: Vec<(String, String)>,
        /// Of only this broker
        #[arg(long = "broker", value_name = "ID", value_parser = args::broker())]
        id: Option<i32>,
    },
    /// Even out the brokers' replicas, bytes and leaders, as after adding one
    Rebalance(Pace),
    /// Move a broker's replicas and its vote to the others, and forget it once it has stopped
    Remove(Remove),
}

#[derive(Args)]
#[group(skip)]
pub struct Pace {
    /// How many partitions are copied at a time
    #[arg(long, default_value_t = 32, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_partitions: u16,
}

#[derive(Args)]
pub struct Remove {
    #[arg(value_parser = args::broker())]
    id: i32,
    /// Let it stay after all. Replicas that have moved already stay where they are
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    confirm: confirm::Flags,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    let of = |id: Option<i32>| id.map_or(ConfigsOf::AllBrokers, ConfigsOf::Broker);
    match command.unwrap_or(Command::List) {
        Command::List => remote.output.print(&broker.admin(Brokers {}).await?),
        Command::Config { id, show } => show.print(broker, of(id), &remote.output).await,
        Command::Configure { configs, id } => {
            // Kafka's request takes any id.
            if let (Some(id), Ok(all)) = (id, broker.try_admin(Brokers {}).await?) {
                ensure!(all.iter().any(|it| it.id == id), "there is no broker {id}");
            }
            managed::warn_of_cluster(broker).await?;
            configs::alter(broker, &of(id), &configs, false).await?;
            // The broker may be down.
            let mut now = broker.try_admin(of(id)).await?.unwrap_or_default();
            now.retain(|it| configs.iter().any(|(name, _)| *name == it.name));
            remote.output.print(&now)
        }
        Command::Rebalance(pace) => rebalance(pace, &remote).await,
        Command::Remove(remove) => remove.run(broker, &remote).await,
    }
}

async fn rebalance(pace: Pace, remote: &Remote) -> Result<()> {
    let (mut watcher, mut started) = (Watcher::new(&remote.bootstrap), Vec::new());
    loop {
        let step = watcher.ask(Rebalance { at_once: pace.max_partitions.into() }).await?;
        started.extend(step.started);
        if step.is_done {
            watcher.progress.erase();
            return remote.output.print(&started);
        }
        watcher.report(&format!("started {}", counted(started.len() as u64, "move")), step.obstacle).await?;
    }
}

impl Remove {
    async fn run(self, broker: &mut Connection, remote: &Remote) -> Result<()> {
        let id = self.id;
        let action = if self.cancel { RemovalAction::Cancel } else { RemovalAction::Check };
        let mut removal = broker.admin(RemoveBroker { id, action }).await?;
        if !self.cancel {
            if removal.state == RemovalState::Staying {
                self.confirm.ask(&consequences(id, &removal), "Remove it?")?;
            }
            removal = self.drain(remote).await?;
        }
        if removal.state == RemovalState::Released {
            eprintln!(
                "broker {id} holds nothing now. Stop it, and run this again so that the cluster forgets it"
            );
        }
        remote.output.print(&[Outcome { broker: id, state: removal.state, replicas: removal.replicas }])
    }

    async fn drain(&self, remote: &Remote) -> Result<Removal> {
        let (id, mut watcher) = (self.id, Watcher::new(&remote.bootstrap));
        let action = RemovalAction::Advance { at_once: self.pace.max_partitions.into() };
        loop {
            let removal = watcher.ask(RemoveBroker { id, action }).await?;
            if matches!(removal.state, RemovalState::Released | RemovalState::Removed)
                && removal.obstacle.is_none()
            {
                return Ok(removal);
            }
            let heading = format!("broker {id} holds {}", counted(removal.replicas as u64, "replica"));
            watcher.report(&heading, removal.obstacle).await?;
        }
    }
}

fn consequences(id: i32, removal: &Removal) -> String {
    let (replicas, others) =
        (counted(removal.replicas as u64, "replica"), counted(removal.staying as u64, "other broker"));
    let voters = match removal.staying {
        ..3 => " With fewer than three, only one broker votes, and the cluster needs that one to be up.",
        _ => "",
    };
    format!(
        "Broker {id} hands its {replicas} to the {others}, whose disks must have room, and then leaves.{voters}\n"
    )
}

#[derive(Serialize)]
struct Outcome {
    broker: i32,
    state: RemovalState,
    replicas: usize,
}

impl Row for Outcome {
    const COLUMNS: &[&str] = &["BROKER", "STATE", "REPLICAS"];

    fn cells(&self) -> Vec<String> {
        vec![self.broker.to_string(), format!("{:?}", self.state).to_lowercase(), self.replicas.to_string()]
    }
}
