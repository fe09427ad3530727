//! What every reconcile shares: [`Context`].

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::error_boundary::InvalidObject;
use kube::core::{DeserializeGuard, Status};
use kube::runtime::events::{self, EventType, Recorder};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::Instant;

use crate::Environment;
use crate::admin_client::AdminClient;
use crate::cluster::Connection;
use crate::conditions::{Condition, Event, READY};
use crate::metrics::Metrics;
use crate::resources::{Cluster, ConsumerGroup, Key, Topic, User};
use crate::user::UserOwners;
use crate::work_queue::WorkQueue;

/// The operator's name as a field manager, in labels and on events.
pub const OPERATOR: &str = "tailrace-operator";

const EVENT_DEADLINE: Duration = Duration::from_secs(5);
/// How long a restarted operator may take to reach a cluster before it says that it has not.
const WARM_UP: Duration = Duration::from_secs(15);

pub type GuardedCluster = DeserializeGuard<Cluster>;
pub type GuardedTopic = DeserializeGuard<Topic>;
pub type GuardedGroup = DeserializeGuard<ConsumerGroup>;
pub type GuardedUser = DeserializeGuard<User>;

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}
impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

pub struct Context {
    pub client: Client,
    pub environment: Environment,
    pub metrics: Metrics,
    /// When the controllers did.
    pub began: OnceLock<Instant>,
    pub clusters: Store<GuardedCluster>,
    pub topics: Store<GuardedTopic>,
    pub groups: Store<GuardedGroup>,
    pub users: Store<GuardedUser>,
    /// Whether `topics`, `groups` and `users` are complete, so that one that they lack has been deleted.
    pub knows_topics: AtomicBool,
    pub knows_groups: AtomicBool,
    pub knows_users: AtomicBool,
    pub cluster_queue: Arc<WorkQueue<GuardedCluster>>,
    pub topic_queue: Arc<WorkQueue<GuardedTopic>>,
    pub group_queue: Arc<WorkQueue<GuardedGroup>>,
    pub user_queue: Arc<WorkQueue<GuardedUser>>,
    /// By the Cluster's uid.
    pub connections: Mutex<BTreeMap<String, Connection>>,
}

impl Context {
    pub fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn admin(&self, cluster: &Cluster) -> Option<Arc<AdminClient>> {
        self.connections.lock().get(cluster.metadata.uid.as_ref()?)?.admin.clone()
    }

    pub fn user_owners(&self, cluster: &Cluster) -> Option<Arc<tokio::sync::Mutex<UserOwners>>> {
        Some(self.connections.lock().get(cluster.metadata.uid.as_ref()?)?.user_owners.clone())
    }

    pub fn forget_deleted_clusters(&self) {
        let exists = |uid: &String| self.clusters.find(|cluster| cluster.meta().uid.as_ref() == Some(uid));
        self.connections.lock().retain(|uid, _| exists(uid).is_some());
    }

    pub fn enqueue_cluster(&self, cluster: &Key) {
        self.cluster_queue.enqueue([ObjectRef::new(&cluster.name).within(&cluster.namespace)]);
    }

    pub fn enqueue_all_clusters(&self) {
        self.cluster_queue.enqueue(self.clusters.state().iter().map(|one| ObjectRef::from_obj(&**one)));
    }

    pub fn enqueue_topics_where(&self, chosen: impl Fn(&Topic) -> bool) {
        let topics = self.topics.state_filter(|topic| topic.0.as_ref().is_ok_and(&chosen));
        self.topic_queue.enqueue(topics.iter().map(|topic| ObjectRef::from_obj(&**topic)));
    }

    pub fn enqueue_groups_where(&self, chosen: impl Fn(&ConsumerGroup) -> bool) {
        let groups = self.groups.state_filter(|group| group.0.as_ref().is_ok_and(&chosen));
        self.group_queue.enqueue(groups.iter().map(|group| ObjectRef::from_obj(&**group)));
    }

    pub fn enqueue_users_where(&self, chosen: impl Fn(&User) -> bool) {
        let users = self.users.state_filter(|user| user.0.as_ref().is_ok_and(&chosen));
        self.user_queue.enqueue(users.iter().map(|user| ObjectRef::from_obj(&**user)));
    }

    pub fn is_warming_up(&self) -> bool {
        self.began.get().is_none_or(|began| began.elapsed() < WARM_UP)
    }

    /// Writes the status unless the resource has changed since it was read, in which case its
    /// watch brings another reconcile. Returns whether it was written.
    pub async fn write_status<K: Namespaced + Serialize>(&self, resource: &K) -> Result<bool> {
        let key = Key::of(resource);
        match self.api::<K>(&key.namespace).replace_status(&key.name, &PostParams::default(), resource).await
        {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(false),
            Err(error) => Err(explain(error)).context("cannot write the status"),
        }
    }

    /// Says in its status that a resource does not fit the operator's types.
    pub async fn report_unreadable<K: Namespaced>(&self, invalid: &InvalidObject) -> Result<()> {
        let meta = &invalid.metadata;
        // The old status cannot be read either. With a fixed time, a repeat changes nothing.
        let time = meta.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let condition =
            Condition::no("Unreadable", format!("the operator cannot read this resource: {invalid}"));
        let conditions = [condition.for_status(READY, &[], meta.generation, time)];
        let patch = json!({"status": {"observedGeneration": meta.generation, "conditions": conditions}});
        let api = self.api::<DeserializeGuard<K>>(meta.namespace.as_deref().unwrap_or_default());
        let name = meta.name.as_deref().unwrap_or_default();
        api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(explain)?;
        Ok(())
    }

    /// Events are a courtesy, so a failure is only logged.
    pub async fn publish_event(&self, resource: &impl Resource<DynamicType = ()>, event: Event) {
        let reference = resource.object_ref(&());
        let kind = reference.kind.as_deref().unwrap_or_default();
        let (namespace, name) = (resource.namespace(), resource.name_any());
        tracing::info!(kind, namespace, name, reason = event.reason, note = event.message);
        let event = events::Event {
            type_: if event.warning { EventType::Warning } else { EventType::Normal },
            reason: event.reason,
            note: Some(event.message),
            action: "Reconcile".into(),
            secondary: None,
        };
        // One that is kept would count events of the same reason as repeats, and drop their notes.
        let recorder = Recorder::new(self.client.clone(), OPERATOR.into());
        match tokio::time::timeout(EVENT_DEADLINE, recorder.publish(&event, &reference)).await {
            Ok(Ok(())) => {}
            Ok(Err(kube::Error::Api(status))) if is_namespace_terminating(&status) => {}
            Ok(Err(error)) => tracing::warn!(error = explain(error).to_string(), "cannot record an event"),
            Err(_) => tracing::warn!("cannot record an event: no answer within {EVENT_DEADLINE:?}"),
        }
    }
}

/// A namespace that is being deleted takes no new objects.
fn is_namespace_terminating(status: &Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "NamespaceTerminating")
}

/// The API server's own sentence, without the dump that kube adds.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => other.into(),
    }
}

pub fn random_bits() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system provides random numbers");
    u128::from_ne_bytes(bytes)
}
