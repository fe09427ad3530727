//! Reading out and filling a whole [`MemoryDisk`], as a backup does.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::PathBuf;

use tailrace_host::{Disk, Open};

use crate::MemoryDisk;
use crate::names::{Dir, Node};

/// Every path, with a file's bytes or `None` for a folder.
pub type Backup = BTreeMap<PathBuf, Option<Vec<u8>>>;

impl MemoryDisk {
    /// What reads would show now, whatever failures have been ordered.
    pub fn back_up(&self) -> Backup {
        let mut backup = Backup::new();
        collect(&self.state.lock().root, "/".into(), &mut backup);
        backup
    }

    /// Writes a backup to a blank disk, durably.
    pub fn restore(&self, backup: &Backup) -> io::Result<()> {
        for (path, content) in backup {
            match content {
                None => self.create_dir_all(path)?,
                Some(bytes) => {
                    let file = self.open(path, Open::OrCreate)?;
                    file.write_all_at(&mut [IoSlice::new(bytes)], 0)?;
                    file.sync()?;
                }
            }
            path.parent().map_or(Ok(()), |parent| self.sync_dir(parent))?;
        }
        Ok(())
    }
}

fn collect(dir: &Dir, path: PathBuf, backup: &mut Backup) {
    for (name, node) in &dir.lock().current {
        match node {
            Node::File(file) => drop(backup.insert(path.join(name), Some(file.lock().current.clone()))),
            Node::Dir(inner) => {
                backup.insert(path.join(name), None);
                collect(inner, path.join(name), backup);
            }
        }
    }
}
