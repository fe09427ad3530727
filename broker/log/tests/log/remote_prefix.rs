//! A log whose first records are only in a bucket.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use tailrace_log::{Chunk, CompletedTxn, Log, Progress, Retention};
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::compaction::{EAGER, LIMITS, compact, config, keyed};
use crate::support::*;

/// Segments begin at 0, 20, 40 and 60, and leader epochs every 14 offsets.
pub fn four_segments(seed: u64) -> Rig {
    let mut rig = Rig::seeded(seed, small_segments());
    for batch in 0..35 {
        rig.log
            .append(&Draft::of(2, 100).by(1, 0, 2 * batch).checked(), LeaderEpoch(batch / 7), NOW)
            .unwrap();
    }
    rig.log.set_high_watermark(NO_LIMIT);
    rig
}

pub fn chunks(log: &Log, mut offsets: Range<Offset>) -> Vec<Chunk> {
    let next = || {
        let (chunk, _) =
            (!offsets.is_empty()).then(|| log.read_chunk(offsets.clone(), 700).run().unwrap())?;
        offsets.start = chunk.offsets.end;
        Some(chunk)
    };
    std::iter::from_fn(next).collect()
}

/// Runs `work` with a crash or a power cut after each of its steps, and at last after all. `check` is given the log
/// that opens then, and whether the work had succeeded.
pub fn at_every_step(
    setup: impl Fn(u64) -> Rig,
    work: impl Fn(&mut Rig) -> bool,
    check: impl Fn(&mut Rig, bool),
) {
    for steps in 0.. {
        let mut all_done = true;
        for seed in 0..5 {
            let mut rig = setup(5 * steps + seed);
            rig.disk.fail_after(steps);
            let is_done = work(&mut rig);
            if seed > 0 {
                rig.disk.power_cut();
            }
            rig.disk.set_capacity(u64::MAX);
            rig.reopen().unwrap();
            check(&mut rig, is_done);
            all_done &= is_done;
        }
        if all_done {
            return assert!(steps > 3);
        }
    }
}

impl Rig {
    pub fn evict(&mut self, offset: i64) {
        self.log.evict_to(Offset(offset));
        maintenance(&mut self.log, NOW).unwrap();
    }

    /// Where the log starts, and where its disk does.
    pub fn starts(&self) -> (i64, i64) {
        (self.log.start().0, self.log.readable_start().0)
    }

    pub fn lose_checkpoint(&mut self) {
        _ = tailrace_host::Disk::remove_file(&self.disk, &Path::new(DIR).join("checkpoint"));
        self.log = Log::salvage(self.restart(), DIR.into(), self.log.config().clone()).unwrap();
    }
}

#[test]
fn eviction_frees_whole_segments_and_keeps_the_start_and_the_history() {
    let mut rig = four_segments(0);
    let rest = read_from(&rig.log, Offset(40));
    rig.log.advance_start(Offset(3));
    rig.evict(59);
    for _ in 0..2 {
        assert_eq!((rig.log.remote_prefix(), rig.log.was_tiered()), (Some(Offset(3)..Offset(40)), true));
        assert_eq!(
            (rig.log.epoch_at(Offset(3)), rig.log.append_time(Offset(3))),
            (Some(LeaderEpoch(0)), Some(NOW))
        );
        assert_eq!(rig.log.end_of_epoch(LeaderEpoch(1)), (Some(LeaderEpoch(1)), Offset(28)));
        assert_eq!(read_from(&rig.log, Offset(40)), rest);
        assert_eq!(
            rig.log.read_chunk(Offset(3)..Offset(9), 1).run().err().unwrap().kind(),
            ErrorKind::Interrupted
        );
        assert_eq!(rig.names().iter().filter(|name| name.ends_with(".log")).count(), 2);
        rig.reopen().unwrap();
    }
    rig.evict(70);
    rig.reopen().unwrap();
    assert_eq!((rig.starts(), rig.log.size_bytes()), ((3, 70), 0));
    assert!(rig.append(&Draft::of(2, 100).by(1, 0, 68)).unwrap().duplicate);
}

#[test]
fn nothing_is_evicted_that_is_uncommitted_or_in_an_open_transaction() {
    let mut rig = Rig::new(small_segments());
    rig.fill(15);
    rig.append(&Draft::of(2, 100).in_transaction(9, 0, 0)).unwrap();
    rig.fill(30);
    rig.evict(i64::MAX);
    assert_eq!(rig.starts(), (0, 20));
    rig.log.append(&marker(9, 0, false, NOW), LeaderEpoch(0), NOW).unwrap();
    rig.evict(i64::MAX);
    assert_eq!(rig.starts(), (0, 20));
    rig.log.set_high_watermark(NO_LIMIT);
    rig.evict(40);
    let aborted = CompletedTxn { producer: ProducerId(9), first: Offset(30), marker: Offset(92) };
    let search = || rig.log.search_aborts(Offset(30));
    assert_eq!(search().run(Offset(30), Offset(32)).unwrap(), [aborted]);
    assert_eq!(search().with_known([aborted].into()).run(Offset(30), Offset(32)).unwrap(), [aborted]);
}

#[test]
fn no_crash_no_full_disk_and_no_lost_checkpoint_moves_the_start_to_the_disks() {
    for (is_full, checkpointed_until) in [(false, 70), (true, 70), (true, 0)] {
        let setup = |seed| {
            let mut rig = four_segments(seed);
            if checkpointed_until > 0 { rig.log.close() } else { sync(&mut rig.log) }.unwrap();
            if is_full {
                rig.disk.set_capacity(rig.disk.used_bytes());
            }
            rig
        };
        let evict = |rig: &mut Rig| {
            rig.log.evict_to(Offset(40));
            maintenance(&mut rig.log, NOW).is_ok()
        };
        let (rest, mut unfailing) = (read_from(&four_segments(0).log, Offset(40)), setup(0));
        assert!(evict(&mut unfailing), "eviction is what makes room");
        at_every_step(setup, evict, |rig, is_done| {
            assert!(rig.starts() == (0, 40) || (rig.starts() == (0, 0) && !is_done), "{:?}", rig.starts());
            assert_eq!((rig.log.was_tiered(), &read_from(&rig.log, Offset(40))), (rig.starts().1 > 0, &rest));
            rig.lose_checkpoint();
            assert_eq!(rig.log.start(), Offset(0), "{:?}", rig.names());
        });
    }
}

#[test]
fn once_the_start_has_passed_the_prefix_no_crash_brings_one_back() {
    let setup = |seed| {
        let mut rig = four_segments(seed);
        rig.evict(20);
        rig.disk.set_capacity(rig.disk.used_bytes());
        rig
    };
    let delete = |rig: &mut Rig| {
        rig.log.advance_start(Offset(40));
        maintenance(&mut rig.log, NOW).is_ok()
    };
    at_every_step(setup, delete, |rig, is_done| {
        assert!(rig.starts() == (40, 40) || (rig.starts() == (0, 20) && !is_done), "{:?}", rig.starts());
    });
    let mut rig = setup(0);
    assert!(delete(&mut rig));
    rig.lose_checkpoint();
    assert_eq!(rig.starts(), (40, 40));
}

#[test]
fn the_logs_own_retention_waits_for_the_prefix_and_an_order_does_not() {
    let (mut rig, late) = (four_segments(0), after(30 * DAY_MS));
    rig.evict(40);
    assert!(!rig.log.apply_retention(late));
    assert_eq!(rig.log.expired_until(Retention { ms: None, bytes: Some(1) }, NOW), Offset(60));
    for (start, expected) in [(15, (15, 40)), (45, (45, 40))] {
        rig.log.advance_start(Offset(start));
        maintenance(&mut rig.log, NOW).unwrap();
        rig.reopen().unwrap();
        assert_eq!(rig.starts(), expected);
    }
    assert!(rig.log.apply_retention(late));
}

#[test]
fn a_truncation_keeps_the_prefix_unless_it_reaches_into_it() {
    let mut rig = four_segments(0);
    rig.evict(20);
    rig.log.evict_to(Offset(60));
    rig.log.truncate(Offset(20)).unwrap();
    rig.reopen().unwrap();
    assert_eq!((rig.starts(), rig.log.end(), rig.log.high_watermark()), ((0, 20), Offset(20), Offset(20)));
    assert!(!rig.append(&Draft::of(2, 100).by(1, 0, 20)).unwrap().duplicate);
    rig.log.truncate(Offset(18)).unwrap();
    assert_eq!((rig.starts(), rig.log.end(), rig.names()), ((0, 0), Offset(0), Vec::new()));
}

#[test]
fn eviction_ends_a_compaction_and_never_parts_the_bucket_from_a_dropped_tombstone() {
    let mut rig = Rig::new(config(EAGER));
    for is_tombstone in [false, false, true] {
        rig.write_closed(&[keyed(&[(1, is_tombstone)])]);
    }
    maintenance(&mut rig.log, NOW).unwrap();
    let mut job = rig.log.begin_compaction(NOW, LIMITS).unwrap();
    job.step().unwrap();
    rig.evict(1);
    let overtaken: std::io::Result<Progress> = rig.log.advance_compaction(&mut job, NOW);
    assert_eq!(overtaken.unwrap_err().kind(), ErrorKind::Interrupted);
    drop(job);
    assert!([NOW, after(1000)].into_iter().all(|now| compact(&mut rig.log, now, LIMITS).unwrap()));
    let horizon = rig.log.tombstone_horizon();
    rig.evict(horizon.0 - 1);
    assert_eq!((rig.starts(), horizon), ((0, 1), Offset(5)));
    rig.evict(horizon.0);
    assert_eq!(rig.starts(), (0, 5));
}

#[test]
fn a_new_replica_begins_where_the_bucket_ends_with_all_that_was_known_there() {
    let mut leader = four_segments(0);
    leader.append(&Draft::of(2, 100).in_transaction(9, 0, 0)).unwrap();
    leader.fill(2);
    leader.log.append(&marker(9, 0, false, NOW), LeaderEpoch(4), NOW).unwrap();
    leader.log.advance_start(Offset(3));
    leader.evict(20);
    let (offset, state) = leader.log.start_state_at(Offset(73)).run().unwrap();
    assert_eq!((offset, leader.log.start_state().run().unwrap().0), (Offset(72), Offset(20)));
    let blank = |seed| Rig::seeded(seed, small_segments());
    at_every_step(
        blank,
        |rig| rig.log.restart_at(offset, &state).is_ok(),
        |rig, is_done| {
            if rig.log.end() == Offset(0) && !is_done {
                return assert_eq!(rig.starts(), (0, 0));
            }
            assert_eq!(
                (rig.starts(), rig.log.was_tiered(), rig.log.last_stable()),
                ((3, 72), true, Offset(70))
            );
            assert_eq!(rig.log.epoch_at(Offset(15)), Some(LeaderEpoch(1)));
            rig.follow(&leader.log);
            assert!(rig.append(&Draft::of(2, 100).by(1, 0, 68)).unwrap().duplicate);
            let aborts = |log: &Log| log.search_aborts(Offset(70)).run(Offset(70), Offset(72)).unwrap();
            assert_eq!((aborts(&rig.log), aborts(&leader.log).len()), (aborts(&leader.log), 1));
        },
    );
}

#[test]
fn no_flipped_bit_of_a_segment_goes_to_the_bucket() {
    let size = Draft::of(2, 100).bytes().len() as u64;
    for at in (0..70).chain(size..size + 70) {
        let mut rig = four_segments(0);
        rig.log.close().unwrap();
        rig.disk.flip_bit(&path(20, "log"), at).unwrap();
        rig.reopen().unwrap();
        let sound = read_from(&four_segments(0).log, Offset(20));
        match rig.log.read_chunk(Offset(20)..Offset(24), usize::MAX).run() {
            Ok((chunk, _)) => assert!(sound.starts_with(&chunk.batches), "byte {at}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidData, "byte {at}: {error}"),
        }
    }
}
