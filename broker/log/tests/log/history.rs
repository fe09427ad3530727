//! What a log remembers beside its records: producers, leader epochs and append times.

use tailrace_log::{AMPLE_PRODUCERS, AppendError, LEAST_PRODUCER_IDLE_MS, Log, LogConfig};
use tailrace_types::{LeaderEpoch, LogPosition, Offset};

use crate::support::*;

fn sent(id: i64, epoch: i16, sequence: i32) -> Draft {
    Draft::of(2, 100).by(id, epoch, sequence)
}

/// The base offset and whether it was a duplicate, or Kafka's error code.
fn send(rig: &mut Rig, id: i64, epoch: i16, sequence: i32) -> Result<(i64, bool), i16> {
    let appended = rig.append(&sent(id, epoch, sequence)).map_err(|error| error.kafka_code())?;
    Ok((appended.base.0, appended.duplicate))
}

#[test]
fn five_batches_are_remembered_across_a_failover() {
    let (mut leader, mut follower) = (Rig::new(small_segments()), Rig::new(small_segments()));
    for batch in 0..6 {
        assert_eq!(send(&mut leader, 1, 0, 2 * batch), Ok((2 * i64::from(batch), false)));
    }
    follower.follow(&leader.log);
    for batch in 1..6 {
        assert_eq!(send(&mut follower, 1, 0, 2 * batch), Ok((2 * i64::from(batch), true)));
    }
    assert_eq!(send(&mut follower, 1, 0, 0), Err(45));
    assert_eq!(send(&mut follower, 1, 0, 14), Err(45));
    assert_eq!(send(&mut follower, 1, 0, 12), Ok((12, false)));
}

#[test]
fn an_unknown_producer_starts_anywhere_a_new_epoch_at_zero_and_sequences_wrap() {
    let mut rig = Rig::new(small_segments());
    assert_eq!(send(&mut rig, 1, 3, i32::MAX), Ok((0, false)));
    assert_eq!(send(&mut rig, 1, 3, 1), Ok((2, false)));
    assert_eq!(send(&mut rig, 1, 4, 3), Err(45));
    assert_eq!(send(&mut rig, 1, 4, 0), Ok((4, false)));
    assert_eq!(send(&mut rig, 1, 3, 1), Err(47));
    assert_eq!(send(&mut rig, 1, 4, 1), Err(45));
}

#[test]
fn kip_360_a_producer_outlives_its_records_and_reaches_a_refilling_replica() {
    let mut leader = Rig::new(LogConfig { retention_ms: Some(1000), ..small_segments() });
    leader.log.append(&sent(1, 0, 0).checked(), LeaderEpoch(4), NOW).unwrap();
    leader.fill(15);
    assert!(leader.log.apply_retention(after(1001)));
    maintenance(&mut leader.log, after(1001)).unwrap();
    leader.reopen().unwrap();
    assert_eq!((leader.log.start(), leader.log.size_bytes()), (Offset(32), 0));

    let (offset, state) = leader.log.start_state().run().unwrap();
    let mut follower = Rig::new(small_segments());
    follower.log.restart_at(offset, &state).unwrap();
    follower.disk.power_cut();
    follower.reopen().unwrap();
    for rig in [&mut leader, &mut follower] {
        assert_eq!(rig.log.position(), LogPosition { last_epoch: Some(LeaderEpoch(4)), end: Offset(32) });
        assert_eq!(send(rig, 1, 0, 0), Ok((0, true)));
        assert_eq!(send(rig, 1, 0, 4), Err(45));
        assert_eq!(send(rig, 1, 0, 2), Ok((32, false)));
    }
}

#[test]
fn a_bad_start_state_is_refused_before_anything_is_dropped() {
    let mut rig = Rig::new(small_segments());
    send(&mut rig, 1, 0, 0).unwrap();
    rig.fill(3);
    rig.log.advance_start(Offset(5));
    let (offset, state) = rig.log.start_state().run().unwrap();
    assert_eq!(offset, Offset(4));
    assert!(rig.log.restart_at(Offset(5), &state).is_err());
    let content = &state[..state.len() - 4];
    let sealed = |content: &[u8]| [content, &crc_fast::crc32_iscsi(content).to_be_bytes()].concat();
    for len in 0..content.len() {
        assert!(rig.log.restart_at(offset, &state[..len]).is_err());
        assert!(rig.log.restart_at(offset, &sealed(&content[..len])).is_err());
    }
    let newer = rig.log.restart_at(offset, &sealed(&[&[0, 4], &content[2..]].concat())).unwrap_err();
    assert!(newer.to_string().contains("format version 4"), "{newer}");
    assert_eq!(rig.log.end(), Offset(8));

    for at in 0..content.len() {
        for byte in [0x7f, 0xff] {
            let mut changed = content.to_vec();
            changed[at] = byte;
            let mut other = Rig::new(small_segments());
            if other.log.restart_at(offset, &sealed(&changed)).is_ok() {
                let _ = send(&mut other, 1, 0, 0);
                other.log.close().unwrap();
                other.reopen().unwrap();
                assert_eq!(other.log.start(), offset);
            }
        }
    }
}

#[test]
fn kip_936_one_shot_producers_push_out_the_longest_idle() {
    let mut rig = Rig::new(LogConfig::default());
    for id in 0..AMPLE_PRODUCERS as i64 + 100 {
        send(&mut rig, id, 0, 0).unwrap();
        if id == 200 {
            send(&mut rig, 0, 0, 2).unwrap();
        }
    }
    assert_eq!(rig.log.producer_count(), AMPLE_PRODUCERS + 100);
    rig.log.append(&Draft::of(1, 0).checked(), LeaderEpoch(0), after(LEAST_PRODUCER_IDLE_MS)).unwrap();
    assert_eq!((rig.log.producer_count(), rig.log.evict_producers(NOW, DAY_MS)), (AMPLE_PRODUCERS, 100));
    assert_eq!(send(&mut rig, 0, 0, 0), Ok((0, true)));
    assert_eq!(send(&mut rig, 101, 0, 0), Ok((202, true)));
    assert!(matches!(send(&mut rig, 100, 0, 0), Ok((_, false))));
}

#[test]
fn producers_expire_by_the_append_clock_and_not_by_their_timestamps() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(&Draft { timestamps: vec![-1], ..sent(1, 0, 0) }).unwrap();
    rig.reopen().unwrap();
    maintenance(&mut rig.log, after(DAY_MS - 1)).unwrap();
    assert_eq!(rig.log.producers().count(), 1);
    assert!(!rig.log.needs_maintenance(after(DAY_MS - 1)) && rig.log.needs_maintenance(after(DAY_MS)));
    maintenance(&mut rig.log, after(DAY_MS)).unwrap();
    assert_eq!(rig.log.producers().count(), 0);
}

#[test]
fn kip_279_the_answer_is_the_greatest_epoch_not_above_the_one_asked() {
    let mut rig = Rig::new(small_segments());
    let ask = |log: &Log, epoch| {
        let (epoch, end) = log.end_of_epoch(LeaderEpoch(epoch));
        (LeaderEpoch::to_wire(epoch), end.0)
    };
    assert_eq!(ask(&rig.log, 3), (-1, 0));
    for epoch in [2, 2, 5, 9] {
        rig.log.append(&Draft::of(2, 1).checked(), LeaderEpoch(epoch), NOW).unwrap();
    }
    assert_eq!(
        [1, 2, 4, 5, 9, 10].map(|epoch| ask(&rig.log, epoch)),
        [(-1, 0), (2, 4), (2, 4), (5, 6), (9, 8), (9, 8)]
    );
    rig.log.truncate(Offset(5)).unwrap();
    assert_eq!(ask(&rig.log, 9), (2, 4));
}

#[test]
fn a_follower_writes_nothing_of_a_chunk_that_has_a_bad_batch() {
    let mut rig = Rig::new(small_segments());
    let batch = Draft::of(2, 10).checked();
    let mut corrupt = stored(&batch, 2, 3);
    corrupt[70] ^= 1;
    let mut attempt = |second: &[u8]| {
        let chunk = [&stored(&batch, 0, 3), second].concat();
        rig.log.append_replicated(&chunk, &[], LeaderEpoch(4), NOW).unwrap_err()
    };
    assert!(matches!(attempt(&stored(&batch, 3, 3)), AppendError::NotContiguous { .. }));
    assert!(matches!(attempt(&stored(&batch, 2, 2)), AppendError::EpochFell { .. }));
    assert!(matches!(attempt(&stored(&batch, 2, 5)), AppendError::EpochAhead { .. }));
    assert!(matches!(attempt(&corrupt), AppendError::BadBatch(_)));
    assert!(matches!(attempt(&stored(&batch, 2, 3)[..65]), AppendError::BadBatch(_)));
    assert_eq!((rig.log.position(), rig.disk.counts().operations), (LogPosition::default(), 0));
}

#[test]
fn append_times_ignore_a_backfills_timestamps_survive_a_crash_and_replicate() {
    let (mut leader, mut follower) = (Rig::new(LogConfig::default()), Rig::new(LogConfig::default()));
    let old = Draft { timestamps: vec![5], ..Draft::of(0, 1) }.checked();
    for tick in 0..2000 {
        leader.log.append(&old, LeaderEpoch(0), after(tick * 400)).unwrap();
        maintenance(&mut leader.log, after(tick * 400)).unwrap();
    }
    assert!((Offset(1)..Offset(1999)).contains(&leader.log.synced_end()), "some marks are checkpointed");
    leader.reopen().unwrap();
    follower.follow(&leader.log);
    follower.reopen().unwrap();
    for tick in 0..2000 {
        let time = leader.log.append_time(Offset(tick)).unwrap();
        assert!((0..1000 + (2000 - tick) * 400 / 16).contains(&(after(tick * 400).0 - time.0)), "{tick}");
        assert_eq!(follower.log.append_time(Offset(tick)), Some(time));
    }
    assert_eq!(leader.log.append_time(Offset(2000)), None);
}

#[test]
fn append_times_are_thinned_with_age() {
    let mut rig = Rig::new(LogConfig::default());
    let (batch, seconds) = (Draft::of(1, 0).checked(), 50_000);
    for second in 0..seconds {
        rig.log.append(&batch, LeaderEpoch(0), after(second * 1000)).unwrap();
    }
    assert!(rig.log.append_times(Offset(0), NO_LIMIT).len() <= 512);
    for second in 0..seconds {
        let error = second - (rig.log.append_time(Offset(second)).unwrap().0 - NOW.0) / 1000;
        assert!((0..=(seconds - second) / 16).contains(&error), "{error} s at second {second}");
    }
}
