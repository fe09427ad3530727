//! Repairing damaged batches with another replica's.

use std::io::IoSlice;
use std::ops::Range;

use tailrace_host::{Disk, Open};
use tailrace_log::{Log, LogConfig, RepairError, SyncError, damage_near};
use tailrace_types::{LeaderEpoch, Offset};

use crate::damage::scrub;
use crate::support::*;

fn batch_bytes() -> u64 {
    Draft::of(2, 100).bytes().len() as u64
}

/// 25 different batches of two records, under epochs that rise every seven, after a clean stop.
fn replica(seed: u64, config: LogConfig) -> Rig {
    let mut rig = Rig::seeded(seed, config);
    for n in 0..25 {
        let draft = Draft { value: vec![b'a' + n; 100], ..Draft::of(2, 100) };
        rig.log.append(&draft.checked(), LeaderEpoch(i32::from(n) / 7), NOW).unwrap();
    }
    rig.log.set_high_watermark(NO_LIMIT);
    rig.log.close().unwrap();
    rig.reopen().unwrap();
    rig
}

/// One segment without an index, so that it has nothing but its batches in common with the other.
fn source() -> Rig {
    replica(0, LogConfig { index_interval_bytes: u32::MAX, ..LogConfig::default() })
}

fn copy(source: &Log, offset: i64) -> std::io::Result<Vec<u8>> {
    source.scrub(Offset(offset), 5000).unwrap().copy(usize::MAX)
}

fn repair(log: &Log, offset: i64, copy: &[u8]) -> Result<Option<Range<i64>>, RepairError> {
    let repaired = log.repair(Offset(offset)).unwrap().run(copy)?;
    Ok(repaired.map(|repaired| repaired.start.0..repaired.end.0))
}

fn all(rig: &Rig) -> Vec<u8> {
    read_from(&rig.log, Offset(0))
}

#[test]
fn any_flipped_bit_is_repaired_for_good() {
    let source = source();
    for index_interval_bytes in [1, 1000] {
        // A segment's first batch, an epoch's first, a segment's last, and the log's last.
        for (batch, at) in [10, 14, 19, 24].into_iter().flat_map(|batch| (0..70).map(move |at| (batch, at))) {
            let mut rig = replica(at, LogConfig { index_interval_bytes, ..small_segments() });
            rig.disk.flip_bit(&path(batch / 10 * 20, "log"), batch as u64 % 10 * batch_bytes() + at).unwrap();
            let offset = 2 * batch;
            assert_eq!(scrub(&rig.log), [Offset(offset)], "byte {at} of batch {batch}");
            let repaired = repair(&rig.log, offset, &copy(&source.log, offset).unwrap());
            assert_eq!(repaired.unwrap(), Some(offset..offset + 2));
            rig.disk.power_cut();
            rig.reopen().unwrap();
            assert!(all(&rig) == all(&source), "byte {at} of batch {batch}");
        }
    }
}

#[test]
fn a_run_of_damage_is_repaired_at_once_and_only_within_its_segment() {
    let (rig, source) = (replica(0, small_segments()), source());
    let file = rig.disk.open(&path(0, "log"), Open::Existing).unwrap();
    let zeros = vec![0; 3 * batch_bytes() as usize - 30];
    file.write_all_at(&mut [IoSlice::new(&zeros)], 7 * batch_bytes() + 30).unwrap();
    assert_eq!(scrub(&rig.log), [14, 16, 18].map(Offset));
    assert_eq!(repair(&rig.log, 14, &copy(&source.log, 14).unwrap()).unwrap(), Some(14..20));
    assert_eq!((all(&rig), file.size().unwrap()), (all(&source), 10 * batch_bytes()));
}

#[test]
fn two_replicas_with_different_damage_heal_each_other() {
    let (one, other) = (source(), source());
    one.disk.flip_bit(&path(0, "log"), 3 * batch_bytes() + 11).unwrap();
    other.disk.flip_bit(&path(0, "log"), 4 * batch_bytes() + 100).unwrap();
    // The wrong length hides the batches after it, and a copy ends before damage.
    assert!(copy(&one.log, 8).is_err());
    assert_eq!(copy(&other.log, 6).unwrap().len() as u64, batch_bytes());
    repair(&one.log, 6, &copy(&other.log, 6).unwrap()).unwrap();
    repair(&other.log, 8, &copy(&one.log, 8).unwrap()).unwrap();
    assert!(all(&one) == all(&source()) && all(&other) == all(&source()));
}

#[test]
fn a_copy_that_does_not_belong_there_is_refused() {
    let rig = replica(0, small_segments());
    rig.disk.flip_bit(&path(20, "log"), 2 * batch_bytes() + 100).unwrap();
    let (damaged, good) = (all(&rig), copy(&source().log, 24).unwrap());
    let mut copies = vec![
        Vec::new(),
        good[..batch_bytes() as usize - 1].to_vec(),
        copy(&source().log, 22).unwrap(),
        // From a log that diverged, and two that no replica should hold.
        stored(&Draft::of(2, 100).checked(), 24, 2),
        stored(&Draft::of(2, 99).checked(), 24, 1),
        stored(&Draft::of(3, 10).checked(), 24, 1),
    ];
    for at in 0..batch_bytes() as usize {
        let mut flipped = good.clone();
        flipped[at] ^= 1;
        copies.push(flipped);
    }
    for (number, copy) in copies.iter().enumerate() {
        assert!(matches!(repair(&rig.log, 24, copy), Err(RepairError::BadCopy(_))), "copy {number}");
    }
    assert_eq!(repair(&rig.log, 22, &copies[2]).unwrap(), None, "an intact batch is left alone");
    assert_eq!(all(&rig), damaged);
}

#[test]
fn a_copy_is_of_whole_batches_within_the_limit() {
    let source = source();
    let sized = |offset, limit| source.log.scrub(Offset(offset), 0).unwrap().copy(limit).unwrap().len();
    let batch = batch_bytes() as usize;
    assert_eq!([sized(4, batch), sized(4, batch - 1), sized(5, batch)], [batch, 0, 0]);
}

#[test]
fn a_repair_that_is_interrupted_anywhere_does_no_harm() {
    let (source, mut interrupted) = (source(), 0);
    let good = copy(&source.log, 22).unwrap();
    for (operations, seed) in (0..50).flat_map(|operations| (0..4).map(move |seed| (operations, seed))) {
        let mut rig = replica(seed, small_segments());
        rig.disk.flip_bit(&path(20, "log"), batch_bytes() + 11).unwrap();
        rig.disk.flip_bit(&path(20, "log"), 2 * batch_bytes() - 5).unwrap();
        rig.disk.fail_after(operations);
        let finished = repair(&rig.log, 22, &good).is_ok();
        interrupted += usize::from(!finished);
        rig.disk.power_cut();
        rig.reopen().unwrap();
        let left = scrub(&rig.log);
        assert!(left.is_empty() || (!finished && left == [Offset(22)]), "{left:?}");
        repair(&rig.log, 22, &good).unwrap();
        assert_eq!(all(&rig), all(&source));
    }
    assert!((50..200).contains(&interrupted), "{interrupted} of 200 repairs were interrupted");
}

#[test]
fn a_failed_sync_of_a_repair_stops_the_log() {
    let rig = replica(0, small_segments());
    rig.disk.flip_bit(&path(0, "log"), 100).unwrap();
    rig.disk.fail_next_sync();
    let repaired = repair(&rig.log, 0, &copy(&source().log, 0).unwrap());
    assert!(matches!(repaired, Err(RepairError::Disk(SyncError::Failed(_)))) && rig.log.has_failed());
}

#[test]
fn a_copy_that_arrives_after_a_truncation_or_retention_is_not_written() {
    let mut rig = replica(0, small_segments());
    rig.disk.flip_bit(&path(20, "log"), 2 * batch_bytes() + 100).unwrap();
    let (stale, old) = (rig.log.repair(Offset(24)).unwrap(), copy(&source().log, 24).unwrap());
    rig.log.truncate(Offset(24)).unwrap();
    assert!(rig.log.repair(Offset(24)).is_none());
    rig.log.append(&Draft::of(2, 100).checked(), LeaderEpoch(9), NOW).unwrap();
    let rewritten = all(&rig);
    assert_eq!((stale.run(&old).unwrap(), repair(&rig.log, 24, &old).unwrap()), (None, None));
    assert_eq!(all(&rig), rewritten);

    rig.disk.flip_bit(&path(0, "log"), 100).unwrap();
    let stale = rig.log.repair(Offset(0)).unwrap();
    rig.log.advance_start(Offset(20));
    maintenance(&mut rig.log, NOW).unwrap();
    assert_eq!(stale.run(&copy(&source().log, 0).unwrap()).unwrap(), None);
    assert!(rig.log.repair(Offset(0)).is_none() && rig.disk.open(&path(0, "log"), Open::Existing).is_err());
}

#[test]
fn a_read_that_meets_damage_says_where() {
    let rig = source();
    rig.disk.flip_bit(&path(0, "log"), 3 * batch_bytes() + 11).unwrap();
    let error = resolve(rig.log.read(Offset(20), NO_LIMIT, 1000, true)).unwrap_err();
    assert_eq!(damage_near(&error), Some(Offset(8)));
}

#[test]
fn a_follower_refuses_a_batch_whose_epoch_is_not_the_stated_one() {
    let mut rig = Rig::new(small_segments());
    let batch = |base, epoch| stored(&Draft::of(2, 100).checked(), base, epoch);
    let mut append = |epochs: [i32; 2]| {
        let batches = [batch(0, epochs[0]), batch(2, epochs[1])].concat();
        rig.log.append_of_epoch(&batches, &[], LeaderEpoch(3), NOW).is_ok()
    };
    assert_eq!([[2, 3], [3, 2], [7, 3], [3, 7], [3, 3]].map(&mut append), [false, false, false, false, true]);
}
