//! Slows a topic's producers while its group's backlog is too old: [`Pressures`].
//!
//! Each broker decides for the partitions that it leads, from a survey of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_settings::Backpressure;
use tailrace_types::{BrokerId, TopicId};
use tokio::time::{Instant, sleep};

use super::Account;
use crate::broker::Broker;
use crate::survey::{Gathered, Position, Reading, Scope, gather};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A decision outlasts a failover, but producers are not held for a backlog that nobody can see.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
/// It lets go below this part of the limit, so that it does not flutter.
const RECOVERED: f64 = 0.8;
/// Producers get this part of what the group reads, so that it gains.
const OF_READ_RATE: f64 = 0.5;

#[derive(Default)]
pub struct Pressures {
    /// Spares every other write the lock.
    any: AtomicBool,
    topics: Mutex<BTreeMap<TopicId, Pressure>>,
}

#[derive(Clone, Copy)]
struct Pressure {
    bytes_per_second: f64,
    decided: Instant,
    account: Account,
}

enum Decision {
    Slow(f64),
    Release,
    Unknown,
}

impl Pressures {
    pub fn is_idle(&self) -> bool {
        !self.any.load(Relaxed)
    }

    pub fn slows(&self, topic: TopicId) -> bool {
        !self.is_idle() && self.topics.lock().contains_key(&topic)
    }

    pub fn charge(&self, topic: TopicId, bytes: usize) -> Duration {
        let charge = |it: &mut Pressure| it.account.charge(bytes, it.bytes_per_second, Instant::now());
        self.topics.lock().get_mut(&topic).map_or(Duration::ZERO, charge)
    }

    fn replace(&self, decisions: Vec<(TopicId, Decision)>) {
        let (mut topics, now) = (self.topics.lock(), Instant::now());
        let next = decisions.into_iter().filter_map(|(id, decision)| {
            let old = topics.get(&id).copied();
            let new = match decision {
                Decision::Slow(bytes_per_second) => Pressure {
                    bytes_per_second,
                    decided: now,
                    account: old.map(|it| it.account).unwrap_or_default(),
                },
                Decision::Unknown => old.filter(|old| now - old.decided < TRUSTED_FOR)?,
                Decision::Release => return None,
            };
            Some((id, new))
        });
        *topics = next.collect();
        self.any.store(!topics.is_empty(), Relaxed);
    }
}

pub async fn follow_backlogs(broker: Arc<Broker>) {
    let pressures = &broker.throttles.backpressure;
    loop {
        sleep(CHECK_EVERY).await;
        let rules: Vec<_> = broker.view().backpressures().map(|(id, rule)| (id, rule.clone())).collect();
        if rules.is_empty() {
            pressures.replace(Vec::new());
            continue;
        }
        let groups: BTreeSet<_> = rules.iter().map(|(_, rule)| rule.group.clone()).collect();
        let gathered = gather(&broker, Scope::groups(Some(groups.into_iter().collect()))).await;
        let readings: BTreeMap<_, _> = gathered.readings().map(|it| ((it.name, it.topic.id), it)).collect();
        let decisions = rules.iter().map(|(id, rule)| {
            let (reading, was_slowed) = (readings.get(&(rule.group.as_str(), *id)), pressures.slows(*id));
            let decision = decide(&gathered, reading, rule, broker.id, was_slowed);
            let topic = gathered.image.topic(*id).map(|topic| &*topic.name);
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
        pressures.replace(decisions.collect());
    }
}

fn decide(
    gathered: &Gathered,
    reading: Option<&Reading>,
    rule: &Backpressure,
    me: BrokerId,
    was_slowed: bool,
) -> Decision {
    let is_read = |it: &&Reading| {
        it.group.told.members > 0
            && it.group.told.subscribed_topics.iter().any(|name| **name == *it.topic.name)
    };
    let Some(reading) = reading.filter(is_read) else {
        let is_known = gathered.groups.contains_key(&rule.group) || gathered.missing_shards == 0;
        return if is_known { Decision::Release } else { Decision::Unknown };
    };
    let limit_seconds = rule.max_age_ms as f64 / 1000.0 * if was_slowed { RECOVERED } else { 1.0 };
    // Nobody may ever read a partition that has no commit and no member, or ever commit in such a topic.
    let read =
        || reading.with_backlog().filter(|it| it.commit.is_some() || (it.is_held && reading.has_commits));
    if !read().filter_map(Position::lag_seconds).any(|age| age > limit_seconds) {
        return if read().all(|it| it.log.is_some()) { Decision::Release } else { Decision::Unknown };
    }
    let read_bytes = reading.positions.iter().filter_map(|position| {
        let log = &position.log?.told;
        Some(
            position.read_per_second() * log.bytes as f64
                / log.high_watermark.saturating_sub(log.log_start).max(1) as f64,
        )
    });
    let whole = (read_bytes.sum::<f64>() * OF_READ_RATE).max(rule.min_bytes_per_second as f64);
    Decision::Slow(whole * share(gathered, reading, me))
}

/// By partitions, or by traffic where that is more, so that skewed keys still get the floor.
fn share(gathered: &Gathered, reading: &Reading, me: BrokerId) -> f64 {
    let (mut led, mut own_rate, mut rate) = (0, 0.0, 0.0);
    for (id, partition) in reading.topic.partitions() {
        let written = gathered.logs.get(&id).map_or(0.0, |log| f64::from(log.told.records_per_second));
        rate += written;
        if partition.leader == Some(me) {
            (led, own_rate) = (led + 1, own_rate + written);
        }
    }
    // At least one, for a leadership that arrives before the next check.
    (f64::from(led.max(1)) / reading.topic.partitions.len() as f64)
        .max(own_rate / rate.max(f64::MIN_POSITIVE))
}
