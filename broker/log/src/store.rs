//! What a broker's logs share, the disk and a bounded number of open files: [`Store`].

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tailrace_host::{Disk, File, Open, is_out_of_files};

use crate::MakeSetAsideDir;

pub struct Store {
    make_set_aside_dir: OnceLock<MakeSetAsideDir>,
    pub(crate) disk: Arc<dyn Disk>,
    max_open_files: usize,
    /// The open files, in the order in which they are considered for closing. Only opening a file
    /// takes this lock.
    open: Mutex<VecDeque<Weak<CachedFile>>>,
    /// Files that were closed here while a reply or a job had them. They count as open until it ends.
    pinned: Mutex<Vec<Weak<dyn File>>>,
    /// The length of `pinned`, which every fetch reads.
    pinned_at_most: AtomicUsize,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>, max_open_files: usize) -> Arc<Store> {
        let (make_set_aside_dir, open, pinned, pinned_at_most) = Default::default();
        Arc::new(Self {
            make_set_aside_dir,
            disk,
            max_open_files: max_open_files.max(1),
            open,
            pinned,
            pinned_at_most,
        })
    }

    /// Until this is called, what is cut off a log is dropped.
    pub fn set_cuts_aside_with(&self, make_set_aside_dir: MakeSetAsideDir) {
        self.make_set_aside_dir.get_or_init(|| make_set_aside_dir);
    }

    pub(crate) fn make_set_aside_dir(&self) -> Option<&MakeSetAsideDir> {
        self.make_set_aside_dir.get()
    }

    pub fn max_open_files(&self) -> usize {
        self.max_open_files
    }

    /// How many files only replies and jobs keep open.
    pub fn pinned_files(&self) -> usize {
        let mut pinned = self.pinned.lock();
        pinned.retain(|file| file.strong_count() > 0);
        self.pinned_at_most.store(pinned.len(), Relaxed);
        pinned.len()
    }

    /// While this holds, replies must copy their records, and keep no more files open.
    pub fn is_short_of_files(&self) -> bool {
        let limit = self.max_open_files.div_ceil(4);
        self.pinned_at_most.load(Relaxed) >= limit && self.pinned_files() >= limit
    }

    /// Counts a newly opened file. However many are pinned, the logs keep an eighth to work with.
    fn admit(&self, file: &Arc<CachedFile>) {
        let room =
            self.max_open_files.saturating_sub(self.pinned_files()).max(self.max_open_files.div_ceil(8));
        self.close_down_to(room - 1, Some(file));
    }

    /// Closes files that were not used since they were last considered.
    fn close_down_to(&self, count: usize, newcomer: Option<&Arc<CachedFile>>) {
        let mut open = self.open.lock();
        let (mut victims, mut chances) = (Vec::new(), 0..open.len());
        while open.len() > count {
            match open.pop_front().and_then(|file| file.upgrade()) {
                Some(spared) if chances.next().is_some() && spared.used.swap(false, Relaxed) => {
                    open.push_back(Arc::downgrade(&spared))
                }
                victim => victims.extend(victim),
            }
        }
        open.extend(newcomer.map(Arc::downgrade));
        drop(open);
        victims.iter().for_each(|victim| victim.close());
    }
}

/// A file that is opened when it is needed, and closed when others need the room.
pub(crate) struct CachedFile {
    store: Arc<Store>,
    pub path: PathBuf,
    opened: Mutex<Option<Arc<dyn File>>>,
    used: AtomicBool,
    /// Set after a write, and cleared before a sync.
    pub unsynced: AtomicBool,
}

impl CachedFile {
    pub fn new(store: &Arc<Store>, path: PathBuf) -> Arc<Self> {
        let (opened, used, unsynced) = Default::default();
        Arc::new(Self { store: store.clone(), path, opened, used, unsynced })
    }

    pub fn if_open(&self) -> Option<Arc<dyn File>> {
        let file = self.opened.lock().clone()?;
        self.used.store(true, Relaxed);
        Some(file)
    }

    pub fn open(self: &Arc<Self>, mode: Open) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.if_open() {
            return Ok(file);
        }
        let file = match self.store.disk.open(&self.path, mode) {
            Err(error) if is_out_of_files(&error) => {
                let half = self.store.open.lock().len() / 2;
                self.store.close_down_to(half, None);
                self.store.disk.open(&self.path, mode)
            }
            opened => opened,
        }?;
        let raced = self.opened.lock().replace(file.clone());
        if raced.is_none() {
            self.store.admit(self);
        }
        Ok(file)
    }

    /// Runs a write, and notes that even a failed one needs a sync.
    pub fn change(
        self: &Arc<Self>,
        mode: Open,
        write: impl FnOnce(&dyn File) -> io::Result<()>,
    ) -> io::Result<()> {
        let result = write(&*self.open(mode)?);
        self.unsynced.store(true, SeqCst);
        result
    }

    pub fn close(&self) {
        let closed = self.opened.lock().take();
        if let Some(file) = closed.filter(|closed| Arc::strong_count(closed) > 1) {
            let mut pinned = self.store.pinned.lock();
            pinned.push(Arc::downgrade(&file));
            self.store.pinned_at_most.store(pinned.len(), Relaxed);
        }
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        self.close();
    }
}
