//! Bad batches past the recovery point: torn by a power cut, or damaged.

use std::io::IoSlice;

use tailrace_host::{Disk, Open};
use tailrace_log::{Log, LogConfig, Markers, RepairError, TimeQuery, damage_near};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::damage::scrub;
use crate::support::*;

fn batch_bytes() -> u64 {
    Draft::of(2, 100).bytes().len() as u64
}

/// 25 batches of two records in segments at 0, 20 and 40, under epochs that rise every seven, and
/// no checkpoint.
fn written(is_synced: bool) -> Rig {
    let mut rig = Rig::new(LogConfig { index_interval_bytes: 1000, ..small_segments() });
    for n in 0..25 {
        let draft = Draft { value: vec![b'a' + n; 100], ..Draft::of(2, 100) }.by(7, 0, i32::from(n) * 2);
        rig.log.append(&draft.checked(), LeaderEpoch(i32::from(n) / 7 * 2), NOW).unwrap();
    }
    if is_synced {
        sync(&mut rig.log).unwrap();
    }
    rig
}

fn flip(rig: &Rig, batch: i64, byte: u64) {
    rig.disk.flip_bit(&path(batch / 10 * 20, "log"), batch as u64 % 10 * batch_bytes() + byte).unwrap();
}

fn overwrite(rig: &Rig, base: i64, position: u64, bytes: &[u8]) {
    let file = rig.disk.open(&path(base, "log"), Open::Existing).unwrap();
    file.write_all_at(&mut [IoSlice::new(bytes)], position).unwrap();
}

/// Returns whether the source had a copy.
fn repair_from(rig: &mut Rig, source: &Log) -> bool {
    let interruption = rig.log.interruption().unwrap();
    let Some(place) = source.scrub(interruption.damage().offset, 5000) else { return false };
    interruption.repair(&place.copy(usize::MAX).unwrap()).unwrap();
    rig.log = interruption.reopen().unwrap();
    true
}

fn assert_same(rig: &Rig, intact: &Rig) {
    assert!(!rig.log.is_interrupted() && rig.kept().is_empty());
    assert_eq!(rig.log.position(), intact.log.position());
    assert!(read_from(&rig.log, Offset(0)) == read_from(&intact.log, Offset(0)));
    assert_eq!(Vec::from_iter(rig.log.producers()), Vec::from_iter(intact.log.producers()));
}

/// A segment's first batch, one in the middle, an epoch's first, a segment's last, and the log's last.
fn flips() -> impl Iterator<Item = (bool, i64, u64)> {
    let batches = [(false, 10), (false, 12), (false, 14), (false, 19), (true, 0), (true, 24)];
    batches.into_iter().flat_map(|(is_synced, batch)| (0..70).map(move |byte| (is_synced, batch, byte)))
}

#[test]
fn a_flipped_bit_cuts_nothing_and_is_repaired_from_a_copy() {
    let intact = written(false);
    for (is_synced, batch, byte) in flips() {
        let mut rig = written(is_synced);
        flip(&rig, batch, byte);
        let used = rig.disk.used_bytes();
        for _ in 0..2 {
            rig.reopen().unwrap();
            assert!(rig.log.is_interrupted(), "byte {byte} of batch {batch}");
            assert!(rig.append(&Draft::of(1, 1)).is_err() && rig.log.close().is_ok());
            assert!(rig.log.end() == Offset(2 * batch) && rig.disk.used_bytes() >= used);
        }
        assert!(repair_from(&mut rig, &intact.log));
        assert_same(&rig, &intact);
    }
}

#[test]
fn without_a_copy_only_the_damaged_batch_is_unreadable() {
    let intact = written(false);
    for (is_synced, batch, byte) in flips() {
        let mut rig = written(is_synced);
        flip(&rig, batch, byte);
        rig.reopen().unwrap();
        let interruption = rig.log.interruption().unwrap();
        assert!(interruption.is_passable(), "byte {byte} of batch {batch}");
        rig.log = interruption.pass().unwrap();
        rig.append(&Draft::of(2, 100)).unwrap();
        maintenance(&mut rig.log, NOW).unwrap();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        let damaged = Offset(2 * batch);
        assert_eq!((rig.log.end(), scrub(&rig.log)), (Offset(52), vec![damaged]));
        for offset in (0..52).step_by(2).map(Offset) {
            let read = resolve(rig.log.read_checked(offset, NO_LIMIT, 1, true, NOW));
            assert_eq!(read.is_err(), offset == damaged, "byte {byte} of batch {batch}, at {offset}");
        }
        let copy = intact.log.scrub(damaged, 0).unwrap().copy(usize::MAX).unwrap();
        rig.log.repair(damaged).unwrap().run(&copy).unwrap();
        assert_eq!(scrub(&rig.log), []);
    }
}

#[test]
fn replicas_that_are_each_hit_elsewhere_repair_each_other() {
    let mut rigs = [[2, 17], [5, 23], [11, 17]].map(|batches| {
        let mut rig = written(true);
        batches.into_iter().for_each(|batch| flip(&rig, batch, 100));
        rig.reopen().unwrap();
        rig
    });
    for _ in 0..12 {
        rigs.rotate_left(1);
        let [rig, others @ ..] = &mut rigs;
        let _ = rig.log.is_interrupted() && others.iter().any(|other| repair_from(rig, &other.log));
    }
    rigs.iter().for_each(|rig| assert_same(rig, &written(true)));
}

#[test]
fn what_was_synced_is_never_taken_for_torn() {
    let harms: [fn(&Rig); 4] = [
        |rig| overwrite(rig, 20, 512, &[0; 1024]),
        |rig| rig.disk.open(&path(40, "log"), Open::Existing).unwrap().set_size(300).unwrap(),
        |rig| rig.disk.remove_file(&path(20, "log")).unwrap(),
        |rig| rig.disk.remove_file(&path(40, "log")).unwrap(),
    ];
    let intact = written(true);
    for harm in harms {
        let (mut repaired, mut passed) = (written(true), written(true));
        for rig in [&mut repaired, &mut passed] {
            harm(rig);
            rig.reopen().unwrap();
        }
        while repaired.log.is_interrupted() {
            assert!(repair_from(&mut repaired, &intact.log));
        }
        assert_same(&repaired, &intact);
        assert_eq!(passed.log.interruption().unwrap().pass().unwrap().end(), Offset(50));
    }
}

#[test]
fn a_flipped_bit_in_the_last_batch_frees_none_of_its_offsets() {
    // Only a flipped epoch looks like the work of a power cut, which can take the journal's word on it.
    for byte in (0..12).chain(16..70) {
        let mut rig = written(false);
        flip(&rig, 24, byte);
        rig.reopen().unwrap();
        let log = rig.log.interruption().unwrap_or_else(|| panic!("byte {byte}")).pass().unwrap();
        assert_eq!((log.end(), scrub(&log)), (Offset(50), vec![Offset(48)]), "byte {byte}");
    }
}

#[test]
fn a_torn_tail_is_cut_at_the_last_whole_batch_and_kept() {
    type Tear = fn(&Rig);
    let tears: [(Tear, i64); 5] = [
        (|rig| overwrite(rig, 20, 1024, &[0; 512]), 20 + 1024 / batch_bytes() as i64 * 2),
        (|rig| overwrite(rig, 20, batch_bytes(), &vec![0; 512 - batch_bytes() as usize]), 22),
        (|rig| rig.disk.open(&path(20, "log"), Open::Existing).unwrap().set_size(300).unwrap(), 22),
        (|rig| rig.disk.remove_file(&path(20, "log")).unwrap(), 20),
        (
            |rig| overwrite(rig, 40, 1024, &vec![0; 5 * batch_bytes() as usize - 1024]),
            40 + 1024 / batch_bytes() as i64 * 2,
        ),
    ];
    for (tear, end) in tears {
        let mut rig = written(false);
        tear(&rig);
        let stored = |rig: &Rig| {
            [0, 20, 40].map(|base| rig.disk.peek(&path(base, "log")).unwrap_or_default()).concat()
        };
        let before = stored(&rig);
        rig.reopen().unwrap();
        assert_eq!((rig.log.end().0, rig.log.is_interrupted()), (end, false));
        assert_eq!(stored(&rig).len() as u64, end as u64 / 2 * batch_bytes());
        assert!([stored(&rig), rig.kept()].concat() == before, "at {end}");
    }
}

#[test]
fn a_cut_keeps_every_byte() {
    let all = read_from(&written(true).log, Offset(0));
    let mut rig = written(true);
    rig.reopen().unwrap();
    rig.log.truncate_keeping(Offset(7), "a test").unwrap();
    assert!([read_from(&rig.log, Offset(0)), rig.kept()].concat() == all);
    // What the journal said of the synced records went with them.
    rig.disk.power_cut();
    rig.reopen().unwrap();
    assert_eq!((rig.log.end(), rig.log.is_interrupted()), (Offset(6), false));

    let mut rig = written(true);
    flip(&rig, 3, 100);
    rig.reopen().unwrap();
    rig.log = rig.log.interruption().unwrap().cut().unwrap();
    assert_eq!((rig.log.end(), rig.kept().len() as u64), (Offset(6), 22 * batch_bytes()));
}

#[test]
fn a_copy_from_another_history_repairs_nothing() {
    let mut rig = written(true);
    flip(&rig, 7, 100);
    rig.reopen().unwrap();
    let interruption = rig.log.interruption().unwrap();
    assert_eq!(interruption.epoch(), LeaderEpoch(2));
    for (draft, base, epoch) in
        [(Draft::of(2, 100), 14, 0), (Draft::of(2, 100), 16, 2), (Draft::of(2, 99), 14, 2)]
    {
        assert!(matches!(
            interruption.repair(&stored(&draft.checked(), base, epoch)),
            Err(RepairError::BadCopy(_))
        ));
    }
}

#[test]
fn a_batch_inside_a_record_is_not_taken_for_the_next() {
    let mut rig = Rig::new(LogConfig::default());
    let inner = stored(&Draft::of(1, 10).checked(), 3, 0);
    rig.fill(1);
    rig.append(&Draft { value: inner, ..Draft::of(2, 0) }).unwrap();
    rig.fill(2);
    sync(&mut rig.log).unwrap();
    overwrite(&rig, 0, batch_bytes(), &[0xff; 30]);
    rig.reopen().unwrap();
    assert!(!rig.log.interruption().unwrap().is_passable());
}

#[test]
fn damage_never_decides_a_transaction() {
    let first = Draft::of(2, 100).in_transaction(1, 0, 0);
    let aborted = || {
        let mut rig = Rig::new(LogConfig::default());
        rig.append(&first).unwrap();
        rig.log.append(&marker(1, 0, false, NOW), LeaderEpoch(0), NOW).unwrap();
        rig.append(&Draft::of(2, 100).in_transaction(1, 0, 2)).unwrap();
        rig.log.append(&marker(1, 0, true, after(1)), LeaderEpoch(0), NOW).unwrap();
        rig
    };
    let aborts = |log: &Log| {
        let spans = log.search_aborts(Offset(0)).run(Offset(0), NO_LIMIT).unwrap();
        Vec::from_iter(spans.iter().map(|span| (span.first.0, span.marker.0)))
    };
    let reopened = |bytes: &[u64]| {
        let mut rig = aborted();
        bytes.iter().for_each(|at| rig.disk.flip_bit(&path(0, "log"), *at).unwrap());
        rig.reopen().unwrap();
        rig.log.interruption().unwrap()
    };
    for byte in 0..78 {
        let interruption = reopened(&[batch_bytes() + byte]);
        assert!(!interruption.is_passable() && interruption.repair_marker().unwrap(), "byte {byte}");
        assert_eq!(aborts(&interruption.reopen().unwrap()), [(0, 2)]);
    }
    let twice = reopened(&[batch_bytes() + 69, batch_bytes() + 70]);
    assert!(!twice.is_passable() && !twice.repair_marker().unwrap());
    assert_eq!(aborts(&reopened(&[100]).pass().unwrap()), [(0, 2)]);
}

#[test]
fn what_was_cut_opens_as_a_log_of_its_own() {
    let mut rig = written(true);
    flip(&rig, 3, 100);
    rig.reopen().unwrap();
    rig.log = rig.log.interruption().unwrap().cut().unwrap();
    let kept = Log::open_what_is_left(rig.restart(), "/kept".into(), LogConfig::default()).unwrap();
    assert_eq!((kept.start(), kept.end(), scrub(&kept)), (Offset(6), Offset(50), vec![Offset(6)]));
    assert!(read_from(&kept, Offset(8)) == read_from(&written(true).log, Offset(8)));
}

#[test]
fn dropping_damage_empties_only_the_damaged_batches_and_keeps_their_bytes() {
    let intact = written(true);
    for byte in 0..70 {
        let mut rig = written(true);
        rig.log.close().unwrap();
        rig.reopen().unwrap();
        [21, 23].into_iter().for_each(|batch| flip(&rig, batch, byte));
        rig.log.prepare_drop_damage(Offset(42));
        maintenance(&mut rig.log, NOW).unwrap();
        let done = rig.log.begin_drop_damage(Offset(42)).unwrap().run(Markers::KeepUntilDeleted).unwrap();
        let dropped = rig.log.finish_drop_damage(done).unwrap();
        assert_eq!(dropped, [Offset(42)..Offset(44), Offset(46)..Offset(48)], "byte {byte}");
        maintenance(&mut rig.log, NOW).unwrap();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert_eq!((scrub(&rig.log), rig.kept().len() as u64), (vec![], 2 * batch_bytes()));
        let read = |log: &Log, offset| {
            resolve(log.read_checked(Offset(offset), NO_LIMIT, 1, true, NOW)).unwrap().unwrap()
        };
        for offset in (0..50).step_by(2) {
            match dropped.iter().any(|dropped| dropped.start.0 == offset) {
                true => assert_eq!(read(&rig.log, offset).gap_end, Some(Offset(offset + 2))),
                false => assert!(bytes_of(&read(&rig.log, offset)) == bytes_of(&read(&intact.log, offset))),
            }
        }
        let mut follower = Rig::new(LogConfig::default());
        follower.follow(&rig.log);
        assert_eq!(follower.log.position(), intact.log.position());
    }
}

fn drop_batches(rig: &mut Rig, offset: i64, markers: Markers) -> std::io::Result<()> {
    rig.log.prepare_drop_damage(Offset(offset));
    maintenance(&mut rig.log, NOW).unwrap();
    let done = rig.log.begin_drop_damage(Offset(offset)).unwrap().run(markers)?;
    rig.log.finish_drop_damage(done).map(drop)
}

#[test]
fn a_copy_from_a_log_whose_damage_was_dropped_overwrites_no_intact_batch() {
    let (mut leader, follower) = (written(true), written(true));
    [&leader, &follower].into_iter().for_each(|rig| flip(rig, 21, 100));
    drop_batches(&mut leader, 42, Markers::KeepUntilDeleted).unwrap();
    let copy = leader.log.scrub(Offset(42), 5000).unwrap().copy(usize::MAX).unwrap();
    assert!(matches!(follower.log.repair(Offset(42)).unwrap().run(&copy), Err(RepairError::BadCopy(_))));
    assert_eq!(scrub(&follower.log), [Offset(42)]);
}

#[test]
fn damage_that_may_hide_a_marker_names_a_remedy_that_works() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(&Draft::of(2, 100).in_transaction(1, 0, 0)).unwrap();
    rig.log.append(&marker(1, 0, false, NOW), LeaderEpoch(0), NOW).unwrap();
    rig.append(&Draft::of(2, 100)).unwrap();
    [69, 70].iter().for_each(|at| rig.disk.flip_bit(&path(0, "log"), batch_bytes() + at).unwrap());
    let mut refusal = |markers| drop_batches(&mut rig, 2, markers).unwrap_err().to_string();
    assert!(refusal(Markers::KeepUntilDeleted).ends_with("delete the records before offset 5 instead"));
    assert!(refusal(Markers::KeepUntilForced).ends_with("give --force to go on"));
    drop_batches(&mut rig, 2, Markers::Drop).unwrap();
    assert_eq!(scrub(&rig.log), []);
}

#[test]
fn a_flipped_bit_in_a_header_opens_no_transaction_that_was_not_written() {
    for (is_transactional, byte, bit) in [(false, 22, 0x10), (true, 50, 2), (true, 52, 1), (true, 22, 0x10)] {
        let mut rig = Rig::new(LogConfig::default());
        let draft = Draft::of(2, 100);
        let draft = if is_transactional { draft.in_transaction(1, 0, 0) } else { draft.by(1, 0, 0) };
        rig.append(&draft).unwrap();
        rig.append(&Draft::of(2, 100)).unwrap();
        overwrite(&rig, 0, byte as u64, &[draft.bytes()[byte] ^ bit]);
        rig.reopen().unwrap();
        let log = rig.log.interruption().unwrap().pass().unwrap();
        let open = log.producers().filter(|it| it.open_since.is_some()).map(|it| (it.id.0, it.epoch));
        assert_eq!(Vec::from_iter(open), Vec::from_iter(is_transactional.then_some((1, 0))), "byte {byte}");
    }
}

#[test]
fn a_search_by_time_reports_no_flipped_epoch() {
    let rig = written(true);
    flip(&rig, 0, 15);
    let error = rig.log.search_time(TimeQuery::AtOrAfter(Timestamp(0)), Offset(50)).run().unwrap_err();
    assert_eq!(damage_near(&error), Some(Offset(0)));
}
