//! What the plans' tests start from. [`Brokers`] runs the controller's real rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tailrace_metadata::restore::{Origin, Restore, RestoreOrder, RestoreStep, Saved, Source};
use tailrace_metadata::tiering::BucketPolicy;
use tailrace_metadata::voters::voter_count;
use tailrace_metadata::{
    Command, Endpoint, Image, IsrChange, Layout, MetadataDelta, NewTopic, Outcome, Policy, Rack, Refusal,
    Registration, Votes, encoding,
};
use tailrace_rpc::watch::{Mechanisms, RedactedImage};
use tailrace_settings::SCHEDULE_TARGET;
use tailrace_settings::remote::STORAGE_ENABLE;
use tailrace_types::{BrokerId, DiskId, LeaderEpoch, ProducerId, TopicId};

use crate::admin_client::ClusterMetadata;
use crate::resources::{Cluster, Topic};

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const BUCKET: &str = "s3://backups/demo";

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "data", "uid": format!("uid-{name}"), "generation": 1, "creationTimestamp": NOW})
}

/// `data/demo`.
pub fn cluster(spec: Value) -> Cluster {
    serde_json::from_value(json!({"metadata": metadata("demo"), "spec": spec})).unwrap()
}

pub fn topic(name: &str, spec: Value) -> Topic {
    resource(name, spec)
}

/// In `data`, and for `demo` unless the spec says otherwise.
pub fn resource<K: serde::de::DeserializeOwned>(name: &str, mut spec: Value) -> K {
    spec.as_object_mut().unwrap().entry("cluster").or_insert("demo".into());
    serde_json::from_value(json!({"metadata": metadata(name), "spec": spec})).unwrap()
}

#[derive(Default)]
pub struct Brokers {
    pub image: Image,
    /// The newest format that brokers read from their next start, if not this release's.
    pub old_format: Option<u16>,
    /// Whether brokers serve TLS from their next start.
    pub serves_tls: bool,
    /// How long those that are not live have been so.
    pub down_for: SignedDuration,
}

impl Brokers {
    /// With `count` live brokers, over three zones.
    pub fn racked(count: i32) -> Brokers {
        Brokers::racked_at(count, None)
    }

    pub fn racked_at(count: i32, old_format: Option<u16>) -> Brokers {
        let mut brokers = Brokers { old_format, ..Brokers::default() };
        let policy = Policy { founders: count as u16, num_partitions: 1, ..Policy::default() };
        brokers.submit(&Command::SetPolicy(policy)).unwrap();
        (0..count).for_each(|id| brokers.start(id, Rack::Named(format!("zone-{}", id % 3))));
        brokers
    }

    /// Three that have been founded from [`BUCKET`], and have yet to read it.
    pub fn restoring() -> Brokers {
        let mut brokers = Brokers::racked(3);
        let restore = Some(RestoreOrder { url: BUCKET.into(), time: None });
        brokers.submit(&Command::SetPolicy(Policy { restore, ..brokers.image.policy.clone() })).unwrap();
        brokers
    }

    pub fn restore(&mut self, saved: &Saved, takes_over: bool) {
        let as_of = tailrace_types::Timestamp(NOW.as_millisecond());
        let (leader_epoch, next_producer) = (LeaderEpoch(1000), ProducerId(1000));
        let begin = Restore { point: 1, as_of, takes_over, leader_epoch, next_producer, is_done: false };
        let origin = Origin { source: Source::Own, partitions: BTreeSet::new(), as_of, restored: as_of };
        let topics = saved.topics.iter().map(|topic| RestoreStep::Topic(topic.clone(), origin.clone()));
        let rest = [RestoreStep::Records(saved.records.clone()), RestoreStep::Finish];
        for step in [RestoreStep::Begin(begin)].into_iter().chain(topics).chain(rest) {
            self.submit(&Command::Restore(step)).unwrap();
        }
    }

    pub fn give_bucket(&mut self) {
        let bucket = Some(BucketPolicy { retention_ms: 604_800_000, retention_bytes: -1 });
        self.submit(&Command::SetPolicy(Policy { bucket, ..self.image.policy.clone() })).unwrap();
    }

    pub fn start(&mut self, id: i32, rack: Rack) {
        let registration = Registration {
            id: BrokerId(id),
            disk: DiskId(id as u128),
            incarnation: self.image.version,
            replaces: self.image.brokers.get(&BrokerId(id)).map(|broker| broker.epoch),
            client_address: Endpoint { host: format!("demo-{id}.data.svc"), port: 9092 },
            tls_address: self
                .serves_tls
                .then(|| Endpoint { host: format!("demo-{id}.data.svc"), port: 9094 }),
            external_address: None,
            peer_address: format!("demo-{id}.data.svc:9093"),
            rack,
            newest_format: self.old_format.unwrap_or(encoding::FORMAT),
            clean_epoch: self.image.brokers.get(&BrokerId(id)).map(|broker| broker.epoch),
            damaged: Vec::new(),
        };
        let Ok(Outcome::Registered(epoch)) = self.submit(&Command::Register(registration)) else {
            panic!("broker {id} was refused")
        };
        self.submit(&Command::Unfence(BrokerId(id), epoch)).unwrap();
    }

    pub fn fence(&mut self, id: i32) {
        self.submit(&Command::Fence(BrokerId(id), self.image.brokers[&BrokerId(id)].epoch)).unwrap();
    }

    /// As a client would, over the wire.
    pub fn create(&mut self, name: &str, partitions: i32, replicas: i16) -> TopicId {
        let id = self.unused_id();
        let layout = Layout::Spread { partitions: Some(partitions), replicas: Some(replicas) };
        let topic = NewTopic { id, name: name.into(), layout, configs: Default::default() };
        self.submit(&Command::CreateTopic(topic)).unwrap();
        id
    }

    pub fn create_tiered(&mut self, name: &str) -> TopicId {
        let (topic, changes) =
            (self.create(name, 1, 3), [(STORAGE_ENABLE.into(), Some("true".into()))].into());
        self.submit(&Command::AlterTopicConfigs { topic, changes, replace: false }).unwrap();
        topic
    }

    /// As a client would. It makes an existing topic a schedule topic, or gives it another target.
    pub fn set_target(&mut self, name: &str, target: &str) {
        let topic = self.image.topic_named(name).unwrap().id;
        let changes = [(SCHEDULE_TARGET.into(), Some(target.into()))].into();
        self.submit(&Command::AlterTopicConfigs { topic, changes, replace: false }).unwrap();
    }

    pub fn unused_id(&self) -> TopicId {
        TopicId::from_random(u128::from(self.image.version) << 16)
    }

    pub fn submit(&mut self, command: &Command) -> Result<Outcome, Refusal> {
        let settled: BTreeSet<_> = self.voters().iter().map(|id| self.image.brokers[id].disk).collect();
        let mut delta = MetadataDelta::on(&self.image).with_votes(Votes { any: settled.clone(), settled });
        let outcome = delta.decide(command);
        if let Some(commit) = delta.into_commit() {
            self.image = self.image.after(&commit).unwrap().unwrap();
        }
        outcome
    }

    /// Every live replica joins its in-sync set, which ends the moves.
    pub fn catch_up(&mut self) {
        let changes = self.image.partitions().filter_map(|(partition, state)| {
            let behind =
                state.replicas.iter().filter(|id| !state.isr.contains(id) && self.image.is_live(**id));
            let add: Vec<_> = behind.map(|id| (*id, self.image.brokers[id].epoch)).collect();
            let partition_epoch = state.partition_epoch;
            (!add.is_empty()).then_some(IsrChange {
                partition,
                partition_epoch,
                remove: vec![],
                add,
                yield_to: None,
                distrust: None,
            })
        });
        self.submit(&Command::ChangeIsr(changes.collect())).unwrap();
    }

    fn voters(&self) -> Vec<BrokerId> {
        let staying = || self.image.staying_brokers().map(|broker| broker.id);
        staying().take(voter_count(staying().count())).collect()
    }

    pub fn redacted(&self) -> RedactedImage {
        RedactedImage::of(&self.image)
    }

    pub fn matching(&self, user: &str, password: &str) -> Mechanisms {
        tailrace_rpc::passwords::matching(self.image.users(), user, password)
    }

    pub fn metadata(&self) -> ClusterMetadata {
        let (image, voters) = (Arc::new(self.redacted()), self.voters());
        let down = image.brokers.values().filter(|broker| !broker.is_live());
        let down_since = down.map(|broker| (broker.id, NOW - self.down_for)).collect();
        ClusterMetadata { image, controller: BrokerId(0), voters, down_since, source: String::new() }
    }
}
