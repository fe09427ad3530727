//! Turns a `Cluster` into running brokers: observe, plan, apply.

mod apply;
mod backup_status;
mod buckets;
mod certificates;
mod connection;
mod external;
mod moves;
mod names;
mod network;
mod objects;
mod observe;
mod optional_ports;
mod owners;
mod parts;
mod plan;
mod pod;
mod quorum_bootstrap;
mod recheck;
mod roll;
mod safeguards;
mod scaling;
mod scheduling;
mod security;
mod settings;
mod spread;
mod status;
#[cfg(test)]
mod tests;
mod volumes;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use backup_status::WAITING_FOR_RESTORE;
pub use connection::Connection;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
pub use names::{CLUSTER_LABEL, bootstrap, kept_labels, rocketmq_endpoint, trust_secret};
pub use objects::Kind;
pub use optional_ports::ROCKETMQ;
pub use owners::{Declared, Room};
pub use settings::SUPER_USERS;
pub use status::AVAILABLE;
use tokio::time::timeout;

use crate::conditions::Event;
use crate::context::{Context, GuardedCluster};
use crate::resources::Cluster;
use crate::user;

/// Leaves the reconcile time to say so in the status.
const OBSERVE_DEADLINE: Duration = Duration::from_secs(40);
/// For one that fell due during the reconcile.
const RETRY_RENEWAL: Duration = Duration::from_millis(100);

pub async fn reconcile(cluster: Arc<GuardedCluster>, context: Arc<Context>) -> Result<Action> {
    let cluster = match &cluster.0 {
        Ok(cluster) if cluster.metadata.deletion_timestamp.is_none() => cluster,
        Ok(_) => return Ok(Action::await_change()),
        Err(invalid) => {
            return context.report_unreadable::<Cluster>(invalid).await.map(|()| Action::await_change());
        }
    };
    let observed = timeout(OBSERVE_DEADLINE, observe::observe(cluster, &context)).await;
    let observed = match observed.unwrap_or_else(|_| Err(anyhow!("no answer within {OBSERVE_DEADLINE:?}"))) {
        Ok(observed) => observed,
        Err(error) => {
            let status = Some(status::unobserved(cluster, &error, Timestamp::now()));
            if status != cluster.status {
                context.write_status(&Cluster { status, ..cluster.clone() }).await?;
            }
            return Err(error);
        }
    };
    let plan = plan::plan(cluster, &observed, &context.environment, Timestamp::now());
    let applied = apply::apply(cluster, &plan, &context).await;
    let failure = applied.and(user::sweep(cluster, &context).await).err().map(|error| format!("{error:#}"));

    let now = Timestamp::now();
    let status = status::status(cluster, &observed, &plan, failure, now);
    let renewal = plan.next_renewal.map(|at| now.duration_until(at).try_into().unwrap_or(RETRY_RENEWAL));
    let recheck = status::recheck_after(&status, now).min(renewal.unwrap_or(Duration::MAX));
    if cluster.status.as_ref() != Some(&status) {
        let earlier = cluster.status.as_ref().map_or(&[][..], |earlier| &earlier.conditions);
        let warnings = [status::SPREAD, status::CONFINED, backup_status::BACKED_UP, backup_status::RESTORED]
            .map(|it| Event::of_warning(it, earlier, &status.conditions));
        let mut events: Vec<_> =
            warnings.into_iter().chain([Event::of_change(earlier, &status.conditions)]).flatten().collect();
        events.dedup();
        let written = context.write_status(&Cluster { status: Some(status), ..cluster.clone() }).await?;
        for event in events.into_iter().filter(|_| written) {
            context.publish_event(cluster, event).await;
        }
    }
    Ok(Action::requeue(recheck))
}
