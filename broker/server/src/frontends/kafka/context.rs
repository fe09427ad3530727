//! One request, less its body: [`RequestContext`].

use std::sync::Arc;

use bytes::Bytes;
use tailrace_metadata::Endpoint;
use tailrace_metadata::acls::Kind;
use tailrace_partition::{Environment, LocalMetadata};
use tailrace_wire::{LeaderHint, TopicRef};

use super::session::Session;
use crate::ops::{Client, Ops};
use crate::services::auth::Principal;

pub struct RequestContext {
    pub session: Arc<Session>,
    pub version: i16,
    pub correlation_id: i32,
    /// May point into the request's frame: copy it to keep it.
    pub client_id: Bytes,
}

impl RequestContext {
    pub fn ops(&self) -> &Ops {
        &self.session.ops
    }

    pub fn principal(&self) -> &Principal {
        self.session.login.principal().expect("only the calls of a login are served before it")
    }

    pub fn client(&self) -> Client<'_> {
        Client { principal: self.principal(), id: &self.client_id, connection: &self.session.connection }
    }

    /// Where this client reaches a broker; `None` if that broker lacks this client's listener.
    pub fn address_of<'a>(&self, broker: &'a tailrace_metadata::Broker) -> Option<&'a Endpoint> {
        self.session.login.config.port.address_of(broker)
    }

    /// What the client may do with a resource, as one bit for each operation.
    pub fn operations_on(&self, kind: Kind, name: &str) -> i32 {
        self.ops()
            .authorized_operations(self.principal(), kind, name)
            .into_iter()
            .map(|it| 1 << it as i32)
            .sum()
    }

    pub fn env(&self) -> &Environment {
        &self.session.env
    }

    /// The client's address, as Kafka writes it.
    pub fn client_host(&self) -> String {
        format!("/{}", self.session.peer.ip().to_canonical())
    }

    /// Saves the client a Metadata request after a leader has moved (KIP-951).
    pub fn leader_hint(&self, topic: &TopicRef, index: i32) -> Option<LeaderHint> {
        let image = self.env().image();
        let partition = image.backing(LocalMetadata::topic_in(&image, topic).ok()?).partition(index)?;
        let leader = image.brokers.get(&partition.leader?)?;
        let Endpoint { host, port } = self.address_of(leader)?.clone();
        let rack = leader.rack.name().map(String::from);
        Some(LeaderHint { id: leader.id, epoch: partition.leader_epoch, host, port, rack })
    }
}
