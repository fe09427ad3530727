//! Keeping what is cut off a log, for a person to look at.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};

use tailrace_host::{File, Open, SECTOR_BYTES, is_device_error};

use crate::folder::{Folder, LOG, missing_is_fine, parse_name};
use crate::segment::Segment;

const COPY_BYTES: usize = 256 << 10;

/// Makes a new, durable folder for what is cut off the log in a folder, and is told the reason.
pub type Keeper = Box<dyn Fn(&Path, &str) -> io::Result<PathBuf> + Send + Sync>;

impl Folder {
    /// Copies what the segment's file holds past its size. Returns the folder of the copy, where
    /// [`Folder::cut`] puts the later segments, unless there is nothing but zeros to keep.
    pub fn keep_after(&self, last: &Segment, why: &str) -> io::Result<Option<PathBuf>> {
        let Some(keeper) = self.store.keeper() else { return Ok(None) };
        let is_later = |name: &String| parse_name(name).is_some_and(|(base, _)| base > last.base);
        let has_later = self.list()?.iter().any(|name| is_segment(name) && is_later(name));
        let file = missing_is_fine(self.disk().open(&last.files.log.path, Open::Existing))?;
        let size = file.as_ref().map_or(Ok(0), |file| file.size())?;
        let chunks = || {
            let starts = (last.size..size).step_by(COPY_BYTES).zip(file.iter().cycle());
            starts.map(|(at, file)| read_what_is_there(&**file, at, COPY_BYTES.min((size - at) as usize)))
        };
        let has_bytes = chunks().any(|bytes| !bytes.is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0)));
        if !has_bytes && !has_later {
            return Ok(None);
        }
        let kept = keeper(&self.dir, why)?;
        let copy = || {
            let copy = self.disk().open(&kept.join(format!("{:020}.{LOG}", last.end.0)), Open::OrCreate)?;
            for (position, bytes) in (0..).step_by(COPY_BYTES).zip(chunks()) {
                copy.write_all_at(&mut [IoSlice::new(&bytes?)], position)?;
            }
            copy.sync()?;
            self.disk().sync_dir(&kept)
        };
        if has_bytes {
            // Half a copy would take the room that the next attempt needs.
            copy().inspect_err(|_| _ = self.disk().remove_dir_all(&kept))?;
        }
        Ok(Some(kept))
    }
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
