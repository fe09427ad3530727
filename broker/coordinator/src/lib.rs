//! Consumer groups, share groups and transactions as state machines, without I/O.
//!
//! A [`GroupShard`] holds the groups of one partition of `__consumer_offsets`, and a
//! [`TransactionShard`] the transactional ids of one of `__transaction_state`. A request and the
//! time go in; [`Effects`] come out. The driver appends their records to the partition, replays
//! them into the shard, and sends each reply once everything appended before it is committed.
//! [`Machine`] is all that the driver knows of either.
//!
//! A partition's leader runs a [`queue::Queue`] for each share group, which that group's shard stores.

mod classic;
mod codec;
mod consumer;
mod dead_letters;
mod error;
mod fields;
mod group;
mod machine;
mod missed;
mod offsets;
mod pattern;
mod position;
pub mod queue;
mod record;
mod request;
mod settings;
mod shard;
mod share;
pub mod transaction;

pub use classic::Description;
pub use consumer::{
    Assignor, ConsumerGroup, ConsumerGroupRecord, ConsumerHeartbeat, ConsumerHeartbeatReply, ConsumerMember,
    Partitions, Subscription,
};
pub use dead_letters::{Letter, Letters, Place, Run, Status};
pub use error::GroupError;
pub use group::{Group, GroupState, Traces};
pub use machine::{DecodeError, Effects, Machine, Now, Pressure, Stored, Ticket, shard_of};
pub use missed::{Losses, Missed, TRACES_FORMAT};
pub use pattern::Pattern;
pub use position::Position;
pub use record::{Committed, GroupRecord, MemberRecord, Profile, Record, RewindRecord};
pub use request::{
    Assigned, Caller, Commit, Generation, Join, Joined, JoinedMember, Keep, Move, Moved, PartitionCommit,
    Protocol, Reply, Rewind, SyncGroup, Topics,
};
pub use settings::GroupSettings;
pub use shard::{GroupShard, Loss, Opening};
pub use share::{
    Backlog, DeliveryState, Head, Pending, Progress, ShareGroup, ShareGroupRecord, ShareHeartbeat,
    ShareHeartbeatReply, ShareMember, Snapshot, StoredQueue, Tally, Trace,
};
pub use transaction::TransactionShard;
