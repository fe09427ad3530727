//! Which Kubernetes resource has each topic, group and user: [`Owner`].
//!
//! The operator keeps this here rather than in Kubernetes, so that it is restored with the volumes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RefusalKind::{InvalidRequest, OverLimit};
use crate::quotas::Flow;
use crate::{Image, MetadataDelta, Record, Refusal};

/// The first format that holds owners and tenants.
pub const OWNERS_FORMAT: u16 = 5;
/// Of each kind.
const MAX_OWNERS: usize = 50_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Owned {
    Topic,
    Group,
    User,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// It is empty for a user of the Cluster's own namespace.
    pub namespace: String,
    /// The resource's. It is empty for a group that stays its namespace's after the resource has gone.
    pub name: String,
    /// Whether the resource has set a user's ACLs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub acls: bool,
    /// The quotas of a user that the resource has set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotas: Vec<Flow>,
}

/// By the name that clients use.
pub type Owners = BTreeMap<Arc<str>, Arc<Owner>>;

impl Image {
    pub fn owners(&self, kind: Owned) -> &Owners {
        static NONE: Owners = Owners::new();
        self.owners.get(&kind).map_or(&NONE, |owners| owners)
    }

    /// The namespace of the resource that has this name, or else the tenant whose name it is.
    pub fn namespace_of(&self, kind: Owned, name: &str) -> Option<&str> {
        self.namespace_among(&self.tenants, kind, name)
    }

    /// Whether a client may create the topic just by mentioning it.
    pub fn may_auto_create(&self, topic: &str) -> bool {
        !self.is_retired(topic) && !self.owners(Owned::Topic).contains_key(topic)
    }

    pub(crate) fn set_owner(&mut self, kind: Owned, name: Arc<str>, owner: Option<Owner>) {
        let owners = Arc::make_mut(self.owners.entry(kind).or_default());
        match owner {
            Some(owner) => owners.insert(name, Arc::new(owner)),
            None => owners.remove(&name),
        };
    }
}

impl MetadataDelta {
    pub(crate) fn set_owner(
        &mut self,
        kind: Owned,
        name: &str,
        owner: Option<&Owner>,
    ) -> Result<(), Refusal> {
        self.image.require_format(OWNERS_FORMAT, "an owner")?;
        let owners = self.image.owners(kind);
        if owners.get(name).map(|it| &**it) == owner {
            return Ok(());
        }
        if let Some(Owner { namespace, name: resource, quotas, .. }) = owner {
            if name.len() + namespace.len() + resource.len() + quotas.len() > 2 * MAX_NAME_BYTES {
                return InvalidRequest.because("an owner's names are too long");
            }
            let (limit, remedy) = (self.capacity.fit(MAX_OWNERS), self.capacity.remedy());
            if !owners.contains_key(name) && owners.len() >= limit {
                return OverLimit
                    .because(format!("a cluster has at most {limit} resources of a kind{remedy}"));
            }
        }
        self.emit(Record::Owner(kind, name.into(), owner.cloned()));
        Ok(())
    }
}
