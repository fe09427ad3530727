//! Everything that a Cluster's plan depends on: [`Observed`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Secret};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tailrace_rpc::Identity;
use tailrace_rpc::admin::{BackupReport, BackupStatus};
use tailrace_rpc::watch::Mechanisms;
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::time::timeout;

use super::certificates::Side;
use super::connection::{Connection, connect, dialable};
use super::objects::{self, Kind};
use super::owners::Declared;
use super::parts::{BrokerPod, Claim};
use super::scheduling::{self, Destination};
use super::{backup_status, buckets, external, moves, names, scaling, security, spread};
use crate::admin_client::{ClusterMetadata, PollResult};
use crate::context::{Context, explain};
use crate::login::ADMIN;
use crate::resources::{Cluster, KafkaResource, Key};
use crate::{group, secrets, topic};

/// A broker that waits for another, or for the bucket, must not slow a roll.
const REPORT_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The objects with the names that the cluster needs, whoever made them, and all its Services.
    pub objects: BTreeMap<(Kind, String), Value>,
    /// By name, whoever made them.
    pub secrets: BTreeMap<String, Secret>,
    pub pods: BTreeMap<BrokerId, BrokerPod>,
    pub claims: BTreeMap<BrokerId, Claim>,
    /// From the brokers whose container runs.
    pub identities: BTreeMap<BrokerId, Result<Identity, String>>,
    /// `None` until a cluster is recorded.
    pub last_poll: Option<PollResult>,
    /// The mechanisms by which the super user logs in with its Secret's password, if the brokers have said.
    pub admin_logins: Option<Mechanisms>,
    /// Those that have been deleted, and wait for their pods to go. They are not among `claims`.
    pub terminating_claims: BTreeMap<BrokerId, Claim>,
    /// `None` without metadata, or until the operator has read all resources.
    pub declared: Option<Declared>,
    /// Looked for only while brokers share a node or a rack.
    pub destinations: BTreeMap<BrokerId, Vec<Destination>>,
    /// What the Topics that own a topic ask for.
    pub asked_replicas: BTreeMap<TopicId, usize>,
    /// The bytes of each broker's logs. They are asked for only while replicas move, or may have to.
    pub sizes: BTreeMap<BrokerId, BTreeMap<PartitionId, u64>>,
    /// It is asked for only with a bucket, or during a restore.
    pub backup: Option<BackupReport>,
}

impl Observed {
    pub fn object(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.into()))
    }

    pub fn metadata(&self) -> Option<&ClusterMetadata> {
        self.last_poll.as_ref()?.as_ref().ok()
    }

    pub fn is_restoring(&self) -> bool {
        self.metadata().is_some_and(|metadata| metadata.image.is_restoring())
    }

    /// How many pods the StatefulSet asks for.
    pub fn live_size(&self, cluster: &Cluster) -> i32 {
        let live = self.object(Kind::StatefulSet, &Key::of(cluster).name);
        live.and_then(|live| live["spec"]["replicas"].as_i64()?.try_into().ok()).unwrap_or(0)
    }
}

pub async fn observe(cluster: &Cluster, context: &Arc<Context>) -> Result<Observed> {
    let key = Key::of(cluster);
    let mut observed = Observed::default();
    read_parts(cluster, context, &mut observed).await.map_err(explain).context("cannot read its parts")?;
    for name in security::secret_names(cluster).into_iter().chain(buckets::secret_names(cluster)) {
        let secret = secrets::read(context, &key.namespace, &name).await?;
        observed.secrets.extend(secret.map(|secret| (name, secret)));
    }
    // The plan replaces a certificate that is of no use, or says why it cannot.
    let secret = observed.secrets.get(&names::certificate_secret(&key, Side::Peer));
    if let Some(Ok(connection)) = secret.map(|secret| connect(cluster, secret, &observed, context)) {
        ask_brokers(&key, &connection, &mut observed).await;
        ask_sizes(cluster, &connection, &mut observed).await;
        ask_backup(cluster, &connection, &mut observed).await;
        check_admin_password(cluster, &connection, &mut observed).await;
    }
    if let Some(crowd) = spread::crowd(&observed) {
        match scheduling::destinations(cluster, &observed, &crowd, context).await {
            Ok(destinations) => observed.destinations = destinations,
            Err(error) => tracing::warn!(error = explain(error).to_string(), "cannot look for a free node"),
        }
    }
    read_resources(cluster, context, &mut observed);
    // Services that are not labelled as ours may still have a name that the cluster needs.
    let size = scaling::size(cluster, &observed);
    for service in
        [objects::internal_services(cluster, &observed, size), external::services(cluster, &observed, size)]
            .concat()
    {
        if observed.object(Kind::Service, &service.name).is_none() {
            read_object(context, &key, Kind::Service, service.name, &mut observed).await.map_err(explain)?;
        }
    }
    Ok(observed)
}

/// After the metadata, so that whatever that records of a resource which exists is found here.
fn read_resources(cluster: &Cluster, context: &Context, observed: &mut Observed) {
    let (key, topics, groups) = (Key::of(cluster), context.topics.state(), context.groups.state());
    let topics: Vec<_> = topics.iter().flat_map(|topic| &topic.0).filter(|it| it.cluster() == key).collect();
    for topic in &topics {
        let owned = topic.status.as_ref().and_then(|status| status.topic_id.as_ref()?.parse().ok());
        observed.asked_replicas.extend(owned.zip(topic.spec.replicas.map(|count| count as usize)));
    }
    let is_complete =
        [&context.knows_topics, &context.knows_groups].iter().all(|it| it.load(Ordering::Relaxed));
    observed.declared = observed.metadata().filter(|_| is_complete).map(|metadata| {
        let groups = groups.iter().flat_map(|group| &group.0).filter(|it| it.cluster() == key).collect();
        let mut declared = group::declared(groups, cluster, &metadata.image);
        declared.extend(topic::declared(topics, cluster, &metadata.image));
        declared
    });
}

pub fn api_of(context: &Context, cluster: &Key, kind: Kind) -> Api<DynamicObject> {
    Api::namespaced_with(context.client.clone(), &cluster.namespace, &kind.resource())
}

async fn read_object(
    context: &Context,
    cluster: &Key,
    kind: Kind,
    name: String,
    observed: &mut Observed,
) -> kube::Result<()> {
    if let Some(object) = api_of(context, cluster, kind).get_opt(&name).await? {
        observed.objects.insert((kind, name), json!(object));
    }
    Ok(())
}

async fn read_parts(cluster: &Cluster, context: &Context, observed: &mut Observed) -> kube::Result<()> {
    let key = Key::of(cluster);
    let ours = ListParams::default().labels(&names::selector(&key));
    read_object(context, &key, Kind::ConfigMap, names::config_map(&key), observed).await?;
    read_object(context, &key, Kind::PodDisruptionBudget, key.name.clone(), observed).await?;
    read_object(context, &key, Kind::NetworkPolicy, key.name.clone(), observed).await?;
    read_object(context, &key, Kind::StatefulSet, key.name.clone(), observed).await?;
    for service in api_of(context, &key, Kind::Service).list(&ours).await? {
        // Items of a list do not say what they are.
        let mut body = json!(service);
        (body["apiVersion"], body["kind"]) = ("v1".into(), "Service".into());
        observed.objects.insert((Kind::Service, service.name_any()), body);
    }
    for claim in context.api::<PersistentVolumeClaim>(&key.namespace).list(&ours).await? {
        let name = claim.name_any();
        let pod = name.strip_prefix(names::DATA_VOLUME).and_then(|rest| rest.strip_prefix('-'));
        let Some(id) = pod.and_then(|pod| names::broker_id(&key, pod)) else { continue };
        // A claim that is being deleted must not tie a new Cluster to the old one's id.
        match (claim.metadata.deletion_timestamp.is_some(), Claim::of(claim)) {
            (false, claim) => drop(observed.claims.insert(id, claim)),
            (true, claim) => drop(observed.terminating_claims.insert(id, claim)),
        }
    }
    let nodes = Api::<Node>::all(context.client.clone());
    for pod in context.api::<Pod>(&key.namespace).list(&ours).await? {
        let Some(id) = names::broker_id(&key, &pod.name_any()) else { continue };
        let node = match pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) {
            Some(name) => nodes.get_opt(name).await?,
            None => None,
        };
        observed.pods.insert(id, BrokerPod::of(pod, node, &cluster.spec.rack_label));
    }
    Ok(())
}

async fn ask_brokers(cluster: &Key, connection: &Connection, observed: &mut Observed) {
    // Volumes that were restored under another name know only their old addresses.
    let addresses: &Vec<_> = &observed.pods.keys().map(|id| names::peer_address(cluster, *id)).collect();
    let identify = |id| async move {
        let address = names::peer_address(cluster, id);
        let answer = match connection.peers.client(&address, None).announce(addresses.clone()).await {
            Ok(identity) if identity.broker == id => Ok(identity),
            Ok(other) => Err(format!("{address}: broker {} answered in its place", other.broker)),
            Err(error) => Err(error.to_string()),
        };
        (id, answer)
    };
    observed.identities =
        join_all(dialable(cluster, observed).into_iter().map(identify)).await.into_iter().collect();
    let Some(admin) = &connection.admin else { return };
    // A restarted operator waits for its first poll, or it would report a sound cluster as down.
    observed.last_poll = Some(match admin.last_poll() {
        Some(last_poll) => last_poll,
        None if observed.pods.values().any(|pod| pod.ready) => admin.first_poll().await,
        None => Err("the brokers are starting".into()),
    });
}

async fn ask_sizes(cluster: &Cluster, connection: &Connection, observed: &mut Observed) {
    let metadata = observed.metadata().filter(|metadata| moves::needs_sizes(cluster, &metadata.image));
    let Some((metadata, admin)) = metadata.zip(connection.admin.as_ref()) else { return };
    let asked = metadata
        .image
        .live_brokers()
        .map(|broker| async { Some((broker.id, admin.peer(&broker.peer_address).log_sizes().await.ok()?)) });
    observed.sizes = join_all(asked).await.into_iter().flatten().collect();
}

async fn ask_backup(cluster: &Cluster, connection: &Connection, observed: &mut Observed) {
    let is_needed = observed.metadata().is_some_and(|it| backup_status::needs_report(cluster, &it.image));
    let Some(admin) = connection.admin.as_ref().filter(|_| is_needed) else { return };
    observed.backup = timeout(REPORT_DEADLINE, admin.look_up(BackupStatus {})).await.ok().flatten();
}

async fn check_admin_password(cluster: &Cluster, connection: &Connection, observed: &mut Observed) {
    let admin = connection.admin.as_ref().filter(|_| observed.metadata().is_some());
    let Some((admin, password)) = admin.zip(security::admin_password(cluster, observed)) else { return };
    let checked = admin.matching(ADMIN, password).await;
    observed.admin_logins = checked.inspect_err(|error| tracing::warn!("{error:#}")).ok();
}
