//! Keeping a late batch from opening a transaction that nobody will end (KIP-890).
//!
//! Before a transaction's first batch, the leader asks its coordinator, and then checks under the
//! append lock that no marker has come in the meantime.

use kafka_protocol::ResponseError;
use tailrace_log::Log;
use tailrace_log::batch::Sender;
use tailrace_types::{LeaderEpoch, Offset};

use super::Replica;
use crate::error::ApiError;

/// Where the log stood when the coordinator was asked. Pass it on only if the answer was yes.
#[derive(Clone, Copy)]
pub struct VerificationGuard {
    pub(super) epoch: LeaderEpoch,
    since: Offset,
    /// The producer numbers each transaction's batches from 0.
    starts_at_zero: bool,
}

impl Replica {
    /// `None` if the coordinator need not be asked about this sender's batch.
    pub fn begin_verification(&self, sender: Sender, starts_at_zero: bool) -> Option<VerificationGuard> {
        let inner = self.inner.lock();
        let guard =
            VerificationGuard { epoch: inner.state.leader_epoch, since: inner.log.end(), starts_at_zero };
        needs_verification(&inner.log, sender).then_some(guard)
    }
}

/// The log itself refuses a producer that is fenced, with the error that clients recover from.
fn needs_verification(log: &Log, sender: Sender) -> bool {
    let known = log.producer(sender.producer);
    !known.is_some_and(|known| {
        known.epoch > sender.epoch || (known.epoch == sender.epoch && known.open_since.is_some())
    })
}

pub(super) fn check(log: &Log, sender: Sender, guard: Option<VerificationGuard>) -> Result<(), ApiError> {
    let (error, message) = match guard.filter(|guard| !log.has_written_since(sender.producer, guard.since)) {
        _ if !needs_verification(log, sender) => return Ok(()),
        // Clients retry this one, and the coordinator then has the last word.
        None => (ResponseError::NotEnoughReplicas, "a transaction ended while the batch was being checked"),
        Some(guard)
            if guard.starts_at_zero && sender.sequence > 0 && log.producer(sender.producer).is_none() =>
        {
            (ResponseError::OutOfOrderSequenceNumber, "a transaction's first batch must have sequence 0")
        }
        Some(_) => return Ok(()),
    };
    Err(ApiError { error, message: message.into() })
}
