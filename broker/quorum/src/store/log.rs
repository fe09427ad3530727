//! [`Log`]: the vote and the entries, in memory. Only a [`Record`] changes it, live or in recovery.

use std::collections::BTreeMap;
use std::ops::Range;

use openraft::{EntryPayload, LogIdOptionExt};

use crate::Member;
use crate::codec::{Codec, Malformed, ensure, may_precede};
use crate::proto::{self, record::Change};
use crate::raft::{Entry, Id, LogId, Membership, OVERHEAD_BYTES, Vote, entry_bytes, log_id};

/// More elections than the lost voters can have held unseen, so that their entries never outrank ours.
const RECOVERY_TERMS: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Entry(Entry),
    Vote(Vote),
    Committed(LogId),
    TruncateFrom(u64),
    PurgeThrough(LogId),
}

impl Record {
    /// An upper bound on the encoded size.
    pub fn bytes(&self) -> u64 {
        match self {
            Record::Entry(entry) => entry_bytes(entry),
            _ => OVERHEAD_BYTES,
        }
    }
}

impl Codec for Record {
    type Message = proto::Record;

    fn encode(&self) -> proto::Record {
        let change = match self {
            Record::Entry(entry) => Change::Entry(entry.encode()),
            Record::Vote(vote) => Change::Vote(vote.encode()),
            Record::Committed(id) => Change::Committed(id.encode()),
            Record::TruncateFrom(index) => Change::TruncateFrom(*index),
            Record::PurgeThrough(id) => Change::PurgeThrough(id.encode()),
        };
        proto::Record { change: Some(change) }
    }

    fn decode(record: proto::Record) -> Result<Self, Malformed> {
        Ok(match record.change.ok_or(Malformed("a record is of an unknown kind"))? {
            Change::Entry(entry) => Record::Entry(Entry::decode(entry)?),
            Change::Vote(vote) => Record::Vote(Vote::decode(vote)?),
            Change::Committed(id) => Record::Committed(LogId::decode(id)?),
            Change::TruncateFrom(index) => Record::TruncateFrom(index),
            Change::PurgeThrough(id) => Record::PurgeThrough(LogId::decode(id)?),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
}

impl Log {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Entry(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Committed(id) => self.committed = Some(id),
            Record::TruncateFrom(index) => drop(self.entries.split_off(&index)),
            Record::PurgeThrough(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    /// The fewest records that rebuild this log.
    pub fn records(&self) -> Vec<Record> {
        let marks = [
            self.vote.map(Record::Vote),
            self.committed.map(Record::Committed),
            self.purged.map(Record::PurgeThrough),
        ];
        marks.into_iter().flatten().chain(self.entries.values().cloned().map(Record::Entry)).collect()
    }

    /// The records that make `sole` the only member, as no vote ever could.
    pub fn recovery_records(&self, sole: Member) -> [Record; 2] {
        let terms = [self.vote.map(|vote| vote.leader_id.term), self.last().map(|id| id.leader_id.term)];
        let (term, me) = (terms.into_iter().flatten().max().unwrap_or(0) + RECOVERY_TERMS, Id(sole.disk));
        let members = Membership::from(BTreeMap::from([(me, sole.address)]));
        let entry = Entry {
            log_id: log_id(term, self.last().next_index()),
            payload: EntryPayload::Membership(members),
        };
        [Record::Vote(Vote::new(term + 1, me)), Record::Entry(entry)]
    }

    /// Checks what raft takes for granted of a log that it is given.
    pub fn check(&self) -> Result<(), Malformed> {
        let mut previous = self.purged;
        for id in self.entries.values().map(|entry| entry.log_id) {
            ensure(id.index == previous.next_index() && Some(id) > previous, "its entries are out of order")?;
            previous = Some(id);
        }
        ensure(self.committed.is_none_or(|id| self.holds(id)), "it lacks a committed entry")
    }

    pub fn last(&self) -> Option<LogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }

    pub fn id_at(&self, index: u64) -> Option<LogId> {
        self.entries.get(&index).map(|entry| entry.log_id).or(self.purged.filter(|id| id.index == index))
    }

    /// Whether this entry is in the log, or can have been before it was purged.
    pub fn holds(&self, id: LogId) -> bool {
        self.id_at(id.index) == Some(id) || self.purged.is_some_and(|purged| may_precede(id, purged))
    }

    pub fn bytes_in(&self, indexes: Range<u64>) -> u64 {
        self.entries.range(indexes).map(|(_, entry)| entry_bytes(entry)).sum()
    }

    /// Counting back from `end`, the first index that does not fit in both limits.
    pub fn last_beyond(&self, end: u64, max_entries: u64, max_bytes: u64) -> Option<u64> {
        let mut bytes = 0;
        self.entries.range(..end).rev().find_map(|(&index, entry)| {
            bytes += entry_bytes(entry);
            (end - index > max_entries || bytes > max_bytes).then_some(index)
        })
    }
}
