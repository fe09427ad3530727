//! Opening a log: its checkpoint, and then whatever lies past the recovery point.

use std::io;
use std::iter::Peekable;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::vec;

use tailrace_host::{File, Open, is_device_error};
use tailrace_types::{Offset, Timestamp};

use crate::append::check_succession;
use crate::append_times::AppendTimeIndex;
use crate::batch::Header;
use crate::checkpoint::Checkpoint;
use crate::epochs::Epochs;
use crate::error::{damage, is_damage, is_full};
use crate::folder::{
    CHECKPOINTED, CLEANED_FILES, CUTTING, Folder, LOG, MAX_OFFSET, Tombstone, WIPING, is_replaced,
    missing_is_fine, parse_name,
};
use crate::hole::Hole;
use crate::journal::Progress;
use crate::producers::Producers;
use crate::segment::Files;
use crate::state::State;
use crate::walk::{Access, Walk};
use crate::{AppendTime, Log, LogConfig, OpenError, Store, salvage};

/// A batch whose timestamp is this far past the last append time that survived has lost its own.
const LOST_ENTRY_MS: i64 = 60_000;

type JournaledTimes = Peekable<vec::IntoIter<AppendTime>>;

/// How far a start goes to open a damaged log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recovery {
    /// Do without a checkpoint or a segment that is lost.
    pub salvages: bool,
    /// The checkpoint is lost, so any batch may have been synced, and any segment rewritten.
    rebuilds: bool,
    /// Nobody has a copy of the damage below this offset.
    pub passes_below: Offset,
}

impl Log {
    /// Slow. Opens the log in `dir`, which is empty if there is no such folder. It checks the
    /// batches past the recovery point, of which [`Log::close`] leaves none. It cuts a torn tail, and
    /// stops at damage: see [`Log::interruption`].
    pub fn open(store: Arc<Store>, dir: PathBuf, config: LogConfig) -> Result<Log, OpenError> {
        Log::recover(store, dir, config, Recovery::default())
    }

    /// Slow. Opens a log that [`Log::open`] calls damaged. What its segments lack becomes damage in
    /// place, and a lost checkpoint is worked out from them.
    pub fn salvage(store: Arc<Store>, dir: PathBuf, config: LogConfig) -> Result<Log, OpenError> {
        Log::recover(store, dir, config, Recovery { salvages: true, ..Recovery::default() })
    }

    pub(crate) fn recover(
        store: Arc<Store>,
        dir: PathBuf,
        config: LogConfig,
        recovery: Recovery,
    ) -> Result<Log, OpenError> {
        let folder = Folder::new(store, dir.clone());
        recover(folder, config, recovery).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => OpenError::Damaged { dir, why: error.to_string() },
            io::ErrorKind::Unsupported if error.raw_os_error().is_none() => {
                OpenError::Newer { dir, why: error.to_string() }
            }
            _ => OpenError::Io(error),
        })
    }

    /// Takes in the valid batches past the recovery point, in the active segment and the `later` ones.
    fn check_tail(&mut self, later: Vec<(Offset, u32)>, recovery: Recovery) -> io::Result<bool> {
        let (recovery_point, mut later) = (self.end(), later.into_iter().peekable());
        let (progress, append_times) = self.journal.load()?;
        let undated_until = match append_times.first() {
            None => MAX_OFFSET,
            Some(first) if self.state.append_times.last().is_none() => first.offset,
            _ => recovery_point,
        };
        let mut append_times = append_times.into_iter().peekable();
        let torn = loop {
            // Compaction has joined those segments to this one.
            let is_rewritten = self.state.active().files.rewrites > 0 && recovery.rebuilds;
            let next_base = later.peek().map(|(base, _)| *base).filter(|_| !is_rewritten);
            let stopped = self.check_active(next_base, &progress, &mut append_times)?;
            while later.next_if(|(base, _)| is_rewritten && *base < self.end()).is_some() {}
            if let Some((base, rewrites)) = later.next_if(|(base, _)| *base == self.end()) {
                self.state.roll();
                self.state.active_mut().files = Files::new(&self.folder, base, rewrites);
                continue;
            }
            let next_base = later.peek().map(|(base, _)| *base);
            let synced = progress.synced;
            let Some(why) = stopped
                .or_else(|| next_base.map(|base| format!("the next segment begins at {base}")))
                .or_else(|| (self.end() < synced).then(|| format!("it was synced up to offset {synced}")))
            else {
                break None;
            };
            match Hole::after(&self.state, next_base, &progress, recovery.rebuilds, &why)? {
                None => break Some(why),
                Some(hole) if hole.start.offset < recovery.passes_below => {
                    self.pass(&hole, &mut append_times)?
                }
                Some(hole) => {
                    self.interrupted = Some(Box::new((hole, recovery)));
                    break None;
                }
            }
        };
        self.undated = recovery_point..undated_until.clamp(recovery_point, self.end());
        if self.is_interrupted() {
            return Ok(false);
        }
        if let Some(why) = &torn {
            self.cut_torn_tail(why)?;
        }
        if torn.is_some() || append_times.peek().is_some() {
            self.rewrite_journal();
        }
        if self.end() > recovery_point {
            self.journal.resume(&self.state.epochs, progress.synced.min(self.end()))?;
        }
        Ok(torn.is_some())
    }

    /// Leaves out the guessed append times, which the next start would believe.
    pub(crate) fn rewrite_journal(&mut self) {
        let known = self.state.append_times.replacing(self.undated.clone(), None);
        self.journal.rewrite(self.checkpoints.recovery_point(), &known);
    }

    fn cut_torn_tail(&self, why: &str) -> io::Result<()> {
        let (dir, last) = (&self.folder.dir, self.state.active());
        let kept = match self.folder.set_aside_after(last, &format!("a crash tore it: {why}")) {
            // None of it was synced, and a full disk must still start.
            Err(error) if is_full(&error) => None,
            kept => kept?,
        };
        tracing::warn!(?dir, end = %self.end(), why, ?kept, "cutting off a log's torn tail");
        self.folder.cut(last, kept.as_deref())
    }

    fn pass(&mut self, hole: &Hole, append_times: &mut JournaledTimes) -> io::Result<()> {
        let stand_in = hole.stand_in();
        let time = self.recover_time(&stand_in, append_times);
        self.state.active().prepare()?;
        self.state.note(&stand_in, time, 0);
        salvage::pad(self.state.active())?;
        // No reader could find its way through the hole to the batch behind it.
        self.state.active_mut().index.wants_entry = true;
        self.checkpoints.hasten();
        Ok(())
    }

    /// Reads on in the active segment, at most to `next_base`. Returns why it stopped early.
    fn check_active(
        &mut self,
        next_base: Option<Offset>,
        progress: &Progress,
        append_times: &mut JournaledTimes,
    ) -> io::Result<Option<String>> {
        let active = self.state.active();
        let Some(file) = missing_is_fine(active.files.log.open(Open::Existing))? else { return Ok(None) };
        // A process that died may have cut the file without syncing it.
        active.files.log.unsynced.store(true, SeqCst);
        let size = file.size()?;
        if size > active.size {
            file.sync_and_uncache()?;
        }
        match self.take_in(&file, size, next_base, progress, append_times) {
            Err(error) if is_device_error(&error) => {
                // A device that has merely gone away fails this sync too, and then nothing is cut.
                // A full disk may refuse the marker, and must still start.
                let _ = self.folder.touch(CUTTING);
                self.folder.sync_changed_names()?;
                let readable = file.readable_until(self.state.active().size)?;
                let torn = self.take_in(&file, readable, next_base, progress, append_times)?;
                let is_short = readable < size && Some(self.end()) != next_base;
                Ok(is_short.then(|| format!("byte {readable} cannot be read: {error}")).or(torn))
            }
            checked => checked,
        }
    }

    /// Like [`Log::check_active`], within the file's first `size` bytes.
    fn take_in(
        &mut self,
        file: &Arc<dyn File>,
        size: u64,
        next_base: Option<Offset>,
        progress: &Progress,
        append_times: &mut JournaledTimes,
    ) -> io::Result<Option<String>> {
        let mut walk = Walk::new(file.clone(), self.state.active().tail(), size, Access::Waiting);
        while Some(self.end()) != next_base {
            let header = match self.next_valid(&mut walk, progress) {
                Ok(Some(header)) => header,
                Ok(None) => break,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Ok(Some(error.to_string()));
                }
                Err(error) => return Err(error),
            };
            let time = self.recover_time(&header, append_times);
            self.state.note(&header, time, self.config.index_interval_bytes);
            walk.pass(&header);
        }
        Ok(None)
    }

    fn next_valid(&self, walk: &mut Walk, progress: &Progress) -> io::Result<Option<Header>> {
        let Some(header) = walk.peek()? else { return Ok(None) };
        check_succession(&header, self.end(), self.state.epochs.last()).map_err(damage)?;
        if !progress.admits(&header) {
            return Err(damage(format!("the batch has leader epoch {}, against the journal", header.epoch)));
        }
        walk.verify(&header)?;
        Ok(Some(header))
    }

    /// When a batch was appended: by the journal, or where that was lost, by its own timestamp.
    fn recover_time(&mut self, header: &Header, journaled: &mut JournaledTimes) -> Timestamp {
        let append_times = &mut self.state.append_times;
        while let Some(entry) = journaled.next_if(|entry| entry.offset < header.end()) {
            append_times.push(entry);
        }
        let own = header.max_timestamp.max(Timestamp(0));
        let lost = |last: AppendTime| {
            journaled.peek().is_none() && own.0.saturating_sub(last.time.0) > LOST_ENTRY_MS
        };
        if append_times.last().is_none_or(lost) {
            append_times.push(AppendTime { offset: header.base, time: own });
        }
        append_times.last().map_or(own, |entry| entry.time)
    }
}

fn recover(folder: Arc<Folder>, config: LogConfig, recovery: Recovery) -> io::Result<Log> {
    let mut names = folder.list()?;
    if names.iter().any(|name| name == WIPING) {
        folder.finish_wipe()?;
        names.clear();
    }
    let mut log = match load(&folder, &names) {
        Err(error) if recovery.salvages && is_damage(&error) => rebuild(folder, config, &names, recovery)?,
        state => resume(folder, config, &names, state?, recovery)?,
    };
    if log.is_interrupted() {
        return Ok(log);
    }
    let live = log.state.listing(0);
    if names.iter().any(|name| Tombstone::parse(name).is_some() || is_replaced(name, &live)) {
        log.checkpoints.hasten();
    }
    for cleaned in names.iter().filter(|name| CLEANED_FILES.contains(&name.as_str())) {
        // The next compaction tries again.
        let _ = log.folder.remove(cleaned);
    }
    Ok(log)
}

fn resume(
    folder: Arc<Folder>,
    config: LogConfig,
    names: &[String],
    state: State,
    recovery: Recovery,
) -> io::Result<Log> {
    match check_sizes(&folder, &state) {
        Err(error) if recovery.salvages && is_damage(&error) => {
            state.segments.iter().filter(|segment| segment.size > 0).try_for_each(salvage::pad)?;
            folder.names_unsynced.store(true, SeqCst);
            folder.sync(state.segments.iter().map(|segment| &segment.files.log))?;
        }
        checked => checked?,
    }
    let bases = names.iter().filter_map(|name| parse_name(name)).filter(|(_, extension)| *extension == LOG);
    let later = bases.filter(|(base, _)| *base > state.active().base).map(|(base, _)| (base, 0)).collect();
    let mut log = Log::from_checkpoint(folder, config, state);
    let was_cut = log.check_tail(later, recovery)?;
    if !was_cut && !log.is_interrupted() && names.iter().any(|name| name == CUTTING) {
        log.folder.cut(log.state.active(), None)?;
        log.rewrite_journal();
    }
    Ok(log)
}

/// Reads every segment, for want of a checkpoint.
fn rebuild(folder: Arc<Folder>, config: LogConfig, names: &[String], recovery: Recovery) -> io::Result<Log> {
    let state = salvage::first_state(&folder, names)?;
    let later = salvage::segments_in(names).split_off(1);
    let mut log = Log::from_checkpoint(folder, config, state);
    log.check_tail(later, Recovery { rebuilds: true, ..recovery })?;
    let rewritten = log.state.segments.iter().rfind(|segment| segment.files.rewrites > 0);
    if let Some(end) = rewritten.map(|segment| segment.end) {
        log.state.cleaner.advance_horizon(end);
        if end == log.end() {
            log.state.roll();
        }
    }
    log.checkpoints.hasten();
    Ok(log)
}

fn load(folder: &Arc<Folder>, names: &[String]) -> io::Result<State> {
    let checkpointed = names.iter().any(|name| name == CHECKPOINTED);
    let mut state = match Checkpoint::load(folder)? {
        Some(state) => {
            folder.parent_unsynced.store(false, SeqCst);
            if !checkpointed {
                // The first checkpoint may have its name only in the page cache.
                folder.sync([])?;
            }
            state
        }
        None if checkpointed => {
            return Err(damage("its checkpoint is missing"));
        }
        None => State::empty(folder),
    };
    let tombstone = names.iter().rev().find_map(|name| Tombstone::parse(name));
    if let Some(tombstone) = tombstone.filter(|tombstone| tombstone.base > state.first_base()) {
        let start = state.start;
        state = without_deleted(folder, state, tombstone);
        if tombstone.has_remote_prefix {
            (state.start, state.was_tiered) = (start, true);
        }
    }
    let first = state.first_base();
    state.forget_before(first);
    Ok(state)
}

fn without_deleted(
    folder: &Arc<Folder>,
    mut state: State,
    Tombstone { base, epoch, .. }: Tombstone,
) -> State {
    if base <= state.active().base {
        state.forget_before(base);
        state.start = state.start.max(base);
        state.high_watermark = state.high_watermark.max(base);
        state
    } else if base == state.end() {
        State::starting_at(folder, base, state.epochs, state.append_times, state.producers)
    } else {
        // What the checkpoint knows is out of date, and the records that would update it are gone.
        let mut epochs = Epochs::default();
        epochs.note(epoch.epoch, epoch.first);
        State::starting_at(folder, base, epochs, AppendTimeIndex::default(), Producers::default())
    }
}

fn check_sizes(folder: &Folder, state: &State) -> io::Result<()> {
    for segment in state.segments.iter().filter(|segment| segment.size > 0) {
        let path = &segment.files.log.path;
        let file = missing_is_fine(folder.disk().open(path, Open::Existing))?;
        let size = file.ok_or_else(|| damage(format!("{} is missing", path.display())))?.size()?;
        if size < segment.size {
            return Err(damage(format!(
                "{} has {size} bytes of the {} that were synced",
                path.display(),
                segment.size
            )));
        }
    }
    Ok(())
}
