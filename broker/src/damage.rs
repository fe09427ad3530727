//! `tailrace damage`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde::Serialize;
use tailrace_client::Connection;
use tailrace_rpc::admin::{Damage, DamagedPlace, DropDamage};

use crate::common::output::{self, Row, harmless};
use crate::common::{Family, args, confirm};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show the damaged batches that no copy has mended (the default)
    List,
    /// Give up a partition's damaged batches, so that readers and replicas get past them
    Drop {
        #[arg(value_parser = args::topic)]
        topic: String,
        #[arg(long, value_name = "N", value_parser = args::partition())]
        partition: i32,
        /// In an internal or compact-only topic, go on although the damage may hide how a transaction ended
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        confirm: confirm::Flags,
    },
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    let mut places = list(broker).await?;
    let Some(Command::Drop { topic, partition, force, confirm }) = command else {
        return remote.output.print(&places);
    };
    places.retain(|place| (&place.topic, place.partition, place.is_leader) == (&topic, partition, true));
    ensure!(
        !places.is_empty(),
        "no leader of {topic}-{partition} knows of any damage; check the topic and the partition with `tailrace damage`"
    );
    confirm.ask(&output::table(&places), "Give up the records of these batches?")?;
    let dropped = broker.admin(DropDamage { topic: topic.clone(), partition, force }).await?.into_iter();
    let row = |offsets: std::ops::Range<tailrace_types::Offset>| Dropped {
        topic: topic.clone(),
        partition,
        first_offset: offsets.start.0,
        last_offset: offsets.end.0 - 1,
    };
    remote.output.print(&Vec::from_iter(dropped.map(row)))
}

async fn list(broker: &mut Connection) -> Result<Vec<DamagedPlace>> {
    let report = broker.admin(Damage {}).await?;
    for (broker, why) in &report.silent {
        eprintln!("warning: broker {broker} is left out: {}", harmless(why));
    }
    Ok(report.places)
}

impl Row for DamagedPlace {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "OFFSET", "BROKER", "ROLE"];

    fn cells(&self) -> Vec<String> {
        let role = if self.is_leader { "leader" } else { "follower" };
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            self.offset.to_string(),
            self.broker.to_string(),
            role.into(),
        ]
    }
}

#[derive(Serialize)]
struct Dropped {
    topic: String,
    partition: i32,
    first_offset: i64,
    last_offset: i64,
}

impl Row for Dropped {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "FIRST-OFFSET", "LAST-OFFSET"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            self.first_offset.to_string(),
            self.last_offset.to_string(),
        ]
    }
}
