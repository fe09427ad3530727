//! Why a log could not be opened, appended to or synced.

use std::io;
use std::path::PathBuf;

use tailrace_host::is_device_error;
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::MAX_OPEN_TRANSACTIONS;
use crate::batch::BatchError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Something that had been synced is missing or wrong. Nothing was changed.
    #[error("the log in {} is damaged: {why}; rebuild it from another replica", dir.display())]
    Damaged { dir: PathBuf, why: String },
    #[error("{why}")]
    Newer { dir: PathBuf, why: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("producer {producer} sent sequence {found}, but {expected} comes next")]
    OutOfOrderSequence { producer: ProducerId, expected: i32, found: i32 },
    #[error("producer {producer} sent epoch {found}, but has moved on to epoch {current}")]
    StaleProducerEpoch { producer: ProducerId, current: i16, found: i16 },
    #[error("producer {0} is in a transaction, and sent a batch that is not part of it")]
    InsideTransaction(ProducerId),
    #[error("the partition has its limit of {MAX_OPEN_TRANSACTIONS} open transactions")]
    TooManyTransactions,
    #[error("a batch of {size} bytes does not fit in a segment; segment.bytes is {segment_bytes}")]
    TooLargeForSegment { size: usize, segment_bytes: u64 },
    #[error("a batch begins at offset {found}, but {expected} comes next")]
    NotContiguous { expected: Offset, found: Offset },
    #[error("a batch has leader epoch {found}, but the log has reached epoch {last}")]
    EpochFell { last: LeaderEpoch, found: LeaderEpoch },
    #[error("a batch has leader epoch {found}, but came from the leader of epoch {leader}")]
    EpochAhead { leader: LeaderEpoch, found: LeaderEpoch },
    #[error(transparent)]
    BadBatch(#[from] BatchError),
    #[error("cannot write to the log: {0}")]
    Io(#[from] io::Error),
}

impl AppendError {
    pub fn kafka_code(&self) -> i16 {
        match self {
            Self::OutOfOrderSequence { .. } => 45, // OUT_OF_ORDER_SEQUENCE_NUMBER
            Self::StaleProducerEpoch { .. } => 47, // INVALID_PRODUCER_EPOCH
            Self::InsideTransaction(_) => 48,      // INVALID_TXN_STATE
            Self::TooManyTransactions => 44,       // POLICY_VIOLATION
            Self::TooLargeForSegment { .. } => 18, // RECORD_LIST_TOO_LARGE
            // NOT_LEADER_OR_FOLLOWER
            Self::NotContiguous { .. } | Self::EpochFell { .. } | Self::EpochAhead { .. } => 6,
            Self::BadBatch(error) => error.kafka_code(),
            Self::Io(_) => 56, // KAFKA_STORAGE_ERROR
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// Records may be gone, and a second sync would prove nothing. The log refuses all further
    /// appends and syncs.
    #[error("a sync failed, so recent records may not be on the disk: {0}")]
    Failed(io::Error),
    /// Nothing is lost, and the work is tried again later.
    #[error("work on the log's files is put off: {0}")]
    Deferred(io::Error),
}

impl From<SyncError> for io::Error {
    fn from(error: SyncError) -> Self {
        let (SyncError::Failed(error) | SyncError::Deferred(error)) = error;
        error
    }
}

/// Encoded state that ends early or contradicts itself.
#[derive(Debug, thiserror::Error)]
#[error("the encoded log state is malformed")]
pub(crate) struct Malformed;

impl Malformed {
    pub fn unless(sound: bool) -> Result<(), Self> {
        if sound { Ok(()) } else { Err(Self) }
    }
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        damage(error)
    }
}

pub(crate) fn damage(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// What a walk met where it expected the batch at `offset`.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
struct DamageAt {
    offset: Offset,
    why: String,
}

pub(crate) fn damage_at(offset: Offset, why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, DamageAt { offset, why: why.to_string() })
}

/// Where a read met damage, if that is why it failed: in the batch at this offset, or the one before.
pub fn damage_near(error: &io::Error) -> Option<Offset> {
    Some(error.get_ref()?.downcast_ref::<DamageAt>()?.offset)
}

/// Whether a file's content is at fault, rather than the attempt to read it.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    matches!(error.kind(), InvalidData | NotFound | UnexpectedEof) || is_device_error(error)
}

/// What a job answers when the segment that it read was truncated or deleted meanwhile.
pub(crate) fn overtaken() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "the log changed while it was being read; ask again")
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
