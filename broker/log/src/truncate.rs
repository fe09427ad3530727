//! Taking records back, when a follower's log has diverged from its leader's.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_types::Offset;

use crate::Log;
use crate::append_times::AppendTimeIndex;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::error::is_damage;
use crate::folder::Folder;
use crate::index::Entry;
use crate::maintenance::Checkpoints;
use crate::producers::Producers;
use crate::recent::Recent;
use crate::segment::{Files, Segment};
use crate::state::State;
use crate::walk::{Access, Walk};

impl Log {
    /// Slow. Durably drops the batch that holds `to`, and all after it. Below
    /// [`Log::readable_start`] the log no longer knows its history, so it begins anew at offset 0.
    ///
    /// After an error the log is as it was, or [has failed](Log::has_failed). To go below the
    /// recovery point takes room for a checkpoint.
    pub fn truncate(&mut self, to: Offset) -> io::Result<()> {
        self.cut_at(to, None)
    }

    /// Slow. Like [`Log::truncate`] at or above [`Log::readable_start`], and keeps what it drops aside.
    pub fn truncate_keeping(&mut self, to: Offset, why: &str) -> io::Result<()> {
        self.cut_at(to.max(self.readable_start()), Some(why))
    }

    fn cut_at(&mut self, to: Offset, why_kept: Option<&str>) -> io::Result<()> {
        if to.max(Offset(0)) >= self.end() {
            return Ok(());
        }
        self.folder.usable()?;
        if to < self.readable_start() {
            return self.wipe();
        }
        self.folder.sync_segments(self.state.segments.iter().map(|segment| &segment.files))?;
        let state = self.state_before(to)?;
        let kept = state.segments.len() - 1;
        let (base, end) = (state.active().base, state.end());
        let aside = why_kept.map_or(Ok(None), |why| self.folder.set_aside_after(state.active(), why))?;

        // A damaged index may have been cut further back than the checkpoint counts it.
        let index_damaged = self.state.segments[kept].files.index_damaged.load(SeqCst);
        let checkpointed = end < self.checkpoints.claimed || index_damaged;
        if checkpointed {
            // First, or a crash would leave the log short of its recovery point.
            self.checkpoints.claimed = self.checkpoints.claimed.max(end);
            Checkpoint::of(&state, 0).store(&self.folder).inspect_err(|_| self.checkpoints.hasten())?;
            self.checkpoints = Checkpoints::at(&state);
        }
        self.state.segments[kept..].iter().for_each(|segment| segment.files.retire());
        self.state = state;
        if checkpointed {
            self.snapshots_stored(base);
        }
        if index_damaged {
            self.state.active().files.report_index_damage();
        }
        self.recent = Recent::default();
        self.generation += 1;
        self.synced_end = end;
        self.has_partial_write = false;
        self.folder.cut(self.state.active(), aside.as_deref()).map_err(|error| self.folder.fail(error))?;
        self.rewrite_journal();
        Ok(())
    }

    /// The state as it was before the batch that holds `offset`.
    fn state_before(&self, offset: Offset) -> io::Result<State> {
        let mut state = self.state.clone();
        let place = state.segments_below(offset);
        let whole = &self.state.segments[place];
        let cut = whole.boundary(offset)?;
        state.segments.truncate(place);
        state.segments.push(Segment {
            files: Files::new(&self.folder, whole.base, whole.files.rewrites),
            aborts: whole.load_aborts()?.iter().copied().filter(|span| span.marker < cut.offset).collect(),
            end: cut.offset,
            size: cut.position,
            max_timestamp: cut.max_before,
            index: whole.index.cut(&whole.files, cut.position)?,
            ..whole.clone()
        });
        if state.producers.any_batch_from(cut.offset) {
            // The checkpoint is usually much nearer than the segment's start.
            let checkpoint = Checkpoint::load(&self.folder).ok().flatten();
            let nearer = checkpoint.filter(|old| old.active().base == whole.base && old.end() <= cut.offset);
            state.producers = match nearer {
                Some(old) => replay(whole, old.active().tail(), cut, old.producers, &state.append_times)?,
                None => producers_at(&self.state.segments[..=place], cut, &state.append_times)?,
            };
        }
        state.epochs.truncate(cut.offset);
        state.append_times.truncate(cut.offset);
        state.ending.retain(|span| span.marker < cut.offset);
        state.displaced.retain(|it| it.by < cut.offset);
        state.exact_from = state.exact_from.min(cut.offset);
        state.cleaner.truncate(whole.base, cut.offset);
        state.start = state.start.min(cut.offset);
        state.evicted_until = state.evicted_until.min(cut.offset);
        state.high_watermark = state.high_watermark.min(cut.offset);
        Ok(state)
    }

    /// Durably makes this an empty log at offset 0.
    pub(crate) fn wipe(&mut self) -> io::Result<()> {
        self.folder.begin_wipe()?;
        self.state.segments.iter().for_each(|segment| segment.files.retire());
        self.replace(State::empty(&self.folder));
        self.folder.finish_wipe().map_err(|error| self.folder.fail(error))
    }

    /// Becomes an empty log, after its folder has been moved away.
    pub fn start_afresh(&mut self) {
        self.state.segments.iter().for_each(|segment| segment.files.retire());
        self.folder = Folder::new(self.folder.store.clone(), self.folder.dir.clone());
        self.replace(State::empty(&self.folder));
    }

    /// Continues from a state that the disk holds.
    pub(crate) fn replace(&mut self, state: State) {
        let fresh = Self::from_checkpoint(self.folder.clone(), self.config.clone(), state);
        *self = Self { generation: self.generation + 1, ..fresh };
    }
}

/// The producers as they were at a place in the last of these segments. One whose snapshot is damaged
/// gets them from those before it.
pub(crate) fn producers_at(
    segments: &[Segment],
    place: Entry,
    append_times: &AppendTimeIndex,
) -> io::Result<Producers> {
    let mut first = segments.len() - 1;
    let mut producers = loop {
        match Snapshot::read(&segments[first]) {
            Err(error) if is_damage(&error) && first > 0 => first -= 1,
            Err(_) => break Snapshot::load(&segments[first])?,
            read => break read?,
        }
    };
    for segment in &segments[first..] {
        let to = if segment.base < segments[segments.len() - 1].base { segment.tail() } else { place };
        producers = replay(segment, segment.boundary(segment.base)?, to, producers, append_times)?;
    }
    Ok(producers)
}

fn replay(
    segment: &Segment,
    from: Entry,
    to: Entry,
    mut producers: Producers,
    append_times: &AppendTimeIndex,
) -> io::Result<Producers> {
    if from.position < to.position {
        let file = segment.files.log.open(tailrace_host::Open::Existing)?;
        Walk::new(file, from, to.position, Access::Waiting).verify_all(|_, header| {
            producers.note(header, append_times.time_of(header.base).unwrap_or(segment.last_append));
            append_times.last().inspect(|latest| producers.trim(latest.time));
        })?;
    }
    // They were counted when it first happened.
    producers.evicted = 0;
    Ok(producers)
}
