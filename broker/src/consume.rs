//! `tailrace consume`: reads committed records without joining a group.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use tailrace_client::Leaders;
use tailrace_client::list_offsets::{EARLIEST, LATEST};
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::parse_time;

use crate::common::output::{self, field};
use crate::common::{Remote, args};

/// Longer than most transactions last.
const WATCH_EVERY: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    #[arg(value_parser = args::topic)]
    topic: String,
    /// Read only this partition
    #[arg(short, long, value_name = "NUMBER", value_parser = args::partition())]
    #[arg(allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Begin at this offset, not at the oldest record
    #[arg(long, group = "start", value_name = "OFFSET", value_parser = args::offset())]
    #[arg(allow_negative_numbers = true)]
    offset: Option<i64>,
    /// Begin at the first record stamped at or after a time such as 2026-01-31T09:30:00Z
    #[arg(long, group = "start", value_name = "TIME", value_parser = parse_time)]
    time: Option<i64>,
    /// Likewise, at a time as long ago as 90s, 1h30m or 2d; 0s shows only new records
    #[arg(long, group = "start", value_name = "DURATION", value_parser = args::ago)]
    ago: Option<i64>,
    /// Wait for new records instead of stopping at the end
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    count: Option<u64>,
    /// Print each key and this text before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(flags: Flags) -> Result<()> {
    let mut leaders = flags.remote.bootstrap.leaders(&flags.topic).await?;
    let mut unread = BTreeMap::new();
    for partition in leaders.partitions(flags.partition)? {
        unread.insert(partition, flags.range(&mut leaders, partition).await?);
    }
    let (mut left, is_terminal) = (flags.count.unwrap_or(u64::MAX), std::io::stdout().is_terminal());
    let ends: Vec<_> = unread.iter().map(|(partition, range)| (*partition, range.end)).collect();
    // Where each partition stood at the last look, and whether that has been explained.
    let mut stood: BTreeMap<_, _> =
        unread.iter().map(|(partition, range)| (*partition, (range.start, false))).collect();
    let mut watched_at = Instant::now();
    while !unread.is_empty() && left > 0 {
        let mut text = Vec::new();
        leaders
            .poll(&mut unread, |partition, record| {
                if left > 0 {
                    left -= 1;
                    flags.show(partition, &record, is_terminal, &mut text);
                }
            })
            .await?;
        output::write(text)?;
        if flags.follow && watched_at.elapsed() >= WATCH_EVERY {
            for (&partition, range) in &unread {
                let is_told = match stood[&partition] {
                    (offset, is_told) if offset == range.start => {
                        is_told || tell_of_transaction(&mut leaders, partition, offset).await?
                    }
                    _ => false,
                };
                stood.insert(partition, (range.start, is_told));
            }
            watched_at = Instant::now();
        }
    }
    for (partition, end) in ends.into_iter().filter(|_| left > 0) {
        tell_of_transaction(&mut leaders, partition, end).await?;
    }
    Ok(())
}

/// Says so if an open transaction keeps a reader from getting past `offset`.
async fn tell_of_transaction(leaders: &mut Leaders, partition: i32, offset: i64) -> Result<bool> {
    let end = leaders.high_watermark(partition).await?;
    let stable = if end > offset { leaders.offset_at(partition, LATEST).await? } else { end };
    let is_held_back = stable <= offset && stable < end;
    if is_held_back {
        eprintln!(
            "warning: an open transaction holds back partition {partition} from offset {stable}; its log ends at {end}"
        );
    }
    Ok(is_held_back)
}

impl Flags {
    async fn range(&self, leaders: &mut Leaders, partition: i32) -> Result<std::ops::Range<i64>> {
        let end = leaders.offset_at(partition, LATEST).await?;
        let found =
            leaders.offset_at(partition, self.time.or(self.ago).map_or(EARLIEST, |ms| ms.max(0))).await?;
        let start = match self.offset {
            Some(offset) => {
                let end = leaders.high_watermark(partition).await?;
                ensure!(
                    (found..=end).contains(&offset),
                    "offset {offset} is outside partition {partition}, which runs from {found} to {end}"
                );
                offset
            }
            None if found < 0 => end,
            None => found,
        };
        Ok(start..if self.follow { i64::MAX } else { end })
    }

    fn show(&self, partition: i32, record: &RecordView<'_>, is_terminal: bool, out: &mut Vec<u8>) {
        let mut put = |bytes: Option<&[u8]>| match (bytes.unwrap_or_default(), is_terminal) {
            (bytes, true) => out.extend(output::harmless(&String::from_utf8_lossy(bytes)).as_bytes()),
            (bytes, false) => out.extend(bytes),
        };
        if self.remote.output.is_json() {
            let headers: Vec<_> = record
                .headers()
                .map(|(key, value)| json!({"key": field(Some(key)), "value": field(value)}))
                .collect();
            let object = json!({
                "topic": self.topic, "partition": partition, "offset": record.offset.0,
                "timestamp": record.timestamp.0,
                "key": field(record.key), "value": field(record.value), "headers": headers,
            });
            put(Some(output::harmless_json(&object.to_string()).as_bytes()));
        } else if let Some(separator) = &self.key_separator {
            [record.key, Some(separator.as_bytes()), record.value].into_iter().for_each(put);
        } else {
            put(record.value);
        }
        out.push(b'\n');
    }
}
