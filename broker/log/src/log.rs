//! [`Log`] and what it can answer from memory. Its other methods have a file for each job.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tailrace_types::{LeaderEpoch, LogPosition, Offset, ProducerId, Timestamp};

use crate::folder::Folder;
use crate::hole::Hole;
use crate::journal::Journal;
use crate::maintenance::Checkpoints;
use crate::recent::Recent;
use crate::recover::Recovery;
use crate::state::State;
use crate::{AppendTime, LogConfig, ProducerState, Store};

pub struct Log {
    pub(crate) folder: Arc<Folder>,
    pub(crate) config: LogConfig,
    pub(crate) state: State,
    pub(crate) recent: Recent,
    pub(crate) journal: Journal,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) synced_end: Offset,
    /// Rises whenever records are taken back, which voids the syncs begun before.
    pub(crate) generation: u64,
    /// Whether a failed write left bytes after the active segment's last batch.
    pub(crate) has_partial_write: bool,
    /// The damage at which the start stopped, and how that start went about it.
    pub(crate) interrupted: Option<Box<(Hole, Recovery)>>,
    /// The records that the start found without their append times, whose times are mere guesses.
    pub(crate) undated: Range<Offset>,
}

impl Log {
    /// An empty log, which touches no disk until its first append. `dir` must hold no log.
    pub fn create(store: Arc<Store>, dir: PathBuf, config: LogConfig) -> Log {
        let folder = Folder::new(store, dir);
        let state = State::empty(&folder);
        Self::from_checkpoint(folder, config, state)
    }

    pub(crate) fn from_checkpoint(folder: Arc<Folder>, config: LogConfig, state: State) -> Self {
        Self {
            recent: Recent::default(),
            journal: Journal::new(&folder, state.end()),
            checkpoints: Checkpoints::at(&state),
            synced_end: state.end(),
            generation: 0,
            has_partial_write: false,
            interrupted: None,
            undated: Range::default(),
            folder,
            config,
            state,
        }
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
    }

    pub fn start(&self) -> Offset {
        self.state.start
    }

    /// The least offset that [`Log::read`] can still serve. It is above [`Log::start`] only with a remote prefix.
    pub fn readable_start(&self) -> Offset {
        self.state.first_base()
    }

    /// The least offset from the start on that is on the disk.
    pub fn local_start(&self) -> Offset {
        self.start().max(self.readable_start())
    }

    /// The offsets that only a bucket has.
    pub fn remote_prefix(&self) -> Option<Range<Offset>> {
        Some(self.start()..self.readable_start()).filter(|offsets| !offsets.is_empty())
    }

    /// Whether tiering has made the remote prefix, rather than a restore.
    pub fn was_tiered(&self) -> bool {
        self.state.was_tiered
    }

    /// Below this, some segments no longer hold what was appended.
    pub fn rewritten_until(&self) -> Offset {
        self.state.segments.iter().rfind(|it| it.files.rewrites > 0).map_or(Offset(0), |it| it.end)
    }

    pub fn end(&self) -> Offset {
        self.state.end()
    }

    pub fn position(&self) -> LogPosition {
        LogPosition { last_epoch: self.state.epochs.last(), end: self.end() }
    }

    /// The bytes of all segments, including those that await deletion.
    pub fn size_bytes(&self) -> u64 {
        self.state.segments.iter().map(|segment| segment.size).sum()
    }

    /// Where each segment begins, and its bytes.
    pub fn segment_sizes(&self) -> impl Iterator<Item = (Offset, u64)> {
        self.state.segments.iter().map(|segment| (segment.base, segment.size))
    }

    pub fn segment_count(&self) -> usize {
        self.state.segments.len()
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.state.producers.get(id)
    }

    pub fn producer_count(&self) -> usize {
        self.state.producers.len()
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.state.producers.iter()
    }

    /// Whether the producer may have a batch or a marker at or after `offset`.
    pub fn has_written_since(&self, producer: ProducerId, offset: Offset) -> bool {
        self.state.producers.has_written_since(producer, offset)
    }

    /// Every transaction that begins below this has ended below the high watermark.
    pub fn last_stable(&self) -> Offset {
        let undecided =
            self.state.ending.iter().map(|txn| txn.first).chain(self.state.producers.first_open());
        undecided.fold(self.high_watermark(), Offset::min).max(self.start())
    }

    /// Whether a sync, or a truncation half way, has failed, so that the log refuses all writing.
    pub fn has_failed(&self) -> bool {
        self.folder.has_failed()
    }

    pub fn high_watermark(&self) -> Offset {
        self.state.high_watermark
    }

    /// Sets the watermark, kept within the log. It is stored with checkpoints, so a start after a
    /// crash may find an older one.
    pub fn set_high_watermark(&mut self, offset: Offset) {
        let watermark = offset.clamp(self.local_start(), self.end());
        self.state.high_watermark = watermark;
        while self.state.ending.pop_front_if(|txn| txn.marker < watermark).is_some() {}
        while self.state.displaced.pop_front_if(|it| it.by < watermark).is_some() {}
    }

    /// The append times that a follower needs with the records in `from..to`.
    pub fn append_times(&self, from: Offset, to: Offset) -> Vec<AppendTime> {
        self.state.append_times.between(from, to).to_vec()
    }

    /// The same for the first records of a stream, which always begin with an entry. After a crash of
    /// either replica, the follower's last entry may be much older than the one that these fall under.
    pub fn opening_append_times(&self, from: Offset, to: Offset) -> Vec<AppendTime> {
        let first = self.state.append_times.time_of(from).map(|time| AppendTime { offset: from, time });
        first.into_iter().chain(self.append_times(from.next(), to)).collect()
    }

    /// About when the record at `offset` was appended, if the log has it.
    pub fn append_time(&self, offset: Offset) -> Option<Timestamp> {
        self.state
            .append_times
            .time_of(offset)
            .filter(|_| (self.readable_start().min(self.start())..self.end()).contains(&offset))
    }

    /// The latest that the record at `offset` can have been appended.
    pub fn latest_arrival(&self, offset: Offset, now: Timestamp) -> Timestamp {
        self.append_time(offset).map_or(now, |time| AppendTime { offset, time }.latest_arrival(now))
    }

    /// The greatest epoch with records that is at most `epoch`, and where it ends. If there is
    /// none: where the earliest known epoch begins, or else the log's end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.state.epochs.end_of(epoch, self.end())
    }

    /// The epoch of the record at `offset`; `None` from the log's end on.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.epochs.covering(offset).filter(|_| offset < self.end()).map(|start| start.epoch)
    }
}
