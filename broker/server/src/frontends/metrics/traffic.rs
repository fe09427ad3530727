//! The series of records and bytes in and out, in all and by topic.

use tailrace_metadata::Image;
use tailrace_partition::{Environment, Traffic};

use super::page::Page;

/// The totals cover the rest too.
const MAX_SHOWN_TOPICS: usize = 10_000;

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

pub fn show(page: &mut Page, env: &Environment, image: &Image) {
    let (all, topics) = env.metrics.traffic.read(image);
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
