//! A broker's replicas, the streams between them, and its data folder.
//!
//! It knows the broker only as an [`Environment`] and a [`Controller`]. Start at [`ReplicaManager`], which
//! finds replicas, and [`Replica`]. The [`MetadataApplier`] keeps them in step with the cluster's metadata.

mod applier;
mod environment;
mod error;
mod metrics;
mod replica;
mod slow_reader;
mod storage;
mod stream;

pub use applier::MetadataApplier;
pub use environment::{Controller, Environment, Setup};
pub use error::{ApiError, refuse};
pub use metrics::{BUCKETS_SECONDS, Closure, Traffic, labelled_counters, registered};
pub use replica::{
    Acks, AppendInfo, AppendOptions, Commit, DelayedFetch, FetchInfo, FetchParams, FetchWatcher, FollowerLag,
    FoundOffset, Lane, LedPartition, LocalMetadata, OffsetQuery, Phase, ProducerStatus, ReadBudget, Replica,
    ReplicaContext, ReplicaManager, Scanned, ShareSource, VerificationGuard, ViewSearch, ViewSearches,
    copy_batches, spawn_maintenance,
};
pub use slow_reader::ReaderPace;
pub use storage::{
    CleanShutdown, DataDir, KeptLogs, PeerTable, Reason, Recovered, open_logs, set_cut_quorum_logs_aside,
};
pub use stream::{ENCRYPTED_MAGIC, MAGIC, Streams};
