//! [`MemoryDisk`] as a [`Disk`]: the calls on folders and names.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_host::{Disk, File, Open, Space};

use crate::MemoryDisk;
use crate::file::MemoryFile;
use crate::names::{Dir, Fate, Node, parts};
use crate::state::ROOMY_BYTES;

impl MemoryDisk {
    fn remove(&self, path: &Path, is_dir: bool) -> io::Result<()> {
        let mut state = self.operate()?;
        let (dir, name, node) = state.find(path)?;
        match node.ok_or(ErrorKind::NotFound)? {
            Node::File(_) if is_dir => return Err(ErrorKind::NotADirectory.into()),
            Node::Dir(_) if !is_dir => return Err(ErrorKind::IsADirectory.into()),
            Node::File(_) => {}
            Node::Dir(inner) => {
                // A power cut may bring the folder back with only some of its files.
                let mut inner = inner.lock();
                for name in inner.current.keys().cloned().collect::<Vec<_>>() {
                    inner.set(Fate::new(state.rng.bool()), &name, None);
                }
            }
        }
        dir.lock().set(Fate::new(state.rng.bool()), &name, None);
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        let parts = parts(dir);
        for (depth, name) in parts.iter().enumerate() {
            let parent = state.dir(&parts[..depth])?;
            if !parent.lock().current.contains_key(name) {
                state.create(&parent, name, Node::Dir(Dir::default()))?;
            }
        }
        state.dir(&parts).map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.operate()?;
        Ok(state.dir(&parts(dir))?.lock().current.keys().cloned().collect())
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        let mut state = self.operate()?;
        let content = state.file(path, mode)?;
        state.counts.open_files += 1;
        Ok(Arc::new(MemoryFile { disk: self.bound_to(&state), content }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        let ((from_dir, from_name, node), (to_dir, to_name, replaced)) = (state.find(from)?, state.find(to)?);
        let node = node.ok_or(ErrorKind::NotFound)?;
        match (&node, replaced) {
            (Node::File(_), Some(Node::Dir(_))) => return Err(ErrorKind::IsADirectory.into()),
            (Node::Dir(_), Some(Node::File(_))) => return Err(ErrorKind::NotADirectory.into()),
            (_, Some(Node::Dir(dir))) if !dir.lock().current.is_empty() => {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            _ => {}
        }
        let fate = Fate::new(state.rng.bool());
        from_dir.lock().set(fate.clone(), &from_name, None);
        to_dir.lock().set(fate, &to_name, Some(node));
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.remove(path, false)
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        self.remove(dir, true)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.counts.syncs += 1;
        state.dir(&parts(dir))?.lock().settle(|_| true);
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut state = self.operate()?;
        state.file(path, Open::OrCreate)?;
        let path: PathBuf = parts(path).iter().collect();
        if !state.locks.insert(path.clone()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock { disk: self.bound_to(&state), path }))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let state = self.operate()?;
        state.dir(&parts(dir))?;
        Ok(Space { total_bytes: state.capacity.unwrap_or(ROOMY_BYTES), free_bytes: state.free_bytes() })
    }
}

struct Lock {
    disk: MemoryDisk,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Ok(mut state) = self.disk.alive() {
            state.locks.remove(&self.path);
        }
    }
}
