//! One file of batches, with its index: [`Segment`].

use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tailrace_host::{File, Open};
use tailrace_types::{Offset, Timestamp};

use crate::aborts::Aborts;
use crate::batch::{Header, NO_TIMESTAMP};
use crate::checkpoint::Snapshot;
use crate::error::is_damage;
use crate::folder::{CLEANED_FILES, Folder, INDEX, LOG};
use crate::gaps::Sample;
use crate::index::{self, Entry, Index};
use crate::producers::Producers;
use crate::store::CachedFile;
use crate::walk::{Access, Walk};

/// What a segment shares with the jobs that read it.
pub struct Files {
    pub folder: Arc<Folder>,
    /// How often compaction has rewritten the segment. Each time its files get new names.
    pub rewrites: u32,
    pub log: Arc<CachedFile>,
    pub index: Arc<CachedFile>,
    retired: AtomicBool,
    pub index_damaged: AtomicBool,
    pub samples: Mutex<Vec<Sample>>,
}

impl Files {
    pub fn new(folder: &Arc<Folder>, base: Offset, rewrites: u32) -> Arc<Self> {
        Self::at(folder, rewrites, [LOG, INDEX].map(|kind| folder.rewritten_path(base, rewrites, kind)))
    }

    /// Where compaction writes a segment before it takes the place of others.
    pub fn cleaned(folder: &Arc<Folder>) -> Arc<Self> {
        Self::at(folder, 0, CLEANED_FILES.map(|name| folder.dir.join(name)))
    }

    fn at(folder: &Arc<Folder>, rewrites: u32, paths: [PathBuf; 2]) -> Arc<Self> {
        let [log, index] = paths.map(|path| CachedFile::new(&folder.store, path));
        let (retired, index_damaged, samples) = Default::default();
        Arc::new(Self { folder: folder.clone(), rewrites, log, index, retired, index_damaged, samples })
    }

    /// Comes before the files are cut or deleted. A job that then finds them retired, after it
    /// has read them, drops what it read.
    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
        for file in [&self.log, &self.index] {
            file.unsynced.store(false, SeqCst);
            file.close();
        }
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    pub fn report_index_damage(&self) {
        self.index_damaged.store(true, SeqCst);
        self.folder.index_damaged.store(true, SeqCst);
    }
}

/// A clone is a view for a job: later appends lie past its `size`.
#[derive(Clone)]
pub struct Segment {
    pub files: Arc<Files>,
    pub base: Offset,
    pub end: Offset,
    /// An empty segment need not have a file.
    pub size: u64,
    pub max_timestamp: Timestamp,
    pub first_append: Timestamp,
    /// None of its batches arrived later than this.
    pub last_append: Timestamp,
    pub index: Index,
    /// The producers as they were at `base`.
    pub snapshot: Snapshot,
    /// Whether one of them had a transaction open, so that the snapshot cannot be done without.
    pub begins_in_transaction: bool,
    pub aborts: Aborts,
}

impl Segment {
    pub fn new(folder: &Arc<Folder>, base: Offset, producers: &Producers) -> Self {
        Self {
            files: Files::new(folder, base, 0),
            base,
            end: base,
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            first_append: NO_TIMESTAMP,
            last_append: NO_TIMESTAMP,
            index: Index::default(),
            snapshot: Snapshot::of(producers),
            begins_in_transaction: producers.first_open().is_some(),
            aborts: Aborts::default(),
        }
    }

    pub fn head(&self) -> Entry {
        Entry { offset: self.base, position: 0, max_before: NO_TIMESTAMP }
    }

    /// What its age goes by. As in Kafka, that is the records' own timestamps where they have any.
    pub fn newest(&self) -> Timestamp {
        if self.max_timestamp.0 >= 0 { self.max_timestamp } else { self.last_append }
    }

    /// Where the next batch goes.
    pub fn tail(&self) -> Entry {
        Entry { offset: self.end, position: self.size, max_before: self.max_timestamp }
    }

    /// Creates the file if this segment may not have one yet.
    pub fn prepare(&self) -> io::Result<()> {
        let Files { folder, log, .. } = &*self.files;
        if self.size > 0 {
            return Ok(());
        }
        if folder.parent_unsynced.load(SeqCst) {
            folder.disk().create_dir_all(&folder.dir)?;
        }
        log.open(Open::OrCreate)?;
        folder.names_unsynced.store(true, SeqCst);
        Ok(())
    }

    /// Writes after the last batch. The bytes count once their batches are noted.
    pub fn write(&self, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.files.log.change(Open::Existing, |file| {
            self.check_size(file)?;
            file.write_all_at(parts, self.size)
        })
    }

    /// To grow a file that someone has shortened would hide that behind zeros, which readers of the
    /// latest batches would be sent unchecked.
    fn check_size(&self, file: &dyn File) -> io::Result<()> {
        match file.size()? {
            size if size < self.size => {
                let why = format!("{} has {size} of its {} bytes", self.files.log.path.display(), self.size);
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, why))
            }
            _ => Ok(()),
        }
    }

    /// Removes what a failed write left.
    pub fn trim(&self) -> io::Result<()> {
        self.files.log.change(Open::Existing, |file| match file.size()? > self.size {
            true => file.set_size(self.size),
            false => Ok(()),
        })
    }

    pub fn note(&mut self, header: &Header, time: Timestamp, index_interval_bytes: u32) {
        if self.size == 0 {
            self.first_append = time;
        } else if self.index.wants_entry
            || self.size.saturating_sub(self.index.last_position) >= index_interval_bytes.into()
        {
            let entry = self.tail();
            self.index.push(&self.files, entry);
        }
        self.end = header.end();
        self.size += header.size as u64;
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        self.last_append = self.last_append.max(time);
    }

    pub fn walk_at(&self, at: Entry, access: Access) -> io::Result<Walk> {
        let file = match access {
            Access::Cached => self.files.log.if_open().ok_or(io::ErrorKind::WouldBlock)?,
            Access::Waiting => self.files.log.open(Open::Existing)?,
        };
        Ok(Walk::new(file, at, self.size, access))
    }

    /// Walks from the last index entry that is `early`, or else from the segment's start.
    pub fn walk(&self, access: Access, early: impl Fn(&Entry) -> bool) -> io::Result<Walk> {
        let mut walk = self.walk_at(self.head(), access)?;
        if let Some((_, entry)) = self.index.last_where(&self.files, access, early)? {
            walk.at = entry;
            match walk.peek() {
                Ok(Some(_)) => {}
                Err(error) if !is_damage(&error) => return Err(error),
                _ => {
                    self.files.report_index_damage();
                    walk.at = self.head();
                }
            }
        }
        Ok(walk)
    }

    /// The last place at or before `offset` that is known without reading a batch.
    pub fn place_before(&self, offset: Offset) -> io::Result<Entry> {
        let found = self.index.last_where(&self.files, Access::Waiting, |entry| entry.offset <= offset)?;
        Ok(found.map_or(self.head(), |(_, entry)| entry))
    }

    /// The first place after `offset` that is known without reading a batch.
    pub fn place_after(&self, offset: Offset) -> io::Result<Entry> {
        Ok(self.index.first_after(&self.files, offset)?.unwrap_or(self.tail()))
    }

    /// Where the batch that holds `offset` begins. It does not read a batch that begins there,
    /// so a log can be cut at a damaged one.
    pub fn boundary(&self, offset: Offset) -> io::Result<Entry> {
        if offset <= self.base {
            return Ok(self.head());
        }
        let mut walk = self.walk(Access::Waiting, |entry| entry.offset < offset)?;
        while walk.at.offset < offset {
            match walk.peek()? {
                Some(header) if header.end() <= offset => walk.pass(&header),
                _ => break,
            }
        }
        Ok(walk.at)
    }

    /// Writes the index's file anew, with as many entries as it had, since checkpoints count them.
    pub fn rebuild_index(&self) -> io::Result<()> {
        let count = self.index.written;
        if count == 0 {
            return Ok(());
        }
        let covered = self.index.unwritten.first().map_or(self.size, |entry| entry.position);
        let step = covered.div_ceil(count as u64);
        let mut entries = Vec::new();
        let mut walk = Walk::new(self.files.log.open(Open::Existing)?, self.head(), covered, Access::Waiting);
        walk.verify_all(|at, header| {
            while entries.len() < count && entries.len() as u64 * step < at.position + header.size as u64 {
                entries.push(*at);
            }
        })?;
        entries.resize(count, entries.last().copied().unwrap_or(self.head()));
        // The open file may be one that was deleted.
        self.files.index.close();
        index::write(&self.files, 0, &entries)
    }
}
