//! Kafka's framing, guarded decoding, and replies that carry file ranges.
//!
//! Most messages are `kafka-protocol`'s types, read through [`decode`] and written through
//! [`Outbox::push_reply`]. The [`produce`] request and reply and the [`fetch`] reply are written by
//! hand, because every record passes through them, and so are the [`share`] calls.

pub mod fetch;
mod guard;
mod header;
mod holdings;
mod lease;
mod outbox;
pub mod peer;
pub mod produce;
mod reader;
pub mod share;
#[cfg(test)]
mod tests;
mod text;
mod topic;
mod writer;

pub use guard::{decode, decode_request};
pub use header::{ADMIN_KEY, Header, max_frame_bytes, read_header};
pub use holdings::{Holding, Holdings};
pub use lease::{Lease, ReplyMemory};
pub use outbox::Outbox;
pub use text::lossy;
pub use topic::{LeaderHint, TopicName, TopicRef, topic_id, uuid};

/// After any of these but `Encode`, the rest of the connection's bytes cannot be trusted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the request ends in the middle of a field")]
    Truncated,
    #[error("the request is malformed: {0}")]
    Malformed(String),
    #[error("the request has too many elements; split it into smaller ones")]
    TooManyElements,
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("version {0} of this request is not supported")]
    UnsupportedVersion(i16),
    #[error("a request came before a login; check the client's security.protocol")]
    NoLogin,
    #[error("the reply cannot be encoded: {0}")]
    Encode(String),
}
