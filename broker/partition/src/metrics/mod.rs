//! What one broker counts as it works: [`Metrics`].

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{CounterVec, Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry};
use tailrace_types::BrokerId;

use super::guards::Guards;
use super::producers::Producers;
use super::requests::Requests;
use super::traffic::TrafficByTopic;

pub(super) const BUCKETS_SECONDS: &[f64] =
    &[0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

/// Each broker has a registry of its own, because a simulation runs several in one process.
pub struct Metrics {
    pub(super) registry: Registry,
    pub traffic: TrafficByTopic,
    pub requests: Requests,
    pub guards: Guards,
    pub producers: Producers,
    pub unreadable_records: IntCounter,
    connections: IntGauge,
    fenced_brokers: IntCounter,
    scrubbed_bytes: IntCounter,
    damage_found: IntCounter,
    damage_repaired: IntCounter,
    refills: IntCounter,
    isr_shrinks: IntCounter,
    isr_expands: IntCounter,
    syncs: Histogram,
    slowdowns: CounterVec,
}

#[derive(Clone, Copy)]
pub enum Slowdown {
    ProduceQuota,
    FetchQuota,
    Backpressure,
}

const SLOWDOWNS: [&str; 3] = ["produce_quota", "fetch_quota", "backpressure"];

pub(super) fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect("the name is valid");
    registry.register(Box::new(metric.clone())).expect("the name is unique");
    metric
}

impl Default for Metrics {
    fn default() -> Metrics {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the names are unique");
        let counter = |name, help| registered(&registry, IntCounter::new(name, help));
        let syncs =
            HistogramOpts::new("tailrace_log_sync_seconds", "How long syncs and checkpoints of logs take.");
        let slowdowns = Opts::new("tailrace_throttled_seconds_total", "Pauses that connections were given.");
        let slowdowns = registered(&registry, CounterVec::new(slowdowns, &["cause"]));
        SLOWDOWNS.iter().for_each(|cause| drop(slowdowns.with_label_values(&[cause])));
        Metrics {
            traffic: TrafficByTopic::default(),
            requests: Requests::new(&registry),
            guards: Guards::new(&registry),
            producers: Producers::new(&registry),
            unreadable_records: counter(
                "tailrace_view_unreadable_records_total",
                "Records that a view's filter could not read, and so left out.",
            ),
            fenced_brokers: counter(
                "tailrace_fenced_brokers_total",
                "Silent brokers that this broker fenced as the controller.",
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
            connections: registered(
                &registry,
                IntGauge::new("tailrace_client_connections", "Open connections of Kafka clients."),
            ),
            syncs: registered(&registry, Histogram::with_opts(syncs.buckets(BUCKETS_SECONDS.into()))),
            slowdowns,
            registry,
        }
    }
}

impl Metrics {
    pub fn changed_isr(&self, before: &[BrokerId], after: &[BrokerId]) {
        self.isr_shrinks.inc_by(before.iter().filter(|id| !after.contains(id)).count() as u64);
        self.isr_expands.inc_by(after.iter().filter(|id| !before.contains(id)).count() as u64);
    }

    pub fn synced(&self, took: Duration) {
        self.syncs.observe(took.as_secs_f64());
    }

    pub fn slowed(&self, cause: Slowdown, pause: Duration) {
        if !pause.is_zero() {
            self.slowdowns.with_label_values(&[SLOWDOWNS[cause as usize]]).inc_by(pause.as_secs_f64());
        }
    }

    /// Client connections that opened (1) or closed (-1).
    pub fn count_connections(&self, change: i64) {
        self.connections.add(change);
    }

    /// On the controller: a silent broker was fenced.
    pub fn fenced_broker(&self) {
        self.fenced_brokers.inc();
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
