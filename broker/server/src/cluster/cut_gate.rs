//! Holding back what would spoil a cut of the cluster, for the moment that it takes: [`CutGate`].

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Commits' markers and timers' flights pass it. It opens by itself, so a cut that dies stops nothing.
#[derive(Default)]
pub struct CutGate {
    /// The cut that holds it, and until when.
    held: watch::Sender<Option<(u64, Instant)>>,
}

impl CutGate {
    pub fn hold(&self, cut: u64, longest: Duration) {
        self.held.send_replace(Some((cut, Instant::now() + longest)));
    }

    /// Returns whether this cut has held it all the while.
    pub fn release(&self, cut: u64) -> bool {
        let mut was_held = false;
        self.held.send_if_modified(|held| {
            let own = held.take_if(|(holder, _)| *holder == cut);
            was_held = own.is_some_and(|(_, until)| Instant::now() < until);
            own.is_some()
        });
        was_held
    }

    pub fn is_open(&self) -> bool {
        self.closed_until().is_none()
    }

    pub async fn pass(&self) {
        while !self.is_open() {
            let mut changes = self.held.subscribe();
            if let Some(until) = self.closed_until() {
                _ = timeout_at(until, changes.changed()).await;
            }
        }
    }

    fn closed_until(&self) -> Option<Instant> {
        self.held.borrow().map(|(_, until)| until).filter(|until| Instant::now() < *until)
    }
}
