//! What a client's read makes of damage.

use tailrace_host::{Disk, Open};
use tailrace_log::{Read, damage_near};
use tailrace_types::{LeaderEpoch, Offset};

use crate::support::*;

#[test]
fn no_flipped_bit_reaches_a_reader() {
    let (batch, later) = (Draft::of(2, 100).bytes().len(), after(1000));
    for at in 0..batch {
        let mut rig = Rig::new(small_segments());
        rig.fill(8);
        let intact = read_from(&rig.log, Offset(0));
        rig.disk.flip_bit(&path(0, "log"), (5 * batch + at) as u64).unwrap();
        for is_quick in [false, true] {
            let read = |from| match rig.log.read_checked(Offset(from), NO_LIMIT, 1 << 20, true, later) {
                Read::Cold(cold) if is_quick => resolve(cold.try_quickly()),
                read => resolve(read),
            };
            assert_eq!(bytes_of(&read(1).unwrap().unwrap()), intact[..5 * batch], "byte {at}");
            for from in [10, 11] {
                let near = damage_near(&read(from).unwrap_err()).unwrap();
                assert!((10..=12).contains(&near.0), "byte {at}: {near}");
            }
            assert_eq!(bytes_of(&read(12).unwrap().unwrap()), intact[6 * batch..], "byte {at}");
        }
    }
}

#[test]
fn only_the_last_second_goes_unchecked() {
    let mut rig = Rig::new(Default::default());
    // Far more batches than the log knows the places of.
    for ms in 0..3000 {
        rig.log.append(&Draft::of(1, 10).checked(), LeaderEpoch(0), after(ms)).unwrap();
    }
    let is_checked = |offset, ms| {
        matches!(rig.log.read_checked(Offset(offset), NO_LIMIT, 1000, true, after(ms)), Read::Cold(_))
    };
    assert!((0..=2000).all(|offset| is_checked(offset, 3000)));
    assert!((2050..3000).all(|offset| !is_checked(offset, 3000)));
    assert!(is_checked(2999, 3999) && is_checked(2999, 1000));
}

#[test]
fn a_shortened_segment_never_grows_zeros_that_go_unchecked() {
    let mut rig = Rig::new(small_segments());
    rig.fill(4);
    rig.disk.open(&path(0, "log"), Open::Existing).unwrap().set_size(400).unwrap();
    for _ in 0..2 {
        let error = rig.append(&Draft::of(2, 100)).unwrap_err();
        assert!(error.to_string().contains("has 400 of its"), "{error}");
    }
    rig.log.accept_shortening().unwrap();
    assert_eq!(rig.append(&Draft::of(2, 100)).unwrap().base, Offset(8));
    let is_served = |from| resolve(rig.log.read_checked(Offset(from), NO_LIMIT, 1, true, NOW)).is_ok();
    assert_eq!([0, 2, 4, 6, 8].map(is_served), [true, false, false, false, true]);
}
