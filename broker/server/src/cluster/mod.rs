//! A broker's place in its cluster.
//!
//! A [`Node`] exists from the start of a run. `lifecycle` takes it from bootstrap to a registered [`Broker`], and to
//! its shutdown. `controller` is what the quorum's leader does, and how the others reach it.

pub mod backup_source;
mod broker;
pub mod controller;
mod cut_gate;
pub mod gossip;
pub mod lifecycle;
mod node;
mod options;

pub use broker::Broker;
pub use node::Node;
pub use options::{External, Http, Options, RocketMq, Tls};
