//! What RocketMQ's clients ask for: of `producers` and of `consumers`. Refusals have RocketMQ's codes.

mod consumers;
mod producers;

use std::sync::Arc;

use tailrace_metadata::Topic;
use tailrace_metadata::access_keys::ROCKETMQ_FORMAT;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{self, Describe};
use tailrace_metadata::quotas::Flow;
use tailrace_rocketmq::{Code, Refusal};

use super::Ops;
use crate::services::auth::Principal;
use crate::services::quotas::Allowance;

pub use consumers::Receive;

#[derive(Clone, Copy)]
pub struct MessageClient<'a> {
    pub principal: &'a Principal,
    /// As the client names itself.
    pub id: &'a str,
}

impl Ops {
    /// What RocketMQ's name for a group's dead letters stands for, before the group's name.
    pub fn dead_letter_prefix(&self) -> String {
        self.broker.brief_metadata().settings.dead_letter_prefix()
    }

    /// The number of the topic's partitions.
    pub fn route(&self, client: MessageClient, topic: &str) -> Result<usize, Refusal> {
        let topic = self.topic_for(client, Describe, topic)?;
        Ok(self.broker.brief_metadata().image.backing(&topic).partitions.len())
    }

    fn permit(
        &self,
        client: MessageClient,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> Result<(), Refusal> {
        self.authorizer(client.principal)
            .need(operation, kind, [name])
            .or_else(|why| Code::Forbidden.because(why.message))?;
        let format =
            self.broker.brief_metadata().image.require_format(ROCKETMQ_FORMAT, "RocketMQ's protocol");
        format.or_else(|refusal| Code::Unsupported.because(refusal.message))
    }

    fn topic_for(
        &self,
        client: MessageClient,
        operation: Operation,
        name: &str,
    ) -> Result<Arc<Topic>, Refusal> {
        self.permit(client, operation, Kind::Topic, name)?;
        let topic = self.broker.brief_metadata().image.topic_named(name).cloned();
        topic.ok_or_else(|| Code::TopicNotFound.refusal(format!("topic {name} does not exist; create it")))
    }

    fn message_quota(&self, client: MessageClient, flow: Flow) -> Option<Allowance> {
        let image = &self.broker.brief_metadata().image;
        self.services.quotas.clients.find(image, client.principal.user(), client.id.as_bytes(), flow)
    }
}
