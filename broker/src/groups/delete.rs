//! `tailrace groups delete`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use tailrace_client::Connection;
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::DeleteGroup;

use super::reports;
use crate::common::output::{self, Row, counted, harmless, or_dash};
use crate::common::{args, confirm, managed};

#[derive(Args)]
pub struct Delete {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Delete only its offsets in this topic, which its members must no longer read
    #[arg(long, value_parser = args::topic)]
    topic: Option<String>,
    #[command(flatten)]
    confirm: confirm::Flags,
}

#[derive(Serialize)]
struct Deleted {
    group: String,
    topic: Option<String>,
    result: &'static str,
}

impl Delete {
    pub async fn run(self, broker: &mut Connection, output: &output::Flags) -> Result<()> {
        let Delete { group, topic, confirm } = self;
        let mut report = reports(broker, std::slice::from_ref(&group)).await?.pop().context("it is gone")?;
        report.positions.retain(|it| topic.as_ref().is_none_or(|topic| *topic == it.topic));
        let what = match &topic {
            Some(topic) => {
                ensure!(!report.positions.is_empty(), "group {group:?} has no offsets in {topic}");
                format!("Group {group:?} loses its offsets in {topic}")
            }
            None => {
                let members = counted(report.members.into(), "member");
                ensure!(report.members == 0, "group {group:?} has {members}; stop its consumers first");
                format!("Group {group:?} is deleted with its offsets")
            }
        };
        let unread: i64 = report.positions.iter().filter_map(|it| it.lag).sum();
        let letters = report.positions.iter().filter_map(|it| Some(it.queue?.waiting_letters)).sum();
        let letters = match letters {
            0 => String::new(),
            _ => format!(" Its {} can no longer be resent.", counted(letters, "dead letter")),
        };
        let shown = format!(
            "{what}: {}, with {} unread. Consumers that come back begin as a new group's would.{letters}",
            counted(report.positions.len() as u64, "partition"),
            counted(unread.max(0) as u64, "record"),
        );
        managed::warn(broker, Owned::Group, &group).await?;
        confirm.ask(&(harmless(&shown) + "\n"), "Delete?")?;
        let deleted = broker.admin(DeleteGroup { group: group.clone(), topic: topic.clone() }).await;
        deleted.context("cannot delete it")?;
        output.print(&[Deleted { group, topic, result: "deleted" }])
    }
}

impl Row for Deleted {
    const COLUMNS: &[&str] = &["GROUP", "TOPIC", "RESULT"];

    fn cells(&self) -> Vec<String> {
        vec![self.group.clone(), or_dash(self.topic.as_ref()), self.result.into()]
    }
}
