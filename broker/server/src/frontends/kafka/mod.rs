//! Kafka's protocol: `network` for the connections, and for the APIs a folder for each subject, with a file
//! for each API.
//!
//! The `table` routes a request, and ApiVersions shows it. An API gets a
//! [`RequestContext`](context::RequestContext) on its connection's `session`, calls an operation, and gives
//! back a `pending` reply.

mod acls;
mod cluster;
mod configs;
mod groups;
mod logins;
mod quotas;
mod records;
mod shares;
mod topics;
mod transactions;

mod commits;
mod context;
mod errors;
mod fetch_session;
mod first_error;
mod metrics;
mod network;
mod pending;
mod session;
mod table;

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use crate::ops::ChangeOptions;

pub use network::KafkaServer;

/// For requests without a timeout, and for the zero that some clients send by default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

/// When a request to change something stops waiting.
fn deadline(timeout_ms: i32) -> Instant {
    Instant::now() + if timeout_ms > 0 { millis(timeout_ms) } else { DEFAULT_TIMEOUT }
}

fn change_options(validate_only: bool, timeout_ms: i32) -> ChangeOptions {
    ChangeOptions { validate_only, deadline: deadline(timeout_ms) }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// A few bytes of request can buy kilobytes of reply, so what is named twice is answered once.
fn distinct<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}
