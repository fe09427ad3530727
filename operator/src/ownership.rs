//! Whether a resource may manage what it names in a cluster, and can reach it.

use kube::Resource;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::ObjectRef;
use tailrace_metadata::Topic as LiveTopic;
use tailrace_metadata::owners::Owner;
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::BrokerSettings;
use tailrace_types::TopicId;

use crate::admin_client::PollResult;
use crate::cluster::WAITING_FOR_RESTORE;
use crate::conditions::Condition;
use crate::resources::{Cluster, KafkaResource, Key};
use crate::tenants::Tenant;

/// The error says why the Cluster cannot be read.
pub type FoundCluster<'a> = Option<Result<&'a Cluster, String>>;

pub fn cluster_ref(resource: &impl KafkaResource) -> ObjectRef<DeserializeGuard<Cluster>> {
    let key = resource.cluster();
    ObjectRef::new(&key.name).within(&key.namespace)
}

pub fn cluster_of<'a>(
    resource: &impl KafkaResource,
    found: &FoundCluster<'a>,
) -> Result<&'a Cluster, Condition> {
    let key = resource.cluster();
    match found {
        Some(Ok(cluster)) => Ok(cluster),
        Some(Err(why)) => {
            Err(Condition::unknown("WaitingForCluster", format!("Cluster {key} is unreadable: {why}")))
        }
        None => Err(Condition::no("WaitingForCluster", format!("there is no Cluster {key}"))),
    }
}

pub fn image_of<'a>(
    resource: &impl KafkaResource,
    last_poll: &'a Option<PollResult>,
) -> Result<&'a RedactedImage, Condition> {
    check_not_restoring(resource, last_poll)?;
    last_poll.iter().flatten().next().map(|metadata| &*metadata.image).ok_or_else(|| {
        let message =
            format!("Cluster {} has no controller that answers; see its status", resource.cluster());
        Condition::unknown("WaitingForCluster", message)
    })
}

/// Until then the metadata has only a part of the backup's topics, users and owners.
pub fn check_not_restoring(
    resource: &impl KafkaResource,
    last_poll: &Option<PollResult>,
) -> Result<(), Condition> {
    match last_poll.iter().flatten().any(|metadata| metadata.image.is_restoring()) {
        true => Err(Condition::no(
            WAITING_FOR_RESTORE,
            format!("Cluster {} is being restored", resource.cluster()),
        )),
        false => Ok(()),
    }
}

pub fn check_not_paused(cluster: &Cluster) -> Result<(), Condition> {
    match cluster.spec.paused {
        true => Err(Condition::no("Paused", "there are changes to make, but the Cluster is paused")),
        false => Ok(()),
    }
}

pub fn tenant<'a>(resource: &'a impl KafkaResource, cluster: &'a Cluster) -> Tenant<'a> {
    Tenant { cluster, namespace: resource.meta().namespace.as_deref().unwrap_or_default() }
}

pub fn check_allowed(resource: &impl KafkaResource, cluster: &Cluster) -> Result<(), Condition> {
    tenant(resource, cluster).check_name(resource.kafka_name())
}

/// In a dead-letter topic's name, a namespace's own name comes after the prefix that all such topics have.
pub fn check_topic_allowed(
    resource: &impl KafkaResource,
    name: &str,
    cluster: &Cluster,
    settings: &BrokerSettings,
) -> Result<(), Condition> {
    let (tenant, rest) = (tenant(resource, cluster), name.strip_prefix(&settings.dead_letter_prefix()));
    let rest = rest.filter(|_| tenant.foreign_names().all(|other| other != name));
    tenant.check_name(name).or_else(|why| rest.map_or(Err(why), |rest| tenant.check_name(rest)))
}

/// As the brokers record it.
pub fn as_owner(resource: &impl KafkaResource) -> Owner {
    let Key { namespace, name } = Key::of(resource);
    Owner { namespace, name, ..Owner::default() }
}

/// Whether it is in another namespace than its Cluster.
pub fn is_guest(resource: &impl KafkaResource) -> bool {
    Key::of(resource).namespace != resource.cluster().namespace
}

/// An unrestricted namespace has only the topics that it makes.
pub fn check_topic_is_own(
    resource: &impl KafkaResource,
    live: &LiveTopic,
    cluster: &Cluster,
) -> Result<(), Condition> {
    match tenant(resource, cluster).owns(&live.name) || signed(resource, live.id) == live.id {
        true => Ok(()),
        false => Err(not_own(resource, "topic", &live.name)),
    }
}

pub fn not_own(resource: &impl KafkaResource, kind: &str, name: &str) -> Condition {
    let namespace = Key::of(resource).namespace;
    let remedy =
        "to hand it over, list it among the namespace's names in the Cluster's spec.allowedNamespaces";
    Condition::no("Conflict", format!("{kind} {name} exists, and {namespace} did not make it; {remedy}"))
}

/// The id for a topic that this resource makes. A guest's ends in a digest of its namespace, which
/// shows who made the topic for as long as it exists. Clients cannot choose ids.
pub fn signed(resource: &impl KafkaResource, id: TopicId) -> TopicId {
    if !is_guest(resource) {
        return id;
    }
    let random = id.0 >> 48 << 48;
    let text = [&random.to_be_bytes()[..], Key::of(resource).namespace.as_bytes()].concat();
    TopicId(random | u128::from(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &text) >> 16))
}

/// Of the other resources that name the same thing, the one that ranks first.
pub fn strongest<'a, K: KafkaResource>(rivals: &[&'a K], cluster: &Cluster) -> Option<&'a K> {
    rivals.iter().copied().filter(|rival| counts(*rival, cluster)).min_by_key(|rival| rank(*rival))
}

/// For each name, the resource that ranks first.
pub fn winners<'a, K: KafkaResource>(mut all: Vec<&'a K>, cluster: &Cluster) -> Vec<&'a K> {
    all.retain(|resource| counts(*resource, cluster));
    all.sort_by_cached_key(|resource| (resource.kafka_name(), rank(*resource)));
    all.dedup_by_key(|resource| resource.kafka_name());
    all
}

fn counts(resource: &impl KafkaResource, cluster: &Cluster) -> bool {
    resource.meta().deletion_timestamp.is_none() && check_allowed(resource, cluster).is_ok()
}

pub fn check_owner<K: KafkaResource>(
    resource: &K,
    rivals: &[&K],
    cluster: &Cluster,
) -> Result<(), Condition> {
    check_allowed(resource, cluster)?;
    match strongest(rivals, cluster).filter(|rival| rank(*rival) < rank(resource)) {
        Some(owner) => {
            let message =
                format!("{} {} already manages {}", K::kind(&()), Key::of(owner), resource.kafka_name());
            Err(Condition::no("Conflict", message))
        }
        None => Ok(()),
    }
}

/// Such a resource says nothing about what it names.
pub fn is_turned_away(condition: &Condition) -> bool {
    matches!(condition.reason, "NotAllowed" | "Conflict")
}

/// The present owner stays; otherwise the oldest wins. Times are in seconds, so names break ties.
fn rank<K: KafkaResource>(resource: &K) -> impl Ord + use<K> {
    (!resource.is_owner(), Resource::meta(resource).creation_timestamp.clone(), Key::of(resource))
}
