//! What is measured, and what Tailrace aims for: [`WORKLOADS`].

use crate::measure::Round;
use Target::{AtLeast, AtMost};

#[derive(Clone, Copy)]
pub struct Workload {
    /// For `--workload`.
    pub name: &'static str,
    pub title: &'static str,
    /// Every partition has a replica on each.
    pub brokers: usize,
    /// For clients and for replication.
    pub tls: bool,
    pub work: Work,
    pub figures: &'static [(Figure, Option<Target>)],
}

#[derive(Clone, Copy)]
pub enum Work {
    Stream(Stream),
    /// The stream, while another consumer reads old records from the disk.
    StreamBesideBacklog(Stream),
    /// The stream, and then the same bytes through a relay that does nothing else.
    StreamBesideFloor(Stream),
    /// Apache Kafka's `ProducerPerformance`.
    StockProducer {
        records: i64,
        record_bytes: usize,
    },
    Commits {
        connections: i32,
    },
    /// Share consumers drain what the stream wrote.
    Queue(Stream),
    Restart,
    WideTopic {
        partitions: i32,
    },
}

/// Idempotent `acks=all` producers, and a consumer that reads everything.
#[derive(Clone, Copy)]
pub struct Stream {
    pub partitions: i32,
    pub producers: i32,
    pub record_bytes: usize,
    pub batch_records: usize,
    pub lz4: bool,
    pub flush: bool,
    /// Of all producers together. Left out, they send as fast as they are answered.
    pub bytes_per_second: Option<f64>,
}

const fn stream(producers: i32, record_bytes: usize, batch_records: usize) -> Stream {
    Stream {
        partitions: 6,
        producers,
        record_bytes,
        batch_records,
        lz4: false,
        flush: false,
        bytes_per_second: None,
    }
}

// One more record would not fit in 16 KiB, or in `max.message.bytes`, beside the headers.
pub const KIB_BATCHED: Stream = stream(12, 1024, 15);
const SMALL_BATCHED: Stream = stream(12, 100, 148);
pub const LARGE: Stream = stream(6, 1024, 970);
pub const STEADY: Stream = Stream { bytes_per_second: Some(3e6), ..stream(6, 1024, 15) };

const fn row(
    name: &'static str,
    title: &'static str,
    work: Work,
    figures: &'static [(Figure, Option<Target>)],
) -> Workload {
    Workload { name, title, brokers: 3, tls: false, work, figures }
}

const fn alone(workload: Workload) -> Workload {
    Workload { brokers: 1, ..workload }
}

const fn encrypted(workload: Workload) -> Workload {
    Workload { tls: true, ..workload }
}

const LEVEL: &[(Figure, Option<Target>)] = &[(RECORDS, Some(AtLeast(1.0)))];

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    row("1k-batched", "1 KiB records in 16 KiB batches, 12 producers", Work::Stream(KIB_BATCHED),
        &[(RECORDS, Some(AtLeast(3.0))), (BROKER_CPU, None), (CLIENT_CPU, None), (RESIDENT, None)]),
    row("100b-batched", "100 B records in 16 KiB batches, 12 producers", Work::Stream(SMALL_BATCHED),
        &[(RECORDS, Some(AtLeast(3.0)))]),
    row("single-3", "One 100 B record a request, 3 producers", Work::Stream(stream(3, 100, 1)),
        &[(RECORDS, Some(AtLeast(10.0))), (BROKER_CPU, None)]),
    row("single-48", "One 100 B record a request, 48 producers", Work::Stream(stream(48, 100, 1)),
        &[(RECORDS, Some(AtLeast(5.0)))]),
    row("steady", "A steady 3 MB/s", Work::Stream(STEADY),
        &[(MEDIAN_LATENCY, None), (TAIL_LATENCY, Some(AtMost(1.0 / 3.0)))]),
    row("commits", "Offset commits of one group, 3 connections", Work::Commits { connections: 3 },
        &[(COMMITS, Some(AtLeast(4.0)))]),
    row("share", "Share consumers, 100 B records, 12 consumers", Work::Queue(SMALL_BATCHED),
        &[(RECORDS, Some(AtLeast(1.0))), (BROKER_CPU, None)]),
    row("1mb", "1 MB batches, 6 producers", Work::Stream(LARGE),
        &[(MEGABYTES, Some(AtLeast(1.5))), (CPU_PER_GB, None), (ANONYMOUS, Some(AtMost(0.05))), (RESIDENT, None)]),
    row("1k-lz4", "1 KiB records in 16 KiB batches, lz4", Work::Stream(Stream { lz4: true, ..KIB_BATCHED }), LEVEL),
    row("100b-lz4", "100 B records in 16 KiB batches, lz4", Work::Stream(Stream { lz4: true, ..SMALL_BATCHED }), LEVEL),
    row("1k-flushed", "1 KiB records in 16 KiB batches, flush.messages=1",
        Work::Stream(Stream { flush: true, ..KIB_BATCHED }), LEVEL),
    row("single-flushed", "One 100 B record a request, 48 producers, flush.messages=1",
        Work::Stream(Stream { flush: true, ..stream(48, 100, 1) }), LEVEL),
    row("backlog", "A steady 3 MB/s beside a consumer that reads from the disk", Work::StreamBesideBacklog(STEADY),
        &[(TAIL_LATENCY, None)]),
    row("stock", "Kafka's ProducerPerformance, 1 KiB records", Work::StockProducer { records: 500_000, record_bytes: 1024 },
        &[(RECORDS, None), (BROKER_CPU, None)]),
    row("wide", "A topic of 3,000 partitions", Work::WideTopic { partitions: 3000 },
        &[(UNTIL_WRITTEN, Some(AtMost(0.2))), (IDLE_CORES, Some(AtMost(0.2))), (RESIDENT, Some(AtMost(0.1)))]),
    encrypted(row("tls-1k", "Under TLS, 1 KiB records in 16 KiB batches, 12 producers",
        Work::Stream(KIB_BATCHED), &[(RECORDS, Some(AtLeast(1.5))), (BROKER_CPU, None), (CLIENT_CPU, None)])),
    encrypted(row("tls-1mb", "Under TLS, 1 MB batches, 6 producers", Work::Stream(LARGE),
        &[(MEGABYTES, Some(AtLeast(1.5))), (BROKER_CPU, None), (CLIENT_CPU, None)])),
    alone(row("alone-100b", "One broker, 100 B records in 16 KiB batches", Work::Stream(SMALL_BATCHED),
        &[(RECORDS, None), (BROKER_CPU, Some(AtMost(0.5)))])),
    alone(row("alone-1mb", "One broker, 1 MB batches", Work::StreamBesideFloor(LARGE),
        &[(MEGABYTES, None), (CPU_PER_GB, Some(AtMost(2.0 / 3.0))), (ABOVE_FLOOR, None)])),
    alone(row("restart", "Restart of one broker", Work::Restart, &[(UNTIL_WRITTEN, Some(AtMost(0.1)))])),
];

#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub more_is_better: bool,
    pub of: fn(&Round) -> f64,
}

const fn rate(name: &'static str, of: fn(&Round) -> f64) -> Figure {
    Figure { name, more_is_better: true, of }
}

const fn cost(name: &'static str, of: fn(&Round) -> f64) -> Figure {
    Figure { name, more_is_better: false, of }
}

const MIB: f64 = (1 << 20) as f64;
const RECORDS: Figure = rate("records a second", |round| round.records / round.seconds);
const COMMITS: Figure = rate("commits a second", RECORDS.of);
const MEGABYTES: Figure = rate("MB a second", |round| round.bytes / round.seconds / 1e6);
const BROKER_CPU: Figure =
    cost("brokers' CPU, µs a record", |round| round.broker_cpu_seconds / round.records * 1e6);
const CLIENT_CPU: Figure =
    cost("client's CPU, µs a record", |round| round.client_cpu_seconds / round.records * 1e6);
const CPU_PER_GB: Figure = cost("broker's CPU, s a GB", |round| round.broker_cpu_seconds / round.bytes * 1e9);
const ABOVE_FLOOR: Figure =
    cost("CPU, times the kernel's floor", |round| (CPU_PER_GB.of)(round) / round.floor_seconds_per_gb);
const MEDIAN_LATENCY: Figure = cost("write to read, p50, ms", |round| round.latency_ms(0.5));
const TAIL_LATENCY: Figure = cost("write to read, p99, ms", |round| round.latency_ms(0.99));
const UNTIL_WRITTEN: Figure = cost("seconds until written", |round| round.seconds);
const IDLE_CORES: Figure = cost("cores used at rest", |round| round.idle_cores);
const RESIDENT: Figure = cost("largest broker's resident memory, MiB", |round| round.resident_bytes / MIB);
const ANONYMOUS: Figure = cost("largest broker's anonymous memory, MiB", |round| round.anonymous_bytes / MIB);

/// A bound on Tailrace's figure divided by Kafka's.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn verdict(self, ratio: f64) -> String {
        let (words, bound, met) = match self {
            AtLeast(bound) => ("at least", bound, ratio >= bound),
            AtMost(bound) => ("at most", bound, ratio <= bound),
        };
        format!("{words} {}: {}", (bound * 100.0).round() / 100.0, if met { "met" } else { "MISSED" })
    }
}
