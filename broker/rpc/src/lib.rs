//! The peer port's protocol, shared by brokers and the operator.
//!
//! Start at `proto/peer.proto`. [`Peers`] dials, and a [`PeerClient`] makes typed calls.

pub mod admin;
mod client;
pub mod dead_letter;
pub mod diagnosis;
mod founding;
mod gossip;
mod history;
mod partitions;
pub mod passwords;
mod peers;
pub mod record;
mod recovery;
mod tls;
pub mod watch;

pub use client::{CallError, Decided, Description, Identity, PeerClient};
pub use founding::{Founder, Founding};
pub use gossip::{KnownDisk, Report, Trouble};
pub use history::History;
pub use peers::Peers;
pub use tls::{PeerTls, TlsError};

pub mod peer {
    tonic::include_proto!("tailrace.peer.v1");
}

pub mod stream {
    tonic::include_proto!("tailrace.stream.v1");
}

/// The version of the peer protocol that this release speaks, and the newest that it accepts.
pub const PROTOCOL_VERSION: u16 = 1;
pub const VERSION_HEADER: &str = "tailrace-version";
pub const CLUSTER_HEADER: &str = "tailrace-cluster";

/// How a connection for bulk calls begins, before its TLS or HTTP/2.
pub const BULK_MAGIC: [u8; 4] = *b"TRBK";

/// Room for the image of the largest cluster.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
