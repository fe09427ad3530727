//! How a service writes records: [`BrokerProducer`].

use std::time::Duration;

use bytes::Bytes;
use tailrace_host::BoxFuture;
use tailrace_partition::ApiError;
use tailrace_types::{Offset, PartitionId};

/// Whose records a write brings.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Client,
    /// They are held to the same rules, but have been charged where their client is connected.
    Relayed,
    /// Only a topic that has opted in takes them. They were within their own topic's limits, and must not be stuck
    /// on that one's, nor wait for its consumers.
    DeadLetters,
    /// They were held to the topic's limits as they became due, and are on their way whatever those are now.
    Timers,
}

/// The operations provide it, so that a service's writes take the same path as a client's.
pub trait BrokerProducer: Send + Sync {
    /// Commits one batch to a partition that this broker leads, and returns its first offset.
    fn write(
        &self,
        origin: Origin,
        id: PartitionId,
        batch: Bytes,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<Offset, ApiError>>;
}
