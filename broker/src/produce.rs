//! `tailrace produce`: an idempotent producer with `acks=all`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use serde::Serialize;
use tailrace_client::produce::{self, Acks};
use tailrace_client::{Leaders, check};

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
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

pub async fn run(flags: Flags) -> Result<()> {
    let mut leaders = Leaders::find(flags.remote.bootstrap.client(), &flags.topic, true).await?;
    let partitions = leaders.partitions(flags.partition)?;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let identity =
        leaders.call(partitions[0], 0..=4, &request, |reply| check(reply.error_code).map(|()| reply)).await?;
    let mut producer = Producer { flags: &flags, leaders, partitions, identity, batches: BTreeMap::new() };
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
    batches: BTreeMap<i32, PendingBatch>,
}

/// One partition's next batch.
#[derive(Default)]
struct PendingBatch {
    records: Vec<Record>,
    bytes: usize,
    next_sequence: i32,
    written: Option<Written>,
}

impl Producer<'_> {
    async fn copy_lines(&mut self) -> Result<()> {
        let mut input = BufReader::with_capacity(READ_BYTES, std::io::stdin().lock());
        // Each run begins elsewhere, or runs of one line would all go to one partition.
        let first_turn = self.identity.producer_id.0 as usize;
        for number in 1usize.. {
            // What has been typed so far must not wait for the next line.
            if !input.buffer().contains(&b'\n') {
                self.send_all().await?;
            }
            let mut line = Vec::new();
            if (&mut input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let parts = self.split(&line, number == 1).with_context(|| format!("line {number}"));
            if parts.is_err() {
                self.send_all().await?;
            }
            let Some((key, value)) = parts? else { continue };
            let turn = key.as_deref().map_or(first_turn.wrapping_add(number), java_hash);
            self.add(self.partitions[turn % self.partitions.len()], key, value).await?;
        }
        Ok(())
    }

    /// `None` for a blank line where each must have a key.
    fn split(&self, mut line: &[u8], is_first: bool) -> Result<Option<(Option<Bytes>, Bytes)>> {
        ensure!(line.len() < MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
        if is_first {
            ensure!(
                !matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
                "the input is UTF-16; save it as UTF-8"
            );
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        let Some(separator) = &self.flags.key_separator else {
            return Ok(Some((self.flags.key.clone().map(Bytes::from), Bytes::copy_from_slice(line))));
        };
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
        let at = at.with_context(|| {
            let hint = if separator == r"\t" { r"; a shell gives a tab for $'\t'" } else { "" };
            format!("it has no {separator:?} after its key{hint}")
        })?;
        let (key, value) = (&line[..at], &line[at + separator.len()..]);
        Ok(Some((Some(Bytes::copy_from_slice(key)), Bytes::copy_from_slice(value))))
    }

    async fn add(&mut self, partition: i32, key: Option<Bytes>, value: Bytes) -> Result<()> {
        let headers = self.flags.headers.iter();
        let header_bytes: usize = headers.clone().map(|(name, value)| name.len() + value.len()).sum();
        let bytes = RECORD_OVERHEAD + key.as_ref().map_or(0, Bytes::len) + value.len() + header_bytes;
        if self.batches.get(&partition).is_some_and(|pending| pending.bytes + bytes > BATCH_BYTES) {
            self.send(partition).await?;
        }
        let pending = self.batches.entry(partition).or_default();
        let index = pending.records.len() as i32;
        pending.bytes += bytes;
        pending.records.push(Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: self.identity.producer_id.0,
            producer_epoch: self.identity.producer_epoch,
            timestamp_type: TimestampType::Creation,
            offset: index.into(),
            sequence: pending.next_sequence.wrapping_add(index),
            timestamp: now_ms(),
            key,
            value: Some(value),
            headers: headers.map(|(name, value)| (name.clone().into(), Some(value.clone().into()))).collect(),
        });
        Ok(())
    }

    async fn send_all(&mut self) -> Result<()> {
        for partition in Vec::from_iter(self.batches.keys().copied()) {
            self.send(partition).await?;
        }
        Ok(())
    }

    async fn send(&mut self, partition: i32) -> Result<()> {
        let Some(pending) = self.batches.get_mut(&partition).filter(|pending| !pending.records.is_empty())
        else {
            return Ok(());
        };
        let (records, mut batch) = (std::mem::take(&mut pending.records), BytesMut::new());
        RecordBatchEncoder::encode(
            &mut batch,
            &records,
            &RecordEncodeOptions { version: 2, compression: Compression::None },
        )?;
        let request =
            produce::request(&self.flags.topic, partition, Acks::All, REQUEST_TIMEOUT_MS, batch.freeze());
        let first_offset =
            self.leaders.call(partition, produce::VERSIONS, &request, produce::base_offset).await?;
        (pending.bytes, pending.next_sequence) =
            (0, pending.next_sequence.wrapping_add(records.len() as i32) & i32::MAX);
        let written =
            pending.written.get_or_insert(Written { partition, records: 0, first_offset, last_offset: 0 });
        written.records += records.len() as u64;
        written.last_offset = first_offset + records.len() as i64 - 1;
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
