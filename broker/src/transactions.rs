//! `tailrace transactions`: lists the open ones, and aborts them.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use tailrace_rpc::admin::{
    AbortTransaction, OpenInLog, OpenTransaction, TransactionReports, Transactions, show_seconds,
};

use crate::common::output::{self, Row, joined, or_dash};
use crate::common::{Remote, args, confirm, now_ms};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    remote: Remote,
    /// Only those that have written to this topic
    #[arg(long, global = true, value_parser = args::topic)]
    topic: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the open transactions, the oldest first (the default)
    List,
    /// Abort a transaction. Readers never get its records, and its producer is fenced
    Abort {
        #[arg(value_name = "TRANSACTIONAL_ID", required_unless_present = "hanging")]
        id: Option<String>,
        /// All that no coordinator knows, and which would therefore never end
        #[arg(long, conflicts_with = "id")]
        hanging: bool,
        #[command(flatten)]
        confirm: confirm::Flags,
    },
}

pub async fn run(Flags { remote, topic, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    let TransactionReports { mut open, mut hanging, is_complete, .. } = broker.admin(Transactions {}).await?;
    if let Some(topic) = &topic {
        open.retain(|it| it.partitions.iter().any(|(own, _)| own == topic));
        hanging.retain(|it| it.topic == *topic);
    }
    if !is_complete {
        eprintln!(
            "warning: some may be missing, and all that hang are: a coordinator gave no answer, or has too many"
        );
    }
    let Some(Command::Abort { id, confirm, .. }) = command else {
        let rows = hanging.iter().map(Line::hanging).chain(open.iter().map(Line::open));
        return remote.output.print(&Vec::from_iter(rows));
    };
    let (mut rows, request) = match id {
        Some(id) => {
            let found = open.iter().find(|it| it.transactional_id == id);
            let found = found.with_context(|| {
                format!("{id:?} has no open transaction; `tailrace transactions` lists them")
            })?;
            (vec![Line::open(found)], AbortTransaction::Open(id))
        }
        None => {
            ensure!(is_complete, "nothing is aborted; try again");
            (hanging.iter().map(Line::hanging).collect(), AbortTransaction::Hanging(hanging))
        }
    };
    if !rows.is_empty() {
        confirm.ask(
            &(output::table(&rows) + "No read_committed consumer will get their records.\n"),
            "Abort?",
        )?;
        broker.admin(request).await.context("cannot abort")?;
    }
    rows.iter_mut().for_each(|row| row.state = "Aborted".into());
    remote.output.print(&rows)
}

#[derive(Serialize)]
struct Line {
    transactional_id: Option<String>,
    producer_id: i64,
    state: String,
    age_seconds: Option<f64>,
    timeout_seconds: Option<f64>,
    partitions: Vec<Place>,
}

#[derive(Serialize)]
struct Place {
    topic: String,
    partition: i32,
}

impl Line {
    fn open(open: &OpenTransaction) -> Line {
        Line {
            transactional_id: Some(open.transactional_id.clone()),
            producer_id: open.producer_id,
            state: open.state.clone(),
            age_seconds: open.started_ms.map(|ms| now_ms().saturating_sub(ms).max(0) as f64 / 1000.0),
            timeout_seconds: Some(f64::from(open.timeout_ms) / 1000.0),
            partitions: open
                .partitions
                .iter()
                .cloned()
                .map(|(topic, partition)| Place { topic, partition })
                .collect(),
        }
    }

    fn hanging(open: &OpenInLog) -> Line {
        Line {
            transactional_id: None,
            producer_id: open.producer_id,
            state: "Hanging".into(),
            age_seconds: None,
            timeout_seconds: None,
            partitions: vec![Place { topic: open.topic.clone(), partition: open.partition }],
        }
    }
}

impl Row for Line {
    const COLUMNS: &[&str] = &["TRANSACTIONAL-ID", "PRODUCER", "STATE", "AGE", "TIMEOUT", "PARTITIONS"];

    fn cells(&self) -> Vec<String> {
        let [age, timeout] = [self.age_seconds, self.timeout_seconds].map(|it| or_dash(it.map(show_seconds)));
        let partitions = joined(self.partitions.iter().map(|it| format!("{}-{}", it.topic, it.partition)));
        vec![
            or_dash(self.transactional_id.as_ref()),
            self.producer_id.to_string(),
            self.state.clone(),
            age,
            timeout,
            partitions,
        ]
    }
}
