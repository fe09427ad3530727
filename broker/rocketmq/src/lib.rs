//! RocketMQ 5's gRPC protocol, and its rules that need no broker: how a message becomes a record ([`Outgoing`]) and a
//! record a message ([`to_message`]), filters ([`Selector`]), receipt handles and logins.

mod guard;
mod handle;
mod headers;
mod incoming;
pub mod login;
pub mod names;
mod outgoing;
mod refusal;
mod selector;
#[cfg(test)]
mod tests;
mod times;

#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod proto {
    tonic::include_proto!("apache.rocketmq.v2");
}

pub use guard::{MAX_BATCH_MESSAGES, MAX_CALL_BYTES, MAX_SEND_BYTES, check_send};
pub use handle::{ReceiptHandle, recall_handle, recalled_id};
pub use headers::KEYS;
pub use incoming::{made_up_id, made_up_offset, to_message};
pub use outgoing::{Kind, MAX_BODY_BYTES, MAX_ID_BYTES, Outgoing};
pub use proto::Code;
pub use refusal::Refusal;
pub use selector::{Selector, Verdict};
