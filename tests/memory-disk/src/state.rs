//! What all views of a disk share: [`State`].

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tailrace_host::Open;

use crate::Counts;
use crate::names::{Dir, Fate, Inode, Node, parts, visit_files};

/// What a disk with no set capacity reports.
pub const ROOMY_BYTES: u64 = 1 << 40;

pub struct State {
    pub rng: Rng,
    pub root: Dir,
    pub process: u64,
    pub locks: BTreeSet<PathBuf>,
    pub capacity: Option<u64>,
    pub fail_next_sync: bool,
    /// How many operations still succeed, and whether the failure that follows lasts.
    pub failure: Option<(u64, bool)>,
    pub counts: Counts,
    /// A file's sync passes it first.
    pub sync_gate: Arc<Mutex<()>>,
}

impl State {
    pub fn dir(&self, parts: &[String]) -> io::Result<Dir> {
        parts.iter().try_fold(self.root.clone(), |dir, name| match dir.lock().current.get(name) {
            Some(Node::Dir(dir)) => Ok(dir.clone()),
            Some(Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        })
    }

    /// A path's folder, its name there, and what has that name.
    pub fn find(&self, path: &Path) -> io::Result<(Dir, String, Option<Node>)> {
        let mut parts = parts(path);
        let name = parts.pop().ok_or(ErrorKind::IsADirectory)?;
        let dir = self.dir(&parts)?;
        let node = dir.lock().current.get(&name).cloned();
        Ok((dir, name, node))
    }

    pub fn file(&mut self, path: &Path, mode: Open) -> io::Result<Inode> {
        match self.find(path)? {
            (.., Some(Node::File(file))) => Ok(file),
            (.., Some(Node::Dir(_))) => Err(ErrorKind::IsADirectory.into()),
            (.., None) if mode != Open::OrCreate => Err(ErrorKind::NotFound.into()),
            (dir, name, None) => {
                let file = Inode::default();
                self.create(&dir, &name, Node::File(file.clone())).map(|()| file)
            }
        }
    }

    /// As on XFS, a full disk has no room even for an empty file.
    pub fn create(&mut self, dir: &Dir, name: &str, node: Node) -> io::Result<()> {
        if self.free_bytes() == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        dir.lock().set(Fate::new(self.rng.bool()), name, Some(node));
        Ok(())
    }

    pub fn used_bytes(&self) -> u64 {
        let mut used = 0;
        visit_files(&self.root, &mut |_| {}, &mut |file| used += file.current.len() as u64);
        used
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity.map_or(ROOMY_BYTES, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    /// Counts an operation, and says whether it is to fail.
    pub fn next_fails(&mut self) -> bool {
        self.counts.operations += 1;
        let fails = matches!(self.failure, Some((0, _)));
        self.failure = self
            .failure
            .filter(|(_, lasts)| *lasts || !fails)
            .map(|(left, lasts)| (left.saturating_sub(1), lasts));
        fails
    }

    pub fn end_process(&mut self) {
        self.process += 1;
        self.locks.clear();
        self.failure = None;
        self.fail_next_sync = false;
    }
}
