//! Records and bytes in and out, in all and by topic: [`TrafficByTopic`].

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_metadata::{Image, MAX_PARTITIONS};
use tailrace_types::TopicId;
use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub fetched_records: u64,
    pub fetched_bytes: u64,
}

#[derive(Default)]
pub struct TrafficByTopic(Mutex<(Traffic, BTreeMap<TopicId, Traffic>)>);

impl TrafficByTopic {
    pub fn total(&self) -> Traffic {
        self.0.lock().0
    }

    /// The totals, and those of the topics that `image` has. It forgets the others.
    pub fn read(&self, image: &Image) -> (Traffic, BTreeMap<TopicId, Traffic>) {
        let mut counted = self.0.lock();
        counted.1.retain(|id, _| image.topic(*id).is_some());
        counted.clone()
    }

    pub(crate) fn add(&self, images: &watch::Sender<Arc<Image>>, topic: TopicId, more: Traffic) {
        let (all, topics) = &mut *self.0.lock();
        // Scrapes forget deleted topics, but there may be none.
        if topics.len() > 2 * MAX_PARTITIONS {
            let image = images.borrow().clone();
            topics.retain(|id, _| image.topic(*id).is_some());
        }
        for sum in [all, topics.entry(topic).or_default()] {
            sum.produced_records += more.produced_records;
            sum.produced_bytes += more.produced_bytes;
            sum.fetched_records += more.fetched_records;
            sum.fetched_bytes += more.fetched_bytes;
        }
    }
}
