//! What becomes of the records that a queue gives up.

use std::collections::BTreeMap;

use fastrand::Rng;
use tailrace_coordinator::queue::*;
use tailrace_coordinator::{
    Keep, Letter, Missed, Move, Moved, Place, Record, Rewind, Status, Stored, StoredQueue,
};
use tailrace_types::Offset;

use crate::queues::{JOBS, Leader, rules};

fn without_topic(end: i64) -> Leader {
    Leader::new(end, Rules { has_dead_letters: false, ..rules(5, &[]) }, |_| None)
}

fn place(offset: i64) -> Place {
    Place { topic_tag: 0, partition: 0, offset: Offset(offset), has_copy: true }
}

impl Leader {
    fn stored(&self) -> &StoredQueue {
        &self.driver.shard.share_group("g").unwrap().queues()[&JOBS]
    }

    fn letters(&self) -> Vec<(i64, Status)> {
        self.stored().letters_from(Offset(0)).map(|(offset, letter)| (offset.0, letter.status)).collect()
    }

    fn choose(&mut self, offset: i64, is_in_log: bool, action: Action) -> Option<Status> {
        let written = self.queue.rules.has_dead_letters.then_some(Letter {
            status: Status::Waiting,
            cause: Cause::Rejected,
            deliveries: 1,
            at_seconds: 0,
            place: Some(place(offset)),
        });
        self.queue.settle(Chosen { offset: Offset(offset), is_in_log, written }, action).unwrap()
    }

    /// Rejects the records that `rejects` chooses, and accepts the others.
    fn work(&mut self, rejects: impl Fn(i64) -> bool) -> Vec<i64> {
        let mut delivered = Vec::new();
        while let taken @ [_, ..] = &self.take(1, 2000, 1)[..] {
            for &(offset, _) in taken {
                self.settle(
                    1,
                    offset,
                    offset,
                    if rejects(offset) { AcknowledgeType::Reject } else { AcknowledgeType::Accept },
                )
                .unwrap();
                delivered.push(offset);
            }
            self.save();
            for dead in self.queue.dead().collect::<Vec<_>>() {
                self.queue.dead_letter(dead.offset, DeadLetterOutcome::Written(Some(place(dead.offset.0))));
            }
            self.queue.limit_letters(self.letters_may_grow);
            self.save();
        }
        delivered
    }

    fn rewind(&mut self, to: i64, keep: Keep) -> Moved {
        let from = self.stored().backlog().unwrap().progress.frontier;
        let unread = (to - from.0).max(0) as u64;
        let order = Move { partition: JOBS, to: Offset(to), keep, log_start: Offset(0), from, unread };
        let rewind = Rewind { group: "g", id: None, moves: vec![order], is_queue: true, dry_run: false };
        let moved =
            self.driver.step(|shard, cluster, now, effects| shard.rewind(&rewind, cluster, now, effects));
        self.fail_over();
        moved.unwrap().unwrap()[0]
    }
}

#[test]
fn each_letter_keeps_the_state_that_it_was_given() {
    const END: i64 = 20_000;
    for seed in 0..3 {
        let (rng, mut leader) = (&mut Rng::with_seed(seed), without_topic(END));
        let rejects = |offset: i64| (offset / 7 + seed as i64) % 3 > 0;
        leader.work(rejects);
        let mut expected: BTreeMap<_, _> =
            (0..END).filter(|it| rejects(*it)).map(|it| (it, Status::Waiting)).collect();
        for _ in 0..5 {
            let mut resent = Vec::new();
            // Across the end of a page.
            for offset in (0..100).map(|_| rng.i64(8100..8300)).collect::<Vec<_>>() {
                let (action, next) =
                    [(Action::Resend, Status::Resent), (Action::Discard, Status::Discarded)][rng.usize(..2)];
                if let Some(status @ Status::Waiting) = expected.get_mut(&offset) {
                    *status = next;
                    resent.extend((next == Status::Resent).then_some(offset));
                }
                assert_eq!(
                    leader.choose(offset, true, action),
                    expected.get(&offset).copied(),
                    "seed {seed}"
                );
            }
            leader.save();
            leader.fail_over();
            resent.sort();
            assert_eq!(leader.letters(), Vec::from_iter(expected.clone()), "seed {seed}");
            assert_eq!(leader.work(|_| false), resent, "seed {seed}");
        }
        let count = |status| expected.values().filter(|it| **it == status).count() as u64;
        assert_eq!(leader.stored().backlog().unwrap().waiting_letters, count(Status::Waiting));
        assert_eq!(leader.stored().missed().given_up, count(Status::Discarded));
    }
}

#[test]
fn a_rewind_resends_the_letters_that_it_passes_and_only_if_they_are_delivered() {
    let mut leader = Leader::new(4, rules(5, &[]), |_| None);
    leader.work(|_| true);
    leader.rewind(2, Keep::Begun);
    assert_eq!(leader.choose(3, true, Action::Resend), Some(Status::Resent));
    assert_eq!(leader.stored().backlog().unwrap().waiting_letters, 2);
    assert_eq!(leader.take(1, 1, 1), [(2, 1)]);
    leader.settle(1, 2, 2, AcknowledgeType::Accept).unwrap();
    leader.save();
    assert_eq!(leader.rewind(4, Keep::Nothing), Moved { skipped: 0, kept: 0 });
    assert_eq!(
        leader.letters(),
        [(0, Status::Waiting), (1, Status::Waiting), (2, Status::Resent), (3, Status::Waiting)]
    );
    (0..4).for_each(|offset| _ = leader.choose(offset, true, Action::Resend));
    assert_eq!(leader.work(|_| false), [0, 1, 3]);
}

#[test]
fn a_letter_that_a_rewind_was_to_resend_is_missed_only_once() {
    let mut leader = without_topic(10);
    leader.work(|offset| offset == 3);
    leader.rewind(0, Keep::Begun);
    leader.queue.trim(Offset(5), 5);
    leader.save();
    assert_eq!(leader.stored().missed(), Missed { expired: 4, given_up: 1, ..Missed::default() });
}

#[test]
fn a_made_up_letter_past_the_frontier_is_not_stored() {
    let mut leader = Leader::new(1, rules(5, &[]), |_| None);
    assert_eq!((leader.choose(7, false, Action::Discard), leader.queue.letter_bytes()), (None, 0));
}

#[test]
fn no_skip_takes_a_record_that_awaits_its_letter() {
    let mut leader = Leader::new(3, rules(5, &[]), |_| None);
    leader.take(1, 2, 1);
    leader.settle(1, 0, 0, AcknowledgeType::Reject).unwrap();
    leader.save();
    assert_eq!(leader.rewind(3, Keep::Nothing), Moved { skipped: 2, kept: 1 });
    assert_eq!(leader.take(1, 5, 1), []);
    assert_eq!(leader.queue.dead().map(|it| it.offset.0).collect::<Vec<_>>(), [0]);
}

#[test]
fn a_letter_is_missed_once_neither_its_record_nor_a_copy_is_left() {
    for (mut leader, has_copies) in
        [(without_topic(3), false), (Leader::new(3, rules(5, &[]), |_| None), true)]
    {
        leader.work(|_| true);
        leader.queue.trim(Offset(2), 0);
        leader.queue.expire_letters(|place, _| place.offset < Offset(1));
        leader.save();
        let second = if has_copies { Status::Waiting } else { Status::Gone };
        assert_eq!(leader.letters(), [(0, Status::Gone), (1, second), (2, Status::Waiting)]);
        assert_eq!(leader.choose(0, false, Action::Discard), Some(Status::Discarded));
        leader.save();
        assert_eq!(
            leader.stored().missed(),
            Missed { given_up: 2 - u64::from(has_copies), ..Missed::default() }
        );
    }
}

#[test]
fn a_resent_record_falls_back_on_its_copy_also_after_a_failover() {
    let mut leader = Leader::new(1, rules(5, &[]), |_| None);
    leader.work(|_| true);
    leader.choose(0, true, Action::Resend);
    leader.save();
    leader.fail_over();
    leader.queue.trim(Offset(1), 0);
    assert_eq!(leader.queue.next_copy(), Some((Offset(0), place(0))));
    leader.queue.copied(Offset(0), Some(None));
    assert_eq!(leader.work(|_| false), [0]);
    assert_eq!((leader.letters(), leader.stored().missed()), (vec![(0, Status::Resent)], Missed::default()));
}

#[test]
fn letters_and_backlogs_take_nothing_of_the_room_that_groups_share() {
    let mut leader =
        Leader::new(60_000, Rules { has_dead_letters: false, ..rules(5, &[crate::queues::HOUR]) }, |_| None);
    let before = leader.driver.shard.bytes();
    while let taken @ [_, ..] = &leader.take(1, 2000, 1)[..] {
        for &(offset, _) in taken {
            leader
                .settle(
                    1,
                    offset,
                    offset,
                    [AcknowledgeType::Release, AcknowledgeType::Reject][offset as usize % 2],
                )
                .unwrap();
        }
    }
    leader.save();
    let group = leader.driver.shard.share_group("g").unwrap();
    assert!(group.backlog_bytes() > 500_000 && group.letter_bytes() > 500_000);
    assert_eq!(leader.driver.shard.bytes(), before);
}

#[test]
fn past_their_limit_the_oldest_letters_are_forgotten_and_counted_unless_their_topic_has_them() {
    for (mut leader, is_written) in
        [(without_topic(40_000), false), (Leader::new(40_000, rules(5, &[]), |_| None), true)]
    {
        leader.letters_may_grow = false;
        leader.work(|offset| offset % 10 == 0);
        let (listed, missed) = (leader.letters(), leader.stored().missed().given_up as usize);
        assert!(leader.queue.letter_bytes() < 70 << 10 && listed.last() == Some(&(39_990, Status::Waiting)));
        assert_eq!(missed, if is_written { 0 } else { 4000 - listed.len() });
        assert_eq!(leader.choose(0, true, Action::Resend), is_written.then_some(Status::Resent));
    }
}

#[test]
fn before_the_upgrade_is_finalized_nothing_is_stored_that_the_last_release_cannot_read() {
    let mut leader =
        Leader::new(10, Rules { has_dead_letters: false, keeps_traces: false, ..rules(5, &[]) }, |_| None);
    (leader.driver.cluster.is_unfinalized, leader.driver.log) = (true, leader.driver.compacted());
    let before = leader.driver.log.len();
    leader.take(1, 5, 1);
    leader.settle(1, 0, 1, AcknowledgeType::Reject).unwrap();
    leader.queue.trim(Offset(7), 0);
    leader.save();
    let written = leader.driver.log.split_off(before);
    leader.driver.log.extend(written.clone());
    leader.rewind(10, Keep::Nothing);
    for (key, value) in written.into_iter().chain(leader.driver.compacted()) {
        match Record::decode(&key, value.as_deref()).unwrap() {
            Record::QueueHead { .. } => assert_eq!(value.unwrap()[..2], [0, 0]),
            record => assert!(!matches!(record, Record::LetterPage { .. } | Record::Losses { .. })),
        }
    }
}
