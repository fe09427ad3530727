//! Appending, as leader and as follower.

use std::borrow::Cow;
use std::io::{self, IoSlice};

use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::batch::{BatchError, CheckedBatch, Header, split_first};
use crate::folder::MAX_OFFSET;
use crate::{AppendError, AppendTime, Log};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base: Offset,
    pub end: Offset,
    /// Nothing was written: the offsets are those of the batch that this one repeats.
    pub duplicate: bool,
    /// The records' timestamp, under `LogAppendTime`.
    pub append_time: Option<Timestamp>,
}

impl Log {
    /// Appends a client's batch. After an error the log is as it was.
    pub fn append(
        &mut self,
        batch: &CheckedBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        self.folder.usable()?;
        let header = Header { base: self.end(), epoch, ..batch.header };
        let append_time = |time| header.has_log_append_time().then_some(time);
        check_succession(&header, self.end(), self.state.epochs.last())?;
        if let Some(original) = self.state.producers.check(&header)? {
            let append_time = append_time(original.max_timestamp);
            return Ok(Appended { base: original.base, end: original.end(), duplicate: true, append_time });
        }
        let segment_bytes = self.config.segment_bytes;
        // What a broker writes for a client was accepted earlier, and cannot be sent back.
        if header.size as u64 > segment_bytes && !header.producer.is_some_and(ProducerId::is_brokers) {
            return Err(AppendError::TooLargeForSegment { size: header.size, segment_bytes });
        }
        self.write(
            &mut [IoSlice::new(&header.encode()), IoSlice::new(&batch.records)],
            Some(epoch),
            now,
            now,
        )?;
        if let Some(entry) = self.state.append_times.due(header.base, now) {
            self.state.append_times.push(entry);
        }
        // A replica that leads before it has been refilled vouches only for what it had by then.
        self.state.cleaner.tombstone_horizon = self.tombstone_horizon().min(header.base);
        self.note(&header, now, now);
        self.journal.catch_up(&self.state.append_times);
        let append_time = append_time(header.max_timestamp);
        Ok(Appended { base: header.base, end: header.end(), duplicate: false, append_time })
    }

    /// Like [`Log::append_replicated`], for batches that the leader's history says are all of
    /// `epoch`. No checksum covers a batch's own word on that.
    pub fn append_of_epoch(
        &mut self,
        batches: &[u8],
        append_times: &[AppendTime],
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        match Header::parse(batches)? {
            // Later batches can neither fall below the first nor pass `epoch`.
            Some(first) if first.epoch < epoch => {
                Err(AppendError::EpochFell { last: epoch, found: first.epoch })
            }
            _ => self.append_replicated(batches, append_times, epoch, now),
        }
    }

    /// Appends whole batches from the leader, with its append times for their range. After an error the
    /// log is as it was. They go into one segment, even if that makes it larger than configured.
    pub fn append_replicated(
        &mut self,
        batches: &[u8],
        append_times: &[AppendTime],
        leader_epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        self.folder.usable()?;
        let batches = &*from_offset(batches, self.end())?;
        let (from, mut rest) = (self.end(), batches);
        let (mut end, mut last_epoch) = (from, self.state.epochs.last());
        while !rest.is_empty() {
            let (header, batch) = split_first(&mut rest)?.ok_or(BatchError::Invalid("it is cut short"))?;
            header.verify(batch)?;
            check_succession(&header, end, last_epoch)?;
            if header.epoch > leader_epoch {
                return Err(AppendError::EpochAhead { leader: leader_epoch, found: header.epoch });
            }
            (end, last_epoch) = (header.end(), Some(header.epoch));
        }
        if end == from {
            return Ok(());
        }

        let mut append_times =
            append_times.iter().copied().filter(|entry| (from..end).contains(&entry.offset)).peekable();
        let first_entry = append_times.peek().copied().filter(|entry| entry.offset == from);
        let time = first_entry.or(self.state.append_times.last()).map_or(now, |entry| entry.time);
        let only_epoch =
            Header::parse(batches)?.map(|first| first.epoch).filter(|first| Some(*first) == last_epoch);
        self.write(&mut [IoSlice::new(batches)], only_epoch, time, now)?;
        if self.state.append_times.last().is_none() {
            self.state.append_times.push(AppendTime { offset: from, time });
        }
        rest = batches;
        while let Ok(Some((header, _))) = split_first(&mut rest) {
            while let Some(entry) = append_times.next_if(|entry| entry.offset < header.end()) {
                self.state.append_times.push(entry);
            }
            self.note(
                &header,
                self.state.append_times.last().map_or(now, |entry| entry.latest_arrival(now)),
                now,
            );
        }
        self.journal.catch_up(&self.state.append_times);
        Ok(())
    }

    /// Writes batches that the leader appended at `time`, to a new segment if one is due.
    fn write(
        &mut self,
        parts: &mut [IoSlice<'_>],
        only_epoch: Option<LeaderEpoch>,
        time: Timestamp,
        now: Timestamp,
    ) -> io::Result<()> {
        if self.is_interrupted() {
            return Err(io::Error::other("the log has damage at its end"));
        }
        self.trim()?;
        self.checkpoints.before_append(&self.state, now);
        let len: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let active = self.state.active();
        if active.size + len > self.config.segment_bytes
            || time.0.saturating_sub(active.first_append.0) > self.config.segment_ms
            || active.aborts.is_full()
        {
            self.state.roll();
        }
        self.state.active().prepare()?;
        self.journal.announce(&self.state.epochs, self.state.end(), only_epoch)?;
        self.state.active().write(parts).inspect_err(|_| {
            self.has_partial_write = true;
            // If this fails too, the next write tries again first.
            let _ = self.trim();
            // Until the file is synced, a power cut could bring the trimmed bytes back.
            self.checkpoints.hasten();
        })
    }

    pub(crate) fn trim(&mut self) -> io::Result<()> {
        if self.has_partial_write {
            self.state.active().trim()?;
            self.has_partial_write = false;
        }
        Ok(())
    }

    fn note(&mut self, header: &Header, arrived: Timestamp, now: Timestamp) {
        self.recent.push(header, self.state.active().size, now);
        // The indexed time rather than ours, so that every replica holds the same.
        let time = self.state.append_times.last().map_or(now, |entry| entry.time);
        self.state.note(header, time, self.config.index_interval_bytes);
        let active = self.state.active_mut();
        active.last_append = active.last_append.max(arrived);
        self.state.producers.trim(now);
    }
}

/// The leader may have compacted the batches on both sides of this log's end into one empty batch.
fn from_offset(batches: &[u8], end: Offset) -> Result<Cow<'_, [u8]>, BatchError> {
    let mut rest = batches;
    match split_first(&mut rest)? {
        Some((first, batch)) if first.is_empty_batch() && first.base < end && end < first.end() => {
            first.verify(batch)?;
            Ok([&Header::empty_batch(end, first.end(), first.epoch).encode(), rest].concat().into())
        }
        _ => Ok(batches.into()),
    }
}

/// Checks the fields that a batch's checksum leaves out against the log before it.
pub(crate) fn check_succession(
    header: &Header,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
) -> Result<(), AppendError> {
    let last = last_epoch.unwrap_or(LeaderEpoch(0));
    if !header.follows(end) {
        Err(AppendError::NotContiguous { expected: end, found: header.base })
    } else if header.end() > MAX_OFFSET {
        Err(BatchError::Invalid("its offsets are too large").into())
    } else if header.epoch < last {
        Err(AppendError::EpochFell { last, found: header.epoch })
    } else {
        Ok(())
    }
}
