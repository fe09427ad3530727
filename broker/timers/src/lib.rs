//! Records that are held until they are due, or until they are decided. Start at [`Engine`].
//!
//! An engine keeps everything in one replicated log, as *pages*: the records, what became of them, their indexes by
//! time and by key, and checkpoints. So followers do nothing but copy, and a new leader reads only the last
//! checkpoint and the events after it. `docs/storage.md` describes the pages.
//!
//! It has no clock and no task, and reaches its log through a [`Store`].

mod cache;
mod checkpoint;
mod checks;
mod cleaning;
mod delivery;
mod engine;
mod entry;
mod event;
mod headers;
mod index;
mod intake;
mod item;
mod messages;
mod pages;
mod report;
mod schedule;
#[cfg(test)]
mod tests;
mod transactions;

pub use checks::{DueChecks, HalfMessage};
pub use delivery::{Delivery, Obstacle, Round, Target};
pub use engine::{Engine, Limits};
pub use entry::partition_of;
pub use event::Position;
pub use headers::{
    CANCEL, DELIVER_AT, MAX_BATCH_BYTES, MESSAGE_ID, Refusal, TargetRules, check, check_message, parse_time,
};
pub use intake::Forwarded;
pub use messages::{Objection, Order, Outcome, REMEMBERED_MS};
pub use pages::{Error, Store};
pub use report::{Listed, State, Summary};
