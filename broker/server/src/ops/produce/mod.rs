//! Writing records, for clients and for the broker's own services.
//!
//! The appends happen as the request arrives, so a connection's next request need not wait for
//! this one's followers. It waits only behind a transaction's first batch, which needs its
//! coordinator's word, and behind a batch that is recompressed.

mod appender;
mod in_flight;
mod recompression;
mod schedule;
mod through_any;

use std::time::Duration;

use bytes::Bytes;
use tailrace_host::BoxFuture;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Write;
use tailrace_metadata::quotas::Flow;
use tailrace_partition::{Acks, ApiError};
use tailrace_types::{Offset, PartitionId, Timestamp};
use tailrace_wire::TopicRef;
use tailrace_wire::produce::Part;

use super::Ops;
use super::connection::Client;
use crate::ops::connection::Connection;
use crate::services::auth::Principal;
use crate::services::quotas::Slowdown;
use crate::services::{BrokerProducer, Origin};

pub use appender::Rejection;
pub use in_flight::{Commits, InFlight};
pub(super) use recompression::Recompressions;
pub(super) use through_any::Append;
pub use through_any::{NewRecord, Placed};

pub struct ProduceRequest {
    pub origin: Origin,
    /// It may not be UTF-8.
    pub transactional_id: Option<Bytes>,
    pub acks: Result<Acks, ApiError>,
    /// For the followers.
    pub timeout: Duration,
    /// One batch each. A partition may come more than once.
    pub parts: Vec<Part>,
    /// What the request holds in memory while it waits.
    pub bytes: usize,
    pub allows_zstd: bool,
    /// A transaction's first batch in a partition adds that to the transaction (KIP-890).
    pub adds_partitions: bool,
}

/// What became of one part.
pub struct Produced {
    pub topic: TopicRef,
    pub index: i32,
    pub result: Result<Appended, Rejection>,
}

pub struct Appended {
    pub base: Offset,
    pub append_time: Option<Timestamp>,
    pub log_start: Offset,
}

impl Ops {
    /// Appends at once all that need not wait.
    pub fn produce(&self, client: Client, request: ProduceRequest) -> InFlight {
        let pause = if request.origin == Origin::Client {
            self.charge_produce(client, &request.parts)
        } else {
            Duration::ZERO
        };
        InFlight::begin(self, client, request, pause)
    }

    /// The longest pause that the client's quota or a topic's backpressure calls for.
    fn charge_produce(&self, client: Client, parts: &[Part]) -> Duration {
        let (acls, quotas, mut pause) =
            (self.authorizer(client.principal), &self.services.quotas, Duration::ZERO);
        if !quotas.backpressure.is_idle() {
            let metadata = self.broker.brief_metadata();
            let led = parts
                .iter()
                .filter_map(|part| Some((metadata.led(&part.topic, part.index).ok()?.topic, part)));
            let allowed = led.filter(|(topic, _)| acls.may(Write, Kind::Topic, &topic.name));
            pause = allowed
                .map(|(topic, part)| quotas.backpressure.charge(topic.id, part.records.len()))
                .max()
                .unwrap_or_default();
            quotas.slowed(Slowdown::Backpressure, pause);
        }
        if let Some(quota) = self.quota_of(client, Flow::Produce) {
            let by_quota = quotas.clients.charge(&quota, parts.iter().map(|part| part.records.len()).sum());
            quotas.slowed(Slowdown::ProduceQuota, by_quota);
            pause = pause.max(by_quota);
        }
        pause
    }
}

impl BrokerProducer for Ops {
    fn write(
        &self,
        origin: Origin,
        id: PartitionId,
        batch: Bytes,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<Offset, ApiError>> {
        Box::pin(async move {
            let client =
                Client { principal: &Principal::unchecked(), id: &[], connection: &Connection::default() };
            let request = ProduceRequest {
                origin,
                transactional_id: None,
                acks: Ok(Acks::All),
                timeout,
                bytes: batch.len(),
                parts: vec![Part { topic: TopicRef::Id(id.topic), index: id.index, records: batch }],
                allows_zstd: false,
                adds_partitions: false,
            };
            let mut write = self.produce(client, request);
            write.append_rest(self, client).await;
            let Produced { result, .. } = write.into_commits().wait(client.connection).await.swap_remove(0);
            result.map(|appended| appended.base).map_err(|rejection| rejection.refused)
        })
    }
}
