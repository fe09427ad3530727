//! A Tailrace broker. [`serve`] runs one on a [`tailrace_host::Host`], real or simulated.
//!
//! Each of `cluster`, `services`, `ops` and `frontends` uses only those before it, and `app` joins them.
//! `docs/architecture.md` is the map.

mod app;
mod cluster;
mod frontends;
mod ops;
mod services;

pub use app::{Ending, serve};
pub use cluster::{External, Http, Options, RocketMq, Tls};
pub use frontends::files_for_logs;
