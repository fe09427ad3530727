//! `/metrics/cluster`: kafka_exporter's series, and ours beside them.
//!
//! They are written in order of importance, because a full page drops what comes last.

use serde_json::json;
use tailrace_metadata::{Partition, Scope};
use tailrace_rpc::admin::{BackupReport, GroupReport, ScheduleReport};
use tailrace_rpc::diagnosis::Backlog;
use tailrace_rpc::peer::QueueCounts;
use tailrace_settings::{BACKLOG_MAX_AGE, BACKPRESSURE_GROUP};
use tailrace_types::BrokerId;

use super::page::{Page, Series};
use super::{tenants, timers};
use crate::services::lag::{LagSnapshot, LogOffsets, PartitionLag, TopicLag};

pub fn render(
    snapshot: &LagSnapshot,
    topic_lags: &[TopicLag<'_>],
    groups: impl Iterator<Item = GroupReport>,
    schedules: &[ScheduleReport],
    backup: &BackupReport,
    max_series: usize,
) -> String {
    let mut page = Page::new(max_series).with_owners(snapshot.image.clone());
    brokers(&mut page, snapshot);
    super::backup::render(&mut page, backup);
    summaries(&mut page, topic_lags);
    missed(&mut page, snapshot);
    queues(&mut page, topic_lags);
    timers::render(&mut page, schedules);
    groups_and_topics(&mut page, snapshot);
    tenants::render(&mut page, snapshot);
    dangers(&mut page, snapshot);
    causes(&mut page, groups);
    positions(&mut page, topic_lags);
    partitions(&mut page, snapshot);
    page.count_dropped("tailrace_scrape_dropped_series", "Series that did not fit in this scrape.");
    page.into_text()
}

fn brokers(page: &mut Page, snapshot: &LagSnapshot) {
    let image = &snapshot.image;
    let help = "1 if the broker answered this scrape, and 0 if it was silent or is fenced.";
    page.gauges("tailrace_scrape_broker_up", help, ["id"], |series| {
        image
            .brokers
            .keys()
            .for_each(|id| series.add([id], (image.is_live(*id) && !snapshot.silent.contains(id)).into()));
    });
    let missing = image.partitions().filter(|(id, _)| !snapshot.logs.contains_key(id));
    page.gauge(
        "tailrace_scrape_missing_partitions",
        "Partitions whose offsets and lag this scrape lacks.",
        missing.count(),
    );
    let help = "Partitions of __consumer_offsets whose groups this scrape lacks.";
    page.gauge("tailrace_scrape_missing_group_shards", help, snapshot.missing_shards);
    let mut count = |name, help, counts: fn(&Partition) -> bool| {
        page.gauge(name, help, image.partitions().filter(|(_, state)| counts(state)).count());
    };
    count(
        "tailrace_possible_loss_partitions",
        "Partitions that have had an election which could not rule out a loss of records.",
        |state| state.possible_loss_at.is_some(),
    );
    count("tailrace_cluster_offline_partitions", "Partitions without a leader.", |state| {
        state.leader.is_none()
    });
    count("tailrace_cluster_under_min_isr_partitions", "Partitions that take no acks=all writes.", |state| {
        !state.has_min_isr()
    });
    page.gauge("kafka_brokers", "Live brokers.", image.live_brokers().count());
    page.gauges("kafka_broker_info", "1 for each live broker.", ["address", "id"], |series| {
        for broker in image.live_brokers() {
            let address = format!("{}:{}", broker.client_address.host, broker.client_address.port);
            series.add([&address, &broker.id], 1.0);
        }
    });
}

fn summaries(page: &mut Page, topic_lags: &[TopicLag<'_>]) {
    let mut by_topic = |name, help, value: fn(&TopicLag<'_>) -> Option<f64>| {
        page.gauges(name, help, ["consumergroup", "topic"], |series| {
            for (topic_lag, value) in
                topic_lags.iter().filter_map(|topic_lag| Some((topic_lag, value(topic_lag)?)))
            {
                series.add([&topic_lag.name, &topic_lag.topic.name], value);
            }
        });
    };
    by_topic("kafka_consumergroup_lag_sum", "Records of the topic that the group has yet to read.", |it| {
        it.sum(PartitionLag::lag)
    });
    by_topic("tailrace_consumergroup_max_lag_seconds", "How long the oldest of them has waited.", |it| {
        it.max(PartitionLag::lag_seconds)
    });
    by_topic(
        "tailrace_consumergroup_retention_headroom_seconds",
        "Until retention takes a record that the group has not read.",
        |it| it.headroom_seconds(),
    );
    by_topic(
        "tailrace_consumergroup_expired_records",
        "Records that retention took before the group read them.",
        |it| it.sum_of_commits(PartitionLag::expired).filter(|_| it.topic.kind().stores_records()),
    );
    by_topic(
        "tailrace_consumergroup_stalled_seconds",
        "The longest that records have waited while their partition's commit stood still.",
        |it| it.max(PartitionLag::stalled_seconds),
    );
    by_topic("kafka_consumergroup_current_offset_sum", "The sum of the group's committed offsets.", |it| {
        it.sum_of_commits(PartitionLag::offset)
    });
    by_topic(
        "tailrace_consumergroup_uncommitted_partitions",
        "Partitions without a commit, whose lag counts only new records.",
        |it| Some(it.backing.partitions.len().saturating_sub(it.committed().count()) as f64),
    );
    by_topic(
        "tailrace_consumergroup_assigned_uncommitted_partitions",
        "Of those, the ones that have records and that a member holds.",
        |it| {
            let has_records = |log: &LogOffsets| log.reported.high_watermark > log.reported.log_start;
            Some(it.positions.iter().filter(|at| at.is_held && at.log.is_some_and(has_records)).count() as f64)
        },
    );
}

/// As `tailrace lag` finds them.
fn causes(page: &mut Page, groups: impl Iterator<Item = GroupReport>) {
    let help = "1 for the likely cause of the group's backlog, if one stands out.";
    page.gauges("tailrace_consumergroup_lag_cause", help, ["consumergroup", "cause"], |series| {
        for group in groups {
            let cause = json!(Backlog::of(&group, &group.positions).cause);
            cause["kind"].as_str().inspect(|kind| series.add([&group.group, kind], 1.0));
        }
    });
}

/// Each reason that can befall a group is there from 0 on, or `increase` would miss its first rise.
fn missed(page: &mut Page, snapshot: &LagSnapshot) {
    let (name, help) =
        ("tailrace_consumergroup_missed_records_total", "Records that the group will never get.");
    page.counters(name, help, ["consumergroup", "reason", "topic"], |series| {
        for (name, group) in &snapshot.groups {
            for (topic, read) in
                group.topics.iter().filter_map(|(id, it)| Some((snapshot.image.topic(*id)?, it)))
            {
                let reasons = [
                    ("expired", read.expired, true),
                    ("skipped", read.skipped, true),
                    ("given_up", read.given_up, group.reported.protocol == "share"),
                    ("unreadable", read.unreadable, !topic.kind().stores_records()),
                ];
                for (reason, count, _) in reasons.into_iter().filter(|(.., applies)| *applies) {
                    series.add([name, &reason, &topic.name], count as f64);
                }
            }
        }
    });
}

fn queues(page: &mut Page, topic_lags: &[TopicLag<'_>]) {
    type Count = fn(&QueueCounts) -> u64;
    let sums = |series: &mut Series<'_, 2>, count: Count| {
        for topic_lag in topic_lags {
            let sum = topic_lag
                .positions
                .iter()
                .filter_map(PartitionLag::queue)
                .map(count)
                .reduce(u64::saturating_add);
            sum.inspect(|sum| series.add([&topic_lag.name, &topic_lag.topic.name], *sum as f64));
        }
    };
    let labels = ["consumergroup", "topic"];
    let mut gauge = |name, help, count: Count| page.gauges(name, help, labels, |series| sums(series, count));
    gauge("tailrace_queue_in_flight_records", "Records that the share group's members hold.", |it| {
        it.in_flight
    });
    gauge("tailrace_queue_waiting_records", "Records that wait out a backoff.", |it| it.waiting);
    gauge(
        "tailrace_queue_awaiting_dead_letter_records",
        "Records whose dead letter is not written yet.",
        |it| it.dead,
    );
    gauge("tailrace_queue_waiting_dead_letters", "Dead letters that wait to be resent or discarded.", |it| {
        it.waiting_letters
    });
    let mut counter =
        |name, help, count: Count| page.counters(name, help, labels, |series| sums(series, count));
    counter("tailrace_queue_retries_total", "Failed deliveries that another was to follow.", |it| it.retried);
    counter("tailrace_queue_dead_letters_total", "Records that went to the dead-letter topic.", |it| {
        it.dead_lettered
    });
    counter(
        "tailrace_queue_dropped_records_total",
        "Records that were given up without a dead-letter topic.",
        |it| it.dropped,
    );
}

fn groups_and_topics(page: &mut Page, snapshot: &LagSnapshot) {
    let LagSnapshot { image, groups, logs, .. } = snapshot;
    page.gauges("kafka_consumergroup_members", "Members of the group.", ["consumergroup"], |series| {
        groups.iter().for_each(|(name, group)| series.add([name], group.reported.members.into()));
    });
    page.counters(
        "tailrace_consumergroup_rebalances_total",
        "The group's generation.",
        ["consumergroup"],
        |series| {
            groups.iter().for_each(|(name, group)| series.add([name], group.reported.generation.into()));
        },
    );
    page.gauges(
        "tailrace_consumergroup_backlog_max_age_seconds",
        "How old the group's backlog may be.",
        ["consumergroup"],
        |series| {
            for name in image.configured_groups() {
                let limit = image.configs(&Scope::Group(name.into())).get(BACKLOG_MAX_AGE);
                limit.and_then(|ms| ms.parse::<f64>().ok()).inspect(|ms| series.add([&name], ms / 1000.0));
            }
        },
    );
    page.gauges("kafka_topic_partitions", "Partitions of the topic.", ["topic"], |series| {
        image
            .topics()
            .for_each(|topic| series.add([&topic.name], image.backing(topic).partitions.len() as f64));
    });
    let mut sizes = |name, help, least: u64, of: fn(&LogOffsets) -> u64| {
        page.gauges(name, help, ["topic"], |series| {
            for topic in image.topics().filter(|topic| topic.kind().stores_records()) {
                let bytes: Option<u64> = topic.partitions().map(|(id, _)| logs.get(&id).map(of)).sum();
                bytes
                    .filter(|bytes| *bytes >= least)
                    .inspect(|bytes| series.add([&topic.name], *bytes as f64));
            }
        });
    };
    sizes("tailrace_topic_size_bytes", "One copy of the topic's records on the disks.", 0, |log| {
        log.reported.bytes
    });
    sizes("tailrace_topic_remote_bytes", "Its records that only a bucket has.", 1, |log| {
        log.reported.remote_bytes
    });
    page.gauges(
        "tailrace_topic_backpressure",
        "1 while the group's backlog slows the topic's producers.",
        ["consumergroup", "topic"],
        |series| {
            for topic in image.topics() {
                if let Some(group) = topic.configs.get(BACKPRESSURE_GROUP).filter(|group| !group.is_empty()) {
                    let is_slowed = topic
                        .partitions()
                        .any(|(id, _)| logs.get(&id).is_some_and(|log| log.reported.slowed));
                    series.add([group, &topic.name], is_slowed.into());
                }
            }
        },
    );
}

fn positions(page: &mut Page, topic_lags: &[TopicLag<'_>]) {
    let mut by_partition = |name, help, value: fn(&PartitionLag<'_>) -> Option<f64>| {
        page.gauges(name, help, ["consumergroup", "partition", "topic"], |series| {
            for topic_lag in topic_lags {
                for (index, value) in
                    topic_lag.positions.iter().filter_map(|at| Some((at.id.index, value(at)?)))
                {
                    series.add([&topic_lag.name, &index, &topic_lag.topic.name], value);
                }
            }
        });
    };
    by_partition("kafka_consumergroup_lag", "Records that the group has yet to read.", |at| at.lag());
    by_partition(
        "tailrace_consumergroup_lag_seconds",
        "How long the oldest unread record has waited.",
        |at| at.lag_seconds(),
    );
    by_partition("kafka_consumergroup_current_offset", "The group's committed offset.", |at| at.offset());
}

type PartitionValue = fn(&Partition, Option<&LogOffsets>) -> Option<i64>;

fn by_partition(
    page: &mut Page,
    snapshot: &LagSnapshot,
    name: &'static str,
    help: &'static str,
    value: PartitionValue,
) {
    page.gauges(name, help, ["partition", "topic"], |series| {
        for topic in snapshot.image.topics() {
            for (id, partition) in topic.partitions() {
                if let Some(value) = value(partition, snapshot.logs.get(&id)) {
                    series.add([&id.index, &topic.name], value as f64);
                }
            }
        }
    });
}

/// The shipped alerts read these.
fn dangers(page: &mut Page, snapshot: &LagSnapshot) {
    let mut each = |name, help, value: PartitionValue| by_partition(page, snapshot, name, help, value);
    each(
        "tailrace_partition_possible_loss_epoch",
        "The leader epoch of the last election that could not rule out a loss of records.",
        |state, _| Some(state.possible_loss_at?.0.into()),
    );
    each("kafka_topic_partition_under_replicated_partition", "1 if a replica is out of sync.", |state, _| {
        Some(state.is_under_replicated().into())
    });
}

fn partitions(page: &mut Page, snapshot: &LagSnapshot) {
    let mut each = |name, help, value: PartitionValue| by_partition(page, snapshot, name, help, value);
    each("kafka_topic_partition_current_offset", "The high watermark.", |_, log| {
        Some(log?.reported.high_watermark)
    });
    each("kafka_topic_partition_leader", "The leader's id, or -1.", |state, _| {
        Some(BrokerId::to_wire(state.leader).into())
    });
    each("kafka_topic_partition_oldest_offset", "The first offset that can be read.", |_, log| {
        Some(log?.reported.log_start)
    });
    each("kafka_topic_partition_in_sync_replica", "In-sync replicas.", |state, _| {
        Some(state.isr.len() as i64)
    });
    each(
        "kafka_topic_partition_replicas",
        "Assigned replicas.",
        |state, _| Some(state.replicas.len() as i64),
    );
    each("kafka_topic_partition_leader_is_preferred", "1 if the first replica leads.", |state, _| {
        Some((state.leader.as_ref() == state.replicas.first()).into())
    });
    each("tailrace_partition_last_stable_offset", "Where read_committed consumers must wait.", |_, log| {
        Some(log?.reported.last_stable)
    });
}
