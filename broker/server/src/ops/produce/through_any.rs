//! Writing a few records through any one broker, which passes them on to their leaders.
//!
//! No producer id guards these writes, so one whose outcome is in doubt is reported, and never repeated.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{
    BrokerNotAvailable, InvalidTopicException, LeaderNotAvailable, MessageTooLarge, UnknownTopicOrPartition,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_log::batch::{Builder, put_content};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Write;
use tailrace_metadata::quotas::Flow;
use tailrace_partition::{ApiError, refuse};
use tailrace_types::PartitionId;
use tailrace_wire::TopicRef;
use tokio::time::sleep;

use crate::ops::changes::topic_named;
use crate::ops::{Client, Ops};
use crate::services::quotas::Slowdown;
use crate::services::relay::{Relayed, base64_bytes, relay, through_failover};
use crate::services::search::leader_of;
use crate::services::{BrokerProducer, Origin};

/// How long a write waits for a leader.
const FAILOVER: Duration = Duration::from_secs(10);
const COMMIT_TIME: Duration = Duration::from_secs(10);
/// For a leader's answer, which backpressure may hold up too.
const PATIENCE: Duration = Duration::from_secs(35);

pub struct NewRecord {
    /// Without one, a key goes where the Java client puts it.
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Placed {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Append {
    partition: PartitionId,
    #[serde(with = "base64_bytes")]
    batch: Vec<u8>,
}

impl Relayed for Append {
    const NAME: &str = "append";
    /// The first record's offset.
    type Answer = i64;
}

impl Ops {
    /// An answer for each. Those of one partition are one batch, and so are written together or not at all.
    pub async fn write_records(
        &self,
        client: Client<'_>,
        topic: &str,
        records: Vec<NewRecord>,
    ) -> Result<Vec<Result<Placed, ApiError>>, ApiError> {
        self.authorizer(client.principal).need(Write, Kind::Topic, [topic])?;
        let metadata = self.broker.metadata();
        let topic = topic_named(&metadata.image, topic)?;
        topic.kind().check_writable().or_else(|why| refuse(InvalidTopicException, why))?;
        let led: Vec<_> =
            topic.partitions().filter(|(_, state)| state.leader.is_some()).map(|(id, _)| id.index).collect();
        let any =
            led.get(self.broker.env.host.system.random() as usize % led.len().max(1)).copied().unwrap_or(0);
        let (mut batches, mut content) = (BTreeMap::<PartitionId, (Builder, Vec<usize>)>::new(), Vec::new());
        for (place, NewRecord { partition, key, value, headers }) in records.iter().enumerate() {
            let by_key =
                key.as_ref().and_then(|key| tailrace_timers::partition_of(key, topic.partitions.len()));
            let id =
                self.partition_of(topic, partition.or(by_key.map(|index| index as i32)).unwrap_or(any))?;
            let headers: Vec<_> = headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
            content.clear();
            put_content(&mut content, key.as_deref(), value.as_deref(), &headers);
            let (builder, places) = batches.entry(id).or_default();
            builder.push(&content);
            places.push(place);
        }
        let (now, limit) =
            (self.broker.env.now(), metadata.settings_of(topic.id).map_or(0, |it| it.max_message_bytes));
        let finish = |(partition, (builder, places)): (_, (Builder, _))| {
            (Append { partition, batch: builder.finish(now).to_vec() }, places)
        };
        let appends: Vec<(Append, Vec<usize>)> = batches.into_iter().map(finish).collect();
        if let Some((Append { partition, batch }, _)) = appends.iter().find(|(it, _)| it.batch.len() > limit)
        {
            let (index, bytes) = (partition.index, batch.len());
            let why = format!(
                "the records for partition {index} take {bytes} bytes, and max.message.bytes is {limit}"
            );
            return refuse(MessageTooLarge, why);
        }
        self.wait_for_quota(client, Flow::Produce, appends.iter().map(|(it, _)| it.batch.len()).sum())
            .await?;
        let write = async |(append, places): (Append, Vec<usize>)| {
            let (partition, base) = (append.partition.index, self.append_at_leader(append).await);
            (0..).zip(places).map(move |(step, place)| {
                (place, base.clone().map(|base| Placed { partition, offset: base + step }))
            })
        };
        let answers: BTreeMap<_, _> =
            join_all(appends.into_iter().map(write)).await.into_iter().flatten().collect();
        Ok(answers.into_values().collect())
    }

    async fn append_at_leader(&self, append: Append) -> Result<i64, ApiError> {
        let was_not_sent = |error: &_| matches!(error, LeaderNotAvailable | BrokerNotAvailable);
        let attempt = || async {
            let leader = leader_of(&self.broker.env.image(), append.partition)?;
            relay(&self.broker, leader, append.clone(), PATIENCE, |append| self.append_here(append)).await
        };
        match through_failover(FAILOVER, was_not_sent, attempt).await {
            Err(refused) if was_not_sent(&refused.error) => {
                refuse(refused.error, format!("{refused}, so nothing was written there"))
            }
            Err(refused) if refused.error.is_retriable() && refused.error != UnknownTopicOrPartition => {
                let index = append.partition.index;
                refuse(refused.error, format!("partition {index} may or may not have the records: {refused}"))
            }
            outcome => outcome,
        }
    }

    pub(in crate::ops) async fn append_here(
        &self,
        Append { partition, batch }: Append,
    ) -> Result<i64, ApiError> {
        let (quotas, topic) = (&self.services.quotas, TopicRef::Id(partition.topic));
        let is_leader = self
            .broker
            .brief_metadata()
            .led(&topic, partition.index)
            .is_ok_and(|it| it.replica.bounds().is_ok());
        if !is_leader {
            return refuse(
                LeaderNotAvailable,
                format!("partition {} is changing its leader", partition.index),
            );
        }
        let pause = quotas.backpressure.charge(partition.topic, batch.len());
        quotas.slowed(Slowdown::Backpressure, pause);
        if !pause.is_zero() {
            sleep(pause).await;
        }
        Ok(self.write(Origin::Relayed, partition, batch.into(), COMMIT_TIME).await?.0)
    }
}
