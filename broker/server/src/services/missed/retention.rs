//! Applies retention, once it is counted what that takes from each group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::{Loss, TRACES_FORMAT};
use tailrace_metadata::internal;
use tailrace_partition::{Phase, Replica};
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use super::{MissedRecords, count, losses};
use crate::services::lag::{LagScope, LagSnapshot};
use crate::services::shares::maintenance;
use crate::services::timers::TimerService;

/// Retention waits no longer for its count, since the disk does not.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_ROUND: Duration = Duration::from_secs(1);
/// Keeps a coordinator's answer within its limit.
const PARTITIONS_AT_ONCE: usize = 250;

/// A count that fails is made up for in a later round, by this leader or the next. It then goes by
/// offsets, since the records are gone.
pub(super) async fn apply_retention(missed: Arc<MissedRecords>, timers: Arc<TimerService>) {
    let mut counted = BTreeMap::<PartitionId, (LeaderEpoch, Offset)>::new();
    sleep(FIRST_ROUND.min(missed.broker.env.settings().retention_check_interval)).await;
    while *missed.broker.replicas.phase.borrow() < Phase::Closing {
        let (metadata, now) = (missed.broker.metadata(), missed.broker.env.now());
        let due = |it: &Replica| {
            it.due_start(now).map(|(epoch, start)| (epoch, timers.safe_start(it, epoch, start)))
        };
        let led: Vec<_> = metadata.replicas().filter_map(|it| Some((it.clone(), due(it)?))).collect();
        drop(metadata);
        let is_new = |id, due: (LeaderEpoch, Offset)| due.1 > Offset(0) && counted.get(&id) != Some(&due);
        let starts: BTreeMap<_, _> = led
            .iter()
            .filter(|(it, due)| is_new(it.id, *due))
            .map(|(it, (_, start))| (it.id, *start))
            .collect();
        let failed = count_losses(&missed, &starts, Instant::now() + PATIENCE).await;
        counted =
            led.iter().filter(|(it, _)| !failed.contains(&it.id)).map(|(it, due)| (it.id, *due)).collect();
        for (replica, (_, start)) in led.iter().filter(|(replica, _)| starts.contains_key(&replica.id)) {
            replica.expire_to(*start, missed.broker.env.now());
        }
        drop(led);
        sleep(missed.broker.env.settings().retention_check_interval).await;
    }
}

/// Counts what each group loses if these logs start at these offsets. Returns the logs for which that is not stored.
pub async fn count_losses(
    missed: &Arc<MissedRecords>,
    starts: &BTreeMap<PartitionId, Offset>,
    deadline: Instant,
) -> BTreeSet<PartitionId> {
    let image = missed.broker.env.image();
    if starts.is_empty() || image.topic_named(internal::OFFSETS.name).is_none() {
        return BTreeSet::new();
    }
    if image.format() < TRACES_FORMAT {
        return starts.keys().copied().collect();
    }
    // Each log's own partition, and those of its views.
    let mut shown = Vec::new();
    for topic in image.topics().filter(|topic| !topic.kind().is_internal()) {
        let [first, last] = [0, i32::MAX].map(|index| PartitionId { topic: image.backing(topic).id, index });
        shown.extend(
            starts.range(first..=last).map(|(log, _)| (PartitionId { topic: topic.id, ..*log }, *log)),
        );
    }
    let (mut failed, rounds) = (BTreeSet::new(), shown.len().div_ceil(PARTITIONS_AT_ONCE));
    for (done, some) in shown.chunks(PARTITIONS_AT_ONCE).enumerate() {
        let starts: BTreeMap<_, _> = some.iter().map(|(id, log)| (*id, starts[log])).collect();
        // Half of its time is left for storing the counts.
        let count_until = count::share_of(deadline, 2 * (rounds - done));
        let all = async {
            let snapshot = &missed.lag.snapshot(LagScope::readers_of(starts.keys().copied().collect())).await;
            let (of_queues, of_commits) = tokio::join!(
                biased;
                trim_queues(missed, snapshot, &starts, count_until),
                charge_commits(missed, snapshot, &starts, count_until),
            );
            let is_whole =
                snapshot.missing_shards == 0 && starts.keys().all(|id| snapshot.logs.contains_key(id));
            of_queues && of_commits && is_whole
        };
        if !timeout_at(deadline, all).await.unwrap_or(false) {
            failed.extend(some.iter().map(|(_, log)| *log));
        }
    }
    failed
}

async fn trim_queues(
    missed: &Arc<MissedRecords>,
    snapshot: &LagSnapshot,
    starts: &BTreeMap<PartitionId, Offset>,
    deadline: Instant,
) -> bool {
    let mut affected = Vec::new();
    for topic_lag in snapshot.topic_lags() {
        affected.extend(topic_lag.positions.iter().filter_map(|position| {
            let (queue, start) = (position.queue()?, *starts.get(&position.id)?);
            let may_lose = queue.frontier < start.0 || queue.unfinished > 0 || queue.waiting_letters > 0;
            may_lose.then_some((topic_lag.name, position.id, start))
        }));
    }
    // A group's queues are stored in one call, and no group waits for another's coordinator.
    let groups = affected.chunk_by(|a, b| a.0 == b.0).map(|queues| async move {
        let copies = maintenance::Copies::look_up(&missed.shares, queues[0].0).await;
        let trims = queues.iter().map(|&(group, id, start)| {
            maintenance::trim(&missed.shares, group, (id, start), &copies, deadline)
        });
        join_all(trims).await.iter().all(Result::is_ok)
    });
    !join_all(groups).await.contains(&false)
}

async fn charge_commits(
    missed: &Arc<MissedRecords>,
    snapshot: &LagSnapshot,
    starts: &BTreeMap<PartitionId, Offset>,
    deadline: Instant,
) -> bool {
    let mut behind = BTreeSet::new();
    // Consumers that never commit keep their places elsewhere, and may have read it all.
    for topic_lag in snapshot.topic_lags().filter(|it| it.has_commits) {
        behind.extend(topic_lag.positions.iter().filter(|it| it.queue().is_none()).filter_map(|position| {
            let from = Offset(position.first_unread()?.max(position.counted.expired_to));
            (from < *starts.get(&position.id)?).then_some((position.id, from, topic_lag.name))
        }));
    }
    let (counts, mut losses) = (behind.len(), Vec::<(&str, Loss)>::new());
    // From the end, so that each stretch of a log is read once, however many groups are behind it.
    for (partition, from, group) in behind.into_iter().rev() {
        let (end, nearer) = (starts[&partition], losses.last().filter(|(_, it)| it.partition == partition));
        let (until, later) = nearer.map_or((end, 0), |(_, it)| (it.offsets.start, it.records));
        let deadline = count::share_of(deadline, counts - losses.len());
        let records = later + count::count(&missed.broker, partition, from..until, deadline).await;
        losses.push((group, Loss { partition, offsets: from..end, records, is_unreadable: false }));
    }
    losses::send(&missed.coordinator, losses).await
}
