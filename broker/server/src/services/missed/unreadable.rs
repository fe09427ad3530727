//! Charges the records that views' filters could not read to the groups whose commits have passed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_coordinator::{Loss, TRACES_FORMAT};
use tailrace_types::{Offset, PartitionId, Timestamp};
use tokio::time::sleep;

use super::{MissedRecords, losses};
use crate::services::lag::LagScope;

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A consumer that never joins its group is first heard of at a commit, after it has read for a while.
const BEFORE_FIRST_COMMIT_MS: i64 = 60_000;

/// A fetch names no group, so it goes by times: a group has not read what was met before it began, or after it
/// had committed past that.
pub(super) async fn charge_groups(missed: Arc<MissedRecords>) {
    // The commits of the last round that was stored. All before them is dealt with.
    let mut judged = BTreeMap::<(String, PartitionId), Offset>::new();
    loop {
        sleep(CHECK_EVERY).await;
        let met = missed
            .broker
            .replicas
            .context
            .unreadable
            .recent(&missed.broker.metadata(), missed.broker.env.now());
        judged.retain(|(_, id), _| met.contains_key(id));
        if met.is_empty() || missed.broker.env.image().format() < TRACES_FORMAT {
            continue;
        }
        let snapshot = missed.lag.snapshot(LagScope::readers_of(met.keys().copied().collect())).await;
        let (now, mut losses, mut commits) = (missed.broker.env.now(), Vec::new(), BTreeMap::new());
        let ago = |ms: u64| Timestamp(now.0.saturating_sub_unsigned(ms));
        for topic_lag in snapshot.topic_lags() {
            let slack_ms = if topic_lag.group.reported.generation == 0 { BEFORE_FIRST_COMMIT_MS } else { 0 };
            let since_ms = topic_lag.group.topics.get(&topic_lag.topic.id).and_then(|it| it.since_ms);
            let since = Timestamp(since_ms.unwrap_or(0).saturating_sub(slack_ms));
            losses.extend(topic_lag.committed().filter(|it| it.queue().is_none()).filter_map(|position| {
                let (met, commit, key) =
                    (met.get(&position.id)?, position.commit?, (topic_lag.name.into(), position.id));
                let from = judged.get(&key).copied().unwrap_or_else(|| {
                    let known = [commit.oldest, (commit.offset, commit.still_ms)];
                    known
                        .map(|(offset, ms)| met.passed_before(Offset(offset), ago(ms)))
                        .into_iter()
                        .fold(Offset(0), Offset::max)
                });
                commits.insert(key, Offset(commit.offset));
                let passed = from.max(Offset(position.counted.unreadable_to))..Offset(commit.offset);
                let (offsets, records) = met.within(passed, since)?;
                Some((topic_lag.name, Loss { partition: position.id, offsets, records, is_unreadable: true }))
            }));
        }
        if losses::send(&missed.coordinator, losses).await {
            judged = commits;
        }
    }
}
