//! `tailrace set-aside`.

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use tailrace_client::Connection;
use tailrace_rpc::admin::{self, Entry, Listing, SetAside, TakenBack};
use tailrace_types::BrokerId;

use crate::common::output::{self, Row, harmless, or_dash};
use crate::common::{Family, Remote, args, confirm};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show what the brokers have set aside (the default)
    List {
        /// Only the logs of the topic with this name or id
        topic: Option<String>,
    },
    /// Make a topic again of its logs, with the same offsets
    TakeBack(TakeBack),
    /// Delete entries for good
    Discard(Discard),
}

#[derive(Args)]
pub struct TakeBack {
    /// The name that the topic had, or its id
    topic: String,
    /// The name that it is to have
    #[arg(long = "as", value_name = "NEW", value_parser = args::topic)]
    new_name: Option<String>,
    /// One topic config, in place of the one that it had
    #[arg(long, value_name = "KEY=VALUE", value_parser = args::pair)]
    config: Vec<(String, String)>,
    /// Go on without brokers that do not answer, and without logs that do not open
    #[arg(long)]
    force: bool,
    /// Show which logs it would use, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Discard {
    #[command(flatten)]
    which: Which,
    /// Only on this broker
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    #[command(flatten)]
    confirm: confirm::Flags,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// As the list names them
    #[arg(value_name = "ENTRY")]
    entries: Vec<String>,
    /// All logs of the topic with this name or id
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
    /// Everything
    #[arg(long)]
    all: bool,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::List { topic: None }) {
        Command::List { topic } => remote.output.print(&entry_rows(&list(broker, topic).await?.entries)),
        Command::TakeBack(take_back) => remote.output.print(&take_back.run(broker).await?),
        Command::Discard(discard) => {
            let rows = discard.run(&remote, broker).await?;
            remote.output.print(&rows)
        }
    }
}

async fn list(broker: &mut Connection, topic: Option<String>) -> Result<Listing> {
    let mut listing = broker.admin(SetAside { topic }).await?;
    for (broker, why) in &listing.silent {
        eprintln!("warning: broker {broker} is left out: {}", harmless(why));
    }
    listing.entries.sort_by_key(|it| (it.topic().map(String::from), it.partition, it.broker));
    Ok(listing)
}

impl TakeBack {
    async fn run(self, broker: &mut Connection) -> Result<Vec<TakenBackRow>> {
        let TakeBack { topic, new_name, config, force, dry_run } = self;
        let asked =
            admin::TakeBack { topic, new_name, configs: config.into_iter().collect(), force, dry_run };
        let TakenBack { topic, partitions, keeps_all, left } = broker.admin(asked).await?;
        let contents = partitions.iter().filter_map(|(_, entry)| entry.as_ref()?.content());
        let open: usize = contents.map(|content| content.open_transactions).sum();
        let notes = [
            (dry_run, "dry run: nothing is changed".into()),
            (partitions.is_empty(), format!("{topic} exists and lacks no partition, so nothing is changed")),
            (
                keeps_all,
                format!("{topic} keeps its records until you set its retention.ms or retention.bytes"),
            ),
            (
                open > 0,
                format!(
                    "{open} transactions are open in these logs; `tailrace transactions` shows which hang"
                ),
            ),
            (
                left > 0,
                format!("{left} other copies stay set aside: discard them, or take them back with --as"),
            ),
        ];
        notes.iter().filter(|(applies, _)| *applies).for_each(|(_, note)| eprintln!("{}", harmless(note)));
        let row = |(partition, entry): (i32, Option<Entry>)| {
            let content = entry.as_ref().and_then(Entry::content);
            TakenBackRow {
                topic: topic.clone(),
                partition,
                start_offset: content.map_or(0, |content| content.start.0),
                end_offset: content.map_or(0, |content| content.position.end.0),
                broker: entry.as_ref().map(|entry| entry.broker.0),
                entry: entry.map(|entry| entry.name),
            }
        };
        Ok(partitions.into_iter().map(row).collect())
    }
}

impl Discard {
    async fn run(self, remote: &Remote, broker: &mut Connection) -> Result<Vec<EntryRow>> {
        let names = self.which.entries;
        let Listing { mut entries, runs, silent } = list(broker, self.which.topic).await?;
        if let Some(id) = self.broker.map(BrokerId) {
            ensure!(!silent.contains_key(&id), "broker {id} does not answer, so nothing is discarded");
            ensure!(runs.contains_key(&id), "the cluster has no broker {id}");
        }
        // A disk takes its logs with it.
        let is_named = |entry: &Entry| {
            names.iter().any(|name| *name == entry.name || entry.name.split('/').next() == Some(name))
        };
        entries.retain(|it| {
            self.broker.is_none_or(|id| id == it.broker.0) && (names.is_empty() || is_named(it))
        });
        if let Some(missing) = names.iter().find(|name| entries.iter().all(|entry| entry.name != **name)) {
            bail!("no entry is called {missing}; see `tailrace set-aside list`");
        }
        ensure!(self.which.all || !entries.is_empty(), "nothing of that topic is set aside");
        let rows = entry_rows(&entries);
        if !rows.is_empty() {
            self.confirm
                .ask(&output::table(&rows), &format!("Delete these {} entries for good?", rows.len()))?;
            let mut asked = admin::Discard { entries: Default::default() };
            entries.into_iter().for_each(|it| asked.entries.entry(it.broker).or_default().push(it.name));
            // The first connection may have idled out during the question.
            remote.bootstrap.connect().await?.admin(asked).await?;
        }
        Ok(rows)
    }
}

#[derive(Serialize)]
struct EntryRow {
    broker: i32,
    topic: Option<String>,
    topic_id: Option<String>,
    partition: Option<i32>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
    bytes: u64,
    reason: String,
    since: Option<String>,
    entry: String,
    /// Why a log does not open.
    error: Option<String>,
}

fn entry_rows(entries: &[Entry]) -> Vec<EntryRow> {
    let row = |entry: &Entry| EntryRow {
        broker: entry.broker.0,
        topic: entry.topic().map(String::from),
        topic_id: entry.partition.map(|id| id.topic.to_string()),
        partition: entry.partition.map(|id| id.index),
        start_offset: entry.content().map(|content| content.start.0),
        end_offset: entry.content().map(|content| content.position.end.0),
        bytes: entry.bytes,
        reason: entry.reason.clone(),
        since: entry.since_ms.and_then(|ms| Some(jiff::Timestamp::from_second(ms / 1000).ok()?.to_string())),
        entry: entry.name.clone(),
        error: entry.log.clone().and_then(Result::err),
    };
    entries.iter().map(row).collect()
}

impl Row for EntryRow {
    const COLUMNS: &[&str] =
        &["BROKER", "TOPIC", "PARTITION", "START", "END", "BYTES", "REASON", "SINCE", "ENTRY"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.broker.to_string(),
            or_dash(self.topic.as_ref().or(self.topic_id.as_ref())),
            or_dash(self.partition),
            or_dash(self.start_offset),
            or_dash(self.end_offset),
            self.bytes.to_string(),
            self.reason.clone(),
            or_dash(self.since.as_ref()),
            self.entry.clone(),
        ]
    }
}

#[derive(Serialize)]
struct TakenBackRow {
    topic: String,
    partition: i32,
    start_offset: i64,
    end_offset: i64,
    broker: Option<i32>,
    entry: Option<String>,
}

impl Row for TakenBackRow {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "START", "END", "BROKER", "ENTRY"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            self.start_offset.to_string(),
            self.end_offset.to_string(),
            or_dash(self.broker),
            or_dash(self.entry.as_ref()),
        ]
    }
}
