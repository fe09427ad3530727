//! What brokers and the operator ask of the controller, and its answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{
    BrokerEpoch, BrokerId, DiskId, LeaderEpoch, LogPosition, PartitionEpoch, PartitionId, ProducerId, TopicId,
};

use crate::access_keys::AccessKey;
use crate::acls::Acl;
use crate::owners::{OWNERS_FORMAT, Owned, Owner};
use crate::quotas::{Entity, Flow};
use crate::restore::{Origin, RestoreStep, SavedTopic};
use crate::tenants::Tenants;
use crate::users::{Credential, Mechanism};
use crate::{Endpoint, Image, Leaving, Policy, Rack, Scope, TakeBack};

/// Every command is safe to send again when its answer was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    CreateTopic(NewTopic),
    /// For a topic that a client has only mentioned. From format 5 on; see [`Command::auto_create`].
    AutoCreateTopic(NewTopic),
    /// Grows a topic to `total` partitions. `assignments` covers the new ones only.
    AddPartitions {
        topic: TopicId,
        total: i32,
        assignments: Option<Vec<Vec<BrokerId>>>,
    },
    /// Sets (`Some`) or removes (`None`) settings. With `replace`, all others are removed too.
    AlterTopicConfigs {
        topic: TopicId,
        changes: BTreeMap<String, Option<String>>,
        replace: bool,
    },
    /// Like [`Command::AlterTopicConfigs`].
    AlterConfigs {
        scope: Scope,
        changes: BTreeMap<String, Option<String>>,
        replace: bool,
    },
    /// Sets (`Some`) or removes (`None`) rates, in bytes a second.
    AlterQuotas(Entity, Vec<(Flow, Option<u64>)>),
    /// Sets (`Some`) or removes (`None`) a user's credentials.
    AlterUser(String, Vec<(Mechanism, Option<Credential>)>),
    /// Adds (`Some`) or removes (`None`) the access key with this id.
    SetAccessKey(String, Option<AccessKey>),
    AlterAcls {
        add: Vec<Acl>,
        remove: Vec<Acl>,
    },
    /// `None` leaves the name without an owner.
    SetOwner(Owned, String, Option<Owner>),
    SetTenants(Tenants),
    /// Moves a partition to other replicas, or with `None` cancels its move.
    Reassign {
        partition: PartitionId,
        replicas: Option<Vec<BrokerId>>,
    },
    DeleteTopic(TopicId),
    /// Also keeps clients that still use the name from creating it again by mentioning it.
    RetireTopic(TopicId),
    /// Answers as the inner command would, and changes nothing.
    Validate(Box<Command>),
    SetRack {
        broker: BrokerId,
        rack: Option<String>,
    },
    SetExternalAddress(BrokerId, Option<Endpoint>),
    /// `None` lets the broker stay after all.
    SetLeaving(BrokerId, Option<Leaving>),
    ForgetBroker(BrokerId),
    /// Changes nothing, and is refused unless the cluster can spare the broker now.
    CheckRestart(BrokerId),
    /// Lets the cluster write this format, which ends the way back to releases that lack it.
    Finalize(u16),
    AllocateProducerIds,
    /// Passes over the ids that commits which were lost with their voters may have handed out.
    SkipProducerIds,
    /// The metadata has gone back, and a broker knows of these leader epochs and this producer id.
    Outrun {
        epochs: Vec<(PartitionId, LeaderEpoch)>,
        producer: Option<ProducerId>,
    },
    TakeBack(TakeBack),
    /// It changes nothing once the cluster has been restored.
    Restore(RestoreStep),
    /// Creates a topic whose records come from a backup. Its leaders begin in this epoch.
    RestoreTopic(SavedTopic, Origin, LeaderEpoch),
    SetPolicy(Policy),
    Register(Registration),
    Unfence(BrokerId, BrokerEpoch),
    Fence(BrokerId, BrokerEpoch),
    /// A broker that is shutting down hands over all that it leads.
    Stop(BrokerId, BrokerEpoch),
    /// A leader's proposals. Each one that is current raises its partition's epoch, even if it is
    /// refused, so a leader learns its fate from the image and a delayed copy can never apply.
    ChangeIsr(Vec<IsrChange>),
    /// Elects the most complete of the reported logs where no eligible replica is left. Unless
    /// `unclean`, or the topic allows it, all the last known replicas must have reported.
    Recover {
        partition: PartitionId,
        partition_epoch: PartitionEpoch,
        reports: Vec<LogReport>,
        unclean: bool,
    },
}

impl Command {
    /// It changes nothing. Once it is answered, the sender knows a version that includes every earlier change.
    pub fn barrier() -> Command {
        Command::Validate(Box::new(Command::DeleteTopic(TopicId::default())))
    }

    /// The sender's image may be behind, so the controller looks again whether a resource has the name.
    pub fn auto_create(topic: NewTopic, image: &Image) -> Command {
        match image.format() >= OWNERS_FORMAT {
            true => Command::AutoCreateTopic(topic),
            false => Command::CreateTopic(topic),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the sender, so that a repeat is not mistaken for a clash of names.
    pub id: TopicId,
    pub name: String,
    pub layout: Layout,
    pub configs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    /// The controller places the replicas. `None` is the cluster's default.
    Spread { partitions: Option<i32>, replicas: Option<i16> },
    /// Each partition's replicas, the preferred leader first.
    Assigned(Vec<Vec<BrokerId>>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: BrokerId,
    pub disk: DiskId,
    pub incarnation: u64,
    /// The run that this one follows, if the broker knows of one. It makes void a request that a dead
    /// run left in the network. It is sent even as null, since 0.5.0 checks nothing without it.
    pub replaces: Option<BrokerEpoch>,
    pub client_address: Endpoint,
    /// For clients that come through the TLS listener.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_address: Option<Endpoint>,
    /// For clients that come through the external listener.
    pub external_address: Option<Endpoint>,
    pub peer_address: String,
    pub rack: Rack,
    pub newest_format: u16,
    /// The epoch of the last run, if that run synced everything before it ended.
    pub clean_epoch: Option<BrokerEpoch>,
    /// Replicas that lack records in spite of a clean shutdown.
    pub damaged: Vec<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IsrChange {
    pub partition: PartitionId,
    /// The state that the leader decided on.
    pub partition_epoch: PartitionEpoch,
    pub remove: Vec<BrokerId>,
    /// With the run of each broker that the leader saw catch up (KIP-903).
    pub add: Vec<(BrokerId, BrokerEpoch)>,
    /// The leader steps down for this in-sync or eligible replica.
    pub yield_to: Option<BrokerId>,
    /// This replica, leader or not, has lost records and is about to refill. Nothing else changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distrust: Option<BrokerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogReport {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
    /// `None` for a damaged log, which cannot lead.
    pub position: Option<LogPosition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Topic {
        partitions: i32,
        replicas: i16,
    },
    Registered(BrokerEpoch),
    /// Nothing was done, since the registration must name this epoch as the one that it replaces.
    MustReplace(BrokerEpoch),
    ProducerIds {
        first: ProducerId,
        count: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// For people: the cause and, where there is one, the remedy.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    InvalidTopicName,
    TopicExists,
    UnknownTopic,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidAssignment,
    InvalidConfig,
    InvalidRequest,
    OverLimit,
    /// The broker is unknown, or has registered again since.
    StaleBroker,
    /// A live broker with another disk has this id.
    BrokerIdTaken,
    /// The disk was replaced, and must set its data aside to join again.
    RetiredDisk,
    NoLeaderToElect,
    NotMoving,
    /// It would cost records or writes now, and may not later.
    NotSafe,
    NotFinalized,
    BadCredential,
}

impl RefusalKind {
    pub(crate) fn because<T>(self, message: impl Into<String>) -> Result<T, Refusal> {
        Err(Refusal { kind: self, message: message.into() })
    }
}
