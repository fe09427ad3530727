//! The open transactions of the whole cluster, and aborting them by a person's order.
//!
//! One *hangs* if it is open in a log and its coordinator does not know that, as after a topic is taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::{State, Transaction};
use tailrace_log::batch::Outcome;
use tailrace_metadata::acls::Operation::{Alter, Describe, Read, Write};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::internal::TRANSACTIONS;
use tailrace_partition::LocalMetadata;
use tailrace_rpc::admin::{AbortTransaction, OpenInLog, OpenTransaction, TransactionReports, Transactions};
use tailrace_types::{BrokerId, Offset, ProducerId};
use tailrace_wire::TopicRef;

use super::{ForcedMarker, Ops, Report, take_turn};
use crate::services::auth::Principal;
use crate::services::coordinator::leader_in;

/// For one broker's answer.
const PATIENCE: Duration = Duration::from_secs(8);
/// In one shard, and in one broker's logs, so that its answer fits in a message.
const MAX_IN_SHARD: usize = 1000;
const MAX_IN_LOGS: usize = 20_000;
/// A transaction may end between a look at its log and one at its coordinator. One hangs if its coordinator does not
/// know it between two looks that find it open.
const LOOKS: usize = 3;

impl Ops {
    /// With `only_here`, of this broker alone.
    pub async fn report_transactions(
        &self,
        principal: &Principal,
        only_here: bool,
    ) -> Result<Report<TransactionReports>, String> {
        let turns = if only_here { &self.forwarded_reports } else { &self.reports };
        let (acls, _turn) = (self.authorizer(principal), take_turn(turns).await?);
        let mut all =
            if only_here { self.transactions_here().await } else { self.survey_transactions().await };
        all.open.retain(|it| acls.may(Describe, Kind::TransactionalId, &it.transactional_id));
        all.open.iter_mut().for_each(|it| it.partitions.retain(|(topic, _)| acls.sees_topic(topic)));
        all.hanging.retain(|it| acls.may(Read, Kind::Topic, &it.topic));
        Ok(Report { answer: all, _turn })
    }

    async fn survey_transactions(&self) -> TransactionReports {
        let mut all = self.look_at_transactions().await;
        for _ in 1..LOOKS {
            if !all.hanging.is_empty() {
                let again = self.look_at_transactions().await;
                all.hanging.retain(|it| again.hanging.binary_search(it).is_ok());
                all.is_complete &= again.is_complete;
            }
        }
        all
    }

    async fn look_at_transactions(&self) -> TransactionReports {
        let (image, here) = (self.broker.env.image(), async |_| Ok(self.transactions_here().await));
        let asked = image.live_brokers().map(|it| self.broker.ask(it.id, PATIENCE, Transactions {}, here));
        let mut all = TransactionReports { is_complete: true, ..TransactionReports::default() };
        for own in join_all(asked).await.into_iter().map(Result::unwrap_or_default) {
            all.open.extend(own.open);
            all.hanging.extend(own.hanging);
            all.shards += own.shards;
            all.is_complete &= own.is_complete;
        }
        all.is_complete &=
            all.shards == image.topic_named(TRANSACTIONS.name).map_or(0, |it| it.partitions.len());
        let known =
            all.open.iter().flat_map(|it| it.partitions.iter().map(|at| (it.producer_id, &at.0, at.1)));
        let known = BTreeSet::from_iter(known);
        all.hanging
            .retain(|it| all.is_complete && !known.contains(&(it.producer_id, &it.topic, it.partition)));
        all.hanging.sort();
        all.open.sort_by_key(|it| it.started_ms);
        all
    }

    async fn transactions_here(&self) -> TransactionReports {
        let (coordinator, metadata, me) =
            (&self.services.transactions, self.broker.metadata(), self.broker.id);
        let hanging = self.broker.env.host.blocking(move || open_in_logs(&metadata, me)).await;
        let shards = coordinator.read_all(coordinator.deadline(), |machine, _| {
            let open = machine
                .transactions()
                .iter()
                .filter(|(_, it)| it.state == State::Ongoing || it.state.is_ending());
            Vec::from_iter(open.take(MAX_IN_SHARD).map(|(id, it)| describe(id, it)))
        });
        let shards = Vec::from_iter(shards.await.into_iter().flatten());
        TransactionReports {
            is_complete: hanging.len() < MAX_IN_LOGS,
            shards: shards.iter().filter(|open| open.len() < MAX_IN_SHARD).count(),
            open: shards.concat(),
            hanging,
        }
    }

    /// One that was `forwarded` goes no further.
    pub async fn abort_transaction(
        &self,
        principal: &Principal,
        asked: AbortTransaction,
        forwarded: bool,
    ) -> Result<(), String> {
        let acls = self.authorizer(principal);
        let here = async |asked| match asked {
            AbortTransaction::Open(id) => self.abort_open(&id).await,
            AbortTransaction::Hanging(places) => self.abort_hanging(principal, &places).await,
        };
        match &asked {
            AbortTransaction::Open(id) => acls.need(Write, Kind::TransactionalId, [id])?,
            AbortTransaction::Hanging(_) => acls.need(Alter, Kind::Cluster, [CLUSTER])?,
        }
        if forwarded {
            return here(asked).await;
        }
        let _turn = take_turn(&self.reports).await?;
        for (broker, part) in self.by_broker(asked).await? {
            self.broker.ask(broker, PATIENCE, part, here).await?;
        }
        Ok(())
    }

    /// Who must do which part.
    async fn by_broker(&self, asked: AbortTransaction) -> Result<Vec<(BrokerId, AbortTransaction)>, String> {
        let image = self.broker.env.image();
        let places = match &asked {
            AbortTransaction::Open(id) => {
                let coordinator = image.topic_named(TRANSACTIONS.name).and_then(|topic| leader_in(topic, id));
                return Ok(vec![(coordinator.ok_or("the transaction has no coordinator")?, asked)]);
            }
            AbortTransaction::Hanging(places) => places,
        };
        let (hanging, mut by_leader) =
            (self.survey_transactions().await.hanging, BTreeMap::<_, Vec<_>>::new());
        for place in places {
            let state = image.topic_named(&place.topic).and_then(|topic| topic.partition(place.partition));
            let leader =
                state.and_then(|state| state.leader).filter(|_| hanging.binary_search(place).is_ok());
            let leader = leader.ok_or("a transaction has ended, or is not known to hang; list them again")?;
            by_leader.entry(leader).or_default().push(place.clone());
        }
        Ok(by_leader
            .into_iter()
            .map(|(leader, places)| (leader, AbortTransaction::Hanging(places)))
            .collect())
    }

    /// As a new producer with its id would, but without fencing one whose transaction has just ended.
    async fn abort_open(&self, id: &str) -> Result<(), String> {
        let (coordinator, fenced) = (&self.services.transactions, OnceLock::new());
        let abort = coordinator.change(id, |machine, context, effects| {
            let open = machine.transactions().get(id).filter(|it| it.state == State::Ongoing);
            // It is asked again until the abort has ended, when a new producer may have begun.
            match open.filter(|it| *fenced.get_or_init(|| it.producer) == it.producer) {
                Some(it) => machine.init(id, (None, 1), it.producer.id, context.now, effects).map(drop),
                None => Ok(()),
            }
        });
        abort.await.map_err(|why| why.to_string())?;
        coordinator.await_end(id).await;
        fenced.get().map(drop).ok_or("the transaction has just ended".into())
    }

    async fn abort_hanging(&self, principal: &Principal, places: &[OpenInLog]) -> Result<(), String> {
        for OpenInLog { topic, partition, producer_id, first_offset } in places {
            let (metadata, producer) = (self.broker.metadata(), ProducerId(*producer_id));
            let failed = |why: ResponseError| format!("{topic}-{partition}: {why}");
            let replica =
                metadata.led(&TopicRef::Name(topic.as_str().into()), *partition).map_err(failed)?.replica;
            let known = replica.with_log(|log| log.producer(producer));
            let Some(known) = known.filter(|it| it.open_since == Some(Offset(*first_offset))) else {
                continue;
            };
            let outcome =
                Outcome { committed: false, coordinator_epoch: known.coordinator_epoch.unwrap_or(0) };
            let marker = ForcedMarker {
                producer: Some(producer),
                producer_epoch: known.epoch,
                outcome,
                has_own_epoch: false,
            };
            self.force_marker(principal, &marker, topic, *partition).await.map_err(failed)?;
        }
        Ok(())
    }
}

fn describe(id: &str, transaction: &Transaction) -> OpenTransaction {
    let topics = transaction.partitions.iter();
    OpenTransaction {
        transactional_id: id.into(),
        producer_id: transaction.producer.id.0,
        state: transaction.state.name(),
        started_ms: transaction.started.map(|at| at.0),
        timeout_ms: transaction.timeout_ms,
        partitions: topics
            .flat_map(|(topic, indexes)| indexes.iter().map(|it| (topic.to_string(), *it)))
            .collect(),
    }
}

/// In the partitions that this broker leads, and that clients' transactions can include. It takes their locks.
fn open_in_logs(metadata: &LocalMetadata, me: BrokerId) -> Vec<OpenInLog> {
    let topics = metadata.image.topics().filter(|topic| topic.kind().joins_transactions());
    let open = topics.flat_map(|topic| {
        let led = topic.partitions().filter(|(_, state)| state.leader == Some(me));
        led.filter_map(|(id, _)| metadata.replica(id)).flat_map(|replica| {
            let open = replica.with_log(|log| {
                Vec::from_iter(log.producers().filter_map(|it| Some((it.id, it.open_since?))))
            });
            open.into_iter().map(|(producer, since)| OpenInLog {
                topic: topic.name.to_string(),
                partition: replica.id.index,
                producer_id: producer.0,
                first_offset: since.0,
            })
        })
    });
    open.take(MAX_IN_LOGS).collect()
}
