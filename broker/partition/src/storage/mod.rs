//! The data folder: whose it is, what it holds, and how its disk is doing.

mod catalog;
mod claims;
mod data_dir;
mod health;
mod inventory;
mod logs;
mod peer_table;
mod read_only;
mod set_aside;

pub use catalog::{Catalog, Listed};
pub use claims::{Claims, put_back};
pub use data_dir::{DataDir, KeptLogs};
pub use health::DiskHealth;
pub use inventory::Inventory;
pub use logs::{CleanShutdown, Recovered, StoredLog, open_logs};
pub use peer_table::PeerTable;
pub use set_aside::{Reason, set_cut_quorum_logs_aside, set_labelled_log_aside, set_log_aside};
