//! What a backup point keeps of a log's producers, while some batches and markers are not committed.

use std::collections::BTreeMap;

use fastrand::Rng;
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

use crate::own_producers::{deliver, own};
use crate::restore::{restored, seed_of};
use crate::support::*;

#[test]
fn after_a_restore_a_retry_is_a_duplicate_only_if_the_cut_has_its_batch() {
    for committed in 0..=5 {
        let mut leader = Rig::new(small_segments());
        let batch = |number: i64| Draft::of(2, 100).by(1, 0, 2 * number as i32);
        (0..5).for_each(|number| _ = leader.append(&batch(number)).unwrap());
        leader.log.set_high_watermark(Offset(2 * committed));
        let mut rig = restored(seed_of(&leader.log));
        if (1..5).contains(&committed) {
            assert_eq!(rig.append(&batch(committed + 1)).unwrap_err().kafka_code(), 45, "it would skip one");
        }
        for number in 0..5 {
            let appended = rig.append(&batch(number)).unwrap();
            assert_eq!((appended.base, appended.duplicate), (Offset(2 * number), number < committed));
        }
    }
}

#[test]
fn that_holds_for_a_brokers_own_producer_whose_numbers_leap() {
    let numbers = [(0, 7), (0, 8), (0, 5000), (1, 3), (1, 90)];
    for committed in 1..=numbers.len() {
        let mut leader = Rig::new(small_segments());
        numbers.iter().for_each(|(epoch, sequence)| _ = deliver(&mut leader, 1, *epoch, *sequence).unwrap());
        leader.log.set_high_watermark(Offset(2 * committed as i64));
        let mut rig = restored(seed_of(&leader.log));
        for (place, (epoch, sequence)) in numbers.into_iter().enumerate() {
            let expected =
                if place + 1 < committed { Err(47) } else { Ok((2 * place as i64, place < committed)) };
            assert_eq!(deliver(&mut rig, 1, epoch, sequence), expected, "{place} of {committed}");
        }
    }
}

#[test]
fn a_cut_has_the_transactions_that_were_open_at_the_high_watermark() {
    for seed in 0..20 {
        let (mut rig, mut rng) = (Rig::new(small_segments()), Rng::with_seed(seed));
        // Before each offset.
        let (mut open, mut sequences) = (vec![BTreeMap::new()], [0; 4]);
        for step in 0..100 {
            let (producer, mut now_open) = (rng.usize(..4), open[open.len() - 1].clone());
            let batch = if rng.u8(..3) == 0 {
                now_open.remove(&ProducerId(producer as i64));
                marker(producer as i64, 0, rng.bool(), after(step))
            } else {
                now_open.entry(ProducerId(producer as i64)).or_insert(rig.log.end());
                sequences[producer] += 1;
                Draft::of(1, 10).in_transaction(producer as i64, 0, sequences[producer] - 1).checked()
            };
            rig.log.append(&batch, LeaderEpoch(0), NOW).unwrap();
            open.push(now_open);
            if rng.u8(..8) == 0 {
                rig.log.set_high_watermark(Offset(rng.i64(rig.log.high_watermark().0..=rig.log.end().0)));
            }
            let cut = rig.log.cut(NOW).unwrap();
            let expected = &open[cut.end.0 as usize];
            assert!(cut.open().eq(expected.keys().copied()));
            assert_eq!(BTreeMap::from_iter(cut.state_at(cut.end, &[]).open), *expected);
            if step % 10 == 0 {
                assert_eq!(restored(seed_of(&rig.log)).log.last_stable(), cut.end + expected.len() as i64);
            }
        }
    }
}

#[test]
fn a_log_that_has_lost_count_of_what_is_uncommitted_gives_no_cut_until_that_is_committed() {
    let (mut ending, mut delivering) = (Rig::new(small_segments()), Rig::new(small_segments()));
    for number in 0..1100 {
        ending.append(&Draft::of(1, 1).in_transaction(number, 0, 0)).unwrap();
        ending.log.append(&marker(number, 0, true, NOW), LeaderEpoch(0), NOW).unwrap();
        delivering.append(&own(1, 0, 10 * number as i32, Draft::of(2, 1))).unwrap();
    }
    for mut rig in [ending, delivering] {
        for (watermark, has_cut) in [(2, false), (2100, false), (2200, true)] {
            rig.log.set_high_watermark(Offset(watermark));
            assert_eq!(rig.log.cut(NOW).is_some(), has_cut, "{watermark}");
        }
        rig.append(&Draft::of(1, 1)).unwrap();
        rig.log.close().unwrap();
        rig.reopen().unwrap();
        assert!(rig.log.cut(NOW).is_none(), "no checkpoint tells what lies past the watermark");
    }
}
