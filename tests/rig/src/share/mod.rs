//! Share consumers: the requests of one ([`ShareSession`]), a blocking one ([`Consumer`]), and the promises
//! that a group's deliveries must keep ([`History`]).

mod history;
mod messages;

use anyhow::{Context, Result, ensure};
pub use history::{History, verdict};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;
pub use messages::{Acknowledge, Acknowledged, DescribeOffsets, Fetch, Fetched, Offsets};
use uuid::Uuid;

use crate::calls::first;
use crate::{Client, Connection, CoordinatorKey, batch, check, new, text, topic_name, wait};

pub const GROUP_RESOURCE: i8 = 32;
pub const VERSION: i16 = 2;

pub const GAP: i8 = 0;
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// A first and a last offset, and what becomes of them.
pub type Verdict = (i64, i64, i8);

#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    pub offset: i64,
    pub delivery: i16,
    pub key: String,
    /// `None` also where the reply has no record at the offset.
    pub value: Option<String>,
}

/// One member's session, about one partition.
#[derive(Clone, Debug)]
pub struct ShareSession {
    pub group: String,
    pub member: String,
    pub topic: Uuid,
    pub partition: i32,
    /// That of the next request.
    pub epoch: i32,
    pub max_records: i32,
}

impl ShareSession {
    pub fn new(group: &str, member: &str, topic: Uuid, partition: i32) -> ShareSession {
        ShareSession {
            group: group.into(),
            member: member.into(),
            topic,
            partition,
            epoch: 0,
            max_records: 500,
        }
    }

    pub fn join(&self, topic: &str) -> ShareGroupHeartbeatRequest {
        new!(ShareGroupHeartbeatRequest {
            group_id: text(&self.group).into(),
            member_id: text(&self.member),
            subscribed_topic_names: Some(vec![topic_name(topic)]),
        })
    }

    pub fn fetch(&mut self, verdicts: &[Verdict], max_wait_ms: i32) -> Fetch {
        use share_fetch_request::*;
        let batch = |&(first, last, kind): &Verdict| {
            new!(AcknowledgementBatch {
                first_offset: first,
                last_offset: last,
                acknowledge_types: vec![kind]
            })
        };
        let partition = new!(FetchPartition {
            partition_index: self.partition,
            acknowledgement_batches: verdicts.iter().map(batch).collect()
        });
        self.epoch += 1;
        let request = new!(ShareFetchRequest {
            group_id: Some(text(&self.group).into()),
            member_id: Some(text(&self.member)),
            share_session_epoch: self.epoch - 1,
            max_wait_ms: max_wait_ms,
            min_bytes: 1,
            max_bytes: 50 << 20,
            max_records: self.max_records,
            batch_size: self.max_records,
            topics: vec![new!(FetchTopic { topic_id: self.topic, partitions: vec![partition] })],
        });
        Fetch { request, is_strict: false, renews: false }
    }

    pub fn acknowledge(&mut self, verdicts: &[Verdict]) -> Acknowledge {
        use share_acknowledge_request::*;
        let batch = |&(first, last, kind): &Verdict| {
            new!(AcknowledgementBatch {
                first_offset: first,
                last_offset: last,
                acknowledge_types: vec![kind]
            })
        };
        let partition = new!(AcknowledgePartition {
            partition_index: self.partition,
            acknowledgement_batches: verdicts.iter().map(batch).collect()
        });
        self.epoch += 1;
        let request = new!(ShareAcknowledgeRequest {
            group_id: Some(text(&self.group).into()),
            member_id: Some(text(&self.member)),
            share_session_epoch: self.epoch - 1,
            topics: vec![new!(AcknowledgeTopic { topic_id: self.topic, partitions: vec![partition] })],
        });
        Acknowledge { request, renews: verdicts.iter().any(|it| it.2 == RENEW) }
    }
}

pub fn alter_offsets(group: &str, topic: &str, partition: i32, start: i64) -> AlterShareGroupOffsetsRequest {
    use alter_share_group_offsets_request::*;
    let partition =
        new!(AlterShareGroupOffsetsRequestPartition { partition_index: partition, start_offset: start });
    let topic = new!(AlterShareGroupOffsetsRequestTopic {
        topic_name: topic_name(topic),
        partitions: vec![partition]
    });
    new!(AlterShareGroupOffsetsRequest { group_id: text(group).into(), topics: vec![topic] })
}

pub fn delete_offsets(group: &str, topic: &str) -> DeleteShareGroupOffsetsRequest {
    let topic = new!(delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic {
        topic_name: topic_name(topic)
    });
    new!(DeleteShareGroupOffsetsRequest { group_id: text(group).into(), topics: vec![topic] })
}

impl Fetched {
    /// The one partition's answer, which is empty if it had no news.
    pub fn partition(self) -> Result<PartitionData> {
        check(self.0.error_code)?;
        let found =
            self.0.responses.into_iter().flat_map(|topic| topic.partitions).next().unwrap_or_default();
        check(found.acknowledge_error_code)
            .and(check(found.error_code))
            .with_context(|| format!("{:?}", found.error_message))?;
        Ok(found)
    }

    /// For records that are uncompressed text.
    pub fn delivered(self) -> Result<Vec<Delivered>> {
        let (partition, mut records) = (self.partition()?, std::collections::BTreeMap::new());
        for stored in batch::split(partition.records.unwrap_or_default())? {
            let decoded = RecordBatchDecoder::decode(&mut stored.bytes.clone())?.records;
            records.extend(decoded.into_iter().filter(|it| !it.control).map(|it| (it.offset, it)));
        }
        let text = |bytes: &Option<bytes::Bytes>| {
            bytes.as_deref().map(|it| String::from_utf8_lossy(it).into_owned())
        };
        let acquired = partition
            .acquired_records
            .iter()
            .flat_map(|it| (it.first_offset..=it.last_offset).map(|at| (at, it.delivery_count)));
        let delivered = acquired.map(|(offset, delivery)| {
            let record = records.get(&offset);
            Delivered {
                offset,
                delivery,
                key: record.and_then(|it| text(&it.key)).unwrap_or_default(),
                value: record.and_then(|it| text(&it.value)),
            }
        });
        Ok(delivered.collect())
    }
}

impl Acknowledged {
    pub fn check(&self) -> Result<()> {
        check(self.response.error_code)?;
        check(first(&first(&self.response.responses)?.partitions)?.error_code)
    }
}

/// Dropping it is a crash.
pub struct Consumer {
    pub session: ShareSession,
    pub leader: Connection,
}

impl Consumer {
    /// Joins, and connects to the partition's leader.
    pub fn join(client: &Client, group: &str, member: &str, topic: &str, partition: i32) -> Result<Consumer> {
        let mut leader = client.leader(topic, partition)?;
        let session =
            ShareSession::new(group, member, first(&leader.metadata(&[topic])?.topics)?.topic_id, partition);
        wait::until("an assignment", || {
            let reply = client.coordinator(group)?.call(1, &session.join(topic))?;
            check(reply.error_code).with_context(|| format!("{:?}", reply.error_message))?;
            ensure!(reply.assignment.is_some_and(|it| !it.topic_partitions.is_empty()), "there is none");
            Ok(())
        })?;
        Ok(Consumer { session, leader })
    }

    pub fn fetch(&mut self, max_wait_ms: i32) -> Result<Vec<Delivered>> {
        let request = Fetch { is_strict: true, ..self.session.fetch(&[], max_wait_ms) };
        self.leader.call(VERSION, &request)?.delivered()
    }

    /// The first fetch that is not empty.
    pub fn poll(&mut self) -> Result<Vec<Delivered>> {
        wait::until("a delivery", || {
            self.fetch(500).map_or_else(
                |error| Ok(Err(error)),
                |all| all.first().context("none came").map(drop).map(|()| Ok(all)),
            )
        })?
    }

    pub fn settle(&mut self, verdicts: &[Verdict]) -> Result<()> {
        self.leader.call(VERSION, &self.session.acknowledge(verdicts))?.check()
    }

    pub fn settle_all(&mut self, delivered: &[Delivered], kind: i8) -> Result<()> {
        self.settle(&delivered.iter().map(|it| (it.offset, it.offset, kind)).collect::<Vec<_>>())
    }
}

impl Client {
    pub fn coordinator(&self, group: &str) -> Result<Connection> {
        Ok(self.find_coordinator(CoordinatorKey::Group(group))?.1)
    }

    /// Sets a group's configs, and waits until every broker has them.
    pub fn configure_group(&self, group: &str, configs: &[(&str, &str)]) -> Result<()> {
        configs.iter().try_for_each(|(name, value)| self.alter(GROUP_RESOURCE, group, name, Some(value)))?;
        let Some((name, value)) = configs.last() else { return Ok(()) };
        self.bootstrap().split(',').try_for_each(|address| {
            wait::until("the group's configs", || {
                ensure!(
                    Client::new([address]).with(self.access.clone()).config_of(
                        GROUP_RESOURCE,
                        group,
                        name
                    )? == *value
                );
                Ok(())
            })
        })
    }

    /// Each queue's oldest unfinished offset and its lag, by topic and partition.
    pub fn queue_offsets(&self, group: &str) -> Result<Vec<(i64, i64)>> {
        self.coordinator(group)?.call(1, &DescribeOffsets::of(group))?.starts_and_lags()
    }
}
