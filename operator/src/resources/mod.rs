//! The resources that users write. Their doc comments become the CRDs' descriptions.

mod buckets;
mod cluster;
mod cluster_status;
mod config;
mod group;
mod quantity;
mod security;
mod tenants;
#[cfg(test)]
mod tests;
mod topic;
mod user;

use std::fmt;

pub use buckets::{BackupSummary, ObjectStorage, RestoreProgress, RestoreSpec};
pub use cluster::{
    Cluster, ClusterSpec, External, ExternalType, Resources, RocketMq, Storage, TIERING_SWITCH,
};
pub use cluster_status::{BrokerStatus, ClusterStatus, MovesStatus, Safeguard, SpreadAttempt};
pub use config::Config;
pub use group::{
    BacklogSpec, ConsumerGroup, ConsumerGroupSpec, ConsumerGroupStatus, Ordering, Position, QueueSpec,
    RewindSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt};
pub use quantity::{byte_rate, bytes};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
pub use security::{SaslMechanism, Security};
pub use tenants::{AllowedNamespace, NamespaceLimits};
pub use topic::{Assignment, BackpressureSpec, DeletionPolicy, ScheduleSpec, Topic, TopicSpec, TopicStatus};
pub use user::{Access, Allowed, User, UserRocketMq, UserSpec, UserStatus};

/// Where a resource is found.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(resource: &impl Resource) -> Key {
        Key { namespace: resource.namespace().unwrap_or_default(), name: resource.name_any() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A resource that manages something named in a cluster, which only one may do.
pub trait KafkaResource: Resource<DynamicType = ()> + Sized {
    /// `spec.cluster`.
    fn cluster_name(&self) -> &str;

    /// The name that clients use.
    fn kafka_name(&self) -> &str;

    /// Whether its status says that it manages the thing.
    fn is_owner(&self) -> bool;

    fn cluster(&self) -> Key {
        let own = (self.meta().namespace.as_deref().unwrap_or_default(), self.cluster_name());
        let (namespace, name) = self.cluster_name().split_once('/').unwrap_or(own);
        Key { namespace: namespace.into(), name: name.into() }
    }

    fn is_rival_of(&self, other: &Self) -> bool {
        self.kafka_name() == other.kafka_name()
            && self.cluster() == other.cluster()
            && self.meta().uid != other.meta().uid
    }
}

fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 32, "pattern": "^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$", "minLength": 2})
}

fn secret_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 253, "pattern": "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"})
}

fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn quantity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^[0-9]+(\\.[0-9]+)?([kMGT]|[KMGT]i)?$"})
}

/// `Quantity`'s own schema carries a page of description.
fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {"x-kubernetes-int-or-string": true},
        "x-kubernetes-validations": [{
            "rule": "!('memory' in self) || isQuantity(string(self['memory'])) && !quantity(string(self['memory'])).isLessThan(quantity('16Mi'))",
            "message": "memory must be a size such as 512Mi; with no unit it is in bytes, and m is a thousandth",
        }],
    })
}

fn keyed_conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": Condition::json_schema(generator),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}
