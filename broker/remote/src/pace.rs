//! Holding transfers to a rate: [`Pace`].

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub struct Pace {
    bytes_per_second: Option<u64>,
    /// When the bytes so far will have been paid for.
    paid: Mutex<Option<Instant>>,
}

impl Pace {
    /// `None` is no limit.
    pub fn new(bytes_per_second: Option<u64>) -> Pace {
        Pace { bytes_per_second, paid: Mutex::default() }
    }

    /// Waits until the earlier transfers have been paid for, and charges this one.
    pub async fn take(&self, bytes: usize) {
        let Some(rate) = self.bytes_per_second else { return };
        let turn = {
            let (mut paid, now) = (self.paid.lock(), Instant::now());
            let turn = paid.map_or(now, |paid| paid.max(now));
            *paid = Some(turn + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64));
            turn
        };
        sleep_until(turn).await;
    }
}
