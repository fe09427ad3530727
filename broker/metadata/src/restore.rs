//! What a backup keeps of the metadata ([`Saved`]), and how a cluster or a topic comes back from that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_settings::remote::{BACKUP_ENABLE, DELETE_ON_DISABLE};
use tailrace_settings::{BACKPRESSURE_GROUP, SCHEDULE_DELAY, SCHEDULE_TARGET};
use tailrace_types::{BrokerId, LeaderEpoch, ProducerId, Timestamp, TopicId};

use crate::RefusalKind::{InvalidRequest, NotSafe};
use crate::delta::SKIPPED_PRODUCER_IDS;
use crate::owners::Owned;
use crate::rollback::epoch_beyond;
use crate::tiering::REMOTE_FORMAT;
use crate::{
    Command, Image, Layout, MetadataDelta, NewTopic, Partition, Record, Refusal, Scope, TopicKind, internal,
};

/// Of the time since a backup's last point, this much counts towards the new epochs and ids.
const MAX_SKIPPED_SECONDS: i64 = 1 << 20;
const PRODUCER_IDS_PER_SECOND: i64 = 1_000_000;

/// It is part of a founding, so it acts only on a new cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreOrder {
    pub url: String,
    /// `None` for the newest point.
    pub time: Option<Timestamp>,
}

/// The point that the cluster is restored from. It is chosen once, whichever controller goes on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub point: u64,
    /// When the cluster was as it comes back.
    pub as_of: Timestamp,
    /// Otherwise it is a copy, and only reads the bucket.
    pub takes_over: bool,
    pub leader_epoch: LeaderEpoch,
    pub next_producer: ProducerId,
    pub is_done: bool,
}

/// Where a restored topic's blank logs get their records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub source: Source,
    /// Those that had any.
    pub partitions: BTreeSet<i32>,
    pub as_of: Timestamp,
    pub restored: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The cluster's own bucket, which it has taken over.
    Own,
    /// The bucket of the [`RestoreOrder`].
    Other,
    /// Another topic, as an earlier point of the cluster's own bucket has it.
    Copy { topic: TopicId, point: u64 },
}

/// It has nothing of the brokers, and no secret that could be used as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub topics: Vec<SavedTopic>,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedTopic {
    pub id: TopicId,
    pub name: String,
    pub configs: BTreeMap<String, String>,
    pub partitions: i32,
    pub replicas: i16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RestoreStep {
    Begin(Restore),
    Topic(SavedTopic, Origin),
    Records(Vec<Record>),
    Finish,
}

impl Restore {
    /// Above all that the old cluster can have used after its last point. They also rise with the time since, so that
    /// of two copies of one backup the later has the greater.
    pub fn fresh_numbers(
        epoch: LeaderEpoch,
        producer: ProducerId,
        seconds_since: i64,
    ) -> (LeaderEpoch, ProducerId) {
        let seconds = seconds_since.clamp(0, MAX_SKIPPED_SECONDS);
        let skipped = SKIPPED_PRODUCER_IDS + seconds * PRODUCER_IDS_PER_SECOND;
        (
            LeaderEpoch(epoch_beyond(epoch).0.saturating_add(seconds as i32)),
            ProducerId(producer.0.saturating_add(skipped)),
        )
    }
}

impl SavedTopic {
    /// A new topic that holds the same records, and does nothing with them.
    pub fn copy_as(&self, id: TopicId, name: &str) -> SavedTopic {
        let mut configs = self.configs.clone();
        for name in [SCHEDULE_TARGET, SCHEDULE_DELAY, BACKPRESSURE_GROUP, BACKUP_ENABLE, DELETE_ON_DISABLE] {
            configs.remove(name);
        }
        SavedTopic { id, name: name.into(), configs, ..*self }
    }
}

/// Transactional ids are not kept: a restore ends every transaction, and their producers must begin anew.
pub fn has_backup(name: &str) -> bool {
    name != internal::TRANSACTIONS.name
}

impl Image {
    pub fn restore(&self) -> Option<&Restore> {
        self.restore.as_ref()
    }

    /// Until that is over the cluster serves no client.
    pub fn is_restoring(&self) -> bool {
        self.policy.restore.is_some() && self.restore.is_none_or(|restore| !restore.is_done)
    }

    pub fn origin(&self, topic: TopicId) -> Option<&Arc<Origin>> {
        self.origins.get(&topic)
    }

    pub fn origins(&self) -> &BTreeMap<TopicId, Arc<Origin>> {
        &self.origins
    }

    pub fn saved(&self) -> Saved {
        let topics = self.topics().filter(|topic| has_backup(&topic.name)).map(|topic| SavedTopic {
            id: topic.id,
            name: topic.name.to_string(),
            configs: topic.configs.clone(),
            partitions: topic.partitions.len() as i32,
            replicas: topic.replication_factor() as i16,
        });
        let scopes = [Scope::AllBrokers].into_iter().chain(self.brokers.keys().map(|id| Scope::Broker(*id)));
        let scopes = scopes.chain(self.configured_groups().map(|group| Scope::Group(group.into())));
        let configs = scopes
            .map(|scope| (self.configs(&scope).clone(), scope))
            .filter(|(values, _)| !values.is_empty());
        let mut records = Vec::from_iter(configs.map(|(values, scope)| Record::Configs(scope, values)));
        records.extend(
            self.quotas.iter().map(|it| Record::Quota(it.entity.clone(), it.flow, Some(it.bytes_per_second))),
        );
        records.extend(self.users.iter().map(|(name, it)| Record::User(name.clone(), BTreeMap::clone(it))));
        records.extend(self.acls.iter().cloned().map(Record::Acl));
        records.extend(self.retired_names.iter().cloned().map(Record::RetireName));
        for kind in [Owned::Topic, Owned::Group, Owned::User] {
            let owners = self.owners(kind).iter();
            records.extend(
                owners.map(|(name, owner)| Record::Owner(kind, name.clone(), Some((**owner).clone()))),
            );
        }
        records.push(Record::Tenants(self.tenants().clone()));
        Saved { topics: topics.collect(), records }
    }
}

impl MetadataDelta {
    /// Anything else could take a name that the backup has, or be undone by it.
    pub(crate) fn check_allowed_while_restoring(&self, command: &Command) -> Result<(), Refusal> {
        use Command::*;
        let is_allowed = *command == Command::barrier()
            || matches!(
                command,
                Restore(_) | SetPolicy(_) | Register(_) | Unfence(..) | Fence(..) | Stop(..)
            )
            || matches!(command, SetRack { .. } | SetExternalAddress(..) | SetLeaving(..) | ForgetBroker(_))
            || matches!(
                command,
                ChangeIsr(_) | Recover { .. } | Outrun { .. } | SkipProducerIds | CheckRestart(_)
            );
        match self.image.is_restoring() && !is_allowed {
            true => NotSafe.because("the cluster is being restored; try again"),
            false => Ok(()),
        }
    }

    pub(crate) fn restore_cluster(&mut self, step: &RestoreStep) -> Result<(), Refusal> {
        match (step, self.image.restore) {
            _ if !self.image.is_restoring() => {}
            (RestoreStep::Begin(restore), None) => {
                self.emit(Record::Restore(*restore));
                self.emit(Record::NextProducerId(restore.next_producer.max(self.image.next_producer_id)));
            }
            (RestoreStep::Begin(_), Some(_)) => {}
            (_, None) => return InvalidRequest.because("the restore has not begun"),
            (RestoreStep::Topic(topic, _), _) if self.image.topic(topic.id).is_some() => {}
            (RestoreStep::Topic(topic, origin), Some(restore)) => {
                // The name becomes that of folders.
                self.check_name_is_free(&topic.name)?;
                let kind = TopicKind::of(&topic.name, &topic.configs);
                // The coordinators' state is as safe as in a new cluster of this size.
                let replicas = if kind.is_internal() { topic.replicas.max(3) } else { topic.replicas };
                let assignments = match kind.stores_records() {
                    true => self.place(None, topic.partitions, replicas.clamp(1, self.takers()))?,
                    false => Vec::new(),
                };
                self.add_restored(topic, assignments, origin, restore.leader_epoch);
            }
            (RestoreStep::Records(records), _) => {
                for record in records.iter().filter(|record| self.takes_saved(record)).collect::<Vec<_>>() {
                    self.emit(record.clone());
                }
                self.update_min_isr(|_| true);
            }
            (RestoreStep::Finish, Some(restore)) => {
                self.emit(Record::Restore(Restore { is_done: true, ..restore }))
            }
        }
        Ok(())
    }

    /// A bucket's word is not taken for anything that [`Image::saved`] does not give.
    fn takes_saved(&self, record: &Record) -> bool {
        match record {
            Record::Configs(Scope::Broker(id), _) => self.image.brokers.contains_key(id),
            Record::RetireName(name) => !self.image.is_retired(name),
            Record::Configs(..) | Record::Quota(..) | Record::User(..) | Record::Acl(_) => true,
            Record::Owner(..) | Record::Tenants(_) => true,
            _ => false,
        }
    }

    /// The new topic is held to all the rules for one that a user creates.
    pub(crate) fn restore_topic(
        &mut self,
        topic: &SavedTopic,
        origin: &Origin,
        epoch: LeaderEpoch,
    ) -> Result<(), Refusal> {
        self.image.require_format(REMOTE_FORMAT, "restoring a topic")?;
        if self.image.topic(topic.id).is_some() {
            return Ok(());
        }
        let kind = TopicKind::of(&topic.name, &topic.configs);
        if !matches!(kind, TopicKind::Plain) {
            return InvalidRequest.because(format!("{kind} cannot be restored by itself"));
        }
        let replicas = Some(topic.replicas.clamp(1, self.takers()));
        let layout = Layout::Spread { partitions: Some(topic.partitions), replicas };
        let mut trial = MetadataDelta::on(&self.image).with_capacity(self.capacity);
        trial.create_topic(&NewTopic {
            id: topic.id,
            name: topic.name.clone(),
            layout,
            configs: topic.configs.clone(),
        })?;
        if let Some(created) = trial.image.topic(topic.id) {
            let assignments = created.partitions.iter().map(|partition| partition.replicas.clone()).collect();
            self.add_restored(
                &SavedTopic { configs: created.configs.clone(), ..topic.clone() },
                assignments,
                origin,
                epoch,
            );
        }
        Ok(())
    }

    /// With those that are down, or the topic would keep fewer replicas for good.
    fn takers(&self) -> i16 {
        let takers = self.image.brokers.values().filter(|broker| broker.takes_replicas());
        takers.count().clamp(1, i16::MAX as usize) as i16
    }

    fn add_restored(
        &mut self,
        topic: &SavedTopic,
        assignments: Vec<Vec<BrokerId>>,
        origin: &Origin,
        epoch: LeaderEpoch,
    ) {
        let id = topic.id;
        self.emit(Record::Topic { id, name: topic.name.as_str().into(), configs: topic.configs.clone() });
        if !origin.partitions.is_empty() {
            self.emit(Record::Origin(id, Arc::new(origin.clone())));
        }
        for (index, replicas) in (0..).zip(assignments) {
            // The others are in sync only once they have how the leader's log begins.
            let first = replicas.iter().copied().find(|broker| self.image.is_live(*broker));
            let is_in_sync = |broker| match origin.partitions.contains(&index) {
                true => Some(broker) == first,
                false => self.image.is_live(broker),
            };
            let min_isr = self.image.min_isr(id, replicas.len());
            let partition =
                Partition { leader_epoch: epoch, ..Partition::new(replicas, min_isr, is_in_sync) };
            self.emit(Record::Partition(id, index, Arc::new(partition)));
        }
    }
}
