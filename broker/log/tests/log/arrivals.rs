//! What has only just arrived stays, whatever its timestamps say: records, and their producers.

use std::path::Path;

use tailrace_host::Disk;
use tailrace_log::{AMPLE_PRODUCERS, Log, LogConfig};
use tailrace_types::{LeaderEpoch, Offset};

use crate::support::*;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

fn old() -> Draft {
    Draft { timestamps: vec![NOW.0 - 8 * DAY_MS; 2], ..Draft::of(0, 100) }
}

fn append_at(rig: &mut Rig, draft: &Draft, ms: i64) {
    rig.log.append(&draft.checked(), LeaderEpoch(0), after(ms)).unwrap();
}

fn start_at(rig: &mut Rig, ms: i64) -> i64 {
    rig.log.set_high_watermark(NO_LIMIT);
    rig.log.apply_retention(after(ms));
    rig.log.start().0
}

#[test]
fn old_records_stay_for_an_hour_or_a_shorter_retention_also_after_a_restart() {
    for (retention_ms, stay_ms) in [(7 * DAY_MS, HOUR_MS), (5000, 5000)] {
        let mut rig = Rig::new(LogConfig { retention_ms: Some(retention_ms), ..small_segments() });
        // The second segment's share one append time with the first's.
        (0..20).for_each(|batch| append_at(&mut rig, &old(), batch / 10 * 900));
        assert_eq!(rig.log.headroom_ms(Offset(0), 0.0, after(1000)), Some(stay_ms as u64 - 1000));
        rig.log.close().unwrap();
        rig.reopen().unwrap();
        rig.log.date_recovered(after(2000));
        assert_eq!([0, 1, 900, 901].map(|ms| start_at(&mut rig, stay_ms + ms)), [0, 20, 20, 40]);
    }
}

#[test]
fn records_and_producers_whose_append_times_a_crash_took_count_as_new() {
    let mut rig = Rig::new(small_segments());
    append_at(&mut rig, &old().by(1, 0, 0), 0);
    rig.disk.remove_file(&Path::new(DIR).join("marks")).unwrap();
    rig.reopen().unwrap();
    rig.log.date_recovered(after(MINUTE_MS));
    maintenance(&mut rig.log, after(2 * MINUTE_MS)).unwrap();
    assert_eq!(rig.log.producer_count(), 1);
    assert_eq!([0, 1].map(|ms| start_at(&mut rig, HOUR_MS + MINUTE_MS + ms)), [0, 2]);
}

#[test]
fn they_count_as_new_on_a_replica_that_copies_them_too() {
    for has_earlier_entry in [false, true] {
        let mut leader = Rig::new(small_segments());
        if has_earlier_entry {
            append_at(&mut leader, &old(), -DAY_MS);
            leader.log.close().unwrap();
            leader.reopen().unwrap();
        }
        append_at(&mut leader, &old(), 0);
        leader.disk.remove_file(&Path::new(DIR).join("marks")).unwrap();
        leader.reopen().unwrap();
        leader.log.date_recovered(after(MINUTE_MS));
        let mut follower = Rig::new(small_segments());
        follower.follow_at(&leader.log, 2 * MINUTE_MS);
        assert!(start_at(&mut follower, HOUR_MS) < leader.log.end().0);
    }
}

#[test]
fn a_start_that_finishes_a_cut_leaves_no_guess_for_the_next_to_believe() {
    let mut leader = Rig::new(small_segments());
    append_at(&mut leader, &old(), 0);
    leader.disk.rename(&Path::new(DIR).join("marks"), &Path::new(DIR).join("cutting")).unwrap();
    (0..2).for_each(|_| leader.reopen().unwrap());
    leader.log.date_recovered(after(MINUTE_MS));
    assert_eq!(leader.log.append_time(Offset(0)), Some(after(MINUTE_MS)));
}

#[test]
fn a_salvaged_logs_records_count_as_new_on_a_replica_that_copies_them() {
    let mut leader = Rig::new(small_segments());
    append_at(&mut leader, &old(), 0);
    leader.log.close().unwrap();
    for name in ["checkpoint", "marks"] {
        leader.disk.remove_file(&Path::new(DIR).join(name)).unwrap();
    }
    leader.log = Log::salvage(leader.restart(), DIR.into(), small_segments()).unwrap();
    leader.log.date_recovered(after(MINUTE_MS));
    let mut follower = Rig::new(small_segments());
    follower.follow_at(&leader.log, 2 * MINUTE_MS);
    assert_eq!(start_at(&mut follower, HOUR_MS), 0);
}

#[test]
fn new_records_do_not_fall_under_a_followers_old_append_time_after_its_leaders_crash() {
    let (mut leader, mut follower) = (Rig::new(small_segments()), Rig::new(small_segments()));
    append_at(&mut leader, &old(), -DAY_MS);
    follower.follow_at(&leader.log, -DAY_MS);
    leader.disk.remove_file(&Path::new(DIR).join("marks")).unwrap();
    leader.reopen().unwrap();
    leader.log.date_recovered(after(0));
    // On the leader this shares the first batch's new append time.
    append_at(&mut leader, &old(), 500);
    follower.follow_at(&leader.log, 500);
    assert_eq!(follower.log.append_time(Offset(2)), Some(after(0)));
    assert!(start_at(&mut follower, HOUR_MS + 500) <= 2);
}

#[test]
fn a_replica_that_refills_from_thinned_append_times_errs_towards_keeping() {
    const SECONDS: i64 = 6000;
    let mut leader = Rig::new(small_segments());
    (0..SECONDS).for_each(|second| append_at(&mut leader, &old(), second * 1000 + second % 7 * 100));
    let (mut follower, now_ms) = (Rig::new(small_segments()), SECONDS * 1000);
    follower.follow_at(&leader.log, now_ms);
    for ms in (now_ms..now_ms + HOUR_MS).step_by(10_000) {
        let youngest_gone_ms = (start_at(&mut follower, ms) / 2 - 1) * 1000;
        let age_ms = ms - youngest_gone_ms;
        assert!((HOUR_MS..HOUR_MS * 5 / 4).contains(&age_ms), "a record went at the age of {age_ms} ms");
    }
}

#[test]
fn no_setting_and_no_pressure_makes_a_log_forget_a_producer_within_15_minutes() {
    let mut rig = Rig::new(LogConfig { producer_expiration_ms: 1, ..LogConfig::default() });
    let count = AMPLE_PRODUCERS + 100;
    (0..count).for_each(|id| append_at(&mut rig, &Draft::of(1, 0).by(id as i64, 0, 0), 0));
    append_at(&mut rig, &Draft::of(1, 0), 15 * MINUTE_MS);
    maintenance(&mut rig.log, after(15 * MINUTE_MS)).unwrap();
    rig.log.close().unwrap();
    rig.reopen().unwrap();
    assert_eq!((rig.log.evict_producers(after(15 * MINUTE_MS), 0), rig.log.producer_count()), (0, count));
    assert_eq!(
        (rig.log.evict_producers(after(17 * MINUTE_MS), 0), rig.log.producer_count()),
        (count as u64, 0)
    );
}
