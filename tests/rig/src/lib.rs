//! Broker processes ([`Cluster`]), networks and volumes that can fail ([`Network`], [`Volume`]), and
//! Tailrace's Kafka client in a blocking form ([`Client`], [`Connection`]).
//!
//! The crate stays apart from `tailrace-tests` so that it can be used without compiling librdkafka.

pub mod acl;
mod admin;
pub mod api;
mod authority;
pub mod batch;
mod calls;
mod client;
mod cluster;
mod committed;
mod connection;
pub mod http;
mod kafka;
mod login;
pub mod messages;
mod network;
mod ports;
mod process;
pub mod registry;
pub mod rocketmq;
pub mod s3;
mod sandbox;
pub mod scheduled;
pub mod share;
mod tap;
pub mod transaction;
mod transport;
mod volume;
pub mod wait;

pub use admin::{NewTopic, alter_request, delete_records_request};
pub use authority::{Authority, Identity, trusting};
pub use batch::{Batch, Producer};
pub use calls::{fetch_request, produce_request};
pub use client::{Client, Partition};
pub use cluster::{Broker, Cluster};
pub use committed::{Entry, committed_entries, table_of};
pub use connection::{Connection, check, frame, frame_in_latin1, refusal, text};
pub use kafka::Kafka;
pub use login::{Access, Login, PLAIN, SCRAM_256, SCRAM_512};
pub use network::{End, Network};
pub use ports::Ports;
pub use process::{Process, tail};
pub use sandbox::Sandbox;
pub use tailrace_client::list_offsets::{EARLIEST, LATEST};
pub use tailrace_client::produce::Acks;
pub use tailrace_client::{CoordinatorKey, topic_name};
pub use tap::Tap;
pub use volume::Volume;

/// Builds a message from the fields that differ from its defaults.
#[macro_export]
macro_rules! new {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}
