//! The Kubernetes operator for Tailrace.
//!
//! [`resources`] defines what users write. `cluster`, `topic`, `group` and `user` each observe, plan
//! without I/O, and apply; start at their `plan.rs`. They learn what the brokers hold from an `admin_client`.

mod admin_client;
mod bare_keys;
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
mod login;
mod metrics;
#[cfg(test)]
mod mock_broker;
mod ownership;
mod process;
pub mod reference;
pub mod resources;
mod secrets;
mod tenants;
mod topic;
mod user;
mod work_queue;

pub use environment::Environment;
pub use process::{Installation, run, uninstall};
