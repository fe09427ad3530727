//! The data folder: whose it is, what it holds, and how its disk is doing.

mod catalog;
mod data_dir;
mod health;
mod logs;
mod set_aside;

pub use catalog::{Catalog, Listed};
pub use data_dir::DataDir;
pub use health::{Health, watch_disk};
pub use logs::{CleanShutdown, Recovered, Stored, open_logs};
pub use set_aside::{Reason, set_labelled_log_aside, set_log_aside};
