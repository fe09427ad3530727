//! Which User owns each of a cluster's users, and what it has set: [`UserOwners`].
//!
//! The brokers hold these, so they are kept and restored with the logins that they describe. A User therefore needs
//! no finalizer: whenever it was deleted, its entry still says what to revoke.

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use tailrace_metadata::Command;
use tailrace_metadata::owners::{OWNERS_FORMAT, Owned, Owner};

use tailrace_rpc::watch::RedactedImage;

use super::config_map::{self, Entries, NameTaken};
use super::submit;
use crate::admin_client::AdminClient;
use crate::context::Context;
use crate::resources::Key;

/// It is written before what it describes is set, and removed after that is revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub user: String,
    /// Always with its namespace.
    #[serde(flatten)]
    pub owner: Owner,
}

impl Entry {
    pub fn resource(&self) -> Key {
        Key { namespace: self.owner.namespace.clone(), name: self.owner.name.clone() }
    }

    fn of(user: &str, owner: &Owner, cluster: &Key) -> Entry {
        let namespace = if owner.namespace.is_empty() { &cluster.namespace } else { &owner.namespace };
        Entry { user: user.into(), owner: Owner { namespace: namespace.clone(), ..owner.clone() } }
    }
}

/// The Cluster's own namespace is left empty, since the volumes may be restored into another.
fn command(user: &str, entry: Option<Entry>, cluster: &Key) -> Command {
    let owner = entry.map(|Entry { owner, .. }| match owner.namespace == cluster.namespace {
        true => Owner { namespace: String::new(), ..owner },
        false => owner,
    });
    Command::SetOwner(Owned::User, user.into(), owner)
}

/// Its lock keeps one change to a cluster's users from crossing another.
#[derive(Default)]
pub enum UserOwners {
    #[default]
    Unopened,
    /// Until the upgrade to format 5 is finalized.
    InConfigMap(Entries),
    InBrokers,
}

impl UserOwners {
    /// Finds where the entries are, and moves them to the brokers once those can hold them.
    pub async fn open(&mut self, admin: &AdminClient, cluster: &Key, context: &Context) -> Result<()> {
        let metadata = admin.last_poll().and_then(Result::ok).filter(|it| !it.image.is_restoring());
        let Some(metadata) = metadata else { return Ok(()) };
        match (metadata.image.format() >= OWNERS_FORMAT, &self) {
            (true, UserOwners::InBrokers) | (false, UserOwners::InConfigMap(_)) => {}
            (false, _) => {
                *self = UserOwners::InConfigMap(config_map::read(cluster, context).await?.unwrap_or_default())
            }
            (true, _) => {
                let found = config_map::read(cluster, context).await;
                if let Some(mut entries) =
                    found.or_else(|it| if it.is::<NameTaken>() { Ok(None) } else { Err(it) })?
                {
                    entries.retain(|user, _| !metadata.image.owners(Owned::User).contains_key(user.as_str()));
                    let commands: Vec<_> =
                        entries.into_iter().map(|(user, it)| command(&user, Some(it), cluster)).collect();
                    submit(admin, &commands).await.context("cannot move the users' owners to the brokers")?;
                    config_map::delete(cluster, context).await?;
                }
                *self = UserOwners::InBrokers;
            }
        }
        Ok(())
    }

    pub fn get(&self, user: &str, cluster: &Key, image: &RedactedImage) -> Option<Entry> {
        match self {
            UserOwners::InConfigMap(entries) => entries.get(user).cloned(),
            _ => image.owners(Owned::User).get(user).map(|owner| Entry::of(user, owner, cluster)),
        }
    }

    pub fn all(&self, cluster: &Key, image: &RedactedImage) -> Vec<Entry> {
        match self {
            UserOwners::InConfigMap(entries) => entries.values().cloned().collect(),
            _ => image
                .owners(Owned::User)
                .iter()
                .map(|(user, owner)| Entry::of(user, owner, cluster))
                .collect(),
        }
    }

    pub async fn set(
        &mut self,
        user: &str,
        entry: Option<Entry>,
        admin: &AdminClient,
        cluster: &Key,
        context: &Context,
    ) -> Result<()> {
        // After a failure, or a reconcile that was cut short, it is opened again.
        *self = match std::mem::take(self) {
            UserOwners::InConfigMap(mut entries) => {
                entries.remove(user);
                entries.extend(entry.map(|entry| (user.into(), entry)));
                config_map::write(user, &entries, cluster, context).await?;
                UserOwners::InConfigMap(entries)
            }
            other => submit(admin, &[command(user, entry, cluster)]).await.map(|()| other)?,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::Brokers;

    #[test]
    fn an_entry_has_the_json_of_0_5_0() {
        let json = serde_json::json!({"user": "ann", "namespace": "shop", "name": "app", "acls": true, "quotas": ["Fetch"]});
        assert_eq!(serde_json::json!(serde_json::from_value::<Entry>(json.clone()).unwrap()), json);
    }

    #[test]
    fn volumes_in_another_namespace_give_it_the_homes_users_and_leave_the_tenants_theirs() {
        let (mut brokers, home) =
            (Brokers::racked(1), |namespace: &str| Key { namespace: namespace.into(), name: "demo".into() });
        for namespace in ["data", "shop"] {
            let owner = Owner { namespace: namespace.into(), name: "app".into(), acls: true, quotas: vec![] };
            let entry = Entry { user: namespace.into(), owner };
            brokers.submit(&command(namespace, Some(entry), &home("data"))).unwrap();
        }
        let restored = UserOwners::InBrokers.all(&home("restored"), &brokers.redacted());
        assert_eq!(
            restored.iter().map(|it| it.resource().to_string()).collect::<Vec<_>>(),
            ["restored/app", "shop/app"]
        );
    }
}
