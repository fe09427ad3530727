//! Calls the leaders of one topic's partitions, and follows them when they change: [`Leaders`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use tailrace_rpc::admin::AdminCall;
use tailrace_types::BrokerId;
use tokio::time::{Instant, sleep};

use crate::{Client, Connection, Error, Result, TopicMetadata, Versions};

/// Much longer than a failover.
const RETRY_FOR: Duration = Duration::from_secs(30);
/// Until a leader has been reached, one that cannot be means a wrong network rather than a failover.
const RETRY_UNCONNECTED_FOR: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

pub struct Leaders {
    client: Client,
    topic: TopicMetadata,
    connections: BTreeMap<BrokerId, Connection>,
    has_connected: bool,
}

impl Leaders {
    /// The topic is created only if `create` is set and the cluster does that.
    pub async fn find(client: Client, topic: &str, create: bool) -> Result<Leaders> {
        let deadline = Instant::now() + RETRY_FOR;
        loop {
            let found = async { client.connect().await?.topic_metadata(topic, create).await }.await;
            match found {
                Ok(topic) => {
                    return Ok(Leaders { client, topic, connections: BTreeMap::new(), has_connected: false });
                }
                // A topic that is being created has no leaders yet.
                Err(error)
                    if error.code().is_some_and(|code| code.is_retriable()) && Instant::now() < deadline => {}
                Err(error) => return Err(error),
            }
            sleep(RETRY_BACKOFF).await;
        }
    }

    /// As it was when a call last failed, or else at the start.
    pub fn topic(&self) -> &TopicMetadata {
        &self.topic
    }

    /// The chosen partition if it exists, or else all.
    pub fn partitions(&self, chosen: Option<i32>) -> Result<Vec<i32>> {
        self.topic.partition(chosen.unwrap_or(0))?;
        Ok(chosen.map_or_else(|| (0..self.topic.partitions.len() as i32).collect(), |one| vec![one]))
    }

    /// Repeats the request, at the leader of the moment, until it ends in a way that a retry would not change.
    /// `outcome` finds the error in a reply.
    pub async fn call<R: Request, T>(
        &mut self,
        partition: i32,
        versions: impl Into<Versions>,
        request: &R,
        outcome: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let (began, versions) = (Instant::now(), versions.into());
        loop {
            let reply = async { self.connection(partition).await?.call(versions, request).await }.await;
            let error = match reply.and_then(&outcome) {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            self.prepare_retry(partition, began, error).await?;
        }
    }

    /// Like [`Leaders::call`], for [`Connection::try_admin`].
    pub async fn admin<Q: AdminCall + Clone, T>(
        &mut self,
        partition: i32,
        request: &Q,
        outcome: impl Fn(Result<Q::Answer, String>) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let answer = async { self.connection(partition).await?.try_admin(request.clone()).await }.await;
            let error = match answer.and_then(&outcome) {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            self.prepare_retry(partition, began, error).await?;
        }
    }

    /// Gives the error back if it is final.
    async fn prepare_retry(&mut self, partition: i32, began: Instant, error: Error) -> Result<()> {
        let is_refused_for_good = error.code().is_some_and(|code| !code.is_retriable());
        if !is_refused_for_good && let Some(leader) = self.topic.leader(partition) {
            self.connections.remove(&leader);
        }
        let limit = if self.has_connected { RETRY_FOR } else { RETRY_UNCONNECTED_FOR };
        if is_refused_for_good || began.elapsed() > limit {
            return Err(Error::Partition { topic: self.topic.name.clone(), partition, source: error.into() });
        }
        sleep(RETRY_BACKOFF).await;
        // If this fails, the next attempt reports what is wrong.
        if let Some(mut broker) = self.any_broker().await
            && let Ok(topic) = broker.topic_metadata(&self.topic.name, false).await
        {
            self.topic = topic;
        }
        Ok(())
    }

    async fn connection(&mut self, partition: i32) -> Result<&mut Connection> {
        let leader = self.topic.leader(partition).ok_or(Error::NoLeader)?;
        let address = self.topic.leader_address(partition)?;
        let connection = match self.connections.entry(leader) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => {
                let connected = self.client.connect_to(address).await;
                none.insert(connected.map_err(|error| Error::LeaderUnreachable {
                    address: address.clone(),
                    source: error.into(),
                })?)
            }
        };
        self.has_connected = true;
        Ok(connection)
    }

    /// The bootstrap brokers may be the ones that have failed.
    async fn any_broker(&mut self) -> Option<Connection> {
        if let Ok(connection) = self.client.connect().await {
            return Some(connection);
        }
        for address in self.topic.brokers.values() {
            if let Ok(connection) = self.client.connect_to(address).await {
                return Some(connection);
            }
        }
        None
    }
}
