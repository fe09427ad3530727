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
use tailrace_metadata::{Command, Refusal};
use tailrace_rpc::admin::{Groups, Partitions};
use tailrace_types::TopicId;

use crate::admin_client::AdminClient;
use crate::conditions::{Condition, Event};
use crate::context::{Context, GuardedTopic, explain, random_bits};
use crate::resources::{KafkaResource, Key, Topic, TopicStatus};
use crate::{crds, ownership};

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
    let cluster = context.clusters.get(&ownership::cluster_ref(topic));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let admin = cluster.iter().flatten().find_map(|cluster| context.admin(cluster));
    let slowed = match admin.as_ref().filter(|_| topic.spec.backpressure.is_some() && topic.is_owner()) {
        Some(admin) => is_slowed(topic, admin).await,
        None => None,
    };
    let rivals =
        context.topics.state_filter(|other| other.0.as_ref().is_ok_and(|other| other.is_rival_of(topic)));
    let observe = || Observed {
        cluster: cluster.clone(),
        last_poll: admin.as_ref().and_then(|admin| admin.last_poll()),
        warming_up: context.is_warming_up(),
        slowed,
        rivals: rivals.iter().flat_map(|rival| &rival.0).collect(),
        in_flight: admin.as_ref().map(|admin| admin.in_flight()).unwrap_or_default(),
        unused_id: TopicId::from_random(random_bits()),
        now: Timestamp::now(),
    };

    // One that fails holds nothing up. The Cluster's plan sends it again, and reports a refusal.
    if let Some((command, admin)) = plan::reservation(topic, &observe()).zip(admin.as_ref())
        && !admin.submit(&[command]).await.is_ok_and(|results| results.iter().all(Result::is_ok))
    {
        context.enqueue_cluster(&key);
    }
    let mut step = plan(topic, &observe());
    loop {
        step = match step {
            Step::Report { status, recheck } => {
                if status.conditions.iter().any(|ready| ready.reason == status::WAITING_FOR_MOVES) {
                    context.enqueue_cluster(&key);
                }
                report(topic, status, &context).await?;
                return Ok(recheck.map_or_else(Action::await_change, Action::requeue));
            }
            Step::AddFinalizer => {
                return set_finalizer(&guarded, true, &context.client).await.map(|()| Action::await_change());
            }
            Step::RemoveFinalizer(event) => {
                set_finalizer(&guarded, false, &context.client).await?;
                if let Some(event) = event {
                    context.publish_event(topic, event).await;
                }
                return Ok(Action::await_change());
            }
            Step::Submit(changes) => {
                let admin = admin.as_deref().context("the link to the brokers has closed")?;
                match submit(topic, changes, admin, &context).await {
                    // The watcher has seen the change, and enqueues this Topic to report it.
                    Ok(None) => return Ok(Action::requeue(RETRY_UNANSWERED)),
                    Ok(Some(refusal)) => plan::after_refusal(topic, &observe(), refusal),
                    Err(error) => {
                        let condition = Condition::no("NoAnswer", format!("{error:#}"));
                        let status = status::status(topic, &observe(), condition);
                        Step::Report { status, recheck: Some(RETRY_UNANSWERED) }
                    }
                }
            }
        };
    }
}

async fn is_slowed(topic: &Topic, admin: &AdminClient) -> Option<bool> {
    let partitions = admin.look_up(Partitions { topics: vec![topic.topic_name().into()] }).await?;
    partitions.iter().filter_map(|partition| partition.slowed).max()
}

/// Returns the brokers' refusal, if there is one. An error is the lack of an answer.
async fn submit(
    topic: &Topic,
    changes: Vec<changes::Change>,
    admin: &AdminClient,
    context: &Context,
) -> Result<Option<Refusal>> {
    let (commands, events): (Vec<_>, Vec<_>) =
        changes.into_iter().map(|one| (one.command, one.event)).unzip();
    let takes_letters = matches!(commands[..], [Command::RetireTopic(_)])
        && (admin.look_up(Groups { groups: Vec::new() }).await)
            .is_some_and(|groups| groups.letters_at_stake(topic.topic_name()).is_some());
    // The next Topic's plan sees these in flight: the operator has one thread, and has not yielded.
    let results = admin.submit_for(Key::of(topic), &commands).await;
    // Without an answer, it may have been deleted.
    if takes_letters && results.iter().flatten().all(Result::is_ok) {
        // The groups may be another namespace's, so they are not named.
        let message = "deleting a topic that holds the records or the copies of waiting dead letters";
        context.publish_event(topic, Event::warning("DeadLettersDeleted", message)).await;
    }
    let mut refused = None;
    for (result, event) in results?.into_iter().zip(events) {
        match result {
            Ok(_) => context.publish_event(topic, event).await,
            Err(refusal) => refused = Some(refusal),
        }
    }
    Ok(refused)
}

async fn report(topic: &Topic, status: TopicStatus, context: &Context) -> Result<()> {
    let earlier = topic.status.clone().unwrap_or_default();
    if earlier == status {
        return Ok(());
    }
    let warnings = status::warnings(&earlier, &status);
    if context.write_status(&Topic { status: Some(status), ..topic.clone() }).await? {
        for warning in warnings {
            context.publish_event(topic, warning).await;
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
