//! Looking for damage in stored batches: one task for the broker.
//!
//! It goes round all logs slowly, and at once to any place where a read or a follower has met
//! something wrong. `mending.rs` repairs what it finds.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tailrace_log::{Damage, Scrub, Scrubbed};
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::findings::Findings;
use super::{Replica, Role, View};
use crate::broker::Broker;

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

pub(super) async fn run(broker: Arc<Broker>) {
    let scrubber = Scrubber { broker: &broker, findings: &broker.replicas.findings, turn: ().into() };
    tokio::join!(biased; scrubber.follow_up(), scrubber.go_round());
}

struct Scrubber<'a> {
    broker: &'a Broker,
    findings: &'a Findings,
    /// Held from finding damage to mending it, so that one place is not counted twice.
    turn: tokio::sync::Mutex<()>,
}

/// One check.
struct Step {
    next: Offset,
    cost_bytes: u64,
    has_mended: bool,
}

impl Scrubber<'_> {
    async fn go_round(&self) {
        let node = &self.broker.node;
        let rate = node.settings().scrub_bytes_per_second;
        if rate == 0 {
            return;
        }
        // Each run begins somewhere else, so that frequent restarts leave no part unchecked.
        let origin = node.host.system.random() as u32;
        loop {
            let rest_until = Instant::now() + time_for(LEAST_ROUND_BYTES, rate).max(LEAST_ROUND);
            let view = self.broker.view();
            let stretches = node.host.blocking(move || stretches(&view)).await;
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
            timeout(RETRY_EVERY, self.findings.until_suspected()).await.ok();
            for (id, offset, _readers) in self.findings.take_suspects() {
                // A wrong length shows at the batch after it.
                self.check_urgently(id, offset + -1, 0).await;
                let (mut from, mut spent) = (offset, 0);
                while spent < STEP_BYTES as u64
                    && let Some(step) = self.check_urgently(id, from, STEP_BYTES).await
                {
                    (from, spent) = (step.next, spent + step.cost_bytes);
                    if step.has_mended {
                        // Damage comes in runs, which must not hold up the other suspects.
                        self.findings.suspect(id, from);
                        break;
                    }
                }
            }
            if Instant::now() >= retry_at {
                (retried, retry_at) = (self.findings.after(retried), Instant::now() + RETRY_EVERY);
                if let Some((id, offset)) = retried
                    && let Some(Step { has_mended: true, next, .. }) =
                        self.check_urgently(id, offset, 0).await
                {
                    self.findings.suspect(id, next);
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

    /// Checks some batches, and tries to mend the first damage among them. `None` if there is no
    /// more to be read.
    async fn check(&self, id: PartitionId, from: Offset, max_bytes: usize) -> Option<Step> {
        let _turn = self.turn.lock().await;
        let node = &self.broker.node;
        let replica = self.broker.view().replica(id).cloned();
        let this = replica.clone();
        let scrubbed = node.host.blocking(move || this?.scrub(from, max_bytes).map(Scrub::run)).await;
        let Some((replica, scrubbed)) = replica.zip(scrubbed) else {
            self.findings.forget(id, from..Offset(i64::MAX));
            return None;
        };
        let Scrubbed { next, bytes, damage } = scrubbed
            .inspect_err(|error| tracing::warn!(partition = replica.name, %error, "cannot check the log"))
            .ok()?;
        node.metrics.scrubbed(bytes);
        // Retention or a truncation may have taken what was damaged.
        self.findings.forget(id, from..damage.as_ref().map_or(next, |damage| damage.offset));
        let mended_until = match damage {
            Some(damage) => self.deal_with(&replica, damage).await,
            None => None,
        };
        let cost_bytes = bytes.max(LEAST_STEP_BYTES);
        Some(Step { next: mended_until.unwrap_or(next), cost_bytes, has_mended: mended_until.is_some() })
    }

    /// Returns where the mended batches end.
    async fn deal_with(&self, replica: &Arc<Replica>, Damage { offset, why }: Damage) -> Option<Offset> {
        let (metrics, partition) = (&self.broker.node.metrics, &replica.name);
        let is_new = self.findings.remember((replica.id, offset));
        if is_new {
            metrics.found_damage(1);
            tracing::error!(partition, %offset, why, "found a damaged batch");
        }
        match replica.mend(offset).await {
            Ok((source, mended)) => {
                let known = self.findings.forget(replica.id, mended.clone());
                metrics.found_damage((known == 0).into());
                metrics.repaired_damage(known.max(1));
                tracing::warn!(
                    partition,
                    %offset,
                    until = %mended.end,
                    %source,
                    "repaired the damage from another replica"
                );
                Some(mended.end)
            }
            Err(failure) => {
                let lasts = self.findings.note_failure((replica.id, offset));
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

fn stretches(view: &View) -> Vec<Stretch> {
    let all = view.replicas().map(|replica| {
        replica.with_log(|log| Stretch {
            id: replica.id,
            offsets: log.start()..log.end(),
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
