//! Bytes whose checksums are right and whose content is not.

use bytes::Bytes;
use tailrace_log::{Retention, TimeQuery};

use super::*;
use crate::tidy::{Circumstances, partly_dead_packs, plan};

fn sealed(tag: &[u8], version: u16, plain: &[u8]) -> Bytes {
    let mut bytes = [tag, &version.to_be_bytes(), &zstd::bulk::compress(plain, 1).unwrap()].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
    bytes.into()
}

/// Changes one of the numbers in postcard's encoding, often to an extreme.
fn with_another_number(value: &impl serde::Serialize, rng: &mut Rng) -> Vec<u8> {
    let plain = postcard::to_allocvec(value).unwrap();
    let mut numbers = Vec::from_iter(plain.split_inclusive(|byte| *byte < 0x80).map(<[u8]>::to_vec));
    let extremes = [0, 1, 2, rng.u64(..300), u32::MAX.into(), 1 << 62, u64::MAX - 1, u64::MAX];
    *rng.choice(&mut numbers).unwrap() = postcard::to_allocvec(&rng.choice(extremes).unwrap()).unwrap();
    numbers.concat()
}

async fn varied_backup() -> Backup {
    let mut backup = Backup::new(0).await;
    let abort = Content::Marker { producer: 9, committed: false };
    backup.append(FIRST, vec![vec![Content::put_by(9, 1), Content::delete(2)]], PACKED).await;
    backup.save_metadata(b"topics").await;
    backup.commit(true, PLAIN).await;
    backup.append(FIRST, vec![vec![abort, Content::put(1)], vec![Content::put_by(8, 1)]], Kind::Own).await;
    backup.commit(true, PLAIN).await;
    backup.trim(FIRST, Offset(1));
    backup.age(std::time::Duration::ZERO);
    backup.commit(true, None).await;
    backup.tidy(FIRST).await;
    backup.commit(true, None).await;
    backup
}

/// Does all that a broker does with an archive. Returns whether it could be read.
async fn use_archive(backup: &Backup, id: PartitionId) -> bool {
    let reader = backup.reader(id);
    let (archive, offsets) = (&reader.archive, reader.archive.start..reader.archive.end);
    let (partly_dead, limits) =
        (&partly_dead_packs(&backup.catalog), Retention { ms: Some(0), bytes: Some(1) });
    plan(archive, &Circumstances { limits: ROOMY, stale_before: backup.now(), partly_dead, faults: &[] });
    assert!(archive.expired_until(offsets.clone(), archive.bytes(), limits, backup.now()) <= offsets.end);
    let length = (offsets.end - offsets.start) as u64;
    assert!(reader.gaps(offsets.clone()) <= length);
    assert!(reader.count_gaps(offsets.start.next()..offsets.end).await.unwrap_or(0) <= length);
    for query in [TimeQuery::Greatest, TimeQuery::AtOrAfter(Timestamp(0))] {
        let found = reader.search_time(query, offsets.clone()).await;
        assert!(found.ok().flatten().is_none_or(|it| offsets.contains(&it.offset)));
    }
    _ = backup.compaction(id, 1 << 20, ROOMY).await;
    read_all(&reader, 100).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn no_point_makes_a_broker_panic_or_work_without_end() {
    let (mut sound, mut read) = (varied_backup().await, 0);
    for _ in 0..1500 {
        let mut backup = sound.fork();
        let (repository, newest) = (backup.repository.clone(), backup.newest());
        let number = backup.rng.u64(2..=newest);
        let plain = with_another_number(&repository.point(number).await.unwrap(), &mut backup.rng);
        backup.bucket.insert(&point_key(number), sealed(b"TRBP", 1, &plain));
        _ = repository.whole_point(newest, Some(backup.now())).await;
        _ = repository.last_sound_point(newest).await;
        backup.catalog = repository.salvage(newest, None).await.unwrap();
        for id in backup.catalog.contents.archives.keys() {
            read += u32::from(use_archive(&backup, *id).await);
        }
        _ = backup.verify(false).await;
        _ = backup.sweep_step().await;
        backup.catalog.clone().take_over(&backup.catalog, ClusterId(2), backup.now());
        assert!(backup.bucket.requests().all() < 200);
    }
    assert!((500..1500).contains(&read), "{read}");
}

#[tokio::test(start_paused = true)]
async fn no_piece_and_no_page_does() {
    let (mut sound, mut read) = (varied_backup().await, 0);
    for _ in 0..1500 {
        let mut backup = sound.fork();
        let mut archive = Archive::clone(&backup.reader(FIRST).archive);
        let rng = &mut backup.rng;
        let at = rng.usize(..2);
        let mut extent = archive.extents[at].clone();
        let bytes = if rng.u8(..4) == 0 {
            let page = sealed(b"TRBX", 1, &with_another_number(&vec![&extent], rng));
            extent = Extent::page_of(std::slice::from_ref(&extent), extent.place);
            page
        } else {
            let mut bytes = Vec::from(backup.bucket.peek(&extent.key(FIRST)).unwrap());
            let (place, filler) = (rng.usize(..bytes.len()), [0, 0x7f, 0x80, 0xff, rng.u8(..)]);
            let filler = rng.choice(filler).unwrap();
            bytes.iter_mut().skip(place).take(rng.usize(1..9)).for_each(|byte| *byte = filler);
            if let Some((head, crc)) = bytes[..extent.head_bytes()].split_last_chunk_mut() {
                *crc = crc_fast::crc32_iscsi(head).to_be_bytes();
            }
            bytes.into()
        };
        extent.place = Place { len: bytes.len() as u32, crc: crc_fast::crc32_iscsi(&bytes), ..extent.place };
        backup.bucket.insert(&extent.key(FIRST), bytes);
        archive.extents[at] = extent;
        backup.edit(FIRST, vec![Edit::Put(Box::new(archive))]);
        read += u32::from(use_archive(&backup, FIRST).await);
    }
    assert!((50..1450).contains(&read), "{read}");
}

#[tokio::test(start_paused = true)]
async fn a_few_stored_bytes_never_unpack_to_many() {
    let mut backup = Backup::new(0).await;
    let zeros = vec![0; 1 << 20];
    backup.save_metadata(&zeros).await;
    let mut metadata = backup.next.header.metadata.unwrap();
    assert_eq!(backup.repository.metadata(&metadata).await.unwrap(), zeros);
    let bomb = sealed(b"TRBM", 1, &postcard::to_allocvec(&zeros).unwrap());
    metadata.place = Place { len: bomb.len() as u32, crc: crc_fast::crc32_iscsi(&bomb), ..metadata.place };
    backup.bucket.insert(&metadata.place.object.key(), bomb);
    assert!(fault_of(backup.repository.metadata(&metadata).await).damage.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_point_of_a_newer_release_is_refused_and_never_salvaged() {
    let backup = varied_backup().await;
    backup.bucket.insert(&point_key(backup.newest()), sealed(b"TRBP", 2, b""));
    let error = backup.repository.salvage(backup.newest(), None).await.unwrap_err();
    assert!(matches!(&error, Error::Refused(why) if why.contains("format version 2")), "{error}");
}
