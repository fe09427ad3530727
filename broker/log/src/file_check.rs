//! Whether a running log's files are still where it put them: [`FileCheck`].
//!
//! A deleted file goes on taking writes for as long as it is open, so only a look by name shows it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_host::{File, Open};
use tailrace_types::Offset;

use crate::folder::{Folder, missing_is_fine};
use crate::recent::Recent;
use crate::segment::{Files, Segment};
use crate::set_aside::copy;
use crate::{Log, salvage};

pub struct FileCheck {
    folder: Arc<Folder>,
    /// The files, base and size of each, newest first.
    segments: Vec<(Arc<Files>, Offset, u64)>,
    active_base: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// Where the segment begins.
    pub offset: Offset,
    /// What is appended now would be lost at the next start.
    pub loses_appends: bool,
    pub why: String,
}

/// Writes a deleted segment again, from the open file that still has its bytes.
pub struct Rescue {
    files: Arc<Files>,
    open: Arc<dyn File>,
}

impl Rescue {
    fn of(segment: &Segment) -> Option<Rescue> {
        Some(Rescue { open: segment.files.log.if_open()?, files: segment.files.clone() })
    }

    /// Slow. Returns whether the file was missing, and there was room for its bytes.
    pub fn run(self, has_room: impl FnOnce(usize) -> bool) -> io::Result<bool> {
        let (disk, path) = (self.files.folder.disk(), &self.files.log.path);
        let size = self.open.size()?;
        if missing_is_fine(disk.open(path, Open::Existing))?.is_some() || !has_room(size as usize) {
            return Ok(false);
        }
        let write = || copy(&*self.open, 0..size, &*disk.open(path, Open::OrCreate)?);
        write().inspect_err(|_| _ = disk.remove_file(path))?;
        self.files.log.close();
        disk.sync_dir(&self.files.folder.dir).map(|()| true)
    }
}

impl Log {
    /// A job that looks at the newest `segments`. Maintenance, compaction and truncation move files, so
    /// what it finds while one of those is in progress proves nothing.
    pub fn check_files(&self, segments: usize) -> FileCheck {
        let live = self.state.segments.iter().rev().filter(|it| it.size > 0 && it.end > self.start());
        FileCheck {
            folder: self.folder.clone(),
            segments: live.take(segments).map(|it| (it.files.clone(), it.base, it.size)).collect(),
            active_base: self.state.active().base,
        }
    }

    /// A job for the closed segment that begins at `base`, if its file is still open. Nothing may change the
    /// log's files until it is finished.
    pub fn begin_rescue(&self, base: Offset) -> Option<Rescue> {
        let segment = self.state.segments.iter().rev().skip(1).find(|segment| segment.base == base)?;
        Rescue::of(segment)
    }

    /// The same for every segment, of a log that takes no more appends.
    pub fn begin_rescues(&self) -> Vec<Rescue> {
        self.state.segments.iter().filter_map(Rescue::of).collect()
    }

    /// Lets appends go on behind an active segment that was shortened. What it lacks is then damage
    /// like any other.
    pub fn accept_shortening(&mut self) -> io::Result<()> {
        self.recent = Recent::default();
        if self.state.active().size == 0 { Ok(()) } else { salvage::pad(self.state.active()) }
    }
}

impl FileCheck {
    pub fn file_count(&self) -> usize {
        self.segments.len()
    }

    pub fn run(self) -> io::Result<Option<Missing>> {
        let has_folder = || missing_is_fine(self.folder.disk().list(&self.folder.dir)).map(|it| it.is_some());
        if self.segments.is_empty() && !self.folder.parent_unsynced.load(SeqCst) && !has_folder()? {
            let why = format!("{} is missing", self.folder.dir.display());
            return Ok(Some(Missing { offset: self.active_base, loses_appends: true, why }));
        }
        for (files, offset, written) in self.segments {
            let (path, is_active) = (&files.log.path, offset == self.active_base);
            let Some(file) = missing_is_fine(self.folder.disk().open(path, Open::Existing))? else {
                let why = format!("{} is missing", path.display());
                return Ok(Some(Missing { offset, loses_appends: is_active || !has_folder()?, why }));
            };
            let size_when_open = files.log.if_open().map(|file| file.size()).transpose()?;
            let size = file.size()?;
            if size < written {
                let is_replaced = size_when_open.is_some_and(|size| size >= written) && {
                    // Otherwise it was shortened between the two looks.
                    files.log.if_open().map(|file| file.size()).transpose()? >= Some(written)
                };
                let why = format!("{} has {size} of its {written} bytes", path.display());
                return Ok(Some(Missing { offset, loses_appends: is_active && is_replaced, why }));
            }
        }
        Ok(None)
    }
}
