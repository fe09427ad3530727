//! How far compaction has come in a log: [`CleanerCheckpoint`].

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, Timestamp};

use crate::error::Malformed;

/// Past it, two passes count as the later one, which only keeps some tombstones for longer.
const MAX_PASSES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CleanerCheckpoint {
    /// Below this, each key has one record, and no record is part of a transaction.
    pub first_dirty: Offset,
    /// Below this, tombstones and markers may be gone, and so is all that they stood against.
    pub tombstone_horizon: Offset,
    /// How far and when the passes got whose tombstones or markers are still there.
    passes: Vec<(Offset, Timestamp)>,
}

impl CleanerCheckpoint {
    pub fn note_pass(&mut self, until: Offset, left_deletes: bool, now: Timestamp) {
        self.first_dirty = until;
        if !left_deletes {
            return;
        }
        if self.passes.len() >= MAX_PASSES {
            let gap = |at: &usize| self.passes[at + 1].1.0.abs_diff(self.passes[at.saturating_sub(1)].1.0);
            // The first is the next to expire, and putting it off each time would keep it for ever.
            let closest = (1..self.passes.len() - 1).min_by_key(gap);
            self.passes.remove(closest.unwrap_or(1));
        }
        self.passes.push((until, now));
    }

    /// Below where, and at most `limit`, tombstones and markers have been kept for long enough.
    pub fn expired(&self, now: Timestamp, retention_ms: i64, limit: Offset) -> Option<Offset> {
        let is_due = |(until, at): &&(Offset, Timestamp)| {
            *until <= limit && now.0.saturating_sub(at.0) >= retention_ms
        };
        self.passes.iter().take_while(is_due).last().map(|(until, _)| *until)
    }

    pub fn advance_horizon(&mut self, until: Offset) {
        self.tombstone_horizon = self.tombstone_horizon.max(until);
        self.passes.retain(|(passed, _)| *passed > until);
    }

    /// The log was cut at `end`, in the segment that begins at `base`.
    pub fn truncate(&mut self, base: Offset, end: Offset) {
        (self.first_dirty, self.tombstone_horizon) =
            (self.first_dirty.min(base), self.tombstone_horizon.min(end));
        self.passes.iter_mut().for_each(|(until, _)| *until = base.min(*until));
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.first_dirty.0);
        out.put_i64(self.tombstone_horizon.0);
        out.put_u32(self.passes.len() as u32);
        for (until, at) in &self.passes {
            out.put_i64(until.0);
            out.put_i64(at.0);
        }
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let (first_dirty, tombstone_horizon) = (Offset(bytes.try_get_i64()?), Offset(bytes.try_get_i64()?));
        let mut passes = Vec::new();
        for _ in 0..bytes.try_get_u32()? {
            passes.push((Offset(bytes.try_get_i64()?), Timestamp(bytes.try_get_i64()?)));
        }
        Ok(Self { first_dirty, tombstone_horizon, passes })
    }
}
