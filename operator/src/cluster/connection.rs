//! The way to one cluster's brokers: [`Connection`].

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tailrace_host::os::OsNetwork;
use tailrace_rpc::{PeerTls, Peers};
use tailrace_types::{BrokerId, ClusterId};

use super::objects::Kind;
use super::observe::Observed;
use super::{certificates, names, quorum_bootstrap};
use crate::admin_client::{AdminClient, Change};
use crate::context::Context;
use crate::resources::{Cluster, KafkaResource, Key};
use crate::user::UserOwners;

/// It is only a cache, and is rebuilt after a restart.
#[derive(Clone)]
pub struct Connection {
    secret_version: Option<String>,
    tls: PeerTls,
    pub peers: Peers,
    pub admin: Option<Arc<AdminClient>>,
    pub user_owners: Arc<tokio::sync::Mutex<UserOwners>>,
}

/// DNS remembers a miss for 30 s, so a broker is dialled only once it runs and has a Service.
pub fn dialable(cluster: &Key, observed: &Observed) -> Vec<BrokerId> {
    let has_service = |id| observed.object(Kind::Service, &names::broker(cluster, id)).is_some();
    observed
        .pods
        .iter()
        .filter(|(id, pod)| pod.running_since.is_some() && !pod.leaving && has_service(**id))
        .map(|(id, _)| *id)
        .collect()
}

pub fn connect(
    cluster: &Cluster,
    secret: &Secret,
    observed: &Observed,
    context: &Arc<Context>,
) -> Result<Connection> {
    let (key, uid) = (Key::of(cluster), cluster.uid().unwrap_or_default());
    let known = context.connections.lock().get(&uid).cloned();
    let mut connection = match known {
        Some(known) if known.secret_version == secret.resource_version() => known,
        Some(known) => {
            known.tls.replace(&certificates::load(secret)?);
            Connection { secret_version: secret.resource_version(), ..known }
        }
        None => {
            let tls = certificates::load(secret)?;
            let peers = Peers::new(Arc::new(OsNetwork), Some(tls.clone()));
            Connection {
                secret_version: secret.resource_version(),
                tls,
                peers,
                admin: None,
                user_owners: Arc::default(),
            }
        }
    };
    let addresses = dialable(&key, observed).into_iter().map(|id| names::peer_address(&key, id)).collect();
    match (quorum_bootstrap::recorded(cluster, observed).ok().flatten(), &connection.admin) {
        (Some(id), Some(admin)) if admin.cluster() == id => admin.set_addresses(addresses),
        (Some(id), _) => {
            connection.admin = Some(open_admin_client(key, id, &connection.peers, addresses, context))
        }
        (None, _) => connection.admin = None,
    }
    context.connections.lock().insert(uid, connection.clone());
    // The Cluster may have been deleted during this reconcile.
    context.forget_deleted_clusters();
    Ok(connection)
}

fn open_admin_client(
    key: Key,
    id: ClusterId,
    peers: &Peers,
    addresses: Vec<String>,
    context: &Arc<Context>,
) -> Arc<AdminClient> {
    let context = context.clone();
    Arc::new(AdminClient::open(peers.clone(), id, addresses, move |change: Change| {
        if change.cluster {
            context.enqueue_cluster(&key);
        }
        if change.all_topics {
            context.enqueue_groups_where(|group| group.cluster() == key);
        }
        context.enqueue_users_where(|user| {
            (change.all_topics || change.users.contains(user.kafka_name())) && user.cluster() == key
        });
        context.enqueue_topics_where(|topic| {
            let is_touched = topic.watched_names().any(|name| change.topics.contains(name));
            (change.all_topics || is_touched) && topic.cluster() == key
        });
    }))
}
