//! Finding the broker that coordinates a group or a transactional id: [`Coordinator`].

use kafka_protocol::messages::FindCoordinatorRequest;
use tailrace_metadata::Endpoint;
use tailrace_types::BrokerId;

use crate::metadata::endpoint;
use crate::{Client, Connection, Error, Result, check_explained};

#[derive(Clone, Copy, Debug)]
pub enum CoordinatorKey<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

#[derive(Clone, Debug)]
pub struct Coordinator {
    pub id: BrokerId,
    pub address: Endpoint,
}

impl Connection {
    pub async fn find_coordinator(&mut self, key: CoordinatorKey<'_>) -> Result<Coordinator> {
        let (key_type, key) = match key {
            CoordinatorKey::Group(group) => (0, group),
            CoordinatorKey::Transaction(id) => (1, id),
        };
        let request =
            FindCoordinatorRequest::default().with_key_type(key_type).with_key(key.to_owned().into());
        let found = self.call(1..=3, &request).await?;
        check_explained(found.error_code, found.error_message)
            .map_err(|error| Error::NoCoordinator(error.into()))?;
        Ok(Coordinator { id: BrokerId(found.node_id.0), address: endpoint(&found.host, found.port) })
    }
}

impl Client {
    /// One attempt.
    pub async fn connect_to_coordinator(&self, key: CoordinatorKey<'_>) -> Result<Connection> {
        let Coordinator { address, .. } = self.connect().await?.find_coordinator(key).await?;
        let connected = self.connect_to(&address).await;
        connected.map_err(|error| Error::CoordinatorUnreachable { address, source: error.into() })
    }
}
