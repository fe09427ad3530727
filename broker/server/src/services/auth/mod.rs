//! Who gets in, and what they may do there.
//!
//! A [`Door`] says what a listener demands, a [`Login`] takes one connection through that, and the
//! [`Access`] that results is asked before each request does anything.

mod door;
mod login;
mod rights;

use std::sync::Arc;
use std::time::Duration;

pub use door::{Door, Port};
pub use login::{Login, Rebuff};
use parking_lot::Mutex;
pub use rights::Access;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// A client that is turned away tends to try again at once. The counters miss none.
const LOG_LINES_PER_SECOND: u32 = 20;

/// What a broker's logins and checks share.
pub struct Gatekeeper {
    /// PLAIN costs thousands of hashes, on threads that the disk needs too.
    hashing: Arc<Semaphore>,
    logged: Mutex<(Instant, u32)>,
}

impl Default for Gatekeeper {
    fn default() -> Gatekeeper {
        Gatekeeper { hashing: Arc::new(Semaphore::new(1)), logged: Mutex::new((Instant::now(), 0)) }
    }
}

impl Gatekeeper {
    pub fn may_log(&self) -> bool {
        let (since, lines) = &mut *self.logged.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *lines) = (Instant::now(), 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= LOG_LINES_PER_SECOND
    }
}

/// As much of a client's name as a log line takes.
fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}
