//! `tailrace groups`.

mod dead_letters;
mod delete;
mod rewind;

use anyhow::{Result, bail};
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use rewind::Rewind;
use serde::Serialize;
use tailrace_client::{Connection, Error};
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{ConfigsOf, GroupReport, Groups, PositionReport, show_seconds};
use tailrace_rpc::diagnosis::Backlog;
use tailrace_settings::share::{DEAD_LETTER_TOPIC, are_a_queues};

use crate::common::output::{Row, joined, or_dash};
use crate::common::{Family, args, configs, managed};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show each group in a line (the default)
    List,
    /// Show where a group is in each partition, and which member reads it
    Describe {
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// Move a group back or ahead, even while its consumers run
    Rewind(Rewind),
    /// Delete a group that has no members, or its offsets in one topic
    Delete(delete::Delete),
    /// Show a group's configs, with their defaults and where each comes from
    Config {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        group: String,
        #[command(flatten)]
        show: configs::Show,
    },
    /// Set a group's configs, such as a share group's backoff
    Configure {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        group: String,
        /// With nothing after the =, it returns to its default
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = args::pair)]
        configs: Vec<(String, String)>,
    },
    /// List a share group's dead letters, resend them or discard them
    DeadLetters(dead_letters::Flags),
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::List) {
        Command::List => {
            remote.output.print(&reports(broker, &[]).await?.into_iter().map(Summary::of).collect::<Vec<_>>())
        }
        Command::Describe { groups } => {
            let reports = reports(broker, &groups).await?;
            let rows = reports.iter().flat_map(|it| {
                it.positions.iter().map(|position| PositionRow { group: &it.group, position })
            });
            match reports.iter().all(|it| it.protocol == "share") {
                true => remote.output.print(&rows.map(QueueRow).collect::<Vec<_>>()),
                false => remote.output.print(&rows.collect::<Vec<_>>()),
            }
        }
        Command::Rewind(rewind) => rewind.run(broker, &remote.output).await,
        Command::Delete(delete) => delete.run(broker, &remote.output).await,
        Command::Config { group, show } => show.print(broker, ConfigsOf::Group(group), &remote.output).await,
        Command::Configure { group, configs } => configure(broker, group, configs).await,
        Command::DeadLetters(letters) => letters.run(&remote).await,
    }
}

async fn configure(broker: &mut Connection, group: String, configs: Vec<(String, String)>) -> Result<()> {
    let letters = configs.iter().find(|(name, value)| name == DEAD_LETTER_TOPIC && !value.trim().is_empty());
    let letters = letters.map(|(_, topic)| topic.trim().to_owned());
    if are_a_queues(&configs.iter().filter(|(_, value)| !value.is_empty()).cloned().collect()) {
        let known = broker.try_admin(Groups { groups: vec![group.clone()] }).await?;
        if known.is_ok_and(|it| it.groups.iter().any(|it| it.protocol != "share" && it.generation > 0)) {
            eprintln!("warning: {group:?} is a consumer group, so a queue's configs do nothing for it");
        }
    }
    managed::warn(broker, Owned::Group, &group).await?;
    configs::alter(broker, &ConfigsOf::Group(group), &configs, false).await?;
    if let Some(topic) = letters
        && let Err(error @ Error::NoSuchTopic(_)) = broker.topic_metadata(&topic, false).await
    {
        eprintln!(
            "warning: {error}; records that are given up wait for it, unless the brokers create such topics"
        );
    }
    Ok(())
}

/// Of the named groups, which must exist, or with none of all.
pub async fn reports(broker: &mut Connection, names: &[String]) -> Result<Vec<GroupReport>> {
    let answer = broker.admin(Groups { groups: names.into() }).await?;
    match names.iter().find(|name| answer.groups.iter().all(|it| it.group != **name)) {
        Some(name) if answer.is_complete => {
            bail!("group {name:?} does not exist; `tailrace groups` lists those that do")
        }
        Some(name) => bail!(
            "group {name:?} was not found, but a coordinator gave no answer; try again, or see `tailrace damage`"
        ),
        None if !answer.is_complete => {
            eprintln!("warning: groups may be missing: a coordinator gave no answer, or has too many")
        }
        None => {}
    }
    Ok(answer.groups)
}

#[derive(Serialize)]
struct Summary {
    group: String,
    state: String,
    protocol: String,
    members: u32,
    lag: Option<i64>,
    lag_seconds: Option<f64>,
    topics: Vec<String>,
}

impl Summary {
    fn of(report: GroupReport) -> Summary {
        let Backlog { lag, lag_seconds, .. } = Backlog::of(&report, &report.positions);
        let GroupReport { group, state, protocol, members, positions, .. } = report;
        let mut topics: Vec<_> = positions.into_iter().map(|it| it.topic).collect();
        topics.dedup();
        Summary { group, state, protocol, members, lag, lag_seconds, topics }
    }
}

impl Row for Summary {
    const COLUMNS: &[&str] = &["GROUP", "STATE", "PROTOCOL", "MEMBERS", "LAG", "AGE", "TOPICS"];

    fn cells(&self) -> Vec<String> {
        let (members, age) = (self.members.to_string(), or_dash(self.lag_seconds.map(show_seconds)));
        vec![
            self.group.clone(),
            self.state.clone(),
            self.protocol.clone(),
            members,
            or_dash(self.lag),
            age,
            joined(&self.topics),
        ]
    }
}

#[derive(Serialize)]
struct PositionRow<'a> {
    group: &'a str,
    #[serde(flatten)]
    position: &'a PositionReport,
}

impl Row for PositionRow<'_> {
    const COLUMNS: &'static [&'static str] =
        &["GROUP", "TOPIC", "PARTITION", "COMMITTED", "HIGH-WATERMARK", "LAG", "AGE", "CLIENT", "HOST"];

    fn cells(&self) -> Vec<String> {
        let (at, member) = (self.position, self.position.member.as_ref());
        vec![
            self.group.into(),
            at.topic.clone(),
            at.partition.to_string(),
            or_dash(at.committed),
            or_dash(at.high_watermark),
            or_dash(at.lag),
            or_dash(at.lag_seconds.map(show_seconds)),
            or_dash(member.map(|it| &it.client_id)),
            or_dash(member.map(|it| &it.host)),
        ]
    }
}

#[derive(Serialize)]
struct QueueRow<'a>(PositionRow<'a>);

impl Row for QueueRow<'_> {
    const COLUMNS: &'static [&'static str] = &[
        "GROUP",
        "TOPIC",
        "PARTITION",
        "LAG",
        "AGE",
        "IN-FLIGHT",
        "WAITING",
        "RETRIED",
        "DEAD-LETTERED",
        "DROPPED",
        "LETTERS-WAITING",
    ];

    fn cells(&self) -> Vec<String> {
        let (at, queue) = (self.0.position, self.0.position.queue.unwrap_or_default());
        let place = [self.0.group.into(), at.topic.clone(), at.partition.to_string()];
        let counts = [
            queue.in_flight,
            queue.waiting,
            queue.retried,
            queue.dead_lettered,
            queue.dropped,
            queue.waiting_letters,
        ];
        [
            &place[..],
            &[or_dash(at.lag), or_dash(at.lag_seconds.map(show_seconds))],
            &counts.map(|it| it.to_string()),
        ]
        .concat()
    }
}
