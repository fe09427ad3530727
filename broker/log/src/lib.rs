//! One partition's records on disk: [`Log`]. `docs/storage.md` describes the files.
//!
//! A log lives under a mutex that the threads serving sockets take, so its methods never sync and
//! never wait for a cold read, unless their comment begins with "Slow". Other slow work is a job:
//! taken under the lock, run without it, and where it has an effect, handed back.
//!
//! Its start may lie below its first segment. The records between are its *remote prefix*, which only a bucket has.
//!
//! At most one of a maintenance job (from begin to finish), a repair, `advance_compaction`, `finish_backfill`,
//! `truncate`, `restart_at`, `seed` and `close` may be in progress for a log. Everything else may overlap them.

mod aborts;
mod append;
mod append_times;
mod backfill;
mod backlog;
pub mod batch;
mod checkpoint;
mod chunk;
mod cleaner;
mod config;
mod cut;
mod drop_damage;
mod epochs;
mod error;
mod file_check;
mod folder;
mod gaps;
mod hole;
mod index;
mod interruption;
mod journal;
mod log;
mod maintenance;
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
mod seed;
mod segment;
mod set_aside;
mod state;
mod store;
mod sync;
mod truncate;
mod walk;

pub use aborts::{AbortSearch, Aborted};
pub use append::Appended;
pub use append_times::{Ages, AppendTime};
pub use backfill::Backfill;
pub use backlog::{ArrivalSearch, FirstRecord, RecordSearch};
pub use chunk::{Chunk, ChunkRead};
pub use cleaner::{ChunkCleaner, CleanerCheckpoint, Compaction, CompactionLimits, Progress};
pub use config::{CompactionConfig, LogConfig};
pub use cut::{Cut, CutState};
pub use drop_damage::{DropDamageDone, DropDamageJob, Markers};
pub use error::{AppendError, OpenError, SyncError, damage_near};
pub use file_check::{FileCheck, Missing, Rescue};
pub use gaps::GapCounter;
pub use interruption::Interruption;
pub use log::Log;
pub use maintenance::{Maintenance, MaintenanceDone};
pub use producers::{
    AMPLE_PRODUCERS, CompletedTxn, LEAST_PRODUCER_IDLE_MS, MAX_OPEN_TRANSACTIONS, MAX_PRODUCERS,
    ProducerState, precedes,
};
pub use read::{ColdRead, Read, Slice, Wanted};
pub use repair::{Repair, RepairError};
pub use rest_check::RestCheck;
pub use restart::StartState;
pub use retention::{Retention, time_left_ms};
pub use scrub::{Damage, Scrub, Scrubbed};
pub use search::{TimeQuery, TimeSearch, TimedOffset};
pub use seed::Seed;
pub use set_aside::MakeSetAsideDir;
pub use store::Store;
pub use sync::{SyncDone, SyncJob};
