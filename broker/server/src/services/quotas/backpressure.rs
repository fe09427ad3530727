//! The topics whose producers are being slowed, because a group's backlog is too old: [`TopicThrottles`].

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_types::TopicId;
use tokio::time::Instant;

use super::Account;

/// A decision outlasts a failover, but producers are not held for a backlog that nobody can see.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct TopicThrottles {
    /// Spares every other write the lock.
    any: AtomicBool,
    topics: Mutex<BTreeMap<TopicId, TopicThrottle>>,
}

#[derive(Clone, Copy)]
struct TopicThrottle {
    bytes_per_second: f64,
    decided: Instant,
    account: Account,
}

pub enum Decision {
    Slow(f64),
    Release,
    Unknown,
}

impl TopicThrottles {
    pub fn is_idle(&self) -> bool {
        !self.any.load(Relaxed)
    }

    pub fn slows(&self, topic: TopicId) -> bool {
        !self.is_idle() && self.topics.lock().contains_key(&topic)
    }

    pub fn charge(&self, topic: TopicId, bytes: usize) -> Duration {
        let charge = |it: &mut TopicThrottle| it.account.charge(bytes, it.bytes_per_second, Instant::now());
        self.topics.lock().get_mut(&topic).map_or(Duration::ZERO, charge)
    }

    pub fn replace(&self, decisions: Vec<(TopicId, Decision)>) {
        let (mut topics, now) = (self.topics.lock(), Instant::now());
        let next = decisions.into_iter().filter_map(|(id, decision)| {
            let old = topics.get(&id).copied();
            let new = match decision {
                Decision::Slow(bytes_per_second) => TopicThrottle {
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
