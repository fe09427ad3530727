//! One partition's records on disk: [`Log`]. `docs/storage.md` describes the files.
//!
//! A log lives under a mutex that the threads serving sockets take, so its methods never sync and
//! never wait for a cold read, unless their comment begins with "Slow". Other slow work is a job:
//! taken under the lock, run without it, and where it has an effect, handed back.
//!
//! At most one of an upkeep (from begin to finish), a repair, `advance_compaction`, `truncate`,
//! `restart_at` and `close` may be in progress for a log. Everything else may overlap them.

mod aborts;
mod append;
mod backlog;
pub mod batch;
mod census;
mod checkpoint;
mod compaction;
mod config;
mod epochs;
mod error;
mod excision;
mod folder;
mod hole;
mod index;
mod interruption;
mod journal;
mod keep;
mod log;
mod marks;
mod presence;
mod producers;
mod read;
mod recent;
mod recover;
mod repair;
mod rest_check;
mod restart;
mod retention;
mod salvage;
mod scrub;
mod search;
mod segment;
mod state;
mod store;
mod sync;
mod truncate;
mod upkeep;
mod walk;

pub use aborts::{AbortSearch, Aborted};
pub use append::Appended;
pub use backlog::{ArrivalSearch, FirstRecord, RecordSearch};
pub use census::Census;
pub use compaction::{Compaction, CompactionLimits, Progress};
pub use config::{CompactionConfig, LogConfig};
pub use error::{AppendError, OpenError, SyncError, damage_near};
pub use excision::{Excised, Excision, Markers};
pub use interruption::Interruption;
pub use keep::Keeper;
pub use log::Log;
pub use marks::Mark;
pub use presence::{FileCheck, Missing, Rescue};
pub use producers::{
    AMPLE_PRODUCERS, LEAST_PRODUCER_IDLE_MS, MAX_OPEN_TRANSACTIONS, MAX_PRODUCERS, ProducerState, Span,
    precedes,
};
pub use read::{ColdRead, Read, Slice};
pub use repair::{Repair, RepairError};
pub use rest_check::RestCheck;
pub use restart::StartState;
pub use scrub::{Damage, Scrub, Scrubbed};
pub use search::{TimeQuery, TimeSearch, TimedOffset};
pub use store::Store;
pub use sync::{SyncDone, SyncJob};
pub use upkeep::{Upkeep, UpkeepDone};
