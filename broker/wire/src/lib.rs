//! Kafka's framing, guarded decoding, and replies that carry file ranges.
//!
//! Most messages are `kafka-protocol`'s types, read through [`decode`] and written through
//! [`SendBuffer::push_reply`]. The [`produce`] request and reply and the [`fetch`] reply are written by
//! hand, because every record passes through them, and so are the [`share`] calls.

mod connection_memory;
pub mod fetch;
mod guard;
mod header;
pub mod peer;
pub mod produce;
mod reader;
mod reply_memory;
mod send_buffer;
pub mod share;
#[cfg(test)]
mod tests;
mod text;
mod topic;
mod writer;

pub use connection_memory::{ConnectionMemory, MemoryShare};
pub use guard::{decode, decode_request};
pub use header::{ADMIN_KEY, Header, max_frame_bytes, read_header};
pub use reply_memory::{Lease, ReplyMemory};
pub use send_buffer::SendBuffer;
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
