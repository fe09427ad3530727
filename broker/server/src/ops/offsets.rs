//! Committing, reading and deleting a group's offsets.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, TopicAuthorizationFailed};
use tailrace_coordinator::transaction::Producer;
use tailrace_coordinator::{Commit, Committed, Group, GroupError, GroupShard, Topics};
use tailrace_log::batch::Sender;
use tailrace_metadata::acls::Operation::{Delete, Describe, Read, Write};
use tailrace_types::TopicId;
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::authorizer::{Authorizer, Checked};
use super::connection::{Client, Connection};
use super::{Ops, partition_named};
use crate::services::Services;
use crate::services::auth::Principal;
use crate::services::coordinator::{Answer, Context, Shard, Within};
use crate::services::transactions::verification::Verification;

/// A result for each partition. The outer error is for a principal that may not use the group or the transaction.
type CommitResults = Result<Vec<Checked>, ResponseError>;

/// A commit that has been appended, and may not count yet. It keeps nothing of its request.
pub struct PendingCommit {
    /// For each partition, what is wrong with it alone.
    faults: Vec<Checked>,
    /// For those that were not denied.
    answer: Answer<Result<Vec<Checked>, ResponseError>>,
    deadline: Instant,
}

pub struct OffsetsQuery<'a> {
    pub group: &'a str,
    /// The id and epoch of the member that asks.
    pub member: Option<(&'a str, i32)>,
    /// `None` for all that the group has.
    pub topics: Option<Vec<(TopicRef, &'a [i32])>>,
    /// Refuse those that an open transaction may change (KIP-447).
    pub require_stable: bool,
}

pub struct TopicOffsets {
    /// The name is empty, or the id zero, where the request gave only the other.
    pub name: String,
    pub id: TopicId,
    pub partitions: Vec<(i32, Result<Option<Committed>, ResponseError>)>,
}

impl Ops {
    /// A wait for the group's coordinator, if that is loading. A commit is refused until then.
    pub fn until_group_loaded(&self, group: &str) -> Option<impl Future<Output = ()> + use<>> {
        let shard = self.services.groups.shard(group).ok().filter(|shard| shard.is_loading())?;
        let coordinator = self.services.groups.clone();
        Some(async move { shard.await_load(coordinator.deadline()).await })
    }

    /// Appends at once, so that the connection's next request need not wait for this one's followers.
    pub fn commit_offsets(&self, client: Client, mut commit: Commit) -> Result<PendingCommit, ResponseError> {
        let (acls, coordinator) = (self.authorizer(client.principal), &self.services.groups);
        acls.on_group(Read, commit.group)?;
        let faults = self.leave_out_denied(acls, &mut commit);
        let answer = coordinator
            .shard(commit.group)
            .map_or_else(Answer::refused, |shard| self.store_commit(client, &shard, commit, None));
        Ok(PendingCommit { faults, answer, deadline: coordinator.deadline() })
    }

    /// The offsets count once the transaction commits. It `adds_group` to that by itself under KIP-890.
    pub async fn commit_offsets_in_transaction(
        &self,
        client: Client<'_>,
        (transactional_id, producer): (&str, Producer),
        adds_group: bool,
        mut commit: Commit<'_>,
    ) -> CommitResults {
        let (acls, Services { groups, transactions, .. }) =
            (self.authorizer(client.principal), &self.services);
        acls.on_transaction(Write, transactional_id)?;
        acls.on_group(Read, commit.group)?;
        let (faults, deadline) = (self.leave_out_denied(acls, &mut commit), groups.deadline());
        let stored = async {
            if commit.group.is_empty() {
                return Err(ResponseError::InvalidGroupId);
            }
            let shard = groups.loaded(commit.group, deadline).await?;
            let sender =
                Sender { producer: producer.id, epoch: producer.epoch, sequence: -1, transactional: true };
            let verification = shard.replica.begin_verification(sender, false);
            if verification.is_some() {
                let question = Verification { transactional_id, producer, add: adds_group };
                question.ask(transactions, &[shard.replica.id]).await.into_iter().collect::<Checked>()?;
            }
            self.store_commit(client, &shard, commit, Some(Within { producer, verification }))
                .committed(deadline)
                .await?
        };
        let stored = stored.await.map_err(|error| match error {
            ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
            error => error,
        });
        Ok(results(faults, stored))
    }

    /// For topics that no member of the group subscribes to (KIP-496).
    pub async fn delete_offsets(
        &self,
        principal: &Principal,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Checked>, ResponseError> {
        let (acls, coordinator) = (self.authorizer(principal), &self.services.groups);
        acls.on_group(Delete, group)?;
        let (faults, deadline) = (self.faults_of(acls, partitions.iter().copied()), coordinator.deadline());
        let allowed =
            partitions.iter().zip(&faults).filter(|(_, fault)| **fault != Err(TopicAuthorizationFailed));
        let allowed: Vec<_> = allowed.map(|(partition, _)| *partition).collect();
        let shard = coordinator.loaded(group, deadline).await?;
        let step =
            shard.append(|groups, context, effects| groups.delete_offsets(group, &allowed, context, effects));
        let refusal = |error| coordinator.refusal(group, &error);
        let outcomes = step.committed(deadline).await?.map_err(refusal)?;
        Ok(results(faults, Ok(outcomes.into_iter().map(|it| it.map_err(refusal)).collect())))
    }

    /// A partition that is named twice is answered once, so that a small request cannot ask for many copies
    /// of a large reply.
    pub async fn fetch_offsets(
        &self,
        client: Client<'_>,
        query: &OffsetsQuery<'_>,
        deadline: Instant,
    ) -> Result<Vec<TopicOffsets>, ResponseError> {
        let (acls, coordinator) = (self.authorizer(client.principal), &self.services.groups);
        acls.on_group(Describe, query.group)?;
        let read = coordinator.read(query.group, deadline, |groups, context| {
            let group = groups.group(query.group);
            if let Some((consumers, (member_id, epoch))) = group.and_then(Group::consumers).zip(query.member)
            {
                consumers
                    .admit_fetch(member_id, epoch)
                    .map_err(|error| coordinator.refusal(query.group, &error))?;
            }
            client.connection.outsider.has_read(query.group, group);
            Ok(query.answer(acls, group, context))
        });
        read.await?
    }

    fn leave_out_denied(&self, acls: Authorizer, commit: &mut Commit) -> Vec<Checked> {
        let faults = self.faults_of(acls, commit.partitions.iter().map(|it| (it.topic, it.partition)));
        let mut each = faults.iter();
        commit.partitions.retain(|_| each.next() != Some(&Err(TopicAuthorizationFailed)));
        faults
    }

    fn faults_of<'a>(
        &self,
        acls: Authorizer,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> Vec<Checked> {
        let (metadata, mut last) = (self.broker.brief_metadata(), None);
        let fault = |(topic, index): (&'a str, i32)| {
            // By address, since a topic's partitions share its name, which may be long.
            let known = last.filter(|(name, _)| std::ptr::eq(*name, topic));
            let (_, checked) = *last.insert(known.unwrap_or_else(|| (topic, acls.on_topic(Read, topic))));
            checked.and(partition_named(&metadata.image, topic, index)).map(drop)
        };
        partitions.map(fault).collect()
    }

    fn store_commit(
        &self,
        client: Client,
        shard: &Arc<Shard<GroupShard>>,
        mut commit: Commit,
        within: Option<Within>,
    ) -> Answer<Result<Vec<Checked>, ResponseError>> {
        let id = commit.group;
        let refusal = |error: GroupError| self.services.groups.refusal(id, &error);
        shard.append_within(within, |groups, context, effects| {
            let (count, is_outsiders) = (commit.partitions.len(), commit.caller.generation.is_none());
            let stale = is_outsiders
                .then(|| client.connection.outsider.would_undo(&commit, groups.group(id), context));
            let is_stale = |at: usize| stale.as_ref().is_some_and(|stale| stale.get(at) == Some(&true));
            let mut at = 0..;
            commit.partitions.retain(|_| !at.next().is_some_and(is_stale));
            let mut outcomes =
                groups.commit(&commit, context, context.now, effects).map_err(refusal)?.into_iter();
            let outcome = |at| {
                if is_stale(at) { Err(GroupError::UnknownMember) } else { outcomes.next().unwrap_or(Ok(())) }
            };
            Ok((0..count).map(outcome).map(|outcome| outcome.map_err(refusal)).collect())
        })
    }
}

impl PendingCommit {
    pub async fn wait(self, connection: &Connection) -> Vec<Checked> {
        results(self.faults, self.answer.committed_before(connection.alarm.at(self.deadline)).await.flatten())
    }
}

/// That a partition does not exist outranks what is wrong with the whole commit, as in Kafka.
fn results(faults: Vec<Checked>, stored: Result<Vec<Checked>, ResponseError>) -> Vec<Checked> {
    let mut stored = stored.map(Vec::into_iter);
    let result = |fault: Checked| match &mut stored {
        _ if fault == Err(TopicAuthorizationFailed) => fault,
        Ok(outcomes) => outcomes.next().expect("an outcome for each partition"),
        Err(error) => fault.and(Err(*error)),
    };
    faults.into_iter().map(result).collect()
}

impl OffsetsQuery<'_> {
    fn answer(&self, acls: Authorizer, group: Option<&Group>, context: &Context) -> Vec<TopicOffsets> {
        let find = |topic: &str, index| match group {
            Some(group) if self.require_stable && group.is_unstable(topic, index) => {
                Err(ResponseError::UnstableOffsetCommit)
            }
            _ => Ok(group.and_then(|group| group.offset(topic, index, context)).cloned()),
        };
        let Some(asked) = &self.topics else {
            let offsets = group.into_iter().flat_map(|group| group.offsets(context));
            let offsets: Vec<_> = offsets.filter(|(topic, ..)| acls.sees_topic(topic)).collect();
            let topics = offsets.chunk_by(|(one, ..), (next, ..)| one == next).map(|offsets| {
                let (name, _, committed) = offsets[0];
                let partitions = offsets.iter().map(|(_, index, _)| (*index, find(name, *index))).collect();
                TopicOffsets { name: name.to_string(), id: committed.topic_id, partitions }
            });
            return topics.collect();
        };
        let mut seen = BTreeSet::new();
        let topics = asked.iter().map(|(topic, indexes)| {
            let (name, id) = match topic {
                TopicRef::Name(name) => (Some(&**name), TopicId::default()),
                TopicRef::Id(id) => (context.name(*id), *id),
            };
            let checked = name
                .ok_or(ResponseError::UnknownTopicId)
                .and_then(|name| acls.on_topic(Describe, name).and(Ok(name)));
            let distinct = indexes.iter().filter(|&&index| seen.insert((index, topic)));
            let partitions =
                distinct.map(|&index| (index, checked.and_then(|name| find(name, index)))).collect();
            TopicOffsets {
                name: name.filter(|_| matches!(topic, TopicRef::Name(_))).unwrap_or_default().into(),
                id,
                partitions,
            }
        });
        topics.collect()
    }
}
