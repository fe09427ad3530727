//! Share groups (KIP-932): their members, and where their queues start.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::{Keep, Profile, ShareGroup, ShareHeartbeat, ShareHeartbeatReply, Topics};
use tailrace_metadata::Image;
use tailrace_metadata::acls::Operation::{Delete, Describe, Read};
use tailrace_partition::{ApiError, refuse};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, TopicId};

use super::authorizer::{Authorizer, Checked};
use super::groups::check_assigned;
use super::{Ops, rewind};
use crate::services::auth::Principal;
use crate::services::coordinator::Context;
use crate::services::lag::LagScope;
use crate::services::shares::config_of;

/// Topics by name, each with what is asked of its partitions.
type Asked<'a, T> = [(&'a str, Vec<T>)];
/// A topic that is unknown or denied has the id that no topic has.
type TopicResult<T> = (TopicId, T);
type Starts = BTreeMap<PartitionId, Offset>;

pub struct TopicQueues {
    pub name: String,
    pub id: TopicId,
    pub partitions: Vec<(i32, Result<Option<QueueStart>, ResponseError>)>,
}

pub struct QueueStart {
    /// Of the oldest unfinished record.
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub lag: Option<i64>,
}

impl Ops {
    /// It fills in the session's timeout, and also returns when the next is due.
    pub async fn share_heartbeat(
        &self,
        principal: &Principal,
        heartbeat: ShareHeartbeat<'_>,
    ) -> Result<(ShareHeartbeatReply, Duration), ApiError> {
        let acls = self.authorizer(principal);
        acls.on_group(Read, heartbeat.group)?;
        heartbeat.topics.iter().flatten().try_for_each(|name| acls.on_topic(Describe, name))?;
        let (_, config) = config_of(&self.broker.metadata(), heartbeat.group);
        let heartbeat = ShareHeartbeat {
            profile: Profile { session_timeout: config.session_timeout, ..heartbeat.profile },
            ..heartbeat
        };
        let (coordinator, deadline) = (&self.services.groups, self.services.groups.deadline());
        let refused = |error| coordinator.refused(heartbeat.group, &error);
        heartbeat.check().map_err(refused)?;
        let shard = coordinator.loaded(heartbeat.group, deadline).await?;
        let step = shard.change(|groups, context, effects| {
            groups.share_heartbeat(&heartbeat, context, context.now, effects)
        });
        if step.is_refused() {
            _ = shard.read(|groups, context| groups.hear_share_member(&heartbeat, context.now));
        }
        Ok((step.committed(deadline).await?.map_err(refused)?, config.heartbeat_interval))
    }

    /// It needs Describe on every topic that is assigned.
    pub async fn describe_share_group<T>(
        &self,
        principal: &Principal,
        id: &str,
        show: impl FnOnce(&ShareGroup, &dyn Topics) -> T,
    ) -> Result<T, ApiError> {
        let acls = self.authorizer(principal);
        let read = self.read_share_group(acls, id, |group, context| {
            let assigned = group.members().values().flat_map(|member| member.assigned.keys().copied());
            check_assigned(acls, assigned, context).map(|()| show(group, context))
        });
        Ok(read.await??)
    }

    async fn read_share_group<T>(
        &self,
        acls: Authorizer<'_>,
        id: &str,
        look: impl FnOnce(&ShareGroup, &Context) -> T,
    ) -> Result<T, ApiError> {
        acls.on_group(Describe, id)?;
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId.into());
        }
        let coordinator = &self.services.groups;
        let seen = coordinator.read(id, coordinator.deadline(), |groups, context| {
            groups.share_group(id).map(|group| look(group, context))
        });
        seen.await?.map_err(|error| coordinator.refused(id, &error))
    }

    /// For each group, its queues in these topics, or with `None` all of them.
    pub async fn describe_queues(
        &self,
        principal: &Principal,
        groups: &[(&str, Option<&Asked<'_, i32>>)],
        with_lag: bool,
    ) -> Vec<Result<Vec<TopicQueues>, ApiError>> {
        let (acls, mut read, mut with_queues) = (self.authorizer(principal), Vec::new(), Vec::new());
        for (id, _) in groups {
            let starts = self.read_share_group(acls, id, |group, _| {
                Starts::from_iter(
                    group.queues().iter().filter_map(|(id, queue)| Some((*id, queue.backlog()?.start))),
                )
            });
            let starts = starts.await.or_else(|refused| {
                if refused.error == ResponseError::GroupIdNotFound { Ok(Starts::new()) } else { Err(refused) }
            });
            with_queues.extend(starts.as_ref().is_ok_and(|it| !it.is_empty()).then(|| id.to_string()));
            read.push(starts);
        }
        let mut lags = BTreeMap::<_, BTreeMap<_, _>>::new();
        if with_lag && !with_queues.is_empty() {
            for topic in self.services.lag.snapshot(LagScope::groups(Some(with_queues))).await.topic_lags() {
                lags.entry(topic.name.to_owned())
                    .or_default()
                    .extend(topic.committed().filter_map(|it| Some((it.id, it.lag()? as i64))));
            }
        }
        let image = self.broker.env.image();
        let answers = groups.iter().zip(read).map(|((id, asked), starts)| {
            Ok(queues_of(acls, &image, *asked, &starts?, &lags.remove(*id).unwrap_or_default()))
        });
        answers.collect()
    }

    /// Starts queues anew, in a group without members. What it passes over is counted as skipped.
    pub async fn reset_queues(
        &self,
        principal: &Principal,
        group: &str,
        asked: &Asked<'_, (i32, Offset)>,
    ) -> Result<Vec<TopicResult<Vec<Result<(), ApiError>>>>, ApiError> {
        let (acls, coordinator) = (self.authorizer(principal), &self.services.groups);
        acls.on_group(Read, group)?;
        let image = self.broker.env.image();
        let found = find(
            check_readable(acls, asked.iter().map(|(name, _)| *name)),
            &Context::new(&self.broker, &image),
        );
        let starts = asked.iter().zip(&found).flat_map(|((_, starts), &(topic, _))| {
            starts.iter().map(move |&(index, start)| (PartitionId { topic, index }, start))
        });
        let starts: Vec<_> = starts.collect();
        let scope = LagScope {
            topics: Some(found.iter().map(|(id, _)| *id).collect()),
            ..LagScope::groups(Some(vec![group.into()]))
        };
        let moves = rewind::moves(
            &self.broker,
            &self.services.lag.snapshot(scope).await,
            group,
            starts.into_iter(),
            Keep::Nothing,
        )
        .await;
        let (deadline, refused) = (coordinator.deadline(), |error| coordinator.refused(group, &error));
        let shard = coordinator.loaded(group, deadline).await?;
        let step = shard.append(|groups, context, effects| {
            groups.reset_queues(group, &moves, context, context.now, effects)
        });
        let mut outcomes = step.committed(deadline).await?.map_err(refused)?.into_iter();
        let topics = asked.iter().zip(found).map(|((_, starts), (id, checked))| {
            (
                id,
                outcomes
                    .by_ref()
                    .take(starts.len())
                    .map(|outcome| checked.map_err(ApiError::from).and(outcome.map(drop).map_err(refused)))
                    .collect(),
            )
        });
        Ok(topics.collect())
    }

    /// Deletes topics' queues, in a group without members.
    pub async fn delete_queues(
        &self,
        principal: &Principal,
        group: &str,
        topics: &[&str],
    ) -> Result<Vec<TopicResult<Result<(), ApiError>>>, ApiError> {
        let (acls, coordinator) = (self.authorizer(principal), &self.services.groups);
        acls.on_group(Delete, group)?;
        let (deadline, checked) = (coordinator.deadline(), check_readable(acls, topics.iter().copied()));
        let step = coordinator.loaded(group, deadline).await?.append(|groups, context, effects| {
            let found = find(checked, context);
            groups
                .delete_queues(group, &Vec::from_iter(found.iter().map(|(id, _)| *id)), effects)
                .map(|had| found.into_iter().zip(had))
        });
        let outcomes = step.committed(deadline).await?.map_err(|error| coordinator.refused(group, &error))?;
        let result = |checked: Checked, had_queues| match checked.map(|()| had_queues)? {
            true => Ok(()),
            false => {
                refuse(ResponseError::UnknownTopicOrPartition, "the group has no offsets in such a topic")
            }
        };
        Ok(outcomes.map(|((id, checked), had_queues)| (id, result(checked, had_queues))).collect())
    }
}

fn check_readable<'a>(acls: Authorizer, names: impl Iterator<Item = &'a str>) -> Vec<(&'a str, Checked)> {
    names.map(|name| (name, acls.on_topic(Read, name))).collect()
}

fn find(checked: Vec<(&str, Checked)>, topics: &impl Topics) -> Vec<TopicResult<Checked>> {
    let id_of = |name, checked: Checked| topics.find(name).filter(|_| checked.is_ok()).unwrap_or_default().0;
    checked.into_iter().map(|(name, checked)| (id_of(name, checked), checked)).collect()
}

fn queues_of(
    acls: Authorizer,
    image: &Image,
    asked: Option<&Asked<i32>>,
    starts: &Starts,
    lags: &BTreeMap<PartitionId, i64>,
) -> Vec<TopicQueues> {
    let start = |id: PartitionId| {
        let leader_epoch = image.shown_partition(id).map(|it| it.leader_epoch).unwrap_or_default();
        starts.get(&id).map(|&offset| QueueStart { offset, leader_epoch, lag: lags.get(&id).copied() })
    };
    let Some(asked) = asked else {
        let all: Vec<_> = starts.keys().copied().collect();
        let listed = all.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
            let topic = image.topic(ids[0].topic).filter(|topic| acls.sees_topic(&topic.name))?;
            let partitions = ids.iter().map(|id| (id.index, Ok(start(*id)))).collect();
            Some(TopicQueues { name: topic.name.to_string(), id: topic.id, partitions })
        });
        return listed.collect();
    };
    let listed = asked.iter().map(|(name, indexes)| {
        let checked = acls.on_topic(Describe, name);
        let topic =
            image.topic_named(name).filter(|_| checked.is_ok()).map(|topic| topic.id).unwrap_or_default();
        let partitions = indexes
            .iter()
            .map(|&index| (index, checked.map(|()| start(PartitionId { topic, index }))))
            .collect();
        TopicQueues { name: name.to_string(), id: topic, partitions }
    });
    listed.collect()
}
