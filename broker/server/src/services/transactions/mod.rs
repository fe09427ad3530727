//! Transactions on the runtime: their topic, their settings and their error codes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::{TransactionError, TransactionSettings};
use tailrace_coordinator::{Effects, TransactionShard};
use tailrace_metadata::{Image, Layout, internal};
use tailrace_settings::BrokerSettings;
use tokio::time::{Instant, timeout_at};

use super::{Context, Hosted, Shard, deadline, markers, spread};
use crate::broker::Broker;

/// Markers normally take milliseconds, and a client that is told to retry backs off for longer.
const ENDING_WAIT: Duration = Duration::from_secs(1);

impl Hosted for TransactionShard {
    const TOPIC: &'static str = internal::TRANSACTIONS.name;

    fn layout(settings: &BrokerSettings, image: &Image) -> Layout {
        spread(
            image,
            settings.transaction_topic_num_partitions,
            settings.transaction_topic_replication_factor,
        )
    }

    fn configs(settings: &BrokerSettings) -> BTreeMap<String, String> {
        let min_isr =
            settings.transaction_topic_min_isr.map(|count| ("min.insync.replicas".into(), count.to_string()));
        [("segment.bytes".into(), settings.transaction_topic_segment_bytes.to_string())]
            .into_iter()
            .chain(min_isr)
            .collect()
    }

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

    fn follow_up(&mut self, broker: &Arc<Broker>, shard: &Arc<Shard<Self>>) {
        for id in self.take_decided() {
            broker.node.spawn(markers::finish(broker.clone(), shard.clone(), id));
        }
    }
}

/// Runs a step for one transactional id, and again if it met a transaction that was still ending.
pub async fn change<T>(
    broker: &Arc<Broker>,
    id: &str,
    mut decide: impl FnMut(
        &mut TransactionShard,
        &Context,
        &mut Effects<TransactionShard>,
    ) -> Result<T, TransactionError>,
) -> Result<T, ResponseError> {
    let (deadline, patience) = (deadline(broker), Instant::now() + ENDING_WAIT);
    let shard = broker.coordinator.transactions.loaded(broker, id, deadline).await?;
    loop {
        match shard.change(broker, &mut decide).committed(deadline).await? {
            Err(TransactionError::Concurrent) if Instant::now() < patience => await_end(broker, id).await,
            decided => return decided.map_err(|error| refusal(broker, id, error)),
        }
    }
}

/// Gives the id's markers a moment to be written.
pub async fn await_end(broker: &Arc<Broker>, id: &str) {
    if let Ok(shard) = broker.coordinator.transactions.shard(broker, id) {
        let ended = shard.ask(broker, |machine, ticket, _, effects| machine.await_end(id, ticket, effects));
        timeout_at(Instant::now() + ENDING_WAIT, ended).await.ok();
    }
}

fn refusal(broker: &Broker, id: &str, error: TransactionError) -> ResponseError {
    match error {
        TransactionError::InvalidId => ResponseError::InvalidRequest,
        TransactionError::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
        TransactionError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
        TransactionError::Fenced => ResponseError::ProducerFenced,
        TransactionError::Concurrent => ResponseError::ConcurrentTransactions,
        TransactionError::InvalidState => ResponseError::InvalidTxnState,
        TransactionError::ShardFull(_) => {
            broker.coordinator.warn_of_limit(id, &error);
            ResponseError::PolicyViolation
        }
    }
}

/// Clients from before KIP-588 have another code for being fenced.
pub fn code_for(error: ResponseError, knows_fenced: bool) -> i16 {
    match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch.code(),
        error => error.code(),
    }
}
