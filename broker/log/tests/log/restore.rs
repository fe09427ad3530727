//! Starting a blank log from a backup, and copying its records back.

use std::io::{self, ErrorKind};

use tailrace_log::{Chunk, Log, Seed};
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::remote_prefix::{at_every_step, chunks, four_segments};
use crate::support::*;

const RESTORED: LeaderEpoch = LeaderEpoch(1000);

/// Of what the log has committed.
pub fn seed_of(log: &Log) -> Seed {
    let cut = log.cut(NOW).unwrap();
    let epochs = (0..cut.end.0).map(|offset| (log.epoch_at(Offset(offset)).unwrap(), Offset(offset)));
    let mut epochs = Vec::from_iter(epochs);
    epochs.dedup_by_key(|(epoch, _)| *epoch);
    Seed {
        offsets: log.start()..cut.end,
        epochs,
        append_times: log.append_times(Offset(0), cut.end),
        producers: cut.state_at(cut.end, &[]).producers.into(),
        committed: vec![ProducerId(8)],
        is_copy: false,
    }
}

pub fn restored(seed: Seed) -> Rig {
    let mut rig = Rig::new(small_segments());
    rig.log.seed(seed, RESTORED, NOW).unwrap();
    rig.log.set_high_watermark(NO_LIMIT);
    rig
}

/// Producer 7 has aborted, and 8 and 9 have transactions open.
fn source() -> Rig {
    let mut rig = four_segments(0);
    for producer in 7..10 {
        rig.append(&Draft::of(2, 100).in_transaction(producer, 2, 0)).unwrap();
    }
    rig.fill(4);
    rig.log.append(&marker(7, 2, false, NOW), LeaderEpoch(4), NOW).unwrap();
    rig.log.set_high_watermark(NO_LIMIT);
    rig
}

fn aborted(log: &Log) -> Vec<(i64, i64)> {
    let found =
        log.segment_sizes().flat_map(|(base, _)| log.search_aborts(base).run(base, log.end()).unwrap());
    let all = std::collections::BTreeSet::from_iter(found.map(|txn| (txn.producer.0, txn.first.0)));
    all.into_iter().collect()
}

fn backfill(log: &mut Log, chunks: &[Chunk]) -> io::Result<()> {
    let mut job = log.begin_backfill();
    chunks.iter().try_for_each(|chunk| job.push(chunk, NOW))?;
    job.sync()?;
    log.finish_backfill(&job, Offset(0))?;
    Ok(maintenance(log, NOW)?)
}

/// In segments of up to four chunks.
fn backfill_all(log: &mut Log, source: &Log) -> io::Result<()> {
    let Some(offsets) = log.remote_prefix() else { return Ok(()) };
    chunks(source, offsets).rchunks(4).try_for_each(|chunks| backfill(log, chunks))
}

#[test]
fn a_seed_ends_its_open_transactions_as_decided_and_a_crash_leaves_all_of_it_or_none() {
    let source = source();
    at_every_step(
        |seed| Rig::seeded(seed, small_segments()),
        |rig| rig.log.seed(seed_of(&source.log), RESTORED, NOW).is_ok(),
        |rig, is_done| {
            if rig.log.end() == Offset(0) && !is_done {
                assert_eq!(rig.log.producer_count(), 0);
                rig.log.seed(seed_of(&source.log), RESTORED, NOW).unwrap();
            }
            rig.log.set_high_watermark(NO_LIMIT);
            assert_eq!(
                (rig.starts(), rig.log.last_stable(), rig.log.was_tiered()),
                ((0, 85), Offset(87), false)
            );
            assert_eq!(aborted(&rig.log), [(9, 74)]);
            assert_eq!(rig.log.end_of_epoch(LeaderEpoch(99)), (Some(LeaderEpoch(4)), Offset(85)));
            rig.lose_checkpoint();
            assert_eq!((rig.starts(), aborted(&rig.log)), ((0, 85), vec![(9, 74)]));
        },
    );
}

#[test]
fn a_seed_that_fails_once_can_be_tried_again_at_once() {
    let source = source();
    for steps in 0..60 {
        let mut rig = Rig::new(small_segments());
        rig.disk.fail_once_after(steps);
        let is_done = rig.log.seed(seed_of(&source.log), RESTORED, NOW).is_ok();
        rig.disk.heal();
        if !is_done && !rig.log.has_failed() {
            assert_eq!(rig.log.end(), Offset(0));
            rig.log.seed(seed_of(&source.log), RESTORED, NOW).unwrap();
        }
        let is_stored = !rig.log.has_failed();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert!(rig.log.end() == Offset(87) || (!is_stored && rig.log.end() == Offset(0)), "{steps}");
    }
}

#[test]
fn a_copy_knows_no_sequences_and_a_bad_seed_changes_nothing() {
    let source = source();
    let mut copy = restored(Seed { is_copy: true, ..seed_of(&source.log) });
    assert_eq!(aborted(&copy.log), [(9, 74)]);
    for draft in [Draft::of(2, 100).by(1, 0, 68), Draft::of(2, 100).in_transaction(9, 2, 0)] {
        assert!(!copy.append(&draft).unwrap().duplicate);
    }
    let sound = || seed_of(&source.log);
    for seed in [
        Seed { offsets: Offset(-1)..Offset(85), ..sound() },
        Seed { offsets: Offset(0)..Offset(i64::MAX), ..sound() },
        Seed { offsets: Offset(0)..Offset(10), ..sound() },
        Seed { epochs: vec![(LeaderEpoch(-1), Offset(0))], ..sound() },
        Seed { epochs: vec![(LeaderEpoch(1), Offset(0)), (LeaderEpoch(0), Offset(1))], ..sound() },
        Seed { producers: sound().producers.slice(..20), ..sound() },
    ] {
        let mut rig = Rig::new(small_segments());
        assert_eq!(rig.log.seed(seed, RESTORED, NOW).unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!((rig.log.end(), rig.names()), (Offset(0), Vec::new()));
    }
}

#[test]
fn a_backfill_goes_on_after_any_crash_and_gives_the_same_bytes_and_aborts() {
    let source = source();
    let whole = read_from(&source.log, Offset(0));
    let setup = |seed| {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.log.seed(seed_of(&source.log), RESTORED, NOW).unwrap();
        rig
    };
    at_every_step(
        setup,
        |rig| backfill_all(&mut rig.log, &source.log).is_ok(),
        |rig, is_done| {
            assert!(rig.log.start() == Offset(0) && (!is_done || rig.log.remote_prefix().is_none()));
            backfill_all(&mut rig.log, &source.log).unwrap();
            rig.log.close().unwrap();
            rig.reopen().unwrap();
            assert!(read_from(&rig.log, Offset(0)).starts_with(&whole));
            assert_eq!(aborted(&rig.log), [(7, 70), (9, 74)]);
            assert_eq!(
                rig.names().iter().filter(|name| name.ends_with(".log")).count(),
                rig.log.segment_count()
            );
        },
    );
}

#[test]
fn what_was_evicted_comes_back_although_the_log_has_lost_its_leader_epochs() {
    let (source, mut rig) = (four_segments(0), four_segments(0));
    rig.evict(60);
    rig.lose_checkpoint();
    backfill_all(&mut rig.log, &source.log).unwrap();
    rig.reopen().unwrap();
    let read_again = Vec::from_iter(chunks(&rig.log, Offset(0)..Offset(70)).into_iter().map(|it| it.batches));
    assert_eq!(read_again.concat(), read_from(&source.log, Offset(0)));
    assert!((0..70).map(Offset).all(|at| rig.log.epoch_at(at) == source.log.epoch_at(at)));
}

#[test]
fn a_backfill_that_does_not_fit_is_refused_and_leaves_no_file() {
    let (source, mut stranger) = (four_segments(0), Rig::new(small_segments()));
    stranger.fill(35);
    let mut rig = restored(seed_of(&source.log));
    let (names, last) = (rig.names(), chunks(&source.log, Offset(60)..Offset(70)));
    for (chunks, kind) in [
        (last[..1].to_vec(), ErrorKind::Interrupted),
        (vec![last[0].clone(), last[2].clone()], ErrorKind::InvalidData),
        (chunks(&stranger.log, Offset(60)..Offset(70)), ErrorKind::InvalidData),
    ] {
        assert_eq!(backfill(&mut rig.log, &chunks).unwrap_err().kind(), kind);
        assert_eq!((rig.starts(), &rig.names()), ((0, 70), &names));
    }
    rig.log.advance_start(Offset(70));
    assert_eq!(backfill(&mut rig.log, &last).unwrap_err().kind(), ErrorKind::Interrupted);
}
