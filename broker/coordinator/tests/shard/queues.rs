//! A queue together with the shard that stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use tailrace_coordinator::queue::*;
use tailrace_coordinator::{
    GroupError, GroupSettings, Opening, Place, Profile, ShareHeartbeat, Snapshot, Status,
};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, TopicId};

use crate::driver::Driver;

pub const JOBS: PartitionId = PartitionId { topic: TopicId(1), index: 0 };
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
const WRITTEN: DeadLetterOutcome = DeadLetterOutcome::Written(Some(Place {
    topic_tag: 0,
    partition: 0,
    offset: Offset(0),
    has_copy: false,
}));

pub struct Leader {
    pub driver: Driver,
    pub queue: Queue,
    pub letters_may_grow: bool,
    owner: u64,
    end: i64,
    key_of: fn(i64) -> Option<Key>,
}

pub fn rules(max_deliveries: u8, backoff: &[Duration]) -> Rules {
    Rules {
        max_deliveries,
        backoff: backoff.into(),
        lock: 30 * SECOND,
        max_locks: 2000,
        may_renew: true,
        has_dead_letters: true,
        keeps_traces: true,
    }
}

pub fn heartbeat(member_id: &str, epoch: i32) -> ShareHeartbeat<'_> {
    let profile = Profile { session_timeout: 45 * SECOND, ..Profile::default() };
    ShareHeartbeat {
        filters: Default::default(),
        group: "g",
        member_id,
        epoch,
        rack: None,
        profile,
        topics: (epoch == 0).then(|| vec!["jobs"]),
    }
}

fn opening(owner: u64) -> Opening {
    Opening { owner, leader_epoch: LeaderEpoch(owner as i32), start: Offset(0) }
}

impl Leader {
    pub fn new(end: i64, rules: Rules, key_of: fn(i64) -> Option<Key>) -> Leader {
        let mut driver = Driver::new(GroupSettings::default());
        driver.cluster.create("jobs", 1);
        driver
            .step(|shard, cluster, now, effects| {
                shard.share_heartbeat(&heartbeat("a", 0), cluster, now, effects)
            })
            .unwrap();
        let queue = Queue::restore(&Snapshot::default(), Offset(0), rules, driver.now);
        let mut leader = Leader { driver, queue, letters_may_grow: true, owner: 0, end, key_of };
        leader.fail_over();
        leader
    }

    /// Of both the leader and the coordinator, whose log is compacted.
    pub fn fail_over(&mut self) {
        self.driver.log = self.driver.compacted();
        self.driver.fail_over();
        self.owner += 1;
        let opening = opening(self.owner);
        let stored = self
            .driver
            .step(|shard, cluster, now, effects| shard.open_queue("g", JOBS, opening, cluster, now, effects));
        let sent = Snapshot::decode(&stored.unwrap().encode()).unwrap();
        self.queue = Queue::restore(&sent, Offset(self.end), self.queue.rules.clone(), self.driver.now);
    }

    fn store(&mut self, owner: u64, snapshot: Snapshot) -> Result<(), GroupError> {
        self.driver.step(|shard, _, now, effects| shard.save_queue("g", JOBS, owner, snapshot, now, effects))
    }

    pub fn save(&mut self) {
        if let Some(changes) = self.queue.changes(self.driver.now) {
            self.store(self.owner, changes).unwrap();
            self.queue.saved();
        }
    }

    pub fn scan(&mut self, records: usize) {
        while let Some(scan) = self.queue.next_scan(records, usize::MAX).filter(|scan| scan.from.0 < self.end)
        {
            let end = self.end.min(scan.from.0 + scan.max_records as i64);
            let seen = (scan.from.0..end).map(|at| Seen {
                offset: Offset(at),
                key: (self.key_of)(at),
                continues_batch: at % 10 != 0,
            });
            self.queue.scanned(scan, &seen.collect::<Vec<_>>(), &[], Offset(end));
        }
    }

    pub fn take(&mut self, holder: u64, records: usize, sharers: usize) -> Vec<(i64, u8)> {
        self.scan(records * sharers);
        let want = Want {
            records,
            whole_batches: false,
            sharers,
            is_empty_handed: true,
            holds_others: self.queue.holding(Holder(holder)).records > 0,
            takes_copies: true,
        };
        self.queue
            .acquire(Holder(holder), want, self.driver.now.instant)
            .records
            .iter()
            .map(|it| (it.0.0, it.1))
            .collect()
    }

    pub fn settle(
        &mut self,
        holder: u64,
        first: i64,
        last: i64,
        ack_type: AcknowledgeType,
    ) -> Result<(), AcknowledgeError> {
        let one = Acknowledgement { offsets: first..=last, types: vec![ack_type] };
        self.queue.acknowledge(Holder(holder), &[one], self.driver.now.instant)
    }

    pub fn advance(&mut self, by: Duration) {
        self.driver.advance(by);
        if self.queue.next_deadline().is_some_and(|deadline| deadline <= self.driver.now.instant) {
            self.queue.expire(self.driver.now.instant);
        }
    }

    pub fn start(&self) -> i64 {
        self.driver.shard.share_group("g").unwrap().queues()[&JOBS].backlog().unwrap().start.0
    }
}

#[test]
fn one_record_that_waits_two_hours_does_not_hold_up_a_million() {
    let mut leader = Leader::new(1_000_001, rules(5, &[2 * HOUR]), |_| None);
    assert_eq!(leader.take(1, 1, 1), [(0, 1)]);
    leader.settle(1, 0, 0, AcknowledgeType::Release).unwrap();
    for first in (1..1_000_001).step_by(2000) {
        assert_eq!(leader.take(1, 2000, 1).len(), 2000);
        leader.settle(1, first, first + 1999, AcknowledgeType::Accept).unwrap();
        leader.save();
    }
    assert_eq!((leader.start(), leader.queue.unfinished()), (0, 1));
    assert!(leader.driver.shard.bytes() < 2000 && leader.driver.compacted().len() < 6);
    leader.advance(HOUR);
    leader.fail_over();
    leader.advance(HOUR - SECOND);
    assert_eq!(leader.take(1, 10, 1), []);
    leader.advance(2 * SECOND);
    assert_eq!(leader.take(1, 10, 1), [(0, 2)]);
}

#[test]
fn the_last_pause_repeats_up_to_a_hundred_deliveries() {
    let mut leader = Leader::new(1, rules(100, &[SECOND, 60 * SECOND]), |_| None);
    for delivery in 1..=100 {
        assert_eq!(leader.take(1, 1, 1), [(0, delivery)]);
        leader.settle(1, 0, 0, AcknowledgeType::Release).unwrap();
        leader.advance(if delivery == 1 { SECOND } else { 60 * SECOND });
        assert_eq!(leader.take(1, 1, 1), []);
        leader.advance(Duration::from_millis(1));
    }
    assert_eq!(leader.queue.dead().count(), 0, "nothing is written before its death is committed");
    leader.save();
    assert_eq!(
        leader.queue.dead().collect::<Vec<_>>(),
        [Dead { offset: Offset(0), deliveries: 100, cause: Cause::Exhausted, copy: None }]
    );
}

#[test]
fn a_record_that_crashes_its_consumers_costs_its_neighbours_one_delivery() {
    let mut leader = Leader::new(50, rules(3, &[]), |_| None);
    let mut accepted = BTreeMap::new();
    while let taken @ [_, ..] = &leader.take(1, 50, 1)[..] {
        if taken.iter().any(|(offset, _)| *offset == 20) {
            leader.save();
            leader.advance(31 * SECOND);
        } else {
            accepted.extend(taken.iter().copied());
            taken
                .iter()
                .for_each(|(offset, _)| leader.settle(1, *offset, *offset, AcknowledgeType::Accept).unwrap());
        }
    }
    leader.save();
    assert_eq!(accepted, (0..50).filter(|offset| *offset != 20).map(|offset| (offset, 2)).collect());
    assert_eq!(leader.queue.dead().map(|it| it.offset.0).collect::<Vec<_>>(), [20]);
}

#[test]
fn a_key_moves_on_only_once_its_acceptance_or_dead_letter_is_committed() {
    let mut leader = Leader::new(3, rules(5, &[]), |_| Some(Key(7)));
    assert_eq!(leader.take(1, 10, 1), [(0, 1)]);
    leader.settle(1, 0, 0, AcknowledgeType::Accept).unwrap();
    assert_eq!(leader.take(1, 10, 1), []);
    leader.save();
    assert_eq!(leader.take(1, 10, 1), [(1, 1)]);
    leader.settle(1, 1, 1, AcknowledgeType::Reject).unwrap();
    leader.save();
    leader.fail_over();
    assert_eq!(leader.take(1, 10, 1), []);
    leader.queue.dead_letter(Offset(1), WRITTEN);
    leader.save();
    assert_eq!(leader.take(1, 10, 1), [(2, 1)]);

    // One that is sent back waits for the record that is out.
    let chosen = Chosen { offset: Offset(1), is_in_log: true, written: None };
    assert_eq!(leader.queue.settle(chosen, Action::Resend), Ok(Some(Status::Resent)));
    assert_eq!(leader.take(2, 10, 1), []);
    leader.settle(1, 2, 2, AcknowledgeType::Accept).unwrap();
    leader.save();
    assert_eq!(leader.take(2, 10, 1), [(1, 1)]);
}

#[test]
fn a_fetch_gets_its_share_of_the_keys_from_a_bounded_look_ahead() {
    let mut leader = Leader::new(1_000_000, rules(5, &[]), |offset| Some(Key(offset as u64 % 100)));
    assert_eq!([1, 2].map(|holder| leader.take(holder, 500, 4).len()), [25, 19]);
    assert!(leader.queue.unfinished() < 15_000);
    assert_eq!(leader.take(3, 500, 1).len(), 56);
    assert_eq!((leader.take(3, 500, 1).len(), leader.queue.unfinished()), (0, MAX_UNFINISHED));
}

#[test]
fn acknowledgements_count_wholly_or_not_at_all() {
    let mut leader = Leader::new(10, rules(5, &[]), |_| None);
    leader.take(1, 5, 1);
    leader.save();
    assert_eq!(
        leader.settle(1, 0, i64::MAX, AcknowledgeType::Accept),
        Err(AcknowledgeError::NotHeld(Offset(5)))
    );
    assert_eq!(leader.settle(2, 0, 4, AcknowledgeType::Accept), Err(AcknowledgeError::NotHeld(Offset(0))));
    assert_eq!(
        leader.settle(1, i64::MIN, i64::MAX, AcknowledgeType::Accept),
        Err(AcknowledgeError::Malformed)
    );
    leader.advance(20 * SECOND);
    leader.settle(1, 0, 1, AcknowledgeType::Renew).unwrap();
    leader.advance(20 * SECOND);
    assert_eq!(leader.settle(1, 0, 2, AcknowledgeType::Accept), Err(AcknowledgeError::NotHeld(Offset(2))));
    assert_eq!(leader.settle(1, 0, 1, AcknowledgeType::Accept), Ok(()));
}

#[test]
fn a_deposed_leader_and_a_delayed_snapshot_change_nothing() {
    let mut leader = Leader::new(10, rules(5, &[]), |_| None);
    leader.take(1, 10, 1);
    let delayed = leader.queue.changes(leader.driver.now).unwrap();
    leader.settle(1, 0, 9, AcknowledgeType::Accept).unwrap();
    leader.save();
    assert_eq!((leader.store(1, delayed.clone()), leader.start()), (Ok(()), 10));
    leader.fail_over();
    assert_eq!(leader.store(1, Snapshot { sequence: 99, ..delayed }), Err(GroupError::FencedQueue));
    let reopened = leader
        .driver
        .step(|shard, cluster, now, effects| shard.open_queue("g", JOBS, opening(1), cluster, now, effects));
    assert_eq!(reopened, Err(GroupError::FencedQueue));
}

#[test]
fn a_delivery_that_could_not_be_stored_was_never_made() {
    let mut leader = Leader::new(1, rules(2, &[]), |_| None);
    for _ in 0..3 {
        assert_eq!(leader.take(1, 1, 1), [(0, 1)]);
        leader.advance(HOUR);
        assert_eq!(leader.take(2, 1, 1), []);
        leader.queue.abandon(Holder(1), leader.driver.now.instant);
    }
}

#[test]
fn a_last_delivery_that_is_lost_beside_an_earlier_fetch_is_made_again() {
    let mut leader = Leader::new(2, rules(2, &[]), |_| None);
    leader.take(1, 2, 1);
    leader.settle(1, 0, 0, AcknowledgeType::Release).unwrap();
    assert_eq!(leader.take(1, 2, 1), [(0, 2)]);
    leader.save();
    leader.queue.abandon(Holder(1), leader.driver.now.instant);
    assert_eq!(leader.take(2, 2, 1), [(0, 2)]);
}

#[test]
fn a_record_that_retention_takes_between_deliveries_gets_a_dead_letter() {
    let mut leader = Leader::new(3, rules(5, &[HOUR]), |_| Some(Key(7)));
    leader.take(1, 1, 1);
    leader.settle(1, 0, 0, AcknowledgeType::Release).unwrap();
    leader.queue.trim(Offset(2), 0);
    leader.save();
    assert_eq!(
        leader.queue.dead().collect::<Vec<_>>(),
        [Dead { offset: Offset(0), deliveries: 1, cause: Cause::Expired, copy: None }]
    );
    leader.queue.dead_letter(Offset(0), WRITTEN);
    leader.save();
    assert_eq!(leader.take(1, 5, 1), [(2, 1)]);
    assert_eq!(leader.driver.shard.share_group("g").unwrap().queues()[&JOBS].missed().expired, 2);
}

#[test]
fn a_silent_member_is_removed_also_after_a_failover() {
    let mut driver = Leader::new(0, rules(5, &[]), |_| None).driver;
    let send = |driver: &mut Driver, heartbeat| {
        driver.step(|shard, cluster, now, effects| shard.share_heartbeat(&heartbeat, cluster, now, effects))
    };
    assert_eq!(send(&mut driver, heartbeat("b", 0)).unwrap().epoch, 2);
    driver.advance(40 * SECOND);
    assert_eq!(send(&mut driver, heartbeat("b", 2)).unwrap().assignment, None);
    driver.advance(40 * SECOND);
    assert_eq!(send(&mut driver, heartbeat("a", 1)), Err(GroupError::UnknownMember));
    driver.cluster.topics.insert("jobs".into(), (JOBS.topic, 3));
    assert_eq!(send(&mut driver, heartbeat("b", 2)).unwrap().assignment, Some([(JOBS.topic, 3)].into()));
}

/// Under lost and unanswered snapshots, crashes, timeouts, retention and failovers.
#[test]
fn every_record_is_finished_once_and_in_key_order() {
    const END: i64 = 300;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut leader = Leader::new(END, rules(4, &[SECOND]), |offset| {
            (offset % 5 > 0).then_some(Key(offset as u64 % 13))
        });
        // Finished in the leader's memory, perhaps finished, and known to be.
        let (mut unsaved, mut finished, mut confirmed) =
            (Vec::new(), BTreeSet::<i64>::new(), BTreeSet::new());
        let (mut held, mut log_start) = (BTreeMap::<u64, Vec<i64>>::new(), 0);
        for step in 0.. {
            assert!(step < 50_000, "seed {seed}: the queue does not run empty");
            let holder = rng.u64(..3);
            match rng.u8(..40) {
                0 => {
                    leader.fail_over();
                    (held, unsaved) = Default::default();
                }
                1 => leader.queue.abandon(Holder(holder), leader.driver.now.instant),
                2 if seed % 3 == 0 => log_start = END.min(log_start + rng.i64(0..5)),
                2..6 => leader.advance(rng.u32(..20) * SECOND),
                6..9 => {
                    let changes = leader.queue.changes(leader.driver.now).filter(|_| rng.bool());
                    changes.map(|changes| {
                        leader.store(leader.owner, changes).map(|()| finished.extend(&unsaved))
                    });
                }
                9..17 => {
                    leader.save();
                    finished.extend(&unsaved);
                    confirmed.extend(unsaved.drain(..));
                }
                17..21 => {
                    for dead in leader.queue.dead().collect::<Vec<_>>() {
                        leader.queue.dead_letter(dead.offset, WRITTEN);
                        unsaved.push(dead.offset.0);
                    }
                }
                21..30 => {
                    leader
                        .queue
                        .trim(Offset(log_start), (log_start - leader.queue.uncounted_from().0).max(0) as u64);
                    for (offset, delivery) in leader.take(holder, rng.usize(1..30), 3) {
                        assert!(
                            !confirmed.contains(&offset) && delivery <= 4,
                            "seed {seed}: {offset} came again"
                        );
                        let key = (leader.key_of)(offset);
                        let mut before =
                            (log_start..offset).filter(|it| key.is_some() && (leader.key_of)(*it) == key);
                        assert!(before.all(|it| finished.contains(&it)), "seed {seed}: {offset} came early");
                        held.entry(holder).or_default().push(offset);
                    }
                }
                _ => {
                    for offset in held.remove(&holder).unwrap_or_default() {
                        let ack_type = [
                            AcknowledgeType::Accept,
                            AcknowledgeType::Accept,
                            AcknowledgeType::Release,
                            AcknowledgeType::Reject,
                        ][rng.usize(..4)];
                        if leader.settle(holder, offset, offset, ack_type).is_ok()
                            && ack_type == AcknowledgeType::Accept
                        {
                            unsaved.push(offset);
                        }
                    }
                }
            }
            if leader.start() == END {
                break;
            }
        }
        assert!((log_start..END).all(|offset| finished.contains(&offset)), "seed {seed}: a record vanished");
    }
}
