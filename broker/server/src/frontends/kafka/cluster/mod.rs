//! The cluster and its brokers, and `consult`, which is Tailrace's own.

pub mod alter_replica_log_dirs;
pub mod api_versions;
pub mod consult;
pub mod describe_cluster;
pub mod describe_log_dirs;
pub mod describe_quorum;
mod features;
pub mod update_features;
