//! From brokers' answers to the text of `/metrics/cluster`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tailrace_metadata::{
    Command, Endpoint, Image, Layout, MetadataDelta, NewTopic, Outcome, Rack, Registration, encoding,
    internal,
};
use tailrace_rpc::peer::{
    CommittedOffset, GroupOffsets, GroupOffsetsResponse, PartitionOffsets, PartitionOffsetsResponse,
};
use tailrace_types::{BrokerId, DiskId, PartitionId, TopicId};

use super::page::MAX_SERIES;
use crate::services::lag::LagSnapshot;

const ORDERS: TopicId = TopicId(1);

/// Two brokers. Broker 0 leads partitions 0 to 2 of `orders`, and broker 1 leads partition 3.
fn image() -> Arc<Image> {
    let mut image = Image::default();
    let mut submit = |command| {
        let mut delta = MetadataDelta::on(&image);
        let outcome = delta.decide(&command).unwrap();
        image = image.after(&delta.into_commit().unwrap()).unwrap().unwrap();
        outcome
    };
    for id in [0, 1].map(BrokerId) {
        let registration = Registration {
            id,
            disk: DiskId(id.0 as u128),
            incarnation: 1,
            client_address: Endpoint { host: format!("broker-{id}"), port: 9092 },
            tls_address: None,
            external_address: None,
            peer_address: format!("broker-{id}:9093"),
            rack: Rack::None,
            newest_format: encoding::FORMAT,
            replaces: None,
            clean_epoch: None,
            damaged: Vec::new(),
        };
        let Outcome::Registered(epoch) = submit(Command::Register(registration)) else {
            panic!("not registered")
        };
        submit(Command::Unfence(id, epoch));
    }
    for (id, name, leaders) in
        [(ORDERS, "orders", &[0, 0, 0, 1][..]), (TopicId(2), internal::OFFSETS.name, &[0, 1])]
    {
        let layout = Layout::Assigned(leaders.iter().map(|leader| vec![BrokerId(*leader)]).collect());
        submit(Command::CreateTopic(NewTopic { id, name: name.into(), layout, configs: BTreeMap::new() }));
    }
    Arc::new(image)
}

/// A group that has committed these offsets to the partitions of `orders`.
fn group(coordinator_epoch: i32, name: &str, offsets: &[i64]) -> GroupOffsets {
    let committed = |(offset, index): (&i64, i32)| CommittedOffset {
        partition: Some(PartitionId { topic: ORDERS, index }.into()),
        offset: *offset,
        still_ms: 2000,
        ..CommittedOffset::default()
    };
    GroupOffsets {
        group_id: name.into(),
        coordinator_epoch,
        members: 2,
        offsets: offsets.iter().zip(0..).map(committed).collect(),
        ..GroupOffsets::default()
    }
}

/// Each broker's groups, in the order of their ids. Every log holds the offsets from 10 to 100.
fn snapshot(brokers: Vec<Vec<GroupOffsets>>) -> LagSnapshot {
    let mut snapshot = LagSnapshot { image: image(), ..LagSnapshot::default() };
    let mut answers = brokers.into_iter().map(|groups| GroupOffsetsResponse { groups, complete_shards: 1 });
    snapshot.add_groups((0..2).map(|id| (BrokerId(id), answers.next())).collect());
    for (broker, request) in snapshot.queries() {
        let partitions = request.partitions.iter().map(|query| PartitionOffsets {
            partition: query.partition.clone(),
            log_start: 10,
            high_watermark: 100,
            waited_ms: query.committed.iter().map(|offset| (100 - offset).max(0) as u64 * 25).collect(),
            ..PartitionOffsets::default()
        });
        let response = PartitionOffsetsResponse { partitions: partitions.collect() };
        snapshot.add_logs((broker, request, Some(response)));
    }
    snapshot
}

fn render(snapshot: &LagSnapshot, max_series: usize) -> String {
    super::cluster::render(
        snapshot,
        &Vec::from_iter(snapshot.topic_lags()),
        std::iter::empty(),
        &[],
        &Default::default(),
        max_series,
    )
}

fn series(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.starts_with('#')).collect()
}

fn values<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let named = series(text).into_iter().filter(|line| line.split(['{', ' ']).next() == Some(name));
    named.filter_map(|line| line.rsplit(' ').next()).collect()
}

#[test]
fn lag_counts_what_can_still_be_read() {
    let text = render(&snapshot(vec![vec![group(0, "billing", &[40, 4, 500, -1, 7])], vec![]]), MAX_SERIES);
    assert!(text.contains(
        "\nkafka_consumergroup_lag{consumergroup=\"billing\",partition=\"0\",topic=\"orders\"} 60\n"
    ));
    assert_eq!(values(&text, "kafka_consumergroup_lag"), ["60", "90", "0"]);
    assert_eq!(values(&text, "kafka_consumergroup_lag_sum"), ["150"]);
    assert_eq!(values(&text, "kafka_consumergroup_current_offset_sum"), ["544"]);
    assert_eq!(values(&text, "tailrace_consumergroup_lag_seconds"), ["1.5", "2.4", "0"]);
    assert_eq!(values(&text, "tailrace_consumergroup_max_lag_seconds"), ["2.4"]);
    assert_eq!(values(&text, "tailrace_consumergroup_stalled_seconds"), ["2"]);
    assert_eq!(values(&text, "tailrace_consumergroup_expired_records"), ["6"]);
    assert_eq!(values(&text, "tailrace_consumergroup_uncommitted_partitions"), ["1"]);
}

#[test]
fn a_group_that_two_brokers_claim_appears_once_with_the_newer_offsets() {
    let (old, new) = (group(3, "billing", &[40]), group(4, "billing", &[70]));
    for claims in [[old.clone(), new.clone()], [new, old]] {
        let text = render(&snapshot(claims.map(|claim| vec![claim]).into()), MAX_SERIES);
        assert_eq!(values(&text, "kafka_consumergroup_lag"), ["30"]);
        let names: BTreeSet<_> =
            series(&text).into_iter().map(|line| line.rsplit_once(' ').unwrap().0).collect();
        assert_eq!(names.len(), series(&text).len());
    }
}

#[test]
fn a_silent_broker_costs_its_own_series_and_the_sums_that_need_them() {
    let text = render(&snapshot(vec![vec![group(0, "billing", &[40, 40, 40, 40])]]), MAX_SERIES);
    assert_eq!(values(&text, "tailrace_scrape_broker_up"), ["1", "0"]);
    assert_eq!(values(&text, "tailrace_scrape_missing_partitions"), ["2"]);
    assert_eq!(values(&text, "tailrace_scrape_missing_group_shards"), ["1"]);
    assert_eq!(values(&text, "kafka_consumergroup_lag").len(), 3);
    assert_eq!(values(&text, "kafka_consumergroup_current_offset").len(), 4);
    assert_eq!(values(&text, "kafka_consumergroup_lag_sum").len(), 0);
}

#[test]
fn a_full_page_keeps_the_sums_and_counts_what_it_dropped() {
    let snapshot = snapshot(vec![vec![group(0, "billing", &[40, 40, 40, 40])], vec![]]);
    let (whole, cut) = (render(&snapshot, MAX_SERIES), render(&snapshot, 15));
    assert_eq!(values(&whole, "tailrace_scrape_dropped_series"), ["0"]);
    assert_eq!(series(&cut).len(), 16);
    assert_eq!(values(&cut, "kafka_consumergroup_lag_sum"), ["240"]);
    assert_eq!(values(&cut, "tailrace_scrape_dropped_series"), [(series(&whole).len() - 16).to_string()]);
}

#[test]
fn a_family_of_many_series_has_one_heading() {
    let groups = (0..700).map(|number| group(0, &format!("group-{number}"), &[40])).collect();
    let text = render(&snapshot(vec![groups, vec![]]), MAX_SERIES);
    assert_eq!(values(&text, "kafka_consumergroup_lag_sum"), ["60"; 700]);
    let types: Vec<_> =
        text.lines().filter(|line| line.starts_with("# TYPE kafka_consumergroup_lag")).collect();
    assert_eq!(types, ["# TYPE kafka_consumergroup_lag_sum untyped", "# TYPE kafka_consumergroup_lag gauge"]);
}

#[test]
fn a_groups_name_stays_inside_its_label() {
    let text = render(&snapshot(vec![vec![group(0, "a\"} 1\nup\\", &[40])]]), MAX_SERIES);
    assert!(text.contains(r#"kafka_consumergroup_members{consumergroup="a\"} 1\nup\\"} 2"#), "{text}");
}

#[test]
fn the_docs_list_exactly_the_series_in_the_source() {
    fn names(text: &str, quote: char) -> BTreeSet<&str> {
        let is_name = |word: &&str| {
            (word.starts_with("kafka_") || word.starts_with("tailrace_"))
                && word.bytes().all(|byte| byte == b'_' || byte.is_ascii_lowercase())
        };
        text.split(quote).filter(is_name).collect()
    }
    // Every file that could register or render one.
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (mut paths, mut source) = (
        ["broker/partition/src", "broker/server/src", "operator/src/metrics.rs"]
            .map(|it| root.join(it))
            .to_vec(),
        String::new(),
    );
    while let Some(path) = paths.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) if path.ends_with("tests.rs") => {}
            Err(_) => source += &std::fs::read_to_string(path).unwrap(),
        }
    }
    assert!(names(&source, '"').contains("kafka_consumergroup_lag"));
    assert_eq!(names(include_str!("../../../../../docs/metrics.md"), '`'), names(&source, '"'));
}
