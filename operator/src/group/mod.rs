//! Applies a `ConsumerGroup`, and shows its group's backlog: observe, plan, apply.

mod plan;
mod queue;
mod rewind;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
pub use plan::declared;
use plan::{Observed, Plan};
use tailrace_rpc::admin::Groups;
use tailrace_types::TopicId;

use crate::admin_client::AdminClient;
use crate::conditions::Condition;
use crate::context::{Context, GuardedGroup, random_bits};
use crate::resources::{ConsumerGroup, KafkaResource};
use crate::{configs, ownership};

/// A busy group's status changes every time, and each change is a write to the API server.
const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// For the watch to bring back the status that was just written.
const SOON: Duration = Duration::from_millis(200);

pub async fn reconcile(guarded: Arc<GuardedGroup>, context: Arc<Context>) -> Result<Action> {
    let group = match &guarded.0 {
        Ok(group) => group,
        Err(invalid) => {
            return context
                .report_unreadable::<ConsumerGroup>(invalid)
                .await
                .map(|()| Action::await_change());
        }
    };
    let cluster = context.clusters.get(&ownership::cluster_ref(group));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let admin = cluster.iter().flatten().find_map(|cluster| context.admin(cluster));
    let rivals =
        context.groups.state_filter(|other| other.0.as_ref().is_ok_and(|other| other.is_rival_of(group)));
    let metadata = admin.as_ref().and_then(|admin| admin.last_poll()?.ok());
    let image = metadata.as_ref().map(|metadata| &*metadata.image);
    // A group that has yet to be restored would be taken for absent.
    let serving = admin.as_ref().filter(|_| !image.is_some_and(|image| image.is_restoring()));
    let is_stranger = cluster
        .iter()
        .flatten()
        .any(|it| ownership::check_allowed(group, it).is_ok() && plan::is_stranger(group, it, image));
    let asked = match serving.filter(|_| is_stranger) {
        Some(admin) => admin.look_up(Groups { groups: vec![group.kafka_name().into()] }).await,
        None => None,
    };
    let exists = asked.filter(|it| it.is_complete || !it.groups.is_empty()).map(|it| !it.groups.is_empty());
    let observe = || Observed {
        cluster: cluster.clone(),
        last_poll: admin.as_ref().and_then(|admin| admin.last_poll()),
        rivals: rivals.iter().flat_map(|rival| &rival.0).collect(),
        exists,
        now: Timestamp::now(),
        unused_id: TopicId::from_random(random_bits()),
    };
    if observe().last_poll.is_none() && context.is_warming_up() && is_reported(&guarded) {
        return Ok(Action::requeue(RETRY));
    }
    let applied = match (plan::plan(group, &observe()), &admin) {
        (Ok(plan), Some(admin)) => apply(group, plan, admin, &context).await,
        (planned, _) => planned.map(drop),
    };
    let told = match serving.filter(|_| !applied.as_ref().is_err_and(ownership::is_turned_away)) {
        Some(admin) => admin.look_up(Groups { groups: vec![group.kafka_name().into()] }).await,
        None => None,
    };
    let again = match applied.as_ref().map_err(|condition| condition.reason) {
        Err(configs::NOTING) => SOON,
        Err("NoAnswer" | "WaitingForRewind") => RETRY,
        _ => REFRESH,
    };
    let (earlier, status) =
        (group.status.clone().unwrap_or_default(), status::status(group, &observe(), applied, told));
    // It is the Cluster's reconcile that records owners.
    let is_new =
        earlier.observed_generation != status.observed_generation || earlier.group_id != status.group_id;
    if earlier != status {
        let events = status::events(&earlier, &status);
        if !context.write_status(&ConsumerGroup { status: Some(status), ..group.clone() }).await? {
            return Ok(Action::requeue(SOON));
        }
        for event in events {
            context.publish_event(group, event).await;
        }
        if is_new {
            context.enqueue_cluster(&group.cluster());
        }
    }
    Ok(Action::requeue(again))
}

/// Whether the status is about the present spec.
pub fn is_reported(guarded: &GuardedGroup) -> bool {
    let is_current = |group: &ConsumerGroup| {
        group.status.as_ref().is_some_and(|status| status.observed_generation == group.metadata.generation)
    };
    guarded.0.as_ref().is_ok_and(is_current)
}

async fn apply(
    group: &ConsumerGroup,
    plan: Plan,
    admin: &AdminClient,
    context: &Context,
) -> Result<(), Condition> {
    let unanswered = |error| Condition::no("NoAnswer", format!("{error:#}"));
    for (command, event) in plan.configure {
        let refusal = admin.submit(&[command]).await.map_err(unanswered)?.into_iter().find_map(Result::err);
        refusal.map_or(Ok(()), |refusal| Err(Condition::no("Refused", refusal.message)))?;
        context.publish_event(group, event).await;
    }
    if let Some(rewind) = plan.rewind {
        let id = rewind.id.clone().unwrap_or_default();
        let event = rewind::outcome(&id, admin.call(rewind).await.map_err(unanswered)?)?;
        context.publish_event(group, event).await;
    }
    Ok(())
}
