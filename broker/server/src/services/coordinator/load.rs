//! Rebuilds a shard's machine from its partition, away from the threads that serve sockets.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use kafka_protocol::ResponseError;
use tailrace_coordinator::Stored;
use tailrace_log::Read;
use tailrace_log::batch::{Item, RecordView, for_each_item};
use tailrace_partition::Replica;
use tailrace_types::{Offset, Timestamp};
use tokio::time::sleep;

use super::shard::{Shard, State};
use super::{Hosted, now};

/// Read in one turn. Between turns other shards load, and a lost leadership is noticed.
const CHUNK_BYTES: usize = 1 << 20;

/// A damaged segment may be repaired from another replica meanwhile.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// The shard must not be serving, so that nothing is appended meanwhile.
pub(super) async fn run<M: Hosted>(shard: Arc<Shard<M>>) {
    let mut pause = FIRST_RETRY;
    while shard.is_led() {
        match replay(&shard).await {
            Ok((mut machine, end)) => {
                if await_commit(&shard, end).await {
                    machine.resume(now(&shard.common.broker));
                    return shard.serve(machine, end);
                }
                break;
            }
            // Skipping a record could hand a consumer an old offset, so the shard stays out of service.
            Err(error) if shard.is_led() => {
                tracing::error!(partition = shard.replica.name, "cannot load a coordinator: {error:#}");
                shard.enter(State::Unreadable);
                sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
            }
            Err(_) => break,
        }
    }
    shard.close();
}

async fn replay<M: Hosted>(shard: &Shard<M>) -> anyhow::Result<(M, Offset)> {
    let mut machine = M::empty(shard.common.broker.env.settings());
    let (mut from, end, mut horizon) =
        shard.replica.with_log(|log| (log.start(), log.end(), log.tombstone_horizon()));
    while from < end {
        let _turn = shard.common.reads.acquire().await?;
        anyhow::ensure!(shard.is_led(), "the leadership has moved");
        let (replica, now) = (shard.replica.clone(), shard.common.broker.env.now());
        let job = move || replay_chunk(&mut machine, &replica, from, end, now).map(|next| (machine, next));
        let (chunk_start, replayed) = (from, shard.common.broker.env.host.blocking(job).await);
        (machine, from) = replayed.with_context(|| format!("reading from offset {from}"))?;
        // Compaction may have dropped the tombstone or the marker of something that was replayed.
        let (start, new_horizon) = shard.replica.with_log(|log| (log.start(), log.tombstone_horizon()));
        if std::mem::replace(&mut horizon, new_horizon) != new_horizon && chunk_start < new_horizon {
            (machine, from) = (M::empty(shard.common.broker.env.settings()), start);
        }
    }
    Ok((machine, end))
}

/// Returns the offset to carry on from.
fn replay_chunk<M: Hosted>(
    machine: &mut M,
    replica: &Replica,
    from: Offset,
    end: Offset,
    now: Timestamp,
) -> anyhow::Result<Offset> {
    let slice = match replica.with_log(|log| log.read_checked(from, end, CHUNK_BYTES, true, now)) {
        Read::Ready(slice) => Some(slice),
        Read::Cold(cold) => cold.run().inspect_err(|error| replica.suspect_cause_of(error))?,
        Read::Nothing => bail!("the log has no records there"),
    };
    // Compaction has replaced the segment.
    let Some(slice) = slice else { return Ok(from) };
    let mut batches = Vec::new();
    slice.range.read_into(&mut batches)?;
    let mut failure = None;
    let next = for_each_item(&batches, |item| match item {
        Item::Marker(marker, _) => machine.replay_marker(marker.producer, marker.outcome.committed),
        Item::Record(RecordView { offset, key, value, .. }, producer) => {
            match (M::Record::decode(key.unwrap_or_default(), value), producer) {
                (Ok(record), None) => machine.replay(record),
                (Ok(record), Some(producer)) => machine.replay_pending(producer, record),
                (Err(error), _) => _ = failure.get_or_insert_with(|| anyhow!("at offset {offset}: {error}")),
            }
        }
    })?;
    match failure {
        Some(failure) => Err(failure),
        None => next.filter(|next| *next == slice.next).context("a batch is cut short"),
    }
}

/// Whether everything below `end` was committed under the shard's epoch.
async fn await_commit<M: Hosted>(shard: &Shard<M>, end: Offset) -> bool {
    let mut updates = shard.common.broker.replicas.updates.subscribe();
    loop {
        let outcome = match shard.replica.commit_of(end, shard.epoch) {
            Ok(Some(commit)) => commit.await,
            other => other.map(drop),
        };
        match outcome {
            Ok(()) => return true,
            Err(_) if !shard.is_led() => return false,
            // Only a new image can bring more replicas into sync.
            Err(ResponseError::NotEnoughReplicas) => _ = updates.changed().await,
            // The broker is cut off, which can end without a new image.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
