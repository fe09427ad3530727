//! A disk that drops every change, so that opening a log to look at it cuts nothing: [`ReadOnly`].

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use tailrace_host::{Disk, File, Open, Space};

pub struct ReadOnly(pub Arc<dyn Disk>);

/// `None` stands for a file that would have been created.
struct ReadOnlyFile(Option<Arc<dyn File>>);

impl Disk for ReadOnly {
    fn create_dir_all(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        let file = match self.0.open(path, Open::Existing) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && mode == Open::OrCreate => None,
            opened => Some(opened?),
        };
        Ok(Arc::new(ReadOnlyFile(file)))
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_file(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_dir_all(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.0.space(dir)
    }
}

impl ReadOnlyFile {
    fn real(&self) -> io::Result<&dyn File> {
        self.0.as_deref().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

impl File for ReadOnlyFile {
    fn size(&self) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |file| file.size())
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.real()?.read_exact_at(buffer, position)
    }

    fn write_all_at(&self, _: &mut [IoSlice<'_>], _: u64) -> io::Result<()> {
        Ok(())
    }

    fn set_size(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn uncache(&self) -> io::Result<()> {
        Ok(())
    }

    fn is_cached(&self, _: u64, _: usize) -> bool {
        false
    }

    fn prefetch(&self, position: u64, len: usize) -> io::Result<()> {
        self.real()?.prefetch(position, len)
    }
}
