//! Compacting in the bucket.

use super::*;

impl Backup {
    async fn compact(&mut self, key_bytes: usize) -> Vec<i64> {
        let edits = self.compaction(FIRST, key_bytes, ROOMY).await.unwrap();
        self.edit(FIRST, edits);
        self.commit(true, None).await;
        self.survivors().await
    }

    async fn survivors(&mut self) -> Vec<i64> {
        let survivors = read_all(&self.reader(FIRST), 1000).await.unwrap();
        self.logs.get_mut(&FIRST).unwrap().note_survivors(&survivors);
        survivors.iter().map(|it| it.offset.0).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_goes_only_after_a_whole_pass_has_dropped_what_it_deletes() {
    let mut backup = Backup::new(0).await;
    backup
        .append(FIRST, vec![vec![Content::put(1), Content::put(2)], vec![Content::delete(1)]], Kind::Own)
        .await;
    for _ in 0..4 {
        // The pass's objects never reach a point, and its end does.
        let end = backup.compaction(FIRST, 1 << 20, ROOMY).await.unwrap().pop().unwrap();
        assert!(!backup.try_edit(FIRST, vec![end]));
        backup.commit(true, None).await;
    }
    assert_eq!(backup.compact(1 << 20).await, [1, 2]);
    assert_eq!(backup.compact(1 << 20).await, [1, 2]);
    assert_eq!(backup.compact(1 << 20).await, [1]);
    assert_eq!(backup.reader(FIRST).archive.cleaner.tombstone_horizon, Offset(3));
    assert_eq!(backup.compaction(FIRST, 1 << 20, ROOMY).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn with_room_for_one_key_it_gets_there_in_many_passes() {
    let mut backup = Backup::new(0).await;
    let contents = (0..5).map(Content::put).chain((0..4).map(Content::delete));
    backup.append(FIRST, vec![contents.collect()], PACKED).await;
    for _ in 0..11 {
        backup.compact(1).await;
    }
    assert_eq!(backup.survivors().await, [4]);
}

#[tokio::test(start_paused = true)]
async fn an_open_or_aborted_transaction_replaces_nothing() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, vec![vec![Content::put(1)], vec![Content::put_by(9, 1)]], PACKED).await;
    assert_eq!(backup.compact(1 << 20).await, [0, 1]);
    backup.append(FIRST, vec![vec![Content::Marker { producer: 9, committed: true }]], PACKED).await;
    backup.edit(FIRST, vec![Edit::Truncate(Offset(2))]);
    backup.logs.get_mut(&FIRST).unwrap().truncate(Offset(2));
    assert_eq!(backup.compact(1 << 20).await, [0, 1], "the truncation has opened it again");
    backup.append(FIRST, vec![vec![Content::Marker { producer: 9, committed: false }]], PACKED).await;
    assert_eq!(backup.compact(1 << 20).await, [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_pass_leaves_the_deleted_records_out() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, vec![(0..5).map(Content::put).collect()], Kind::Own).await;
    backup.trim(FIRST, Offset(3));
    assert_eq!(backup.compact(1 << 20).await, [3, 4]);
    assert_eq!(backup.extents(FIRST)[0].offsets(), Offset(3)..Offset(5));
}
