//! Entries of the metadata quorum's log, as brokers name them to one another.

use serde::{Deserialize, Serialize};

/// Committed entries of one history are in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct EntryId {
    pub term: u64,
    pub index: u64,
}

/// A committed entry and its checksum. Forked histories may reuse an id, so that alone cannot tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryStamp(pub EntryId, pub u32);

impl From<(u64, u64)> for EntryId {
    fn from((term, index): (u64, u64)) -> EntryId {
        EntryId { term, index }
    }
}

impl From<EntryId> for (u64, u64) {
    fn from(id: EntryId) -> (u64, u64) {
        (id.term, id.index)
    }
}
