//! `tailrace lag`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use tailrace_rpc::admin::{GroupReport, show_seconds};
use tailrace_rpc::diagnosis::Backlog;

use crate::common::output::{self, Row, or_dash};
use crate::common::{Remote, errors};
use crate::groups;

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Flags {
    /// With none, all groups
    #[arg(value_name = "GROUP")]
    groups: Vec<String>,
    /// Show it again every two seconds, until interrupted
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(flags: Flags) -> Result<()> {
    let read_lags = async || -> Result<Vec<Lag>> {
        let reports = groups::reports(&mut flags.remote.bootstrap.connect().await?, &flags.groups).await?;
        Ok(reports.iter().flat_map(Lag::by_topic).collect())
    };
    let mut rows = read_lags().await?;
    if !flags.watch {
        return flags.remote.output.print(&rows);
    }
    loop {
        output::write(match (flags.remote.output.is_json(), std::io::stdout().is_terminal()) {
            (true, _) => output::harmless_json(&serde_json::to_string(&rows)?) + "\n",
            (false, true) => CLEAR_SCREEN.to_owned() + &output::table(&rows),
            (false, false) => output::table(&rows) + "\n",
        })?;
        rows = loop {
            tokio::time::sleep(WATCH_EVERY).await;
            match read_lags().await {
                Ok(rows) => break rows,
                Err(error) => eprintln!("warning: {}", output::harmless(&errors::explain(&*error))),
            }
        };
    }
}

#[derive(Serialize)]
struct Lag {
    group: String,
    topic: String,
    members: u32,
    /// The records that the group will never get.
    missed: u64,
    #[serde(flatten)]
    backlog: Backlog,
}

impl Lag {
    fn by_topic(report: &GroupReport) -> impl Iterator<Item = Lag> {
        report.positions.chunk_by(|a, b| a.topic == b.topic).map(|positions| Lag {
            group: report.group.clone(),
            topic: positions[0].topic.clone(),
            members: report.members,
            missed: report.missed_in(&positions[0].topic),
            backlog: Backlog::of(report, positions),
        })
    }
}

impl Row for Lag {
    const COLUMNS: &[&str] =
        &["GROUP", "TOPIC", "MEMBERS", "LAG", "AGE", "IN/S", "OUT/S", "CATCH-UP", "MISSED", "CAUSE"];

    fn cells(&self) -> Vec<String> {
        let it = &self.backlog;
        vec![
            self.group.clone(),
            self.topic.clone(),
            self.members.to_string(),
            or_dash(it.lag),
            or_dash(it.lag_seconds.map(show_seconds)),
            format!("{:.1}", it.written_per_second),
            format!("{:.1}", it.read_per_second),
            or_dash(it.lag.map(|_| it.catch_up_seconds.map_or("never".into(), show_seconds))),
            self.missed.to_string(),
            or_dash(it.cause.as_ref()),
        ]
    }
}
