//! Archives stay short, and lose their deleted records.

use std::sync::atomic::Ordering::Relaxed;

use tailrace_log::Retention;

use super::*;
use crate::tidy::{Circumstances, Job, plan};

/// Adds made-up pieces in rounds, and does the jobs of each on the catalog alone. Returns how many bytes they rewrote.
fn grow(backup: &mut Backup, model: &Extent, rounds: usize, pieces: i64) -> u64 {
    let (partly_dead, mut rewritten) = (&Default::default(), 0);
    let circumstances = Circumstances { limits: ROOMY, stale_before: Timestamp(0), partly_dead, faults: &[] };
    for _ in 0..rounds {
        let (end, mut rng) = (backup.reader(FIRST).archive.end, backup.rng.fork());
        let mut place = || Place {
            object: ObjectId { nonce: rng.u64(..), crc: rng.u32(..), ..model.place.object },
            ..model.place
        };
        let extents = (0..pieces).map(|at| Extent {
            base: end + at,
            end: end + at + 1,
            place: place(),
            ..model.clone()
        });
        assert!(
            backup.catalog.edit(FIRST, &[Edit::Append { extents: extents.collect(), epochs: Vec::new() }])
        );
        for job in plan(&backup.reader(FIRST).archive, &circumstances) {
            rewritten += job.pieces().iter().map(|it| it.bytes).sum::<u64>();
            let (old, kind) = match job {
                Job::Fold(old) => (old, Kind::Page),
                Job::Rewrite(old, kind) => (old, kind),
                other => panic!("{other:?}"),
            };
            let new = Extent { kind, ..Extent::page_of(&old, place()) };
            assert!(backup.catalog.edit(FIRST, &[Edit::replace(&old, vec![new], Offset(0))]));
        }
    }
    rewritten
}

#[tokio::test(start_paused = true)]
async fn a_catalog_of_100_000_objects_is_small() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, singles(1), Kind::Own).await;
    let model = Extent { bytes: 4 << 20, ..backup.extents(FIRST)[0].clone() };
    assert_eq!(grow(&mut backup, &model, 200, 500), 0);
    let point = backup.commit(true, PLAIN).await;
    assert!(backup.extents(FIRST).len() * size_of::<Extent>() < 256 << 10);
    assert!(backup.bucket.peek(&point_key(point.number)).unwrap().len() < 64 << 10);
}

#[tokio::test(start_paused = true)]
async fn a_slow_partition_has_few_extents_and_each_byte_is_rewritten_a_few_times() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, singles(1), PACKED).await;
    let model = Extent { bytes: 1000, ..backup.extents(FIRST)[0].clone() };
    // A day of points.
    let rewritten = grow(&mut backup, &model, 8640, 1);
    assert!(backup.extents(FIRST).len() < 32 && rewritten < 5 * 8640 * 1000, "{rewritten}");
}

#[tokio::test(start_paused = true)]
async fn deleted_records_leave_the_objects_that_they_share_once_those_are_stale() {
    let mut backup = Backup::new(0).await;
    let secret = || Content::Records(vec![(0, Some(99))], None);
    let pieces = [vec![secret(), Content::put(1)], vec![secret()], vec![Content::put(2)]];
    backup
        .append_all((0..).zip(pieces).map(|(index, it)| (partition(index), vec![it], PACKED)).collect())
        .await;
    backup.trim(FIRST, Offset(1));
    backup.trim(partition(1), Offset(1));
    backup.commit(true, None).await;
    for id in [FIRST, partition(2)] {
        assert_eq!(backup.tidying(id, ROOMY, Timestamp(backup.now().0 - 1000)).await, []);
        let edits = backup.tidying(id, ROOMY, backup.now()).await;
        backup.edit(id, edits);
        assert_eq!(backup.tidying(id, ROOMY, Timestamp(i64::MAX)).await, []);
    }
    backup.expire_all().await.unwrap();
    backup.assert_reads_back().await;
    let has_secret = |key: &String| backup.bucket.peek(key).unwrap().windows(99).any(|it| it == [b'v'; 99]);
    assert!(!backup.data_keys().iter().any(has_secret));
}

#[tokio::test(start_paused = true)]
async fn retention_takes_whole_extents_by_age_or_by_size() {
    let mut backup = Backup::new(0).await;
    for _ in 0..4 {
        backup.append(FIRST, singles(1), Kind::Own).await;
        backup.machine.now_ms.fetch_add(100_000, Relaxed);
    }
    let (archive, one) = (backup.reader(FIRST).archive, backup.extents(FIRST)[0].bytes);
    for (ms, bytes, expected) in [
        (None, None, 0),
        (Some(250_000), None, 2),
        (Some(0), None, 3),
        (None, Some(2 * one + 50), 1),
        (None, Some(0), 3),
    ] {
        let start = archive.expired_until(Offset(0)..Offset(3), 50, Retention { ms, bytes }, backup.now());
        assert_eq!(start, Offset(expected), "{ms:?} {bytes:?}");
    }
}
