//! What a sweep does about bad objects, strangers' objects and an owner that was taken over.

use super::*;

/// Two partitions with a page each, all of which an old snapshot lists.
async fn with_pages() -> Backup {
    let mut backup = Backup::new(0).await;
    for id in [FIRST, partition(1)] {
        backup.append(id, singles(66), Kind::Own).await;
        backup.tidy(id).await;
    }
    backup.expire_all().await.unwrap();
    backup
}

#[tokio::test(start_paused = true)]
async fn dropped_objects_go_although_the_snapshot_or_the_page_that_listed_them_is_bad() {
    let mut sound = with_pages().await;
    for key in [point_key(sound.catalog.header.snapshot), sound.extents(FIRST)[1].key(FIRST)] {
        let mut backup = sound.fork();
        backup.bucket.flip_bit(&key, 9);
        backup.trim(FIRST, Offset(66));
        backup.expire_all().await.unwrap();
        assert_eq!(backup.data_keys(), backup.needed_by(&backup.catalog).await);
        backup.assert_reads_back().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_page_that_is_still_listed_keeps_its_own_pieces_and_no_others() {
    let mut backup = with_pages().await;
    let key = backup.extents(FIRST)[1].key(FIRST);
    backup.trim(partition(1), Offset(66));
    backup.bucket.remove(&point_key(backup.catalog.header.snapshot));
    let page = backup.bucket.remove(&key).unwrap();
    backup.expire_all().await.unwrap();
    backup.bucket.insert(&key, page);
    assert_eq!(backup.data_keys(), backup.needed_by(&backup.catalog).await);
}

#[tokio::test(start_paused = true)]
async fn a_bad_snapshot_that_revives_objects_neither_loses_them_nor_ends_all_sweeps() {
    let mut backup = with_pages().await;
    let (point, history) = (backup.newest(), backup.logs[&FIRST].clone());
    backup.trim(FIRST, Offset(66));
    backup.commit(true, PLAIN).await;
    backup.copy(FIRST, point, partition(2), history).await;
    let reviver = backup.commit(true, Some(SnapshotKind::Revives)).await;
    backup.bucket.flip_bit(&point_key(reviver.number), 9);
    backup.expire_all().await.unwrap();
    assert_eq!(backup.data_keys(), backup.needed_by(&backup.catalog).await);
    backup.assert_reads_back().await;
}

#[tokio::test(start_paused = true)]
async fn what_someone_else_has_put_there_stays_and_is_no_point() {
    let mut backup = Backup::new(0).await;
    let keys =
        ["data/0000000001/notes.txt", "points/000000000/5000", "points/18446744073709551615/1", "points/a"];
    keys.iter().for_each(|key| backup.bucket.insert(key, "x".into()));
    backup.expire_all().await.unwrap();
    assert_eq!(backup.repository.newest().await.unwrap(), Some(backup.newest()));
    assert!(keys.iter().all(|key| backup.bucket.peek(key).is_some()));
}

#[tokio::test(start_paused = true)]
async fn an_old_owner_stays_fenced_after_all_its_points_have_expired() {
    let mut old = with_pages().await;
    old.trim(FIRST, Offset(66));
    let point = old.newest();
    old.commit(true, PLAIN).await;
    old.age(std::time::Duration::ZERO);
    let restored = old.repository.catalog(point, None).await.unwrap();
    let (catalog, fence) = restored.take_over(&old.catalog, ClusterId(2), old.now());
    assert!(old.repository.create(&fence).await.unwrap());
    assert!(old.repository.create(&fence).await.unwrap(), "a repeat is no lost race");
    let mut new = Backup::over(old.bucket.clone(), old.machine.clone(), catalog, old.rng.fork());
    new.expire_all().await.unwrap();
    assert!(!old.repository.create(&old.next).await.unwrap());
    assert_eq!(read_all(&new.reader(FIRST), 1000).await.unwrap().len(), 66);
}

#[tokio::test(start_paused = true)]
async fn points_are_found_and_swept_across_their_folders() {
    let mut backup = Backup::new(0).await;
    while backup.newest() < 1001 {
        backup
            .commit(
                true,
                backup.catalog.is_long().then_some(SnapshotKind::Plain).filter(|_| backup.newest() < 950),
            )
            .await;
    }
    assert_eq!(backup.repository.newest().await.unwrap(), Some(1001));
    backup.expire_all().await.unwrap();
    assert_eq!(backup.bucket.keys(), Vec::from_iter((1002..=backup.newest()).map(point_key)));
}
