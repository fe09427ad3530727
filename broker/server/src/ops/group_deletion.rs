//! Carries the deletion of a group, or of its offsets in a topic, to its coordinator.

use std::time::Duration;

use kafka_protocol::ResponseError::{GroupSubscribedToTopic, NonEmptyGroup};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Delete, Read};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::DeleteGroup;

use super::Ops;
use super::changes::topic_named;
use crate::services::auth::Principal;
use crate::services::groups::coordinator_of;

const PATIENCE: Duration = Duration::from_secs(20);

impl Ops {
    /// One that was `forwarded` goes no further.
    pub async fn delete_group_anywhere(
        &self,
        principal: &Principal,
        asked: DeleteGroup,
        forwarded: bool,
    ) -> Result<(), String> {
        let acls = self.authorizer(principal);
        acls.need(Delete, Kind::Group, [&asked.group])?;
        acls.need(Read, Kind::Topic, &asked.topic)?;
        let coordinator = match forwarded {
            true => self.broker.id,
            false => coordinator_of(&self.broker.env.image(), &asked.group)
                .ok_or("the group does not exist, or has no coordinator now")?,
        };
        let here = async |asked| self.delete_here(principal, &asked).await.map_err(|why| why.to_string());
        self.broker.ask(coordinator, PATIENCE, asked, here).await
    }

    async fn delete_here(&self, principal: &Principal, asked: &DeleteGroup) -> Result<(), ApiError> {
        let DeleteGroup { group, topic } = asked;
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
