//! Keeps a user as its `User` says: observe, plan, apply. [`sweep`] revokes those whose User is gone.

mod access;
mod access_key;
mod config_map;
mod owners;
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
use owners::Entry;
pub use owners::UserOwners;
use plan::{Observed, Secrets};
use tailrace_metadata::Command;
use tailrace_rpc::watch::Mechanisms;

use crate::admin_client::AdminClient;
use crate::conditions::{Condition, Event};
use crate::context::{Context, GuardedUser};
use crate::resources::{Cluster, KafkaResource, Key, User};
use crate::{cluster, crds, ownership, secrets};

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
    let cluster = context.clusters.get(&ownership::cluster_ref(user));
    let cluster = cluster.as_ref().map(|cluster| cluster.0.as_ref().map_err(ToString::to_string));
    let admin = cluster.iter().flatten().find_map(|cluster| context.admin(cluster));
    let earlier = user.status.clone().unwrap_or_default();
    let is_untried = admin.as_ref().map_or(context.is_warming_up(), |admin| admin.last_poll().is_none());
    if is_untried && earlier.observed_generation == user.metadata.generation {
        return Ok(Action::requeue(RETRY));
    }
    let mut owns = None;
    let condition = match ownership::cluster_of(user, &cluster) {
        Ok(cluster) => converge(user, cluster, admin, &mut owns, &context).await.unwrap_or_else(|why| why),
        Err(condition) => condition,
    };
    let status = plan::status(user, &condition, owns, Timestamp::now());
    if status != earlier {
        let warning = Event::of_change(&earlier.conditions, &status.conditions).filter(|it| it.warning);
        let written = context.write_status(&User { status: Some(status), ..user.clone() }).await?;
        if let Some(warning) = warning.filter(|_| written) {
            context.publish_event(user, warning).await;
        }
    }
    Ok(Action::requeue(match user.spec.password_from {
        _ if condition.is_wait() || condition.reason == "ApplyFailed" => RETRY,
        Some(_) => REFRESH_GIVEN_PASSWORD,
        None => REFRESH,
    }))
}

async fn converge(
    user: &User,
    cluster: &Cluster,
    admin: Option<Arc<AdminClient>>,
    owns: &mut Option<bool>,
    context: &Context,
) -> Result<Condition, Condition> {
    let failed = |error| Condition::no("ApplyFailed", format!("{error:#}"));
    let (key, home) = (Key::of(user), Key::of(cluster));
    let last_poll = || admin.as_ref().and_then(|admin| admin.last_poll());
    // No Secret is read for a resource that can do nothing.
    ownership::check_allowed(user, cluster)?;
    ownership::image_of(user, &last_poll())?;
    let closed = || failed(anyhow::anyhow!("the link to the brokers has closed"));
    let (admin, owners) = admin.as_ref().zip(context.user_owners(cluster)).ok_or_else(closed)?;
    let secrets = read_secrets(user, cluster, context).await;
    let mut secrets =
        secrets.unwrap_or_else(|error| Secrets { failure: Some(format!("{error:#}")), ..Secrets::default() });

    let mut owners = owners.lock().await;
    owners.open(admin, &home, context).await.map_err(failed)?;
    let last_poll = last_poll();
    let (image, environment) = (ownership::image_of(user, &last_poll)?, &context.environment);
    let entry = owners.get(user.kafka_name(), &home, image);
    *owns = Some(entry.as_ref().is_some_and(|entry| entry.resource() == key));
    let matching = match check_passwords(user, &secrets, admin).await {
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
        owners.set(user.kafka_name(), Some(entry), admin, &home, context).await.map_err(failed)?;
        *owns = Some(true);
    }
    let stored = match &plan.secret {
        Some(secret) => secrets::store(context, &key.namespace, secret).await,
        None => Ok(()),
    };
    let credentials = plan.credentials.into_iter().filter(|_| stored.is_ok());
    let (commands, events): (Vec<_>, Vec<_>) = plan.commands.into_iter().chain(credentials).unzip();
    submit(admin, &commands).await.map_err(failed)?;
    drop(owners);
    for event in events {
        context.publish_event(user, event).await;
    }
    stored.map(|()| plan.condition).map_err(failed)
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
    admin: &AdminClient,
) -> Result<BTreeMap<String, Mechanisms>> {
    let mut matching = BTreeMap::new();
    for password in secrets.passwords(user) {
        matching.insert(password.into(), admin.matching(user.kafka_name(), password).await?);
    }
    Ok(matching)
}

async fn submit(admin: &AdminClient, commands: &[Command]) -> Result<()> {
    if commands.is_empty() {
        return Ok(());
    }
    let results = admin.submit(commands).await.context("cannot reach the controller")?;
    match results.into_iter().find_map(Result::err) {
        Some(refusal) => bail!("the controller refused: {refusal}"),
        None => Ok(()),
    }
}

/// Revokes the users whose resource has been deleted, or whose namespace is no longer allowed.
pub async fn sweep(cluster: &Cluster, context: &Context) -> Result<()> {
    let Some((admin, owners)) = context.admin(cluster).zip(context.user_owners(cluster)) else {
        return Ok(());
    };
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
    let (home, mut owners) = (Key::of(cluster), owners.lock().await);
    match owners.open(&admin, &home, context).await {
        // It is for the Users, if there are any, to say so.
        Err(error) if error.is::<NameTaken>() => return Ok(()),
        opened => opened?,
    }
    // A newer spec may allow more, and brings another sweep.
    let newest = context.clusters.get(&ObjectRef::new(&home.name).within(&home.namespace));
    if newest.is_none_or(|it| it.meta().generation != cluster.metadata.generation) {
        return Ok(());
    }
    let metadata = admin.last_poll().and_then(Result::ok).filter(|it| !it.image.is_restoring());
    let Some(metadata) = metadata else { return Ok(()) };
    let orphans: Vec<_> =
        owners.all(&home, &metadata.image).into_iter().filter(is_orphan).take(MAX_REVOCATIONS).collect();
    if orphans.is_empty() || crds::is_going::<User>(&context.client).await? {
        return Ok(());
    }
    let commands: Vec<_> =
        orphans.iter().flat_map(|entry| plan::revocation(entry, &home, &metadata.image)).collect();
    submit(&admin, &commands).await.context("cannot revoke a user")?;
    for entry in orphans {
        owners.set(&entry.user, None, &admin, &home, context).await?;
        context.enqueue_users_where(|heir| heir.kafka_name() == entry.user);
        let message =
            format!("revoked {}: User {} is gone, or is no longer allowed", entry.user, entry.resource());
        context.publish_event(cluster, Event::normal("UserRevoked", message)).await;
        context.enqueue_cluster(&home);
    }
    Ok(())
}
