//! Consumer groups of both protocols: finding their coordinators, their members, and listing and deleting them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable};
use tailrace_coordinator::{
    Assigned, Caller, ConsumerGroup, ConsumerHeartbeat, ConsumerHeartbeatReply, Description, Group,
    GroupError, Join, Joined, Reply, SyncGroup, Topics,
};
use tailrace_metadata::acls::Operation::{Delete, Describe, Read};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::{Image, Scope};
use tailrace_partition::{ApiError, refuse};
use tailrace_types::{BrokerId, TopicId};
use tokio::time::Instant;

use super::Ops;
use super::authorizer::Authorizer;
use crate::ops::authorizer::Checked;
use crate::services::Services;
use crate::services::auth::Principal;
use crate::services::coordinator::{Answer, join_listings, leader_in};

#[derive(Clone, Copy)]
pub enum CoordinatorKind {
    Group,
    Transaction,
}

pub struct JoinError {
    pub error: ResponseError,
    /// The id to join again with (KIP-394).
    pub member_id: Option<String>,
}

impl From<ResponseError> for JoinError {
    fn from(error: ResponseError) -> JoinError {
        JoinError { error, member_id: None }
    }
}

impl Ops {
    /// The first request creates the topic that holds its kind of key. `None` is a kind that has no coordinators.
    pub async fn find_coordinators(
        &self,
        principal: &Principal,
        kind: Option<CoordinatorKind>,
        keys: &[&str],
    ) -> (Arc<Image>, Vec<Result<Option<BrokerId>, ApiError>>) {
        let (acls, Services { groups, transactions, .. }) = (self.authorizer(principal), &self.services);
        let topic = match kind {
            None => refuse(ResponseError::InvalidRequest, "only groups and transactions have coordinators"),
            _ if self.broker.replicas.context.is_isolated() => {
                refuse(CoordinatorNotAvailable, "this broker is cut off from the cluster")
            }
            Some(CoordinatorKind::Group) => groups.topic(groups.deadline()).await,
            Some(CoordinatorKind::Transaction) => transactions.topic(transactions.deadline()).await,
        };
        let find = |key: &&str| {
            let checked = match kind {
                Some(CoordinatorKind::Group) => acls.on_group(Describe, key),
                Some(CoordinatorKind::Transaction) => acls.on_transaction(Describe, key),
                None => Ok(()),
            };
            checked.or_else(|error| refuse(error, "no ACL allows Describe on it"))?;
            Ok(leader_in(&*topic.clone()?, key))
        };
        (self.broker.env.image(), keys.iter().map(find).collect())
    }

    /// The wait that it returns keeps nothing of the request, for it may be long.
    pub async fn join_group(
        &self,
        principal: &Principal,
        join: Join<'_>,
    ) -> Result<impl Future<Output = Result<Joined, JoinError>> + use<>, ResponseError> {
        self.authorizer(principal).on_group(Read, join.group)?;
        let (coordinator, group) = (self.services.groups.clone(), join.group.to_owned());
        let shard = coordinator.loaded(&group, coordinator.deadline()).await?;
        let join = Join { nonce: self.broker.env.host.system.random(), ..join };
        let reply = shard.ask(|groups, ticket, context, effects| {
            groups.join(ticket, &join, context, context.now, effects)
        });
        Ok(async move {
            match reply.await? {
                Ok(Reply::Joined(joined)) => Ok(joined),
                Ok(Reply::Assigned(_)) => unreachable!("a join was answered as a sync"),
                Err(GroupError::MemberIdRequired(id)) => {
                    Err(JoinError { error: ResponseError::MemberIdRequired, member_id: Some(id.to_string()) })
                }
                Err(error) => Err(coordinator.refusal(&group, &error).into()),
            }
        })
    }

    /// Like [`Self::join_group`].
    pub async fn sync_group(
        &self,
        principal: &Principal,
        sync: SyncGroup<'_>,
    ) -> Result<impl Future<Output = Result<Assigned, ResponseError>> + use<>, ResponseError> {
        self.authorizer(principal).on_group(Read, sync.group)?;
        let (coordinator, group) = (self.services.groups.clone(), sync.group.to_owned());
        let shard = coordinator.loaded(&group, coordinator.deadline()).await?;
        let reply = shard.ask(|groups, ticket, context, effects| {
            groups.sync(ticket, &sync, context, context.now, effects)
        });
        Ok(async move {
            match reply.await?.map_err(|error| coordinator.refusal(&group, &error))? {
                Reply::Assigned(assigned) => Ok(assigned),
                Reply::Joined(_) => unreachable!("a sync was answered as a join"),
            }
        })
    }

    pub async fn heartbeat(&self, principal: &Principal, group: &str, member: Caller<'_>) -> Checked {
        self.authorizer(principal).on_group(Read, group)?;
        let coordinator = &self.services.groups;
        match coordinator
            .read(group, coordinator.deadline(), |groups, context| {
                groups.heartbeat(group, member, context.now)
            })
            .await
        {
            // As in Kafka: sessions start anew after a load, so the member need do nothing.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            heard => heard?.map_err(|error| coordinator.refusal(group, &error)),
        }
    }

    pub async fn leave_group(
        &self,
        principal: &Principal,
        group: &str,
        leavers: &[Caller<'_>],
    ) -> Result<Vec<Checked>, ResponseError> {
        self.authorizer(principal).on_group(Read, group)?;
        let (coordinator, deadline) = (&self.services.groups, self.services.groups.deadline());
        let shard = coordinator.loaded(group, deadline).await?;
        let left =
            shard.change(|groups, context, effects| groups.leave(group, leavers, context.now, effects));
        let refusal = |error| coordinator.refusal(group, &error);
        Ok(left
            .committed(deadline)
            .await?
            .map_err(refusal)?
            .into_iter()
            .map(|it| it.map_err(refusal))
            .collect())
    }

    /// Under the new protocol (KIP-848). It fills in what the broker decides, and also returns when the next is due.
    pub async fn consumer_heartbeat(
        &self,
        principal: &Principal,
        heartbeat: ConsumerHeartbeat<'_>,
        needs_member_id: bool,
    ) -> Result<(ConsumerHeartbeatReply, Duration), ApiError> {
        let (acls, metadata) = (self.authorizer(principal), self.broker.metadata());
        acls.on_group(Read, heartbeat.group)?;
        heartbeat.topics.iter().flatten().try_for_each(|name| acls.on_topic(Describe, name))?;
        if needs_member_id && heartbeat.member_id.is_empty() {
            return refuse(ResponseError::InvalidRequest, "the member id is empty");
        }
        let config = metadata.settings.group(metadata.image.configs(&Scope::Group(heartbeat.group.into())));
        let heartbeat = ConsumerHeartbeat {
            user: principal.is_checked().then(|| principal.user()),
            session_timeout: config.session_timeout,
            nonce: if heartbeat.member_id.is_empty() { self.broker.env.host.system.random() } else { 0 },
            ..heartbeat
        };
        let (coordinator, deadline) = (&self.services.groups, self.services.groups.deadline());
        let refused = |error| coordinator.refused(heartbeat.group, &error);
        heartbeat.check_fields().map_err(refused)?;
        let shard = coordinator.loaded(heartbeat.group, deadline).await?;
        let step = shard.change(|groups, context, effects| {
            groups.consumer_heartbeat(&heartbeat, context, context.now, effects)
        });
        if step.is_refused() {
            _ = shard.read(|groups, context| {
                groups.excuse_consumer(heartbeat.group, heartbeat.member_id, context.now)
            });
        }
        Ok((step.committed(deadline).await?.map_err(refused)?, config.heartbeat_interval))
    }

    /// What `show` makes of each group that this broker coordinates, and the principal may see.
    pub async fn list_groups<T>(
        &self,
        principal: &Principal,
        show: impl Fn(&Group) -> Option<T>,
    ) -> Result<Vec<T>, ResponseError> {
        let (acls, coordinator) = (self.authorizer(principal), &self.services.groups);
        let sees_all = acls.may(Describe, Kind::Cluster, CLUSTER);
        let shards = coordinator.read_all(coordinator.deadline(), |groups, _| {
            groups
                .groups()
                .filter(|group| sees_all || acls.may(Describe, Kind::Group, group.id()))
                .filter_map(&show)
                .collect()
        });
        join_listings(shards.await)
    }

    /// `None` if there is no such group under the classic protocol.
    pub async fn describe_group(
        &self,
        principal: &Principal,
        id: &str,
        deadline: Instant,
    ) -> Result<Option<Description>, ResponseError> {
        self.authorizer(principal).on_group(Describe, id)?;
        self.services
            .groups
            .read(id, deadline, |groups, _| {
                groups.group(id).filter(|group| group.is_classic()).map(Group::describe)
            })
            .await
    }

    /// `None` if there is no such group under the new protocol. It needs Describe on every topic that is assigned.
    pub async fn describe_consumer_group<T>(
        &self,
        principal: &Principal,
        id: &str,
        deadline: Instant,
        show: impl FnOnce(&ConsumerGroup, &dyn Topics) -> T,
    ) -> Result<Option<T>, ResponseError> {
        let acls = self.authorizer(principal);
        acls.on_group(Describe, id)?;
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        let read = self.services.groups.read(id, deadline, |groups, context| {
            let Some(group) = groups.group(id).and_then(Group::consumers) else { return Ok(None) };
            let assigned =
                group.members().values().flat_map(|member| member.assigned.keys().chain(&member.target));
            check_assigned(acls, assigned.map(|id| id.topic), context).map(|()| Some(show(group, context)))
        });
        read.await?
    }

    /// Only groups without members can go.
    pub async fn delete_groups(&self, principal: &Principal, ids: &[&str]) -> Vec<Result<(), ApiError>> {
        let (coordinator, deadline) = (&self.services.groups, self.services.groups.deadline());
        let mut steps = Vec::new();
        for id in ids {
            let shard = async {
                self.authorizer(principal).on_group(Delete, id)?;
                coordinator.loaded(id, deadline).await
            };
            steps.push(shard.await.map_or_else(Answer::refused, |shard| {
                shard.append(|groups, _, effects| {
                    groups.delete_group(id, effects).map_err(|error| coordinator.refused(id, &error))
                })
            }));
        }
        let mut answers = Vec::with_capacity(steps.len());
        for step in steps {
            answers.push(step.committed(deadline).await.map_err(ApiError::from).flatten());
        }
        answers
    }

    /// When a request that arrives now stops waiting for a coordinator, however many groups it names.
    pub fn coordinator_deadline(&self) -> Instant {
        self.services.groups.deadline()
    }
}

pub(super) fn check_assigned(
    acls: Authorizer,
    assigned: impl Iterator<Item = TopicId>,
    topics: &impl Topics,
) -> Checked {
    BTreeSet::from_iter(assigned)
        .into_iter()
        .filter_map(|id| topics.name(id))
        .try_for_each(|name| acls.on_topic(Describe, name))
}
