//! Producer ids and transactions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, InvalidRequest, InvalidTopicException};
use tailrace_coordinator::Pattern;
use tailrace_coordinator::transaction::{End, LAST_EPOCH, Producer, Transaction};
use tailrace_log::ProducerState;
use tailrace_log::batch::{Marker, Outcome};
use tailrace_metadata::acls::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::{TopicKind, check_topic_name, internal};
use tailrace_types::{ProducerId, Timestamp};
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::authorizer::Checked;
use super::{Ops, partition_named};
use crate::services::Services;
use crate::services::auth::Principal;
use crate::services::coordinator::{join_listings, shard_in};
use crate::services::transactions::markers;
use crate::services::transactions::verification::Verification;

/// About 50 MB of reply. Partitions past it are refused, and can be asked for apart.
const MAX_DESCRIBED_PRODUCERS: usize = 500_000;

pub struct AddPartitions<'a> {
    pub transactional_id: &'a str,
    pub producer: Producer,
    pub partitions: Vec<(&'a str, i32)>,
    /// Only check that they are part of the transaction.
    pub verify_only: bool,
}

/// An empty set, or `None`, passes all.
pub struct TransactionFilter<'a> {
    pub states: BTreeSet<&'a str>,
    pub producers: BTreeSet<ProducerId>,
    pub longer_than_ms: Option<i64>,
    pub id: Option<Pattern>,
}

/// A person's order to end a transaction that hangs in one partition.
pub struct ForcedMarker {
    pub producer: Option<ProducerId>,
    pub producer_epoch: i16,
    pub outcome: Outcome,
    /// The transaction ran under KIP-890.
    pub has_own_epoch: bool,
}

impl Ops {
    /// With the producer that is `known`, it recovers under a new epoch (KIP-360).
    pub async fn init_producer(
        &self,
        principal: &Principal,
        transactional_id: Option<&str>,
        known: Result<Option<Producer>, ResponseError>,
        timeout_ms: i32,
    ) -> Result<Producer, ResponseError> {
        let acls = self.authorizer(principal);
        match transactional_id {
            Some(id) => acls.on_transaction(Write, id)?,
            None if acls.may_write_some_topic() => {}
            None => acls.on_cluster(IdempotentWrite)?,
        }
        let (known, unused) = (known?, self.unused_producer_id().await?);
        // Without a transactional id, a producer that already has an id gets a new one too, as in Kafka.
        let Some(id) = transactional_id else { return Ok(Producer { id: unused, epoch: 0 }) };
        if id.is_empty() {
            return Err(InvalidRequest);
        }
        self.services
            .transactions
            .change(id, |machine, context, effects| {
                machine.init(id, (known, timeout_ms), unused, context.now, effects)
            })
            .await
    }

    async fn unused_producer_id(&self) -> Result<ProducerId, ResponseError> {
        self.broker
            .next_producer_id(self.services.transactions.deadline())
            .await
            .ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    /// If one cannot be added, none is.
    pub async fn add_partitions_to_transaction(
        &self,
        principal: &Principal,
        asked: &AddPartitions<'_>,
    ) -> Vec<Checked> {
        let acls = self.authorizer(principal);
        self.add_partitions(asked, |topic| {
            acls.on_transaction(Write, asked.transactional_id).and_then(|()| acls.on_topic(Write, topic))
        })
        .await
    }

    /// As Kafka's brokers ask it of each other, for their clients.
    pub async fn add_partitions_as_broker(
        &self,
        principal: &Principal,
        all: &[AddPartitions<'_>],
    ) -> Result<Vec<Vec<Checked>>, ResponseError> {
        self.authorizer(principal).on_cluster(ClusterAction)?;
        let mut answers = Vec::with_capacity(all.len());
        for asked in all {
            answers.push(self.add_partitions(asked, |_| Ok(())).await);
        }
        Ok(answers)
    }

    async fn add_partitions(
        &self,
        asked: &AddPartitions<'_>,
        check: impl Fn(&str) -> Checked,
    ) -> Vec<Checked> {
        let image = self.broker.metadata().image.clone();
        let find = |&(topic, index): &(&str, i32)| {
            check(topic)?;
            let kind = image
                .topic_named(topic)
                .map(|it| it.kind())
                .or(internal::named(topic).map(TopicKind::Internal));
            if kind.is_some_and(|kind| !kind.joins_transactions()) {
                return Err(InvalidTopicException);
            }
            partition_named(&image, topic, index)
        };
        let found: Vec<_> = asked.partitions.iter().map(find).collect();
        let question = Verification {
            transactional_id: asked.transactional_id,
            producer: asked.producer,
            add: !asked.verify_only,
        };
        match found.iter().copied().collect::<Result<Vec<_>, _>>() {
            Ok(partitions) => question.decide(&self.services.transactions, &partitions).await,
            Err(_) => {
                found.into_iter().map(|found| found.and(Err(ResponseError::OperationNotAttempted))).collect()
            }
        }
    }

    /// Adds the group's partition of the offsets topic.
    pub async fn add_group_to_transaction(
        &self,
        principal: &Principal,
        transactional_id: &str,
        producer: Producer,
        group: &str,
    ) -> Checked {
        let (acls, Services { groups, transactions, .. }) = (self.authorizer(principal), &self.services);
        acls.on_transaction(Write, transactional_id)?;
        acls.on_group(Read, group)?;
        let topic = groups.topic(groups.deadline()).await.map_err(|refused| refused.error)?;
        Verification { transactional_id, producer, add: true }
            .decide(transactions, &[shard_in(&topic, group)])
            .await
            .into_iter()
            .collect()
    }

    /// Returns the producer of the next transaction, which under KIP-890 has a `new_epoch`.
    pub async fn end_transaction(
        &self,
        principal: &Principal,
        id: &str,
        producer: Producer,
        commit: bool,
        new_epoch: bool,
    ) -> Result<Producer, ResponseError> {
        self.authorizer(principal).on_transaction(Write, id)?;
        let spare = if producer.epoch == LAST_EPOCH { Some(self.unused_producer_id().await?) } else { None };
        let (end, coordinator) = (End { producer, commit, new_epoch, spare }, &self.services.transactions);
        let next = coordinator
            .change(id, |machine, context, effects| machine.end(id, &end, context.now, effects))
            .await?;
        // The outcome stands either way. Waiting lets the producer read its writes and begin again at once.
        coordinator.await_end(id).await;
        Ok(next)
    }

    /// It has only the topics that the principal may see.
    pub async fn describe_transaction(
        &self,
        principal: &Principal,
        id: &str,
        deadline: Instant,
    ) -> Result<Transaction, ResponseError> {
        let acls = self.authorizer(principal);
        acls.on_transaction(Describe, id)?;
        if id.is_empty() {
            return Err(InvalidRequest);
        }
        let found = self
            .services
            .transactions
            .read(id, deadline, |machine, _| machine.transactions().get(id).cloned());
        let mut transaction = found.await?.ok_or(ResponseError::TransactionalIdNotFound)?;
        transaction.partitions.retain(|topic, _| acls.sees_topic(topic));
        Ok(transaction)
    }

    /// What `show` makes of each that this broker coordinates, and the principal may see.
    pub async fn list_transactions<T>(
        &self,
        principal: &Principal,
        filter: &TransactionFilter<'_>,
        show: impl Fn(&str, &Transaction) -> T,
    ) -> Result<Vec<T>, ResponseError> {
        let (acls, coordinator, now) =
            (self.authorizer(principal), &self.services.transactions, self.broker.env.now());
        let is_wanted = |id: &str, it: &Transaction| {
            (filter.states.is_empty() || filter.states.contains(it.state.name().as_str()))
                && (filter.producers.is_empty() || filter.producers.contains(&it.producer.id))
                && filter.longer_than_ms.is_none_or(|ms| now.0 - Timestamp::to_wire(it.started) > ms)
                && filter.id.as_ref().is_none_or(|pattern| pattern.matches(id))
                && acls.may(Describe, Kind::TransactionalId, id)
        };
        let shards = coordinator.read_all(coordinator.deadline(), |machine, _| {
            machine
                .transactions()
                .iter()
                .filter(|(id, it)| is_wanted(id, it))
                .map(|(id, it)| show(id, it))
                .collect()
        });
        join_listings(shards.await)
    }

    /// For each topic, the producers that each of its partitions remembers.
    pub fn describe_producers(
        &self,
        principal: &Principal,
        asked: &[(&str, Vec<i32>)],
    ) -> Vec<Vec<Result<Vec<ProducerState>, ResponseError>>> {
        let (metadata, mut total) = (self.broker.metadata(), 0);
        let topics = asked.iter().map(|(name, indexes)| {
            let (checked, topic) =
                (self.authorizer(principal).on_topic(Read, name), TopicRef::Name((*name).into()));
            let partitions =
                indexes.iter().map(|&index| match checked.and_then(|()| metadata.readable(&topic, index)) {
                    Err(_) if check_topic_name(name).is_err() => Err(InvalidTopicException),
                    Ok(_) if total > MAX_DESCRIBED_PRODUCERS => Err(ResponseError::PolicyViolation),
                    found => found
                        .map(|(replica, _)| replica.with_log(|log| Vec::from_iter(log.producers())))
                        .inspect(|producers| total += producers.len()),
                });
            partitions.collect()
        });
        topics.collect()
    }

    pub async fn force_marker(
        &self,
        principal: &Principal,
        asked: &ForcedMarker,
        topic: &str,
        index: i32,
    ) -> Checked {
        let acls = self.authorizer(principal);
        if !acls.may(ClusterAction, Kind::Cluster, CLUSTER) {
            acls.on_cluster(Alter)?;
        }
        let (metadata, topic) = (self.broker.metadata(), TopicRef::Name(topic.into()));
        metadata.held(&topic, index).map_err(|_| ResponseError::UnknownTopicOrPartition)?;
        let (replica, producer) =
            (metadata.led(&topic, index)?.replica, asked.producer.ok_or(InvalidRequest)?);
        let known = replica.with_log(|log| log.producer(producer));
        if known.and_then(|known| known.coordinator_epoch) > Some(asked.outcome.coordinator_epoch) {
            return Err(ResponseError::TransactionCoordinatorFenced);
        }
        // Under KIP-890 a marker has the next epoch, so this one is an earlier transaction's.
        let is_late = known.is_some_and(|known| {
            known.epoch == asked.producer_epoch && known.epoch < i16::MAX && known.open_since.is_some()
        });
        if asked.has_own_epoch && is_late {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let decided =
            known.and_then(|known| known.last_decided).unwrap_or_default().next().max(self.broker.env.now());
        let marker =
            Marker { producer, producer_epoch: asked.producer_epoch, outcome: asked.outcome, decided };
        markers::write(&self.services.groups, marker, &[replica.id]).await.into_iter().collect()
    }
}
