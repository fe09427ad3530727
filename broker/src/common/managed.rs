//! Warns of changes that the operator will undo.

use anyhow::Result;
use tailrace_client::Connection;
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_rpc::admin::OwnerOf;

use super::output::harmless;

pub async fn warn(broker: &mut Connection, kind: Owned, name: &str) -> Result<()> {
    warn_if(broker, kind, name, |_| true).await
}

/// `manages` tells whether the resource has set what is about to change. One who may not know the owner gets no warning.
pub async fn warn_if(
    broker: &mut Connection,
    kind: Owned,
    name: &str,
    manages: impl Fn(&Owner) -> bool,
) -> Result<()> {
    let found = broker.try_admin(OwnerOf::Named(kind, name.into())).await?;
    found.ok().flatten().filter(manages).into_iter().for_each(|owner| tell(kind, name, owner));
    Ok(())
}

pub fn tell(kind: Owned, name: &str, Owner { namespace, name: resource, .. }: Owner) {
    let kind = match kind {
        Owned::Topic => "Topic",
        Owned::Group => "ConsumerGroup",
        Owned::User => "User",
    };
    let place = if namespace.is_empty() { resource } else { format!("{namespace}/{resource}") };
    let warning = format!("{kind} {place} manages {name:?}, and the operator puts back what that sets");
    eprintln!("warning: {}; change the resource instead", harmless(&warning));
}

pub async fn warn_of_cluster(broker: &mut Connection) -> Result<()> {
    if let Ok(Some(_)) = broker.try_admin(OwnerOf::Cluster).await? {
        eprintln!(
            "warning: the operator manages this cluster, and puts back what the Cluster's spec.config sets"
        );
    }
    Ok(())
}
