//! Calls that find the right broker first: [`Client`].

use anyhow::{Context, Result, anyhow, ensure};
use kafka_protocol::messages::{BrokerId, MetadataResponse};

use crate::batch::Stored;
use crate::calls::first;
use crate::connection::block_on;
use crate::{Access, Acks, Batch, Connection, CoordinatorKey, EARLIEST, LATEST, Producer, check, wait};

#[derive(Clone, Debug)]
pub struct Client {
    addresses: Vec<String>,
    pub(crate) access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// -1 if there is none.
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    /// Sorted.
    pub isr: Vec<i32>,
}

impl Partition {
    pub fn is_whole(&self) -> bool {
        self.leader >= 0 && self.isr.len() == self.replicas.len()
    }
}

impl Client {
    pub fn new<'a>(addresses: impl IntoIterator<Item = &'a str>) -> Client {
        Client { addresses: addresses.into_iter().map(str::to_owned).collect(), access: Access::default() }
    }

    pub fn with(self, access: Access) -> Client {
        Client { access, ..self }
    }

    /// A connection to a given broker.
    pub fn open(&self, address: &str) -> Result<Connection> {
        Connection::open_with(address, &self.access)
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.addresses.join(",")
    }

    pub fn connect(&self) -> Result<Connection> {
        let mut last = anyhow!("there is none");
        let open = self.addresses.iter().find_map(|address| self.open(address).map_err(|it| last = it).ok());
        open.ok_or_else(|| last.context(format!("cannot reach any of {}", self.bootstrap())))
    }

    /// Waits until every broker's metadata passes `accept`, so that no later call meets an older view.
    pub fn wait_for_metadata<T>(
        &self,
        what: &str,
        topics: &[&str],
        accept: impl Fn(&MetadataResponse) -> Result<T>,
    ) -> Result<T> {
        wait::until(what, || {
            let ask = |address: &String| accept(&self.open(address)?.metadata(topics)?);
            let mut views: Vec<T> = self.addresses.iter().map(ask).collect::<Result<_>>()?;
            views.pop().context("no broker is running")
        })
    }

    pub fn wait_for_brokers(&self, count: usize) -> Result<()> {
        self.wait_for_metadata(&format!("{count} brokers"), &[], |metadata| {
            ensure!(metadata.brokers.len() == count, "there are {}", metadata.brokers.len());
            Ok(())
        })
    }

    /// Waits until `holds` is true of every partition of a topic.
    pub fn wait_for(
        &self,
        topic: &str,
        what: &str,
        holds: impl Fn(&Partition) -> bool,
    ) -> Result<Vec<Partition>> {
        self.wait_for_metadata(&format!("{what} in {topic}"), &[topic], |metadata| {
            let partitions = partitions(metadata)?;
            ensure!(partitions.iter().all(&holds), "the partitions are {partitions:?}");
            Ok(partitions)
        })
    }

    pub fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        partitions(&self.connect()?.metadata(&[topic])?)
    }

    /// A connection to a partition's leader, once that serves it.
    pub fn leader(&self, topic: &str, partition: i32) -> Result<Connection> {
        self.on_leader(topic, partition, |mut leader| {
            leader.offset_at(topic, partition, LATEST).map(|_| leader)
        })
    }

    /// Retries `call` on whichever broker leads the partition.
    pub fn on_leader<T>(
        &self,
        topic: &str,
        partition: i32,
        call: impl Fn(Connection) -> Result<T>,
    ) -> Result<T> {
        wait::until(&format!("the leader of {topic}-{partition}"), || {
            let metadata = block_on(self.connect()?.inner.topic_metadata(topic, false))?;
            call(self.open(&metadata.leader_address(partition)?.to_string())?)
        })
    }

    /// One attempt. Returns the coordinator's id, and a connection to it.
    pub fn find_coordinator(&self, key: CoordinatorKey<'_>) -> Result<(i32, Connection)> {
        let found = block_on(self.connect()?.inner.find_coordinator(key))?;
        Ok((found.id.0, self.open(&found.address.to_string())?))
    }

    pub fn new_producer(&self) -> Result<Producer> {
        wait::until("a producer id", || self.connect()?.new_producer())
    }

    /// Writes a batch with `acks=all`, once however often it must be retried. Returns its offset.
    pub fn append(&self, topic: &str, partition: i32, batch: Batch) -> Result<i64> {
        let batch = batch.sequenced(self.new_producer()?, 0);
        self.on_leader(topic, partition, |mut leader| leader.produce(topic, partition, Acks::All, &batch))
    }

    pub fn offset_at(&self, topic: &str, partition: i32, timestamp_ms: i64) -> Result<i64> {
        self.on_leader(topic, partition, |mut leader| leader.offset_at(topic, partition, timestamp_ms))
    }

    /// Every readable batch of a partition.
    pub fn batches(&self, topic: &str, partition: i32) -> Result<Vec<Stored>> {
        self.on_leader(topic, partition, |mut leader| {
            let mut next = leader.offset_at(topic, partition, EARLIEST)?;
            let end = leader.offset_at(topic, partition, LATEST)?;
            let mut batches = Vec::new();
            while next < end {
                let fetched = leader.fetch(topic, partition, next)?;
                ensure!(!fetched.is_empty(), "nothing came back from {next}, though the log ends at {end}");
                for batch in fetched {
                    ensure!(batch.base_offset == next, "expected offset {next}, got {}", batch.base_offset);
                    next += batch.count;
                    batches.push(batch);
                }
            }
            Ok(batches)
        })
    }

    /// Every readable value of a partition that holds uncompressed text.
    pub fn values(&self, topic: &str, partition: i32) -> Result<Vec<String>> {
        let values: Result<Vec<_>> = self.batches(topic, partition)?.iter().map(Stored::values).collect();
        Ok(values?.concat())
    }
}

/// The first topic's partitions, in order.
pub(crate) fn partitions(metadata: &MetadataResponse) -> Result<Vec<Partition>> {
    let topic = first(&metadata.topics)?;
    check(topic.error_code)?;
    let mut listed: Vec<_> = topic.partitions.iter().collect();
    listed.sort_by_key(|partition| partition.partition_index);
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
    let partitions = listed.into_iter().map(|partition| {
        let mut isr = ids(&partition.isr_nodes);
        isr.sort();
        let replicas = ids(&partition.replica_nodes);
        Partition { leader: partition.leader_id.0, epoch: partition.leader_epoch, replicas, isr }
    });
    Ok(partitions.collect())
}
