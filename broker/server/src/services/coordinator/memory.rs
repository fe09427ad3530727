//! Keeps all the shards that a broker leads within a share of its memory: [`Measured`].
//!
//! Only requests are refused. A shard loads whatever its log holds, so brokers of any size agree.

use tailrace_coordinator::{GroupShard, Pressure, TransactionShard};

use super::Coordinator;
use crate::broker::Broker;
use crate::queues::Gauge;

pub trait Measured {
    /// Counts all shards of this kind.
    fn gauge(coordinator: &Coordinator) -> &Gauge;

    fn memory_bytes(&self) -> usize;

    fn come_under(&mut self, pressure: Pressure);
}

/// For each kind of shard. What exists may grow to twice this, which leaves room for a failover.
pub fn memory_limit(broker: &Broker) -> usize {
    (broker.node.options.memory_bytes / 16) as usize
}

pub fn pressure<M: Measured>(broker: &Broker) -> Pressure {
    match M::gauge(&broker.coordinator).total() / memory_limit(broker).max(1) {
        0 => Pressure::None,
        1 => Pressure::NothingNew,
        _ => Pressure::NoGrowth,
    }
}

impl Measured for GroupShard {
    fn gauge(coordinator: &Coordinator) -> &Gauge {
        &coordinator.group_bytes
    }

    fn memory_bytes(&self) -> usize {
        self.bytes()
    }

    fn come_under(&mut self, pressure: Pressure) {
        self.pressure = pressure;
    }
}

impl Measured for TransactionShard {
    fn gauge(coordinator: &Coordinator) -> &Gauge {
        &coordinator.transaction_bytes
    }

    fn memory_bytes(&self) -> usize {
        self.bytes()
    }

    fn come_under(&mut self, pressure: Pressure) {
        self.pressure = pressure;
    }
}
