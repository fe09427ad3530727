//! Checkpoints: every schedule's state in one page, which spares the next leader all events before it.

use std::ops::Range;

use tailrace_types::Offset;

use crate::engine::Engine;
use crate::index::Index;
use crate::pages::{Error, Kind, Tail};
use crate::schedule::Schedule;

/// The first pages that the last two checkpoints need. The earlier one is kept in case the last is lost.
pub struct Retained {
    pub by_previous: Offset,
    by_last: Offset,
    /// The size of the last.
    pub bytes: u64,
}

impl From<Offset> for Retained {
    fn from(start: Offset) -> Retained {
        Retained { by_previous: start, by_last: start, bytes: 0 }
    }
}

impl Engine {
    /// The log may begin here, once all that has been appended is committed.
    pub fn first_needed(&self) -> Offset {
        self.retained.by_previous.min(self.retained.by_last)
    }

    /// Returns where the events after the checkpoint begin.
    pub(crate) fn restore(&mut self, log: Range<Offset>) -> Result<Offset, Error> {
        // Each page names the last checkpoint before it.
        let mut at = log.end + -1;
        while at >= log.start {
            at = match self.pages.read(at)? {
                Some(page) if page.kind == Kind::Checkpoint => {
                    (self.schedules, self.pages.checkpoint) = (page.trailer()?, Some(at));
                    return Ok(at.next());
                }
                Some(page) => page.checkpoint.unwrap_or(Offset(-1)),
                None => at + -1,
            };
        }
        if log.start == Offset(0) { Ok(log.start) } else { Err(Error::NoCheckpoint) }
    }

    pub(crate) fn is_checkpoint_due(&self) -> bool {
        let (limits, tail, all) = (&self.limits, &self.pages.tail, self.schedules.values());
        tail.bytes >= limits.tail_bytes
            // Or a long transaction's list of pages would be written again and again.
            || (tail.pages >= limits.tail_pages && tail.bytes as u64 >= self.retained.bytes)
            || all.clone().map(|it| it.searches).sum::<usize>() >= limits.tail_searches
            || all.flat_map(Schedule::indexes).map(Index::recent_len).sum::<usize>() >= limits.recent_entries
    }

    pub(crate) fn checkpoint(&mut self) -> Result<(), Error> {
        for schedule in self.schedules.values_mut() {
            schedule
                .indexes_mut()
                .into_iter()
                .try_for_each(|index| index.flush(&mut self.pages, &self.limits))?;
            schedule.searches = 0;
        }
        let (by_last, before) = (self.oldest(), self.pages.tail.bytes);
        self.pages.checkpoint = Some(self.pages.append(Kind::Checkpoint, &[], &self.schedules)?.offset);
        let bytes = (self.pages.tail.bytes - before) as u64;
        self.retained = Retained { by_previous: self.retained.by_last, by_last, bytes };
        self.pages.tail = Tail::default();
        Ok(())
    }

    /// The first page that a checkpoint would need now.
    pub(crate) fn oldest(&self) -> Offset {
        self.schedules.values().filter_map(|schedule| schedule.oldest()).fold(self.pages.end(), Offset::min)
    }
}
