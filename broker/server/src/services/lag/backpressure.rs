//! Slows a topic's producers while its group's backlog is too old.
//!
//! Each broker decides for the partitions that it leads, from a snapshot of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tailrace_settings::Backpressure;
use tailrace_types::BrokerId;
use tokio::time::sleep;

use super::LagService;
use super::snapshot::{LagScope, LagSnapshot};
use super::topic_lag::{PartitionLag, TopicLag};
use crate::services::quotas::Decision;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// It lets go below this part of the limit, so that it does not flutter.
const RECOVERED: f64 = 0.8;
/// Producers get this part of what the group reads, so that it gains.
const OF_READ_RATE: f64 = 0.5;

pub async fn apply_backpressure(lag: Arc<LagService>) {
    let throttles = &lag.quotas.backpressure;
    loop {
        sleep(CHECK_EVERY).await;
        let rules: Vec<_> =
            lag.broker.metadata().backpressures().map(|(id, rule)| (id, rule.clone())).collect();
        if rules.is_empty() {
            throttles.replace(Vec::new());
            continue;
        }
        let groups: BTreeSet<_> = rules.iter().map(|(_, rule)| rule.group.clone()).collect();
        let snapshot = lag.snapshot(LagScope::groups(Some(groups.into_iter().collect()))).await;
        let topic_lags: BTreeMap<_, _> =
            snapshot.topic_lags().map(|it| ((it.name, it.topic.id), it)).collect();
        let decisions = rules.iter().map(|(id, rule)| {
            let (topic_lag, was_slowed) = (topic_lags.get(&(rule.group.as_str(), *id)), throttles.slows(*id));
            let decision = decide(&snapshot, topic_lag, rule, lag.broker.id, was_slowed);
            let topic = snapshot.image.topic(*id).map(|topic| &*topic.name);
            match (&decision, was_slowed) {
                (Decision::Slow(_), false) => {
                    tracing::warn!(topic, group = rule.group, "slowing producers: the backlog is too old")
                }
                (Decision::Release, true) => {
                    tracing::info!(topic, group = rule.group, "no longer slowing producers")
                }
                _ => {}
            }
            (*id, decision)
        });
        throttles.replace(decisions.collect());
    }
}

fn decide(
    snapshot: &LagSnapshot,
    topic_lag: Option<&TopicLag>,
    rule: &Backpressure,
    me: BrokerId,
    was_slowed: bool,
) -> Decision {
    let is_read = |it: &&TopicLag| {
        it.group.reported.members > 0
            && it.group.reported.subscribed_topics.iter().any(|name| **name == *it.topic.name)
    };
    let Some(topic_lag) = topic_lag.filter(is_read) else {
        let is_known = snapshot.groups.contains_key(&rule.group) || snapshot.missing_shards == 0;
        return if is_known { Decision::Release } else { Decision::Unknown };
    };
    let limit_seconds = rule.max_age_ms as f64 / 1000.0 * if was_slowed { RECOVERED } else { 1.0 };
    // Nobody may ever read a partition that has no commit and no member, or ever commit in such a topic.
    let read =
        || topic_lag.with_backlog().filter(|it| it.commit.is_some() || (it.is_held && topic_lag.has_commits));
    if !read().filter_map(PartitionLag::lag_seconds).any(|age| age > limit_seconds) {
        return if read().all(|it| it.log.is_some()) { Decision::Release } else { Decision::Unknown };
    }
    let read_bytes = topic_lag.positions.iter().filter_map(|position| {
        let log = &position.log?.reported;
        Some(
            position.read_per_second() * log.bytes as f64
                / log.high_watermark.saturating_sub(log.log_start).max(1) as f64,
        )
    });
    let whole = (read_bytes.sum::<f64>() * OF_READ_RATE).max(rule.min_bytes_per_second as f64);
    Decision::Slow(whole * share(snapshot, topic_lag, me))
}

/// By partitions, or by traffic where that is more, so that skewed keys still get the floor.
fn share(snapshot: &LagSnapshot, topic_lag: &TopicLag, me: BrokerId) -> f64 {
    let (mut led, mut own_rate, mut rate) = (0, 0.0, 0.0);
    for (id, partition) in topic_lag.topic.partitions() {
        let written = snapshot.logs.get(&id).map_or(0.0, |log| f64::from(log.reported.records_per_second));
        rate += written;
        if partition.leader == Some(me) {
            (led, own_rate) = (led + 1, own_rate + written);
        }
    }
    // At least one, for a leadership that arrives before the next check.
    (f64::from(led.max(1)) / topic_lag.topic.partitions.len() as f64)
        .max(own_rate / rate.max(f64::MIN_POSITIVE))
}
