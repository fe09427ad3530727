//! The cluster and its brokers, and `admin`, which is Tailrace's own.

pub mod admin;
pub mod alter_replica_log_dirs;
pub mod api_versions;

pub mod describe_cluster;
pub mod describe_log_dirs;
pub mod describe_quorum;
mod features;
pub mod update_features;
