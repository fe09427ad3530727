//! Counts connections, how long each API's requests take, and how they fail: [`Metrics`].

use std::sync::OnceLock;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry};
use tailrace_partition::{BUCKETS_SECONDS, registered};

const KEYS: usize = 128;

pub struct Metrics {
    pub connections: IntGauge,
    durations: HistogramVec,
    /// Spares each request a lookup by name. An API has no series before its first request.
    by_key: Box<[OnceLock<Histogram>]>,
    errors: IntCounterVec,
}

impl Metrics {
    pub(super) fn new(registry: &Registry) -> Metrics {
        let durations = HistogramOpts::new(
            "tailrace_request_seconds",
            "From a request's arrival until its reply is ready.",
        );
        let errors = Opts::new("tailrace_request_errors_total", "Replies with an error, by their first.");
        Metrics {
            connections: registered(
                registry,
                IntGauge::new("tailrace_client_connections", "Open connections of Kafka clients."),
            ),
            durations: registered(
                registry,
                HistogramVec::new(durations.buckets(BUCKETS_SECONDS.into()), &["api"]),
            ),
            by_key: (0..KEYS).map(|_| OnceLock::new()).collect(),
            errors: registered(registry, IntCounterVec::new(errors, &["api", "error"])),
        }
    }

    pub fn answered(&self, api_key: i16, took: Duration, error: i16) {
        let (Ok(api), Some(durations)) = (ApiKey::try_from(api_key), self.by_key.get(api_key as usize))
        else {
            return;
        };
        durations
            .get_or_init(|| self.durations.with_label_values(&[format!("{api:?}")]))
            .observe(took.as_secs_f64());
        if let Some(error) = ResponseError::try_from_code(error) {
            self.errors.with_label_values(&[format!("{api:?}"), format!("{error:?}")]).inc();
        }
    }
}
