//! Looking for damage in stored batches: one task for the broker.
//!
//! It goes round all logs slowly, and at once to any place where a read or a follower has met
//! something wrong. What it finds goes to `repair.rs`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tailrace_log::{Damage, Scrub, Scrubbed};
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::damage::DamageTracker;
use super::local_metadata::LocalMetadata;
use super::manager::ReplicaManager;
use super::{Replica, Role};

/// Read in one go. It is also more than a follower is sent of one partition at a time.
const STEP_BYTES: usize = 1 << 20;
/// What a step counts as at least, so that many small logs are not a storm of seeks.
const LEAST_STEP_BYTES: u64 = 64 << 10;
/// What a round counts as at least, so that a small broker is mostly at rest: about a minute at
/// the default rate.
const LEAST_ROUND_BYTES: u64 = 256 << 20;
const LEAST_ROUND: Duration = Duration::from_millis(100);
/// The pace for suspected and known damage, which clients can report as often as they like.
const URGENT_BYTES_PER_SECOND: u64 = 32 << 20;
const URGENT_PAUSE: Duration = Duration::from_millis(100);
/// One unrepaired place is tried again this often.
const RETRY_EVERY: Duration = Duration::from_secs(1);

impl Replica {
    /// It takes the partition's lock, so it is for threads that may wait.
    pub(super) fn scrub(&self, from: Offset, max_bytes: usize) -> Option<Scrub> {
        let inner = self.inner.lock();
        inner.log.scrub(from, max_bytes).filter(|_| !matches!(inner.role, Role::Closed))
    }
}

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let scrubber = Scrubber { manager: &manager, damage: &manager.context.damage, turn: ().into() };
    tokio::join!(biased; scrubber.follow_up(), scrubber.go_round());
}

struct Scrubber<'a> {
    manager: &'a ReplicaManager,
    damage: &'a DamageTracker,
    /// Held from finding damage to repairing it, so that one place is not counted twice.
    turn: tokio::sync::Mutex<()>,
}

/// One check.
struct Step {
    next: Offset,
    cost_bytes: u64,
    has_repaired: bool,
}

impl Scrubber<'_> {
    async fn go_round(&self) {
        let env = &self.manager.env;
        let rate = env.settings().scrub_bytes_per_second;
        if rate == 0 {
            return;
        }
        // Each run begins somewhere else, so that frequent restarts leave no part unchecked.
        let origin = env.host.system.random() as u32;
        loop {
            let rest_until = Instant::now() + time_for(LEAST_ROUND_BYTES, rate).max(LEAST_ROUND);
            let metadata = self.manager.metadata();
            let stretches = env.host.blocking(move || stretches(&metadata)).await;
            for (id, Range { mut start, end }) in round(stretches, origin) {
                while start < end
                    && let Some(step) = self.check(id, start, STEP_BYTES).await
                {
                    start = step.next;
                    sleep(time_for(step.cost_bytes, rate)).await;
                }
            }
            sleep_until(rest_until).await;
        }
    }

    async fn follow_up(&self) {
        let (mut retried, mut retry_at) = (None, Instant::now());
        loop {
            timeout(RETRY_EVERY, self.damage.until_suspected()).await.ok();
            for (id, offset, _readers) in self.damage.take_suspects() {
                // A wrong length shows at the batch after it.
                self.check_urgently(id, offset + -1, 0).await;
                let (mut from, mut spent) = (offset, 0);
                while spent < STEP_BYTES as u64
                    && let Some(step) = self.check_urgently(id, from, STEP_BYTES).await
                {
                    (from, spent) = (step.next, spent + step.cost_bytes);
                    if step.has_repaired {
                        // Damage comes in runs, which must not hold up the other suspects.
                        self.damage.suspect(id, from);
                        break;
                    }
                }
            }
            if Instant::now() >= retry_at {
                (retried, retry_at) = (self.damage.after(retried), Instant::now() + RETRY_EVERY);
                if let Some((id, offset)) = retried
                    && let Some(Step { has_repaired: true, next, .. }) =
                        self.check_urgently(id, offset, 0).await
                {
                    self.damage.suspect(id, next);
                }
            }
            sleep(URGENT_PAUSE).await;
        }
    }

    async fn check_urgently(&self, id: PartitionId, from: Offset, max_bytes: usize) -> Option<Step> {
        let step = self.check(id, from, max_bytes).await?;
        sleep(time_for(step.cost_bytes, URGENT_BYTES_PER_SECOND)).await;
        Some(step)
    }

    /// Checks some batches, and tries to repair the first damage among them. `None` if there is no
    /// more to be read.
    async fn check(&self, id: PartitionId, from: Offset, max_bytes: usize) -> Option<Step> {
        let _turn = self.turn.lock().await;
        let env = &self.manager.env;
        let replica = self.manager.metadata().replica(id).cloned();
        let this = replica.clone();
        let scrubbed = env.host.blocking(move || this?.scrub(from, max_bytes).map(Scrub::run)).await;
        let Some((replica, scrubbed)) = replica.zip(scrubbed) else {
            self.damage.forget(id, from..Offset(i64::MAX));
            return None;
        };
        let Scrubbed { next, bytes, damage } = scrubbed
            .inspect_err(|error| tracing::warn!(partition = replica.name, %error, "cannot check the log"))
            .ok()?;
        env.metrics.scrubbed(bytes);
        // Retention or a truncation may have taken what was damaged.
        self.damage.forget(id, from..damage.as_ref().map_or(next, |damage| damage.offset));
        let repaired_until = match damage {
            Some(damage) => self.deal_with(&replica, damage).await,
            None => None,
        };
        let cost_bytes = bytes.max(LEAST_STEP_BYTES);
        Some(Step {
            next: repaired_until.unwrap_or(next),
            cost_bytes,
            has_repaired: repaired_until.is_some(),
        })
    }

    /// Returns where the repaired batches end.
    async fn deal_with(&self, replica: &Arc<Replica>, Damage { offset, why }: Damage) -> Option<Offset> {
        let (metrics, partition) = (&self.manager.env.metrics, &replica.name);
        let is_new = self.damage.remember((replica.id, offset));
        if is_new {
            metrics.found_damage(1);
            tracing::error!(partition, %offset, why, "found a damaged batch");
        }
        match replica.repair(offset).await {
            Ok((source, repaired)) => {
                let known = self.damage.forget(replica.id, repaired.clone());
                metrics.found_damage((known == 0).into());
                metrics.repaired_damage(known.max(1));
                tracing::warn!(
                    partition,
                    %offset,
                    until = %repaired.end,
                    %source,
                    "repaired the damage from another replica"
                );
                Some(repaired.end)
            }
            Err(failure) => {
                let lasts = self.damage.note_failure((replica.id, offset));
                if is_new {
                    tracing::error!(
                        partition,
                        %offset,
                        why = failure.why,
                        "cannot repair the damage for now; nothing is cut, and readers get an error there"
                    );
                }
                if lasts {
                    replica.refill_if_vouched_for(&failure.useless, offset, &why).await;
                    if failure.is_final && !failure.useless.is_empty() && failure.useless == replica.others()
                    {
                        replica.cut_if_uncommitted(offset, &why).await;
                    }
                }
                None
            }
        }
    }
}

fn time_for(bytes: u64, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)
}

/// What a log holds as a round begins. What is appended later waits for the next round, or a busy
/// log would hold this one up for ever.
struct Stretch {
    id: PartitionId,
    offsets: Range<Offset>,
    cost_bytes: u64,
}

fn stretches(metadata: &LocalMetadata) -> Vec<Stretch> {
    let all = metadata.replicas().map(|replica| {
        replica.with_log(|log| Stretch {
            id: replica.id,
            offsets: log.local_start()..log.end(),
            cost_bytes: log.size_bytes().max(LEAST_STEP_BYTES),
        })
    });
    all.filter(|stretch| !stretch.offsets.is_empty()).collect()
}

/// Everything once, beginning `origin / 2³²` of the way through the bytes.
fn round(stretches: Vec<Stretch>, origin: u32) -> Vec<(PartitionId, Range<Offset>)> {
    let total: u128 = stretches.iter().map(|stretch| u128::from(stretch.cost_bytes)).sum();
    let mut skipped = (total * u128::from(origin)) >> 32;
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for Stretch { id, offsets: Range { start, end }, cost_bytes } in stretches {
        let part = skipped.min(cost_bytes.into());
        skipped -= part;
        let split = start + ((end - start) as u128 * part / u128::from(cost_bytes)) as i64;
        last.push((id, start..split));
        first.push((id, split..end));
    }
    first.into_iter().chain(last).filter(|(_, offsets)| !offsets.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tailrace_types::TopicId;

    use super::*;

    #[test]
    fn a_round_covers_everything_once_and_may_begin_anywhere() {
        let all: Vec<_> = (0..3).flat_map(|index| (10..14).map(move |offset| (index, offset))).collect();
        let mut beginnings = BTreeSet::new();
        for origin in (0..=u32::MAX).step_by(1 << 26).chain([u32::MAX]) {
            let stretches = (0..3).map(|index| Stretch {
                id: PartitionId { topic: TopicId(1), index },
                offsets: Offset(10)..Offset(14),
                cost_bytes: 1000 << index,
            });
            let round = round(stretches.collect(), origin).into_iter();
            let mut visited: Vec<_> = round
                .flat_map(|(id, offsets)| (offsets.start.0..offsets.end.0).map(move |at| (id.index, at)))
                .collect();
            beginnings.insert(visited[0]);
            visited.sort();
            assert_eq!(visited, all);
        }
        assert_eq!(Vec::from_iter(beginnings), all);
    }
}
