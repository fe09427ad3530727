//! Setting aside what is cut out of a log, for a person to look at or take back.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};

use tailrace_host::{File, Open, SECTOR_BYTES, is_device_error};
use tailrace_types::Offset;

use crate::folder::{CHECKPOINTED, Folder, LOG, missing_is_fine, parse_name};
use crate::segment::Segment;

const COPY_BYTES: usize = 256 << 10;

/// Makes a new, durable folder for what is cut off the log in a folder, and is told the reason.
pub type MakeSetAsideDir = Box<dyn Fn(&Path, &str) -> io::Result<PathBuf> + Send + Sync>;

impl Folder {
    /// Copies what the segment's file holds past its size. Returns the folder of the copy, where
    /// [`Folder::cut`] puts the later segments, unless there is nothing but zeros to keep.
    pub fn set_aside_after(&self, last: &Segment, why: &str) -> io::Result<Option<PathBuf>> {
        let mut kept = None;
        if let Some(file) = missing_is_fine(self.disk().open(&last.files.log.path, Open::Existing))? {
            self.set_aside_bytes(&mut kept, &*file, last.size..file.size()?, last.end, why)?;
        }
        for name in self.list()?.iter().filter(|name| is_segment(name)) {
            let is_later = parse_name(name).is_some_and(|(base, _)| base > last.base);
            if is_later
                && kept.is_none()
                && self.disk().open(&self.dir.join(name), Open::Existing)?.size()? > 0
            {
                kept = self.make_place(why)?;
            }
        }
        Ok(kept)
    }

    /// Durably copies bytes to a segment in `kept`, which it makes if need be. Zeros alone are not kept.
    pub fn set_aside_bytes(
        &self,
        kept: &mut Option<PathBuf>,
        file: &dyn File,
        Range { start, end }: Range<u64>,
        base: Offset,
        why: &str,
    ) -> io::Result<()> {
        if chunks(file, start..end).all(|bytes| bytes.is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0)))
        {
            return Ok(());
        }
        if kept.is_none() {
            *kept = self.make_place(why)?;
        }
        let Some(kept) = kept else { return Ok(()) };
        let write = || {
            let path = kept.join(format!("{:020}.{LOG}", base.0));
            copy(file, start..end, &*self.disk().open(&path, Open::OrCreate)?)?;
            self.disk().sync_dir(kept)
        };
        // Nothing is cut after an error, and half a copy would take the room that the next attempt needs.
        write().inspect_err(|_| _ = self.disk().remove_dir_all(kept))
    }

    fn make_place(&self, why: &str) -> io::Result<Option<PathBuf>> {
        let Some(make_set_aside_dir) = self.store.make_set_aside_dir() else { return Ok(None) };
        let kept = make_set_aside_dir(&self.dir, why)?;
        // As a log that has lost its checkpoint, it can be opened from its first segment on.
        let _ = self.disk().open(&kept.join(CHECKPOINTED), Open::OrCreate);
        Ok(Some(kept))
    }
}

/// Writes these bytes at the start of another file, and syncs that.
pub fn copy(from: &dyn File, bytes: Range<u64>, to: &dyn File) -> io::Result<()> {
    for (position, bytes) in (0..).step_by(COPY_BYTES).zip(chunks(from, bytes)) {
        to.write_all_at(&mut [IoSlice::new(&bytes?)], position)?;
    }
    to.sync()
}

fn chunks(file: &dyn File, Range { start, end }: Range<u64>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let read = move |at: u64| read_what_is_there(file, at, COPY_BYTES.min((end - at) as usize));
    (start..end).step_by(COPY_BYTES).map(read)
}

pub fn is_segment(name: &str) -> bool {
    parse_name(name).is_some_and(|(_, extension)| extension.rsplit('.').next() == Some(LOG))
}

/// With zeros for the sectors that the device cannot read.
pub fn read_what_is_there(file: &dyn File, position: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    if len == 0 {
        return Ok(bytes);
    }
    match file.read_exact_at(&mut bytes, position) {
        Err(error) if is_device_error(&error) => {}
        read => return read.map(|()| bytes),
    }
    let mut done = 0;
    while done < len {
        let at = position + done as u64;
        let part = (SECTOR_BYTES - at as usize % SECTOR_BYTES).min(len - done);
        match file.read_exact_at(&mut bytes[done..done + part], at) {
            Err(error) if is_device_error(&error) => bytes[done..done + part].fill(0),
            read => read?,
        }
        done += part;
    }
    Ok(bytes)
}
