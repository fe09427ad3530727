//! `tailrace produce`: an idempotent producer with `acks=all`.

mod json;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use serde::Serialize;
use tailrace_client::produce::{self, Acks};
use tailrace_client::{Leaders, check};
use tailrace_log::batch::{Builder, put_content};
use tailrace_rpc::admin::ConfigsOf;
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::configs::value_of;
use crate::common::output::Row;
use crate::common::{Remote, args, now_ms};

/// The Java client's `batch.size`.
const BATCH_BYTES: usize = 16 << 10;
/// The most that a record's framing takes.
const RECORD_OVERHEAD: usize = 21;
/// What a broker takes in one request by default.
const MAX_LINE_BYTES: usize = 100 << 20;
const READ_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Flags {
    /// It is created if the cluster creates topics on first use
    #[arg(value_parser = args::topic)]
    topic: String,
    /// What standard input holds
    #[arg(long, value_enum, default_value_t = Input::Text, value_name = "FORMAT")]
    input: Input,
    /// With --input json: write each record to the partition that it names
    #[arg(long, conflicts_with = "partition")]
    keep_partitions: bool,
    /// With --input json: keep each record's timestamp, by which retention then goes
    #[arg(long)]
    keep_timestamps: bool,
    /// The key of every record
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Each line is a key, this text and a value. Blank lines are skipped
    #[arg(long, value_name = "TEXT", conflicts_with = "key", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header of every record; it may be repeated
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = args::pair)]
    headers: Vec<(String, String)>,
    /// Write only here. Otherwise keys go where the Java client puts them, and the rest round robin
    #[arg(short, long, value_name = "NUMBER", value_parser = args::partition())]
    #[arg(allow_negative_numbers = true)]
    partition: Option<i32>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Input {
    /// Each line is a value
    Text,
    /// Records as `consume -o json` prints them
    Json,
}

/// A record, as the input gives it.
#[derive(Default)]
struct Entry {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    partition: Option<i32>,
    timestamp_ms: Option<i64>,
}

impl Flags {
    /// What clap cannot see, since it depends on a value.
    pub fn check(&self) -> Result<()> {
        let (has_keys, keeps) = (
            self.key.is_some() || self.key_separator.is_some(),
            self.keep_partitions || self.keep_timestamps,
        );
        match self.input {
            Input::Text => ensure!(!keeps, "--keep-partitions and --keep-timestamps need --input json"),
            Input::Json => ensure!(!has_keys, "with --input json, each record has its own key"),
        }
        Ok(())
    }

    /// The topic's, if it deletes by age.
    async fn retention_ms(&self) -> Result<Option<i64>> {
        let configs =
            self.remote.bootstrap.connect().await?.admin(ConfigsOf::Topic(self.topic.clone())).await?;
        let value = |name| value_of(&configs, name);
        let expires = value("cleanup.policy").is_some_and(|policy| policy.contains("delete"))
            && value("message.timestamp.type") != Some("LogAppendTime");
        Ok(value("retention.ms").and_then(|ms| ms.parse().ok()).filter(|ms| expires && *ms >= 0))
    }
}

pub async fn run(flags: Flags) -> Result<()> {
    let mut leaders = Leaders::find(flags.remote.bootstrap.client(), &flags.topic, true).await?;
    let partitions = leaders.partitions(flags.partition)?;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let identity =
        leaders.call(partitions[0], 0..=4, &request, |reply| check(reply.error_code).map(|()| reply)).await?;
    let retention_ms = match flags.keep_timestamps {
        true => flags.retention_ms().await.context("--keep-timestamps must know the topic's retention.ms")?,
        false => None,
    };
    let mut producer =
        Producer { flags: &flags, leaders, partitions, identity, retention_ms, batches: BTreeMap::new() };
    let outcome = producer.copy_lines().await;
    let written: Vec<_> = producer.batches.into_values().filter_map(|pending| pending.written).collect();
    let count: u64 = written.iter().map(|it| it.records).sum();
    outcome.with_context(|| format!("stopped after {count} acknowledged records"))?;
    flags.remote.output.print(&written)
}

struct Producer<'a> {
    flags: &'a Flags,
    leaders: Leaders,
    partitions: Vec<i32>,
    identity: InitProducerIdResponse,
    /// Only where records keep their timestamps.
    retention_ms: Option<i64>,
    batches: BTreeMap<i32, PendingBatch>,
}

/// One partition's next batch.
#[derive(Default)]
struct PendingBatch {
    builder: Builder,
    records: i32,
    first_timestamp_ms: i64,
    bytes: usize,
    next_sequence: i32,
    written: Option<Written>,
}

impl Producer<'_> {
    async fn copy_lines(&mut self) -> Result<()> {
        let mut input = BufReader::with_capacity(READ_BYTES, std::io::stdin().lock());
        // Each run begins elsewhere, or runs of one line would all go to one partition.
        let first_turn = self.identity.producer_id.0 as usize;
        // The lines of a record that has not ended, and the number of the first.
        let (mut lines, mut first) = (Vec::new(), 1);
        for number in 1usize.. {
            // What has been typed so far must not wait for the next line.
            if !input.buffer().contains(&b'\n') {
                self.send_all().await?;
            }
            if lines.is_empty() {
                first = number;
            }
            let room = MAX_LINE_BYTES - lines.len();
            let parsed = match (&mut input).take(room as u64).read_until(b'\n', &mut lines)? {
                0 if lines.is_empty() => break,
                0 => Err(json::fault(&lines)),
                _ => self.parse(&mut lines, number == 1),
            };
            let turn = first_turn.wrapping_add(number);
            match parsed.and_then(|entry| entry.map(|entry| self.place(entry, turn)).transpose()) {
                Ok(Some((partition, entry))) => self.add(partition, &entry).await?,
                Ok(None) => {}
                Err(error) => return self.send_all().await.and(Err(error.context(format!("line {first}")))),
            }
        }
        Ok(())
    }

    /// Empties `lines`, unless their record goes on in the next.
    fn parse(&self, lines: &mut Vec<u8>, is_first: bool) -> Result<Option<Entry>> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        ensure!(lines.len() < MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
        if is_first {
            ensure!(
                !matches!(lines[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
                "the input is UTF-16; save it as UTF-8"
            );
            lines.drain(..if lines.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
        }
        let entry = match self.flags.input {
            Input::Text => self.split(lines)?,
            Input::Json if lines.trim_ascii().is_empty() => None,
            Input::Json => match json::parse(lines)? {
                None => return Ok(None),
                entry => entry,
            },
        };
        lines.clear();
        Ok(entry)
    }

    /// `None` for a blank line where each must have a key.
    fn split(&self, line: &[u8]) -> Result<Option<Entry>> {
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        let entry = |key: Option<&[u8]>, value: &[u8]| {
            Ok(Some(Entry { key: key.map(Vec::from), value: Some(value.into()), ..Entry::default() }))
        };
        let Some(separator) = &self.flags.key_separator else {
            return entry(self.flags.key.as_ref().map(String::as_bytes), line);
        };
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
        let at = at.with_context(|| {
            let hint = if separator == r"\t" { r"; a shell gives a tab for $'\t'" } else { "" };
            format!("it has no {separator:?} after its key{hint}")
        })?;
        entry(Some(&line[..at]), &line[at + separator.len()..])
    }

    /// Chooses its partition, and whether it keeps its timestamp.
    fn place(&self, mut entry: Entry, turn: usize) -> Result<(i32, Entry)> {
        entry.timestamp_ms.take_if(|_| !self.flags.keep_timestamps);
        if let Some((stamped, retention_ms)) = entry.timestamp_ms.zip(self.retention_ms) {
            ensure!(
                now_ms() - stamped < retention_ms,
                "it is older than the topic's retention.ms of {retention_ms}, and would soon be deleted; raise \
                 that, or leave out --keep-timestamps"
            );
        }
        if self.flags.keep_partitions {
            let partition = entry.partition.context("it names no partition to keep")?;
            self.leaders.topic().partition(partition)?;
            return Ok((partition, entry));
        }
        // Records without a key that were in one partition stay in one, and so keep their order.
        let turn =
            entry.key.as_deref().map(java_hash).or(entry.partition.map(|it| it as usize)).unwrap_or(turn);
        Ok((self.partitions[turn % self.partitions.len()], entry))
    }

    async fn add(&mut self, partition: i32, entry: &Entry) -> Result<()> {
        let own = entry.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let added = self.flags.headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let mut content = Vec::new();
        put_content(
            &mut content,
            entry.key.as_deref(),
            entry.value.as_deref(),
            &Vec::from_iter(own.chain(added)),
        );
        let bytes = RECORD_OVERHEAD + content.len();
        if self.batches.get(&partition).is_some_and(|pending| pending.bytes + bytes > BATCH_BYTES) {
            self.send(partition).await?;
        }
        let (pending, stamped) =
            (self.batches.entry(partition).or_default(), entry.timestamp_ms.unwrap_or_else(now_ms));
        if pending.records == 0 {
            pending.first_timestamp_ms = stamped;
        }
        pending.builder.push_later(&content, stamped - pending.first_timestamp_ms);
        pending.records += 1;
        pending.bytes += bytes;
        Ok(())
    }

    async fn send_all(&mut self) -> Result<()> {
        for partition in Vec::from_iter(self.batches.keys().copied()) {
            self.send(partition).await?;
        }
        Ok(())
    }

    async fn send(&mut self, partition: i32) -> Result<()> {
        let Some(pending) = self.batches.get_mut(&partition).filter(|pending| pending.records > 0) else {
            return Ok(());
        };
        let records = std::mem::take(&mut pending.records);
        let batch = std::mem::take(&mut pending.builder)
            .finish(Timestamp(pending.first_timestamp_ms))
            .sent_by(
                ProducerId(self.identity.producer_id.0),
                self.identity.producer_epoch,
                pending.next_sequence,
            )
            .to_vec_at(Offset(0), LeaderEpoch(-1));
        let request =
            produce::request(&self.flags.topic, partition, Acks::All, REQUEST_TIMEOUT_MS, batch.into());
        let first_offset =
            self.leaders.call(partition, produce::VERSIONS, &request, produce::base_offset).await?;
        (pending.bytes, pending.next_sequence) = (0, pending.next_sequence.wrapping_add(records) & i32::MAX);
        let written =
            pending.written.get_or_insert(Written { partition, records: 0, first_offset, last_offset: 0 });
        written.records += records as u64;
        written.last_offset = first_offset + i64::from(records) - 1;
        Ok(())
    }
}

fn java_hash(key: &[u8]) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize
}

#[derive(Serialize)]
struct Written {
    partition: i32,
    records: u64,
    first_offset: i64,
    last_offset: i64,
}

impl Row for Written {
    const COLUMNS: &[&str] = &["PARTITION", "RECORDS", "FIRST-OFFSET", "LAST-OFFSET"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.partition.to_string(),
            self.records.to_string(),
            self.first_offset.to_string(),
            self.last_offset.to_string(),
        ]
    }
}
