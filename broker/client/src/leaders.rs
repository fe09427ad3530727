//! Calls the leaders of one topic's partitions, and follows them when they change: [`Leaders`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use tailrace_metadata::Endpoint;
use tailrace_types::TopicId;

use super::{Client, WHERE_BROKERS_ARE, topic_name};
use crate::cli::client;

/// Much longer than a failover.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

pub struct Leaders<'a> {
    bootstrap: &'a client::Flags,
    topic: &'a str,
    topic_id: TopicId,
    /// By partition.
    leaders: Vec<i32>,
    addresses: BTreeMap<i32, Endpoint>,
    clients: BTreeMap<i32, Client>,
    /// Until a leader has been reached, one that cannot be means a wrong network rather than a failover.
    has_connected: bool,
}

impl<'a> Leaders<'a> {
    pub fn find(bootstrap: &'a client::Flags, topic: &'a str, create: bool) -> Result<Self> {
        let mut found = Leaders {
            bootstrap,
            topic,
            topic_id: TopicId::default(),
            leaders: Vec::new(),
            addresses: BTreeMap::new(),
            clients: BTreeMap::new(),
            has_connected: false,
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            match found.refresh(create) {
                // A topic that is being created has no leaders yet.
                Err(error)
                    if error.downcast_ref().is_some_and(ResponseError::is_retriable)
                        && Instant::now() < deadline =>
                {
                    std::thread::sleep(RETRY)
                }
                refreshed => return refreshed.map(|()| found),
            }
        }
    }

    pub fn name(&self) -> TopicName {
        topic_name(self.topic)
    }

    pub fn topic_id(&self) -> TopicId {
        self.topic_id
    }

    /// The chosen partition if it exists, or else all.
    pub fn partitions(&self, chosen: Option<i32>) -> Result<Vec<i32>> {
        let (count, topic) = (self.leaders.len() as i32, self.topic);
        ensure!(chosen.unwrap_or(0) < count, "topic {topic} has only partitions 0 to {}", count - 1);
        Ok(chosen.map_or_else(|| (0..count).collect(), |one| vec![one]))
    }

    pub fn of(&self, partition: i32) -> i32 {
        self.leaders.get(partition as usize).copied().unwrap_or(-1)
    }

    /// Repeats the call, at the leader of the moment, until it ends in a way that a retry would not change.
    pub fn call<T>(&mut self, partition: i32, mut call: impl FnMut(&mut Client) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let leader = self.of(partition);
            let error = match self.client(leader).and_then(&mut call) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let patience = if self.has_connected { PATIENCE } else { PATIENCE / 6 };
            if error.downcast_ref().is_some_and(|code: &ResponseError| !code.is_retriable())
                || began.elapsed() > patience
            {
                let hint = match error.downcast_ref() {
                    Some(ResponseError::KafkaStorageError) => {
                        " is damaged (see `tailrace damage`), or its disk is full"
                    }
                    _ => "",
                };
                return Err(error.context(format!("partition {partition} of {}{hint}", self.topic)));
            }
            self.clients.remove(&leader);
            std::thread::sleep(RETRY);
            // The next attempt reports what is wrong.
            let _ = self.refresh(false);
        }
    }

    fn client(&mut self, leader: i32) -> Result<&mut Client> {
        let address = self.addresses.get(&leader).context("it has no leader")?;
        let client = match self.clients.entry(leader) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => none.insert(
                self.bootstrap
                    .open(address)
                    .with_context(|| format!("cannot reach its leader at {address}; {WHERE_BROKERS_ARE}"))?,
            ),
        };
        self.has_connected = true;
        Ok(client)
    }

    fn refresh(&mut self, create: bool) -> Result<()> {
        let reply = self
            .bootstrap
            .connect()
            .or_else(|error| {
                self.addresses.values().find_map(|it| self.bootstrap.open(it).ok()).ok_or(error)
            })?
            .metadata(self.topic, create)?;
        let address = |host: &str, port| Endpoint { host: host.into(), port: port as u16 };
        self.addresses = reply.brokers.iter().map(|it| (it.node_id.0, address(&it.host, it.port))).collect();
        self.topic_id = TopicId(reply.topics.first().map_or(0, |topic| topic.topic_id.as_u128()));
        let mut partitions: Vec<_> = reply.topics.iter().flat_map(|topic| &topic.partitions).collect();
        partitions.sort_by_key(|it| it.partition_index);
        self.leaders = partitions.iter().map(|it| it.leader_id.0).collect();
        Ok(())
    }
}
