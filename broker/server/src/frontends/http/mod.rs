//! The HTTP listener: health, readiness and metrics. `docs/metrics.md` lists the series.
//!
//! `/metrics` is what this broker counts ([`Metrics`]) and is asked at a scrape (`own`). For
//! `/metrics/cluster` it surveys all brokers, and turns what it hears into series (`cluster`, on a `page`).

mod cluster;
mod counters;
mod guards;
mod http;
mod limits;
mod own;
mod page;
mod producers;
mod requests;
mod tenants;
#[cfg(test)]
mod tests;
mod traffic;

pub use counters::{Metrics, Slowdown};
pub use guards::{Closure, OTHER_MECHANISM, Refusal};
pub use http::serve;
pub use traffic::Traffic;
