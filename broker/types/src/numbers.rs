//! Counters and positions.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            /// Reads a wire value, where a negative number means "none".
            pub fn from_wire(value: $inner) -> Option<Self> {
                (value >= 0).then_some(Self(value))
            }

            /// The wire value, `-1` for none.
            pub fn to_wire(value: Option<Self>) -> $inner {
                value.map_or(-1, |value| value.0)
            }

            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}
number! {
    /// Rises whenever a partition's leader changes.
    LeaderEpoch(i32)
}
number! {
    /// Rises with every change to a partition's leader, replicas or in-sync set.
    PartitionEpoch(i32)
}
number! {
    /// The number that clients and people know a broker by.
    BrokerId(i32)
}
number! {
    /// Names one run of a broker: it rises with every registration.
    BrokerEpoch(i64)
}
number! {
    /// An idempotent producer's identity.
    ProducerId(i64)
}
number! {
    /// Wall-clock time in milliseconds since 1970.
    Timestamp(i64)
}

impl ProducerId {
    /// Far beyond what a cluster hands out.
    const BROKERS: i64 = 0x7f54 << 48;

    /// One under which brokers themselves write. No client may use it.
    pub fn of_broker(number: u64) -> ProducerId {
        ProducerId(Self::BROKERS | (number & ((1 << 48) - 1)) as i64)
    }

    pub fn is_brokers(self) -> bool {
        self.0 >> 48 == Self::BROKERS >> 48
    }
}

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// Where a log ends. Of two replicas, the one that compares greater is the more complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    /// The epoch of the last batch; `None` for a log that never held one.
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
}
