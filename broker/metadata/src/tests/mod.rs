//! The controller's rules, driven by commands as brokers send them.

mod access;
mod balance;
mod configs;
mod decommission;
mod elections;
mod formats;
mod placement;
mod policy;
mod reassignments;
mod restore;
mod rollback;
mod schedules;
mod tenants;
mod tiering;
mod topics;
mod voters;

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_types::{BrokerEpoch, BrokerId, DiskId, PartitionId, TopicId};

use crate::encoding::{decode, encode};
use crate::*;

const PARTITION: PartitionId = PartitionId { topic: TopicId(7), index: 0 };

#[derive(Default)]
struct Cluster {
    image: Image,
    runs: u64,
    votes: Votes,
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

impl Cluster {
    fn of(brokers: i32) -> Cluster {
        let mut cluster = Cluster::default();
        (0..brokers).for_each(|id| cluster.start(id, false));
        cluster
    }

    /// Three brokers that hold [`PARTITION`], with a minimum of two.
    fn with_partition() -> Cluster {
        let mut cluster = Cluster::of(3);
        cluster.create("orders", Layout::Assigned(vec![ids(&[0, 1, 2])])).unwrap();
        cluster
    }

    /// Commits through the stored encoding, as the quorum does.
    fn submit(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let mut delta = MetadataDelta::on(&self.image).with_votes(self.votes.clone());
        let outcome = delta.decide(&decode(&encode(&command)).unwrap());
        if let Some(commit) = delta.into_commit() {
            assert!(outcome.is_ok(), "a refusal left records");
            self.image = self.image.after(&decode(&encode(&commit)).unwrap()).unwrap().unwrap();
        }
        assert_eq!(decode::<Image>(&encode(&self.image)).unwrap(), self.image);
        outcome
    }

    fn create(&mut self, name: &str, layout: Layout) -> Result<Outcome, Refusal> {
        let id = TopicId(PARTITION.topic.0 + self.image.topics().count() as u128);
        self.submit(Command::CreateTopic(NewTopic {
            id,
            name: name.into(),
            layout,
            configs: BTreeMap::new(),
        }))
    }

    fn configure(&mut self, name: &str, value: &str) -> Result<Outcome, Refusal> {
        let changes = [(name.into(), Some(value.into()))].into();
        self.submit(Command::AlterTopicConfigs { topic: PARTITION.topic, changes, replace: false })
    }

    fn registration(&mut self, id: i32, clean: bool) -> Registration {
        self.runs += 1;
        let previous = self.image.brokers.get(&BrokerId(id));
        Registration {
            id: BrokerId(id),
            disk: previous.map_or(DiskId(id as u128), |broker| broker.disk),
            incarnation: self.runs,
            replaces: previous.map(|broker| broker.epoch),
            client_address: Endpoint { host: format!("broker-{id}"), port: 9092 },
            tls_address: None,
            external_address: None,
            peer_address: format!("broker-{id}:9093"),
            rack: Rack::None,
            newest_format: encoding::FORMAT,
            clean_epoch: previous.filter(|_| clean).map(|broker| broker.epoch),
            damaged: Vec::new(),
        }
    }

    fn start(&mut self, id: i32, clean: bool) {
        let registration = self.registration(id, clean);
        self.start_as(registration);
    }

    fn start_as(&mut self, registration: Registration) {
        let id = registration.id;
        self.submit(Command::Register(registration)).unwrap();
        self.submit(Command::Unfence(id, self.epoch(id.0))).unwrap();
    }

    fn fence(&mut self, id: i32) {
        self.submit(Command::Fence(BrokerId(id), self.epoch(id))).unwrap();
    }

    /// The controller refuses, for a reason that holds the phrase.
    #[track_caller]
    fn refuses(&mut self, command: Command, phrase: &str) {
        let refusal = self.submit(command).unwrap_err();
        assert!(refusal.message.contains(phrase), "{refusal}");
    }

    fn drain(&mut self, brokers: &[i32]) {
        for id in ids(brokers) {
            self.submit(Command::SetLeaving(id, Some(Leaving::Draining))).unwrap();
        }
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.image.brokers[&BrokerId(id)].epoch
    }

    fn partition(&self) -> Arc<Partition> {
        self.image.partition(PARTITION).unwrap().clone()
    }
}

#[test]
fn a_commit_decided_on_another_version_is_void() {
    let mut cluster = Cluster::of(1);
    let mut stale = MetadataDelta::on(&cluster.image);
    stale.decide(&Command::AllocateProducerIds).unwrap();
    cluster.submit(Command::AllocateProducerIds).unwrap();
    assert_eq!(cluster.image.after(&stale.into_commit().unwrap()).unwrap(), None);
}

#[test]
fn a_record_for_a_missing_partition_is_an_error() {
    let cluster = Cluster::with_partition();
    for (topic, index) in [(TopicId(1), 0), (PARTITION.topic, 2), (PARTITION.topic, -1)] {
        let records = vec![Record::Partition(topic, index, cluster.partition())];
        assert!(cluster.image.after(&Commit { base_version: cluster.image.version, records }).is_err());
    }
}
