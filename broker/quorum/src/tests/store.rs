//! The files: openraft's rules for a store, and what a start makes of torn and damaged ones.

use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use tailrace_types::DiskId;
use tempfile::TempDir;

use super::faulty_disk::FaultyDisk;
use super::harness::{Text, host};
use crate::raft::{
    Command, Entry, Id, LogId, Membership, Snapshot, SnapshotMeta, StoredMembership, Types, Vote, log_id,
};
use crate::store::{self, LogStore, Machine};

impl From<u64> for Id {
    fn from(n: u64) -> Id {
        Id(DiskId(n.into()))
    }
}

async fn open(dir: &Path) -> io::Result<(LogStore, Machine)> {
    store::open(&host(FaultyDisk::default()), dir, Arc::new(Text::default()), None).await
}

pub fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    Entry { log_id: log_id(term, index), payload: EntryPayload::Normal(Command(vec![b'e'; bytes].into())) }
}

pub fn snapshot(last: LogId) -> Snapshot {
    let membership = Membership::new_with_defaults(vec![[1.into()].into()], []);
    let last_membership = StoredMembership::new(Some(log_id(0, 0)), membership);
    Snapshot { meta: SnapshotMeta { last_log_id: Some(last), last_membership }, snapshot: "state".into() }
}

struct Builder;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let (log, machine) = open(dir.path()).await.unwrap();
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}

/// Writes a vote and two entries, each in a frame, and returns the file without its zeros and where
/// the last frame begins.
async fn three_frames(dir: &Path) -> (Vec<u8>, usize) {
    let used = || {
        let mut bytes = std::fs::read(dir.join("log")).unwrap();
        bytes.truncate(bytes[..1000].iter().rposition(|&byte| byte != 0).unwrap() + 1);
        bytes
    };
    let (mut log, _) = open(dir).await.unwrap();
    log.save_vote(&Vote::new(1, 1.into())).await.unwrap();
    log.blocking_append([entry(1, 0, 10)]).await.unwrap();
    let last_frame = used().len();
    log.blocking_append([entry(1, 1, 60)]).await.unwrap();
    (used(), last_frame)
}

#[tokio::test]
async fn a_torn_last_frame_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let (whole, last_frame) = three_frames(dir.path()).await;
    for at in last_frame..whole.len() {
        let only_the_start = [&whole[..at], &[0; 1000]].concat();
        let only_the_end =
            [&whole[..last_frame], &vec![0; at - last_frame + 16], whole.get(at + 16..).unwrap_or(&[])]
                .concat();
        for torn in [&whole[..at], &only_the_start, &only_the_end] {
            std::fs::write(dir.path().join("log"), torn).unwrap();
            let (mut log, _) = open(dir.path()).await.unwrap();
            assert_eq!(
                log.read(|log| (log.vote, log.last())),
                (Some(Vote::new(1, 1.into())), Some(log_id(1, 0)))
            );
            assert!(!log.was_cut(), "byte {at}");
            if at % 16 == 0 {
                log.blocking_append([entry(2, 1, 1)]).await.unwrap();
                assert_eq!(open(dir.path()).await.unwrap().0.read(|log| log.last()), Some(log_id(2, 1)));
            }
        }
    }
}

#[tokio::test]
async fn a_peek_reads_across_blocks_of_zeros_and_notices_damage_behind_them() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let commands = [vec![0; 200_000], b"last".to_vec()].map(bytes::Bytes::from);
    let entries = (0..).zip(commands.clone()).map(|(index, command)| Entry {
        log_id: log_id(1, index),
        payload: EntryPayload::Normal(Command(command)),
    });
    let (mut log, _) = open(dir.path()).await.unwrap();
    log.blocking_append(entries.collect::<Vec<_>>()).await.unwrap();
    log.close().await;
    let peek = || store::peek(&FaultyDisk::default(), dir.path());
    assert_eq!(peek(), Some((None, commands.to_vec())));

    let mut damaged = std::fs::read(&path).unwrap();
    damaged[100_000] = 0xc0;
    std::fs::write(&path, &damaged).unwrap();
    assert_eq!(peek(), None);
    assert!(std::fs::read(&path).unwrap() == damaged);
}

async fn refusal(dir: &Path, file: &str) -> String {
    let error = open(dir).await.err().expect("the start is refused").to_string();
    assert!(error.contains(dir.join(file).to_str().unwrap()), "{error}");
    error
}

#[tokio::test]
async fn a_flipped_bit_anywhere_is_repaired_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let (whole, _) = three_frames(dir.path()).await;
    let whole = [&whole[..], &[0; 40]].concat();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        std::fs::write(&path, &flipped).unwrap();
        let (log, _) = open(dir.path()).await.unwrap();
        assert_eq!((log.read(|log| log.last()), log.was_cut()), (Some(log_id(1, 1)), false), "byte {at}");
        assert_eq!(std::fs::read(&path).unwrap(), whole);
    }
}

#[tokio::test]
async fn worse_damage_is_kept_and_cut_and_told_until_it_is_cleared() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let (whole, last_frame) = three_frames(dir.path()).await;
    for at in (0..whole.len()).step_by(3) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0xc0;
        std::fs::write(&path, [&damaged[..], &[0; 1000]].concat()).unwrap();
        if at < 18 {
            assert!(refusal(dir.path(), "log").await.contains("is damaged"));
            continue;
        }
        for _ in 0..2 {
            let (log, _) = open(dir.path()).await.unwrap();
            assert!(log.was_cut(), "byte {at}");
            assert_eq!(log.read(|log| log.last()), (at >= last_frame).then_some(log_id(1, 0)));
        }
        let copy = dir.path().join(format!("cut-{:08x}", crc_fast::crc32_iscsi(&damaged)));
        assert_eq!(std::fs::read(copy).unwrap(), damaged);
        open(dir.path()).await.unwrap().0.clear_cut(&host(FaultyDisk::default())).await.unwrap();
        assert!(!open(dir.path()).await.unwrap().0.was_cut());
    }

    // After a clean stop no entry is in the last frame, so zeros in its place are no torn write.
    std::fs::write(&path, &whole).unwrap();
    open(dir.path()).await.unwrap().0.close().await;
    let mut closed = std::fs::read(&path).unwrap();
    closed[last_frame..whole.len()].fill(0);
    std::fs::write(&path, closed).unwrap();
    assert!(open(dir.path()).await.unwrap().0.was_cut());
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let (mut bytes, _) = three_frames(dir.path()).await;
    bytes[5] = 2;
    let checksum = crc_fast::crc32_iscsi(&bytes[..14]);
    bytes[14..18].copy_from_slice(&checksum.to_be_bytes());
    std::fs::write(dir.path().join("log"), bytes).unwrap();
    assert!(refusal(dir.path(), "log").await.contains("format version 2"));
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, machine) = open(dir.path()).await.unwrap();
    log.blocking_append((0..5).map(|index| entry(1, index, 10))).await.unwrap();
    machine.snapshots().save(snapshot(log_id(1, 3))).await.unwrap();
    log.purge(log_id(1, 2)).await.unwrap();
    log.close().await;
    for name in ["log", "snapshot"] {
        let path = dir.path().join(name);
        let whole = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert!(refusal(dir.path(), name).await.contains("missing"));
        let mut flipped = whole.clone();
        flipped[10] ^= 3;
        std::fs::write(&path, &flipped).unwrap();
        assert!(refusal(dir.path(), name).await.contains("checksum"));
        flipped[10] ^= 1;
        std::fs::write(&path, flipped).unwrap();
        open(dir.path()).await.unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), whole);
    }
    assert_eq!(open(dir.path()).await.unwrap().0.read(|log| log.entries.len()), 2);
}

#[tokio::test]
async fn a_snapshot_that_got_ahead_of_the_log_replaces_it() {
    // The log is shorter, shorter with a later term, and longer but different.
    for (term, length) in [(1, 3), (5, 3), (1, 20)] {
        let dir = tempfile::tempdir().unwrap();
        let (mut log, machine) = open(dir.path()).await.unwrap();
        log.blocking_append((0..length).map(|index| entry(term, index, 10))).await.unwrap();
        let last = log_id(4, 10);
        machine.snapshots().save(snapshot(last)).await.unwrap();
        for _ in 0..2 {
            let (log, _) = open(dir.path()).await.unwrap();
            assert_eq!(log.read(|log| (log.purged, log.last())), (Some(last), Some(last)));
        }
    }
}
