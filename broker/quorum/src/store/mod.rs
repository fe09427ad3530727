//! What a member keeps on disk: a `log` file of votes and entries, and a `snapshot` file.

mod bit_flips;
mod file;
mod log;
mod log_store;
mod machine;
mod recovery;
mod snapshots;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub use log::Log;
pub use log_store::LogStore;
pub use machine::Machine;
use openraft::{EntryPayload, LogIdOptionExt};
pub use recovery::CUT_COPY_PREFIX;
pub use snapshots::Snapshots;
use tailrace_host::{Disk, Host};
use tailrace_types::DiskId;

use self::file::LogFile;
use self::log::Record;
use self::recovery::CUT_MARKER;
use crate::raft::{Id, Vote};
use crate::{Member, StateMachine};

/// Exists from the first open on.
pub const LOG_FILE: &str = "log";
const SNAPSHOT_FILE: &str = "snapshot";

/// Opens both files, makes them agree, and restores the snapshot into `state`. With `sole`, that member
/// then becomes the only one.
pub async fn open(
    host: &Host,
    dir: &Path,
    state: Arc<dyn StateMachine>,
    sole: Option<Member>,
) -> io::Result<(LogStore, Machine)> {
    let (log_path, snapshot_path) = (dir.join(LOG_FILE), dir.join(SNAPSHOT_FILE));
    let (disk, system, restored) = (host.disk.clone(), host.system.clone(), state.clone());
    let (dir, path) = (dir.to_owned(), snapshot_path.clone());
    let loading = host.blocking(move || {
        disk.create_dir_all(&dir).map_err(naming(&dir))?;
        // A process that died may have left names that a power cut would still undo.
        let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty());
        for dir in [Some(dir.as_path()), parent].into_iter().flatten() {
            disk.sync_dir(dir).map_err(naming(dir))?;
        }
        let snapshot = snapshots::read(&*disk, &path)?;
        let mut log = Log::default();
        let mut file = match LogFile::open(disk.clone(), &log_path, |record| log.apply(record))? {
            Some(file) => file,
            None if snapshot.is_some() => return Err(damaged(&log_path, "it is missing")),
            None => LogFile::create(disk.clone(), &log_path, system.random() as u64)?,
        };
        let covered = snapshot.as_ref().and_then(|snapshot| snapshot.meta.last_log_id);
        if covered.next_index() < log.purged.next_index() {
            return Err(damaged(&path, "it is missing, or older than the start of the log"));
        }
        // A snapshot can reach the disk before the entries that it covers, or the order to drop them.
        if let Some(covered) = covered.filter(|covered| log.id_at(covered.index) != Some(*covered)) {
            let records = [Record::TruncateFrom(0), Record::PurgeThrough(covered)];
            file.append(&records)?;
            records.into_iter().for_each(|record| log.apply(record));
        }
        let was_cut = disk.list(&dir).map_err(naming(&dir))?.iter().any(|name| name == CUT_MARKER);
        // The votes that were cut off may have been for the terms that the snapshot covers.
        let term = log.last().map_or(0, |last| last.leader_id.term);
        if was_cut && log.vote.map_or(0, |vote| vote.leader_id.term) < term {
            let vote = Record::Vote(Vote::new(term + 1, Id(DiskId::default())));
            file.append(std::slice::from_ref(&vote))?;
            log.apply(vote);
        }
        log.check().map_err(|why| damaged(&log_path, why))?;
        if let Some(sole) = sole {
            let records = log.recovery_records(sole);
            file.append(&records)?;
            records.into_iter().for_each(|record| log.apply(record));
        }
        if let Some(snapshot) = &snapshot {
            restored.restore(&snapshot.snapshot).map_err(naming(&path))?;
        }
        Ok((file, log, snapshot, was_cut.then(|| dir.join(CUT_MARKER))))
    });
    let (file, log, snapshot, cut_marker) = loading.await?;
    let snapshots = Snapshots::new(host.clone(), snapshot_path, snapshot);
    Ok((LogStore::start(host.clone(), file, log, cut_marker), Machine::new(host.clone(), state, snapshots)))
}

/// The snapshot's state and the log's entries, committed or not, read without changing a byte. `None`
/// if there is no log, or if either file needs repair.
pub fn peek(disk: &dyn Disk, dir: &Path) -> Option<(Option<Bytes>, Vec<Bytes>)> {
    let mut log = Log::default();
    LogFile::peek(disk, &dir.join(LOG_FILE), |record| log.apply(record))?;
    let entries = log.entries.into_values().filter_map(|entry| match entry.payload {
        EntryPayload::Normal(command) => Some(command.0),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    });
    Some((snapshots::peek(disk, &dir.join(SNAPSHOT_FILE)).ok()?, entries.collect()))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged: {why}", path.display()))
}
