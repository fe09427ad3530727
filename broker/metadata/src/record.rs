//! The changes that the quorum stores, and their replay: the only way that an [`Image`] changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerId, DiskId, PartitionId, ProducerId, TopicId};

use crate::access_keys::AccessKey;
use crate::acls::Acl;
use crate::owners::{Owned, Owner};
use crate::quotas::{Entity, Flow};
use crate::restore::{Origin, Restore};
use crate::tenants::Tenants;
use crate::users::Credentials;
use crate::{Broker, Image, Partition, Policy, Scope, Topic};

const MAX_RETIRED_NAMES: usize = 1000;

/// Records that take effect together or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// The version that the records were decided on. On any other they are void, so a deposed
    /// controller's decisions do no harm.
    pub base_version: u64,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Policy(Policy),
    Broker(Broker),
    RetireDisk(DiskId),
    /// A new topic without partitions, or an existing one's settings.
    Topic {
        id: TopicId,
        name: Arc<str>,
        configs: BTreeMap<String, String>,
    },
    /// A partition's whole state. The index after the last adds one.
    Partition(TopicId, i32, Arc<Partition>),
    RemoveTopic(TopicId),
    NextProducerId(ProducerId),
    /// All the configs that a scope has.
    Configs(Scope, BTreeMap<String, String>),
    Format(u16),
    ForgetBroker(BrokerId),
    RetireName(Arc<str>),
    Quota(Entity, Flow, Option<u64>),
    /// All the credentials that a user has.
    User(Arc<str>, Credentials),
    Acl(Acl),
    RemoveAcl(Acl),
    // From format 5 on.
    Owner(Owned, Arc<str>, Option<Owner>),
    Tenants(Tenants),
    AccessKey(Arc<str>, Option<AccessKey>),
    Restore(Restore),
    Origin(TopicId, Arc<Origin>),
}

#[derive(Debug, thiserror::Error)]
#[error("a metadata record names partition {0}, which does not exist")]
pub struct ReplayError(PartitionId);

impl Image {
    /// The image after the commit, or `None` if the commit is void.
    pub fn after(&self, commit: &Commit) -> Result<Option<Image>, ReplayError> {
        if commit.base_version != self.version {
            return Ok(None);
        }
        let mut next = self.clone();
        next.version += 1;
        for record in &commit.records {
            next.replay(record.clone())?;
        }
        Ok(Some(next))
    }

    pub(crate) fn replay(&mut self, record: Record) -> Result<(), ReplayError> {
        match record {
            Record::Policy(policy) => self.policy = policy,
            Record::Broker(broker) => drop(self.brokers.insert(broker.id, broker)),
            Record::RetireDisk(disk) => drop(self.retired_disks.insert(disk)),
            Record::NextProducerId(next) => self.next_producer_id = next,
            Record::Configs(scope, configs) => {
                if !matches!(scope, Scope::Group(_)) {
                    self.revise(|revisions| &mut revisions.brokers);
                }
                self.set_configs(scope, configs);
            }
            Record::Quota(entity, flow, rate) => self.set_quota(entity, flow, rate),
            Record::User(name, credentials) => self.set_user(name, credentials),
            Record::AccessKey(id, Some(key)) => drop(Arc::make_mut(&mut self.access_keys).insert(id, key)),
            Record::AccessKey(id, None) => drop(Arc::make_mut(&mut self.access_keys).remove(&id)),
            Record::Acl(acl) => Arc::make_mut(&mut self.acls).insert(acl),
            Record::RemoveAcl(acl) => Arc::make_mut(&mut self.acls).remove(&acl),
            Record::Owner(kind, name, owner) => self.set_owner(kind, name, owner),
            Record::Tenants(tenants) => self.tenants = Arc::new(tenants),
            Record::Restore(restore) => self.restore = Some(restore),
            Record::Origin(topic, origin) => drop(Arc::make_mut(&mut self.origins).insert(topic, origin)),
            Record::Format(format) => self.format = Some(format),
            Record::ForgetBroker(id) => {
                let epoch = self.brokers.remove(&id).map(|broker| broker.epoch);
                self.forgotten_epoch = self.forgotten_epoch.max(epoch);
                self.set_configs(Scope::Broker(id), BTreeMap::new());
            }
            Record::RetireName(name) => {
                let names = Arc::make_mut(&mut self.retired_names);
                names.push_back(name);
                names.drain(..names.len().saturating_sub(MAX_RETIRED_NAMES));
            }
            Record::Topic { id, name, configs } => match self.topics.get_mut(&id) {
                Some(topic) => {
                    Arc::make_mut(topic).configs = configs;
                    self.revise(|revisions| revisions.topics.entry(id).or_default());
                }
                None => {
                    if self.is_retired(&name) {
                        Arc::make_mut(&mut self.retired_names).retain(|retired| *retired != name);
                    }
                    self.topic_ids.insert(name.clone(), id);
                    self.topics.insert(id, Arc::new(Topic { id, name, configs, partitions: Vec::new() }));
                }
            },
            Record::RemoveTopic(id) => {
                if let Some(topic) = self.topics.remove(&id) {
                    self.topic_ids.remove(&topic.name);
                    Arc::make_mut(&mut self.removals).note_deletion(id);
                    Arc::make_mut(&mut self.revisions).topics.remove(&id);
                    if self.origins.contains_key(&id) {
                        Arc::make_mut(&mut self.origins).remove(&id);
                    }
                }
            }
            Record::Partition(topic, index, state) => {
                let id = PartitionId { topic, index };
                let unknown = || ReplayError(id);
                let partitions =
                    &mut Arc::make_mut(self.topics.get_mut(&topic).ok_or_else(unknown)?).partitions;
                match usize::try_from(index) {
                    Ok(index) if index < partitions.len() => {
                        for left in
                            partitions[index].replicas.iter().filter(|it| !state.replicas.contains(it))
                        {
                            Arc::make_mut(&mut self.removals).note_move(id, *left, &state);
                        }
                        partitions[index] = state;
                    }
                    Ok(index) if index == partitions.len() => partitions.push(state),
                    _ => return Err(unknown()),
                }
            }
        }
        Ok(())
    }
}
