//! Cluster state and the controller's rules, without I/O.
//!
//! An [`Image`] is the whole state at one version. The controller turns [`Command`]s into
//! [`Record`]s on a [`MetadataDelta`], the quorum commits them, and every broker replays them.

pub mod access_keys;
pub mod acls;
pub mod balance;
mod brokers;
mod capacity;
mod command;
mod configs;
mod decommission;
mod delta;
mod elections;
pub mod encoding;
mod formats;
mod image;
pub mod internal;
mod kind;
mod label;
mod min_isr;
pub mod owners;
mod partition;
pub mod placement;
pub mod policy;
pub mod quotas;
mod reassignments;
mod record;
mod removals;
pub mod restart;
pub mod restore;
pub mod rollback;
pub mod schedules;
mod take_back;
pub mod tenants;
#[cfg(test)]
mod tests;
pub mod tiering;
mod topics;
pub mod users;
pub mod views;
pub mod voters;

pub use capacity::Capacity;
pub use command::{
    Command, IsrChange, Layout, LogReport, NewTopic, Outcome, Refusal, RefusalKind, Registration,
};
pub use configs::Scope;
pub use decommission::Leaving;
pub use delta::{MetadataDelta, Votes};
pub use formats::{FormatTooOld, check_stored_format, format_for_setting};
pub use image::{Broker, BrokerState, Endpoint, Image, Policy, Rack, Topic};
pub use kind::TopicKind;
pub use label::Label;
pub use partition::{Move, Partition};
pub use record::{Commit, Record, ReplayError};
pub use take_back::{Holder, TakeBack};
pub use topics::{MAX_PARTITIONS, check_topic_name};
