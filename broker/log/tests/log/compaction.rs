//! Compaction, checked against what a consumer would make of the whole history.

use std::collections::BTreeMap;

use fastrand::Rng;
use tailrace_log::batch::{self, Item, Reader, Skip};
use tailrace_log::{CompactionConfig, CompactionLimits, Log, LogConfig, Progress};
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::own_producers::{deliver, own};
use crate::support::*;

pub const LIMITS: CompactionLimits =
    CompactionLimits { key_bytes: 1 << 20, room_bytes: u64::MAX, followed_until: NO_LIMIT, until: NO_LIMIT };
pub const EAGER: CompactionConfig =
    CompactionConfig { min_lag_ms: 0, max_lag_ms: i64::MAX, delete_retention_ms: 1000, min_dirty_ratio: 0.0 };

pub fn config(compaction: CompactionConfig) -> LogConfig {
    LogConfig {
        segment_bytes: 700,
        index_interval_bytes: 100,
        compaction: Some(compaction),
        ..LogConfig::default()
    }
}

pub fn keyed(keys: &[(u8, bool)]) -> Draft {
    Draft { keys: keys.to_vec(), ..Draft::of(keys.len(), 40) }
}

pub fn compact(log: &mut Log, now: Timestamp, limits: CompactionLimits) -> std::io::Result<bool> {
    maintenance(log, now)?;
    let Some(mut job) = log.begin_compaction(now, limits) else { return Ok(false) };
    while job.step().and_then(|()| log.advance_compaction(&mut job, now))? != Progress::Done {
        maintenance(log, now)?;
    }
    maintenance(log, now).map(|()| true).map_err(Into::into)
}

/// Offset, key and whether it is a tombstone.
type Record = (i64, Option<u8>, bool);

/// The records that a `read_committed` consumer is given.
fn committed(log: &Log) -> Vec<Record> {
    let (mut from, mut records) = (log.start(), Vec::new());
    while let Some(slice) = resolve(log.read(from, log.last_stable(), 300, true)).unwrap() {
        let aborts = log.search_aborts(from).run(from, slice.next).unwrap();
        let visit = |item: Item| match item {
            Item::Marker(..) => {}
            Item::Record(record, producer) => {
                let within = |span: &tailrace_log::CompletedTxn| {
                    Some(span.producer) == producer && (span.first..span.marker).contains(&record.offset)
                };
                if record.offset >= from && !aborts.iter().any(within) {
                    records.push((record.offset.0, record.key.map(|key| key[0]), record.value.is_none()));
                }
            }
        };
        batch::for_each_item(&bytes_of(&slice), visit).unwrap();
        from = slice.next;
    }
    records
}

/// Each live key's latest offset.
fn table(records: &[Record]) -> BTreeMap<u8, i64> {
    let latest: BTreeMap<_, _> =
        records.iter().filter_map(|&(offset, key, gone)| Some((key?, (offset, gone)))).collect();
    latest.into_iter().filter(|(_, (_, gone))| !gone).map(|(key, (offset, _))| (key, offset)).collect()
}

impl Rig {
    /// Appends, commits, and closes the segment with a batch of key 255.
    pub fn write_closed(&mut self, drafts: &[Draft]) {
        drafts.iter().for_each(|draft| _ = self.append(draft).unwrap());
        self.append(&Draft { keys: vec![(255, false)], ..Draft::of(1, 600) }).unwrap();
        self.log.set_high_watermark(NO_LIMIT);
    }

    pub fn offsets(&self) -> Vec<i64> {
        committed(&self.log).iter().filter(|record| record.1 != Some(255)).map(|record| record.0).collect()
    }
}

#[test]
fn only_each_keys_latest_record_stays_in_every_codec() {
    for codec in 0..5 {
        let mut rig = Rig::new(config(EAGER));
        let first = Draft { codec, ..keyed(&[(1, false), (2, false), (1, false), (3, false)]) };
        rig.write_closed(&[first, Draft::of(1, 1), keyed(&[(3, false)])]);
        assert!(compact(&mut rig.log, NOW, LIMITS).unwrap());
        assert_eq!(rig.offsets(), [1, 2, 4, 5], "a record without a key stays too");
        assert_eq!(read_from(&rig.log, Offset(0))[22], codec as u8);
        assert!(!compact(&mut rig.log, NOW, LIMITS).unwrap());
        assert_eq!(rig.names().iter().filter(|name| name.ends_with(".log")).count(), 2, "{:?}", rig.names());
    }
}

#[test]
fn a_brokers_own_producer_knows_a_repeat_after_its_records_are_compacted_away() {
    let mut leader = Rig::new(config(EAGER));
    leader.write_closed(&[
        own(1, 0, 3, keyed(&[(1, false)])),
        own(1, 0, 9, keyed(&[(1, false)])),
        keyed(&[(1, false)]),
    ]);
    assert!(compact(&mut leader.log, after(100 * DAY_MS), LIMITS).unwrap());
    assert_eq!(leader.offsets(), [2]);
    leader.reopen().unwrap();
    let mut follower = Rig::new(config(EAGER));
    follower.follow(&leader.log);
    for rig in [&mut leader, &mut follower] {
        assert_eq!([deliver(rig, 1, 0, 9), deliver(rig, 1, 0, 3)], [Ok((1, true)), Err(47)]);
    }
}

#[test]
fn a_tombstone_is_timed_from_its_first_compaction_and_waits_for_followers() {
    let mut rig = Rig::new(config(EAGER));
    rig.write_closed(&[keyed(&[(1, false), (1, true)])]);
    compact(&mut rig.log, after(50_000), LIMITS).unwrap();
    rig.reopen().unwrap();
    assert!(!compact(&mut rig.log, after(50_999), LIMITS).unwrap());
    assert!(
        !compact(&mut rig.log, after(51_000), CompactionLimits { followed_until: Offset(1), ..LIMITS })
            .unwrap()
    );
    assert_eq!((rig.offsets(), rig.log.tombstone_horizon()), (vec![1], Offset(0)));
    assert!(compact(&mut rig.log, after(51_000), LIMITS).unwrap());
    assert_eq!((rig.offsets(), rig.log.tombstone_horizon()), (vec![], Offset(2)));
    let empty = resolve(rig.log.read(Offset(1), NO_LIMIT, 1, true)).unwrap().unwrap();
    assert_eq!((empty.next, empty.range.len), (Offset(2), 61), "a reader must get past the gap");
}

#[test]
fn the_lags_hold_compaction_back_and_bring_it_on() {
    let mut rig = Rig::new(config(CompactionConfig {
        min_lag_ms: 100,
        max_lag_ms: 500,
        min_dirty_ratio: 1.0,
        ..EAGER
    }));
    rig.write_closed(&[keyed(&[(1, false), (1, false)])]);
    assert!(!compact(&mut rig.log, after(99), LIMITS).unwrap());
    assert!(compact(&mut rig.log, after(100), LIMITS).unwrap());
    rig.append(&keyed(&[(1, false)])).unwrap();
    rig.log.set_high_watermark(NO_LIMIT);
    assert!(!compact(&mut rig.log, after(500), LIMITS).unwrap());
    (0..2).for_each(|_| _ = compact(&mut rig.log, after(501), LIMITS).unwrap());
    assert_eq!(rig.offsets(), [3]);
}

#[test]
fn a_key_like_a_markers_does_not_take_its_place_and_open_transactions_are_left_alone() {
    let mut rig = Rig::new(config(EAGER));
    rig.append(&keyed(&[(1, false)])).unwrap();
    rig.append(&keyed(&[(1, false)]).in_transaction(7, 0, 0)).unwrap();
    rig.write_closed(&[]);
    assert!(!compact(&mut rig.log, NOW, LIMITS).unwrap());
    rig.log.append(&marker(7, 0, false, NOW), LeaderEpoch(0), NOW).unwrap();
    rig.log.append(&batch::build([(Some(&[0; 4][..]), Some(&[][..]))], NOW), LeaderEpoch(0), NOW).unwrap();
    rig.write_closed(&[]);
    compact(&mut rig.log, NOW, LIMITS).unwrap();
    let mut markers = 0;
    batch::for_each_item(&read_from(&rig.log, Offset(0)), |item| {
        markers += usize::from(matches!(item, Item::Marker(..)))
    })
    .unwrap();
    assert_eq!((rig.offsets(), markers), (vec![0, 4], 1));
}

#[test]
fn a_copy_repairs_a_compacted_batch_only_if_it_is_the_same_one() {
    let [mut ours, mut same, mut uncompacted] = [(); 3].map(|()| Rig::new(config(EAGER)));
    for rig in [&mut ours, &mut same, &mut uncompacted] {
        rig.append(&keyed(&[(1, false)]).in_transaction(7, 0, 0)).unwrap();
        rig.log.append(&marker(7, 0, true, NOW), LeaderEpoch(0), NOW).unwrap();
        rig.write_closed(&[]);
    }
    for rig in [&mut ours, &mut same] {
        compact(&mut rig.log, NOW, LIMITS).unwrap();
    }
    ours.disk.flip_bit(&path(0, "1.log"), 80).unwrap();
    let repair = |from: &Rig| ours.log.repair(Offset(0)).unwrap().run(&read_from(&from.log, Offset(0)));
    assert!(repair(&uncompacted).unwrap_err().to_string().contains("cannot be shown to be the same batch"));
    assert_eq!(repair(&same).unwrap(), Some(Offset(0)..Offset(1)));
}

/// A leader that is written to, compacted and crashed at random, and a follower that lags.
struct World {
    rng: Rng,
    leader: Rig,
    follower: Rig,
    /// Takes the same writes, and is never compacted.
    whole: Rig,
    /// Each producer's next sequence, and whether it has a transaction open.
    producers: [(i32, bool); 3],
    epoch: i32,
    now_ms: i64,
}

impl World {
    fn write(&mut self) {
        let id = self.rng.usize(..3);
        let (sequence, is_open) = &mut self.producers[id];
        let keys: Vec<_> =
            (0..self.rng.u8(1..4)).map(|_| (self.rng.u8(..12), self.rng.u8(..4) == 0)).collect();
        let draft = Draft { codec: self.rng.i16(0..5), ..keyed(&keys) };
        let batch = if *is_open && self.rng.bool() {
            *is_open = false;
            marker(id as i64, 0, self.rng.bool(), after(self.now_ms))
        } else {
            *is_open = id > 0;
            *sequence += keys.len() as i32;
            Draft { transactional: *is_open, ..draft.by(id as i64, 0, *sequence - keys.len() as i32) }
                .checked()
        };
        for rig in [&mut self.leader, &mut self.whole] {
            rig.log.append(&batch, LeaderEpoch(self.epoch), after(self.now_ms)).unwrap();
            rig.log.set_high_watermark(NO_LIMIT);
        }
    }

    fn compact_through_a_fault(&mut self) {
        let rig = &mut self.leader;
        sync(&mut rig.log).unwrap();
        let fails = self.rng.bool();
        if fails {
            rig.disk.fail_after(self.rng.u64(..120));
        }
        let limits = CompactionLimits { key_bytes: [250, 1 << 20][self.rng.usize(..2)], ..LIMITS };
        assert!(compact(&mut rig.log, after(self.now_ms), limits).is_ok() || fails);
        rig.disk.heal();
        if rig.log.has_failed() || self.rng.bool() {
            rig.disk.power_cut();
            rig.reopen().unwrap();
            rig.log.set_high_watermark(NO_LIMIT);
        }
    }

    /// As the replication stream does, but for only a few batches.
    fn follow(&mut self, turns: usize) {
        let (leader, follower) = (&self.leader.log, &mut self.follower.log);
        if follower.tombstone_horizon() != leader.tombstone_horizon()
            && follower.end() < follower.tombstone_horizon().max(leader.tombstone_horizon())
        {
            let (offset, state) = leader.start_state().run().unwrap();
            follower.restart_at(offset, &state).unwrap();
        }
        for _ in 0..turns {
            let Some(slice) = resolve(leader.read(follower.end(), NO_LIMIT, 200, true)).unwrap() else {
                break;
            };
            follower
                .append_replicated(&bytes_of(&slice), &[], LeaderEpoch(self.epoch), after(self.now_ms))
                .unwrap();
        }
        follower.set_high_watermark(NO_LIMIT);
    }

    fn check(&self, log: &Log) {
        let (whole, kept) = (committed(&self.whole.log), committed(log));
        assert_eq!(
            (log.position(), log.last_stable()),
            (self.whole.log.position(), self.whole.log.last_stable())
        );
        assert_eq!(table(&kept), table(&whole));
        assert!(kept.iter().all(|record| whole.contains(record)), "{kept:?} is not among {whole:?}");
        for id in (0..3).map(ProducerId) {
            let sequence = |log: &Log| log.producer(id).and_then(|producer| producer.last_sequence);
            assert_eq!(sequence(log), sequence(&self.whole.log));
        }
        let mut from = Offset(0);
        while let Some(scrubbed) = log.scrub(from, 1000).map(|job| job.run().unwrap()) {
            assert_eq!(scrubbed.damage, None);
            from = scrubbed.next;
        }
    }
}

#[test]
fn no_crash_and_no_lag_changes_what_a_consumer_ends_up_with() {
    let (mut whole_bytes, mut kept_bytes, mut with_horizon) = (0, 0, 0);
    for seed in 0..std::env::var("TAILRACE_LOG_SEEDS").map_or(40, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let [leader, follower, whole] = [(); 3].map(|()| Rig::seeded(seed, config(EAGER)));
        let mut world = World {
            rng: Rng::with_seed(seed),
            leader,
            follower,
            whole,
            producers: Default::default(),
            epoch: 0,
            now_ms: 0,
        };
        for _ in 0..200 {
            world.now_ms += world.rng.i64(1..100);
            world.epoch += i32::from(world.rng.u8(..30) == 0);
            match world.rng.u8(..20) {
                0..15 => world.write(),
                15 | 16 => world.follow(4),
                17 => _ = compact(&mut world.follower.log, after(world.now_ms), LIMITS).unwrap(),
                _ => {
                    world.compact_through_a_fault();
                    world.check(&world.leader.log);
                }
            }
        }
        world.follow(usize::MAX);
        world.check(&world.follower.log);
        world.leader.log.close().unwrap();
        // A cleaned segment that a failing disk left behind goes at the next start.
        world.leader.reopen().unwrap();
        let segments = world.leader.names().iter().filter(|name| name.ends_with(".log")).count();
        assert!(segments <= world.leader.log.segment_count(), "{:?}", world.leader.names());
        whole_bytes += world.whole.log.size_bytes();
        kept_bytes += world.leader.log.size_bytes();
        with_horizon += usize::from(world.leader.log.tombstone_horizon() > Offset(0));
    }
    assert!(
        kept_bytes < whole_bytes / 2 && with_horizon > 0,
        "{kept_bytes} of {whole_bytes} bytes were kept"
    );
}

#[test]
fn a_checked_read_tells_of_gaps_even_in_what_was_just_copied() {
    let mut rig = Rig::new(config(EAGER));
    let replaced = [7, 8, 9].map(|producer| keyed(&[(2, false)]).by(producer, 0, 0));
    rig.write_closed(&[&[keyed(&[(1, false), (2, false)])][..], &replaced].concat());
    assert!(compact(&mut rig.log, NOW, LIMITS).unwrap());
    let mut copy = Rig::new(LogConfig::default());
    copy.follow_at(&rig.log, 0);
    for log in [&rig.log, &copy.log] {
        let read = |from, until| {
            let slice =
                resolve(log.read_checked(Offset(from), Offset(until), 1000, true, NOW)).unwrap().unwrap();
            (slice.records, slice.gap_end.map(|end| end.0), slice.has_empty_in_a_row, slice.may_be_spent)
        };
        assert_eq!(read(0, 5), (2, None, true, false));
        assert_eq!(read(0, 3), (1, None, false, false));
        assert!(read(1, 3).3 && !read(1, 5).3);
        assert_eq!(read(2, 5), (1, Some(4), true, false));
        assert_eq!(read(3, 5), (1, Some(4), false, false));
    }
}

#[test]
fn a_gap_that_is_wider_than_a_batch_can_be_is_skipped_in_parts() {
    let (far, mut sent) = (stored(&Draft::of(1, 1).checked(), 1 << 40, 0), Vec::new());
    let reader = Reader { from: Offset(5), aborted: Default::default(), skip: Skip::EarlierMarker };
    batch::select(&far.into(), &mut sent, reader, |_| false).unwrap();
    assert_eq!(batch::for_each_item(&sent, |_| ()), Ok(Some(Offset(5 + i64::from(i32::MAX)))));
}
