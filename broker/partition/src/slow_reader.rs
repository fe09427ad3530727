//! When a reader has to give up what its unsent replies hold: [`ReaderPace`].

use std::io;
use std::time::Duration;

use tailrace_wire::SendBuffer;
use tokio::time::Instant;

use crate::metrics::Closure;
use crate::replica::ReplicaContext;

/// Less is a trickle, and counts as standing still.
const PROGRESS_BYTES: u64 = 32 << 10;
/// How long a reader may stand still on a deleted segment, or on any while files are short.
const FILE_PATIENCE: Duration = Duration::from_secs(10);
/// How long it may stand still on memory that others wait for, and how long it may take in all.
const MEMORY_PATIENCE: Duration = Duration::from_secs(3);
const MAX_LEASE: Duration = Duration::from_secs(15);

/// How one send buffer gets on. A reader that holds nothing scarce may be as slow as it likes.
#[derive(Default)]
pub struct ReaderPace {
    /// When it last made progress, and how much it had sent by then.
    moved: Option<(Instant, u64)>,
}

impl ReaderPace {
    /// For about once a second. An error means that the connection must close.
    pub fn check(&mut self, unsent: &SendBuffer, context: &ReplicaContext) -> io::Result<()> {
        self.moved.take_if(|(_, sent)| unsent.is_empty() || unsent.sent_bytes() - *sent >= PROGRESS_BYTES);
        if unsent.is_empty() {
            return Ok(());
        }
        let still = self.moved.get_or_insert((Instant::now(), unsent.sent_bytes())).0.elapsed();
        let Some((closure, what)) = objection(unsent, still, context) else { return Ok(()) };
        context.env.metrics.closed(closure, 1);
        let why = format!("its unread replies held {what}; it last read {} s ago", still.as_secs());
        Err(io::Error::new(io::ErrorKind::InvalidData, why))
    }
}

fn objection(
    unsent: &SendBuffer,
    still: Duration,
    context: &ReplicaContext,
) -> Option<(Closure, &'static str)> {
    let holds_deleted = || unsent.files().any(|file| file.is_deleted());
    let is_slow = |leased: Instant| still >= MEMORY_PATIENCE || leased.elapsed() >= MAX_LEASE;
    if context.disk.is_short() && holds_deleted() {
        Some((Closure::DeletedSegment, "a deleted segment while the disk was short of room"))
    } else if still >= FILE_PATIENCE && holds_deleted() {
        Some((Closure::DeletedSegment, "a deleted segment"))
    } else if still >= FILE_PATIENCE && unsent.files().next().is_some() && context.store.is_short_of_files() {
        Some((Closure::OpenFiles, "files open while the broker was short of them"))
    } else if context.env.replies.is_wanted() && unsent.leased_since().is_some_and(is_slow) {
        Some((Closure::ReplyMemory, "memory that other consumers waited for"))
    } else {
        None
    }
}
