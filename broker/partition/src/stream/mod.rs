//! The replication stream, as `rpc/proto/stream.proto` describes it: its two ends, and the
//! [`Streams`] that they share.

mod follower;
mod leader;
mod pipe;
mod suspects;
mod tickets;

use std::sync::Arc;
use std::time::Duration;

use crate::replica::ReplicaManager;
use suspects::Suspects;
use tickets::Tickets;

pub use follower::follow;

/// How a replication stream begins, where gRPC begins with "PRI " or a TLS record.
pub const MAGIC: [u8; 4] = *b"TRRS";
/// The same, for one that a TLS handshake follows.
pub const ENCRYPTED_MAGIC: [u8; 4] = *b"TRRT";

/// An idle leader sends an empty frame this often, and the follower answers it.
const PING_EVERY: Duration = Duration::from_millis(500);

/// What the streams of one run of a broker share.
pub struct Streams {
    pub(crate) manager: Arc<ReplicaManager>,
    pub tickets: Tickets,
    pub suspects: Suspects,
}

impl Streams {
    pub fn new(manager: Arc<ReplicaManager>) -> Streams {
        Streams { manager, tickets: Tickets::default(), suspects: Suspects::default() }
    }
}
