//! A broker's replicas, the streams between them, and its data folder.
//!
//! It knows the broker only as an [`Environment`] and a [`Controller`]. Start at [`ReplicaManager`], which
//! finds replicas, and [`Replica`]. The [`MetadataApplier`] keeps them in step with the cluster's metadata.

mod applier;
mod disk_health;
mod environment;
mod error;
mod log_loader;
mod metrics;
mod remote_storage;
mod replica;
mod schemas;
mod set_aside;
mod slow_reader;
mod storage;
mod stream;

pub use applier::MetadataApplier;
pub use environment::{Controller, Environment, Setup};
pub use error::{ApiError, refuse};
pub use log_loader::{CleanShutdown, Recovered, open_logs};
pub use metrics::{BUCKETS_SECONDS, Closure, Traffic, labelled_counters, registered};
pub use remote_storage::{Ownership, RemoteStorage, Standing, Work};
pub use replica::remote::{Backlog, PartitionCut, Proposal, RemoteTimes, Tidying, Uploaded};
pub use replica::{
    Acks, AppendInfo, AppendOptions, Bounds, Commit, DelayedFetch, FetchInfo, FetchParams, FetchWatcher,
    FollowerLag, FoundOffset, Lane, LedPartition, LocalMetadata, OffsetQuery, Phase, ProducerStatus,
    ReadBudget, Replica, ReplicaContext, ReplicaManager, Scanned, ShareSource, Stretch, VerificationGuard,
    ViewSearch, ViewSearches, Visited, copy_batches, spawn_maintenance,
};
pub use schemas::{RecordDecoder, Schemas};
pub use set_aside::{Reason, set_cut_quorum_logs_aside};
pub use slow_reader::ReaderPace;
pub use storage::{DataDir, KeptLogs, PeerTable};
pub use stream::{ENCRYPTED_MAGIC, MAGIC, Streams};
