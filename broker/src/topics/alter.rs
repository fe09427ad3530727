//! `tailrace topics alter`. Every change is checked before the first is made.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use serde::Serialize;
use tailrace_client::{Connection, check_explained, topic_name};
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{ConfigReport, ConfigsOf, MoveReport, SetReplicas};

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::output::{Row, or_dash};
use crate::common::{Remote, args, configs, confirm, managed, moving};

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    #[arg(value_parser = args::topic)]
    topic: String,
    /// Grow to this many partitions, which cannot be undone
    #[arg(long, group = "change", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Give each partition this many replicas
    #[arg(long, group = "change", visible_alias = "replication-factor", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// One topic config. With nothing after the =, it returns to its default
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = args::pair)]
    config: Vec<(String, String)>,
    #[command(flatten)]
    wait: moving::Wait,
    #[command(flatten)]
    confirm: confirm::Flags,
}

#[derive(Serialize)]
struct Change {
    topic: String,
    setting: String,
    from: Option<String>,
    to: Option<String>,
}

impl Alter {
    pub async fn run(self, broker: &mut Connection, remote: &Remote) -> Result<()> {
        let (topic, of) = (&self.topic, ConfigsOf::Topic(self.topic.clone()));
        let partitions = broker.topic_metadata(topic, false).await?.partitions;
        let (count, replicas) =
            (partitions.len() as i32, partitions.first().map_or(0, |it| it.replica_nodes.len()));
        let growth = self.partitions.filter(|total| *total != count);
        self.apply(broker, growth, true).await?;
        let before = broker.try_admin(of.clone()).await?.unwrap_or_default();

        managed::warn(broker, Owned::Topic, topic).await?;
        if let Some(total) = growth {
            let shown = format!(
                "Topic {topic} grows from {count} to {total} partitions, and can never shrink. Most keys then go to \
                 another partition, so their new records may be read before their old ones.\n"
            );
            self.confirm.ask(&shown, "Add them?")?;
        }
        if let Some(fewer) = self.replicas.filter(|it| usize::from(*it) < replicas) {
            let warning =
                format!("{topic} keeps only {fewer} of its {replicas} copies, and survives fewer failures");
            self.confirm.warn(&warning, "Delete the others?")?;
        }
        if let Some(name) = self.shortened_retention(&before) {
            self.confirm
                .warn(&format!("a lower {name} deletes the records that are beyond it"), "Lower it?")?;
        }
        let moves = self.apply(broker, growth, false).await?;
        self.wait.until_done(&remote.bootstrap, &moves).await?;

        let change =
            |setting: &str, from, to| Change { topic: topic.clone(), setting: setting.into(), from, to };
        let counts = [
            ("partitions", count.to_string(), self.partitions.map(|it| it.to_string())),
            ("replicas", replicas.to_string(), self.replicas.map(|it| it.to_string())),
        ];
        let counts = counts
            .into_iter()
            .filter(|it| it.2.is_some())
            .map(|(name, from, to)| change(name, Some(from), to));
        let configs = self.config.iter().map(|(name, value)| {
            let old = before.iter().find(|it| it.name == *name);
            let new =
                if value.is_empty() { old.and_then(|it| it.default.clone()) } else { Some(value.clone()) };
            change(name, old.and_then(|it| it.value.clone()), new)
        });
        remote.output.print(&Vec::from_iter(counts.chain(configs)))
    }

    /// Returns the moves that it starts. They come last, so that they cover the new partitions.
    async fn apply(
        &self,
        broker: &mut Connection,
        growth: Option<i32>,
        validate_only: bool,
    ) -> Result<Vec<MoveReport>> {
        let topic = &self.topic;
        if !self.config.is_empty() {
            let altered =
                configs::alter(broker, &ConfigsOf::Topic(topic.clone()), &self.config, validate_only).await;
            altered.with_context(|| format!("cannot change the configs of {topic}"))?;
        }
        if let Some(total) = growth {
            let asked = CreatePartitionsTopic::default().with_name(topic_name(topic)).with_count(total);
            let request = CreatePartitionsRequest::default()
                .with_topics(vec![asked.with_assignments(None)])
                .with_timeout_ms(REQUEST_TIMEOUT_MS)
                .with_validate_only(validate_only);
            for result in broker.call(1..=3, &request).await?.results {
                check_explained(result.error_code, result.error_message)
                    .with_context(|| format!("cannot change the partitions of {topic}"))?;
            }
        }
        let Some(count) = self.replicas.map(usize::from) else { return Ok(Vec::new()) };
        let moves = broker.admin(SetReplicas { topic: topic.clone(), count, validate_only }).await;
        moves.with_context(|| format!("cannot change the replicas of {topic}"))
    }

    fn shortened_retention(&self, before: &[ConfigReport]) -> Option<&str> {
        // Below zero there is no limit.
        let limit =
            |text: &str| text.trim().parse::<i64>().ok().map(|it| u64::try_from(it).unwrap_or(u64::MAX));
        let is_lowered = |name: &str, value: &str| {
            let old = before
                .iter()
                .find(|it| it.name == name && ["retention.ms", "retention.bytes"].contains(&name))?;
            let new = if value.is_empty() { old.default.as_deref()? } else { value };
            Some(limit(new)? < limit(old.value.as_deref()?)?)
        };
        self.config
            .iter()
            .find(|(name, value)| is_lowered(name, value) == Some(true))
            .map(|(name, _)| name.as_str())
    }
}

impl Row for Change {
    const COLUMNS: &[&str] = &["TOPIC", "SETTING", "FROM", "TO"];

    fn cells(&self) -> Vec<String> {
        vec![self.topic.clone(), self.setting.clone(), or_dash(self.from.as_ref()), or_dash(self.to.as_ref())]
    }
}
