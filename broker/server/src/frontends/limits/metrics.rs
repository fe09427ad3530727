//! Counts the connections that were not served: [`Refusals`].

use prometheus::{IntCounterVec, Registry};
use tailrace_partition::labelled_counters;

/// Why a connection was not served.
#[derive(Clone, Copy)]
pub enum Refusal {
    TooMany,
    TooManyFromAddress,
    Handshake,
    NoLogin,
}

const REFUSALS: [&str; 4] = ["max_connections", "max_connections_per_ip", "tls_handshake", "no_login"];

pub struct Refusals(IntCounterVec);

impl Refusals {
    pub(super) fn new(registry: &Registry) -> Refusals {
        Refusals(labelled_counters(
            registry,
            "tailrace_connections_refused_total",
            "Connections that were closed unserved.",
            "reason",
            &REFUSALS,
        ))
    }

    pub fn count(&self, why: Refusal) {
        self.0.with_label_values(&[REFUSALS[why as usize]]).inc();
    }
}
