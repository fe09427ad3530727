//! Whether a resource may manage what it names in a cluster, and can reach it.

use kube::Resource;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::ObjectRef;
use tailrace_metadata::Topic as LiveTopic;
use tailrace_metadata::owners::Owner;
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::BrokerSettings;
use tailrace_types::TopicId;

use crate::conditions::Verdict;
use crate::link::Contact;
use crate::resources::{Claimant, Cluster, Key};
use crate::tenants::Tenant;

/// The error says why the Cluster cannot be read.
pub type FoundCluster<'a> = Option<Result<&'a Cluster, String>>;

pub fn cluster_ref(claim: &impl Claimant) -> ObjectRef<DeserializeGuard<Cluster>> {
    let key = claim.cluster();
    ObjectRef::new(&key.name).within(&key.namespace)
}

pub fn cluster_of<'a>(claim: &impl Claimant, found: &FoundCluster<'a>) -> Result<&'a Cluster, Verdict> {
    let key = claim.cluster();
    match found {
        Some(Ok(cluster)) => Ok(cluster),
        Some(Err(why)) => {
            Err(Verdict::unknown("WaitingForCluster", format!("Cluster {key} is unreadable: {why}")))
        }
        None => Err(Verdict::no("WaitingForCluster", format!("there is no Cluster {key}"))),
    }
}

pub fn image_of<'a>(
    claim: &impl Claimant,
    contact: &'a Option<Contact>,
) -> Result<&'a RedactedImage, Verdict> {
    contact.iter().flatten().next().map(|view| &*view.image).ok_or_else(|| {
        let message = format!("Cluster {} has no controller that answers; see its status", claim.cluster());
        Verdict::unknown("WaitingForCluster", message)
    })
}

pub fn check_not_paused(cluster: &Cluster) -> Result<(), Verdict> {
    match cluster.spec.paused {
        true => Err(Verdict::no("Paused", "there are changes to make, but the Cluster is paused")),
        false => Ok(()),
    }
}

pub fn tenant<'a>(claim: &'a impl Claimant, cluster: &'a Cluster) -> Tenant<'a> {
    Tenant { cluster, namespace: claim.meta().namespace.as_deref().unwrap_or_default() }
}

pub fn check_allowed(claim: &impl Claimant, cluster: &Cluster) -> Result<(), Verdict> {
    tenant(claim, cluster).check_name(claim.claimed())
}

/// In a dead-letter topic's name, a namespace's own name comes after the prefix that all such topics have.
pub fn check_topic_allowed(
    claim: &impl Claimant,
    name: &str,
    cluster: &Cluster,
    settings: &BrokerSettings,
) -> Result<(), Verdict> {
    let (tenant, rest) = (tenant(claim, cluster), name.strip_prefix(&settings.dead_letter_prefix()));
    let rest = rest.filter(|_| tenant.foreign_names().all(|other| other != name));
    tenant.check_name(name).or_else(|why| rest.map_or(Err(why), |rest| tenant.check_name(rest)))
}

/// As the brokers record it.
pub fn as_owner(claim: &impl Claimant) -> Owner {
    let Key { namespace, name } = Key::of(claim);
    Owner { namespace, name, ..Owner::default() }
}

/// Whether it is in another namespace than its Cluster.
pub fn is_guest(claim: &impl Claimant) -> bool {
    Key::of(claim).namespace != claim.cluster().namespace
}

/// An unrestricted namespace has only the topics that it makes.
pub fn check_topic_is_own(claim: &impl Claimant, live: &LiveTopic, cluster: &Cluster) -> Result<(), Verdict> {
    match tenant(claim, cluster).owns(&live.name) || signed(claim, live.id) == live.id {
        true => Ok(()),
        false => Err(not_own(claim, "topic", &live.name)),
    }
}

pub fn not_own(claim: &impl Claimant, kind: &str, name: &str) -> Verdict {
    let namespace = Key::of(claim).namespace;
    let remedy =
        "to hand it over, list it among the namespace's names in the Cluster's spec.allowedNamespaces";
    Verdict::no("Conflict", format!("{kind} {name} exists, and {namespace} did not make it; {remedy}"))
}

/// The id for a topic that this resource makes. A guest's ends in a digest of its namespace, which
/// shows who made the topic for as long as it exists. Clients cannot choose ids.
pub fn signed(claim: &impl Claimant, id: TopicId) -> TopicId {
    if !is_guest(claim) {
        return id;
    }
    let random = id.0 >> 48 << 48;
    let text = [&random.to_be_bytes()[..], Key::of(claim).namespace.as_bytes()].concat();
    TopicId(random | u128::from(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &text) >> 16))
}

/// Of the other resources that name the same thing, the one with the best claim.
pub fn strongest<'a, K: Claimant>(rivals: &[&'a K], cluster: &Cluster) -> Option<&'a K> {
    rivals.iter().copied().filter(|rival| counts(*rival, cluster)).min_by_key(|rival| rank(*rival))
}

/// For each name, the resource with the best claim.
pub fn winners<'a, K: Claimant>(mut all: Vec<&'a K>, cluster: &Cluster) -> Vec<&'a K> {
    all.retain(|claim| counts(*claim, cluster));
    all.sort_by_cached_key(|claim| (claim.claimed(), rank(*claim)));
    all.dedup_by_key(|claim| claim.claimed());
    all
}

fn counts(claim: &impl Claimant, cluster: &Cluster) -> bool {
    claim.meta().deletion_timestamp.is_none() && check_allowed(claim, cluster).is_ok()
}

pub fn check_owner<K: Claimant>(claim: &K, rivals: &[&K], cluster: &Cluster) -> Result<(), Verdict> {
    check_allowed(claim, cluster)?;
    match strongest(rivals, cluster).filter(|rival| rank(*rival) < rank(claim)) {
        Some(owner) => {
            let message = format!("{} {} already manages {}", K::kind(&()), Key::of(owner), claim.claimed());
            Err(Verdict::no("Conflict", message))
        }
        None => Ok(()),
    }
}

/// Such a resource says nothing about what it names.
pub fn is_turned_away(verdict: &Verdict) -> bool {
    matches!(verdict.reason, "NotAllowed" | "Conflict")
}

/// The present owner stays; otherwise the oldest wins. Times are in seconds, so names break ties.
fn rank<K: Claimant>(claim: &K) -> impl Ord + use<K> {
    (!claim.is_owner(), Resource::meta(claim).creation_timestamp.clone(), Key::of(claim))
}
