//! Starting a replica that is behind its leader's log start: [`StartState`] and [`Log::restart_at`].

use std::io;

use bytes::{Buf, BufMut};
use tailrace_types::Offset;

use crate::Log;
use crate::append_times::AppendTimeIndex;
use crate::checkpoint::Checkpoint;
use crate::epochs::Epochs;
use crate::error::{Malformed, overtaken};
use crate::folder::{CHECKPOINT, MAX_OFFSET};
use crate::producers::Producers;
use crate::segment::Segment;
use crate::state::State;
use crate::truncate::producers_at;

/// Version 2 adds transactions and the tombstone horizon, and is sent only where there are any. Version 3
/// adds a remote prefix, likewise.
const VERSION: u16 = 3;

pub struct StartState {
    /// Where the replica is to begin, which is above the log's start if the records between are in a bucket.
    at: Offset,
    start: Offset,
    was_tiered: bool,
    segment: Segment,
    epochs: Epochs,
    append_times: AppendTimeIndex,
    tombstone_horizon: Offset,
}

impl StartState {
    /// Where the batch begins that the replica is to begin with, and what the log knew there. Fails with
    /// `Interrupted` if that segment was truncated or deleted meanwhile.
    pub fn run(mut self) -> io::Result<(Offset, Vec<u8>)> {
        let found = self.segment.boundary(self.at).and_then(|place| {
            let producers = producers_at(std::slice::from_ref(&self.segment), place, &self.append_times)?;
            Ok((place.offset, producers))
        });
        if self.segment.files.is_retired() {
            return Err(overtaken());
        }
        let (offset, producers) = found?;
        self.epochs.truncate(offset);
        self.epochs.forget_before(offset.min(self.start));
        self.append_times.truncate(offset);
        self.append_times.forget_before(offset.min(self.start));

        let mut out = Vec::new();
        let has_remote_prefix = self.start < offset;
        let is_extended =
            has_remote_prefix || producers.has_transactions() || self.tombstone_horizon > Offset(0);
        out.put_u16(1 + u16::from(is_extended) + u16::from(has_remote_prefix));
        out.put_i64(offset.0);
        self.epochs.encode(&mut out);
        self.append_times.encode(&mut out);
        producers.encode(&mut out, is_extended);
        if is_extended {
            out.put_i64(self.tombstone_horizon.0);
        }
        if has_remote_prefix {
            out.put_i64(self.start.0);
            out.put_u8(self.was_tiered.into());
        }
        out.put_u32(crc_fast::crc32_iscsi(&out));
        Ok((offset, out))
    }
}

impl Log {
    pub fn start_state(&self) -> StartState {
        self.start_state_at(self.local_start())
    }

    /// For a replica that leaves the records below `offset` to the bucket.
    pub fn start_state_at(&self, offset: Offset) -> StartState {
        let State { start, was_tiered, segments, epochs, append_times, .. } = &self.state;
        let at = offset.clamp(self.local_start(), self.high_watermark());
        let segment = segments[self.state.segments_below(at)].clone();
        StartState {
            at,
            start: *start,
            was_tiered: *was_tiered,
            segment,
            epochs: epochs.clone(),
            append_times: append_times.clone(),
            tombstone_horizon: self.tombstone_horizon(),
        }
    }

    /// Slow. Durably drops everything, and continues from what the leader's [`StartState`] gave.
    ///
    /// A crash or an error leaves the old log, the new one, or an empty one at offset 0.
    pub fn restart_at(&mut self, offset: Offset, state: &[u8]) -> io::Result<()> {
        self.folder.usable()?;
        let state = self.decode_start(offset, state)?;
        if self.end() > Offset(0) || !self.folder.list()?.is_empty() {
            self.wipe()?;
        } else {
            self.folder.disk().create_dir_all(&self.folder.dir)?;
            self.folder.sync_changed_names()?;
        }
        if let Err(error) = Checkpoint::of(&state, 0).store(&self.folder) {
            // The checkpoint may have landed, and would then disown what is appended at 0.
            let names = self.folder.list().map_err(|error| self.folder.fail(error))?;
            if names.iter().any(|name| name == CHECKPOINT) {
                self.wipe().map_err(|error| self.folder.fail(error))?;
            }
            return Err(error);
        }
        self.replace(state);
        self.snapshots_stored(offset);
        Ok(())
    }

    fn decode_start(&self, offset: Offset, encoded: &[u8]) -> io::Result<State> {
        let (mut bytes, checksum) = encoded.split_last_chunk().ok_or(Malformed)?;
        Malformed::unless(crc_fast::crc32_iscsi(bytes) == u32::from_be_bytes(*checksum))?;
        let version = bytes.try_get_u16().map_err(Malformed::from)?;
        if version > VERSION {
            let why = format!(
                "the leader's start state has format version {version}, and this release reads up to {VERSION}; upgrade this broker"
            );
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        Malformed::unless(bytes.try_get_i64() == Ok(offset.0) && (Offset(0)..=MAX_OFFSET).contains(&offset))?;
        let (epochs, append_times) =
            (Epochs::decode(&mut bytes, offset)?, AppendTimeIndex::decode(&mut bytes, offset)?);
        let producers = Producers::decode(&mut bytes, offset)?;
        let mut state = State::starting_at(&self.folder, offset, epochs, append_times, producers);
        if version > 1 {
            state.cleaner.tombstone_horizon = Offset(bytes.try_get_i64().map_err(Malformed::from)?);
        }
        if version > 2 {
            state.start = Offset(bytes.try_get_i64().map_err(Malformed::from)?);
            state.was_tiered = bytes.try_get_u8().map_err(Malformed::from)? != 0;
        }
        Malformed::unless(bytes.is_empty() && (Offset(0)..=offset).contains(&state.start))?;
        Ok(state)
    }
}
