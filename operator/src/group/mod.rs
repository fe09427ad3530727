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

use crate::conditions::Verdict;
use crate::context::{Context, GuardedGroup, random_bits};
use crate::link::Link;
use crate::resources::{Claimant, ConsumerGroup};
use crate::{claims, configs};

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
    let cluster = context.clusters.get(&claims::cluster_ref(group));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let link = cluster.iter().flatten().find_map(|cluster| context.link(cluster));
    let rivals =
        context.groups.state_filter(|other| other.0.as_ref().is_ok_and(|other| other.is_rival_of(group)));
    let view = link.as_ref().and_then(|link| link.contact()?.ok());
    let image = view.as_ref().map(|view| &*view.image);
    let is_stranger = cluster
        .iter()
        .flatten()
        .any(|it| claims::check_allowed(group, it).is_ok() && plan::is_stranger(group, it, image));
    let asked = match link.as_ref().filter(|_| is_stranger) {
        Some(link) => link.look_up(Groups { groups: vec![group.claimed().into()] }).await,
        None => None,
    };
    let exists = asked.filter(|it| it.is_complete || !it.groups.is_empty()).map(|it| !it.groups.is_empty());
    let observe = || Observed {
        cluster: cluster.clone(),
        contact: link.as_ref().and_then(|link| link.contact()),
        rivals: rivals.iter().flat_map(|rival| &rival.0).collect(),
        exists,
        now: Timestamp::now(),
        unused_id: TopicId::from_random(random_bits()),
    };
    if observe().contact.is_none() && context.is_warming_up() && is_reported(&guarded) {
        return Ok(Action::requeue(RETRY));
    }
    let applied = match (plan::plan(group, &observe()), &link) {
        (Ok(plan), Some(link)) => apply(group, plan, link, &context).await,
        (planned, _) => planned.map(drop),
    };
    let told = match link.as_ref().filter(|_| !applied.as_ref().is_err_and(claims::is_turned_away)) {
        Some(link) => link.look_up(Groups { groups: vec![group.claimed().into()] }).await,
        None => None,
    };
    let again = match applied.as_ref().map_err(|verdict| verdict.reason) {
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
        let notices = status::notices(&earlier, &status);
        if !context.write_status(&ConsumerGroup { status: Some(status), ..group.clone() }).await? {
            return Ok(Action::requeue(SOON));
        }
        for notice in notices {
            context.announce(group, notice).await;
        }
        if is_new {
            context.wake_cluster(&group.cluster());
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

async fn apply(group: &ConsumerGroup, plan: Plan, link: &Link, context: &Context) -> Result<(), Verdict> {
    let unanswered = |error| Verdict::no("NoAnswer", format!("{error:#}"));
    for (command, notice) in plan.configure {
        let refusal = link.submit(&[command]).await.map_err(unanswered)?.into_iter().find_map(Result::err);
        refusal.map_or(Ok(()), |refusal| Err(Verdict::no("Refused", refusal.message)))?;
        context.announce(group, notice).await;
    }
    if let Some(rewind) = plan.rewind {
        let id = rewind.id.clone().unwrap_or_default();
        let notice = rewind::judge(&id, link.admin(rewind).await.map_err(unanswered)?)?;
        context.announce(group, notice).await;
    }
    Ok(())
}
