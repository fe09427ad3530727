//! Where the latest batches lie, so that reading them takes no system call: [`Recent`].

use std::collections::VecDeque;

use tailrace_types::{Offset, Timestamp};

use crate::batch::Header;

/// 8 KiB for a busy partition.
const MAX_BATCHES: usize = 256;
/// Batches further back than these limits are not assumed to be in the page cache.
const MAX_BYTES: usize = 16 << 20;
const MAX_AGE_MS: u64 = 30_000;
/// A batch had its checksum checked as it was appended, and that stands for this long.
const FRESH_MS: u64 = 1000;
const FRESH_STEP_MS: u64 = 50;

#[derive(Clone, Copy)]
pub struct Place {
    pub end: Offset,
    /// In the batch's own segment.
    pub position: u64,
    pub size: usize,
    appended: Timestamp,
}

/// The batches from `from` to the log's end.
#[derive(Default)]
pub struct Recent {
    from: Offset,
    places: VecDeque<Place>,
    bytes: usize,
    /// An offset for each step of the last second, and when it was appended.
    fresh: VecDeque<(Offset, Timestamp)>,
}

impl Recent {
    pub fn push(&mut self, header: &Header, position: u64, now: Timestamp) {
        while let Some(oldest) = self.places.front()
            && (self.places.len() >= MAX_BATCHES || self.bytes > MAX_BYTES || oldest.is_old(now))
        {
            self.from = oldest.end;
            self.bytes -= oldest.size;
            self.places.pop_front();
        }
        if self.places.is_empty() {
            self.from = header.base;
        }
        if header.has_gaps() {
            // It came from a leader, and only a read that checks batches notices gaps.
            self.fresh.clear();
        } else if self.fresh.back().is_none_or(|(_, time)| time.0.abs_diff(now.0) >= FRESH_STEP_MS) {
            // A clock that was set back leaves no order among the times.
            let is_stale = |time: &Timestamp| *time > now || time.0.abs_diff(now.0) >= FRESH_MS;
            self.fresh.retain(|(_, time)| !is_stale(time));
            self.fresh.push_back((header.base, now));
        }
        self.bytes += header.size;
        self.places.push_back(Place { end: header.end(), position, size: header.size, appended: now });
    }

    /// Whether the batches from `offset` on were all appended within the last second.
    pub fn is_fresh(&self, offset: Offset, now: Timestamp) -> bool {
        let step = self.fresh.iter().rfind(|(first, _)| *first <= offset);
        step.is_some_and(|(_, time)| time.0.abs_diff(now.0) < FRESH_MS)
    }

    pub fn is_idle(&self, now: Timestamp) -> bool {
        self.places.back().is_some_and(|newest| newest.is_old(now))
    }

    /// The batch that holds `offset` and those after it, if it is recent.
    pub fn starting_with(&self, offset: Offset) -> Option<impl Iterator<Item = &Place>> {
        let first = self.places.partition_point(|place| place.end <= offset);
        (self.from <= offset && first < self.places.len()).then(|| self.places.range(first..))
    }
}

impl Place {
    fn is_old(&self, now: Timestamp) -> bool {
        self.appended.0.abs_diff(now.0) > MAX_AGE_MS
    }
}
