//! Carries out a Cluster's plan. Every step is safe to repeat.

use anyhow::{Context as _, Result, anyhow, bail};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tailrace_metadata::RefusalKind;
use tailrace_rpc::{Founding, Identity, Peers};
use tailrace_types::{BrokerId, ClusterId};

use super::names::{self, SECRETS_ANNOTATION};
use super::objects::{Kind, Object};
use super::observe::api_of;
use super::plan::{Plan, Step};
use super::quorum_bootstrap::Order;
use super::roll::{How, Restart};
use super::safeguards::Safeguards;
use super::volumes::{self, Discard};
use crate::conditions::Event;
use crate::context::{Context, OPERATOR, explain, random_bits};
use crate::resources::{Cluster, KafkaResource, Key};
use crate::secrets;

pub async fn apply(cluster: &Cluster, plan: &Plan, context: &Context) -> Result<()> {
    let in_kubernetes = async {
        for step in &plan.steps {
            take(cluster, step, plan, context).await?;
        }
        Ok(())
    };
    // An object that Kubernetes refuses must not keep the running brokers from forming a cluster.
    in_kubernetes.await.and(instruct_brokers(cluster, plan, context).await)
}

async fn take(cluster: &Cluster, step: &Step, plan: &Plan, context: &Context) -> Result<()> {
    let key = &Key::of(cluster);
    match step {
        Step::Store(all) => {
            store(key, all, context).await?;
            // Their Secrets hold a copy of the authority.
            context.enqueue_users_where(|user| user.cluster() == *key);
            Ok(())
        }
        Step::Renew(secret) => {
            store(key, std::slice::from_ref(secret), context).await?;
            let message = format!("renewed the certificate in Secret {}", secret.name_any());
            context.publish_event(cluster, Event::normal("CertificateRenewed", message)).await;
            Ok(())
        }
        Step::Apply(Object { kind, name, body }) => {
            let (api, params) = (api_of(context, key, *kind), PatchParams::apply(OPERATOR).force());
            let applied = api.patch(name, &params, &Patch::Apply(body)).await;
            applied.map(drop).map_err(explain).with_context(|| format!("cannot apply {kind:?} {name}"))
        }
        Step::Delete(kind, name) => {
            let deleted = api_of(context, key, *kind).delete(name, &DeleteParams::default()).await;
            unless_gone(deleted).map(drop).with_context(|| format!("cannot delete {kind:?} {name}"))
        }
        Step::OrphanPods => {
            let deleted =
                api_of(context, key, Kind::StatefulSet).delete(&key.name, &DeleteParams::orphan()).await;
            unless_gone(deleted).map(drop).context("cannot replace the StatefulSet")
        }
        Step::Restart(restart) => end_pod(cluster, restart, context).await,
        Step::GrowClaim(broker, size) => {
            let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            patch_claim(key, *broker, patch, context).await.context("cannot grow a volume")
        }
        Step::UnmarkClaim(broker) => {
            let patch = json!({"metadata": {"annotations": {names::CLUSTER_ID_ANNOTATION: null}}});
            patch_claim(key, *broker, patch, context).await.context("cannot mark a volume as unused")
        }
        Step::MarkClaim(broker) => {
            let patch = json!({"metadata": {"annotations": marks(&plan.safeguards)}});
            patch_claim(key, *broker, patch, context).await.context("cannot record the safeguards")
        }
        Step::DeleteClaim(discard) => delete_claim(cluster, discard, context).await,
    }
}

fn marks(safeguards: &Safeguards) -> Value {
    json!({names::SAFEGUARDS_ANNOTATION: json!(safeguards).to_string()})
}

async fn delete_claim(cluster: &Cluster, discard: &Discard, context: &Context) -> Result<()> {
    let (key, Discard { broker, uid, check, unasked }) = (Key::of(cluster), discard);
    if !check.holds(*broker, context.admin(cluster).as_deref()).await? {
        return Ok(());
    }
    if let Some(event) = unasked {
        let order =
            json!({"metadata": {"uid": uid, "annotations": {names::REPLACE_ANNOTATION: volumes::TO_SPREAD}}});
        patch_claim(&key, *broker, order, context).await.context("cannot order a new volume")?;
        context.publish_event(cluster, event.clone()).await;
    }
    let (claims, name) = (context.api::<PersistentVolumeClaim>(&key.namespace), names::claim(&key, *broker));
    let deleted = unless_gone(claims.delete(&name, &only(uid)).await);
    deleted.map(drop).with_context(|| format!("cannot delete claim {name}"))
}

async fn end_pod(cluster: &Cluster, restart: &Restart, context: &Context) -> Result<()> {
    let key = Key::of(cluster);
    if !restart.check.holds(restart.broker, context.admin(cluster).as_deref()).await? {
        return Ok(());
    }
    let (pods, name) = (context.api::<Pod>(&key.namespace), names::broker(&key, restart.broker));
    let ended = match restart.how {
        How::Evict => {
            let params = EvictParams { delete_options: Some(only(&restart.uid)), ..EvictParams::default() };
            match pods.evict(&name, &params).await {
                // The disruption budget trails the pods by a moment, or a node is being drained.
                Err(kube::Error::Api(status)) if status.code == 429 => return Ok(()),
                evicted => unless_gone(evicted),
            }
        }
        How::Delete => unless_gone(pods.delete(&name, &only(&restart.uid)).await),
        How::Force => unless_gone(pods.delete(&name, &only(&restart.uid).grace_period(0)).await),
    };
    if ended.with_context(|| format!("cannot restart {name}"))? {
        context.publish_event(cluster, restart.event.clone()).await;
    }
    Ok(())
}

/// Spares a successor of the same name.
fn only(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None })
}

/// Whether the object was still there to delete.
fn unless_gone<T>(deleted: kube::Result<T>) -> Result<bool> {
    match deleted {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(false),
        other => other.map(|_| true).map_err(explain),
    }
}

/// A kubelet refreshes a pod's Secrets about once a minute, and at once when the pod changes. The
/// annotation is not in the template, so it restarts nothing.
async fn store(cluster: &Key, all: &[Secret], context: &Context) -> Result<()> {
    for secret in all {
        secrets::store(context, &cluster.namespace, secret).await?;
    }
    let patch = Patch::Merge(
        json!({"metadata": {"annotations": {SECRETS_ANNOTATION: Timestamp::now().to_string()}}}),
    );
    let (pods, ours) =
        (context.api::<Pod>(&cluster.namespace), ListParams::default().labels(&names::selector(cluster)));
    for pod in pods.list_metadata(&ours).await.map_err(explain)? {
        let patched =
            unless_gone(pods.patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await);
        patched.with_context(|| format!("cannot tell {} of its new Secrets", pod.name_any()))?;
    }
    context.enqueue_cluster(cluster);
    Ok(())
}

async fn instruct_brokers(cluster: &Cluster, plan: &Plan, context: &Context) -> Result<()> {
    let key = Key::of(cluster);
    let connection = context.connections.lock().get(&cluster.uid().unwrap_or_default()).cloned();
    let Some(connection) = connection else { return Ok(()) };
    for order in &plan.quorum_bootstrap.orders {
        match order {
            Order::Bootstrap(brokers) => {
                let id = bootstrap_quorum(&key, brokers, &connection.peers, plan, context).await?;
                let message = format!("founded cluster {id} with {} brokers", brokers.len());
                context.publish_event(cluster, Event::normal("Founded", message)).await;
            }
            Order::Record(broker, id) => record(&key, *broker, *id, plan, context).await?,
            Order::Offer(broker, founding) => drop(offer(&key, *broker, founding, &connection.peers).await?),
        }
    }
    if plan.recovers_quorum {
        let addresses: Vec<_> = (0..plan.size).map(|id| names::peer_address(&key, BrokerId(id))).collect();
        let recovered = connection.peers.recover_quorum(&addresses).await;
        let survivor = recovered.map_err(|why| anyhow!("the quorum is not recovered: {why}"))?;
        let message = format!("broker {survivor} restarts as the only voter");
        context.publish_event(cluster, Event::warning("QuorumRecovered", message)).await;
    }
    let Some(admin) = connection.admin else { return Ok(()) };
    let mut results = Vec::new();
    for commands in [&plan.owners, &plan.commands].into_iter().filter(|commands| !commands.is_empty()) {
        results.extend(admin.submit(commands).await.context("cannot reach the controller")?);
    }
    // These come of a plan that was a moment behind.
    let is_passing =
        |kind| matches!(kind, RefusalKind::NotSafe | RefusalKind::NotMoving | RefusalKind::UnknownTopic);
    if let Some(refusal) = results.into_iter().filter_map(Result::err).find(|it| !is_passing(it.kind)) {
        bail!("the controller refused: {refusal}");
    }
    if !plan.owners.is_empty() {
        context.enqueue_cluster(&key);
    }
    Ok(())
}

/// A disk keeps its first [`Founding`], so whatever the first broker answers is the one that counts,
/// even if an earlier attempt's answer was lost.
async fn bootstrap_quorum(
    cluster: &Key,
    brokers: &[Identity],
    peers: &Peers,
    plan: &Plan,
    context: &Context,
) -> Result<ClusterId> {
    let proposal =
        Founding::of(ClusterId::from_random(random_bits()), brokers).map_err(|why| anyhow!(why))?;
    let first = brokers[0].broker;
    let founding = offer(cluster, first, &proposal, peers).await?;
    record(cluster, first, founding.cluster, plan, context).await?;
    for other in &brokers[1..] {
        offer(cluster, other.broker, &founding, peers).await?;
    }
    Ok(founding.cluster)
}

async fn offer(cluster: &Key, broker: BrokerId, founding: &Founding, peers: &Peers) -> Result<Founding> {
    let answer = peers.client(&names::peer_address(cluster, broker), None).found(founding).await;
    let answer = answer.with_context(|| format!("broker {broker} did not accept the founding"))?;
    answer.founding.with_context(|| format!("broker {broker} is still blank after the founding"))
}

async fn record(
    cluster: &Key,
    broker: BrokerId,
    id: ClusterId,
    plan: &Plan,
    context: &Context,
) -> Result<()> {
    // A claim that was made by hand lacks the label by which the record is found again.
    let (labels, annotations) = (json!({names::CLUSTER_LABEL: cluster.name}), marks(&plan.safeguards));
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    patch["metadata"]["annotations"][names::CLUSTER_ID_ANNOTATION] = json!(id);
    patch_claim(cluster, broker, patch, context).await.context("cannot record the cluster's id")
}

async fn patch_claim(cluster: &Key, broker: BrokerId, patch: Value, context: &Context) -> Result<()> {
    let (claims, name) =
        (context.api::<PersistentVolumeClaim>(&cluster.namespace), names::claim(cluster, broker));
    let patched = claims.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    patched.map(drop).map_err(explain).with_context(|| format!("claim {name}"))
}
