//! The operator's life: [`run`] until it is told to stop, and [`uninstall`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::reflector;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::context::{Context, GuardedTopic, OPERATOR, explain};
use crate::lease::Election;
use crate::metrics::{self, Metrics};
use crate::topic::{FINALIZER, set_finalizer};
use crate::work_queue::WorkQueue;
use crate::{Environment, controllers, crds};

const METRICS_PORT: u16 = 8080;
const START_DEADLINE: Duration = Duration::from_secs(30);
const OPENSHIFT_GROUP: &str = "security.openshift.io";
/// Less than Helm waits for a hook.
const UNINSTALL_DEADLINE: Duration = Duration::from_secs(240);

#[derive(Args)]
pub struct Installation {
    /// The name of the operator's Deployment and Lease, in the namespace of its credentials
    #[arg(long, default_value = OPERATOR)]
    name: String,
    /// Tells this process from the Lease's other candidates
    #[arg(long, env = "POD_NAME")]
    identity: String,
}

async fn connect(installation: Installation) -> Result<(Client, Election)> {
    let client = client(Config::infer().await.context("cannot find a Kubernetes cluster to connect to")?)?;
    let election = Election::new(&client, installation.name, installation.identity);
    Ok((client, election))
}

/// A refused eviction or deletion must wait for the next plan, which checks again whether it is safe.
fn client(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

/// Runs until SIGTERM or SIGINT. Every step is safe to repeat, so it then stops at once.
pub async fn run(installation: Installation, mut environment: Environment, manages_crds: bool) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (client, mut election) = connect(installation).await?;
    environment.own_namespace = client.default_namespace().into();
    let groups = timeout(START_DEADLINE, client.list_api_groups()).await?;
    let groups = groups.map_err(explain).context("cannot list Kubernetes' API groups")?.groups;
    environment.is_openshift = groups.iter().any(|group| group.name == OPENSHIFT_GROUP);
    let address = format!("{}:{METRICS_PORT}", environment.any_address());
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    let ((clusters, cluster_writer), (topics, topic_writer)) = (reflector::store(), reflector::store());
    let ((groups, group_writer), (users, user_writer)) = (reflector::store(), reflector::store());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), broker_image = environment.broker_image, "started");
    let context = Arc::new(Context {
        client,
        environment,
        metrics: Metrics::new()?,
        began: Default::default(),
        clusters,
        topics,
        groups,
        users,
        knows_topics: Default::default(),
        knows_groups: Default::default(),
        knows_users: Default::default(),
        cluster_queue: WorkQueue::new(),
        topic_queue: WorkQueue::new(),
        group_queue: WorkQueue::new(),
        user_queue: WorkQueue::new(),
        connections: Default::default(),
    });
    let work = async {
        timeout(START_DEADLINE, crds::prepare(&context.client, manages_crds)).await??;
        controllers::run(context.clone(), cluster_writer, topic_writer, group_writer, user_writer).await
    };
    let lead = async {
        election.win().await;
        tracing::info!("this operator holds the Lease");
        context.metrics.leader.set(1);
        tokio::select! {
            lost = election.hold() => Err(lost),
            ended = work => ended,
        }
    };
    let ended = tokio::select! {
        ended = lead => ended,
        never = metrics::serve(listener, context.clone()) => match never {},
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    election.resign().await;
    ended
}

/// Stops the operator and removes its finalizers, which nobody else would. No topic is deleted.
pub async fn uninstall(installation: Installation, environment: Environment) -> Result<()> {
    let name = installation.name.clone();
    let (client, mut election) = connect(installation).await?;
    let release = async {
        let (deployments, none) =
            (Api::<Deployment>::default_namespaced(client.clone()), json!({"spec": {"replicas": 0}}));
        match deployments.patch_scale(&name, &PatchParams::default(), &Patch::Merge(none)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            scaled => drop(scaled.map_err(explain).context("cannot stop the operator")?),
        }
        election.win().await;
        loop {
            let mut held = match Api::<GuardedTopic>::all(client.clone()).list(&ListParams::default()).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
                listed => listed.map_err(explain).context("cannot list the Topics")?.items,
            };
            held.retain(|topic| topic.finalizers().iter().any(|name| name == FINALIZER));
            held.retain(|topic| environment.manages(&topic.namespace().unwrap_or_default()));
            if held.is_empty() {
                return Ok(());
            }
            for topic in held {
                set_finalizer(&topic, false, &client).await?;
            }
        }
    };
    let released = timeout(UNINSTALL_DEADLINE, release).await;
    election.resign().await;
    released.context("the Topics were not released in time")?
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test]
    async fn a_refused_eviction_is_not_sent_again() {
        let (listener, calls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), AtomicUsize::new(0));
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        // The budget would allow a second try.
        let answer = service_fn(|_| async {
            let code = if calls.fetch_add(1, Ordering::Relaxed) == 0 { 429 } else { 201 };
            let body = json!({"kind": "Status", "code": code}).to_string();
            Ok::<_, Infallible>(http::Response::builder().status(code).body(body).unwrap())
        });
        let serve = async {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                http1::Builder::new().serve_connection(stream, &answer).await.unwrap();
            }
        };
        let (pods, params) = (Api::<Pod>::namespaced(client(config).unwrap(), "data"), Default::default());
        let evicted = tokio::select! { evicted = pods.evict("demo-0", &params) => evicted, () = serve => unreachable!() };
        assert!(matches!(evicted, Err(kube::Error::Api(status)) if status.code == 429));
        assert_eq!(calls.load(Ordering::Relaxed), 1);
    }
}
