//! What has been turned on stays on: [`decide`].
//!
//! The API server refuses an edit that opens a cluster. It cannot see a Cluster that is applied anew over
//! kept volumes, nor a key that kubectl has dropped for having no value.

use std::collections::BTreeSet;

use super::observe::Observed;
use super::plan::{Plan, Step};
use super::quorum_bootstrap;
use crate::bare_keys;
use crate::conditions::Condition;
use crate::resources::{Cluster, Safeguard};

pub type Safeguards = BTreeSet<Safeguard>;

/// Those that were in force, and the NetworkPolicy if it is to be. The error is for a spec that gives one up.
pub fn decide(cluster: &Cluster, observed: &Observed) -> (Safeguards, Result<(), Condition>) {
    let on_claims = || observed.claims.values().flat_map(|claim| &claim.safeguards).copied().collect();
    let mut kept: Safeguards =
        cluster.status.as_ref().and_then(|it| it.safeguards.clone()).unwrap_or_else(on_claims);
    let policy = cluster.security().network_policy.as_ref();
    let is_new = quorum_bootstrap::recorded(cluster, observed) == Ok(None);
    match policy.and_then(|policy| policy.confine) {
        Some(false) => _ = kept.remove(&Safeguard::NetworkPolicy),
        None if !is_new && policy.is_none_or(|policy| policy.clients.is_none()) => {}
        _ => _ = kept.insert(Safeguard::NetworkPolicy),
    }
    let checked = if cluster.security().insecure {
        Ok(())
    } else {
        check_keys(cluster).and(check_kept(cluster, &kept))
    };
    (kept, checked)
}

/// Notes the spec's own once it reaches the pods, in the status and on every claim.
pub fn record(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    if plan.obstacle.is_none() && !cluster.spec.paused {
        plan.safeguards.retain(|kept| *kept == Safeguard::NetworkPolicy);
        plan.safeguards.extend(asked(cluster));
    }
    let outdated =
        observed.claims.iter().filter(|(_, it)| it.cluster_id.is_some() && it.safeguards != plan.safeguards);
    plan.steps.extend(outdated.map(|(id, _)| Step::MarkClaim(*id)));
}

fn asked(cluster: &Cluster) -> Safeguards {
    let security = cluster.security();
    let all = [
        (Safeguard::Tls, security.tls.is_some()),
        (Safeguard::Authentication, security.authentication.is_some()),
        (Safeguard::NoPlaintext, security.is_on() && !security.allow_plaintext),
    ];
    all.into_iter().filter_map(|(safeguard, is_on)| is_on.then_some(safeguard)).collect()
}

fn check_kept(cluster: &Cluster, kept: &Safeguards) -> Result<(), Condition> {
    let lost = match kept.difference(&asked(cluster)).next() {
        Some(Safeguard::Tls) => "had security.tls, and this spec lacks it",
        Some(Safeguard::Authentication) => "had security.authentication, and this spec lacks it",
        Some(Safeguard::NoPlaintext) => "took no plaintext clients, and this spec sets allowPlaintext",
        Some(Safeguard::NetworkPolicy) | None => return Ok(()),
    };
    Err(Condition::no("Insecure", format!("the cluster {lost}; mend that, or set security.insecure: true")))
}

/// Of the keys whose absence lets more in.
fn check_keys(cluster: &Cluster) -> Result<(), Condition> {
    let remedy = |path: &str| match path.split('.').collect::<Vec<_>>()[..] {
        ["security", key @ ("tls" | "authentication" | "networkPolicy")] => {
            Some(format!("write `{key}: {{}}`"))
        }
        ["security", "networkPolicy", "clients" | "metrics"] | ["allowedNamespaces", _, "limits", ..] => {
            Some("give it one".into())
        }
        _ => None,
    };
    let fault = bare_keys::of(cluster).into_iter().find_map(|path| {
        Some(format!(
            "spec.{path} was applied with no value, which turns nothing on; {}, or leave it out",
            remedy(&path)?
        ))
    });
    fault.map_or(Ok(()), |fault| Err(Condition::no("Insecure", fault)))
}
