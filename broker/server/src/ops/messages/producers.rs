//! Sending messages, and deciding or recalling those that are held.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_metadata::Topic;
use tailrace_metadata::acls::Kind::Topic as OfTopic;
use tailrace_metadata::acls::Operation::Write;
use tailrace_metadata::quotas::Flow;
use tailrace_rocketmq::{Code, Kind, MAX_BATCH_MESSAGES, Outgoing, Refusal};
use tailrace_rpc::admin::Decide;
use tailrace_rpc::peer::HeldMessage;
use tailrace_rpc::peer::message_order::Order;
use tailrace_timers::TargetRules;
use tailrace_types::Offset;
use tokio::time::Instant;

use super::MessageClient;
use crate::ops::Ops;
use crate::services::auth::Principal;
use crate::services::quotas::Slowdown;
use crate::services::rocketmq::Registration;

/// For a person's decision.
const PATIENCE: Duration = Duration::from_secs(10);

impl Ops {
    /// An answer for each, with an offset unless the message is held. If one is at fault, none is written.
    pub async fn send_messages(
        &self,
        client: MessageClient<'_>,
        topic: &str,
        messages: &[Outgoing],
        deadline: Instant,
    ) -> Result<Vec<Result<Option<Offset>, Refusal>>, Refusal> {
        let (topic, service) = (self.writable_topic(client, topic)?, &self.services.rocketmq);
        let max_batch_bytes = self.check_messages(&topic, messages)?;
        if let Some(quota) = self.message_quota(client, Flow::Produce) {
            let (quotas, bytes) =
                (&self.services.quotas.clients, messages.iter().map(|it| it.content.len()).sum());
            service
                .pace(Slowdown::ProduceQuota, |bytes| quotas.charge(&quota, bytes), bytes, deadline)
                .await?;
        }
        let (mut plain, mut orders) = (Vec::new(), Vec::new());
        for message in messages {
            match order_for(message) {
                Some(order) => orders.push(order),
                None => plain.push(message.content.clone()),
            }
        }
        if orders.iter().any(|order| matches!(order, Order::Hold(_))) {
            service.note_checker(client.principal.user(), client.id, &topic.name);
        }
        let mut appended = service.append(&topic, max_batch_bytes, plain, deadline).await.into_iter();
        let mut held = match orders.is_empty() {
            true => Vec::new().into_iter(),
            false => service.order(topic.id, orders, deadline).await.into_iter(),
        };
        let answer = |message: &Outgoing| match message.kind {
            Kind::Plain => appended.next().map(|outcome| outcome.map(Some)),
            _ => held.next().map(|outcome| outcome.map(|()| None)),
        };
        Ok(messages.iter().filter_map(answer).collect())
    }

    /// Returns the size of the largest batch that the topic takes.
    fn check_messages(&self, topic: &Topic, messages: &[Outgoing]) -> Result<usize, Refusal> {
        let metadata = self.broker.brief_metadata();
        let own = metadata
            .settings_of(topic.id)
            .ok_or_else(|| Code::TopicNotFound.refusal("the topic has been deleted"))?;
        let rules = match topic
            .kind()
            .target()
            .map(|name| metadata.settings_of(metadata.image.topic_named(name)?.id))
        {
            None => TargetRules::of(own),
            Some(Some(target)) => TargetRules::of(target),
            Some(None) => TargetRules::of(&metadata.settings.topic(&BTreeMap::new())),
        };
        for message in messages {
            let is_scheduled = topic.kind().target().is_some();
            // A plain one is a record like any other there, and may be a cancel.
            if is_scheduled && message.kind == Kind::Plain {
                continue;
            }
            tailrace_timers::check_message(&message.content, rules, is_scheduled).map_err(|refusal| {
                let name = topic.kind().target().unwrap_or(&topic.name);
                match refusal {
                    tailrace_timers::Refusal::TooLarge { bytes, limit } => Code::MessageBodyTooLarge.refusal(format!(
                        "the message takes {bytes} bytes, and {name} takes at most {limit}; raise its max.message.bytes"
                    )),
                    tailrace_timers::Refusal::MissingKey => Code::IllegalMessageKey
                        .refusal(format!("{name} is compacted, so a message needs a key or a message group")),
                    other => Code::IllegalMessagePropertyKey.refusal(other.to_string()),
                }
            })?;
        }
        Ok(own.max_message_bytes)
    }

    pub async fn decide_half_message(
        &self,
        client: MessageClient<'_>,
        topic: &str,
        id: &str,
        commit: bool,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let topic = self.writable_topic(client, topic)?;
        self.services.rocketmq.note_checker(client.principal.user(), client.id, &topic.name);
        self.order_one(&topic, decision(id, commit), deadline).await
    }

    pub async fn recall_message(
        &self,
        client: MessageClient<'_>,
        topic: &str,
        id: &str,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let topic = self.writable_topic(client, topic)?;
        self.order_one(&topic, Order::Recall(Bytes::copy_from_slice(id.as_bytes())), deadline).await
    }

    async fn order_one(&self, topic: &Topic, order: Order, deadline: Instant) -> Result<(), Refusal> {
        self.services.rocketmq.order(topic.id, vec![order], deadline).await.into_iter().collect()
    }

    /// A person's decision, in place of the producer's. An answer for each id.
    pub async fn decide_half_messages(
        &self,
        principal: &Principal,
        Decide { topic, ids, commit }: Decide,
    ) -> Result<Vec<Result<(), String>>, Refusal> {
        let topic = self.writable_topic(MessageClient { principal, id: "" }, &topic)?;
        if ids.len() > MAX_BATCH_MESSAGES {
            return Code::BadRequest
                .because(format!("a request decides at most {MAX_BATCH_MESSAGES} messages"));
        }
        let orders = ids.iter().map(|id| decision(id, commit)).collect();
        let answers = self.services.rocketmq.order(topic.id, orders, Instant::now() + PATIENCE).await;
        Ok(answers.into_iter().map(|answer| answer.map_err(|refusal| refusal.message)).collect())
    }

    /// A person's cancel of a delayed message.
    pub async fn recall_for(&self, principal: &Principal, topic: &str, id: &str) -> Result<(), Refusal> {
        self.recall_message(MessageClient { principal, id: "" }, topic, id, Instant::now() + PATIENCE).await
    }

    pub fn register_producer(&self, client: MessageClient) -> Registration {
        self.services.rocketmq.register_producer(client.principal.user(), client.id)
    }

    /// Has the producer asked about the half messages of those topics that it may write to.
    pub fn take_checks(
        &self,
        client: MessageClient,
        registration: &Registration,
        mut topics: BTreeSet<String>,
    ) {
        topics.retain(|topic| self.may_be_checked(client, topic));
        registration.add_topics(&topics);
    }

    /// A check shows the whole message.
    pub fn may_be_checked(&self, client: MessageClient, topic: &str) -> bool {
        self.authorizer(client.principal).may(Write, OfTopic, topic)
    }

    fn writable_topic(&self, client: MessageClient, name: &str) -> Result<Arc<Topic>, Refusal> {
        let topic = self.topic_for(client, Write, name)?;
        topic.kind().check_writable().or_else(|why| Code::IllegalTopic.because(why))?;
        Ok(topic)
    }
}

fn order_for(Outgoing { kind, content, .. }: &Outgoing) -> Option<Order> {
    let held =
        |due_ms, first_check_after_ms| HeldMessage { content: content.clone(), due_ms, first_check_after_ms };
    match *kind {
        Kind::Plain => None,
        Kind::Delayed(due) => Some(Order::Delay(held(Some(due.0), None))),
        Kind::Half { due, first_check_after } => {
            Some(Order::Hold(held(due.map(|due| due.0), first_check_after.map(|it| it.as_millis() as u32))))
        }
    }
}

fn decision(id: &str, commit: bool) -> Order {
    let id = Bytes::copy_from_slice(id.as_bytes());
    if commit { Order::Commit(id) } else { Order::RollBack(id) }
}
