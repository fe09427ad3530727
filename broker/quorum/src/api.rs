//! What a broker gives the quorum, and the errors that it gets back.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_types::{ClusterId, DiskId};
use tonic::transport::Channel;

pub const MAX_ENTRY_BYTES: usize = 8 << 20;

/// A voter or a learner. Its raft identity is its disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub disk: DiskId,
    pub address: String,
}

/// What one member's log holds, which needs no leader to tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// The last entry's term and index. The greatest has all that any of the compared know as committed.
    pub last: Option<(u64, u64)>,
    /// A commit needs a majority of each. There are two while the voters change.
    pub voter_sets: Vec<Vec<DiskId>>,
    pub members: Vec<Member>,
}

/// The replicated state. It lives in memory, and is rebuilt at start from the snapshot and the log.
/// Calls never overlap; `snapshot` and `restore` run on a blocking thread.
pub trait StateMachine: Send + Sync + 'static {
    /// Applies a committed entry. The result goes to the proposer, and an error is fatal.
    fn apply(&self, entry: &[u8]) -> io::Result<bool>;

    fn snapshot(&self) -> Vec<u8>;

    fn restore(&self, snapshot: &[u8]) -> io::Result<()>;
}

/// Connections to the other members.
pub trait Dialer: Send + Sync + 'static {
    /// Called for every request, so it must be cheap and must not wait for a connection.
    fn channel(&self, member: &Member) -> Channel;

    /// The channel timed out, broke or led to someone else: the next one must be a new connection.
    fn failed(&self, member: &Member);
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The folder for the log and the snapshot. It is created if need be.
    pub dir: PathBuf,
    pub disk: DiskId,
    pub cluster: ClusterId,
    /// Large entries bring a snapshot sooner.
    pub snapshot_every_entries: u64,
    /// Must exceed the round trip between members.
    pub heartbeat_interval: Duration,
    /// How long a leader may be silent before the voters replace it.
    pub leader_timeout: Duration,
    /// How long a member has to answer a request. Large requests get longer.
    pub rpc_timeout: Duration,
    /// How long a proposal, a confirmation of leadership or a change of members may take.
    pub commit_timeout: Duration,
    /// Makes this member, at this address, the only one. The lost voters must never return.
    pub recover_at: Option<String>,
    /// The member stands in no election until [`Quorum::admit`](crate::Quorum::admit).
    pub awaits_admission: bool,
}

impl Options {
    pub fn new(dir: PathBuf, disk: DiskId, cluster: ClusterId) -> Self {
        Self {
            dir,
            disk,
            cluster,
            snapshot_every_entries: 2000,
            heartbeat_interval: Duration::from_millis(150),
            leader_timeout: Duration::from_millis(900),
            rpc_timeout: Duration::from_secs(2),
            commit_timeout: Duration::from_secs(5),
            recover_at: None,
            awaits_admission: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuorumError {
    /// Nothing was written, or for a change of voters at most its first half.
    #[error("this broker does not lead the metadata quorum")]
    NotLeader,
    /// The outcome is unknown.
    #[error("a majority of the metadata quorum did not answer in time; the change may still take effect")]
    Unavailable,
    /// Nothing was written.
    #[error(
        "a metadata change of {0} bytes is over the limit of {MAX_ENTRY_BYTES}; make it in smaller steps"
    )]
    TooLarge(usize),
    /// Nothing was written.
    #[error("the metadata log cannot grow: {0}; free some space or enlarge the volume")]
    NoSpace(String),
    /// Nothing was written.
    #[error("{0}")]
    Invalid(String),
    /// The quorum could not open, or has stopped for good.
    #[error("the metadata quorum cannot run: {0}")]
    Storage(String),
    #[error("the metadata quorum was shut down")]
    Stopped,
}
