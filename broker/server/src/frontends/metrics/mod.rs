//! The metrics port: health, readiness and metrics. `docs/metrics.md` lists the series.
//!
//! `/metrics` is what this broker has counted, and what it is asked at a scrape (`own`). For `/metrics/cluster`
//! it takes a snapshot of all brokers, and turns that into series (`cluster`, on a `page`).

mod backup;
mod cluster;
mod limits;
mod listener;
mod own;
mod page;
mod tenants;
#[cfg(test)]
mod tests;
mod timers;
mod traffic;

pub use listener::serve;
