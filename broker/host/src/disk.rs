//! Files and folders: [`Disk`] and [`File`].

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

/// The same on Linux and macOS, and without an `ErrorKind` of its own.
pub const EIO: i32 = 5;
/// The least that a device reads or writes.
pub const SECTOR_BYTES: usize = 512;

/// Whether the device or the file system failed, rather than the request.
pub fn is_device_error(error: &io::Error) -> bool {
    error.raw_os_error() == Some(EIO)
}

/// Whether the process or the machine has no file descriptor left.
pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Fail with `NotFound` if there is no such file.
    Existing,
    /// Likewise, for a file that is only read, and may be on a read-only volume.
    Read,
    /// Create the file if there is none, and keep what an existing one holds.
    OrCreate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// A file system. A created, renamed or removed name is durable only after [`Disk::sync_dir`] on
/// its folder, and a file's content only after [`File::sync`].
pub trait Disk: Send + Sync {
    fn create_dir_all(&self, dir: &Path) -> io::Result<()>;

    /// The names in a folder, sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Opens a file for reading and writing.
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove_file(&self, path: &Path) -> io::Result<()>;

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()>;

    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Holds an exclusive lock until the result is dropped; `WouldBlock` if another process has it.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    /// The size and free room of the volume that holds `dir`.
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;

    /// Writes the parts back to back. After an error, any prefix of them may have been written.
    fn write_all_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()>;

    fn set_size(&self, size: u64) -> io::Result<()>;

    /// Makes the content durable. After a failure the unsynced writes may never reach the device,
    /// though reads still show them and a later sync succeeds, so a caller must never retry.
    fn sync(&self) -> io::Result<()>;

    /// Syncs, and drops the file from the page cache, so that reads show what the device holds. A
    /// sync that failed in an earlier process may have left something else there. The caller must
    /// read and check whatever was not known to be durable.
    fn sync_and_uncache(&self) -> io::Result<()> {
        // The first sync may only report what the earlier process was not told. The second proves
        // nothing about the content, but leaves every page clean, so that it can be dropped.
        // Only Linux lets us drop pages, so elsewhere the error stands.
        self.sync().or_else(|error| if cfg!(target_os = "linux") { self.sync() } else { Err(error) })?;
        self.uncache()
    }

    /// Drops the file's clean pages from the page cache.
    fn uncache(&self) -> io::Result<()>;

    /// Where the first sector from `position` on begins that cannot be read, or else the file's
    /// size. On ext4, that can be the fate of what a failed sync added to a file.
    fn readable_until(&self, mut position: u64) -> io::Result<u64> {
        let (size, sector) = (self.size()?, SECTOR_BYTES as u64);
        while position < size {
            let len = (sector - position % sector).min(size - position);
            match self.read_exact_at(&mut [0; SECTOR_BYTES][..len as usize], position) {
                Err(error) if is_device_error(&error) => return Ok(position),
                read => read?,
            }
            position += len;
        }
        Ok(size)
    }

    /// Whether reading this range would not wait for the device. `false` where that is unknown.
    fn is_cached(&self, position: u64, len: usize) -> bool;

    /// Brings a range into the page cache, waiting for the device.
    fn prefetch(&self, position: u64, len: usize) -> io::Result<()>;

    /// Whether it has lost its name, so that only being open keeps its room taken.
    fn is_deleted(&self) -> bool {
        false
    }

    /// The content, if it lies in memory.
    fn as_bytes(&self) -> Option<&[u8]> {
        None
    }

    /// The operating system's file, for `sendfile`.
    fn as_os_file(&self) -> Option<&std::fs::File> {
        None
    }
}

/// Bytes that stay in a file until they are sent.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<dyn File>,
    pub position: u64,
    pub len: usize,
}

impl FileRange {
    /// Appends the range's bytes to `buffer`, which is left as it was on an error.
    pub fn read_into(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        buffer.resize(start + self.len, 0);
        let read = self.file.read_exact_at(&mut buffer[start..], self.position);
        read.inspect_err(|_| buffer.truncate(start))
    }
}

impl std::fmt::Debug for FileRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {}", self.len, self.position)
    }
}
