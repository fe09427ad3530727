//! Slowing clients down: by their quotas, and by a topic's backpressure.
//!
//! As in Kafka, the request that goes over a rate is served. Its reply says how long the client
//! must wait, and its connection starts nothing else meanwhile.

mod backpressure;
mod clients;

use std::time::Duration;

use prometheus::{CounterVec, Opts, Registry};
use tailrace_partition::registered;
use tokio::time::Instant;

pub use backpressure::Decision;
pub use clients::Allowance;

/// What a client that has been idle may use at once.
const BURST: Duration = Duration::from_secs(1);
/// Less than the 30 s after which clients give up on a request that they have already sent.
const MAX_PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub enum Slowdown {
    ProduceQuota,
    FetchQuota,
    Backpressure,
}

const SLOWDOWNS: [&str; 3] = ["produce_quota", "fetch_quota", "backpressure"];

pub struct QuotaManager {
    pub clients: clients::ClientQuotas,
    pub backpressure: backpressure::TopicThrottles,
    slowdowns: CounterVec,
}

impl QuotaManager {
    pub fn new(registry: &Registry) -> QuotaManager {
        let slowdowns = Opts::new("tailrace_throttled_seconds_total", "Pauses that connections were given.");
        let slowdowns = registered(registry, CounterVec::new(slowdowns, &["cause"]));
        SLOWDOWNS.iter().for_each(|cause| drop(slowdowns.with_label_values(&[cause])));
        QuotaManager { clients: Default::default(), backpressure: Default::default(), slowdowns }
    }

    /// Counts a pause that a connection is given.
    pub fn slowed(&self, cause: Slowdown, pause: Duration) {
        if !pause.is_zero() {
            self.slowdowns.with_label_values(&[SLOWDOWNS[cause as usize]]).inc_by(pause.as_secs_f64());
        }
    }
}

/// Until when the bytes so far have used a rate up.
#[derive(Clone, Copy, Default)]
struct Account(Option<Instant>);

impl Account {
    /// Returns the pause that brings the client back to the rate.
    fn charge(&mut self, bytes: usize, bytes_per_second: f64, now: Instant) -> Duration {
        let cost = Duration::try_from_secs_f64(bytes as f64 / bytes_per_second)
            .unwrap_or(Duration::MAX)
            .min(BURST + MAX_PAUSE);
        let until = (self.0.unwrap_or(now).max(now) + cost).min(now + BURST + MAX_PAUSE);
        self.0 = Some(until);
        until.saturating_duration_since(now + BURST)
    }

    fn is_settled(&self, now: Instant) -> bool {
        self.0.is_none_or(|until| until <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_waits_as_told_gets_its_rate_after_one_burst() {
        let (mut account, start) = (Account::default(), Instant::now());
        let mut now = start;
        for _ in 0..44 {
            now += account.charge(250, 1000.0, now);
        }
        assert_eq!(now - start, Duration::from_secs(10));
        now += Duration::from_secs(3600);
        assert_eq!(account.charge(3000, 1000.0, now), Duration::from_secs(2), "idle time is not saved up");
        assert_eq!(account.charge(usize::MAX, 1.0, now), MAX_PAUSE);
        assert_eq!(Account::default().charge(usize::MAX, 1.0, now), MAX_PAUSE);
    }
}
