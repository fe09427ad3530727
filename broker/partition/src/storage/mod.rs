//! The data folder: whose it is, and what it holds beside the logs.

mod catalog;
mod data_dir;
pub mod inventory;
mod note;
mod peer_table;
mod read_only;
mod stored_log;

pub use catalog::{Catalog, Listed};
pub use data_dir::{CLEAN_SHUTDOWN, DataDir, KeptLogs, unless_missing};
pub use inventory::Inventory;
pub use note::{NOTE, Note};
pub use peer_table::PeerTable;
pub use stored_log::StoredLog;
