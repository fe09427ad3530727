//! One behaviour each.

use tailrace_types::{LeaderEpoch, Offset, Timestamp, TopicId};

use super::{ORDERS, Rig, SEGMENT_BYTES, by, cancel, marker, record, timer};
use crate::pages::Kind;
use crate::{DELIVER_AT, Error, Forwarded, Obstacle, Position, Refusal, State, Store};

const NOTHING: [&str; 0] = [];

#[test]
fn a_keys_records_go_by_time_and_then_by_writing_whatever_their_partitions() {
    let mut rig = Rig::new(1);
    for (partition, value, due) in
        [(0, "third", 3000), (1, "first", 2000), (2, "fourth", 3000), (0, "second", 2000)]
    {
        rig.write(partition, timer("a", value, due));
    }
    rig.write(1, record(Some("a"), "delayed", &[]));
    rig.write(1, timer("a", "past", 5));
    rig.write(1, timer("a", "long past", 4));
    let summary = rig.engine.summary(ORDERS, Timestamp(999)).unwrap();
    assert_eq!(
        (summary.overdue, rig.summary().overdue_since),
        (0, Some(Timestamp(1000))),
        "late from their arrival"
    );
    assert_eq!(rig.at(1499), ["long past", "past"]);
    assert_eq!(rig.at(1999), ["delayed"]);
    assert_eq!(rig.drain(ORDERS).next, Some(Timestamp(2000)));
    assert_eq!(rig.at(3000), ["first", "second", "third", "fourth"]);
    assert_eq!((rig.summary().pending, rig.summary().delivered), (0, 7));
}

#[test]
fn keys_go_where_the_java_client_puts_them() {
    let mut rig = Rig::new(1000);
    // Kafka's own tests have these keys' hashes: -973932308, -790332482 and 479470107.
    ["21", "foobar", "abc"].into_iter().for_each(|key| rig.write(0, timer(key, key, 0)));
    rig.drain(ORDERS);
    assert_eq!(rig.delivered, [(107, "abc".into()), (166, "foobar".into()), (340, "21".into())]);
}

#[test]
fn a_cancel_takes_any_number_of_earlier_records_and_no_later_one() {
    let mut rig = Rig::new(1);
    (0..100).for_each(|number| rig.write(number % 3, timer("a", "earlier", 2000 + i64::from(number))));
    rig.write(0, timer("b", "other", 2000));
    rig.write(1, cancel("a"));
    rig.write(2, timer("a", "later", 2000));
    assert_eq!((rig.summary().pending, rig.summary().cancelled), (2, 100));
    assert_eq!(rig.at(9000), ["other", "later"]);
}

#[test]
fn an_open_transaction_holds_only_the_keys_that_it_may_change() {
    for (committed, expected) in [(true, &["its own", "behind"][..]), (false, &["threatened", "behind"])] {
        let mut rig = Rig::new(1);
        [("a", "threatened"), ("b", "behind"), ("c", "free")]
            .into_iter()
            .for_each(|(key, value)| rig.write(0, timer(key, value, 2000)));
        rig.write(1, by(7, cancel("a")));
        rig.write(1, by(7, timer("b", "its own", 1500)));
        assert_eq!(rig.at(2000), ["free"]);
        assert_eq!(rig.drain(ORDERS).obstacle, Some(Obstacle::Transaction));
        rig.reload(false);
        assert_eq!(rig.at(2001), NOTHING);
        rig.write(1, marker(7, committed));
        assert_eq!(rig.at(2002), expected);
    }
}

#[test]
fn a_record_that_the_target_would_refuse_waits_with_its_key_and_lets_others_pass() {
    let mut rig = Rig::new(1);
    let large = "x".repeat(200);
    [("a", &large[..]), ("a", "behind"), ("", "keyless"), ("b", "free")]
        .into_iter()
        .for_each(|(key, value)| rig.write(0, timer(key, value, 0)));
    (rig.target.rules.max_batch_bytes, rig.target.rules.needs_keys) = (200, true);
    assert_eq!(rig.at(2000), ["free"]);
    assert_eq!(
        rig.drain(ORDERS).obstacle,
        Some(Obstacle::Refused(Refusal::TooLarge { bytes: 293, limit: 200 }))
    );
    assert_eq!((rig.summary().overdue, rig.summary().overdue_since), (3, Some(Timestamp(1000))));
    (rig.target.rules.max_batch_bytes, rig.target.rules.needs_keys) = (293, false);
    assert_eq!(rig.at(2000), [&large, "behind", "keyless"]);
}

#[test]
fn a_clock_that_jumps_back_repeats_nothing_and_delays_nothing() {
    let mut rig = Rig::new(1);
    rig.write(0, timer("a", "once", 90_000));
    rig.write(0, timer("a", "later", 200_000));
    assert_eq!(rig.at(100_000), ["once"]);
    rig.write(0, timer("a", "never early", 100_001));
    rig.now = 5000;
    rig.reload(false);
    rig.write(0, timer("a", "new", 6000));
    assert_eq!(rig.at(6000), ["new"]);
    assert_eq!(rig.at(100_000), NOTHING);
    assert_eq!(rig.at(200_000), ["never early", "later"]);
}

#[test]
fn a_leader_whose_clock_is_a_little_behind_keeps_the_order_of_writing() {
    let mut rig = Rig::new(1);
    rig.write(0, record(Some("a"), "first", &[]));
    rig.now -= 300;
    rig.reload(false);
    rig.write(1, record(Some("a"), "second", &[]));
    assert_eq!(rig.at(1500), ["first", "second"]);
}

#[test]
fn a_record_that_was_never_checked_is_held_and_can_be_cancelled() {
    let mut rig = Rig::new(1);
    rig.write(0, record(Some("a"), "unchecked", &[(DELIVER_AT, "soon")]));
    assert_eq!((rig.at(i64::MAX - 1), rig.summary().pending), (vec![], 1));
    assert_eq!(rig.engine.list(ORDERS, None, 9).unwrap()[0].state, State::Malformed);
    rig.write(0, cancel("a"));
    assert_eq!(rig.summary().pending, 0);
}

#[test]
fn the_log_follows_what_is_pending_and_not_what_has_passed_through() {
    let mut rig = Rig::new(1);
    rig.write(0, timer("distant", "distant", 1 << 40));
    let value = "x".repeat(500);
    for number in 0..600 {
        // A third are delivered, a third are cancelled, and a third go with their topic.
        rig.write(0, timer("soon", &value, rig.now + 5));
        rig.write(0, timer("paid", &value, 1 << 39));
        rig.write(1, cancel("paid"));
        rig.write_all(TopicId(2), 0, &[timer("a", &value, 1 << 39)]);
        if number % 10 == 9 {
            rig.engine.remove(TopicId(2));
            rig.ends.remove(&(TopicId(2), 0));
            rig.at(rig.now + 1);
            rig.maintain(usize::MAX);
            assert!(rig.log_bytes() < 20 * SEGMENT_BYTES, "{} bytes", rig.log_bytes());
        }
    }
    rig.at(1 << 30);
    (0..3).for_each(|_| rig.maintain(usize::MAX));
    assert!(rig.log_bytes() < 3 * SEGMENT_BYTES, "{} bytes", rig.log_bytes());
    rig.reload(false);
    assert_eq!(rig.at(1 << 40), ["distant"]);
}

fn with_pending(count: i64) -> Rig {
    let mut rig = Rig::new(1);
    for number in 0..count {
        rig.write(0, timer(&number.to_string(), &number.to_string(), 2000 + number));
        while rig.engine.maintain().unwrap() {}
    }
    rig
}

#[test]
fn a_new_leader_reads_little_however_much_is_pending() {
    let mut rig = with_pending(3000);
    rig.store.0.lock().reads = 0;
    rig.reload(false);
    assert_eq!(rig.at(2000), ["0"]);
    let log = rig.store.0.lock();
    assert!(log.reads < 400 && log.pages.len() > 10_000, "{} of {} pages", log.reads, log.pages.len());
}

#[test]
fn a_lost_index_page_or_checkpoint_loses_no_record() {
    let mut rebuilds = 0;
    for from_end in 0..120 {
        let mut rig = with_pending(40);
        rig.write(0, cancel("7"));
        rig.engine.checkpoint().unwrap();
        {
            let pages = &mut rig.store.0.lock().pages;
            let is_derived =
                |page: &&mut Option<bytes::Bytes>| page.as_ref().unwrap()[1] != Kind::Event as u8;
            let Some(page) = pages.iter_mut().rev().filter(is_derived).nth(from_end) else { break };
            *page = None;
        }
        rig.reload(false);
        let listed = [None, Some(&b"9"[..])].map(|key| rig.engine.list(ORDERS, key, 100));
        rebuilds += usize::from(listed.iter().any(|it| matches!(it, Err(Error::LostNode(_)))));
        rig.reload(true);
        rig.write(0, cancel("9"));
        assert_eq!(
            rig.at(9000),
            Vec::from_iter((0..40).filter(|it| ![7, 9].contains(it)).map(|it| it.to_string()))
        );
    }
    assert!(rebuilds > 10);
}

#[test]
fn a_log_that_has_lost_its_end_has_no_record_taken_for_a_repeat() {
    let mut rig = Rig::new(1);
    for _ in 0..5 {
        rig.write(0, timer("a", "before", 0));
        assert_eq!(rig.at(1000), ["before"]);
    }
    rig.store.0.lock().pages.clear();
    rig.ends.clear();
    rig.reload(false);
    rig.write(0, timer("a", "after", 0));
    assert_eq!(rig.at(1000), ["after"]);
}

#[test]
fn a_transaction_that_was_lost_with_its_partitions_records_holds_nothing() {
    for (from, expected) in [(1, &["of b"][..]), (5, &["of a", "of b"])] {
        let mut rig = Rig::new(1);
        rig.write_all(ORDERS, 0, &[timer("a", "of a", 2000), timer("b", "of b", 2000)]);
        rig.write_all(ORDERS, 1, &[by(7, cancel("a")), by(8, cancel("b"))]);
        rig.reload(false);
        assert_eq!(rig.at(2000), NOTHING);
        let (known, from) =
            (rig.engine.position(ORDERS, 1), Position { offset: Offset(from), epoch: LeaderEpoch(1) });
        let forwarded = Forwarded { partition: 1, expected: known, from, batches: Default::default() };
        rig.engine.take_in(ORDERS, &mut vec![forwarded], 0, Timestamp(2000)).unwrap();
        assert_eq!(rig.at(2001), expected);
    }
}

#[test]
fn batches_are_taken_once_and_only_at_the_expected_position() {
    let (mut rig, epoch) = (Rig::new(1), LeaderEpoch(3));
    let (stored, from) =
        (timer("a", "once", 0).to_vec_at(Offset(0), epoch), Position { offset: Offset(0), epoch });
    for _ in 0..2 {
        let forwarded = Forwarded { partition: 0, expected: None, from, batches: stored.clone().into() };
        rig.engine.take_in(ORDERS, &mut vec![forwarded], 0, Timestamp(0)).unwrap();
    }
    assert_eq!(rig.engine.position(ORDERS, 0), Some(Position { offset: Offset(1), epoch }));
    assert_eq!(rig.at(0), ["once"]);
}

#[test]
fn no_wrong_byte_in_a_page_panics() {
    let (whole, random) = (with_pending(40), &mut fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for _ in 0..1000 {
        let (mut store, mut pages) = (super::MemoryStore::default(), whole.store.0.lock().pages.clone());
        let at = random.usize(..pages.len());
        let mut page = pages[at].take().unwrap().to_vec();
        let byte = random.usize(..page.len());
        page[byte] = random.u8(..);
        pages[at] = Some(page.into());
        pages.iter().for_each(|page| _ = store.append(page.as_ref().unwrap()));
        let attempt = || {
            let mut engine = crate::Engine::load(Box::new(store), super::TINY, 0, false)?;
            engine.summary(ORDERS, Timestamp(2020))?;
            engine.next_round(ORDERS, Some(&whole.target), Timestamp(9000))?;
            engine.deliveries(ORDERS, Timestamp(9000))?;
            engine.reclaim(Timestamp(9000)).and_then(|()| engine.maintain())
        };
        refused += usize::from(attempt().is_err());
    }
    assert!(refused > 0);
}

#[test]
fn a_step_ends_within_a_batch_of_many_cancels_and_the_next_goes_on_there() {
    let (mut rig, epoch) = (Rig::new(1), LeaderEpoch(0));
    let keys = ["a", "b", "c"];
    keys.into_iter().for_each(|key| rig.write(1, timer(key, key, 2000)));
    let headers = [(crate::CANCEL.as_bytes(), None)];
    let cancels = tailrace_log::batch::build_with_headers(
        keys.map(|key| (Some(key.as_bytes()), None, &headers[..])),
        Timestamp(0),
    );
    let (from, batches) = (Position { offset: Offset(0), epoch }, cancels.to_vec_at(Offset(0), epoch).into());
    let (parts, mut left) =
        (&mut vec![Forwarded { partition: 0, expected: None, from, batches }], Vec::new());
    while !parts.is_empty() {
        rig.engine.take_in(ORDERS, parts, 0, Timestamp(1000)).unwrap();
        left.push(rig.summary().pending);
    }
    assert_eq!(left, [2, 1, 0, 0]);
}

#[test]
fn records_that_must_wait_are_not_written_again_and_again() {
    let mut rig = with_pending(40);
    rig.target.is_writable = vec![false];
    let end = rig.store.range().end;
    for _ in 0..10 {
        assert_eq!(rig.at(9000), NOTHING);
        assert!(!rig.engine.maintain().unwrap());
    }
    assert_eq!(rig.store.range().end, end);
}

#[test]
fn a_page_of_cancels_for_one_large_key_searches_once() {
    let mut rig = Rig::new(1);
    rig.engine.limits.step_bytes = 1 << 20;
    (0..300).for_each(|number| rig.write(0, timer("a", "", 2000 + number)));
    let mut reads_for = |cancels| {
        rig.store.0.lock().reads = 0;
        rig.write_all(ORDERS, 0, &vec![cancel("a"); cancels]);
        rig.store.0.lock().reads
    };
    reads_for(1);
    let (one, hundred) = (reads_for(1), reads_for(100));
    assert!(one > 100 && hundred < 2 * one, "{one} and {hundred} pages");
}
