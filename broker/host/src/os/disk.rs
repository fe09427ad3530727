//! The machine's file system: [`OsDisk`].

use std::fs;
use std::io::{self, IoSlice, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use super::sys;
use crate::{Disk, File, Open, Space};

/// Large enough to keep the device's read-ahead busy, and small enough for a thread's cache.
const PREFETCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct OsDisk;

fn open(path: &Path, mode: Open) -> io::Result<fs::File> {
    let create = mode == Open::OrCreate;
    fs::File::options().read(true).write(mode != Open::Read).create(create).truncate(false).open(path)
}

impl Disk for OsDisk {
    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, mode)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = open(path, Open::OrCreate)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        sys::space(&fs::File::open(dir)?)
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        // Every append asks, and this is the cheapest way. Nothing else uses the file's own position.
        let mut file = self;
        file.seek(SeekFrom::End(0))
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, position)
    }

    fn write_all_at(&self, mut parts: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match sys::write_vectored_at(self, parts, position) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut parts, written);
                    position += written as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn uncache(&self) -> io::Result<()> {
        sys::drop_clean_pages(self)
    }

    fn is_cached(&self, position: u64, len: usize) -> bool {
        sys::is_cached(self, position, len)
    }

    fn prefetch(&self, position: u64, len: usize) -> io::Result<()> {
        let mut buffer = vec![0; len.min(PREFETCH_BYTES)];
        for done in (0..len).step_by(PREFETCH_BYTES) {
            let part = (len - done).min(PREFETCH_BYTES);
            FileExt::read_exact_at(self, &mut buffer[..part], position + done as u64)?;
        }
        Ok(())
    }

    fn is_deleted(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn as_os_file(&self) -> Option<&fs::File> {
        Some(self)
    }
}
