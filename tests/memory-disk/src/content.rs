//! One file's bytes, as reads show them and as the device holds them: [`Content`].

use std::collections::BTreeSet;

use fastrand::Rng;
use tailrace_host::SECTOR_BYTES;

#[derive(Default)]
pub struct Content {
    pub current: Vec<u8>,
    pub synced: Vec<u8>,
    pub unsynced: Vec<Change>,
    pub evicted: bool,
    /// After a failed sync, `current` shows writes that the device lacks and will never be sent.
    pub deceptive: bool,
    /// From here on a failed sync gave the file no blocks, so once it is uncached, reads fail.
    pub hollow_from: Option<usize>,
}

pub enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    pub fn apply(&self, to: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => to.resize(*size, 0),
            Self::Write(at, bytes) => write_into(to, *at, bytes),
        }
    }
}

fn write_into(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    if !bytes.is_empty() {
        file.resize(file.len().max(at), 0);
        let (over, after) = bytes.split_at(bytes.len().min(file.len() - at));
        file[at..at + over.len()].copy_from_slice(over);
        file.extend_from_slice(after);
    }
}

impl Content {
    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.current);
        self.hollow_from.take_if(|from| self.current.len() <= *from);
        self.unsynced.push(change);
    }

    /// As on Linux, the file's size reaches the device, and its pages count as clean without having.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        for change in std::mem::take(&mut self.unsynced) {
            if let Change::Resize(size) = change {
                self.synced.truncate(size);
            }
        }
        let added = self.synced.len().next_multiple_of(SECTOR_BYTES);
        self.hollow_from = self.hollow_from.or((added < self.current.len() && rng.bool()).then_some(added));
        self.synced.resize(self.current.len(), 0);
        self.deceptive = true;
    }

    pub fn evict(&mut self) {
        if std::mem::take(&mut self.deceptive) {
            self.current.clone_from(&self.synced);
            self.unsynced.iter().for_each(|change| change.apply(&mut self.current));
        }
        self.evicted = true;
    }

    /// Keeps the changes up to some point, and then the start of one or a scattering of sectors.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        let count = self.unsynced.len();
        let whole = [0, count, rng.usize(0..=count), rng.usize(0..=count)][rng.usize(..4)];
        let scattered = rng.bool();
        // A sector is written whole, so no write to it gets there without the earlier ones.
        let mut behind = BTreeSet::new();
        for (number, change) in std::mem::take(&mut self.unsynced).into_iter().enumerate() {
            match change {
                _ if number < whole => change.apply(&mut self.synced),
                Change::Resize(_) if scattered && rng.bool() => change.apply(&mut self.synced),
                Change::Write(mut at, bytes) if scattered => {
                    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - at % SECTOR_BYTES));
                    for sector in std::iter::once(first).chain(rest.chunks(SECTOR_BYTES)) {
                        let fate = rng.u8(..if behind.contains(&(at / SECTOR_BYTES)) { 2 } else { 4 });
                        behind.extend((fate < 2).then_some(at / SECTOR_BYTES));
                        match fate {
                            0 => {}
                            // The file's size reached the disk, and its content did not.
                            1 => self.synced.resize(self.synced.len().max(at + sector.len()), 0),
                            _ => write_into(&mut self.synced, at, sector),
                        }
                        at += sector.len();
                    }
                }
                Change::Write(at, bytes) if number == whole && rng.bool() => {
                    let end = (at + rng.usize(..=bytes.len())) / SECTOR_BYTES * SECTOR_BYTES;
                    write_into(&mut self.synced, at, &bytes[..end.saturating_sub(at)]);
                }
                _ => {}
            }
        }
        self.current = self.synced.clone();
        (self.evicted, self.deceptive, self.hollow_from) = (true, false, None);
    }
}
