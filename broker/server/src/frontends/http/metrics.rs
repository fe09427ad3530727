//! Counts connections, how long each endpoint takes, and how requests fail: [`Metrics`].

use std::time::Duration;

use http::StatusCode;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry};
use tailrace_partition::{BUCKETS_SECONDS, registered};

pub struct Metrics {
    pub connections: IntGauge,
    durations: HistogramVec,
    errors: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Metrics {
        let connections =
            IntGauge::new("tailrace_http_connections", "Open connections to the API and the console.");
        let durations = HistogramOpts::new(
            "tailrace_http_request_seconds",
            "From a request's arrival until its reply begins.",
        );
        let errors = Opts::new("tailrace_http_request_errors_total", "Requests that were refused or failed.");
        let metrics = Metrics {
            connections: registered(registry, connections),
            durations: registered(
                registry,
                HistogramVec::new(durations.buckets(BUCKETS_SECONDS.into()), &["operation"]),
            ),
            errors: registered(registry, IntCounterVec::new(errors, &["status"])),
        };
        // An alert on a rise needs the series before the first failure.
        for status in ["401", "403", "429", "500", "503"] {
            metrics.errors.with_label_values(&[status]);
        }
        metrics
    }

    pub fn answered(&self, operation: &str, status: StatusCode, took: Duration) {
        self.durations.with_label_values(&[operation]).observe(took.as_secs_f64());
        if status.is_client_error() || status.is_server_error() {
            self.errors.with_label_values(&[status.as_str()]).inc();
        }
    }
}
