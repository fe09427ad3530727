//! Moving each kind of client past offsets that hold nothing for it: [`skip_for`] and [`Stretches`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Weak;

use kafka_protocol::messages::FetchRequest;
use parking_lot::Mutex;
use tailrace_filter::Filter;
use tailrace_log::batch::Skip;
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tailrace_wire::TopicRef;
use tokio::sync::OwnedSemaphorePermit;

use super::session::{Allowance, Entry};

/// The clients that take a transaction marker for a record stop short of this version.
const SKIPS_MARKERS: i16 = 11;

/// kafka-go's `Reader` is known by its request, since its client id is the application's to choose: it names
/// one partition, with one limit twice, and a log start of 0 where consumers give -1. Another client that
/// asks like it comes to no harm, but may need a fetch for each offset that it skips.
pub fn skip_for(request: &FetchRequest, version: i16) -> Skip {
    if version >= SKIPS_MARKERS {
        Skip::Marker
    } else if let [topic] = &request.topics[..]
        && let [only] = &topic.partitions[..]
        && (only.partition_max_bytes, only.log_start_offset) == (request.max_bytes, 0)
    {
        Skip::EarlierMarker
    } else {
        Skip::EmptyBatch
    }
}

/// kafka-go's `Client`, which alone gives this id, leaves the position to its caller and shows it only
/// records. So after a reply without any, it asks for the same offset again.
pub fn follows_only_records(request: &FetchRequest) -> bool {
    request.session_id == -1
}

/// What decides which records a fetch finds.
#[derive(Clone)]
pub struct Reading {
    pub replica: PartitionId,
    /// A later leader's log may differ.
    pub epoch: Option<LeaderEpoch>,
    pub filter: Option<Weak<Filter>>,
    pub read_committed: bool,
}

impl PartialEq for Reading {
    fn eq(&self, other: &Reading) -> bool {
        let identity =
            |it: &Reading| (it.replica, it.epoch, it.filter.as_ref().map(Weak::as_ptr), it.read_committed);
        identity(self) == identity(other)
    }
}

/// Offsets without a record for one connection.
#[derive(Clone)]
pub struct Stretch {
    pub reading: Reading,
    pub offsets: Range<Offset>,
    /// The marker that ended it.
    pub reply: Vec<u8>,
}

/// Each partition's latest stretch, so that a client that [`follows_only_records`] is served from behind it.
#[derive(Default)]
pub struct Stretches(Mutex<BTreeMap<(TopicRef, i32), Paid>>);

type Paid = (Stretch, OwnedSemaphorePermit);

impl Stretches {
    pub fn around(&self, asked: &Entry, reading: &Reading) -> Option<Stretch> {
        let stretches = self.0.lock();
        let (stretch, _) = stretches.get(&(asked.topic.clone(), asked.index))?;
        (stretch.reading == *reading && stretch.offsets.contains(&asked.from)).then(|| stretch.clone())
    }

    pub fn note(&self, asked: &Entry, stretch: Stretch, allowance: &Allowance) {
        let (mut stretches, key) = (self.0.lock(), (asked.topic.clone(), asked.index));
        if let Some(permit) = stretches.remove(&key).map(|(_, permit)| permit).or_else(|| allowance.one()) {
            stretches.insert(key, (stretch, permit));
        }
    }
}
