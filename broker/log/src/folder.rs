//! A log's folder, and the steps that change its names safely: [`Folder`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tailrace_host::{Disk, Open};
use tailrace_types::{LeaderEpoch, Offset};

use crate::epochs::EpochStart;
use crate::error::SyncError;
use crate::segment::Segment;
use crate::set_aside::is_segment;
use crate::store::{CachedFile, Store};

pub const CHECKPOINT: &str = "checkpoint";
pub const JOURNAL: &str = "marks";
/// Tells a checkpoint that was lost from one that was never written.
pub const CHECKPOINTED: &str = "checkpointed";
/// The log has a remote prefix, so segments that are gone have not moved its start. It tells that to a start
/// whose checkpoint is lost.
pub const REMOTE: &str = "remote";
/// Present while a cut may not be durable yet.
pub const CUTTING: &str = "cutting";
/// Once this is present, the log is empty whatever else the folder holds.
pub const WIPING: &str = "wiping";

pub const LOG: &str = "log";
pub const INDEX: &str = "index";
pub const PRODUCERS: &str = "producers";
pub const ABORTS: &str = "aborts";
/// The segment that compaction is writing, and its index.
pub const CLEANED_FILES: [&str; 2] = ["draft.log", "draft.index"];

/// Far from overflow, however much is appended after it.
pub const MAX_OFFSET: Offset = Offset(i64::MAX / 2);

/// `ENFILE` and `EMFILE`.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

/// The base offset and the extension in the name of a segment's file.
pub fn parse_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    let base = Offset::from_wire(digits.parse().ok()?).filter(|base| *base <= MAX_OFFSET)?;
    Some((base, extension))
}

/// Whether compaction has replaced the file, or wrote it and was interrupted. `live` holds the
/// base and the count of rewrites of each segment in a checkpoint.
pub fn is_replaced(name: &str, live: &[(Offset, u32)]) -> bool {
    let Some((base, extension)) = parse_name(name) else { return false };
    let is_closed = live.last().is_some_and(|(active, _)| base < *active);
    let current = live.binary_search_by_key(&base, |(base, _)| *base).ok().map(|at| live[at].1);
    match extension.split_once('.') {
        Some((rewrites, LOG | INDEX)) => rewrites.parse().ok() != current,
        None if [LOG, INDEX].contains(&extension) => current.map_or(is_closed, |rewrites| rewrites > 0),
        None => is_closed && current.is_none(),
        Some(_) => false,
    }
}

/// A name which says that the segments below `base` are deleted. A deleted segment is renamed to
/// it when there is no room for a checkpoint that would say so.
#[derive(Clone, Copy)]
pub struct Tombstone {
    pub base: Offset,
    /// The epoch of the last deleted record.
    pub epoch: EpochStart,
    /// The log's start lies below `base`. The name says so, since a full disk has no room for [`REMOTE`].
    pub has_remote_prefix: bool,
}

impl Tombstone {
    pub fn extension(&self) -> String {
        let kind = if self.has_remote_prefix { "evicted" } else { "start" };
        format!("{}-{}.{kind}", self.epoch.epoch, self.epoch.first)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (base, extension) = parse_name(name)?;
        let (epoch, kind) =
            extension.split_once('.').filter(|(_, kind)| matches!(*kind, "start" | "evicted"))?;
        let (epoch, first) = epoch.split_once('-')?;
        let epoch =
            EpochStart { epoch: LeaderEpoch(epoch.parse().ok()?), first: Offset(first.parse().ok()?) };
        (epoch.first < base).then_some(Self { base, epoch, has_remote_prefix: kind == "evicted" })
    }
}

pub struct Folder {
    pub store: Arc<Store>,
    pub dir: PathBuf,
    /// Every sync covers it, if it is marked as unsynced.
    pub journal: Arc<CachedFile>,
    /// Held during syncs. The kernel reports a failure once, so of two syncs that overlap, one
    /// could succeed although its data is gone.
    syncing: Mutex<()>,
    failed: AtomicBool,
    pub names_unsynced: AtomicBool,
    pub parent_unsynced: AtomicBool,
    /// Whether any segment's index awaits a rebuild.
    pub index_damaged: AtomicBool,
}

impl Folder {
    pub fn new(store: Arc<Store>, dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            journal: CachedFile::new(&store, dir.join(JOURNAL)),
            store,
            dir,
            syncing: Mutex::new(()),
            failed: false.into(),
            names_unsynced: true.into(),
            parent_unsynced: true.into(),
            index_damaged: false.into(),
        })
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.store.disk
    }

    pub fn segment_path(&self, base: Offset, extension: &str) -> PathBuf {
        self.dir.join(format!("{:020}.{extension}", base.0))
    }

    pub fn rewritten_path(&self, base: Offset, rewrites: u32, extension: &str) -> PathBuf {
        match rewrites {
            0 => self.segment_path(base, extension),
            _ => self.segment_path(base, &format!("{rewrites}.{extension}")),
        }
    }

    /// The names in the folder, which need not exist.
    pub fn list(&self) -> io::Result<Vec<String>> {
        missing_is_fine(self.disk().list(&self.dir)).map(Option::unwrap_or_default)
    }

    pub fn touch(&self, name: &str) -> io::Result<()> {
        self.disk().open(&self.dir.join(name), Open::OrCreate).map(drop)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        missing_is_fine(self.disk().remove_file(&self.dir.join(name))).map(drop)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(SeqCst)
    }

    /// Stops the log for good: what is on the disk is no longer known.
    pub fn fail(&self, error: io::Error) -> io::Error {
        self.failed.store(true, SeqCst);
        error
    }

    pub fn usable(&self) -> io::Result<()> {
        if !self.has_failed() {
            return Ok(());
        }
        let dir = self.dir.display();
        Err(io::Error::other(format!(
            "the disk failed under the log in {dir}; check it, and restart the broker"
        )))
    }

    /// Makes what was written to `files`, and every name, durable.
    pub fn sync<'a>(&self, files: impl IntoIterator<Item = &'a Arc<CachedFile>>) -> Result<(), SyncError> {
        let _syncing = self.syncing.lock();
        self.usable().map_err(SyncError::Failed)?;
        match self.sync_file(&self.journal) {
            Err(SyncError::Deferred(error)) if error.kind() == io::ErrorKind::NotFound => {}
            synced => synced?,
        }
        files.into_iter().try_for_each(|cached| self.sync_file(cached))?;
        self.sync_names(&self.dir, &self.names_unsynced)?;
        let parent = self.dir.parent().filter(|parent| !parent.as_os_str().is_empty());
        self.sync_names(parent.unwrap_or(Path::new(".")), &self.parent_unsynced)
    }

    fn sync_file(&self, cached: &Arc<CachedFile>) -> Result<(), SyncError> {
        if !cached.unsynced.load(SeqCst) {
            return Ok(());
        }
        let file = cached.open(Open::Existing).map_err(SyncError::Deferred)?;
        cached.unsynced.store(false, SeqCst);
        file.sync().map_err(|error| SyncError::Failed(self.fail(error)))
    }

    /// Comes before the journal's file is removed.
    pub fn close_journal(&self) {
        self.journal.unsynced.store(false, SeqCst);
        self.journal.close();
    }

    fn sync_names(&self, dir: &Path, unsynced: &AtomicBool) -> Result<(), SyncError> {
        if !unsynced.swap(false, SeqCst) {
            return Ok(());
        }
        self.disk().sync_dir(dir).map_err(|error| {
            unsynced.store(true, SeqCst);
            let never_opened = error.kind() == io::ErrorKind::NotFound
                || error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code));
            if never_opened { SyncError::Deferred(error) } else { SyncError::Failed(self.fail(error)) }
        })
    }

    pub fn sync_changed_names(&self) -> Result<(), SyncError> {
        self.names_unsynced.store(true, SeqCst);
        self.sync([])
    }

    /// Durably ends the log where this segment ends. Later segments go to `kept`, if there is one.
    pub fn cut(&self, last: &Segment, kept: Option<&Path>) -> io::Result<()> {
        let (base, size) = (last.base, last.size);
        // It would make damage of what is cut, and of what comes in its place.
        missing_is_fine(self.journal.change(Open::Existing, |file| file.set_size(0)))?;
        // The checkpoint that allows this cut must not be undone after it.
        self.sync([])?;
        // If we die before the syncs, the files look cut, yet a power cut could bring the old
        // bytes back behind newer ones. A full disk may refuse the marker, and must still be cut.
        let _ = self.touch(CUTTING);
        for name in self.list()?.iter().rev() {
            match kept.filter(|_| is_segment(name)) {
                _ if parse_name(name).is_none_or(|(other, _)| other <= base) => {}
                Some(kept) => self.disk().rename(&self.dir.join(name), &kept.join(name))?,
                None => self.remove(name)?,
            }
        }
        kept.map_or(Ok(()), |kept| self.disk().sync_dir(kept))?;
        let file = CachedFile::new(&self.store, last.files.log.path.clone());
        missing_is_fine(file.change(Open::Existing, |file| file.set_size(size)))?;
        self.names_unsynced.store(true, SeqCst);
        self.sync([&file])?;
        self.remove(CUTTING)
    }

    /// Decides to empty the log, needing no room if it has a checkpoint. After an error nothing
    /// has changed.
    pub fn begin_wipe(&self) -> io::Result<()> {
        self.disk().create_dir_all(&self.dir)?;
        match missing_is_fine(self.disk().rename(&self.dir.join(CHECKPOINT), &self.dir.join(WIPING)))? {
            Some(()) => Ok(()),
            None => self.touch(WIPING),
        }
    }

    pub fn finish_wipe(&self) -> io::Result<()> {
        self.clear()?;
        self.end_wipe()
    }

    /// After [`Folder::begin_wipe`]. What is written from then on counts only after [`Folder::end_wipe`].
    pub fn clear(&self) -> io::Result<()> {
        self.close_journal();
        self.sync_changed_names()?;
        for name in self.list()?.iter().filter(|name| *name != WIPING) {
            self.remove(name)?;
        }
        Ok(self.sync_changed_names()?)
    }

    pub fn end_wipe(&self) -> io::Result<()> {
        self.remove(WIPING)?;
        Ok(self.sync_changed_names()?)
    }

    /// Removes half-written checkpoints, and the files of segments below the first that is `live`.
    /// Until a checkpoint lists those, its tombstone stays, emptied, and so do replaced segments.
    pub fn sweep(
        &self,
        live: &[(Offset, u32)],
        checkpointed: bool,
        has_remote_prefix: bool,
    ) -> io::Result<()> {
        for name in self.list()? {
            let is_tombstone = Tombstone::parse(&name).is_some();
            let is_old = parse_name(&name).is_some_and(|(base, _)| base < live[0].0);
            if is_old
                || name.ends_with(".tmp")
                || (checkpointed && name == REMOTE && !has_remote_prefix)
                || (checkpointed && (is_tombstone || is_replaced(&name, live)))
            {
                self.remove(&name)?;
            } else if is_tombstone {
                self.disk().open(&self.dir.join(name), Open::Existing)?.set_size(0)?;
            }
        }
        Ok(())
    }
}

pub fn missing_is_fine<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
