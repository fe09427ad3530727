//! The replies that a connection's socket has not taken yet: [`UnreadReplies`].

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_partition::{Closure, Environment};
use tokio::time::Instant;

use super::Budget;

/// How long a reply may lie unread, and the same while others wait for memory.
const UNREAD_LIMIT: Duration = Duration::from_secs(60);
const CROWDED_UNREAD_LIMIT: Duration = Duration::from_secs(3);
/// Refusals take no turn, so more replies than this get only the shorter time.
const MANY_UNREAD: usize = 128;

/// How many there have been, and since when each has waited.
#[derive(Clone, Default)]
pub struct UnreadReplies(Arc<Mutex<(u64, BTreeMap<u64, Instant>)>>);

/// It is dropped with its reply's bytes.
pub struct Unsent(UnreadReplies, u64);

impl UnreadReplies {
    pub fn add(&self) -> Unsent {
        let (count, all) = &mut *self.0.lock();
        *count += 1;
        all.insert(*count, Instant::now());
        Unsent(self.clone(), *count)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().1.is_empty()
    }

    /// With an error, the connection must be cut off.
    pub fn check(&self, env: &Environment, budget: &Budget) -> io::Result<()> {
        let all = &self.0.lock().1;
        let is_crowded = all.len() > MANY_UNREAD || env.replies.is_wanted() || budget.is_wanted();
        let limit = if is_crowded { CROWDED_UNREAD_LIMIT } else { UNREAD_LIMIT };
        if all.first_key_value().is_some_and(|(_, since)| since.elapsed() > limit) {
            env.metrics.closed(Closure::UnreadReplies, 1);
            return Err(io::Error::new(ErrorKind::InvalidData, "it does not read its replies"));
        }
        Ok(())
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.0.lock().1.remove(&self.1);
    }
}
