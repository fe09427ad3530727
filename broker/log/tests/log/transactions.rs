//! Open transactions, markers, the last stable offset and the index of aborts.

use tailrace_host::Disk;
use tailrace_log::{AppendError, Appended, Log, LogConfig, MAX_OPEN_TRANSACTIONS, MAX_PRODUCERS};
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::support::*;

impl Rig {
    fn write(&mut self, id: i64, epoch: i16, sequence: i32) -> Result<Appended, AppendError> {
        self.append(&Draft::of(1, 100).in_transaction(id, epoch, sequence))
    }

    fn end(&mut self, id: i64, epoch: i16, committed: bool, decided_ms: i64) -> Appended {
        self.log.append(&marker(id, epoch, committed, after(decided_ms)), LeaderEpoch(0), NOW).unwrap()
    }

    fn stable_at(&mut self, watermark: i64) -> i64 {
        self.log.set_high_watermark(Offset(watermark));
        self.log.last_stable().0
    }
}

/// The producer and first offset of each abort that a read of `from..to` is told of.
fn aborts(log: &Log, from: i64, to: i64) -> Vec<(i64, i64)> {
    let spans = log.search_aborts(Offset(from)).run(Offset(from), Offset(to)).unwrap();
    spans.iter().map(|span| (span.producer.0, span.first.0)).collect()
}

#[test]
fn a_marker_has_the_bytes_that_clients_parse() {
    let bytes = marker(7, 2, true, NOW).to_vec();
    assert_eq!(bytes[21..23], [0, 0x30], "transactional and control");
    assert_eq!(bytes[61..], [32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 3, 0]);
}

#[test]
fn the_stable_offset_waits_for_the_first_open_transaction_and_for_its_marker_to_commit() {
    let mut rig = Rig::new(LogConfig::default());
    rig.append(&Draft::of(1, 1)).unwrap();
    rig.write(1, 0, 0).unwrap();
    rig.write(2, 0, 0).unwrap();
    assert_eq!([0, 3].map(|watermark| rig.stable_at(watermark)), [0, 1]);
    rig.end(1, 0, true, 0);
    assert_eq!([3, 4].map(|watermark| rig.stable_at(watermark)), [1, 2]);
    rig.end(2, 0, false, 0);
    assert_eq!([4, 5].map(|watermark| rig.stable_at(watermark)), [2, 5]);
}

#[test]
fn a_delayed_marker_does_not_end_the_next_transaction() {
    for next_epoch in [0, 1] {
        let mut rig = Rig::new(LogConfig::default());
        rig.write(1, 0, 0).unwrap();
        assert!(!rig.end(1, next_epoch, false, 5).duplicate);
        rig.write(1, next_epoch, (next_epoch == 0).into()).unwrap();
        rig.reopen().unwrap();
        assert!(rig.end(1, next_epoch, false, 5).duplicate);
        assert_eq!((rig.stable_at(3), aborts(&rig.log, 0, 3)), (2, vec![(1, 0)]));
        assert!(!rig.end(1, next_epoch, true, 6).duplicate);
    }
}

#[test]
fn a_marker_fences_older_epochs_and_a_transaction_admits_no_plain_batch() {
    let mut rig = Rig::new(LogConfig::default());
    rig.write(1, 0, 0).unwrap();
    assert_eq!(rig.append(&Draft::of(1, 1).by(1, 0, 1)).unwrap_err().kafka_code(), 48);
    rig.end(1, 1, false, 0);
    assert_eq!(rig.write(1, 0, 1).unwrap_err().kafka_code(), 47);
    assert_eq!(rig.write(1, 1, 1).unwrap_err().kafka_code(), 45);
    rig.write(1, 1, 0).unwrap();
}

/// Producer 1 has a transaction from 0 to 41. Meanwhile producer 2 aborts one at every odd offset.
fn interleaved() -> Rig {
    let mut rig = Rig::new(LogConfig { segment_bytes: 1000, ..small_segments() });
    rig.write(1, 0, 0).unwrap();
    for number in 0..20 {
        rig.write(2, 0, number).unwrap();
        rig.end(2, 0, false, number.into());
    }
    rig.end(1, 0, false, 0);
    rig.log.set_high_watermark(NO_LIMIT);
    rig
}

#[test]
fn aborts_are_found_in_order_from_memory_from_files_and_by_reading_the_segment() {
    let mut rig = interleaved();
    let check = |log: &Log| {
        assert_eq!(aborts(log, 2, 6), [(1, 0), (2, 1), (2, 3), (2, 5)]);
        assert_eq!(aborts(log, 41, 42), [(1, 0)]);
    };
    check(&rig.log);
    rig.reopen().unwrap();
    check(&rig.log);
    maintenance(&mut rig.log, NOW).unwrap();
    assert!(rig.log.search_aborts(Offset(2)).is_cold());
    rig.reopen().unwrap();
    check(&rig.log);
    rig.disk.flip_bit(&path(0, "aborts"), 20).unwrap();
    check(&rig.log);
    rig.disk.remove_file(&path(0, "aborts")).unwrap();
    check(&rig.log);
}

#[test]
fn a_truncation_opens_again_what_its_markers_had_ended() {
    let mut rig = interleaved();
    maintenance(&mut rig.log, NOW).unwrap();
    rig.log.truncate(Offset(14)).unwrap();
    for _ in 0..2 {
        assert_eq!((rig.log.last_stable(), aborts(&rig.log, 11, 14)), (Offset(0), vec![(2, 11)]));
        assert_eq!(rig.log.producer(ProducerId(2)).unwrap().open_since, Some(Offset(13)));
        rig.reopen().unwrap();
    }
}

#[test]
fn a_refilled_replica_knows_the_transaction_that_was_open_at_the_leaders_start() {
    let (mut leader, mut follower) = (interleaved(), Rig::new(small_segments()));
    leader.log.advance_start(Offset(20));
    let (offset, state) = leader.log.start_state().run().unwrap();
    follower.log.restart_at(offset, &state).unwrap();
    follower.follow(&leader.log);
    assert_eq!(aborts(&follower.log, 20, 22), [(1, 0), (2, 19), (2, 21)]);
}

#[test]
fn a_million_one_shot_producers_leave_bounded_state_and_the_open_transaction() {
    let mut rig =
        Rig::new(LogConfig { segment_bytes: 4 << 20, retention_bytes: Some(0), ..LogConfig::default() });
    rig.write(0, 0, 0).unwrap();
    let mut bytes = Draft::of(1, 0).by(0, 0, 0).bytes();
    for id in 1..=1_000_000_i64 {
        bytes[43..51].copy_from_slice(&id.to_be_bytes());
        rig.log.append(&check(resealed(bytes.clone()), &RULES).unwrap(), LeaderEpoch(0), NOW).unwrap();
    }
    assert_eq!((rig.log.producers().count(), rig.stable_at(i64::MAX)), (2 * MAX_PRODUCERS, 0));
}

#[test]
fn open_transactions_and_the_aborts_in_memory_have_limits() {
    let mut rig = Rig::new(LogConfig::default());
    let limit = MAX_OPEN_TRANSACTIONS as i64;
    (0..limit).for_each(|id| _ = rig.write(id, 0, 0).unwrap());
    assert!(matches!(rig.write(limit, 0, 0), Err(AppendError::TooManyTransactions)));
    for round in 0..2 {
        for id in 0..limit {
            rig.write(id, 0, round + 1).unwrap();
            rig.end(id, 0, false, round.into());
        }
    }
    assert_eq!(rig.log.segment_count(), 2);
}
