//! `tailrace consume`: reads committed records without joining a group.

mod last;
mod schemas;
mod search;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use search::Search;
use tailrace_client::Leaders;
use tailrace_client::list_offsets::{EARLIEST, LATEST};
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::parse_time;
use tailrace_rpc::record::Record;
use tailrace_schema::{Decoded, DecodedRecord};

use crate::common::output;
use crate::common::{Remote, args, now_ms};

/// Longer than most transactions last.
const WATCH_EVERY: Duration = Duration::from_secs(5);

/// By partition.
type Unread = BTreeMap<i32, Range<i64>>;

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
    #[command(flatten)]
    search: search::Flags,
    /// Only the latest of the records that match, from all partitions, in the order of their timestamps
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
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
    let mut unread = Unread::new();
    for partition in leaders.partitions(flags.partition)? {
        unread.insert(partition, flags.range(&mut leaders, partition).await?);
    }
    let (left, is_terminal) = (flags.count.unwrap_or(u64::MAX), std::io::stdout().is_terminal());
    let mut reader = Reader { flags: &flags, leaders, search: Search::new(&flags.search), left, is_terminal };
    let outcome = reader.read(unread).await;
    reader.search.tell_of_unreadable();
    outcome
}

fn json_of(decoded: &Option<Decoded>) -> Option<&[u8]> {
    Some(decoded.as_ref()?.value.as_ref()?.get().as_bytes())
}

fn offsets_in(unread: &Unread) -> u64 {
    unread.values().map(|range| (range.end - range.start).max(0) as u64).fold(0, u64::saturating_add)
}

struct Reader<'a> {
    flags: &'a Flags,
    leaders: Leaders,
    search: Search<'a>,
    /// How many more records may be printed.
    left: u64,
    is_terminal: bool,
}

impl Reader<'_> {
    async fn read(&mut self, mut unread: Unread) -> Result<()> {
        if let Some(count) = self.flags.last {
            self.print_last(unread.clone(), count as usize).await?;
            unread.values_mut().for_each(|range| range.start = range.start.max(range.end));
        }
        if self.flags.follow {
            self.follow(&mut unread).await?;
        }
        let ends: Vec<_> = unread.iter().map(|(partition, range)| (*partition, range.end)).collect();
        let total = offsets_in(&unread);
        while !unread.is_empty() && self.left > 0 {
            self.print_next(&mut unread).await?;
            self.search.show_progress(offsets_in(&unread), total);
        }
        self.search.progress.erase();
        for (partition, end) in ends.into_iter().filter(|_| self.left > 0) {
            tell_of_transaction(&mut self.leaders, partition, end).await?;
        }
        Ok(())
    }

    async fn print_last(&mut self, unread: Unread, count: usize) -> Result<()> {
        let (flags, is_terminal) = (self.flags, self.is_terminal);
        let show = |partition, record: &RecordView<'_>, decoded: &DecodedRecord, text: &mut Vec<u8>| {
            flags.show(partition, record, decoded, is_terminal, text)
        };
        let found =
            Vec::from_iter(last::find(&mut self.leaders, unread, count, &mut self.search, show).await?);
        self.search.progress.erase();
        for text in found.into_iter().take(self.left.try_into().unwrap_or(usize::MAX)) {
            self.left -= 1;
            output::write(text)?;
        }
        Ok(())
    }

    async fn print_next(&mut self, unread: &mut Unread) -> Result<()> {
        let mut text = Vec::new();
        let found = |partition, record: &RecordView<'_>, decoded: &DecodedRecord| {
            self.flags.show(partition, record, decoded, self.is_terminal, &mut text)
        };
        let printed = self.search.poll(&mut self.leaders, unread, self.left, found).await;
        if !text.is_empty() {
            self.search.progress.erase();
        }
        output::write(text)?;
        self.left -= printed?;
        Ok(())
    }

    /// Until enough are printed or `--until` has come. It leaves `unread` with what has been written by then.
    async fn follow(&mut self, unread: &mut Unread) -> Result<()> {
        unread.values_mut().for_each(|range| range.end = i64::MAX);
        // Where each partition stood at the last look, and whether that has been explained.
        let mut stood: BTreeMap<_, _> =
            unread.iter().map(|(partition, range)| (*partition, (range.start, false))).collect();
        let mut watched_at = Instant::now();
        while self.left > 0 && self.flags.search.until.is_none_or(|until| now_ms() < until) {
            self.print_next(unread).await?;
            if watched_at.elapsed() < WATCH_EVERY {
                continue;
            }
            self.search.tell_of_unreadable();
            for (&partition, range) in &*unread {
                let is_told = match stood[&partition] {
                    (offset, is_told) if offset == range.start => {
                        is_told || tell_of_transaction(&mut self.leaders, partition, offset).await?
                    }
                    _ => false,
                };
                stood.insert(partition, (range.start, is_told));
            }
            watched_at = Instant::now();
        }
        for (&partition, range) in unread.iter_mut().filter(|_| self.left > 0) {
            range.end = self.leaders.offset_at(partition, LATEST).await?;
        }
        Ok(())
    }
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
    async fn range(&self, leaders: &mut Leaders, partition: i32) -> Result<Range<i64>> {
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
        Ok(start..end)
    }

    fn show(
        &self,
        partition: i32,
        record: &RecordView<'_>,
        decoded: &DecodedRecord,
        is_terminal: bool,
        out: &mut Vec<u8>,
    ) {
        let key = json_of(&decoded.decoded_key).or(record.key);
        let value = json_of(&decoded.decoded_value).or(record.value);
        let mut put = |bytes: Option<&[u8]>| match (bytes.unwrap_or_default(), is_terminal) {
            (bytes, true) => out.extend(output::harmless(&String::from_utf8_lossy(bytes)).as_bytes()),
            (bytes, false) => out.extend(bytes),
        };
        if self.remote.output.is_json() {
            let shown = Record::of(&self.topic, partition, record, decoded.clone());
            let line = serde_json::to_string(&shown).expect("its keys are strings");
            put(Some(output::harmless_json(&line).as_bytes()));
        } else if let Some(separator) = &self.key_separator {
            [key, Some(separator.as_bytes()), value].into_iter().for_each(put);
        } else {
            put(value);
        }
        out.push(b'\n');
    }
}
