//! [`FaultyDisk`]: real files whose syncs can be slow or fail, on a volume that can be full.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::os::OsDisk;
use tailrace_host::{Disk, File, Open, Space};

#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// No file can grow.
    pub full: bool,
    pub sync_fails: bool,
    pub sync_time: Duration,
}

#[derive(Clone, Default)]
pub struct FaultyDisk(Arc<Mutex<Faults>>);

impl FaultyDisk {
    pub fn set(&self, faults: Faults) {
        *self.0.lock() = faults;
    }

    /// Only pretends, so that no test depends on how busy the real device is.
    fn sync(&self) -> io::Result<()> {
        let faults = *self.0.lock();
        std::thread::sleep(faults.sync_time);
        if faults.sync_fails { Err(io::Error::other("the device is gone")) } else { Ok(()) }
    }
}

impl Disk for FaultyDisk {
    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        OsDisk.create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(dir)
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FaultyFile { file: OsDisk.open(path, mode)?, disk: self.clone() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove_file(path)
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        OsDisk.remove_dir_all(dir)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.sync()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        OsDisk.lock(path)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let space = OsDisk.space(dir)?;
        Ok(if self.0.lock().full { Space { free_bytes: 0, ..space } } else { space })
    }
}

struct FaultyFile {
    file: Arc<dyn File>,
    disk: FaultyDisk,
}

impl File for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, position)
    }

    fn write_all_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        let end = position + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if self.disk.0.lock().full && end > self.size()? {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.file.write_all_at(parts, position)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_size(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync()
    }

    fn uncache(&self) -> io::Result<()> {
        Ok(())
    }

    fn is_cached(&self, position: u64, len: usize) -> bool {
        self.file.is_cached(position, len)
    }

    fn prefetch(&self, position: u64, len: usize) -> io::Result<()> {
        self.file.prefetch(position, len)
    }
}
