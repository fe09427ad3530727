//! What a coordinator's state machine and its driver agree on: [`Machine`].

use std::time::Instant;

use tailrace_types::{ProducerId, Timestamp};

/// The state of one partition of an internal topic.
pub trait Machine: Sized + Send + 'static {
    type Record: Stored;
    /// The answer to a request that may have to wait for other requests.
    type Reply: Send + 'static;

    /// The only way that durable state changes, both while loading and after a live append.
    fn replay(&mut self, record: Self::Record);

    /// A record of a producer's transaction. Only a machine that takes part in those gets any.
    fn replay_pending(&mut self, _: ProducerId, _: Self::Record) {}

    fn replay_marker(&mut self, _: ProducerId, _committed: bool) {}

    /// Ends the load: builds what is kept only in memory, and starts its clocks.
    fn resume(&mut self, now: Now);

    /// Nothing times out before this. `None` means that the shard needs no timer.
    fn next_deadline(&self) -> Option<Instant>;

    /// Acts on what has timed out. Afterwards the next deadline is later than `now`.
    fn expire(&mut self, now: Now, effects: &mut Effects<Self>);
}

/// How short of memory a machine's broker is. It refuses requests, and never a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
    None,
    /// No new group, queue or transactional id.
    NothingNew,
    /// Nor may a group grow.
    NoGrowth,
}

/// A record of an internal topic.
pub trait Stored: Sized {
    fn encode_key(&self, out: &mut Vec<u8>);

    /// Returns false, and writes nothing, for a tombstone.
    fn encode_value(&self, out: &mut Vec<u8>) -> bool;

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, DecodeError>;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("this broker cannot read version {found} of {schema}; run the release that wrote it")]
    Version { schema: &'static str, found: i16 },
    #[error("the record is damaged: {0}")]
    Damaged(&'static str),
}

/// What a step asks of the driver. The records must be appended and replayed before the next
/// step. If that fails, the machine must be dropped and loaded again, unless the step says otherwise.
pub struct Effects<M: Machine> {
    pub records: Vec<M::Record>,
    pub replies: Vec<(Ticket, M::Reply)>,
}

impl<M: Machine> Default for Effects<M> {
    fn default() -> Self {
        Self { records: Vec::new(), replies: Vec::new() }
    }
}

/// The driver's name for a waiting request. Each gets exactly one reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Timeouts follow the monotonic clock; the wall clock only stamps records.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// The partition that holds `key`, chosen as Kafka does: by Java's `String.hashCode`.
pub fn shard_of(key: &str, shards: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % shards.max(1)
}
