//! The metadata quorum: the only crate that knows openraft.
//!
//! A [`Quorum`] replicates opaque entries and applies them to a [`StateMachine`]. Start reading at
//! `quorum.rs`. `store` keeps the log and the snapshot, `rpc` talks to the other members, and
//! `campaign`, `compaction` and `status` are the tasks that run beside raft.

mod api;
mod campaign;
mod codec;
mod compaction;
mod history;
mod quorum;
mod raft;
mod rpc;
mod status;
mod store;
#[cfg(test)]
mod tests;

mod proto {
    tonic::include_proto!("tailrace.quorum");
}

pub use api::{Dialer, MAX_ENTRY_BYTES, Member, Options, QuorumError, Standing, StateMachine};
pub use quorum::Quorum;
pub use rpc::{Endpoint, Service};
pub use status::Status;
pub use store::{CUT_COPY_PREFIX, LOG_FILE, peek};
