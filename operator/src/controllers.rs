//! The watches, and the controllers that they drive: [`run`].

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{ApiResource, DynamicObject};
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{Controller, WatchStreamExt};
use kube::{Api, Resource, ResourceExt};
use tokio::time::Instant;

use crate::cluster::{CLUSTER_LABEL, Kind};
use crate::context::{Context, GuardedCluster, GuardedGroup, GuardedTopic, GuardedUser, Namespaced};
use crate::resources::{KafkaResource, Key};
use crate::{cluster, group, topic, user};

/// Covers every call that a reconcile makes, so that none can hang it.
const RECONCILE_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// Reconciles at once, of each kind. Enough that a few silent clusters do not hold up the rest.
const CONCURRENCY: u16 = 32;

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Failure(anyhow::Error);

pub async fn run(
    context: Arc<Context>,
    clusters: Writer<GuardedCluster>,
    topics: Writer<GuardedTopic>,
    groups: Writer<GuardedGroup>,
    users: Writer<GuardedUser>,
) -> Result<()> {
    context.began.get_or_init(Instant::now);
    tokio::select! {
        () = run_clusters(context.clone(), clusters) => bail!("the watch on Clusters ended"),
        () = run_topics(context.clone(), topics) => bail!("the watch on Topics ended"),
        () = run_groups(context.clone(), groups) => bail!("the watch on ConsumerGroups ended"),
        () = run_users(context.clone(), users) => bail!("the watch on Users ended"),
    }
}

async fn run_clusters(context: Arc<Context>, writer: Writer<GuardedCluster>) {
    let shared = context.clone();
    let changes = watch(&context, writer).inspect_ok(move |event| match event {
        Event::Apply(cluster) | Event::Delete(cluster) => {
            let key = Key::of(cluster);
            shared.forget_deleted_clusters();
            shared.enqueue_topics_where(|topic| topic.cluster() == key);
            // A change of its status alone is no reason to survey every group.
            let is_reported = cluster.0.as_ref().is_ok_and(|it| {
                it.status.as_ref().is_some_and(|status| status.observed_generation == it.metadata.generation)
            });
            if !is_reported || matches!(event, Event::Delete(_)) {
                shared.enqueue_groups_where(|group| group.cluster() == key);
                shared.enqueue_users_where(|user| user.cluster() == key);
            }
        }
        Event::InitDone => {
            shared.forget_deleted_clusters();
            shared.enqueue_all_clusters();
            shared.enqueue_topics_where(|_| true);
            shared.enqueue_groups_where(|_| true);
            shared.enqueue_users_where(|_| true);
        }
        Event::Init | Event::InitApply(_) => {}
    });
    let mut controller = Controller::for_stream(changes.applied_objects(), context.clusters.clone());
    let indirect = [ApiResource::erase::<Pod>(&()), ApiResource::erase::<PersistentVolumeClaim>(&())];
    for resource in Kind::ALL.map(Kind::resource).into_iter().chain(indirect) {
        let (client, chosen) = (&context.client, &context.environment.namespaces);
        let everywhere = chosen.is_empty().then(|| Api::all_with(client.clone(), &resource));
        let each = chosen.iter().map(|namespace| Api::namespaced_with(client.clone(), namespace, &resource));
        for api in each.chain(everywhere) {
            let labelled = watcher::Config::default().labels(CLUSTER_LABEL);
            // With a backoff of its own, so that one forbidden namespace does not slow the other watches.
            let parts = watcher::watcher::<DynamicObject>(api, labelled).default_backoff().touched_objects();
            let parts = parts.inspect_err(|error| tracing::warn!(error = error.to_string(), "cannot watch"));
            controller = controller.watches_stream_with(
                parts.filter(|part| ready(part.is_ok())),
                cluster_of,
                resource.clone(),
            );
        }
    }
    let controller = controller.reconcile_on(context.cluster_queue.clone().requests());
    drive(controller, cluster::reconcile, context).await;
}

fn cluster_of(part: DynamicObject) -> Option<ObjectRef<GuardedCluster>> {
    Some(ObjectRef::new(part.labels().get(CLUSTER_LABEL)?).within(&part.namespace()?))
}

async fn run_topics(context: Arc<Context>, writer: Writer<GuardedTopic>) {
    // Until then every Topic would find its Cluster missing.
    if context.clusters.wait_until_ready().await.is_err() {
        return;
    }
    let shared = context.clone();
    let changes = watch(&context, writer).inspect_ok(move |event| {
        enqueue_rivals(event, &shared, &shared.knows_topics, |chosen| shared.enqueue_topics_where(chosen))
    });
    let controller = Controller::for_stream(changes.applied_objects(), context.topics.clone());
    drive(controller.reconcile_on(context.topic_queue.clone().requests()), topic::reconcile, context).await;
}

async fn run_groups(context: Arc<Context>, writer: Writer<GuardedGroup>) {
    if context.clusters.wait_until_ready().await.is_err() {
        return;
    }
    let shared = context.clone();
    let changes = watch(&context, writer).inspect_ok(move |event| {
        enqueue_rivals(event, &shared, &shared.knows_groups, |chosen| shared.enqueue_groups_where(chosen))
    });
    // Each look at a busy group finds a new status, so writing one must not bring the next look.
    let edited = changes.applied_objects().try_filter(|it| ready(!group::is_reported(it)));
    let controller = Controller::for_stream(edited, context.groups.clone());
    drive(controller.reconcile_on(context.group_queue.clone().requests()), group::reconcile, context).await;
}

/// For Topics and ConsumerGroups. It is the Cluster's reconcile that releases a deleted one's name.
fn enqueue_rivals<K: KafkaResource>(
    event: &Event<DeserializeGuard<K>>,
    context: &Context,
    knows_all: &AtomicBool,
    enqueue_where: impl Fn(&dyn Fn(&K) -> bool),
) {
    match event {
        Event::Apply(changed) | Event::Delete(changed) => {
            let Ok(changed) = &changed.0 else { return };
            enqueue_where(&|other| other.is_rival_of(changed));
            if matches!(event, Event::Delete(_)) {
                context.enqueue_cluster(&changed.cluster());
            }
        }
        Event::InitDone => {
            knows_all.store(true, Ordering::Relaxed);
            context.enqueue_all_clusters();
            enqueue_where(&|_| true);
        }
        Event::Init | Event::InitApply(_) => {}
    }
}

async fn run_users(context: Arc<Context>, writer: Writer<GuardedUser>) {
    if context.clusters.wait_until_ready().await.is_err() {
        return;
    }
    let shared = context.clone();
    // It is the Cluster's reconcile that revokes what a User leaves behind.
    let changes = watch(&context, writer).inspect_ok(move |event| match event {
        Event::Apply(user) if user.meta().deletion_timestamp.is_none() => {}
        Event::Apply(user) | Event::Delete(user) => {
            user.0.iter().for_each(|user| shared.enqueue_cluster(&user.cluster()));
        }
        Event::InitDone => {
            shared.knows_users.store(true, Ordering::Relaxed);
            shared.enqueue_all_clusters();
        }
        Event::Init | Event::InitApply(_) => {}
    });
    let controller = Controller::for_stream(changes.applied_objects(), context.users.clone());
    drive(controller.reconcile_on(context.user_queue.clone().requests()), user::reconcile, context).await;
}

fn watch<K: Namespaced + Send + 'static>(
    context: &Context,
    writer: Writer<K>,
) -> impl Stream<Item = watcher::Result<Event<K>>> + use<K> {
    // Even for chosen namespaces the right to these is cluster-wide: a Role would go with its
    // namespace, and leave the finalizers there.
    let environment = context.environment.clone();
    watcher::watcher(Api::<K>::all(context.client.clone()), watcher::Config::default())
        .default_backoff()
        .try_filter(move |event| {
            ready(match event {
                Event::Apply(it) | Event::InitApply(it) | Event::Delete(it) => {
                    environment.manages(&Key::of(it).namespace)
                }
                Event::Init | Event::InitDone => true,
            })
        })
        .modify(|resource| resource.meta_mut().managed_fields = None)
        .reflect(writer)
}

async fn drive<K, F>(
    controller: Controller<K>,
    reconcile: fn(Arc<K>, Arc<Context>) -> F,
    context: Arc<Context>,
) where
    K: Namespaced + Send + Sync + 'static,
    F: Future<Output = Result<Action>> + Send + 'static,
{
    let with_deadline = move |resource, context: Arc<Context>| async move {
        let began = Instant::now();
        let outcome = tokio::time::timeout(RECONCILE_DEADLINE, reconcile(resource, context.clone())).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it took longer than {RECONCILE_DEADLINE:?}")));
        context.metrics.reconciled(&K::kind(&()), began.elapsed(), outcome.is_err());
        outcome.map_err(Failure)
    };
    let controller = controller.with_config(controller::Config::default().concurrency(CONCURRENCY));
    let outcomes = controller.run(with_deadline, |_, _, _| Action::requeue(RETRY), context);
    outcomes
        .for_each(|outcome| async move {
            match outcome {
                // A deleted resource's parts still enqueue it for a while.
                Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
                Err(controller::Error::ReconcilerFailed(error, resource)) => {
                    tracing::warn!(%resource, error = error.to_string(), "cannot reconcile");
                }
                Err(error) => tracing::warn!(error = format!("{:#}", anyhow!(error)), "cannot watch"),
            }
        })
        .await;
}
