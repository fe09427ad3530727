//! Files that changed after they were synced.

use std::path::{Path, PathBuf};

use tailrace_host::sealed::Format;
use tailrace_host::{Disk, Open};
use tailrace_log::{Log, OpenError, Scrubbed, TimeQuery};
use tailrace_types::Offset;

use crate::support::*;

/// Segments at 0, 20 and 40, closed and opened again.
fn closed() -> Rig {
    let mut rig = Rig::new(small_segments());
    for n in 0..25 {
        rig.append(&Draft { timestamps: vec![NOW.0 + n; 2], ..Draft::of(0, 100) }.by(
            n % 2,
            0,
            n as i32 / 2 * 2,
        ))
        .unwrap();
    }
    rig.log.close().unwrap();
    rig.reopen().unwrap();
    rig
}

fn size(rig: &Rig, path: &Path) -> u64 {
    rig.disk.open(path, Open::Existing).unwrap().size().unwrap()
}

fn checkpoint() -> PathBuf {
    Path::new(DIR).join("checkpoint")
}

/// Every damaged place that one pass finds.
pub fn scrub(log: &Log) -> Vec<Offset> {
    let (mut from, mut found) = (Offset(0), Vec::new());
    while let Some(job) = log.scrub(from, 700) {
        let Scrubbed { next, damage, .. } = job.run().unwrap();
        assert!(next > from, "no progress");
        found.extend(damage.map(|damage| damage.offset));
        from = next;
    }
    found
}

#[test]
fn damage_below_the_recovery_point_is_reported_and_never_cut() {
    let harms: [fn(&Rig); 6] = [
        |rig| rig.disk.remove_file(&path(0, "log")).unwrap(),
        |rig| rig.disk.remove_file(&path(40, "log")).unwrap(),
        |rig| rig.disk.open(&path(20, "log"), Open::Existing).unwrap().set_size(500).unwrap(),
        |rig| rig.disk.open(&path(40, "log"), Open::Existing).unwrap().set_size(0).unwrap(),
        |rig| rig.disk.remove_file(&checkpoint()).unwrap(),
        |rig| rig.disk.flip_bit(&checkpoint(), 20).unwrap(),
    ];
    for harm in harms {
        let mut rig = closed();
        harm(&rig);
        let before = (rig.names(), rig.disk.used_bytes());
        assert!(matches!(rig.reopen(), Err(OpenError::Damaged { .. })));
        assert_eq!((rig.names(), rig.disk.used_bytes()), before);
    }
}

#[test]
fn a_newer_checkpoint_is_refused_by_name() {
    let mut rig = closed();
    Format { tag: *b"TRLC", version: 4 }.write(&rig.disk, &checkpoint(), b"").unwrap();
    let Err(error @ OpenError::Newer { .. }) = rig.reopen() else { panic!("not refused") };
    assert!(error.to_string().contains("format version 4"), "{error}");
}

#[test]
fn a_salvaged_log_keeps_its_offsets_and_all_that_is_left() {
    let (intact, batch) = (closed(), Draft::of(2, 100).bytes().len() as u64);
    type Harm = fn(&Rig, u64);
    let harms: [(Harm, &[i64]); 5] = [
        (|rig, _| rig.disk.remove_file(&checkpoint()).unwrap(), &[]),
        (|rig, _| rig.disk.flip_bit(&checkpoint(), 20).unwrap(), &[]),
        (|rig, _| rig.disk.remove_file(&path(40, "log")).unwrap(), &[40, 42, 44, 46, 48]),
        (|rig, at| rig.disk.open(&path(20, "log"), Open::Existing).unwrap().set_size(at).unwrap(), &[36, 38]),
        (|rig, at| rig.disk.open(&path(0, "log"), Open::Existing).unwrap().set_size(at).unwrap(), &[16, 18]),
    ];
    for (harm, lost) in harms {
        let mut rig = closed();
        harm(&rig, 8 * batch + 5);
        rig.log = Log::salvage(rig.restart(), DIR.into(), small_segments()).unwrap();
        maintenance(&mut rig.log, NOW).unwrap();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert_eq!(rig.log.position(), intact.log.position());
        assert_eq!(Vec::from_iter(rig.log.producers()), Vec::from_iter(intact.log.producers()));
        assert_eq!(scrub(&rig.log), Vec::from_iter(lost.iter().copied().map(Offset)));
    }
}

#[test]
fn files_that_go_under_a_running_log_are_noticed() {
    let cut =
        |rig: &Rig, base| rig.disk.open(&path(base, "log"), Open::Existing).unwrap().set_size(9).unwrap();
    type Harm<'a> = &'a dyn Fn(&Rig);
    let harms: [(Harm, i64, bool); 6] = [
        (&|rig| rig.disk.remove_dir_all(Path::new(DIR)).unwrap(), 40, true),
        (&|rig| rig.disk.remove_file(&path(40, "log")).unwrap(), 40, true),
        (&|rig| rig.disk.rename(&path(40, "index"), &path(40, "log")).unwrap(), 40, true),
        (&|rig| rig.disk.remove_file(&path(0, "log")).unwrap(), 0, false),
        (&|rig| cut(rig, 20), 20, false),
        (&|rig| cut(rig, 40), 40, false),
    ];
    for (harm, offset, loses_appends) in harms {
        let mut rig = closed();
        rig.fill(1);
        rig.disk.open(&path(40, "index"), Open::OrCreate).unwrap();
        assert_eq!(rig.log.check_files(usize::MAX).run().unwrap(), None);
        harm(&rig);
        let missing = rig.log.check_files(usize::MAX).run().unwrap().unwrap();
        assert_eq!((missing.offset.0, missing.loses_appends), (offset, loses_appends), "{}", missing.why);
    }
}

#[test]
fn a_scrub_finds_any_flipped_bit_and_the_log_can_be_cut_there() {
    let batch = Draft::of(2, 100).bytes().len() as u64;
    assert_eq!(scrub(&closed().log), []);
    for (number, at) in [0, 4, 9].into_iter().flat_map(|number| (0..70).map(move |at| (number, at))) {
        let mut rig = closed();
        rig.disk.flip_bit(&path(20, "log"), number * batch + at).unwrap();
        let damaged = Offset(20 + 2 * number as i64);
        assert_eq!(scrub(&rig.log), [damaged], "byte {at}");
        rig.log.truncate(damaged).unwrap();
        rig.follow(&closed().log);
        assert_eq!((scrub(&rig.log), rig.log.end()), (vec![], Offset(50)));
    }
}

#[test]
fn a_damaged_index_yields_the_right_records_and_is_rebuilt() {
    let intact = closed();
    let index = path(20, "index");
    let all_answers = |log: &Log| {
        let answers = (20..40).map(|n| {
            let found = log.search_time(TimeQuery::AtOrAfter(after(n / 2)), NO_LIMIT).run().unwrap();
            (found, bytes_of(&resolve(log.read(Offset(n), Offset(n + 7), 1000, true)).unwrap().unwrap()))
        });
        answers.collect::<Vec<_>>()
    };
    let expected = all_answers(&intact.log);
    let len = size(&intact, &index);
    for at in 0..len + 2 {
        let mut rig = closed();
        match at.checked_sub(len) {
            None => rig.disk.flip_bit(&index, at),
            Some(0) => rig.disk.remove_file(&index),
            Some(_) => rig.disk.open(&index, Open::Existing).unwrap().set_size(30),
        }
        .unwrap();
        assert_eq!(all_answers(&rig.log), expected, "byte {at}");
        assert!(rig.log.needs_maintenance(NOW));
        maintenance(&mut rig.log, NOW).unwrap();
        assert_eq!(all_answers(&rig.log), expected, "byte {at}");
        assert!(!rig.log.needs_maintenance(NOW), "byte {at}");
    }
}

#[test]
fn a_truncation_works_a_damaged_producer_snapshot_out_again() {
    let (mut rig, mut intact) = (closed(), closed());
    rig.disk.flip_bit(&path(20, "producers"), 12).unwrap();
    rig.log.truncate(Offset(22)).unwrap();
    intact.log.truncate(Offset(22)).unwrap();
    assert_eq!((rig.log.end(), rig.log.producers().count()), (Offset(22), 2));
    assert_eq!(Vec::from_iter(rig.log.producers()), Vec::from_iter(intact.log.producers()));
}
