//! A Kafka client: a [`Connection`] to one broker, a [`Client`] that finds brokers, and the [`Leaders`] of a
//! topic, which it follows through failovers.
//!
//! It reaches the network and randomness through `tailrace_host`, reads only tokio's clock and spawns nothing,
//! so it also runs in the seeded simulation. [`fetch`], [`list_offsets`] and [`produce`] build requests and read
//! replies without any I/O.

mod admin;
mod client;
mod config;
mod connection;
mod consumer;
mod coordinator;
mod error;
pub mod fetch;
mod frame;
mod leaders;
pub mod list_offsets;
mod metadata;
pub mod produce;
mod sasl;
#[cfg(test)]
mod tests;
mod transport;
mod versions;

pub use client::Client;
pub use config::{Config, Decoding, LoadSecurity, Security, Timeouts};
pub use connection::Connection;
pub use coordinator::{Coordinator, CoordinatorKey};
pub use error::{Error, Result, check, check_explained};
pub use frame::encode_request;
pub use leaders::Leaders;
pub use metadata::{TopicMetadata, topic_name};
pub use sasl::{Credentials, SaslMechanism};
pub use versions::Versions;
