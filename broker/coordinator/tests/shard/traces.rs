//! What a group that commits offsets has lost, and since when it reads a topic.

use std::time::Duration;

use tailrace_coordinator::{Caller, Commit, GroupError, GroupSettings, Loss, PartitionCommit};
use tailrace_types::{Offset, PartitionId, TopicId};

use crate::consumers::Client;
use crate::driver::Driver;

const FIRST: PartitionId = PartitionId { topic: TopicId(1), index: 0 };

fn driver() -> Driver {
    let mut driver = Driver::new(GroupSettings::default());
    driver.cluster.create("t", 2);
    driver
}

impl Driver {
    /// As a producer does that knows nothing of the group's members, so that it works with members or without.
    fn put(
        &mut self,
        partition: i32,
        offset: i64,
        metadata: &str,
        retention_ms: Option<i64>,
    ) -> Result<(), GroupError> {
        let offset =
            PartitionCommit { topic: "t", partition, offset: Offset(offset), leader_epoch: None, metadata };
        let commit = Commit {
            group: "g",
            caller: Caller::default(),
            partitions: vec![offset],
            may_name_epoch: true,
            transactional: false,
            retention_ms,
        };
        self.step(|shard, cluster, now, effects| shard.commit(&commit, cluster, now, effects))?.remove(0)
    }

    fn lose(&mut self, from: i64, to: i64) {
        let offsets = Offset(from)..Offset(to);
        let loss = Loss { partition: FIRST, offsets, records: (to - from) as u64, is_unreadable: false };
        self.step(|shard, cluster, now, effects| shard.note_loss("g", &loss, cluster, now, effects));
    }

    fn expired(&self) -> u64 {
        let shard = self.load(&self.compacted());
        shard.group("g").unwrap().traces().losses()[&FIRST].missed(self.now.wall).expired
    }

    fn has_offset(&mut self, partition: i32) -> bool {
        self.shard = self.load(&self.compacted());
        self.sweep();
        self.shard.group("g").is_some_and(|group| group.offset("t", partition, &self.cluster).is_some())
    }
}

#[test]
fn a_loss_counts_once_and_only_past_the_commit() {
    let driver = &mut driver();
    driver.put(0, 40, "", None).unwrap();
    for (from, to, expected) in [(0, 100, 60), (0, 100, 60), (40, 150, 110), (40, 120, 110)] {
        driver.lose(from, to);
        assert_eq!(driver.expired(), expected);
    }
}

#[test]
fn a_loss_under_a_running_consumer_counts_once_its_commits_have_stopped() {
    let driver = &mut driver();
    driver.put(0, 40, "", None).unwrap();
    Client::of("one", &["t"]).heartbeat(driver).unwrap();
    driver.lose(40, 100);
    driver.advance(Duration::from_secs(14));
    assert_eq!(driver.expired(), 0);
    driver.advance(Duration::from_secs(1));
    assert_eq!(driver.expired(), 60);
}

#[test]
fn a_topic_is_read_since_the_first_join_or_commit_and_its_traces_go_with_its_offsets() {
    for joins in [true, false] {
        let driver = &mut driver();
        let began = driver.now.wall;
        if joins {
            Client::of("one", &["t"]).heartbeat(driver).unwrap();
        } else {
            driver.put(0, 1, "", None).unwrap();
        }
        driver.advance(Duration::from_secs(3600));
        driver.put(0, 2, "", None).unwrap();
        driver.lose(0, 10);
        assert_eq!(driver.shard.group("g").unwrap().traces().since()[&FIRST.topic], began);
        driver.advance(driver.settings.offsets_retention * 2);
        driver.sweep();
        assert_eq!((driver.compacted(), driver.shard.bytes()), (vec![], 0));
    }
}

#[test]
fn a_wrong_commit_that_is_deleted_hides_no_later_loss() {
    let driver = &mut driver();
    driver.put(0, i64::MAX, "", None).unwrap();
    driver.put(1, 0, "", None).unwrap();
    driver
        .step(|shard, cluster, _, effects| shard.delete_offsets("g", &[("t", 0)], cluster, effects))
        .unwrap();
    driver.put(0, 40, "", None).unwrap();
    driver.lose(40, 100);
    assert_eq!(driver.expired(), 60);
}

#[test]
fn a_commit_may_name_a_retention_of_its_own() {
    const DAY_MS: i64 = 86_400_000;
    let driver = &mut driver();
    driver.put(0, 1, "", Some(DAY_MS)).unwrap();
    driver.put(1, 1, "", Some(30 * DAY_MS)).unwrap();
    for (days, expected) in [(0, [true, true]), (1, [false, true]), (28, [false, true]), (1, [false, false])]
    {
        driver.advance(Duration::from_millis(days * DAY_MS as u64));
        assert_eq!([driver.has_offset(0), driver.has_offset(1)], expected);
    }
}

#[test]
fn metadata_is_measured_as_java_measures_a_string() {
    let driver = &mut driver();
    for (text, most) in [("a", 4096), ("中", 4096), ("😀", 2048)] {
        assert_eq!(driver.put(0, 1, &text.repeat(most), None), Ok(()));
        assert_eq!(driver.put(0, 1, &text.repeat(most + 1), None), Err(GroupError::OffsetMetadataTooLarge));
    }
}
