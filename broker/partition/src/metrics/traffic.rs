//! Records and bytes in and out, in all and by topic: [`TrafficByTopic`].

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tailrace_metadata::{Image, MAX_PARTITIONS};
use tailrace_types::TopicId;

use super::page::Page;
use crate::node::Node;

/// The totals cover the rest too.
const MAX_SHOWN_TOPICS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub fetched_records: u64,
    pub fetched_bytes: u64,
}

#[derive(Default)]
pub struct TrafficByTopic(Mutex<(Traffic, BTreeMap<TopicId, Traffic>)>);

type Counter = (&'static str, &'static str, &'static str, fn(&Traffic) -> u64);

const COUNTERS: [Counter; 4] = [
    (
        "tailrace_produced_records_total",
        "tailrace_topic_produced_records_total",
        "Records that this broker took from producers.",
        |it| it.produced_records,
    ),
    (
        "tailrace_produced_bytes_total",
        "tailrace_topic_produced_bytes_total",
        "Bytes of batches that this broker took from producers.",
        |it| it.produced_bytes,
    ),
    (
        "tailrace_fetched_records_total",
        "tailrace_topic_fetched_records_total",
        "Records that this broker read for consumers.",
        |it| it.fetched_records,
    ),
    (
        "tailrace_fetched_bytes_total",
        "tailrace_topic_fetched_bytes_total",
        "Bytes of batches that this broker read for consumers.",
        |it| it.fetched_bytes,
    ),
];

impl TrafficByTopic {
    pub fn add(&self, node: &Node, topic: TopicId, more: Traffic) {
        let (all, topics) = &mut *self.0.lock();
        // Scrapes forget deleted topics, but there may be none.
        if topics.len() > 2 * MAX_PARTITIONS {
            let image = node.image();
            topics.retain(|id, _| image.topic(*id).is_some());
        }
        for sum in [all, topics.entry(topic).or_default()] {
            sum.produced_records += more.produced_records;
            sum.produced_bytes += more.produced_bytes;
            sum.fetched_records += more.fetched_records;
            sum.fetched_bytes += more.fetched_bytes;
        }
    }

    pub(super) fn show(&self, page: &mut Page, image: &Image) {
        let (all, topics) = {
            let mut counted = self.0.lock();
            counted.1.retain(|id, _| image.topic(*id).is_some());
            counted.clone()
        };
        let named = image
            .topics()
            .filter(|topic| !topic.kind().is_internal())
            .filter_map(|topic| Some((&topic.name, topics.get(&topic.id)?)));
        let named: Vec<_> = named.take(MAX_SHOWN_TOPICS).collect();
        for (total, by_topic, help, count) in COUNTERS {
            page.counters(total, help, [], |series| series.add([], count(&all) as f64));
            page.counters(by_topic, help, ["topic"], |series| {
                named.iter().for_each(|(name, it)| series.add([name], count(it) as f64))
            });
        }
    }
}
