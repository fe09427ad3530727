//! A warning about something that clients bring about in a loop: [`RareWarning`].

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct RareWarning(Mutex<Option<Instant>>);

impl RareWarning {
    pub fn log(&self, what: &str, id: &str, error: &impl Display) {
        let mut last = self.0.lock();
        if last.is_none_or(|last| last.elapsed() >= INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(id, %error, "{what}");
        }
    }
}
