//! Work in the background, which keeps the log to about twice what is pending.
//!
//! A log is freed only from its start. So once most of it is spent, the pending records in its old part are copied
//! to its end.

use tailrace_types::{Offset, Timestamp};

use crate::engine::Engine;
use crate::entry::{Entry, Turn};
use crate::index::{Tally, relocate};
use crate::item;
use crate::pages::Error;
use crate::schedule::Schedule;

/// What a pending record takes beside its content. Merges leave earlier copies of its entries behind.
const RECORD_OVERHEAD: u64 = (item::HEADER_BYTES + 4 * 2 * Entry::BYTES) as u64;

impl Engine {
    pub fn needs_maintenance(&self) -> bool {
        self.is_checkpoint_due()
            || self.cleaning.is_some()
            || self
                .schedules
                .values()
                .flat_map(Schedule::indexes)
                .any(|index| index.needs_merging(&self.limits))
    }

    /// Does one short step, and returns whether it found one to do.
    pub fn maintain(&mut self) -> Result<bool, Error> {
        if self.is_checkpoint_due() {
            return self.checkpoint().map(|()| true);
        }
        for index in self.schedules.values_mut().flat_map(Schedule::indexes_mut) {
            if index.needs_merging(&self.limits) && index.merge(&mut self.pages, &self.limits)? {
                return Ok(true);
            }
        }
        // After an error it is planned anew.
        let Some(cutoff) = self.cleaning.take() else { return Ok(false) };
        for schedule in self.schedules.values_mut() {
            for index in schedule.indexes_mut() {
                if index.rewrite(&mut self.pages, cutoff, &self.limits)? {
                    self.cleaning = Some(cutoff);
                    return Ok(true);
                }
            }
            for (_, entries) in schedule.flight.iter_mut().flat_map(|flight| &mut flight.batches) {
                relocate(&mut self.pages, entries, cutoff)?;
            }
        }
        self.release().map(|()| true)
    }

    /// Frees what is spent, and begins a cleaning if that would pay. Call it now and then.
    pub fn reclaim(&mut self, now: Timestamp) -> Result<(), Error> {
        self.schedules.values_mut().for_each(|schedule| schedule.outcomes.pass(Turn::last_at(now), []));
        let segments = self.pages.store.segments();
        if self.cleaning.is_some() || segments.len() < 2 {
            return Ok(());
        }
        let oldest = self.oldest();
        if self.bytes_between(self.first_needed(), oldest) > 0 {
            self.release()?;
        }
        let mut live = 4 * self.retained.bytes;
        for schedule in self.schedules.values() {
            let [due, undecided, outcomes] =
                schedule.indexes().map(|index| index.tally_after(&mut self.pages, Turn::BEFORE_ALL));
            let tally = due? + undecided? + Tally { bytes: 0, ..outcomes? };
            let flying = schedule.flight.iter().flat_map(|flight| flight.entries());
            live += tally.bytes.max(0) as u64 + tally.records.max(0) as u64 * RECORD_OVERHEAD;
            live += flying.map(|entry| u64::from(entry.content_bytes) + RECORD_OVERHEAD).sum::<u64>();
        }
        // While records are leaving fast, most of those that it would copy are about to.
        if live < std::mem::replace(&mut self.live_bytes, live) / 50 * 49 {
            return Ok(());
        }
        // The newest part is left alone, since records mostly leave in the order in which they came.
        let mut newer = 0;
        let cutoff = segments.iter().rev().find(|(_, bytes)| {
            newer += bytes;
            newer >= live
        });
        let open = self.schedules.values().filter_map(|schedule| schedule.transactions.oldest());
        let cutoff = open.fold(cutoff.map_or(oldest, |(base, _)| *base), Offset::min);
        if self.bytes_between(oldest, cutoff) <= live {
            return Ok(());
        }
        // On a full disk it frees as much as it has room to copy.
        let room = self.pages.store.room_bytes();
        let fits = |base: &Offset| *base <= cutoff && live.min(2 * self.bytes_between(oldest, *base)) <= room;
        let cutoff = segments.iter().map(|(base, _)| *base).rev().find(fits).filter(|base| *base > oldest);
        if cutoff.is_some() {
            // Only runs are moved.
            self.checkpoint()?;
            self.cleaning = cutoff;
        }
        Ok(())
    }

    /// Lets go of the pages that only the last two checkpoints need.
    fn release(&mut self) -> Result<(), Error> {
        self.checkpoint().and_then(|()| self.checkpoint())
    }

    /// Of the segments that a start at `to` would free, and one at `from` would not.
    fn bytes_between(&self, from: Offset, to: Offset) -> u64 {
        let segments = self.pages.store.segments();
        let freed = segments.windows(2).filter(|pair| from < pair[1].0 && pair[1].0 <= to);
        // Or large checkpoints would call for more of their kind.
        Some(freed.map(|pair| pair[0].1).sum()).filter(|bytes| *bytes > 4 * self.retained.bytes).unwrap_or(0)
    }
}
