//! Keeps a topic as its `Topic` says: observe, plan, apply.
//!
//! Observing reads only caches, so a Topic at rest costs no call at all, unless it has backpressure.

mod changes;
mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::{Api, Client, ResourceExt};
pub use plan::{FINALIZER, declared};
use plan::{Observed, Step, plan};
use serde_json::json;
use tailrace_metadata::Command;
use tailrace_rpc::admin::{Groups, Partitions};
use tailrace_types::TopicId;

use crate::conditions::{Notice, Verdict};
use crate::context::{Context, GuardedTopic, explain, random_bits};
use crate::link::Link;
use crate::resources::{Claimant, Key, Topic, TopicStatus};
use crate::{claims, crds};

/// A refusal seldom goes away by itself.
const RETRY_REFUSED: Duration = Duration::from_secs(30);
const RETRY_UNANSWERED: Duration = Duration::from_secs(1);

pub async fn reconcile(guarded: Arc<GuardedTopic>, context: Arc<Context>) -> Result<Action> {
    let topic = match &guarded.0 {
        Ok(topic) => topic,
        Err(invalid) => {
            match invalid.metadata.deletion_timestamp {
                Some(_) => set_finalizer(&guarded, false, &context.client).await?,
                None => context.report_unreadable::<Topic>(invalid).await?,
            }
            return Ok(Action::await_change());
        }
    };
    let is_held =
        topic.metadata.deletion_timestamp.is_some() && topic.finalizers().iter().any(|it| it == FINALIZER);
    if is_held && crds::is_going::<Topic>(&context.client).await? {
        return set_finalizer(&guarded, false, &context.client).await.map(|()| Action::await_change());
    }
    let key = topic.cluster();
    let cluster = context.clusters.get(&claims::cluster_ref(topic));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let link = cluster.iter().flatten().find_map(|cluster| context.link(cluster));
    let slowed = match link.as_ref().filter(|_| topic.spec.backpressure.is_some() && topic.is_owner()) {
        Some(link) => is_slowed(topic, link).await,
        None => None,
    };
    let rivals =
        context.topics.state_filter(|other| other.0.as_ref().is_ok_and(|other| other.is_rival_of(topic)));
    let observe = || Observed {
        cluster: cluster.clone(),
        contact: link.as_ref().and_then(|link| link.contact()),
        warming_up: context.is_warming_up(),
        slowed,
        rivals: rivals.iter().flat_map(|rival| &rival.0).collect(),
        in_flight: link.as_ref().map(|link| link.in_flight()).unwrap_or_default(),
        unused_id: TopicId::from_random(random_bits()),
        now: Timestamp::now(),
    };

    // One that fails holds nothing up. The Cluster's plan sends it again, and reports a refusal.
    if let Some((command, link)) = plan::reservation(topic, &observe()).zip(link.as_ref())
        && !link.submit(&[command]).await.is_ok_and(|results| results.iter().all(Result::is_ok))
    {
        context.wake_cluster(&key);
    }
    match plan(topic, &observe()) {
        Step::Report { status, recheck } => {
            if status.conditions.iter().any(|ready| ready.reason == status::WAITING_FOR_MOVES) {
                context.wake_cluster(&key);
            }
            report(topic, status, &context).await?;
            Ok(recheck.map_or_else(Action::await_change, Action::requeue))
        }
        Step::AddFinalizer => {
            set_finalizer(&guarded, true, &context.client).await.map(|()| Action::await_change())
        }
        Step::RemoveFinalizer(notice) => {
            set_finalizer(&guarded, false, &context.client).await?;
            if let Some(notice) = notice {
                context.announce(topic, notice).await;
            }
            Ok(Action::await_change())
        }
        Step::Submit(changes) => {
            let link = link.as_deref().context("the link to the brokers has closed")?;
            let Some((verdict, retry)) = submit(topic, changes, link, &context).await else {
                // The link has seen the change, and wakes this Topic to report it.
                return Ok(Action::requeue(RETRY_UNANSWERED));
            };
            report(topic, status::status(topic, &observe(), verdict), &context).await?;
            Ok(Action::requeue(retry))
        }
    }
}

async fn is_slowed(topic: &Topic, link: &Link) -> Option<bool> {
    let partitions = link.look_up(Partitions { topics: vec![topic.topic_name().into()] }).await?;
    partitions.iter().filter_map(|partition| partition.slowed).max()
}

/// Returns what went wrong, and when to try again.
async fn submit(
    topic: &Topic,
    changes: Vec<changes::Change>,
    link: &Link,
    context: &Context,
) -> Option<(Verdict, Duration)> {
    let (commands, notices): (Vec<_>, Vec<_>) =
        changes.into_iter().map(|one| (one.command, one.notice)).unzip();
    if let [Command::RetireTopic(_)] = commands[..]
        && let Some(groups) = link.look_up(Groups { groups: Vec::new() }).await
        && groups.letters_at_stake(topic.topic_name()).is_some()
    {
        // The groups may be another namespace's, so they are not named.
        let message = "deleting a topic that holds the records or the copies of waiting dead letters";
        context.announce(topic, Notice::warning("DeadLettersDeleted", message)).await;
    }
    // The next Topic's plan sees these in flight: the operator has one thread, and has not yielded.
    let results = match link.submit_for(Key::of(topic), &commands).await {
        Ok(results) => results,
        Err(error) => return Some((Verdict::no("NoAnswer", format!("{error:#}")), RETRY_UNANSWERED)),
    };
    let mut refused = None;
    for (result, notice) in results.into_iter().zip(notices) {
        match result {
            Ok(_) => context.announce(topic, notice).await,
            Err(refusal) => refused = Some((Verdict::no("Refused", refusal.message), RETRY_REFUSED)),
        }
    }
    refused
}

async fn report(topic: &Topic, status: TopicStatus, context: &Context) -> Result<()> {
    let earlier = topic.status.clone().unwrap_or_default();
    if earlier == status {
        return Ok(());
    }
    let warnings = status::warnings(&earlier, &status);
    if context.write_status(&Topic { status: Some(status), ..topic.clone() }).await? {
        for warning in warnings {
            context.announce(topic, warning).await;
        }
    }
    Ok(())
}

pub async fn set_finalizer(topic: &GuardedTopic, wanted: bool, client: &Client) -> Result<()> {
    let others = topic.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    let patch = json!({"metadata": {"resourceVersion": topic.resource_version(), "finalizers": finalizers}});
    let key = Key::of(topic);
    let topics = Api::<GuardedTopic>::namespaced(client.clone(), &key.namespace);
    match topics.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(()),
        other => other.map(drop).map_err(explain).context("cannot change the finalizers"),
    }
}
