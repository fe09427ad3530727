//! The producers under which brokers themselves deliver timers.

use tailrace_log::{AMPLE_PRODUCERS, AppendError, LogConfig};
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::support::*;

/// How many a log remembers.
const LIMIT: u64 = 1024;
const STALE: Result<(i64, bool), i16> = Err(47);

pub fn own(number: u64, epoch: i16, sequence: i32, draft: Draft) -> Draft {
    draft.by(ProducerId::of_broker(number).0, epoch, sequence)
}

/// The base offset and whether it was a duplicate, or Kafka's error code.
pub fn deliver(rig: &mut Rig, number: u64, epoch: i16, sequence: i32) -> Result<(i64, bool), i16> {
    let appended = rig.append(&own(number, epoch, sequence, Draft::of(2, 100)));
    appended.map(|it| (it.base.0, it.duplicate)).map_err(|error| error.kafka_code())
}

#[test]
fn epoch_and_sequence_only_have_to_rise_and_only_the_last_batch_is_a_repeat() {
    let mut rig = Rig::new(small_segments());
    for (place, (epoch, sequence)) in (0..).zip([(0, 7), (0, 8), (0, 5000), (0, i32::MAX), (1, 3), (9, 0)]) {
        assert_eq!(deliver(&mut rig, 1, epoch, sequence), Ok((2 * place, false)));
        assert_eq!(deliver(&mut rig, 1, epoch, sequence), Ok((2 * place, true)));
        assert_eq!(deliver(&mut rig, 1, 0, 6), STALE);
    }
    assert_eq!(deliver(&mut rig, 1, 1, 3), STALE);
    assert_eq!(deliver(&mut rig, 2, 0, 0), Ok((12, false)), "each has its own numbers");
    assert_eq!(deliver(&mut rig, 2, 0, 1), Ok((14, false)));
    assert_eq!(deliver(&mut rig, 2, 0, 0), STALE);
    let shorter = rig.append(&own(2, 0, 1, Draft::of(1, 1))).unwrap();
    assert!(shorter.duplicate, "a repeat may have lost records to damage");
}

#[test]
fn a_follower_knows_a_repeat_and_forgets_what_it_truncates() {
    let (mut leader, mut follower) = (Rig::new(small_segments()), Rig::new(small_segments()));
    (0..25).for_each(|flight| _ = deliver(&mut leader, 1, 0, 10 * flight).unwrap());
    follower.follow(&leader.log);
    assert_eq!(deliver(&mut follower, 1, 0, 240), Ok((48, true)));
    follower.log.truncate(Offset(30)).unwrap();
    assert_eq!(deliver(&mut follower, 1, 0, 140), Ok((28, true)));
    assert_eq!(deliver(&mut follower, 1, 0, 150), Ok((30, false)));
}

#[test]
fn they_outlast_time_their_records_a_restart_and_a_refill() {
    let mut leader = Rig::new(LogConfig { retention_ms: Some(1000), ..small_segments() });
    deliver(&mut leader, 1, 2, 3).unwrap();
    leader.append(&Draft::of(2, 100).by(5, 0, 0)).unwrap();
    leader.fill(15);
    leader.reopen().unwrap();
    assert_eq!(deliver(&mut leader, 1, 2, 3), Ok((0, true)));
    leader.log.set_high_watermark(NO_LIMIT);
    let years_later = after(1000 * DAY_MS);
    assert!(leader.log.apply_retention(years_later));
    maintenance(&mut leader.log, years_later).unwrap();
    leader.reopen().unwrap();
    assert_eq!(leader.log.size_bytes(), 0);

    let (offset, state) = leader.log.start_state().run().unwrap();
    let mut follower = Rig::new(small_segments());
    follower.log.restart_at(offset, &state).unwrap();
    follower.disk.power_cut();
    follower.reopen().unwrap();
    for rig in [&mut leader, &mut follower] {
        maintenance(&mut rig.log, after(2000 * DAY_MS)).unwrap();
        assert!(rig.log.producer(ProducerId(5)).is_none(), "a client's has expired");
        assert!(!rig.log.needs_maintenance(after(3000 * DAY_MS)));
        assert_eq!([deliver(rig, 1, 2, 3), deliver(rig, 1, 2, 2)], [Ok((0, true)), STALE]);
        assert_eq!(deliver(rig, 1, 2, 4), Ok((34, false)));
    }
}

#[test]
fn clients_cannot_push_them_out() {
    let mut rig = Rig::new(LogConfig::default());
    deliver(&mut rig, 1, 0, 0).unwrap();
    (0..AMPLE_PRODUCERS as i64 + 100).for_each(|id| _ = rig.append(&Draft::of(1, 0).by(id, 0, 0)).unwrap());
    rig.log.append(&Draft::of(1, 0).checked(), LeaderEpoch(0), after(DAY_MS)).unwrap();
    rig.log.evict_producers(after(DAY_MS), 0);
    assert_eq!(rig.log.producer_count(), 1);
    assert_eq!(deliver(&mut rig, 1, 0, 0), Ok((0, true)));
}

#[test]
fn beyond_their_limit_the_longest_idle_is_forgotten() {
    for reopens in [false, true] {
        let mut rig = Rig::new(LogConfig { segment_bytes: 50_000, ..LogConfig::default() });
        (0..LIMIT).for_each(|number| _ = deliver(&mut rig, number, 0, 0).unwrap());
        deliver(&mut rig, 0, 0, 1).unwrap();
        if reopens {
            rig.log.set_high_watermark(NO_LIMIT);
            maintenance(&mut rig.log, NOW).unwrap();
            rig.reopen().unwrap();
        }
        deliver(&mut rig, LIMIT, 0, 0).unwrap();
        let known = [0, 1, 2, LIMIT].map(|number| rig.log.producer(ProducerId::of_broker(number)).is_some());
        assert_eq!((known, rig.log.producer_count() as u64), ([true, false, true, true], LIMIT));
    }
}

#[test]
fn only_their_batch_may_be_larger_than_a_segment() {
    let (mut leader, mut follower) = (Rig::new(small_segments()), Rig::new(small_segments()));
    let large = Draft::of(1, 3 * small_segments().segment_bytes as usize);
    leader.fill(1);
    assert!(matches!(leader.append(&large.clone().by(5, 0, 0)), Err(AppendError::TooLargeForSegment { .. })));
    leader.append(&own(1, 0, 0, large)).unwrap();
    leader.fill(1);
    let written = read_from(&leader.log, Offset(0));
    follower.follow(&leader.log);
    for rig in [&mut leader, &mut follower] {
        rig.reopen().unwrap();
        assert_eq!((rig.log.segment_count(), read_from(&rig.log, Offset(0))), (3, written.clone()));
    }
}
