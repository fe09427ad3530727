//! Every decision about a Cluster, without I/O: [`plan`].

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tailrace_metadata::{Command, Rack};
use tailrace_types::BrokerId;

use super::buckets::{self, Buckets};
use super::names::{self, RECOVER_ANNOTATION};
use super::objects::{Kind, Object};
use super::observe::Observed;
use super::quorum_bootstrap::{self, Decision};
use super::roll::{self, Restart};
use super::safeguards::{self, Safeguards};
use super::settings::Settings;
use super::volumes::Discard;
use super::{external, moves, optional_ports, owners, scaling, security, spread, volumes, workload};
use crate::Environment;
use crate::admin_client::ClusterMetadata;
use crate::conditions::Condition;
use crate::resources::{Cluster, MovesStatus, RestoreSpec, SpreadAttempt};

#[derive(Debug, Default)]
pub struct Plan {
    /// How many pods should run.
    pub size: i32,
    /// For Kubernetes, in order. A failure stops those after it.
    pub steps: Vec<Step>,
    pub quorum_bootstrap: Decision,
    /// For the controller, before the other commands let any topic be created.
    pub owners: Vec<Command>,
    /// For the controller.
    pub commands: Vec<Command>,
    /// Have a survivor take over the metadata quorum.
    pub recovers_quorum: bool,
    /// Why the spec cannot be applied.
    pub obstacle: Option<Condition>,
    /// The spec would open something by a slip, so who may connect and what tenants may do stay as they are.
    pub is_spec_unsafe: bool,
    /// The parts of the spec that are not in force yet.
    pub unapplied: Vec<Condition>,
    /// Settings that are accepted and have no effect.
    pub ignored_settings: Vec<String>,
    /// Those that the pods are to have.
    pub optional_ports: Vec<optional_ports::OptionalPort>,
    pub buckets: Buckets,
    /// Why the pods do not get those of the spec.
    pub bucket_obstacle: Option<Condition>,
    /// When the next certificate is due.
    pub next_renewal: Option<Timestamp>,
    // The rest goes to the status.
    pub bootstrap: String,
    pub external_bootstrap: Option<String>,
    pub rocketmq_endpoint: Option<String>,
    pub external_rocketmq_endpoint: Option<String>,
    pub console_url: Option<String>,
    pub moves: Option<MovesStatus>,
    pub managed_config: Vec<String>,
    pub balanced_for: Option<String>,
    pub handled: BTreeMap<String, String>,
    pub safeguards: Safeguards,
    pub restore_source: Option<RestoreSpec>,
    /// `None` without a controller.
    pub spread: Option<Condition>,
    pub spread_attempt: Option<SpreadAttempt>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// In order.
    Store(Vec<Secret>),
    /// A certificate that is due, which even a pause does not hold up.
    Renew(Box<Secret>),
    Apply(Object),
    Delete(Kind, String),
    /// Deletes the StatefulSet and leaves its pods, which the next one adopts.
    OrphanPods,
    Restart(Restart),
    GrowClaim(BrokerId, String),
    DeleteClaim(Discard),
    /// With the plan's safeguards.
    MarkClaim(BrokerId),
    UnmarkClaim(BrokerId),
}

pub fn plan(cluster: &Cluster, observed: &Observed, environment: &Environment, now: Timestamp) -> Plan {
    let size = scaling::size(cluster, observed);
    let earlier = cluster.status.clone().unwrap_or_default();
    let (safeguards, guarded) = safeguards::decide(cluster, observed);
    let mut plan = Plan {
        size,
        quorum_bootstrap: quorum_bootstrap::decide(cluster, observed, size),
        bootstrap: names::bootstrap(cluster, environment),
        managed_config: earlier.managed_config,
        balanced_for: earlier.balanced_for,
        handled: earlier.handled,
        safeguards,
        restore_source: earlier.restore_source,
        spread_attempt: earlier.spread_attempt,
        ..Plan::default()
    };
    let settings = Settings::check(cluster, observed).map_err(|faults| super::settings::invalid(&faults));
    let (secrets, secured) = security::decide(cluster, observed, environment, now, &mut plan);
    // Secrets for a spec that is refused would send clients to the wrong port.
    let secrets = if guarded.is_ok() { secrets } else { Vec::new() };
    plan.is_spec_unsafe = guarded.is_err();
    let allowed = secured.and(buckets::decide(cluster, observed, &mut plan));
    let usable = guarded.and(settings.as_ref().map_err(Condition::clone)).and_then(|it| allowed.map(|()| it));
    optional_ports::decide(cluster, observed, environment, &mut plan);
    let revision = workload::decide(cluster, observed, usable, secrets, environment, &mut plan);
    buckets::hold_founding(cluster, observed, revision, &mut plan);
    safeguards::record(cluster, observed, &mut plan);
    owners::decide(cluster, observed, environment, &mut plan);
    if let Ok(settings) = &settings {
        plan_settings(settings, observed.metadata(), &mut plan);
    }
    // After the settings, since a broker without a rack gets no replicas to apply defaults to.
    plan.commands.extend(rack_commands(observed));
    plan_quorum(cluster, observed, &mut plan);
    external::advertise(cluster, observed, &mut plan);
    volumes::replace(cluster, observed, &mut plan);
    if let Some(revision) = revision {
        roll::decide(cluster, observed, revision, now, &mut plan);
    }
    scaling::decide(cluster, observed, &mut plan);
    // Moves that were planned for other brokers or racks than these would be wasted.
    let is_settled =
        !plan.commands.iter().any(|it| matches!(it, Command::SetRack { .. } | Command::SetLeaving(_, None)));
    if is_settled && !observed.is_restoring() {
        moves::decide(cluster, observed, &mut plan);
    }
    // Late, since a StorageClass may refuse.
    volumes::grow(cluster, observed, &mut plan);
    spread::decide(cluster, observed, now, &mut plan);
    // The controller would refuse the rest, and it needs the racks to place what it restores.
    if observed.is_restoring() {
        plan.owners.clear();
        plan.commands.retain(|it| matches!(it, Command::SetRack { .. } | Command::SetExternalAddress(..)));
    }

    let outlasts_pause = |step: &Step| match step {
        Step::Apply(object) => object.kind == Kind::PodDisruptionBudget && volumes::must_keep_pods(observed),
        step => matches!(step, Step::Renew(_) | Step::MarkClaim(_)),
    };
    let has_work = !(plan.steps.iter().all(outlasts_pause)
        && plan.quorum_bootstrap.orders.is_empty()
        && plan.commands.is_empty());
    if cluster.spec.paused && (has_work || plan.recovers_quorum) {
        plan.steps.retain(outlasts_pause);
        (plan.quorum_bootstrap.orders, plan.commands, plan.recovers_quorum) = Default::default();
        plan.obstacle = Some(Condition::no("Paused", "there are changes to make, but spec.paused is true"));
    }
    plan
}

/// An annotation with its value, if that has not been acted on.
pub fn open_order(cluster: &Cluster, annotation: &str) -> Option<(String, String)> {
    let handled = cluster.status.as_ref().and_then(|status| status.handled.get(annotation));
    let value = cluster.annotations().get(annotation).filter(|value| handled != Some(value))?;
    Some((annotation.into(), value.clone()))
}

fn plan_settings(settings: &Settings, metadata: Option<&ClusterMetadata>, plan: &mut Plan) {
    plan.ignored_settings = settings.checked.ignored().to_vec();
    let managed = settings.managed(&plan.managed_config, metadata.map(|metadata| &*metadata.image));
    // A setting is noted before it is set, or its later removal from the spec could be missed.
    let is_noted = managed.iter().all(|name| plan.managed_config.contains(name));
    if let Some(change) = metadata.and_then(|metadata| settings.change(&managed, &metadata.image)) {
        plan.commands.extend(is_noted.then_some(change));
        plan.unapplied.push(Condition::no("WaitingForController", "settings are being changed"));
    }
    plan.managed_config = managed;
}

fn plan_quorum(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let recovery = open_order(cluster, RECOVER_ANNOTATION);
    let Some(ClusterMetadata { image, .. }) = observed.metadata() else {
        plan.recovers_quorum = recovery.is_some() && observed.last_poll.is_some();
        return;
    };
    // With a controller the order is spent, so that it cannot act on a later outage.
    plan.handled.extend(recovery);
    let Some(format) = cluster.spec.format.map(|it| it as u16).filter(|it| *it > image.format()) else {
        return;
    };
    plan.commands.extend((format <= image.available_format()).then_some(Command::Finalize(format)));
    let message = format!("spec.format is {format}, and the brokers read up to {}", image.available_format());
    plan.unapplied.push(Condition::no("WaitingForUpgrade", message));
}

fn rack_commands(observed: &Observed) -> Vec<Command> {
    let Some(metadata) = observed.metadata() else { return Vec::new() };
    let command = |broker: &tailrace_metadata::Broker| {
        let rack = observed.pods.get(&broker.id)?.node.as_ref()?.rack.clone();
        (broker.rack != Rack::from(rack.clone())).then_some(Command::SetRack { broker: broker.id, rack })
    };
    metadata.image.brokers.values().filter_map(command).collect()
}
