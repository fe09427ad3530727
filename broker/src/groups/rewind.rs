//! `tailrace groups rewind`.

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tailrace_client::Connection;
use tailrace_rpc::admin::{self, Groups, OffsetReset, Rewound, Target, parse_time};

use crate::common::args;
use crate::common::output::{self, Row, counted, or_dash};

#[derive(Args)]
pub struct Rewind {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    #[command(flatten)]
    to: To,
    /// Only in this topic; it may be repeated
    #[arg(long = "topic", value_name = "NAME", value_parser = args::topic)]
    topics: Vec<String>,
    /// Only in this partition of the topic
    #[arg(long, value_name = "NUMBER", value_parser = args::partition(), allow_negative_numbers = true)]
    #[arg(requires = "topics")]
    partition: Option<i32>,
    /// A name for this rewind. The group takes each only once, so a script may be run again
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Show where it would move, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct To {
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// To the end, skipping the backlog
    #[arg(long)]
    to_latest: bool,
    /// To this offset in each partition
    #[arg(long, value_name = "OFFSET", value_parser = args::offset(), allow_negative_numbers = true)]
    to_offset: Option<i64>,
    /// To the first record stamped at or after a time such as 2026-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_time: Option<i64>,
    /// Likewise, to a time as long ago as 90s, 1h30m or 2d
    #[arg(long, value_name = "DURATION", value_parser = args::ago)]
    ago: Option<i64>,
}

impl Rewind {
    pub async fn run(self, broker: &mut Connection, output: &output::Flags) -> Result<()> {
        let Rewind { group, to, topics, partition, id, dry_run } = self;
        let end = if to.to_earliest { Target::Earliest } else { Target::Latest };
        let to = to.to_offset.map(Target::Offset).or(to.to_time.or(to.ago).map(Target::Time)).unwrap_or(end);
        let known = broker.try_admin(Groups { groups: vec![group.clone()] }).await?;
        let is_new = known.is_ok_and(|it| it.is_complete && it.groups.is_empty());
        match broker.admin(admin::Rewind { group: group.clone(), id, to, topics, partition, dry_run }).await?
        {
            Rewound::Done(jumps) => {
                if dry_run {
                    eprintln!("dry run: nothing is changed");
                }
                output.print(&jumps)?;
                explain(&jumps, dry_run);
                if is_new {
                    eprintln!("there was no group {group:?}, so this is where a new one begins");
                }
                Ok(())
            }
            Rewound::Already => {
                eprintln!("the group has had a rewind with this id, so nothing is changed");
                output.print::<OffsetReset>(&[])
            }
            Rewound::NothingToMove => {
                bail!("group {group:?} has no offsets and no members; check its name, or give --topic")
            }
            Rewound::NotNow(why) => bail!("the rewind did not finish: {why}"),
        }
    }
}

fn explain(jumps: &[OffsetReset], dry_run: bool) {
    let skipped: u64 = jumps.iter().map(|it| it.skipped).sum();
    if skipped > 0 {
        let verb = if dry_run { "would give" } else { "gives" };
        eprintln!("warning: this skip {verb} up {}, which the group never gets", counted(skipped, "record"));
    }
    if jumps.iter().any(|it| it.needs_restart) {
        eprintln!(
            "warning: the group's consumers assign partitions themselves, and a running one is not moved until you \
             restart it; its commits are refused meanwhile"
        );
    }
}

impl Row for OffsetReset {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "FROM", "TO", "CHANGE", "SKIPPED", "KEPT"];

    fn cells(&self) -> Vec<String> {
        let change = self.from.map(|from| format!("{:+}", self.to.saturating_sub(from)));
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            or_dash(self.from),
            self.to.to_string(),
            or_dash(change),
            self.skipped.to_string(),
            self.kept.to_string(),
        ]
    }
}
