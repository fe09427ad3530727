//! Creating, growing, configuring and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_settings::check_topic_config;
use tailrace_types::{BrokerId, TopicId};

use crate::RefusalKind::{
    InvalidAssignment, InvalidConfig, InvalidPartitions, InvalidReplicationFactor, InvalidRequest,
    InvalidTopicName, OverLimit, TopicExists, UnknownTopic,
};
use crate::configs::changed;
use crate::owners::{Owned, Owner};
use crate::placement::Placer;
use crate::{
    Layout, Leaving, MetadataDelta, NewTopic, Outcome, Partition, Record, Refusal, Topic, TopicKind,
    internal, views,
};

/// In the whole cluster. Fencing a broker may rewrite them all, and that must fit in one commit.
pub const MAX_PARTITIONS: usize = 50_000;
const MAX_NAME_BYTES: usize = 249;

/// Kafka's rules for a topic's name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return InvalidTopicName.because(format!("a topic's name has 1 to {MAX_NAME_BYTES} characters"));
    }
    if name == "." || name == ".." {
        return InvalidTopicName.because(format!("a topic cannot be named {name:?}"));
    }
    match name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c)) {
        Some(bad) => InvalidTopicName.because(format!(
            "topic name {name:?} contains {bad:?}; use ASCII letters, digits, '.', '_' and '-'"
        )),
        None => Ok(()),
    }
}

impl MetadataDelta {
    pub(crate) fn create_topic(&mut self, new: &NewTopic) -> Result<Outcome, Refusal> {
        if self.image.topic(new.id).is_none() {
            let mut configs = self.check_new_topic(&new.name, &new.configs)?;
            let allowance = self.image.allowance_for(&new.name);
            let source =
                TopicKind::of(&new.name, &configs).source().and_then(|it| self.image.topic_named(it));
            let assignments = match &new.layout {
                // Tools send counts whether or not they were given any.
                _ if let Some(source) = source => {
                    self.check_room_for(source.partitions.len())?;
                    Vec::new()
                }
                Layout::Assigned(assignments) => self.checked_assignments(assignments, None)?,
                Layout::Spread { partitions, replicas } => {
                    let usual = self.image.default_replicas(allowance) as i16;
                    self.place(
                        None,
                        partitions.unwrap_or(self.image.default_partitions()),
                        replicas.unwrap_or(usual),
                    )?
                }
            };
            if let Some(allowance) = allowance {
                allowance.check_partitions(source.map_or(assignments.len(), |it| it.partitions.len()))?;
                assignments.first().map_or(Ok(()), |replicas| allowance.check_replicas(replicas.len()))?;
                allowance.admit_retention(&mut configs)?;
            }
            self.emit(Record::Topic { id: new.id, name: new.name.as_str().into(), configs });
            self.append_partitions(new.id, assignments)?;
        }
        let topic = self.topic(new.id)?;
        let topic = self.image.backing(&topic);
        Ok(Outcome::Topic {
            partitions: topic.partitions.len() as i32,
            replicas: topic.replication_factor() as i16,
        })
    }

    pub(crate) fn auto_create_topic(&mut self, new: &NewTopic) -> Result<Outcome, Refusal> {
        let owner = self.image.owners(Owned::Topic).get(new.name.as_str()).map(|it| &**it);
        match owner.filter(|_| self.image.topic_named(&new.name).is_none()) {
            Some(Owner { namespace, name, .. }) => UnknownTopic.because(format!(
                "topic {} waits for the resource {namespace}/{name} to create it",
                new.name
            )),
            None => self.create_topic(new),
        }
    }

    /// Returns the configs to store.
    pub(crate) fn check_new_topic(
        &self,
        name: &str,
        given: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, Refusal> {
        self.check_name_is_free(name)?;
        let given = given.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let mut configs = changed(&BTreeMap::new(), &given.collect(), true, check_topic_config)?;
        check_lags(&configs)?;
        self.image.check_view(&configs, None)?;
        self.image.check_schedule(name, &configs, None)?;
        self.image.check_tiering(name, &BTreeMap::new(), &configs)?;
        self.check_all_obey(&BTreeMap::new(), &configs)?;
        if name == internal::TIMERS.name {
            self.image.require_format(5, name)?;
        }
        if let Some(row) = internal::named(name) {
            if configs.contains_key(views::SOURCE) {
                return InvalidConfig.because(format!("{name} cannot be a view"));
            }
            configs.insert("cleanup.policy".into(), row.cleanup_policy.into());
        }
        Ok(configs)
    }

    pub(crate) fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.image.topic_named(name).is_some() {
            return TopicExists.because(format!("Topic '{name}' already exists."));
        }
        // Kafka refuses these too, because its metrics cannot tell the two characters apart.
        let unified = |byte| if byte == b'.' { b'_' } else { byte };
        match self.image.topics().find(|other| other.name.bytes().map(unified).eq(name.bytes().map(unified)))
        {
            Some(other) => InvalidTopicName
                .because(format!("Topic '{name}' collides with existing topic: {}", other.name)),
            None => Ok(()),
        }
    }

    pub(crate) fn add_partitions(
        &mut self,
        id: TopicId,
        total: i32,
        assignments: Option<&[Vec<BrokerId>]>,
    ) -> Result<(), Refusal> {
        let topic = self.topic(id)?;
        let present = topic.partitions.len() as i32;
        match topic.kind() {
            TopicKind::Plain | TopicKind::Schedule { .. } => {}
            TopicKind::View { source } => {
                return InvalidRequest
                    .because(format!("{} is a view, and grows with its source, {source}", topic.name));
            }
            TopicKind::Internal(_) => {
                return InvalidRequest
                    .because(format!("{} cannot grow: coordinators would lose what it holds", topic.name));
            }
        }
        if total <= present {
            return InvalidPartitions.because(format!(
                "topic {} has {present} partitions, and {total} would not be an increase",
                topic.name
            ));
        }
        let added = total - present;
        self.check_room_for(self.image.with_views(&topic, added as usize))?;
        self.image.allowance_for(&topic.name).map_or(Ok(()), |it| it.check_growth(&topic, added as usize))?;
        let assignments = match assignments {
            Some(given) if given.len() != added as usize => {
                let message = format!("{added} partitions are to be added, but {} are assigned", given.len());
                return InvalidAssignment.because(message);
            }
            Some(given) => self.checked_assignments(given, Some(topic.replication_factor()))?,
            None => self.place(Some(&topic), added, topic.replication_factor() as i16)?,
        };
        self.append_partitions(id, assignments)
    }

    pub(crate) fn place(
        &self,
        topic: Option<&Topic>,
        partitions: i32,
        replicas: i16,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        self.check_room_for(usize::try_from(partitions).unwrap_or(0))?;
        if replicas < 1 {
            return InvalidReplicationFactor.because("the replication factor must be at least 1");
        }
        let placed = Placer::new(&self.image, topic).place(partitions as usize, replicas as usize);
        placed.or_else(|error| InvalidReplicationFactor.because(error.to_string()))
    }

    pub(crate) fn check_room_for(&self, added: usize) -> Result<(), Refusal> {
        // Views' count too, since every reply and scrape that lists all topics has them.
        let present: usize =
            self.image.topics().map(|topic| self.image.backing(topic).partitions.len()).sum();
        let (limit, remedy) = (self.capacity.fit(MAX_PARTITIONS), self.capacity.remedy());
        if added == 0 {
            InvalidPartitions.because("a topic needs at least 1 partition")
        } else if present + added > limit {
            OverLimit.because(format!(
                "a cluster holds at most {limit} partitions; it has {present}, and {added} more were asked for{remedy}"
            ))
        } else {
            Ok(())
        }
    }

    fn checked_assignments(
        &self,
        assignments: &[Vec<BrokerId>],
        replication_factor: Option<usize>,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        self.check_room_for(assignments.len())?;
        let expected = replication_factor.unwrap_or(assignments[0].len());
        for replicas in assignments {
            self.check_replicas(replicas)?;
            if replicas.len() != expected {
                let message =
                    format!("a partition has {} replicas, and others have {expected}", replicas.len());
                return InvalidAssignment.because(message);
            }
            if !replicas.iter().any(|broker| self.image.is_live(*broker)) {
                return InvalidAssignment.because("a partition is assigned to no live broker");
            }
        }
        Ok(assignments.to_vec())
    }

    pub(crate) fn check_replicas(&self, replicas: &[BrokerId]) -> Result<(), Refusal> {
        if let Some(stranger) = replicas.iter().find(|broker| !self.image.brokers.contains_key(broker)) {
            InvalidAssignment.because(format!("broker {stranger} is assigned, but is not registered"))
        } else if let Some(gone) =
            replicas.iter().find(|id| self.image.brokers[id].leaving == Some(Leaving::Released))
        {
            InvalidAssignment.because(format!("broker {gone} is leaving the cluster"))
        } else if replicas.iter().collect::<BTreeSet<_>>().len() != replicas.len() {
            InvalidAssignment.because("a partition is assigned to the same broker twice")
        } else if replicas.is_empty() {
            InvalidAssignment.because("a partition is assigned to no broker")
        } else {
            Ok(())
        }
    }

    fn append_partitions(&mut self, id: TopicId, assignments: Vec<Vec<BrokerId>>) -> Result<(), Refusal> {
        let topic = self.topic(id)?;
        for (index, replicas) in (topic.partitions.len() as i32..).zip(assignments) {
            let min_isr = self.image.min_isr(id, replicas.len());
            let partition = Partition::new(replicas, min_isr, |broker| self.image.is_live(broker));
            self.emit(Record::Partition(id, index, Arc::new(partition)));
        }
        Ok(())
    }

    pub(crate) fn alter_topic_configs(
        &mut self,
        id: TopicId,
        changes: &BTreeMap<String, Option<String>>,
        replace: bool,
    ) -> Result<(), Refusal> {
        let topic = self.topic(id)?;
        let configs = changed(&topic.configs, changes, replace, check_topic_config)?;
        check_lags(&configs)?;
        self.image.check_view(&configs, Some(&topic))?;
        self.image.check_schedule(&topic.name, &configs, Some(&topic))?;
        self.image.check_tiering(&topic.name, &topic.configs, &configs)?;
        self.check_all_obey(&topic.configs, &configs)?;
        if let Some(allowance) = self.image.allowance_for(&topic.name) {
            allowance.check_retention(Some(&topic.configs), &configs)?;
        }
        if let TopicKind::Internal(row) = topic.kind()
            && configs.get("cleanup.policy") != topic.configs.get("cleanup.policy")
        {
            let message = format!(
                "{} must keep cleanup.policy={:?}, or coordinators would lose what it holds",
                topic.name, row.cleanup_policy
            );
            return InvalidConfig.because(message);
        }
        if configs != topic.configs {
            self.emit(Record::Topic { id, name: topic.name.clone(), configs });
            self.update_min_isr(|topic| topic == id);
        }
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        match self.image.topic(id) {
            Some(topic) if topic.kind().is_internal() => {
                return InvalidRequest
                    .because(format!("{} holds the coordinators' state, and cannot be deleted", topic.name));
            }
            Some(topic) => {
                self.image.check_has_no_views(topic)?;
                self.emit(Record::RemoveTopic(id));
            }
            None => {}
        }
        Ok(())
    }

    pub(crate) fn retire_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        let name = self.image.topic(id).map(|topic| topic.name.clone());
        self.delete_topic(id)?;
        if let Some(name) = name {
            self.emit(Record::RetireName(name));
        }
        Ok(())
    }

    fn topic(&self, id: TopicId) -> Result<Arc<Topic>, Refusal> {
        match self.image.topic(id) {
            Some(topic) => Ok(topic.clone()),
            None => UnknownTopic.because(format!("no topic has the id {id}")),
        }
    }
}

fn check_lags(configs: &BTreeMap<String, String>) -> Result<(), Refusal> {
    let lag = |name| configs.get(name).and_then(|value: &String| value.parse::<i64>().ok());
    match lag("min.compaction.lag.ms").zip(lag("max.compaction.lag.ms")) {
        Some((min, max)) if min > max => InvalidConfig
            .because(format!("min.compaction.lag.ms ({min}) must not exceed max.compaction.lag.ms ({max})")),
        _ => Ok(()),
    }
}
