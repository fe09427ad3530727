//! Counting the records of a backlog, and finding where it begins.

use fastrand::Rng;
use tailrace_log::LogConfig;
use tailrace_types::{LeaderEpoch, Offset};

use crate::support::*;

#[test]
fn markers_and_aborted_records_are_gaps_between_any_two_offsets() {
    let (rng, mut rig) =
        (&mut Rng::with_seed(1), Rig::new(LogConfig { segment_bytes: 300_000, ..LogConfig::default() }));
    let (mut is_gap, mut sequence) = (Vec::new(), 0);
    for transaction in 0..3000 {
        let (records, commits) = (rng.usize(1..6), rng.u8(..4) > 0);
        rig.append(&Draft::of(records, 50).in_transaction(1, 0, sequence)).unwrap();
        rig.log.append(&marker(1, 0, commits, after(transaction)), LeaderEpoch(0), NOW).unwrap();
        is_gap.extend(std::iter::repeat_n(!commits, records).chain([true]));
        sequence += records as i32;
        if transaction % 20 == 0 {
            rig.log.set_high_watermark(rig.log.end());
            let (from, to) = (rng.usize(..is_gap.len()), is_gap.len() - rng.usize(..3));
            let expected = is_gap[from.min(to)..to].iter().filter(|it| **it).count() as u64;
            let offsets = Offset(from as i64)..Offset(to as i64);
            assert_eq!(
                rig.log.gap_counter(offsets.start).count(offsets, &mut (64 << 20)),
                expected,
                "{from}..{to}"
            );
        }
    }
    assert!(rig.log.segment_count() > 2);

    // Little effort at a time adds up, and never takes a record for a gap.
    rig.log.set_high_watermark(rig.log.end());
    rig.reopen().unwrap();
    rig.log.set_high_watermark(rig.log.end());
    let all = is_gap[7..].iter().filter(|it| **it).count() as u64;
    let counts: Vec<_> = (0..8)
        .map(|_| rig.log.gap_counter(Offset(7)).count(Offset(7)..rig.log.end(), &mut 200_000))
        .collect();
    assert!(counts[0] < all && counts.is_sorted() && counts[7] == all, "{counts:?} of {all}");
}

#[test]
fn what_arrived_since_a_time_goes_by_the_brokers_clock_and_within_an_entry_by_timestamps() {
    let mut rig = Rig::new(LogConfig::default());
    for (arrived_ms, stamped_ms) in [(0, 0), (300, 300), (600, 600), (5000, -DAY_MS)] {
        let batch = tailrace_log::batch::build([(None, Some(&b"record"[..]))], after(stamped_ms));
        rig.log.append(&batch, LeaderEpoch(0), after(arrived_ms)).unwrap();
    }
    rig.log.set_high_watermark(rig.log.end());
    let first_since = |ms| rig.log.search_arrival(after(ms), after(10_000)).run().0;
    assert_eq!([-1, 0, 100, 500, 700, 4000, 9000].map(first_since), [0, 0, 1, 2, 3, 3, 4]);
}
