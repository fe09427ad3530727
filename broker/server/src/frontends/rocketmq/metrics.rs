//! Counts connections, how long each kind of call takes, and how they are refused: [`Metrics`].

use std::sync::OnceLock;
use std::time::Duration;

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry};
use tailrace_partition::{BUCKETS_SECONDS, registered};
use tailrace_rocketmq::Code;

use super::service::Method;

pub struct Metrics {
    pub connections: IntGauge,
    durations: HistogramVec,
    /// Spares each call a lookup by name.
    by_method: [OnceLock<Histogram>; Method::Other as usize + 1],
    refusals: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Metrics {
        let connections =
            IntGauge::new("tailrace_rocketmq_connections", "Open connections of RocketMQ's clients.");
        let durations = HistogramOpts::new(
            "tailrace_rocketmq_request_seconds",
            "From a call's arrival until its reply is ready.",
        );
        let refusals = Opts::new(
            "tailrace_rocketmq_request_errors_total",
            "Calls, or messages in them, that were refused.",
        );
        Metrics {
            connections: registered(registry, connections),
            durations: registered(
                registry,
                HistogramVec::new(durations.buckets(BUCKETS_SECONDS.into()), &["call"]),
            ),
            by_method: Default::default(),
            refusals: registered(registry, IntCounterVec::new(refusals, &["call", "error"])),
        }
    }

    pub fn answered(&self, method: Method, took: Duration) {
        let durations = self.by_method[method as usize]
            .get_or_init(|| self.durations.with_label_values(&[format!("{method:?}")]));
        durations.observe(took.as_secs_f64());
    }

    pub fn refused(&self, method: Method, code: Code) {
        self.refusals.with_label_values(&[&format!("{method:?}"), code.as_str_name()]).inc();
    }
}
