//! What replicas count as they work: [`Metrics`].

mod producers;
mod traffic;

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};
use tailrace_types::BrokerId;

use producers::Producers;
use traffic::TrafficByTopic;

pub use traffic::Traffic;

pub const BUCKETS_SECONDS: &[f64] = &[0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

pub struct Metrics {
    pub traffic: TrafficByTopic,

    pub producers: Producers,
    pub unreadable_records: IntCounter,

    scrubbed_bytes: IntCounter,
    damage_found: IntCounter,
    damage_repaired: IntCounter,
    refills: IntCounter,
    isr_shrinks: IntCounter,
    isr_expands: IntCounter,
    syncs: Histogram,
    closures: IntCounterVec,
}

pub fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the name is valid");
    registry.register(Box::new(metric.clone())).expect("the name is unique");
    metric
}

/// Each label value has a series from the start.
pub fn labelled_counters(
    registry: &Registry,
    name: &str,
    help: &str,
    label: &str,
    values: &[&str],
) -> IntCounterVec {
    let counters = registered(registry, IntCounterVec::new(Opts::new(name, help), &[label]));
    values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
    counters
}

/// Why a connection had to give up what it held.
#[derive(Clone, Copy)]
pub enum Closure {
    Idle,
    DeletedSegment,
    OpenFiles,
    ReplyMemory,
    UnreadReplies,
}

const CLOSURES: [&str; 5] = ["idle", "deleted_segment", "open_files", "reply_memory", "unread_replies"];

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> Metrics {
        let counter = |name, help| registered(registry, IntCounter::new(name, help));
        let syncs =
            HistogramOpts::new("tailrace_log_sync_seconds", "How long syncs and checkpoints of logs take.");
        Metrics {
            traffic: TrafficByTopic::default(),

            producers: Producers::new(registry),
            unreadable_records: counter(
                "tailrace_view_unreadable_records_total",
                "Records that a view's filter could not read, and so left out.",
            ),

            scrubbed_bytes: counter(
                "tailrace_scrubbed_bytes_total",
                "Bytes of stored batches checked for damage.",
            ),
            damage_found: counter(
                "tailrace_damage_found_total",
                "Damaged places found in this broker's logs.",
            ),
            damage_repaired: counter(
                "tailrace_damage_repaired_total",
                "Damaged places repaired from another replica.",
            ),
            refills: counter(
                "tailrace_damage_refills_total",
                "Damaged logs that were set aside, to be refilled.",
            ),
            isr_shrinks: counter(
                "tailrace_isr_shrinks_total",
                "Replicas that left an in-sync set under this leader.",
            ),
            isr_expands: counter(
                "tailrace_isr_expands_total",
                "Replicas that joined an in-sync set under this leader.",
            ),

            syncs: registered(registry, Histogram::with_opts(syncs.buckets(BUCKETS_SECONDS.into()))),
            closures: labelled_counters(
                registry,
                "tailrace_connections_evicted_total",
                "Connections that were closed to free what they held.",
                "reason",
                &CLOSURES,
            ),
        }
    }

    pub fn closed(&self, why: Closure, count: usize) {
        self.closures.with_label_values(&[CLOSURES[why as usize]]).inc_by(count as u64);
    }

    pub fn changed_isr(&self, before: &[BrokerId], after: &[BrokerId]) {
        self.isr_shrinks.inc_by(before.iter().filter(|id| !after.contains(id)).count() as u64);
        self.isr_expands.inc_by(after.iter().filter(|id| !before.contains(id)).count() as u64);
    }

    pub fn synced(&self, took: Duration) {
        self.syncs.observe(took.as_secs_f64());
    }

    pub fn scrubbed(&self, bytes: u64) {
        self.scrubbed_bytes.inc_by(bytes);
    }

    pub fn found_damage(&self, places: u64) {
        self.damage_found.inc_by(places);
    }

    pub fn refilled(&self) {
        self.refills.inc();
    }

    pub fn repaired_damage(&self, places: u64) {
        self.damage_repaired.inc_by(places);
    }
}
