//! The Tailrace broker. [`serve`] runs one on a [`tailrace_host::Host`], real or simulated.
//!
//! `docs/architecture.md` is the map.

mod access;
mod api;
mod broker;
mod client;
mod controller;
mod coordinator;
mod limits;
mod membership;
mod metrics;
mod missed;
mod node;
mod options;
mod peer;
mod queues;
mod recompression;
mod refused;
mod replica;
mod serve;
mod set_aside;
mod storage;
mod stream;
mod survey;
mod throttle;
mod waits;

pub use limits::files_for_logs;
pub use options::{External, Options, Tls};
pub use serve::{Ending, serve};
