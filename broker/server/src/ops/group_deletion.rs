//! Carries the deletion of a group, or of its offsets in a topic, to its coordinator.

use std::time::Duration;

use kafka_protocol::ResponseError::{
    CoordinatorNotAvailable, GroupIdNotFound, GroupSubscribedToTopic, NonEmptyGroup,
};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Delete, Read};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::DeleteGroup;

use super::Ops;
use super::changes::topic_named;
use crate::services::auth::Principal;
use crate::services::groups::coordinator_of;
use crate::services::relay::{Relayed, relay};

const PATIENCE: Duration = Duration::from_secs(20);

impl Relayed for DeleteGroup {
    const NAME: &str = "delete-group";
    type Answer = ();
}

impl Ops {
    /// Like [`Ops::delete_groups`], through any broker.
    pub async fn delete_group(&self, principal: &Principal, asked: DeleteGroup) -> Result<(), ApiError> {
        let (acls, name) = (self.authorizer(principal), asked.group.clone());
        acls.need(Delete, Kind::Group, [&name])?;
        acls.need(Read, Kind::Topic, &asked.topic)?;
        self.services.groups.topic(self.coordinator_deadline()).await?;
        let Some(coordinator) = coordinator_of(&self.broker.env.image(), &name) else {
            return refuse(CoordinatorNotAvailable, "the group has no coordinator now; try again");
        };
        let deleted =
            relay(&self.broker, coordinator, asked, PATIENCE, |asked| self.delete_group_here(asked));
        deleted.await.or_else(|refused| match refused.error {
            GroupIdNotFound => refuse(GroupIdNotFound, format!("group {name:?} does not exist")),
            NonEmptyGroup => {
                refuse(NonEmptyGroup, format!("group {name:?} has members; stop its consumers first"))
            }
            _ => Err(refused),
        })
    }

    pub(super) async fn delete_group_here(&self, asked: DeleteGroup) -> Result<(), ApiError> {
        let principal = &Principal::unchecked();
        let DeleteGroup { group, topic } = &asked;
        let Some(topic) = topic else {
            return self.delete_groups(principal, &[group]).await.into_iter().collect();
        };
        let (image, groups) = (self.broker.env.image(), &self.services.groups);
        let count = image.backing(topic_named(&image, topic)?).partitions.len() as i32;
        let is_queue = groups
            .read(group, groups.deadline(), |all, _| all.group(group).is_some_and(|it| it.share().is_some()));
        if is_queue.await? {
            return self
                .delete_queues(principal, group, &[topic])
                .await?
                .into_iter()
                .try_for_each(|(_, it)| it);
        }
        let partitions = Vec::from_iter((0..count).map(|index| (topic.as_str(), index)));
        match self
            .delete_offsets(principal, group, &partitions)
            .await
            .and_then(|all| all.into_iter().collect())
        {
            Err(error @ (GroupSubscribedToTopic | NonEmptyGroup)) => {
                refuse(error, "a member of the group still reads the topic; stop it first")
            }
            outcome => Ok(outcome?),
        }
    }
}
