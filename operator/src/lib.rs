//! The Kubernetes operator for Tailrace.
//!
//! [`resources`] defines what users write. `cluster`, `topic`, `group` and `user` each observe, plan
//! without I/O, and apply; start at their `plan.rs`. They learn what the brokers hold from a `link`.

mod bare_keys;
mod claims;
mod cluster;
mod conditions;
mod configs;
mod context;
mod controllers;
pub mod crds;
mod environment;
#[cfg(test)]
mod fixtures;
mod group;
mod lease;
mod link;
mod login;
mod metrics;
#[cfg(test)]
mod mock_broker;
mod process;
pub mod reference;
pub mod resources;
mod secrets;
mod tenants;
mod topic;
mod user;
mod wake;

pub use environment::Environment;
pub use process::{Installation, run, uninstall};
