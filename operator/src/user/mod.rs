//! Keeps a user as its `User` says: observe, plan, apply. [`sweep`] revokes those whose User is gone.

mod access;
mod config_map;
mod ledger;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use config_map::NameTaken;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use ledger::Entry;
pub use ledger::Ledger;
use plan::{Observed, Secrets};
use tailrace_metadata::Command;
use tailrace_rpc::watch::Mechanisms;

use crate::conditions::{Notice, Verdict};
use crate::context::{Context, GuardedUser};
use crate::link::Link;
use crate::resources::{Claimant, Cluster, Key, User};
use crate::{claims, cluster, crds, secrets};

/// Secrets are not watched, so a change to one is found by looking again.
const REFRESH: Duration = Duration::from_secs(30);
const REFRESH_GIVEN_PASSWORD: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// So that a sweep ends well within a reconcile. Each one brings the next.
const MAX_REVOCATIONS: usize = 100;

pub async fn reconcile(guarded: Arc<GuardedUser>, context: Arc<Context>) -> Result<Action> {
    let user = match &guarded.0 {
        Ok(user) if user.metadata.deletion_timestamp.is_none() => user,
        Ok(_) => return Ok(Action::await_change()),
        Err(invalid) => {
            return context.report_unreadable::<User>(invalid).await.map(|()| Action::await_change());
        }
    };
    let cluster = context.clusters.get(&claims::cluster_ref(user));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let link = cluster.iter().flatten().find_map(|cluster| context.link(cluster));
    let earlier = user.status.clone().unwrap_or_default();
    let is_untried = link.as_ref().map_or(context.is_warming_up(), |link| link.contact().is_none());
    if is_untried && earlier.observed_generation == user.metadata.generation {
        return Ok(Action::requeue(RETRY));
    }
    let mut owns = None;
    let verdict = match claims::cluster_of(user, &cluster) {
        Ok(cluster) => converge(user, cluster, link, &mut owns, &context).await.unwrap_or_else(|why| why),
        Err(verdict) => verdict,
    };
    let status = plan::status(user, &verdict, owns, Timestamp::now());
    if status != earlier {
        let warning = Notice::of_change(&earlier.conditions, &status.conditions).filter(|it| it.warning);
        let written = context.write_status(&User { status: Some(status), ..user.clone() }).await?;
        if let Some(warning) = warning.filter(|_| written) {
            context.announce(user, warning).await;
        }
    }
    Ok(Action::requeue(match user.spec.password_from {
        _ if verdict.is_wait() || verdict.reason == "ApplyFailed" => RETRY,
        Some(_) => REFRESH_GIVEN_PASSWORD,
        None => REFRESH,
    }))
}

async fn converge(
    user: &User,
    cluster: &Cluster,
    link: Option<Arc<Link>>,
    owns: &mut Option<bool>,
    context: &Context,
) -> Result<Verdict, Verdict> {
    let failed = |error| Verdict::no("ApplyFailed", format!("{error:#}"));
    let (key, home) = (Key::of(user), Key::of(cluster));
    let contact = || link.as_ref().and_then(|link| link.contact());
    // No Secret is read for a resource that can do nothing.
    claims::check_allowed(user, cluster)?;
    claims::image_of(user, &contact())?;
    let closed = || failed(anyhow::anyhow!("the link to the brokers has closed"));
    let (link, ledger) = link.as_ref().zip(context.ledger(cluster)).ok_or_else(closed)?;
    let secrets = read_secrets(user, cluster, context).await;
    let mut secrets =
        secrets.unwrap_or_else(|error| Secrets { failure: Some(format!("{error:#}")), ..Secrets::default() });

    let mut ledger = ledger.lock().await;
    ledger.open(link, &home, context).await.map_err(failed)?;
    let contact = contact();
    let (image, environment) = (claims::image_of(user, &contact)?, &context.environment);
    let entry = ledger.get(user.claimed(), &home, image);
    *owns = Some(entry.as_ref().is_some_and(|entry| entry.resource() == key));
    let matching = match check_passwords(user, &secrets, link).await {
        Ok(matching) => matching,
        Err(error) if entry.is_none() => return Err(failed(error)),
        // An owner's access must still be taken away.
        Err(error) => {
            secrets.failure = Some(format!("{error:#}"));
            BTreeMap::new()
        }
    };
    let observed = Observed {
        cluster,
        image,
        entry: entry.as_ref(),
        secrets: &secrets,
        matching: &matching,
        environment,
    };
    let plan = plan::plan(user, &observed)?;
    if let Some(entry) = plan.entry {
        ledger.set(user.claimed(), Some(entry), link, &home, context).await.map_err(failed)?;
        *owns = Some(true);
    }
    let stored = match &plan.secret {
        Some(secret) => secrets::store(context, &key.namespace, secret).await,
        None => Ok(()),
    };
    let password = plan.password.filter(|_| stored.is_ok());
    let (commands, notices): (Vec<_>, Vec<_>) = plan.commands.into_iter().chain(password).unzip();
    submit(link, &commands).await.map_err(failed)?;
    drop(ledger);
    for notice in notices {
        context.announce(user, notice).await;
    }
    stored.map(|()| plan.verdict).map_err(failed)
}

async fn read_secrets(user: &User, cluster: &Cluster, context: &Context) -> Result<Secrets> {
    let (namespace, home) = (Key::of(user).namespace, Key::of(cluster));
    let mut found =
        Secrets { own: secrets::read(context, &namespace, &user.secret_name()).await?, ..Secrets::default() };
    if let Some(from) = &user.spec.password_from {
        found.source = secrets::read(context, &namespace, &from.name).await?;
    }
    if cluster.security().tls.is_some() {
        let trust = secrets::read(context, &home.namespace, &cluster::trust_secret(&home)).await?;
        found.trust = trust.filter(|it| it.labels().contains_key(cluster::CLUSTER_LABEL));
    }
    Ok(found)
}

async fn check_passwords(
    user: &User,
    secrets: &Secrets,
    link: &Link,
) -> Result<BTreeMap<String, Mechanisms>> {
    let mut matching = BTreeMap::new();
    for password in secrets.passwords(user) {
        matching.insert(password.into(), link.matching(user.claimed(), password).await?);
    }
    Ok(matching)
}

async fn submit(link: &Link, commands: &[Command]) -> Result<()> {
    if commands.is_empty() {
        return Ok(());
    }
    let results = link.submit(commands).await.context("cannot reach the controller")?;
    match results.into_iter().find_map(Result::err) {
        Some(refusal) => bail!("the controller refused: {refusal}"),
        None => Ok(()),
    }
}

/// Revokes the users whose resource has been deleted, or whose namespace is no longer allowed.
pub async fn sweep(cluster: &Cluster, context: &Context) -> Result<()> {
    let Some((link, ledger)) = context.link(cluster).zip(context.ledger(cluster)) else { return Ok(()) };
    if cluster.spec.paused || !context.knows_users.load(Ordering::Relaxed) {
        return Ok(());
    }
    let is_orphan = |entry: &Entry| {
        let owner = context.users.get(&ObjectRef::new(&entry.owner.name).within(&entry.owner.namespace));
        match owner.filter(|it| it.meta().deletion_timestamp.is_none()) {
            Some(owner) => !plan::is_upheld(entry, owner.0.as_ref().ok(), cluster),
            None => {
                context.environment.manages(&entry.owner.namespace) || !plan::is_upheld(entry, None, cluster)
            }
        }
    };
    let (home, mut ledger) = (Key::of(cluster), ledger.lock().await);
    match ledger.open(&link, &home, context).await {
        // It is for the Users, if there are any, to say so.
        Err(error) if error.is::<NameTaken>() => return Ok(()),
        opened => opened?,
    }
    // A newer spec may allow more, and brings another sweep.
    let newest = context.clusters.get(&ObjectRef::new(&home.name).within(&home.namespace));
    if newest.is_none_or(|it| it.meta().generation != cluster.metadata.generation) {
        return Ok(());
    }
    let Some(Ok(view)) = link.contact() else { return Ok(()) };
    let orphans: Vec<_> =
        ledger.all(&home, &view.image).into_iter().filter(is_orphan).take(MAX_REVOCATIONS).collect();
    if orphans.is_empty() || crds::is_going::<User>(&context.client).await? {
        return Ok(());
    }
    let commands: Vec<_> =
        orphans.iter().flat_map(|entry| plan::revocation(entry, &home, &view.image)).collect();
    submit(&link, &commands).await.context("cannot revoke a user")?;
    for entry in orphans {
        ledger.set(&entry.user, None, &link, &home, context).await?;
        context.wake_users_where(|heir| heir.claimed() == entry.user);
        let message =
            format!("revoked {}: User {} is gone, or is no longer allowed", entry.user, entry.resource());
        context.announce(cluster, Notice::normal("UserRevoked", message)).await;
        context.wake_cluster(&home);
    }
    Ok(())
}
