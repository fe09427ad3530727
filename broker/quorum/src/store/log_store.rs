//! [`LogStore`]: raft's view of the log. Reads come from memory, and writes queue for the disk.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tailrace_host::Host;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::file::LogFile;
use super::log::{Log, Record};
use super::writer::{Done, Job, Writer};
use crate::QuorumError;
use crate::raft::{Entry, LogId, Types, Vote, entry_bytes};

/// Commands may not use this last part of the file's room. It is good for thousands of elections.
const ELECTION_ROOM_BYTES: u64 = 512 << 10;
/// What one request carries to a member, unless a single entry is larger.
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct LogStore {
    state: Arc<Mutex<State>>,
    writer: Writer,
}

struct State {
    log: Log,
    /// The commit mark is only a hint for the next start, so it rides with the next write.
    unwritten_commit: Option<LogId>,
    vote_save_time: Duration,
    cut_marker: Option<PathBuf>,
}

impl LogStore {
    pub(super) fn start(host: Host, file: LogFile, log: Log, cut_marker: Option<PathBuf>) -> Self {
        let state = State { log, unwritten_commit: None, vote_save_time: Duration::ZERO, cut_marker };
        Self { state: Arc::new(Mutex::new(state)), writer: Writer::start(host, file) }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Log) -> T) -> T {
        read(&self.state.lock().log)
    }

    /// Whether a start has cut damage off the log, so that it may lack votes and entries that it had
    /// promised. This outlasts restarts, until [`LogStore::clear_cut`].
    pub fn was_cut(&self) -> bool {
        self.state.lock().cut_marker.is_some()
    }

    pub async fn clear_cut(&self, host: &Host) -> io::Result<()> {
        let (disk, Some(marker)) = (host.disk.clone(), self.state.lock().cut_marker.take()) else {
            return Ok(());
        };
        host.blocking(move || {
            disk.remove_file(&marker)?;
            disk.sync_dir(marker.parent().unwrap_or(Path::new(".")))
        })
        .await
    }

    /// How long the last vote took to reach the disk.
    pub fn vote_save_time(&self) -> Duration {
        self.state.lock().vote_save_time
    }

    /// Makes sure that commands of this size fit in the file. Refusing them here keeps a full
    /// disk from failing a write, which would be fatal.
    pub async fn make_room(&self, bytes: u64) -> Result<(), QuorumError> {
        let needed = bytes + ELECTION_ROOM_BYTES;
        while self.writer.room() < needed {
            let (answer, reserved) = oneshot::channel();
            self.writer.submit(Job::Reserve(needed, answer)).map_err(|_| QuorumError::Stopped)?;
            let reserved = reserved.await.map_err(|_| QuorumError::Stopped)?;
            reserved.map_err(|error| QuorumError::NoSpace(error.to_string()))?;
        }
        Ok(())
    }

    /// Resolves to the cause if a write fails, and otherwise never.
    pub async fn failed(&self) -> String {
        match self.writer.ended().await {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }

    /// Writes what is left, and then an empty frame, so that damage to the last frame that matters
    /// is not taken for a torn write.
    pub async fn close(&self) {
        // Errors mean that the writer has already ended.
        if self.write_durably(Vec::new()).await.is_ok() {
            let _ = self.write_durably(Vec::new()).await;
        }
        let _ = self.writer.submit(Job::Close);
        self.writer.ended().await;
    }

    fn write(&self, mut records: Vec<Record>, done: Done) -> io::Result<()> {
        let mut state = self.state.lock();
        records.iter().cloned().for_each(|record| state.log.apply(record));
        records.extend(state.unwritten_commit.take().map(Record::Committed));
        self.writer.submit(Job::Write(records, done))
    }

    async fn write_durably(&self, records: Vec<Record>) -> io::Result<()> {
        let (done, written) = oneshot::channel();
        self.write(records, Box::new(move |result| drop(done.send(result))))?;
        written.await.map_err(|_| self.writer.gone())?
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        // `BTreeMap::range` panics on a reversed range, so only the start goes to it.
        Ok(self.read(|log| {
            let tail = log.entries.range((range.start_bound().cloned(), std::ops::Bound::Unbounded));
            tail.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect()
        }))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        Ok(self.read(|log| {
            let batch = log.entries.range(start..).take_while(|&(&index, entry)| {
                let is_first = bytes == 0;
                bytes += entry_bytes(entry);
                index < end && (is_first || bytes <= BATCH_BYTES)
            });
            batch.map(|(_, entry)| entry.clone()).collect()
        }))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.read(|log| log.vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(self.read(|log| LogState { last_purged_log_id: log.purged, last_log_id: log.last() }))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let started = Instant::now();
        self.write_durably(vec![Record::Vote(*vote)]).await?;
        self.state.lock().vote_save_time = started.elapsed();
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut state = self.state.lock();
        state.log.committed = committed;
        state.unwritten_commit = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.read(|log| log.committed))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let records = entries.into_iter().map(Record::Entry).collect();
        self.write(records, Box::new(move |result| callback.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write_durably(vec![Record::TruncateFrom(last.next_index())]).await
    }

    /// Does not wait: raft would send no heartbeats meanwhile, and a purge that is lost does no harm.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.write(vec![Record::PurgeThrough(through)], Box::new(drop))?;
        let state = self.state.lock();
        self.writer.submit(Job::Compact(state.log.records()))
    }
}
