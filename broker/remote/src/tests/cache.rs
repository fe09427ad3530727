//! Reading through the cache, from a bucket that takes its time.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tailrace_host::{Bucket, BucketCall};
use tailrace_log::Wanted;
use tailrace_memory_disk::MemoryBucket;
use tokio::time::{Instant, sleep};

use super::*;

const LATENCY: Duration = Duration::from_millis(30);
/// A piece fits in this.
const PIECE: usize = 16 << 10;

/// It counts the bytes that it has given out and that are still in memory.
struct Slow {
    bucket: MemoryBucket,
    held: Arc<AtomicUsize>,
    most_held: AtomicUsize,
}

struct Held(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Bucket for Slow {
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> BucketCall<'a, Bytes> {
        Box::pin(async move {
            let held = Held(self.bucket.get(key, range).await?, self.held.clone());
            self.most_held.fetch_max(self.held.fetch_add(held.0.len(), Relaxed) + held.0.len(), Relaxed);
            sleep(LATENCY).await;
            Ok(Bytes::from_owner(held))
        })
    }

    fn put<'a>(&'a self, key: &'a str, parts: Vec<Bytes>) -> BucketCall<'a, ()> {
        self.bucket.put(key, parts)
    }

    fn create<'a>(&'a self, key: &'a str, content: Bytes) -> BucketCall<'a, ()> {
        self.bucket.create(key, content)
    }

    fn list<'a>(&'a self, folder: &'a str) -> BucketCall<'a, Vec<String>> {
        self.bucket.list(folder)
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<'_, ()> {
        self.bucket.delete(keys)
    }
}

pub fn from(from: Offset) -> Wanted {
    Wanted { from, until: Offset(i64::MAX), max_bytes: 1, at_least_one: true }
}

/// Each piece has four batches.
async fn slow_backup(partitions: i32, pieces: usize, cache_bytes: usize) -> (Backup, Arc<Slow>) {
    let mut backup = Backup::new(0).await;
    for id in (0..partitions).map(partition) {
        backup
            .append(id, vec![vec![Content::Records(vec![(0, Some(4000))], None); 4]; pieces], Kind::Own)
            .await;
        backup.tidy(id).await;
    }
    let (held, most_held) = Default::default();
    let (slow, host) =
        (Arc::new(Slow { bucket: backup.bucket.clone(), held, most_held }), backup.machine.host());
    backup.repository = Repository::new(host.clone(), "slow".into(), slow.clone(), Pace::default());
    backup.cache = Cache::new(host, cache_bytes, Pace::default());
    (backup, slow)
}

#[tokio::test(start_paused = true)]
async fn more_readers_than_fit_take_turns_within_the_bound() {
    for (readers, room) in [(12, 4), (12, 16), (3, 1)] {
        let (backup, slow) = slow_backup(readers, 10, room * PIECE).await;
        let (readers, began) =
            (Vec::from_iter(backup.logs.keys().map(|id| backup.reader(*id))), Instant::now());
        for (read, log) in
            join_all(readers.iter().map(|it| read_all(it, 1))).await.into_iter().zip(backup.logs.values())
        {
            assert_eq!(read.unwrap(), log.expected());
        }
        let (pieces, gets) = (readers.len() as u32 * 10, backup.bucket.requests().gets as u32);
        assert!(slow.most_held.load(Relaxed) <= room * PIECE);
        assert!(gets <= pieces + pieces / 4, "{gets} requests for {pieces} pieces, with room for {room}");
        assert!(
            began.elapsed() <= LATENCY * 2 * pieces / room as u32,
            "{:?} with room for {room}",
            began.elapsed()
        );
        sleep(Duration::from_secs(30)).await;
        backup.cache.expire();
        assert_eq!((backup.cache.used_bytes(), slow.held.load(Relaxed)), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_goes_on_is_read_ahead_of_and_one_that_looks_is_hardly() {
    let (backup, _) = slow_backup(1, 160, 64 * PIECE).await;
    backup.reader(FIRST).read(from(Offset(0)), Offset(640), false, Access::Waiting).await.unwrap();
    sleep(LATENCY * 10).await;
    assert_eq!(backup.bucket.requests().gets, 3, "two pieces and a page");
    let began = Instant::now();
    backup.assert_reads_back().await;
    assert!(began.elapsed() <= LATENCY * 16, "{:?}", began.elapsed());
    assert!(backup.bucket.requests().gets <= 165, "{:?}", backup.bucket.requests());
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_has_paused_gives_up_its_room_even_in_a_cache_too_small_for_a_piece() {
    for bytes in [PIECE, 0] {
        let (backup, _) = slow_backup(2, 1, bytes).await;
        let (paused, wanted) = (backup.reader(FIRST), from(Offset(0)));
        assert_eq!(paused.read(wanted, Offset(4), false, Access::Cached).await.err(), Some(Error::NotCached));
        sleep(LATENCY * 2).await;
        assert!(paused.read(wanted, Offset(4), false, Access::Cached).await.unwrap().is_some());
        assert_eq!(read_all(&backup.reader(partition(1)), 1).await.unwrap().len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_for_a_moment_and_then_tried_again() {
    let (backup, _) = slow_backup(1, 1, PIECE).await;
    backup.bucket.fail_after(0);
    for _ in 0..5 {
        assert!(matches!(read_all(&backup.reader(FIRST), 1).await, Err(Error::Unavailable(_))));
    }
    assert_eq!(backup.bucket.requests().gets, 1);
    backup.bucket.heal();
    sleep(Duration::from_secs(1)).await;
    backup.assert_reads_back().await;
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_aborts_a_transaction_does_not_hide_it_in_the_original() {
    let mut backup = Backup::new(0).await;
    backup.append(FIRST, vec![vec![Content::put_by(9, 1)]], PACKED).await;
    let point = backup.commit(true, None).await.number;
    backup.copy(FIRST, point, partition(1), backup.logs[&FIRST].clone()).await;
    for (id, committed) in [(FIRST, true), (partition(1), false)] {
        backup.append(id, vec![vec![Content::Marker { producer: 9, committed }]], PACKED).await;
    }
    backup.assert_reads_back().await;
    backup.assert_reads_back().await;
}

#[tokio::test(start_paused = true)]
async fn gaps_are_too_few_at_first_and_exact_once_their_piece_has_been_read() {
    let mut backup = Backup::new(0).await;
    let abort = Content::Marker { producer: 9, committed: false };
    let piece = vec![Content::put(0), Content::put_by(9, 1), abort, Content::put(2)];
    backup.append(FIRST, vec![piece; 2], PACKED).await;
    let reader = backup.reader(FIRST);
    assert_eq!(reader.gaps(Offset(1)..Offset(8)), 3);
    sleep(LATENCY).await;
    assert_eq!([reader.gaps(Offset(1)..Offset(8)), reader.gaps(Offset(3)..Offset(1))], [4, 0]);
    assert_eq!(reader.count_gaps(Offset(3)..Offset(1)).await, Ok(0));
}
