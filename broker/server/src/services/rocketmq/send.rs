//! Writing messages: plain ones to their partitions, and delayed and half ones to the topic's shard of timers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tailrace_log::batch::{Builder, RecordView};
use tailrace_metadata::Topic;
use tailrace_rocketmq::{Code, Refusal};
use tailrace_rpc::peer::message_order::Order as Ordered;
use tailrace_rpc::peer::{
    AppendAnswer, AppendCall, HeldMessage, MessageOrder, OrderAnswer, OrderCall, Refused,
};
use tailrace_timers::{Objection, Order, Outcome, REMEMBERED_MS};
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};
use tokio::time::{Instant, sleep, timeout_at};

use super::batcher::{self, Answers, Batcher, Item};
use super::forward::{self, leader_of, through_failover, topic_id};
use super::{RocketMqService, refusal, unavailable};
use crate::services::Origin;
use crate::services::quotas::Slowdown;
use crate::services::timers::orders;

/// What a call needs after it has been slowed.
const TIME_TO_WRITE: Duration = Duration::from_millis(500);

/// With the partition, if a key chooses one.
type Destination = (TopicId, Option<usize>);
pub(super) type Appends = Batcher<Destination, Bytes, Offset>;
/// By topic, and whether they bring a message: backpressure and a full disk refuse those, and must not hold up the rest.
pub(super) type Orders = Batcher<(TopicId, bool), Ordered, ()>;

impl RocketMqService {
    /// An offset for each content. Those of one key are written in order, and none after one that has failed.
    pub async fn append(
        self: &Arc<Self>,
        topic: &Topic,
        max_batch_bytes: usize,
        contents: Vec<Bytes>,
        deadline: Instant,
    ) -> Answers<Offset> {
        let partition_of = |content: &Bytes| {
            let key = RecordView::of_content(content).and_then(|record| record.key);
            key.and_then(|key| tailrace_timers::partition_of(key, topic.partitions.len()))
        };
        // One message must not get another's batch refused. A schedule topic checks records only as it writes them.
        let may_share = topic.kind().target().is_none() && max_batch_bytes >= 2 * batcher::MAX_BYTES;
        if let ([content], true) = (&contents[..], may_share) {
            // Each tries again for itself. A message whose sender has given up must not arrive after its later ones.
            let attempt = || self.append_shared((topic.id, partition_of(content)), content, deadline);
            return vec![through_failover(deadline, attempt).await];
        }
        let mut by_partition = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (place, content) in contents.into_iter().enumerate() {
            by_partition.entry(partition_of(&content)).or_default().extend([(place, content)]);
        }
        let write = |(partition, (places, contents)): (_, (Vec<usize>, Vec<Bytes>))| async move {
            let outcomes = self.append_in_order((topic.id, partition), max_batch_bytes, &contents, deadline);
            places.into_iter().zip(outcomes.await)
        };
        let all = join_all(by_partition.into_iter().map(write)).await;
        let mut all = Vec::from_iter(all.into_iter().flatten());
        all.sort_unstable_by_key(|(place, _)| *place);
        all.into_iter().map(|(_, outcome)| outcome).collect()
    }

    async fn append_shared(
        self: &Arc<Self>,
        key: Destination,
        content: &Bytes,
        deadline: Instant,
    ) -> Result<Offset, Refusal> {
        let sender = || {
            let this = self.clone();
            async move |to, contents: Vec<Bytes>, deadline| {
                let (batch, count) = this.batch_of(&contents, usize::MAX);
                let base = this.append_batch(to, batch, deadline).await;
                Vec::from_iter((0..count).map(|step| base.clone().map(|base| base + step)))
            }
        };
        let item = Item { key, value: content.clone(), bytes: content.len(), deadline };
        self.appends.submit(item, |task| self.broker.env.spawn(task), sender).await
    }

    async fn append_in_order(
        self: &Arc<Self>,
        to: Destination,
        max_batch_bytes: usize,
        contents: &[Bytes],
        deadline: Instant,
    ) -> Answers<Offset> {
        let mut outcomes = Vec::with_capacity(contents.len());
        while outcomes.len() < contents.len() {
            let (batch, count) = self.batch_of(&contents[outcomes.len()..], max_batch_bytes);
            let attempt = || self.append_batch(to, batch.clone(), deadline);
            match through_failover(deadline, attempt).await {
                Ok(base) => outcomes.extend((0..count).map(|step| Ok(base + step))),
                Err(refusal) => outcomes.resize(contents.len(), Err(refusal)),
            }
        }
        outcomes
    }

    /// Of as many as fit, and how many that are.
    fn batch_of(&self, contents: &[Bytes], max_bytes: usize) -> (Bytes, i64) {
        let (mut builder, mut bytes, mut count) = (Builder::default(), Builder::EMPTY_BYTES, 0);
        for content in contents {
            bytes += Builder::record_bytes(count, content.len());
            if count > 0 && bytes > max_bytes {
                break;
            }
            builder.push(content);
            count += 1;
        }
        (builder.finish(self.broker.env.now()).to_vec().into(), count as i64)
    }

    async fn append_batch(
        self: &Arc<Self>,
        (topic, partition): Destination,
        batch: Bytes,
        deadline: Instant,
    ) -> Result<Offset, Refusal> {
        let (leader, index) = {
            let image = &self.broker.brief_metadata().image;
            let index = partition.or_else(|| {
                let (all, first) = (&image.topic(topic)?.partitions, self.turn.fetch_add(1, Relaxed));
                let mut turns = (0..all.len()).map(|step| first.wrapping_add(step) % all.len());
                turns.find(|index| all[*index].leader.is_some() && all[*index].has_min_isr())
            });
            let index = index.unwrap_or(0) as i32;
            (leader_of(image, PartitionId { topic, index })?, index)
        };
        let call = AppendCall { topic_id: topic.to_bytes().to_vec().into(), partition: index, batch };
        Ok(Offset(self.forward(leader, call, deadline).await?.offset))
    }

    pub(super) async fn answer_append(
        &self,
        call: AppendCall,
        deadline: Instant,
    ) -> Result<AppendAnswer, Refusal> {
        let id = PartitionId { topic: topic_id(&call.topic_id)?, index: call.partition };
        self.bear_backpressure(id.topic, call.batch.len(), deadline).await?;
        let producer = self.producer.get().and_then(Weak::upgrade);
        let producer = producer.ok_or_else(|| unavailable("the broker is shutting down"))?;
        let written = producer.write(
            Origin::Relayed,
            id,
            call.batch,
            deadline.saturating_duration_since(Instant::now()),
        );
        Ok(AppendAnswer { offset: written.await.map_err(refusal)?.0 })
    }

    async fn bear_backpressure(
        &self,
        topic: TopicId,
        bytes: usize,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let throttles = &self.quotas.backpressure;
        match throttles.is_idle() || bytes == 0 {
            true => Ok(()),
            false => {
                self.pace(Slowdown::Backpressure, |bytes| throttles.charge(topic, bytes), bytes, deadline)
                    .await
            }
        }
    }

    /// The protocol cannot tell a client to wait. So a call waits for what earlier ones have used, and is refused,
    /// with nothing done, if its time would not last.
    pub async fn pace(
        &self,
        cause: Slowdown,
        charge: impl Fn(usize) -> Duration,
        bytes: usize,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let owed = charge(0);
        if !owed.is_zero() && Instant::now() + owed + TIME_TO_WRITE > deadline {
            let why = match cause {
                Slowdown::Backpressure => {
                    "the topic's producers are slowed, since a group's backlog is too old"
                }
                Slowdown::ProduceQuota | Slowdown::FetchQuota => "the client has used up its quota",
            };
            return Code::TooManyRequests.because(format!("{why}; try again in {:.1} s", owed.as_secs_f64()));
        }
        charge(bytes);
        self.quotas.slowed(cause, owed);
        if !owed.is_zero() {
            sleep(owed).await;
        }
        Ok(())
    }

    /// One answer for each. Every order is safe to repeat.
    pub async fn order(
        self: &Arc<Self>,
        topic: TopicId,
        orders: Vec<Ordered>,
        deadline: Instant,
    ) -> Answers<()> {
        let [value] = match <[Ordered; 1]>::try_from(orders) {
            Ok(one) => one,
            // Boxed, so that the usual call carries no room for it.
            Err(orders) => return Box::pin(self.order_at_leader(topic, orders, deadline)).await,
        };
        let held = match &value {
            Ordered::Delay(held) | Ordered::Hold(held) => Some(held.content.len()),
            _ => None,
        };
        let sender = || {
            let this = self.clone();
            async move |(topic, _), all, deadline| this.order_at_leader(topic, all, deadline).await
        };
        let item = Item { key: (topic, held.is_some()), value, bytes: held.unwrap_or(0), deadline };
        vec![self.orders.submit(item, |task| self.broker.env.spawn(task), sender).await]
    }

    async fn order_at_leader(
        self: &Arc<Self>,
        topic: TopicId,
        orders: Vec<Ordered>,
        deadline: Instant,
    ) -> Answers<()> {
        let orders: Vec<_> = orders.into_iter().map(|order| MessageOrder { order: Some(order) }).collect();
        let attempt = || async {
            let shard = self.timers.shard_for(topic, deadline).await.map_err(unavailable)?;
            let leader = leader_of(&self.broker.brief_metadata().image, shard)?;
            let call = OrderCall { topic_id: topic.to_bytes().to_vec().into(), orders: orders.clone() };
            let outcomes = self.forward(leader, call, deadline).await?.outcomes;
            Some(outcomes)
                .filter(|all| all.len() == orders.len())
                .ok_or_else(|| unavailable("an answer is missing"))
        };
        match through_failover(deadline, attempt).await {
            Ok(all) => all
                .into_iter()
                .map(|it| if it.code == 0 { Ok(()) } else { Err(forward::decode(it)) })
                .collect(),
            Err(refusal) => vec![Err(refusal); orders.len()],
        }
    }

    pub(super) async fn answer_order(
        &self,
        call: OrderCall,
        deadline: Instant,
    ) -> Result<OrderAnswer, Refusal> {
        let (topic, env) = (topic_id(&call.topic_id)?, &self.broker.env);
        let delay_ms = {
            let metadata = self.broker.brief_metadata();
            let known = metadata.image.topic(topic).zip(metadata.settings_of(topic));
            let (topic, settings) =
                known.ok_or_else(|| unavailable(format!("broker {} knows no such topic", self.broker.id)))?;
            topic.kind().target().map_or(0, |_| settings.schedule_delay_ms)
        };
        let (now, first_check_ms) = (env.now(), env.settings().rocketmq.first_check_after.as_millis() as i64);
        let due = |held: &HeldMessage| Timestamp(held.due_ms.unwrap_or(now.0.saturating_add(delay_ms)));
        let order = |order: MessageOrder| {
            Some(match order.order? {
                Ordered::Delay(held) => Order::Delay { due: due(&held), content: held.content },
                Ordered::Hold(held) => Order::Hold {
                    due: due(&held),
                    first_check: Timestamp(
                        now.0 + held.first_check_after_ms.map_or(first_check_ms, i64::from),
                    ),
                    content: held.content,
                },
                Ordered::Commit(id) => Order::Decide { id, commit: true },
                Ordered::RollBack(id) => Order::Decide { id, commit: false },
                Ordered::Recall(id) => Order::Recall { id },
            })
        };
        let all = call.orders.into_iter().map(order).collect::<Option<Vec<_>>>();
        let all = all.ok_or_else(|| unavailable("this broker does not know the order; it may be older"))?;
        self.bear_backpressure(topic, orders::content_bytes(&all), deadline).await?;
        let answers = timeout_at(deadline, orders::obey(&self.timers, topic, all.clone())).await;
        let answers = answers.unwrap_or(Err("the topic's timers are slow".into())).map_err(unavailable)?;
        let outcome = |(order, answer): (&Order, Result<(), Objection>)| {
            answer
                .map_or_else(|objection| forward::encode(explain(order, objection)), |()| Refused::default())
        };
        Ok(OrderAnswer { outcomes: all.iter().zip(answers).map(outcome).collect() })
    }
}

fn explain(order: &Order, objection: Objection) -> Refusal {
    let minutes = REMEMBERED_MS / 60_000;
    match (order, objection) {
        (Order::Decide { .. }, Objection::Already(Outcome::Committed)) => {
            Code::PreconditionFailed.refusal("the message has been committed, and cannot be rolled back")
        }
        (Order::Decide { .. }, Objection::Already(Outcome::RolledBack)) => {
            Code::PreconditionFailed.refusal("the message has been rolled back, and cannot be committed")
        }
        (Order::Decide { .. }, _) => Code::InvalidTransactionId.refusal(format!(
            "the topic has no half message with this id; a decision is remembered for {minutes} minutes"
        )),
        (Order::Recall { .. }, Objection::TooLate) => Code::PreconditionFailed
            .refusal("it is too late: the message has been delivered, or is on its way"),
        (Order::Recall { .. }, _) => Code::MessageNotFound.refusal(format!(
            "the topic has no delayed message with this handle, or it was due over {minutes} minutes ago"
        )),
        (_, Objection::Already(Outcome::Committed)) => {
            Code::IllegalMessageId.refusal("a half message with this id has been committed")
        }
        (_, Objection::Already(Outcome::RolledBack)) => {
            Code::IllegalMessageId.refusal("a half message with this id has been rolled back")
        }
        (_, Objection::Already(Outcome::Recalled)) => {
            Code::IllegalMessageId.refusal("a delayed message with this id has been recalled")
        }
        _ => Code::IllegalMessageId.refusal("another delayed or half message of the topic has this id"),
    }
}
