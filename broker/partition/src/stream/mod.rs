//! The replication stream, as `rpc/proto/stream.proto` describes it: its two ends, and what
//! they share.

mod follower;
mod leader;
mod pipe;
mod suspects;
mod tickets;

use std::time::Duration;

pub use follower::follow;
pub use leader::feed;
pub use suspects::Suspects;
use tailrace_rpc::stream::Term;
use tailrace_types::{LeaderEpoch, PartitionId, TopicId};
pub use tickets::Tickets;

/// How a replication stream begins, where gRPC begins with "PRI " or a TLS record.
pub const MAGIC: [u8; 4] = *b"TRRS";
/// The same, for one that a TLS handshake follows.
pub const ENCRYPTED_MAGIC: [u8; 4] = *b"TRRT";

/// An idle leader sends an empty frame this often, and the follower answers it.
const PING_EVERY: Duration = Duration::from_millis(500);

pub fn term_of(id: PartitionId, epoch: LeaderEpoch, attempt: u32) -> Term {
    let (topic_high, topic_low) = ((id.topic.0 >> 64) as u64, id.topic.0 as u64);
    Term { topic_high, topic_low, index: id.index, leader_epoch: epoch.0, attempt }
}

fn partition_of(term: &Term) -> PartitionId {
    PartitionId {
        topic: TopicId(u128::from(term.topic_high) << 64 | u128::from(term.topic_low)),
        index: term.index,
    }
}
