//! Producers of timers, and a consumer of their target.

use std::ops::Range;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use tailrace_rig::batch::{self, Stored};
use tailrace_rig::{Acks, Batch, Client, Connection, check, fetch_request, frame, produce_request, wait};

use crate::load::{IN_FLIGHT, join};

pub const PARTITIONS: i32 = 6;
/// These stand for each record's key and time, and have their lengths.
const KEY: &str = "kkkkkkkkkkkkkkkk";
const TIME: &str = "ttttttttttttt";
const BATCH_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Shape {
    pub producers: u64,
    pub value_bytes: usize,
    /// `None` for as many as fit in 16 KiB.
    pub batch_records: Option<usize>,
    /// Of all producers together. `None` for as fast as they are answered.
    pub records_per_second: Option<f64>,
    pub is_cancel: bool,
}

#[derive(Clone)]
pub enum Until {
    /// The records with these numbers are written. Each has a key of its own.
    Numbers(Range<u64>),
    Elapsed(Duration),
}

pub fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}

/// Returns how many records were acknowledged, and the seconds that took.
pub fn write(
    client: &Client,
    topic: &str,
    shape: Shape,
    until: Until,
    due: &(impl Fn() -> i64 + Sync),
) -> Result<(u64, f64)> {
    let batch_records = shape.batch_records.unwrap_or(BATCH_BYTES / (shape.value_bytes + 65));
    let template = template(shape, batch_records)?;
    let connect = |index: u64| {
        let partition = index as i32 % PARTITIONS;
        let frame = frame(Connection::BY_NAME, &produce_request(topic, partition, Acks::All, &template))?;
        Ok((index, frame, client.leader(topic, partition)?, client.new_producer()?))
    };
    let writers: Vec<_> = (0..shape.producers).map(connect).collect::<Result<_>>()?;
    let (began, step) = (Instant::now(), batch_records as u64);
    let (numbers, limit) = match until {
        Until::Numbers(numbers) => (numbers, Duration::MAX),
        Until::Elapsed(limit) => (0..u64::MAX, limit),
    };
    let written = thread::scope(|scope| {
        let threads = writers.into_iter().map(|(index, mut frame, mut connection, producer)| {
            let (numbers, template) = (numbers.clone(), &template.0);
            scope.spawn(move || {
                let start = *places(&frame, template).first().context("no batch")?;
                let (keys, times) = (places(&frame, KEY.as_bytes()), places(&frame, TIME.as_bytes()));
                let (mut sent, mut in_flight) = (0, 0);
                for first in numbers
                    .clone()
                    .step_by(step as usize)
                    .skip(index as usize)
                    .step_by(shape.producers as usize)
                {
                    let turn = shape.records_per_second.map(|rate| (first - numbers.start) as f64 / rate);
                    thread::sleep(
                        Duration::from_secs_f64(turn.unwrap_or(0.0)).saturating_sub(began.elapsed()),
                    );
                    if began.elapsed() >= limit {
                        break;
                    }
                    keys.iter()
                        .zip(first..)
                        .for_each(|(at, number)| put_digits(&mut frame[*at..][..KEY.len()], number));
                    times.iter().for_each(|at| put_digits(&mut frame[*at..][..TIME.len()], due() as u64));
                    batch::stamp(&mut frame[start..][..template.len()], producer, sent.try_into()?);
                    connection.send_frame(&mut frame)?;
                    (sent, in_flight) = (sent + step, in_flight + 1);
                    if in_flight == IN_FLIGHT {
                        connection.receive_produced()?;
                        in_flight -= 1;
                    }
                }
                (0..in_flight).try_for_each(|_| connection.receive_produced().map(drop)).map(|()| sent)
            })
        });
        join(threads.collect())
    })?;
    Ok((written.into_iter().sum(), began.elapsed().as_secs_f64()))
}

fn template(shape: Shape, records: usize) -> Result<Batch> {
    let header = if shape.is_cancel { ("tailrace-cancel", "") } else { ("tailrace-deliver-at", TIME) };
    let record = |offset: i32| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: offset,
        timestamp: batch::now_ms(),
        key: Some(KEY.into()),
        value: Some(vec![b'v'; shape.value_bytes].into()),
        headers: [(header.0.into(), Some(header.1.into()))].into_iter().collect(),
    };
    let records = Vec::from_iter((0..records as i32).map(record));
    let (mut bytes, options) =
        (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut bytes, &records, &options)?;
    Ok(Batch(bytes))
}

fn places(bytes: &[u8], wanted: &[u8]) -> Vec<usize> {
    bytes.windows(wanted.len()).enumerate().filter(|(_, it)| *it == wanted).map(|(at, _)| at).collect()
}

fn put_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

/// A batch of a target, and when it was read.
pub struct Arrival {
    pub partition: i32,
    pub read_ms: f64,
    pub batch: Stored,
}

impl Arrival {
    /// Each record's number and due time.
    pub fn records(&self) -> Result<Vec<(u64, f64)>> {
        let number = |bytes: Option<&[u8]>| {
            anyhow::Ok(str::from_utf8(bytes.context("a field is null")?)?.parse::<u64>()?)
        };
        let of = |record: Record| {
            let due = record.headers.values().next().context("the header is gone")?;
            Ok((number(record.key.as_deref())?, number(due.as_deref())? as f64))
        };
        RecordBatchDecoder::decode(&mut self.batch.bytes.clone())?.records.into_iter().map(of).collect()
    }
}

/// Reads a new topic, through changes of leader, until it has so many records.
pub fn read(client: &Client, topic: &str, records: u64) -> Result<Vec<Arrival>> {
    let records = &AtomicI64::new(records as i64);
    let reader = |partition| {
        let (mut arrivals, mut next, mut progressed) = (Vec::new(), 0, Instant::now());
        let mut leader = client.leader(topic, partition)?;
        while records.load(Relaxed) > 0 {
            ensure!(progressed.elapsed() < wait::DEADLINE, "{} records have not come", records.load(Relaxed));
            let mut fetch = || {
                let reply =
                    leader.call(Connection::BY_NAME, &fetch_request(topic, [(partition, next)], 100))?;
                let data =
                    reply.responses.into_iter().flat_map(|it| it.partitions).next().context("no answer")?;
                check(data.error_code).and_then(|()| batch::split(data.records.unwrap_or_default()))
            };
            let Ok(batches) = fetch() else {
                leader = client.leader(topic, partition)?;
                continue;
            };
            for batch in batches {
                (next, progressed) = (batch.base_offset + batch.count, Instant::now());
                records.fetch_sub(batch.count, Relaxed);
                arrivals.push(Arrival { partition, read_ms: now_ms(), batch });
            }
        }
        Ok(arrivals)
    };
    let all =
        thread::scope(|scope| join((0..PARTITIONS).map(|it| scope.spawn(move || reader(it))).collect()))?;
    Ok(all.into_iter().flatten().collect())
}
