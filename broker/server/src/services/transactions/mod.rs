//! Transactions on the coordinator runtime: [`TransactionCoordinator`].
//!
//! `verification` and `markers` are what it and the partitions' leaders say to each other.

pub mod markers;
pub mod verification;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::{TransactionError, TransactionSettings};
use tailrace_coordinator::{Effects, TransactionShard};
use tailrace_metadata::internal::{self, InternalTopic};
use tailrace_settings::BrokerSettings;
use tokio::time::{Instant, timeout_at};

use super::coordinator::{Context, Hosted, Runtime, Shard};
use super::groups::GroupCoordinator;

/// Markers normally take milliseconds, and a client that is told to retry backs off for longer.
const ENDING_WAIT: Duration = Duration::from_secs(1);

pub type TransactionCoordinator = Runtime<TransactionShard>;

impl Hosted for TransactionShard {
    const TOPIC: InternalTopic = internal::TRANSACTIONS;
    type Dependencies = Arc<GroupCoordinator>;

    fn empty(settings: &BrokerSettings) -> Self {
        TransactionShard::new(TransactionSettings {
            max_timeout: settings.transaction_max_timeout,
            id_expiration: settings.transactional_id_expiration,
            ..TransactionSettings::default()
        })
    }

    fn drop_expired(&self, context: &Context, effects: &mut Effects<Self>) {
        self.expire_ids(context.now, effects);
    }

    fn follow_up(&mut self, shard: &Arc<Shard<Self>>) {
        for id in self.take_decided() {
            shard.common.broker.env.spawn(markers::finish(shard.clone(), id));
        }
    }
}

impl TransactionCoordinator {
    /// Runs a step for one transactional id, and again if it met a transaction that was still ending.
    pub async fn change<T>(
        &self,
        id: &str,
        mut decide: impl FnMut(
            &mut TransactionShard,
            &Context,
            &mut Effects<TransactionShard>,
        ) -> Result<T, TransactionError>,
    ) -> Result<T, ResponseError> {
        let (deadline, patience) = (self.deadline(), Instant::now() + ENDING_WAIT);
        let shard = self.loaded(id, deadline).await?;
        loop {
            match shard.change(&mut decide).committed(deadline).await? {
                Err(TransactionError::Concurrent) if Instant::now() < patience => self.await_end(id).await,
                decided => return decided.map_err(|error| self.refusal(id, error)),
            }
        }
    }

    /// Gives the id's markers a moment to be written.
    pub async fn await_end(&self, id: &str) {
        if let Ok(shard) = self.shard(id) {
            let ended = shard.ask(|machine, ticket, _, effects| machine.await_end(id, ticket, effects));
            timeout_at(Instant::now() + ENDING_WAIT, ended).await.ok();
        }
    }

    fn refusal(&self, id: &str, error: TransactionError) -> ResponseError {
        match error {
            TransactionError::InvalidId => ResponseError::InvalidRequest,
            TransactionError::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
            TransactionError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
            TransactionError::Fenced => ResponseError::ProducerFenced,
            TransactionError::Concurrent => ResponseError::ConcurrentTransactions,
            TransactionError::InvalidState => ResponseError::InvalidTxnState,
            TransactionError::ShardFull(_) => {
                self.warn_of_limit(id, &error);
                ResponseError::PolicyViolation
            }
        }
    }
}
