//! `tailrace topics`.

mod alter;
mod restore;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};
use serde::Serialize;
use tailrace_client::{Connection, check_explained, topic_name};
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{ConfigsOf, Groups, PartitionReport, Partitions, Timers};
use tailrace_settings::SCHEDULE_TARGET;

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::output::{Row, counted, harmless, joined, or_dash};
use crate::common::{Family, args, configs, confirm, managed};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show each topic in a line (the default)
    List,
    /// Show each partition's replicas and offsets
    Describe {
        /// With none, all topics
        #[arg(value_name = "TOPIC", value_parser = args::topic)]
        topics: Vec<String>,
    },
    /// Create a topic
    Create(Create),
    /// Change a topic's partitions, replicas or configs
    Alter(alter::Alter),
    /// Show a topic's configs, with their defaults and where each comes from
    Config {
        #[arg(value_parser = args::topic)]
        topic: String,
        #[command(flatten)]
        show: configs::Show,
    },
    /// Delete a topic and all its records
    Delete {
        #[arg(value_parser = args::topic)]
        topic: String,
        #[command(flatten)]
        confirm: confirm::Flags,
    },
    /// Bring a topic back from the backup, as a new topic
    Restore(restore::Restore),
}

#[derive(Args)]
pub struct Create {
    #[arg(value_parser = args::topic)]
    topic: String,
    /// Left out: the cluster's default
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Left out: the cluster's default
    #[arg(long, visible_alias = "replication-factor", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// One topic config, under Kafka's name
    #[arg(long, value_name = "KEY=VALUE", value_parser = args::pair)]
    config: Vec<(String, String)>,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::List) {
        Command::List => {
            let partitions = broker.admin(Partitions { topics: Vec::new() }).await?;
            let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(Summary::of);
            remote.output.print(&topics.collect::<Vec<_>>())
        }
        Command::Describe { topics } => {
            let partitions = broker.admin(Partitions { topics }).await?;
            match partitions.iter().any(|it| it.remote_bytes > Some(0)) {
                true => remote.output.print(&Vec::from_iter(partitions.into_iter().map(WithSizes))),
                false => remote.output.print(&partitions),
            }
        }
        Command::Create(create) => remote.output.print(&[create.run(broker).await?]),
        Command::Alter(alter) => alter.run(broker, &remote).await,
        Command::Restore(restore) => remote.output.print(&[restore.run(broker).await?]),
        Command::Config { topic, show } => show.print(broker, ConfigsOf::Topic(topic), &remote.output).await,
        Command::Delete { topic, confirm } => {
            managed::warn(broker, Owned::Topic, &topic).await?;
            let groups = broker.try_admin(Groups { groups: Vec::new() }).await?;
            if let Some(warning) = groups.ok().and_then(|all| all.letters_at_stake(&topic)) {
                confirm.warn(&warning, "Delete it all the same?")?;
            }
            if let Some(warning) = timers_at_stake(&topic, broker).await? {
                confirm.warn(&warning, "Delete it all the same?")?;
            }
            remote.output.print(&[delete(topic, broker).await?])
        }
    }
}

impl Create {
    async fn run(self, broker: &mut Connection) -> Result<Changed> {
        let target =
            self.config.iter().rfind(|(name, _)| name == SCHEDULE_TARGET).map(|it| it.1.trim().to_owned());
        let config = |(name, value): (String, String)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(&self.topic))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replicas.unwrap_or(-1))
            .with_configs(self.config.into_iter().map(config).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(REQUEST_TIMEOUT_MS);
        let result = broker
            .call(5..=7, &request)
            .await?
            .topics
            .pop()
            .context("the broker's answer leaves the topic out")?;
        check_explained(result.error_code, result.error_message)
            .with_context(|| format!("cannot create {}", self.topic))?;
        if let Some(target) = target
            && let Ok(Err(why)) = broker.try_admin(Partitions { topics: vec![target] }).await
        {
            eprintln!("warning: due timers will wait for their target: {}", harmless(&why));
        }
        Ok(Changed { topic: self.topic, result: "created" })
    }
}

/// A warning, if it has timers pending or half messages undecided.
async fn timers_at_stake(topic: &str, broker: &mut Connection) -> Result<Option<String>> {
    let reports = broker.try_admin(Timers { topics: vec![topic.into()], ..Timers::default() }).await?;
    let own = reports.into_iter().flatten().find(|report| report.topic == topic);
    Ok(own.and_then(|report| report.counts).filter(|counts| counts.pending > 0).map(|counts| {
        let halves = counts.undecided + counts.parked;
        let kinds =
            [(counts.pending.saturating_sub(halves), "pending timer"), (halves, "undecided half message")];
        let held =
            kinds.into_iter().filter(|(count, _)| *count > 0).map(|(count, kind)| counted(count, kind));
        format!("topic {topic} has {}, which will never be delivered", Vec::from_iter(held).join(" and "))
    }))
}

async fn delete(topic: String, broker: &mut Connection) -> Result<Changed> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic_name(&topic)])
        .with_timeout_ms(REQUEST_TIMEOUT_MS);
    let result = broker
        .call(5, &request)
        .await?
        .responses
        .pop()
        .context("the broker's answer leaves the topic out")?;
    check_explained(result.error_code, result.error_message)
        .with_context(|| format!("cannot delete {topic}"))?;
    Ok(Changed { topic, result: "deleted" })
}

#[derive(Serialize)]
struct Changed {
    topic: String,
    result: &'static str,
}

impl Row for Changed {
    const COLUMNS: &[&str] = &["TOPIC", "RESULT"];

    fn cells(&self) -> Vec<String> {
        vec![self.topic.clone(), self.result.into()]
    }
}

#[derive(Serialize)]
struct Summary {
    topic: String,
    partitions: usize,
    replicas: usize,
    under_replicated: usize,
    offline: usize,
    /// From each log's start to its high watermark. Markers and compacted records count.
    offsets: Option<i64>,
    bytes: Option<u64>,
    remote_bytes: Option<u64>,
    view_of: Option<String>,
    target: Option<String>,
}

impl Summary {
    fn of(partitions: &[PartitionReport]) -> Summary {
        Summary {
            topic: partitions[0].topic.clone(),
            partitions: partitions.len(),
            replicas: partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(0),
            under_replicated: partitions.iter().filter(|it| !it.out_of_sync.is_empty()).count(),
            offline: partitions.iter().filter(|it| it.leader.is_none()).count(),
            offsets: partitions.iter().map(|it| Some(it.high_watermark? - it.log_start?)).sum(),
            bytes: partitions.iter().map(|it| it.bytes).sum(),
            remote_bytes: partitions.iter().map(|it| it.remote_bytes).sum(),
            view_of: partitions[0].view_of.clone(),
            target: partitions[0].target.clone(),
        }
    }
}

impl Row for Summary {
    const COLUMNS: &[&str] = &[
        "TOPIC",
        "PARTITIONS",
        "REPLICAS",
        "UNDER-REPLICATED",
        "OFFLINE",
        "OFFSETS",
        "BYTES",
        "REMOTE-BYTES",
        "VIEW-OF",
        "TARGET",
    ];

    fn cells(&self) -> Vec<String> {
        let counts = [self.partitions, self.replicas, self.under_replicated, self.offline]
            .map(|count| count.to_string());
        [self.topic.clone()]
            .into_iter()
            .chain(counts)
            .chain([or_dash(self.offsets), or_dash(self.bytes), or_dash(self.remote_bytes)])
            .chain([&self.view_of, &self.target].map(|topic| or_dash(topic.as_ref())))
            .collect()
    }
}

impl Row for PartitionReport {
    const COLUMNS: &[&str] = &[
        "TOPIC",
        "PARTITION",
        "LEADER",
        "REPLICAS",
        "IN-SYNC",
        "OUT-OF-SYNC",
        "LOG-START",
        "HIGH-WATERMARK",
        "LOG-ENDS",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            or_dash(self.leader),
            joined(&self.replicas),
            joined(&self.in_sync),
            joined(&self.out_of_sync),
            or_dash(self.log_start),
            or_dash(self.high_watermark),
            joined(self.replicas.iter().map(|id| or_dash(self.log_ends.get(id)))),
        ]
    }
}

/// The table is wide already, so it has sizes only where some records are not on the disks.
#[derive(Serialize)]
struct WithSizes(PartitionReport);

impl Row for WithSizes {
    const COLUMNS: &[&str] = &[
        "TOPIC",
        "PARTITION",
        "LEADER",
        "REPLICAS",
        "IN-SYNC",
        "OUT-OF-SYNC",
        "LOG-START",
        "HIGH-WATERMARK",
        "LOG-ENDS",
        "BYTES",
        "REMOTE-BYTES",
    ];

    fn cells(&self) -> Vec<String> {
        self.0.cells().into_iter().chain([self.0.bytes, self.0.remote_bytes].map(or_dash)).collect()
    }
}
