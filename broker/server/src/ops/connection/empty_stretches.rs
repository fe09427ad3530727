//! Moving a client that sees only records past offsets that hold none for it: [`Stretches`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Weak;

use parking_lot::Mutex;
use tailrace_filter::Filter;
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tailrace_wire::TopicRef;
use tokio::sync::OwnedSemaphorePermit;

use super::fetch_allowance::FetchAllowance;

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

/// Each partition's latest stretch, so that such a client is served from behind it.
#[derive(Default)]
pub struct Stretches(Mutex<BTreeMap<(TopicRef, i32), Paid>>);

type Paid = (Stretch, OwnedSemaphorePermit);

impl Stretches {
    pub fn around(
        &self,
        (topic, index): (&TopicRef, i32),
        from: Offset,
        reading: &Reading,
    ) -> Option<Stretch> {
        let stretches = self.0.lock();
        let (stretch, _) = stretches.get(&(topic.clone(), index))?;
        (stretch.reading == *reading && stretch.offsets.contains(&from)).then(|| stretch.clone())
    }

    pub fn note(&self, (topic, index): (&TopicRef, i32), stretch: Stretch, allowance: &FetchAllowance) {
        let (mut stretches, key) = (self.0.lock(), (topic.clone(), index));
        if let Some(permit) = stretches.remove(&key).map(|(_, permit)| permit).or_else(|| allowance.take(1)) {
            stretches.insert(key, (stretch, permit));
        }
    }
}
