//! What a leader asks of an idempotent producer's batch, beyond what its log checks.
//!
//! Whatever may pass is refused with `NOT_ENOUGH_REPLICAS`. Every client retries that one under the
//! same epoch, and takes it to mean that nothing was stored.

use kafka_protocol::ResponseError::{NotEnoughReplicas, OutOfOrderSequenceNumber};
use tailrace_log::batch::Sender;
use tokio::time::Instant;

use super::sequence_gaps::Arrival;
use super::{Inner, Replica, Role};
use crate::error::{ApiError, refuse};

const SEND_THE_EARLIER: &str = "an earlier batch of this producer has not been stored; send that one again";

/// What a batch's connection knows of its producer.
#[derive(Clone, Copy, Default)]
pub struct ProducerStatus {
    /// It has had a batch stored, in any partition.
    pub is_at_work: bool,
    /// Nothing that it sent to this partition before can still be on its way.
    pub is_in_turn: bool,
}

impl Replica {
    /// Notes a batch that was not stored and will be sent again, so that later ones wait for it.
    pub fn note_refusal(&self, sender: Sender) {
        if let Some(arrival) = self.arrival(&self.inner.lock(), sender) {
            self.context.gaps.lock().note_refusal(arrival);
        }
    }

    /// Lets in a producer that the log does not know.
    pub(super) fn admit(
        &self,
        inner: &Inner,
        sender: Sender,
        status: ProducerStatus,
    ) -> Result<(), ApiError> {
        let Role::Leader(leading) = &inner.role else { return Ok(()) };
        let may_resume = |arrival| self.context.gaps.lock().may_resume(arrival);
        if sender.sequence > 0 && !self.arrival(inner, sender).is_some_and(may_resume) {
            return refuse(NotEnoughReplicas, SEND_THE_EARLIER);
        }
        let crowded = leading.links.iter().find(|link| link.is_crowded && !status.is_at_work);
        let budget = &self.context.producers;
        if crowded.is_none() && budget.admit(self.id.topic, inner.log.producer_count(), status.is_at_work) {
            return Ok(());
        }
        self.context.env.metrics.producers.slowed.inc();
        let broker = crowded.map_or(self.context.env.id, |link| link.follower());
        let message = format!(
            "broker {broker} has no room for a new producer of {} until others have been idle for long \
             enough; reuse producers, or give the broker more memory",
            self.name
        );
        refuse(NotEnoughReplicas, message)
    }

    /// Turns a refusal for a gap into one that is retried, until the gap proves real.
    pub(super) fn doubt_gap(
        &self,
        inner: &Inner,
        sender: Sender,
        status: ProducerStatus,
        refused: ApiError,
    ) -> ApiError {
        let is_in_doubt = |arrival: Arrival| {
            !arrival.known.is_some_and(|known| known.has_passed(sender))
                && !self.context.gaps.lock().is_real(arrival, status.is_in_turn)
        };
        match refused.error == OutOfOrderSequenceNumber
            && self.arrival(inner, sender).is_some_and(is_in_doubt)
        {
            true => ApiError { error: NotEnoughReplicas, message: SEND_THE_EARLIER.into() },
            false => refused,
        }
    }

    fn arrival(&self, inner: &Inner, sender: Sender) -> Option<Arrival> {
        let Role::Leader(leading) = &inner.role else { return None };
        Some(Arrival {
            partition: self.id,
            leader_epoch: inner.state.leader_epoch,
            leading_since: leading.since,
            sender,
            known: inner.log.producer(sender.producer),
            now: Instant::now(),
        })
    }
}
