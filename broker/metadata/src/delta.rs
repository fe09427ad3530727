//! The changes to an image that the controller has decided, and has yet to commit: [`MetadataDelta`].

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_types::{BrokerId, DiskId, PartitionId, ProducerId};

use crate::{
    BrokerState, Capacity, Command, Commit, Image, Outcome, Partition, Record, Refusal, RefusalKind, restart,
};

/// A broker hands out this many producer ids for each commit that it asks for.
const PRODUCER_ID_BLOCK: i64 = 1000;
/// Far more than the brokers ask for while a member of the quorum is behind.
pub(crate) const SKIPPED_PRODUCER_IDS: i64 = 1_000_000_000;

/// The quorum's voters, which the image does not hold.
#[derive(Clone, Default)]
pub struct Votes {
    /// Those whose vote counts however a change under way ends.
    pub settled: BTreeSet<DiskId>,
    /// Those whose vote may count.
    pub any: BTreeSet<DiskId>,
}

/// Decides commands one after another, each on the state that the earlier ones leave, and
/// gathers their records into one commit.
pub struct MetadataDelta {
    pub(crate) image: Image,
    pub(crate) votes: Votes,
    pub(crate) capacity: Capacity,
    records: Vec<Record>,
}

impl MetadataDelta {
    pub fn on(image: &Image) -> MetadataDelta {
        MetadataDelta {
            image: image.clone(),
            votes: Votes::default(),
            capacity: Capacity::FULL,
            records: Vec::new(),
        }
    }

    pub fn with_votes(self, votes: Votes) -> MetadataDelta {
        MetadataDelta { votes, ..self }
    }

    pub fn with_capacity(self, capacity: Capacity) -> MetadataDelta {
        MetadataDelta { capacity, ..self }
    }

    /// The format to store the commit in.
    pub fn format(&self) -> u16 {
        self.image.format()
    }

    /// A refused command adds no records.
    pub fn decide(&mut self, command: &Command) -> Result<Outcome, Refusal> {
        self.check_allowed_while_restoring(command)?;
        match command {
            Command::CreateTopic(topic) => return self.create_topic(topic),
            Command::AutoCreateTopic(topic) => return self.auto_create_topic(topic),
            Command::Register(registration) => return self.register(registration),
            Command::AllocateProducerIds => return Ok(self.allocate_producer_ids(PRODUCER_ID_BLOCK)),
            Command::SkipProducerIds => _ = self.allocate_producer_ids(SKIPPED_PRODUCER_IDS),
            Command::Outrun { epochs, producer } => self.outrun(epochs, *producer),
            Command::TakeBack(order) => self.take_back(order)?,
            Command::Restore(step) => self.restore_cluster(step)?,
            Command::RestoreTopic(topic, origin, epoch) => self.restore_topic(topic, origin, *epoch)?,
            Command::Validate(inner) if matches!(**inner, Command::Validate(_)) => {
                return RefusalKind::InvalidRequest.because("a validation cannot be validated");
            }
            Command::Validate(inner) => {
                return match *command == Command::barrier() {
                    true => Ok(Outcome::Done),
                    false => MetadataDelta::on(&self.image).with_votes(self.votes.clone()).decide(inner),
                };
            }
            Command::AddPartitions { topic, total, assignments } => {
                self.add_partitions(*topic, *total, assignments.as_deref())?;
            }
            Command::AlterTopicConfigs { topic, changes, replace } => {
                self.alter_topic_configs(*topic, changes, *replace)?;
            }
            Command::AlterConfigs { scope, changes, replace } => {
                self.alter_configs(scope, changes, *replace)?
            }
            Command::AlterQuotas(entity, changes) => self.alter_quotas(entity, changes)?,
            Command::AlterUser(name, changes) => self.alter_user(name, changes)?,
            Command::SetAccessKey(id, key) => self.set_access_key(id, key.as_ref())?,
            Command::AlterAcls { add, remove } => self.alter_acls(add, remove)?,
            Command::SetOwner(kind, name, owner) => self.set_owner(*kind, name, owner.as_ref())?,
            Command::SetTenants(tenants) => self.set_tenants(tenants)?,
            Command::Reassign { partition, replicas } => self.reassign(*partition, replicas.as_deref())?,
            Command::DeleteTopic(topic) => self.delete_topic(*topic)?,
            Command::RetireTopic(topic) => self.retire_topic(*topic)?,
            Command::SetExternalAddress(broker, address) => self.set_external_address(*broker, address)?,
            Command::SetLeaving(broker, leaving) => self.set_leaving(*broker, *leaving)?,
            Command::ForgetBroker(broker) => self.forget(*broker)?,
            Command::CheckRestart(broker) => drop(restart::check(&self.image, &self.voters(), *broker)?),
            Command::Finalize(format) => self.finalize(*format)?,
            Command::SetPolicy(policy) => self.set_policy(policy),
            Command::SetRack { broker, rack } => self.set_rack(*broker, rack.clone())?,
            Command::Unfence(id, epoch) => self.set_state(*id, *epoch, BrokerState::Live)?,
            Command::Fence(id, epoch) => self.set_state(*id, *epoch, BrokerState::Fenced)?,
            Command::Stop(id, epoch) => self.set_state(*id, *epoch, BrokerState::Stopped)?,
            Command::ChangeIsr(changes) => changes.iter().for_each(|change| self.change_isr(change)),
            Command::Recover { partition, partition_epoch, reports, unclean } => {
                self.recover(*partition, *partition_epoch, reports, *unclean)?;
            }
        }
        Ok(Outcome::Done)
    }

    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// `None` if nothing changed.
    pub fn into_commit(self) -> Option<Commit> {
        (!self.records.is_empty())
            .then_some(Commit { base_version: self.image.version, records: self.records })
    }

    pub(crate) fn emit(&mut self, record: Record) {
        self.image.replay(record.clone()).expect("the controller's own records replay");
        self.records.push(record);
    }

    /// Stores `next` as the state after `before`, with its epochs raised.
    pub(crate) fn emit_partition(&mut self, id: PartitionId, before: &Partition, mut next: Partition) {
        self.finish_move_if_ready(id, &mut next);
        next.partition_epoch = before.partition_epoch.next();
        // A replica that is dropped loses its log, so the leader must forget how far it had got.
        let drops_a_replica = before.replicas.iter().any(|id| !next.replicas.contains(id));
        if next.leader != before.leader || drops_a_replica {
            next.leader_epoch = next.leader_epoch.max(before.leader_epoch.next());
        }
        next.check_invariants();
        self.emit(Record::Partition(id.topic, id.index, Arc::new(next)));
    }

    /// Edits the chosen partitions, elects where one is left without a leader, and stores those
    /// that changed.
    pub(crate) fn edit_partitions(
        &mut self,
        chosen: impl Fn(PartitionId, &Partition) -> bool,
        edit: impl Fn(PartitionId, &mut Partition),
    ) {
        let chosen = self.image.partitions().filter(|(id, partition)| chosen(*id, partition));
        for (id, before) in chosen.map(|(id, partition)| (id, partition.clone())).collect::<Vec<_>>() {
            let mut next = Partition::clone(&before);
            edit(id, &mut next);
            next.elect(|broker| self.image.is_live(broker));
            if next != *before {
                self.emit_partition(id, &before, next);
            }
        }
    }

    fn voters(&self) -> Vec<BrokerId> {
        self.votes.settled.iter().filter_map(|disk| Some(self.image.broker_on(*disk)?.id)).collect()
    }

    fn allocate_producer_ids(&mut self, count: i64) -> Outcome {
        let first = self.image.next_producer_id;
        self.emit(Record::NextProducerId(ProducerId(first.0 + count)));
        Outcome::ProducerIds { first, count }
    }
}
