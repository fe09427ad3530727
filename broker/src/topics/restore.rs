//! `tailrace topics restore`.

use anyhow::{Context, Result};
use clap::Args;
use tailrace_client::Connection;
use tailrace_rpc::admin::{RestoreTopic, RestoredTopic, parse_time, show_time};

use crate::common::args;
use crate::common::output::Row;

#[derive(Args)]
pub struct Restore {
    /// Its name in the backup. It may have been deleted
    #[arg(value_parser = args::topic)]
    topic: String,
    /// The new topic, which must not exist. A deleted topic can take its old name
    #[arg(long = "as", value_name = "NEW", value_parser = args::topic)]
    new_name: String,
    /// As it was at this time, such as 2026-01-31T09:30:00Z [default: its last backup point]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time: Option<i64>,
    /// Show what would be restored, and create nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub async fn run(self, broker: &mut Connection) -> Result<RestoredTopic> {
        let Restore { topic, new_name, time, dry_run } = self;
        let asked = RestoreTopic { topic: topic.clone(), new_name, time_ms: time, validate_only: dry_run };
        let restored = broker.admin(asked).await.with_context(|| format!("cannot restore {topic}"))?;
        if !dry_run && !restored.is_serving {
            eprintln!("warning: {} does not serve yet; `tailrace backup status` says why", restored.name);
        }
        Ok(restored)
    }
}

impl Row for RestoredTopic {
    const COLUMNS: &[&str] = &["TOPIC", "AS-OF", "PARTITIONS", "RECORDS", "BYTES"];

    fn cells(&self) -> Vec<String> {
        let counts = [self.partitions as u64, self.records, self.bytes].map(|count| count.to_string());
        [self.name.clone(), show_time(self.point_ms)].into_iter().chain(counts).collect()
    }
}
