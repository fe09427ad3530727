//! What brokers tell each other beside raft: [`Report`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerId, ClusterId, DiskId, EntryId};

use crate::History;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub cluster: ClusterId,
    pub broker: BrokerId,
    pub disk: DiskId,
    pub address: String,
    /// Random for each start. It tells a copy of a folder from the original.
    pub run: u64,
    /// The broker has found that its folder fits its `--peers`.
    pub is_confirmed: bool,
    pub votes: bool,
    pub has_leader: bool,
    pub disks: BTreeMap<DiskId, KnownDisk>,
    /// `None` until the quorum's log is open.
    pub history: Option<History>,
    /// Disks that this history has replaced.
    pub retired: Vec<DiskId>,
    pub trouble: Option<Trouble>,
    /// Also during a fork, which `trouble` names instead.
    #[serde(default)]
    pub is_behind: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownDisk {
    pub address: String,
    /// The furthest committed entry that the disk has said it had synced.
    pub reached: Option<EntryId>,
}

/// Why a broker keeps out of the quorum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trouble {
    /// Its disk lacks what it once held.
    Behind,
    /// It has found that these two hold different histories.
    Forked(BrokerId, BrokerId),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Trouble::Behind => f.write_str(
                "this disk has gone back in time: it lacks metadata that it once held. It refills as soon as \
                 the other voters have a controller; start every broker, and if that is not enough, run `tailrace recover-quorum`",
            ),
            Trouble::Forked(one, other) => write!(
                f,
                "the metadata has forked: brokers {one} and {other} hold different histories. Nothing is served \
                 or deleted until you choose one with `tailrace recover-quorum --keep`"
            ),
        }
    }
}
