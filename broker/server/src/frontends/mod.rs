//! The protocols that a broker speaks. Each translates requests for `ops`, and decides nothing.

mod admin;
mod context;
pub mod http;
pub mod kafka;
pub mod limits;
pub mod metrics;
pub mod peer;
pub mod rocketmq;

pub use context::{FrontendContext, Running};
pub use limits::files_for_logs;
