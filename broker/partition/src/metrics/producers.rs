//! The room for idempotent producers, and what a lack of it costs: [`Producers`].

use prometheus::{IntCounter, IntGauge, Registry};

use super::registered;

pub struct Producers {
    pub remembered: IntGauge,
    pub limit: IntGauge,
    pub evicted: IntCounter,
    pub slowed: IntCounter,
}

impl Producers {
    pub(super) fn new(registry: &Registry) -> Producers {
        let gauge = |name, help| registered(registry, IntGauge::new(name, help));
        let counter = |name, help| registered(registry, IntCounter::new(name, help));
        Producers {
            remembered: gauge(
                "tailrace_producers",
                "Idempotent producers, once for each replica that remembers one.",
            ),
            limit: gauge("tailrace_producers_limit", "How many of them this broker has memory for."),
            evicted: counter(
                "tailrace_producers_evicted_total",
                "Idle producers that were forgotten to make room.",
            ),
            slowed: counter(
                "tailrace_producers_slowed_total",
                "Batches of new producers that were refused for lack of room.",
            ),
        }
    }
}
