//! How far a long command has come, on standard error: [`Progress`].

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::output::harmless;

/// A command that ends sooner shows none.
const REDRAW_EVERY: Duration = Duration::from_millis(500);
const LOG_EVERY: Duration = Duration::from_secs(10);
/// A line that wraps cannot be drawn over.
const MAX_COLUMNS: usize = 79;
const ERASE_LINE: &str = "\r\x1b[K";

/// At a terminal it is one line, which is drawn over, and erased in the end.
pub struct Progress {
    is_terminal: bool,
    is_logged: bool,
    due: Instant,
    is_drawn: bool,
}

impl Progress {
    /// For a command whose standard error scripts expect to be empty.
    pub fn at_terminal() -> Progress {
        let (is_terminal, due) = (io::stderr().is_terminal(), Instant::now() + REDRAW_EVERY);
        Progress { is_terminal, is_logged: false, due, is_drawn: false }
    }

    /// Without a terminal, it writes a line now and then.
    pub fn anywhere() -> Progress {
        let mut progress = Progress::at_terminal();
        (progress.is_logged, progress.due) = (true, Instant::now());
        progress
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    pub fn show(&mut self, words: impl FnOnce() -> String) {
        let now = Instant::now();
        if now >= self.due && self.is_terminal {
            eprint!("{ERASE_LINE}{}", String::from_iter(harmless(&words()).chars().take(MAX_COLUMNS)));
            (self.due, self.is_drawn) = (now + REDRAW_EVERY, true);
        } else if now >= self.due && self.is_logged {
            eprintln!("{}", harmless(&words()));
            self.due = now + LOG_EVERY;
        }
    }

    /// Before anything else is printed.
    pub fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            eprint!("{ERASE_LINE}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}

/// It reaches 100 only when all is done.
pub fn percent(done: u64, total: u64) -> u64 {
    (u128::from(done.min(total)) * 100).checked_div(total.into()).map_or(100, |share| share as u64)
}
