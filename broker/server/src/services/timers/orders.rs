//! A shard's end of the orders about delayed and half messages. Those that arrive together share a turn at the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_timers::{Objection, Order};
use tailrace_types::TopicId;
use tokio::sync::oneshot;

use super::TimerService;
use super::shard::Shard;

/// Of one turn, so that deliveries have theirs.
const MAX_CALLS: usize = 256;
const MAX_BYTES: usize = 4 << 20;

type Answers = Vec<Result<(), Objection>>;

/// `None` while no task serves it. Its calls are bounded where they have reached the cluster.
#[derive(Default)]
pub struct Line(Mutex<Option<Vec<Call>>>);

struct Call {
    topic: TopicId,
    orders: Vec<Order>,
    bytes: usize,
    answer: oneshot::Sender<Result<Answers, String>>,
}

pub fn content_bytes(orders: &[Order]) -> usize {
    let bytes = |order: &Order| match order {
        Order::Delay { content, .. } | Order::Hold { content, .. } => content.len(),
        _ => 0,
    };
    orders.iter().map(bytes).sum()
}

/// The answers are committed. After an error the orders may or may not count.
pub async fn obey(
    service: &Arc<TimerService>,
    topic: TopicId,
    orders: Vec<Order>,
) -> Result<Answers, String> {
    let (shard, bytes) = (service.shard_of(topic)?, content_bytes(&orders));
    shard.admit(bytes)?;
    let _memory = service.forwarding.take(bytes).await;
    let (answer, answered) = oneshot::channel();
    {
        let mut line = shard.line.0.lock();
        if line.is_none() {
            service.broker.env.spawn(serve(service.clone(), shard.clone()));
        }
        line.get_or_insert_default().push(Call { topic, orders, bytes, answer });
    }
    let answers = answered.await.map_err(|_| "the broker is shutting down")??;
    shard.committed().await.map(|()| answers)
}

/// It ends when the line is empty.
async fn serve(service: Arc<TimerService>, shard: Arc<Shard>) {
    while let Some(calls) = shard.line.next_turn() {
        let mut by_topic = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for Call { topic, orders, answer, .. } in calls.into_iter().filter(|call| !call.answer.is_closed()) {
            let (all, callers) = by_topic.entry(topic).or_default();
            callers.push((orders.len(), answer));
            all.extend(orders);
        }
        for (topic, (orders, callers)) in by_topic {
            let deliverer = shard.deliverer(&service, topic);
            let step = shard.with(move |engine, now| {
                let holds = |order: &Order| matches!(order, Order::Hold { .. });
                if orders.iter().any(holds) {
                    deliverer.wake_checks.notify_one();
                }
                if !orders.iter().all(holds) {
                    deliverer.wake.notify_one();
                }
                engine.obey(topic, &orders, now)
            });
            let mut answers = step.await.map(Vec::into_iter);
            for (count, answer) in callers {
                drop(
                    answer.send(
                        answers.as_mut().map(|all| all.take(count).collect()).map_err(|why| why.clone()),
                    ),
                );
            }
        }
    }
}

impl Line {
    fn next_turn(&self) -> Option<Vec<Call>> {
        let mut line = self.0.lock();
        line.take_if(|calls| calls.is_empty());
        let (calls, mut bytes) = (line.as_mut()?, 0);
        let is_last = |call: &Call| {
            bytes += call.bytes;
            bytes >= MAX_BYTES
        };
        let count = calls.iter().position(is_last).map_or(calls.len(), |last| last + 1);
        Some(calls.drain(..count.min(MAX_CALLS)).collect())
    }
}
