//! Kafka's client quotas: who may produce and fetch how fast, on each broker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RefusalKind::{InvalidRequest, OverLimit};
use crate::{Image, MetadataDelta, Record, Refusal};

const MAX_QUOTAS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

/// How an entity picks by user, or by client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pick<Name = String> {
    /// All share the quota.
    All,
    /// Each that has no quota of its own gets this much.
    Default,
    Named(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Pick,
    pub client: Pick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flow {
    Produce,
    Fetch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub entity: Entity,
    pub flow: Flow,
    pub bytes_per_second: u64,
}

impl Pick {
    fn borrowed(&self) -> Pick<&str> {
        match self {
            Pick::All => Pick::All,
            Pick::Default => Pick::Default,
            Pick::Named(name) => Pick::Named(name),
        }
    }
}

impl Image {
    /// Sorted by entity.
    pub fn quotas(&self) -> &[Quota] {
        &self.quotas
    }

    /// The most specific, in Kafka's order.
    pub fn quota_of(&self, user: &str, client: &str, flow: Flow) -> Option<&Quota> {
        let picks = |name| [Pick::Named(name), Pick::Default, Pick::All];
        let mut entities =
            picks(user).into_iter().flat_map(|user| picks(client).map(|client| (user, client)));
        entities
            .find_map(|(user, client)| self.find_quota(user, client, flow).ok())
            .map(|at| &self.quotas[at])
    }

    fn find_quota(&self, user: Pick<&str>, client: Pick<&str>, flow: Flow) -> Result<usize, usize> {
        self.quotas.binary_search_by(|it| {
            (it.entity.user.borrowed(), it.entity.client.borrowed(), it.flow).cmp(&(user, client, flow))
        })
    }

    pub(crate) fn set_quota(&mut self, entity: Entity, flow: Flow, rate: Option<u64>) {
        let found = self.find_quota(entity.user.borrowed(), entity.client.borrowed(), flow);
        let old = found.map_or_else(|at| at..at, |at| at..at + 1);
        Arc::make_mut(&mut self.quotas)
            .splice(old, rate.map(|bytes_per_second| Quota { entity, flow, bytes_per_second }));
    }
}

impl MetadataDelta {
    pub(crate) fn alter_quotas(
        &mut self,
        entity: &Entity,
        changes: &[(Flow, Option<u64>)],
    ) -> Result<(), Refusal> {
        let is_bad = |pick: &Pick| matches!(pick, Pick::Named(name) if name.len() > MAX_NAME_BYTES);
        if is_bad(&entity.user) || is_bad(&entity.client) {
            return InvalidRequest.because(format!("a name in a quota has at most {MAX_NAME_BYTES} bytes"));
        }
        if (&entity.user, &entity.client) == (&Pick::All, &Pick::All) {
            return InvalidRequest.because("a quota needs a user or a client-id");
        }
        let present = |image: &Image, flow| {
            let found = image.find_quota(entity.user.borrowed(), entity.client.borrowed(), flow);
            found.ok().map(|at| image.quotas[at].bytes_per_second)
        };
        let added =
            changes.iter().filter(|(flow, rate)| rate.is_some() && present(&self.image, *flow).is_none());
        if self.image.quotas.len() + added.count() > MAX_QUOTAS {
            return OverLimit.because(format!("a cluster has at most {MAX_QUOTAS} quotas"));
        }
        for &(flow, rate) in changes {
            if rate != present(&self.image, flow) {
                self.emit(Record::Quota(entity.clone(), flow, rate));
            }
        }
        Ok(())
    }
}
