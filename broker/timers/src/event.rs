//! What changes a schedule: [`Event`]. It is written first and applied then, by the same code as in a replay.

use serde::{Deserialize, Serialize};
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};

use crate::delivery::Flight;
use crate::messages::Additions;

/// How much of a schedule topic's partition the engine has: all before `offset` in the log of this leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

/// A producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Writer {
    pub partition: i32,
    pub producer: ProducerId,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub schedule: TopicId,
    /// Where the partition that it came from goes on.
    pub reached: Option<(i32, Position)>,
    pub change: Change,
}

/// They are stored by their order here, so new ones go last.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// The page's items, of which there may be none, have arrived.
    Items {
        arrived: Timestamp,
        transaction: Option<Writer>,
    },
    TransactionEnded {
        transaction: Writer,
        committed: bool,
    },
    /// Orders about delayed and half messages. The page's items are those that the additions name.
    Messages {
        arrived: Timestamp,
        additions: Additions,
    },
    /// These records leave the index, to be written to their target.
    TookOff(Flight),
    /// The flight is over. The records for these partitions have not been written, and are pending again.
    Landed {
        returned: Vec<i32>,
    },
}
