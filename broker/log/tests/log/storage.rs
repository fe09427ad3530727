//! What a log asks of the disk, and how it copes with one that is full or failing.

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use tailrace_host::os::OsDisk;
use tailrace_host::{Disk, Open};
use tailrace_log::{Log, LogConfig, Read, Store, SyncError, TimeQuery};
use tailrace_memory_disk::MemoryDisk;
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::support::*;

#[test]
fn an_empty_log_touches_no_disk_and_an_append_is_one_look_and_one_write() {
    let mut rig = Rig::new(LogConfig::default());
    assert!(
        !rig.log.needs_maintenance(NOW) && !rig.log.apply_retention(NOW) && rig.log.begin_sync().is_none()
    );
    rig.log.close().unwrap();
    assert_eq!(rig.disk.counts().operations, 0);

    rig.fill(1);
    let before = rig.disk.counts();
    rig.fill(100);
    assert!(matches!(rig.log.read(Offset(3), NO_LIMIT, 10_000, true), Read::Ready(_)));
    assert_eq!(rig.disk.counts().operations - before.operations, 200);
    assert_eq!(rig.disk.counts().syncs, 0);
    assert!(!rig.log.needs_maintenance(NOW));
}

#[test]
fn a_reader_a_few_megabytes_behind_is_served_at_once_unless_the_cache_is_cold() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(25_000);
    let expected = stored(&Draft::of(2, 100).checked(), 25_000, 0);
    let Read::Ready(slice) = rig.log.read(Offset(25_001), NO_LIMIT, 1 << 20, true) else {
        panic!("not ready")
    };
    assert_eq!(slice.range.len, (1 << 20) / expected.len() * expected.len());
    assert!(bytes_of(&slice).starts_with(&expected));

    rig.disk.drop_caches();
    let before = rig.disk.counts().bytes_read;
    let Read::Cold(cold) = rig.log.read(Offset(25_001), NO_LIMIT, 1 << 20, true) else { panic!("not cold") };
    assert_eq!(rig.disk.counts().bytes_read, before);
    let found = cold.run().unwrap().unwrap();
    assert!(rig.disk.counts().bytes_read - before < 40_000, "the index spares a scan");
    assert_eq!((found.next, bytes_of(&found)), (slice.next, bytes_of(&slice)));
}

#[test]
fn a_clean_start_reads_no_records_and_a_crash_only_those_past_the_recovery_point() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(4000);
    rig.log.close().unwrap();
    rig.disk.power_cut();
    let before = rig.disk.counts();
    rig.reopen().unwrap();
    assert_eq!((rig.log.high_watermark(), rig.log.synced_end()), (Offset(8000), Offset(8000)));
    assert!(!rig.log.needs_maintenance(NOW));
    rig.log.close().unwrap();
    assert_eq!(rig.disk.counts().syncs, before.syncs);
    assert!(rig.disk.counts().bytes_read - before.bytes_read < 5000);

    rig.fill(10);
    let before = rig.disk.counts();
    rig.reopen().unwrap();
    assert_eq!((rig.log.end(), rig.log.synced_end()), (Offset(8020), Offset(8000)));
    assert!(rig.disk.counts().bytes_read - before.bytes_read < 10_000);
}

#[test]
fn open_files_stay_within_the_cache() {
    let disk = MemoryDisk::new(Rng::with_seed(0));
    let store = Store::new(disk.incarnation(), 8);
    let mut logs: Vec<_> =
        (0..50).map(|n| Log::create(store.clone(), format!("/{n}").into(), small_segments())).collect();
    let batch = Draft::of(2, 100).checked();
    for _ in 0..25 {
        for log in &mut logs {
            log.append(&batch, LeaderEpoch(0), NOW).unwrap();
            assert!(disk.counts().open_files <= 8);
        }
    }
    assert!(logs.iter().all(|log| read_from(log, Offset(0)).len() == 25 * batch.size()));
    assert!(disk.counts().open_files <= 8);
}

#[test]
fn retention_goes_by_time_and_size_and_stops_at_the_watermark() {
    let segment = small_segments().segment_bytes;
    let start_after = |retention_ms, retention_bytes, watermark, now| {
        let mut rig = Rig::new(LogConfig { retention_ms, retention_bytes, ..small_segments() });
        rig.fill(35);
        rig.log.set_high_watermark(Offset(watermark));
        assert_eq!(rig.log.apply_retention(now), rig.log.start() > Offset(0));
        maintenance(&mut rig.log, now).unwrap();
        let logs = rig.names().iter().filter(|name| name.ends_with(".log")).count() as i64;
        assert_eq!(logs, (70 - rig.log.start().0 + 19) / 20);
        rig.log.start().0
    };
    assert_eq!(start_after(Some(1000), None, 70, after(1000)), 0);
    assert_eq!(start_after(Some(1000), None, 70, after(1001)), 70);
    assert_eq!(start_after(Some(1000), None, 59, after(1001)), 40);
    assert_eq!(start_after(None, Some(segment * 3 / 2), 70, NOW), 40);
    assert_eq!(start_after(None, Some(segment * 3 / 2 + 1), 70, NOW), 20);
    // Debezium asks for the largest value that there is.
    assert_eq!(start_after(Some(i64::MAX), Some(u64::MAX), 70, Timestamp(i64::MAX)), 0);
}

#[test]
fn segments_roll_by_the_append_clock_and_refuse_a_batch_that_cannot_fit() {
    let mut rig = Rig::new(LogConfig { segment_ms: 5000, retention_ms: Some(5000), ..small_segments() });
    let untimed = Draft { timestamps: vec![-1], ..Draft::of(0, 1) }.checked();
    for (ms, segments) in [(0, 1), (5000, 1), (5001, 2)] {
        rig.log.append(&untimed, LeaderEpoch(0), after(ms)).unwrap();
        assert_eq!(rig.log.segment_count(), segments);
    }
    rig.log.set_high_watermark(NO_LIMIT);
    assert!(!rig.log.apply_retention(after(10_000)) && rig.log.apply_retention(after(12_000)));
    assert_eq!(rig.append(&Draft::of(1, 5000)).unwrap_err().kafka_code(), 18);
}

#[test]
fn on_a_full_disk_reads_restarts_and_retention_work_and_writes_resume() {
    for checkpoint_after in [0, 15, 35] {
        let mut rig = Rig::new(LogConfig { retention_bytes: Some(1), ..small_segments() });
        rig.fill(checkpoint_after);
        rig.log.close().unwrap();
        rig.fill(35 - checkpoint_after);
        let all = read_from(&rig.log, Offset(0));
        rig.disk.set_capacity(rig.disk.used_bytes() + 100);
        assert_eq!(rig.append(&Draft::of(2, 100).by(1, 0, 0)).unwrap_err().kafka_code(), 56);
        rig.disk.set_capacity(0);
        assert!(matches!(rig.log.close(), Err(SyncError::Deferred(_))));
        rig.reopen().unwrap();
        assert_eq!(read_from(&rig.log, Offset(0)), all);

        rig.log.set_high_watermark(NO_LIMIT);
        assert!(rig.log.apply_retention(NOW));
        assert!(matches!(maintenance(&mut rig.log, NOW), Err(SyncError::Deferred(_))));
        assert!(rig.disk.used_bytes() < small_segments().segment_bytes, "{:?}", rig.names());
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert_eq!((rig.log.start(), rig.log.end()), (Offset(60), Offset(70)));

        rig.disk.heal();
        assert!(!rig.append(&Draft::of(2, 100).by(1, 0, 0)).unwrap().duplicate);
        maintenance(&mut rig.log, NOW).unwrap();
        assert!(!rig.names().iter().any(|name| name.ends_with(".start")));
    }
}

#[test]
fn a_failed_fsync_is_never_retried_and_voids_the_sync_that_overlaps_it() {
    let mut rig = Rig::new(small_segments());
    rig.fill(1);
    let (first, second) = (rig.log.begin_sync().unwrap(), rig.log.begin_sync().unwrap());
    rig.disk.fail_next_sync();
    let (failed, syncs) = (first.run(), rig.disk.counts().syncs);
    assert!(matches!(rig.log.finish_sync(second.run()), Err(SyncError::Failed(_))));
    assert!(matches!(rig.log.finish_sync(failed), Err(SyncError::Failed(_))));
    assert!(matches!(rig.log.close(), Err(SyncError::Failed(_))));
    assert_eq!(rig.append(&Draft::of(1, 1)).unwrap_err().kafka_code(), 56);
    assert_eq!((rig.log.synced_end(), rig.disk.counts().syncs), (Offset(0), syncs));
}

#[test]
fn a_restart_after_a_failed_fsync_believes_only_the_device() {
    // The failed sync is of a segment that the checkpoint knows, and then of a later one.
    // The seed decides whether the lost bytes read as zeros or not at all.
    for (seed, synced) in (0..24).zip([3, 10, 13].into_iter().cycle()) {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.fill(2);
        rig.log.close().unwrap();
        rig.fill(synced - 2);
        sync(&mut rig.log).unwrap();
        rig.fill(4);
        rig.disk.fail_next_sync();
        sync(&mut rig.log).unwrap_err();

        rig.reopen().unwrap();
        assert_eq!(rig.log.end(), Offset(2 * synced as i64));
        rig.fill(3);
        rig.log.close().unwrap();
        let acknowledged = read_from(&rig.log, Offset(0));
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert_eq!(read_from(&rig.log, Offset(0)), acknowledged);
    }
}

#[test]
fn a_start_does_without_append_times_that_cannot_be_read() {
    let mut unreadable = 0;
    for seed in 0..8 {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.fill(2);
        sync(&mut rig.log).unwrap();
        let append_times = rig.disk.open(&Path::new(DIR).join("marks"), Open::OrCreate).unwrap();
        append_times.write_all_at(&mut [IoSlice::new(&[1; 2000])], 0).unwrap();
        rig.disk.fail_next_sync();
        append_times.sync().unwrap_err();
        rig.disk.drop_caches();
        unreadable += usize::from(append_times.read_exact_at(&mut [0; 2000], 0).is_err());
        rig.reopen().unwrap();
        assert_eq!(rig.log.end(), Offset(4));
    }
    assert!(unreadable > 0);
}

#[test]
fn a_start_whose_own_sync_fails_keeps_only_what_the_device_holds() {
    let mut rig = Rig::new(small_segments());
    rig.fill(2);
    sync(&mut rig.log).unwrap();
    rig.fill(2);
    rig.disk.crash();
    rig.disk.fail_next_sync();
    let log = Log::open(Store::new(rig.disk.incarnation(), 16), DIR.into(), small_segments()).unwrap();
    assert_eq!(log.end(), Offset(4));
}

#[test]
fn a_sync_covers_the_names_of_new_segments_and_of_the_folder() {
    for seed in 0..30 {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.fill(25);
        sync(&mut rig.log).unwrap();
        rig.fill(1);
        let syncs = rig.disk.counts().syncs;
        sync(&mut rig.log).unwrap();
        assert_eq!(rig.disk.counts().syncs, syncs + 1);
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert_eq!(rig.log.end(), Offset(52));
    }
}

#[test]
fn a_truncation_that_a_crash_interrupts_never_lets_old_records_follow_new_ones() {
    let (old, new) = (Draft::of(2, 100), Draft { value: vec![b'n'; 100], ..Draft::of(2, 0) });
    for (operations, seed) in (0..40).flat_map(|operations| (0..12).map(move |seed| (operations, seed))) {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.fill(14);
        if seed % 2 == 0 { sync(&mut rig.log) } else { rig.log.close() }.unwrap();
        rig.disk.fail_after(operations);
        let _ = rig.log.truncate(Offset(16));
        rig.reopen().unwrap();
        let end = rig.log.end();
        rig.append(&new).unwrap();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        assert!((end..=end + 2).contains(&rig.log.end()), "{operations} operations, seed {seed}");
        assert!(!read_from(&rig.log, end).ends_with(&old.records()), "{operations} operations, seed {seed}");
    }
}

#[test]
fn a_checkpoint_that_failed_may_have_landed_so_a_truncation_replaces_it() {
    for operations in 0..30 {
        let mut rig = Rig::new(small_segments());
        rig.fill(14);
        rig.disk.fail_once_after(operations);
        let _ = maintenance(&mut rig.log, NOW);
        rig.disk.heal();
        if !rig.log.has_failed() {
            rig.log.truncate(Offset(6)).unwrap();
            rig.disk.power_cut();
            rig.reopen().unwrap();
            assert_eq!(rig.log.end(), Offset(6));
        }
    }
}

#[test]
fn a_power_cut_during_a_restart_leaves_the_old_log_the_new_or_an_empty_one() {
    let mut leader = Rig::new(small_segments());
    leader.fill(10);
    leader.log.advance_start(Offset(20));
    let (offset, state) = leader.log.start_state().run().unwrap();
    let mut seen = BTreeSet::new();
    for (operations, seed) in (0..32).flat_map(|operations| (0..12).map(move |seed| (operations, seed))) {
        let mut rig = Rig::seeded(seed, small_segments());
        rig.fill(25);
        rig.log.close().unwrap();
        rig.disk.fail_after(operations);
        let restarted = rig.log.restart_at(offset, &state).is_ok();
        rig.disk.power_cut();
        rig.reopen().unwrap();
        seen.insert((restarted, rig.log.start().0, rig.log.end().0));
    }
    assert_eq!(seen, [(false, 0, 50), (false, 0, 0), (false, 20, 20), (true, 20, 20)].into());
}

#[test]
fn a_life_on_the_real_disk() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("partition");
    let config = LogConfig { segment_bytes: 1 << 20, retention_bytes: Some(2 << 20), ..LogConfig::default() };
    let open = |dir: &Path| Log::open(Store::new(Arc::new(OsDisk), 4), dir.into(), config.clone()).unwrap();
    let draft =
        |n: i64| Draft { timestamps: vec![NOW.0 + n], ..Draft::of(0, 1000) }.by(1, 0, n as i32).checked();
    let mut log = open(&dir);
    for n in 0..4000 {
        log.append(&draft(n), LeaderEpoch(n as i32 / 1000), NOW).unwrap();
        if n == 3000 {
            log.set_high_watermark(NO_LIMIT);
            assert!(log.apply_retention(NOW));
            maintenance(&mut log, NOW).unwrap();
        }
    }
    let start = log.start();
    drop(log);

    let mut names: Vec<_> = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    names.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    let last = std::fs::File::options().write(true).open(names.iter().max().unwrap()).unwrap();
    last.set_len(last.metadata().unwrap().len() - 1).unwrap();
    let mut log = open(&dir);
    assert_eq!((log.start(), log.end()), (start, Offset(3999)));
    log.truncate(Offset(2500)).unwrap();
    log.close().unwrap();

    let mut log = open(&dir);
    assert!(log.append(&draft(2499), LeaderEpoch(9), NOW).unwrap().duplicate);
    for n in start.0..2500 {
        let slice = resolve(log.read(Offset(n), NO_LIMIT, 1, true)).unwrap().unwrap();
        assert_eq!(bytes_of(&slice), stored(&draft(n), n, n as i32 / 1000));
        let found = log.search_time(TimeQuery::AtOrAfter(after(n)), NO_LIMIT).run().unwrap().unwrap();
        assert_eq!(found.offset, Offset(n));
    }
}
