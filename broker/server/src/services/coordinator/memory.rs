//! Keeps all the shards that a broker leads within a share of its memory: [`Measured`].
//!
//! Only requests are refused. A shard loads whatever its log holds, so brokers of any size agree.

use tailrace_coordinator::{GroupShard, Pressure, TransactionShard};

use crate::services::gauge::Gauge;

pub trait Measured {
    fn memory_bytes(&self) -> usize;

    fn come_under(&mut self, pressure: Pressure);
}

/// What the shards of one kind take.
pub struct Memory {
    pub used: Gauge,
    /// What exists may grow to twice this, which leaves room for a failover.
    pub limit: usize,
}

impl Memory {
    pub fn new(broker_memory_bytes: u64) -> Memory {
        Memory { used: Gauge::default(), limit: (broker_memory_bytes / 16) as usize }
    }

    pub fn pressure(&self) -> Pressure {
        match self.used.total() / self.limit.max(1) {
            0 => Pressure::None,
            1 => Pressure::NothingNew,
            _ => Pressure::NoGrowth,
        }
    }
}

impl Measured for GroupShard {
    fn memory_bytes(&self) -> usize {
        self.bytes()
    }

    fn come_under(&mut self, pressure: Pressure) {
        self.pressure = pressure;
    }
}

impl Measured for TransactionShard {
    fn memory_bytes(&self) -> usize {
        self.bytes()
    }

    fn come_under(&mut self, pressure: Pressure) {
        self.pressure = pressure;
    }
}
