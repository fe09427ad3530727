//! The protocol's times and durations, as ours.

use std::time::Duration;

use tailrace_types::Timestamp;

use crate::proto;

impl proto::Timestamp {
    /// Rounded up, so that a delivery is never early.
    pub fn to_millis(self) -> Timestamp {
        let millis = (i64::from(self.nanos) + 999_999).div_euclid(1_000_000);
        Timestamp(self.seconds.saturating_mul(1000).saturating_add(millis))
    }
}

impl From<Timestamp> for proto::Timestamp {
    /// Clients throw on a time outside the years 1 to 9999, and Kafka's records may have any.
    fn from(time: Timestamp) -> Self {
        let millis = time.0.clamp(0, 253_402_300_799_999);
        proto::Timestamp { seconds: millis / 1000, nanos: (millis % 1000) as i32 * 1_000_000 }
    }
}

impl proto::Duration {
    /// `None` if it is negative.
    pub fn to_std(self) -> Option<Duration> {
        let seconds = Duration::from_secs(self.seconds.try_into().ok()?);
        Some(seconds + Duration::from_nanos(self.nanos.try_into().ok()?))
    }
}

impl From<Duration> for proto::Duration {
    fn from(duration: Duration) -> Self {
        proto::Duration { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 }
    }
}
