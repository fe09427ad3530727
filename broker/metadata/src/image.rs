//! The cluster's state at one version: [`Image`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerEpoch, BrokerId, DiskId, PartitionId, ProducerId, TopicId};

use crate::access_keys::AccessKeys;
use crate::acls::Acls;
use crate::configs::Configs;
use crate::owners::{Owned, Owners};
use crate::quotas::Quota;
use crate::removals::Removals;
use crate::restore::{Origin, Restore, RestoreOrder};
use crate::rollback::Revisions;
use crate::tenants::Tenants;
use crate::tiering::BucketPolicy;
use crate::users::Users;
use crate::{Leaving, Partition};

/// Cloning shares the topics, and a replay copies only those that it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// How many commits this image includes.
    pub version: u64,
    pub policy: Policy,
    pub brokers: BTreeMap<BrokerId, Broker>,
    /// Disks whose broker id has passed to another disk.
    pub retired_disks: BTreeSet<DiskId>,
    pub next_producer_id: ProducerId,
    pub(crate) topics: BTreeMap<TopicId, Arc<Topic>>,
    pub(crate) topic_ids: BTreeMap<Arc<str>, TopicId>,
    // Finalizing rewrites no snapshot, so the last one may be older than any field from here on.
    #[serde(default)]
    pub(crate) configs: Arc<Configs>,
    #[serde(default)]
    pub(crate) format: Option<u16>,
    /// The highest epoch of a broker that was forgotten, so that none is used twice.
    #[serde(default)]
    pub(crate) forgotten_epoch: Option<BrokerEpoch>,
    /// Deleted topics that only an explicit request creates again, oldest first.
    #[serde(default)]
    pub(crate) retired_names: Arc<VecDeque<Arc<str>>>,
    #[serde(default)]
    pub(crate) quotas: Arc<Vec<Quota>>,
    #[serde(default)]
    pub(crate) users: Arc<Users>,
    #[serde(default)]
    pub(crate) acls: Arc<Acls>,
    #[serde(default)]
    pub(crate) removals: Arc<Removals>,
    #[serde(default)]
    pub(crate) revisions: Arc<Revisions>,
    #[serde(default)]
    pub(crate) owners: BTreeMap<Owned, Arc<Owners>>,
    #[serde(default)]
    pub(crate) tenants: Arc<Tenants>,
    #[serde(default)]
    pub(crate) access_keys: Arc<AccessKeys>,
    #[serde(default)]
    pub(crate) restore: Option<Restore>,
    #[serde(default)]
    pub(crate) origins: Arc<BTreeMap<TopicId, Arc<Origin>>>,
}

/// The broker settings that must be one value for the whole cluster. The controller publishes its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// How many brokers the cluster was founded with, so that defaults do not depend on who came first.
    pub founders: u16,
    pub num_partitions: i32,
    pub default_replication_factor: Option<i16>,
    pub min_insync_replicas: Option<u16>,
    pub unclean_leader_election: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<BucketPolicy>,
    /// The founding's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreOrder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub disk: DiskId,
    /// Random for each run, so that a repeated registration is recognised.
    pub incarnation: u64,
    pub client_address: Endpoint,
    /// For clients that come through the TLS listener.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_address: Option<Endpoint>,
    /// For clients that come through the external listener.
    pub external_address: Option<Endpoint>,
    pub peer_address: String,
    pub rack: Rack,
    pub state: BrokerState,
    /// The newest metadata format that this broker reads.
    pub newest_format: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Leaving>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rack {
    /// The operator has not said yet, so the broker gets no replicas.
    Awaited,
    None,
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    /// Starting, or silent for too long. A heartbeat makes it live.
    Fenced,
    Live,
    /// It has handed over, and comes back only by registering anew.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Only the settings that were set on the topic itself.
    pub configs: BTreeMap<String, String>,
    pub partitions: Vec<Arc<Partition>>,
}

impl Image {
    /// A copy without credentials and secrets, and without what only brokers recover by.
    pub fn redacted(&self) -> Image {
        // Every field is named, so that a new one reaches the operator only by a decision.
        let Image {
            version,
            policy,
            brokers,
            retired_disks,
            next_producer_id,
            topics,
            topic_ids,
            configs,
            format,
            forgotten_epoch,
            retired_names,
            quotas,
            acls,
            owners,
            tenants,
            access_keys,
            restore,
            origins: _,
            users: _,
            removals: _,
            revisions: _,
        } = self.without_access_secrets();
        let (origins, users, removals, revisions) = Default::default();
        Image {
            version,
            policy,
            brokers,
            retired_disks,
            next_producer_id,
            topics,
            topic_ids,
            configs,
            format,
            forgotten_epoch,
            retired_names,
            quotas,
            acls,
            owners,
            tenants,
            access_keys,
            restore,
            origins,
            users,
            removals,
            revisions,
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().filter_map(|id| self.topics.get(id))
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.topics.values().flat_map(|topic| topic.partitions())
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| broker.is_live())
    }

    pub fn is_live(&self, id: BrokerId) -> bool {
        self.brokers.get(&id).is_some_and(Broker::is_live)
    }

    /// Whether this very run of the broker is live.
    pub fn is_live_at(&self, id: BrokerId, epoch: BrokerEpoch) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.is_live() && broker.epoch == epoch)
    }

    pub fn broker_on(&self, disk: DiskId) -> Option<&Broker> {
        self.brokers.values().find(|broker| broker.disk == disk)
    }

    /// Three, or the size of a smaller cluster, unless a setting says otherwise.
    pub fn default_replication_factor(&self) -> i16 {
        self.policy.default_replication_factor.unwrap_or(self.expected_brokers().clamp(1, 3) as i16)
    }

    pub fn is_retired(&self, topic: &str) -> bool {
        self.retired_names.iter().any(|name| **name == *topic)
    }

    pub fn default_partitions(&self) -> i32 {
        self.policy.num_partitions.max(1)
    }
}

impl Broker {
    pub fn is_live(&self) -> bool {
        self.state == BrokerState::Live
    }

    pub fn takes_replicas(&self) -> bool {
        self.rack != Rack::Awaited && self.leaving.is_none()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Rack {
    pub fn name(&self) -> Option<&str> {
        match self {
            Rack::Named(name) => Some(name),
            Rack::Awaited | Rack::None => None,
        }
    }
}

impl From<Option<String>> for Rack {
    fn from(name: Option<String>) -> Rack {
        name.map_or(Rack::None, Rack::Named)
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.target().len())
    }
}
