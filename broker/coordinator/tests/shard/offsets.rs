//! Offsets in transactions, and how offsets are deleted and expire.

use std::time::Duration;

use tailrace_coordinator::{
    Caller, Commit, Effects, GroupError, GroupSettings, Machine, PartitionCommit, Record,
};
use tailrace_types::{Offset, PartitionId, ProducerId};

use crate::consumers::Client;
use crate::driver::Driver;

const RETENTION: Duration = Duration::from_secs(30);

impl Driver {
    fn with_topics() -> Driver {
        let mut driver =
            Driver::new(GroupSettings { offsets_retention: RETENTION, ..GroupSettings::default() });
        ["a", "b"].into_iter().for_each(|name| driver.cluster.create(name, 1));
        driver
    }

    fn record_of(&mut self, topic: &str, offset: i64, transactional: bool) -> Record {
        let offset =
            PartitionCommit { topic, partition: 0, offset: Offset(offset), leader_epoch: None, metadata: "" };
        let commit = Commit {
            group: "g",
            caller: Caller::default(),
            partitions: vec![offset],
            may_name_epoch: true,
            retention_ms: None,
            transactional,
        };
        let mut effects = Effects::default();
        self.shard.commit(&commit, &self.cluster, self.now, &mut effects).unwrap();
        effects.records.remove(0)
    }

    fn commit(&mut self, topic: &str, offset: i64) {
        let record = self.record_of(topic, offset, false);
        self.shard.replay(record);
    }

    fn commit_pending(&mut self, producer: i64, offset: i64) {
        let record = self.record_of("a", offset, true);
        self.shard.replay_pending(ProducerId(producer), record);
    }

    fn offset(&self, topic: &str) -> Option<i64> {
        Some(self.shard.group("g")?.offset(topic, 0, &self.cluster)?.offset.0)
    }

    fn end(&mut self, producer: i64, committed: bool) -> (Option<i64>, bool) {
        self.shard.replay_marker(ProducerId(producer), committed);
        (self.offset("a"), self.shard.group("g").is_some_and(|group| group.is_unstable("a", 0)))
    }
}

#[test]
fn a_transactions_offset_counts_from_its_commit_unless_a_later_record_has_replaced_it() {
    let mut driver = Driver::with_topics();
    driver.commit_pending(1, 10);
    assert_eq!(driver.end(2, true), (None, true));
    assert_eq!((driver.end(1, false), driver.shard.bytes()), ((None, false), 0));
    [(1, 20), (2, 30), (3, 40)]
        .into_iter()
        .for_each(|(producer, offset)| driver.commit_pending(producer, offset));
    assert_eq!([2, 1].map(|producer| driver.end(producer, true)), [(Some(30), true); 2]);
    driver.commit("a", 50);
    assert_eq!(driver.end(3, true), (Some(50), false));
}

#[test]
fn offsets_expire_unless_a_member_reads_their_topic_or_has_just_left() {
    let (driver, mut member) = (&mut Driver::with_topics(), Client::of("one", &["a"]));
    ["a", "b"].into_iter().for_each(|topic| driver.commit(topic, 1));
    member.heartbeat(driver).unwrap();
    let after = |driver: &mut Driver, time| {
        driver.advance(time);
        driver.sweep();
        [driver.offset("a"), driver.offset("b")]
    };
    assert_eq!(after(driver, RETENTION - Duration::from_millis(1)), [Some(1); 2]);
    assert_eq!(after(driver, Duration::from_millis(1)), [Some(1), None]);
    member.leave(driver, -1);
    assert_eq!(after(driver, RETENTION - Duration::from_millis(1)), [Some(1), None]);
    assert_eq!((after(driver, Duration::from_millis(1)), driver.shard.groups().count()), ([None; 2], 0));
}

#[test]
fn only_what_no_member_uses_can_be_deleted() {
    let (driver, mut member) = (&mut Driver::with_topics(), Client::of("one", &["a"]));
    let delete_group =
        |driver: &mut Driver| driver.step(|shard, _, _, effects| shard.delete_group("g", effects));
    ["a", "b"].into_iter().for_each(|topic| driver.commit(topic, 1));
    member.heartbeat(driver).unwrap();
    let deleted = driver.step(|shard, cluster, _, effects| {
        shard.delete_offsets("g", &[("a", 0), ("b", 0), ("b", 1)], cluster, effects)
    });
    assert_eq!(deleted, Ok(vec![Err(GroupError::Subscribed), Ok(()), Err(GroupError::UnknownPartition)]));
    assert_eq!(
        (delete_group(driver), driver.offset("a"), driver.offset("b")),
        (Err(GroupError::NotEmpty), Some(1), None)
    );
    member.leave(driver, -1);
    driver.commit_pending(1, 9);
    assert_eq!((delete_group(driver), driver.end(1, true)), (Ok(()), (None, false)));
    assert!(matches!(delete_group(driver), Err(GroupError::NotFound(_))));
}

#[test]
fn a_rewinds_fence_ends_if_the_members_never_return() {
    let driver = &mut Driver::with_topics();
    Client::of("one", &["a"]).heartbeat(driver).unwrap();
    let partition = PartitionId { topic: driver.cluster.topics["a"].0, index: 0 };
    let rewind = crate::driver::rewind("g", None, partition, 3);
    driver.step(|shard, cluster, now, effects| shard.rewind(&rewind, cluster, now, effects)).unwrap();
    driver.shard = driver.load(&driver.compacted());
    let commit = Commit {
        group: "g",
        caller: Caller::default(),
        partitions: Vec::new(),
        may_name_epoch: true,
        retention_ms: None,
        transactional: false,
    };
    let mut try_after = |seconds| {
        driver.advance(Duration::from_secs(seconds));
        driver.step(|shard, cluster, now, effects| shard.commit(&commit, cluster, now, effects)).err()
    };
    assert_eq!([try_after(299), try_after(1)], [Some(GroupError::UnknownMember), None]);
}
