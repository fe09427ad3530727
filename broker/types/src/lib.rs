//! The numbers and ids that every Tailrace crate shares.
//!
//! Each has its own type, so that an epoch passed as a broker id does not compile. Kafka's `-1`
//! becomes `None` at the wire.

mod entries;
mod ids;
mod numbers;

pub use entries::{EntryId, EntryStamp};
pub use ids::{BadId, ClusterId, DiskId, PartitionId, TopicId};
pub use numbers::{
    BrokerEpoch, BrokerId, LeaderEpoch, LogPosition, Offset, PartitionEpoch, ProducerId, Timestamp,
};
