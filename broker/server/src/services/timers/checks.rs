//! Checking back: one task for each topic has its producers asked about the half messages that stay undecided.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tailrace_host::BoxFuture;
use tailrace_timers::{HalfMessage, Order};
use tailrace_types::{Timestamp, TopicId};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::TimerService;
use super::shard::Shard;

/// The longest sleep, since a newer message may be checked sooner, a producer may come, or the clock be set.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// From one round to the next, which keeps many old messages from flooding a producer.
const SPACING: Duration = Duration::from_millis(20);

pub trait Producers: Send + Sync {
    /// Returns whether any producer of the topic, on any broker, was asked.
    fn check_back(self: Arc<Self>, topic: String, messages: &[HalfMessage]) -> BoxFuture<'static, bool>;
}

pub(super) async fn run(service: &TimerService, shard: &Arc<Shard>, id: TopicId, wake: &Notify) -> ! {
    loop {
        wake.notified().await;
        while let Some(pause) = round(service, shard, id).await.unwrap_or(Some(LOOK_EVERY)) {
            sleep(pause.clamp(SPACING, LOOK_EVERY)).await;
        }
        sleep(LOOK_EVERY / 2).await;
    }
}

/// Returns the time until the next check, if any is planned.
async fn round(service: &TimerService, shard: &Arc<Shard>, id: TopicId) -> Result<Option<Duration>, String> {
    let (broker, settings) = (&service.broker, &service.broker.env.settings().rocketmq);
    let topic = broker.brief_metadata().image.topic(id).ok_or("the topic is gone")?.name.to_string();
    let (max_checks, interval_ms) = (settings.max_checks, settings.check_interval.as_millis() as i64);
    let checks = shard.with(move |engine, now| engine.due_checks(id, max_checks, now)).await?;
    if let Some(first) = checks.parked.first() {
        let (count, first) = (checks.parked.len(), String::from_utf8_lossy(first));
        tracing::warn!(
            topic,
            count,
            ?first,
            "parked half messages that no producer has decided; see `tailrace timers`"
        );
    }
    if !checks.messages.is_empty() {
        // A producer must not be asked about a message that a failover could take back.
        shard.committed().await?;
        let producers =
            service.producers.get().and_then(Weak::upgrade).ok_or("the broker is shutting down")?;
        // A check that reaches nobody does not count.
        if !producers.check_back(topic, &checks.messages).await {
            return Ok(Some(LOOK_EVERY));
        }
        let checked = shard.with(move |engine, now| {
            let order = |it: HalfMessage| Order::Checked { id: it.id, next: Timestamp(now.0 + interval_ms) };
            engine.obey(id, &Vec::from_iter(checks.messages.into_iter().map(order)), now)
        });
        return checked.await.map(|_| Some(SPACING));
    }
    Ok(checks.next.map(|at| Duration::from_millis(at.0.saturating_sub(broker.env.now().0).max(0) as u64)))
}
