//! When, roughly, each offset was appended: [`AppendTimeIndex`], of [`AppendTime`] entries.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut};
use tailrace_types::{Offset, Timestamp};

use crate::error::Malformed;

const RESOLUTION_MS: u64 = 1000;
/// 8 KiB for a busy partition.
const MAX_ENTRIES: usize = 512;
const THINNED_ENTRIES: usize = 448;
/// Thinning makes a record seem older by at most a sixteenth of its age, or in a log that has been
/// busy for years, an eighth.
const AGE_PER_ERROR: u128 = 16;

/// Records from `offset` on were appended at about `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppendTime {
    pub offset: Offset,
    pub time: Timestamp,
}

impl AppendTime {
    /// The latest that a record under this entry can have arrived, however the index was thinned.
    pub(crate) fn latest_arrival(self, now: Timestamp) -> Timestamp {
        let age = now.0.saturating_sub(self.time.0).max(0);
        let error = RESOLUTION_MS as i64 + age / (AGE_PER_ERROR as i64 / 2);
        Timestamp(self.time.0.saturating_add(error.min(age)))
    }
}

/// How long a log has had its records, as of one moment.
#[derive(Default)]
pub struct Ages {
    pub(crate) index: AppendTimeIndex,
    pub(crate) now_ms: i64,
}

impl Ages {
    pub fn at_least(&self, offset: Offset) -> Duration {
        let Some(time) = self.index.time_of(offset) else { return Duration::MAX };
        let latest = AppendTime { offset, time }.latest_arrival(Timestamp(self.now_ms));
        Duration::from_millis(self.now_ms.saturating_sub(latest.0).max(0) as u64)
    }
}

/// Rising in offset. Times may fall, as clocks and leaders change.
#[derive(Clone, Debug, Default)]
pub(crate) struct AppendTimeIndex(Vec<AppendTime>);

impl AppendTimeIndex {
    pub fn last(&self) -> Option<AppendTime> {
        self.0.last().copied()
    }

    /// The entry that a record appended at `now` needs, if the last one will not do.
    pub fn due(&self, offset: Offset, now: Timestamp) -> Option<AppendTime> {
        let due = self.last().is_none_or(|last| last.time.0.abs_diff(now.0) >= RESOLUTION_MS);
        due.then_some(AppendTime { offset, time: now })
    }

    /// Adds an entry, unless it is out of order or says nothing new.
    pub fn push(&mut self, entry: AppendTime) {
        if self.last().is_some_and(|last| last.offset >= entry.offset || last.time == entry.time) {
            return;
        }
        if self.0.len() >= MAX_ENTRIES {
            self.thin(entry.time);
        }
        self.0.push(entry);
    }

    /// Drops entries whose neighbours are close together for their age.
    fn thin(&mut self, now: Timestamp) {
        let mut coarseness = 1;
        while self.0.len() > THINNED_ENTRIES {
            let (count, mut kept) = (self.0.len(), 1);
            for at in 1..count {
                let needed = self.0.get(at + 1).is_none_or(|next| {
                    let span = u128::from(next.time.0.abs_diff(self.0[kept - 1].time.0));
                    let age = u128::from(now.0.abs_diff(next.time.0).max(1));
                    span * AGE_PER_ERROR > age.saturating_mul(coarseness)
                });
                self.0[kept] = self.0[at];
                kept += usize::from(needed);
            }
            self.0.truncate(kept);
            coarseness *= 2;
        }
    }

    pub fn between(&self, from: Offset, to: Offset) -> &[AppendTime] {
        let later = &self.0[self.0.partition_point(|entry| entry.offset < from)..];
        &later[..later.partition_point(|entry| entry.offset < to)]
    }

    pub fn time_of(&self, offset: Offset) -> Option<Timestamp> {
        self.span_of(offset).map(|(time, _)| time)
    }

    /// The times of the offset's entry and of the next.
    pub fn span_of(&self, offset: Offset) -> Option<(Timestamp, Option<Timestamp>)> {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|entry| entry.offset <= offset));
        Some((earlier.last()?.time, later.first().map(|entry| entry.time)))
    }

    /// The last entry that is older than `time`, and the one after it.
    pub fn around(&self, time: Timestamp) -> (Option<AppendTime>, Option<AppendTime>) {
        let (older, newer) =
            self.0.split_at(self.0.iter().rposition(|entry| entry.time < time).map_or(0, |at| at + 1));
        (older.last().copied(), newer.first().copied())
    }

    pub fn first_since(&self, time: Timestamp) -> Option<AppendTime> {
        self.0.iter().rev().take_while(|entry| entry.time >= time).last().copied()
    }

    /// This index, with the entries of the offsets left out or replaced by one.
    pub fn replacing(&self, Range { start, end }: Range<Offset>, time: Option<Timestamp>) -> AppendTimeIndex {
        let entry = time.filter(|_| start < end).map(|time| AppendTime { offset: start, time });
        let (before, after) = (self.between(Offset(i64::MIN), start), self.between(end, Offset(i64::MAX)));
        let mut append_times = AppendTimeIndex::default();
        before.iter().chain(&entry).chain(after).for_each(|entry| append_times.push(*entry));
        append_times
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|entry| entry.offset < end);
    }

    /// Forgets all before the entry of the record that precedes `offset`.
    pub fn forget_before(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|entry| entry.offset < offset).saturating_sub(1));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for entry in &self.0 {
            out.put_i64(entry.offset.0);
            out.put_i64(entry.time.0);
        }
    }

    pub fn decode(bytes: &mut &[u8], end: Offset) -> Result<Self, Malformed> {
        let mut append_times = Self::default();
        for _ in 0..bytes.try_get_u32()? {
            let entry =
                AppendTime { offset: Offset(bytes.try_get_i64()?), time: Timestamp(bytes.try_get_i64()?) };
            Malformed::unless((Offset(0)..end).contains(&entry.offset))?;
            append_times.push(entry);
        }
        Ok(append_times)
    }
}
