//! One request, less its body: [`Call`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::{Endpoint, Image};
use tailrace_types::PartitionId;
use tailrace_wire::LeaderHint;
use tailrace_wire::fetch::Records;

use super::Session;
use crate::access::Port;
use crate::broker::Broker;
use crate::metrics::Slowdown;
use crate::throttle::Allowance;

pub struct Call {
    pub session: Arc<Session>,
    pub version: i16,
    pub correlation_id: i32,
    /// May point into the request's frame: copy it to keep it.
    pub client_id: Bytes,
}

impl Call {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.session.broker
    }

    /// Where this client reaches a broker; `None` if that broker lacks this client's listener.
    pub fn address_of<'a>(&self, broker: &'a tailrace_metadata::Broker) -> Option<&'a Endpoint> {
        match self.session.login.door.port {
            Port::Plain => Some(&broker.client_address),
            Port::Tls => broker.tls_address.as_ref(),
            Port::External => broker.external_address.as_ref(),
        }
    }

    pub fn quota(&self, flow: Flow) -> Option<Allowance> {
        let broker = self.broker();
        broker.throttles.quotas.find(&broker.brief_view().image, self.access().user(), &self.client_id, flow)
    }

    /// Also lowers `max_bytes` to a second's worth, which keeps the pauses short.
    pub fn fetch_quota(&self, max_bytes: &mut i32) -> Option<Allowance> {
        let quota = self.quota(Flow::Fetch)?;
        *max_bytes = (*max_bytes).min(quota.bytes_per_second().try_into().unwrap_or(i32::MAX));
        Some(quota)
    }

    /// Returns the pause that the fetched records call for.
    pub fn charge_fetch<'a>(
        &self,
        quota: Option<Allowance>,
        records: impl Iterator<Item = &'a Records>,
    ) -> Duration {
        let Some(quota) = quota else { return Duration::ZERO };
        let pause = self.broker().throttles.quotas.charge(&quota, records.map(Records::bytes).sum());
        self.broker().node.metrics.slowed(Slowdown::FetchQuota, pause);
        pause
    }

    /// The client's address, as Kafka writes it.
    pub fn client_host(&self) -> String {
        format!("/{}", self.session.peer.ip().to_canonical())
    }

    /// Saves the client a Metadata request after a leader has moved (KIP-951).
    pub fn leader_hint(&self, image: &Image, id: PartitionId) -> Option<LeaderHint> {
        let partition = image.shown_partition(id)?;
        let leader = image.brokers.get(&partition.leader?)?;
        let Endpoint { host, port } = self.address_of(leader)?.clone();
        let rack = leader.rack.name().map(String::from);
        Some(LeaderHint { id: leader.id, epoch: partition.leader_epoch, host, port, rack })
    }
}
