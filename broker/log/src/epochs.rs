//! Where each leader epoch's records begin: [`Epochs`].

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};
use tailrace_types::{LeaderEpoch, Offset};

use crate::batch::Header;
use crate::error::{Malformed, damage_at};

#[derive(Clone, Copy, Debug)]
pub struct EpochStart {
    pub epoch: LeaderEpoch,
    pub first: Offset,
}

/// Rising in both fields. It reaches back to the record before the log's first segment, so that a
/// log which retention emptied still knows its last epoch.
#[derive(Clone, Debug, Default)]
pub struct Epochs(Vec<EpochStart>);

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|start| start.epoch)
    }

    pub fn note(&mut self, epoch: LeaderEpoch, first: Offset) {
        if self.last() < Some(epoch) {
            self.0.push(EpochStart { epoch, first });
        }
    }

    pub fn starts(&self) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        self.0.iter().map(|start| (start.epoch, start.first))
    }

    pub fn covering(&self, offset: Offset) -> Option<EpochStart> {
        self.0[..self.0.partition_point(|start| start.first <= offset)].last().copied()
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (Option<LeaderEpoch>, Offset) {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch));
        (up_to.last().map(|start| start.epoch), later.first().map_or(log_end, |start| start.first))
    }

    pub fn latest(&self, count: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(count)..].into())
    }

    /// Those of the records in `from..to`.
    pub fn between(&self, from: Offset, to: Offset) -> Self {
        let first = self.0.partition_point(|start| start.first <= from).saturating_sub(1);
        Self(self.0[first..].iter().copied().take_while(|start| start.first < to).collect())
    }

    /// With those of the records in `offsets`, which a log that has lost its checkpoint no longer knows. `None` if it
    /// knows otherwise.
    pub fn completed(&self, of_records: &Epochs, offsets: Range<Offset>) -> Option<Epochs> {
        let epoch_at = |epochs: &Epochs, offset| epochs.covering(offset).map(|start| start.epoch);
        let mut changes =
            self.0.iter().chain(&of_records.0).map(|it| it.first).filter(|it| offsets.contains(it));
        let agrees =
            changes.all(|at| epoch_at(self, at).is_none_or(|it| Some(it) == epoch_at(of_records, at)));
        let rises =
            self.0.iter().filter(|it| it.first >= offsets.end).all(|it| Some(it.epoch) >= of_records.last());
        let mut all = Vec::from_iter(self.0.iter().chain(&of_records.0).copied());
        all.sort_by_key(|start| start.first);
        all.dedup_by_key(|start| start.epoch);
        (agrees && rises).then_some(Epochs(all))
    }

    /// A batch's checksum leaves its epoch out, and the checkpoint's checksum covers the history.
    pub fn check(&self, header: &Header) -> io::Result<()> {
        if self.covering(header.base).is_some_and(|start| start.epoch == header.epoch) {
            return Ok(());
        }
        Err(damage_at(
            header.base,
            format!("the batch has leader epoch {}, against the log's history", header.epoch),
        ))
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|start| start.first < end);
    }

    /// Forgets all before the epoch of the record that precedes `offset`.
    pub fn forget_before(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|start| start.first < offset).saturating_sub(1));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for start in &self.0 {
            out.put_i32(start.epoch.0);
            out.put_i64(start.first.0);
        }
    }

    pub fn decode(bytes: &mut &[u8], end: Offset) -> Result<Self, Malformed> {
        let mut starts = Vec::new();
        let mut last = EpochStart { epoch: LeaderEpoch(-1), first: Offset(-1) };
        for _ in 0..bytes.try_get_u32()? {
            let start =
                EpochStart { epoch: LeaderEpoch(bytes.try_get_i32()?), first: Offset(bytes.try_get_i64()?) };
            Malformed::unless(last.epoch < start.epoch && last.first < start.first && start.first < end)?;
            starts.push(start);
            last = start;
        }
        Ok(Self(starts))
    }
}
