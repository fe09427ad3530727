//! Which broker the simulation's clients turn to, and how long they wait for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_client::{Client, Config, Connection, CoordinatorKey, Decoding, Timeouts};
use tailrace_metadata::Endpoint;

use super::{Place, Stage};
use crate::machine::{CLIENT_PORT, name};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
pub const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);

impl Stage {
    /// One that bootstraps from this broker alone.
    #[cfg(test)]
    pub fn client(&self, broker: usize) -> Client {
        self.client_with(broker, REQUEST_TIMEOUT)
    }

    /// For requests that take long.
    pub fn patient_client(&self, patience: Duration) -> Client {
        let broker = self.rng.lock().usize(..self.brokers);
        self.client_with(broker, patience)
    }

    fn client_with(&self, broker: usize, patience: Duration) -> Client {
        let timeouts = Timeouts { connect: Some(CONNECT_TIMEOUT), handshake: None, request: Some(patience) };
        let config = Config {
            negotiates_versions: false,
            decoding: Decoding::Exact,
            ..Config::new("simulation", timeouts)
        };
        let bootstrap = vec![Endpoint { host: name(broker), port: CLIENT_PORT }];
        Client::new(Arc::new(self.network.clone()), self.system.clone(), bootstrap, config)
    }

    pub fn any_client(&self) -> Client {
        self.patient_client(REQUEST_TIMEOUT)
    }

    pub async fn any_broker(&self) -> Result<Connection> {
        Ok(self.any_client().connect().await?)
    }

    /// Like a stock client, it ignores metadata with an older leader epoch than `epoch`.
    pub async fn leader(&self, place: Place, epoch: &mut i32) -> Result<Connection> {
        let client = self.any_client();
        let topic = client.connect().await?.topic_metadata(place.topic, false).await?;
        let current = topic.partition(place.index)?.leader_epoch;
        ensure!(current >= *epoch, "the metadata is stale");
        *epoch = current;
        Ok(client.connect_to(topic.leader_address(place.index)?).await?)
    }

    pub async fn coordinator(&self, key: CoordinatorKey<'_>) -> Result<Connection> {
        Ok(self.any_client().connect_to_coordinator(key).await?)
    }
}
