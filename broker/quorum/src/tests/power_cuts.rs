//! Seeded runs of the store on a disk that fails in the middle of things and then loses power.

use std::io;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use openraft::LogIdOptionExt;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use tailrace_host::Host;
use tailrace_memory_disk::MemoryDisk;

use super::harness::{Text, host};
use super::store::{entry, snapshot};
use crate::raft::{LogId, Vote};
use crate::store::{self, Log, LogStore, Machine};

async fn open(disk: &MemoryDisk) -> io::Result<(LogStore, Machine)> {
    let host = Host { disk: disk.incarnation(), ..host(disk.clone()) };
    store::open(&host, Path::new("/quorum"), Arc::new(Text::default()), None).await
}

/// Does one thing that raft might, and resolves once it is durable.
async fn step(rng: &mut Rng, store: &mut LogStore, machine: &Machine) -> io::Result<()> {
    let log = store.read(Log::clone);
    let term = log.vote.map_or(0, |vote| vote.leader_id.term);
    let covered = machine.snapshots().current().and_then(|snapshot| snapshot.meta.last_log_id);
    let settled = covered.max(log.committed);
    let unsettled: Vec<LogId> =
        log.entries.range(settled.next_index()..).map(|(_, entry)| entry.log_id).collect();
    match (rng.u8(..10), rng.choice(unsettled)) {
        (0, _) => store.save_vote(&Vote::new(term + 1, 1.into())).await,
        (1, Some(id)) => store.truncate_after(Some(id)).await,
        (2, Some(id)) => {
            store.save_committed(Some(id)).await?;
            store.save_vote(&Vote::new(term, 1.into())).await
        }
        (3, Some(id)) => {
            machine.snapshots().save(snapshot(id)).await?;
            store.purge(id).await?;
            store.truncate_after(log.last()).await
        }
        _ => {
            let first = log.last().next_index();
            let entries: Vec<_> =
                (first..=first + rng.u64(..3)).map(|index| entry(term, index, rng.usize(..9000))).collect();
            store.blocking_append(entries).await.map_err(|error| io::Error::other(error.to_string()))
        }
    }
}

#[tokio::test]
async fn what_was_acknowledged_survives_and_the_rest_is_whole_or_absent() {
    let (mut kept, mut lost) = (0, 0);
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let disk = MemoryDisk::new(rng.fork());
        let (mut store, mut machine) = open(&disk).await.unwrap();
        store.blocking_append([entry(0, 0, 1)]).await.unwrap();
        for round in 0..10 {
            let most = if rng.bool() { 20 } else { 200 };
            disk.fail_after(rng.u64(..most));
            let mut acknowledged = store.read(Log::clone);
            while step(&mut rng, &mut store, &machine).await.is_ok() {
                acknowledged = store.read(Log::clone);
            }
            let attempted = store.read(Log::clone);
            store.close().await;

            // A process may also die, start again, and lose power during or after its recovery.
            let mut recovered = None;
            if rng.bool() {
                disk.crash();
                disk.fail_after(rng.u64(..30));
                recovered = open(&disk).await.ok().map(|(store, _)| store.read(Log::clone));
            }
            disk.power_cut();
            let reopened = open(&disk).await;
            (store, machine) = reopened.unwrap_or_else(|error| panic!("seed {seed}, round {round}: {error}"));
            let found = store.read(Log::clone);
            assert!(!store.was_cut(), "seed {seed}, round {round}: a torn write was taken for damage");
            assert!(found == acknowledged || found == attempted, "seed {seed}, round {round}");
            assert!(recovered.is_none_or(|recovered| recovered == found), "seed {seed}, round {round}");
            if acknowledged != attempted {
                *(if found == attempted { &mut kept } else { &mut lost }) += 1;
            }
        }
    }
    assert!(kept > 5 && lost > 5, "{kept} interrupted writes were kept and {lost} lost");
}

#[tokio::test]
async fn a_restart_after_a_failed_sync_believes_only_the_device() {
    // The large entry makes the file grow in the same sync.
    for (seed, bytes) in (0..6).zip([1, 3 << 20, 3 << 20, 3 << 20, 3 << 20, 3 << 20]) {
        let disk = MemoryDisk::new(Rng::with_seed(seed));
        let (mut store, _machine) = open(&disk).await.unwrap();
        store.blocking_append([entry(0, 0, 1)]).await.unwrap();
        disk.fail_next_sync();
        assert!(store.blocking_append([entry(0, 1, bytes)]).await.is_err());

        disk.crash();
        let (mut store, _machine) = open(&disk).await.unwrap();
        assert_eq!(store.read(Log::last).next_index(), 1);
        store.blocking_append([entry(1, 1, 1)]).await.unwrap();
        let acknowledged = store.read(Log::clone);
        disk.power_cut();
        assert_eq!(open(&disk).await.unwrap().0.read(Log::clone), acknowledged);
    }
}
