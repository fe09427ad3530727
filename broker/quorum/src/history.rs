//! What a member can show of its log, so that others can tell if it has gone back in time or forked.

use openraft::EntryPayload;
use tailrace_types::{EntryId, EntryStamp};

use crate::Quorum;
use crate::raft::{Entry, LogId, log_id};

impl Quorum {
    /// The last entry that is both committed and synced here. No crash takes it from this disk.
    pub fn durable_commit(&self) -> Option<EntryId> {
        let synced = self.0.raft.watch_log_progress().get()?.last_log_id?;
        let committed = self.0.log.read(|log| log.committed.filter(|_| log.holds(synced)))?;
        Some(entry_id(committed.min(synced)))
    }

    /// Whether this log has neither the committed entry nor a later commit.
    pub fn lacks(&self, entry: EntryId) -> bool {
        let (id, snapshot) = (log_id(entry.term, entry.index), self.0.snapshots.current());
        let covered = snapshot.and_then(|snapshot| snapshot.meta.last_log_id);
        self.0.log.read(|log| !log.holds(id) && log.committed.max(covered) < Some(id))
    }

    /// The committed entries from this index on, as far as the log still has them.
    pub fn stamps_from(&self, index: u64) -> Vec<EntryStamp> {
        self.0.log.read(|log| {
            // For a moment after a snapshot is installed, the log is still the old one.
            let committed = log.committed.filter(|id| log.id_at(id.index) == Some(*id));
            let entries = log.entries.range(index..).map(|(_, entry)| entry);
            entries.take_while(|entry| Some(entry.log_id) <= committed).map(stamp).collect()
        })
    }
}

fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: id.index }
}

fn stamp(entry: &Entry) -> EntryStamp {
    let checksum = match &entry.payload {
        EntryPayload::Normal(command) => crc_fast::crc32_iscsi(&command.0),
        EntryPayload::Blank | EntryPayload::Membership(_) => 0,
    };
    EntryStamp(entry_id(entry.log_id), checksum)
}
