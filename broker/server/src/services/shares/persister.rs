//! A share group's one task on this broker: it stores its queues, and does what time calls for.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{NotLeaderOrFollower, UnknownServerError};
use tailrace_coordinator::queue::{Queue, Rules};
use tailrace_coordinator::{Now, Snapshot};
use tailrace_partition::{ApiError, Phase};
use tailrace_rpc::peer::queue_write::Kind;
use tailrace_rpc::peer::{QueueResult, QueueWrite, StoreQueuesResponse};
use tokio::time::{Instant, sleep, sleep_until};

use super::{GroupQueues, ShareManager, Slot, Stage, dead_letters, source_of, state_store, stored_budget};
use crate::services::coordinator;

/// How soon an idle queue learns that it was rewound, and a refused one is tried again.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(200);
/// These keep a call and its answer well within a message.
const MAX_OPENINGS: usize = 16;
const MAX_CALL_BYTES: usize = 4 << 20;

pub(super) async fn run(shares: Arc<ShareManager>, group: Arc<GroupQueues>) {
    let (mut updates, mut check_at, mut pause) =
        (shares.broker.replicas.updates.subscribe(), Instant::now() + CHECK_EVERY, FIRST_RETRY);
    let mut turn = 0;
    while *shares.broker.replicas.phase.borrow() < Phase::Closing {
        let is_check = Instant::now() >= check_at;
        if is_check {
            check_at = Instant::now() + CHECK_EVERY;
        }
        if is_check || updates.has_changed().unwrap_or(false) {
            updates.mark_unchanged();
            group.drop_stale(&shares, is_check);
        }
        turn += 1;
        let (writes, wake_at) = gather(&shares, &group, is_check, turn);
        if writes.is_empty() {
            if retire(&shares, &group) {
                return;
            }
            tokio::select! {
                biased;
                () = group.has_work.notified() => {}
                _ = updates.changed() => updates.mark_changed(),
                () = sleep_until(wake_at.map_or(check_at, |at| check_at.min(at))) => {}
            }
            continue;
        }
        match state_store::send(&shares, &group.id, writes.clone()).await {
            Some(response) => {
                group.take_results(&shares, &writes, response);
                pause = FIRST_RETRY;
            }
            None => {
                sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
            }
        }
    }
}

/// Under the lock that finds groups, so that no request holds one whose task has ended.
fn retire(shares: &ShareManager, group: &Arc<GroupQueues>) -> bool {
    let is_empty = || {
        let state = group.state.lock();
        state.sessions.is_empty() && state.slots.is_empty()
    };
    is_empty() && {
        let mut groups = shares.groups.lock();
        Arc::strong_count(group) == 2 && is_empty() && groups.remove(&group.id).is_some()
    }
}

/// What is to be stored now, and when time will next change a queue.
fn gather(
    shares: &Arc<ShareManager>,
    group: &Arc<GroupQueues>,
    is_check: bool,
    turn: usize,
) -> (Vec<QueueWrite>, Option<Instant>) {
    let (mut state, now) = (group.state.lock(), coordinator::now(&shares.broker));
    let (mut writes, mut openings, mut bytes, mut wake_at) = (Vec::new(), 0, 0, None);
    let is_read = !state.sessions.is_empty() || state.polled_at.is_some_and(|at| at.elapsed() < IDLE_LIMIT);
    let (is_check, count) = (is_check && is_read, state.slots.len());
    let letters_may_grow = !state.has_enough_letters && shares.letter_bytes.total() < stored_budget(shares);
    let mut slots: Vec<_> = state.slots.iter_mut().collect();
    // Or the last would never be stored while calls are full.
    slots.rotate_left(turn % count.max(1));
    for (id, slot) in slots {
        let kind = match &mut slot.stage {
            Stage::Opening(start) if openings < MAX_OPENINGS => {
                openings += 1;
                Some(Kind::OpenAt(start.0))
            }
            Stage::Open(queue) => {
                queue.expire(now.instant);
                queue.limit_letters(letters_may_grow);
                slot.letter_bytes.set(queue.letter_bytes());
                wake_at = wake_at.into_iter().chain(queue.next_deadline().map(Instant::from_std)).min();
                if is_check {
                    queue.touch();
                }
                if !slot.is_writing_letters && queue.dead().next().is_some() {
                    slot.is_writing_letters = true;
                    shares.broker.env.spawn(dead_letters::write_all(
                        shares.clone(),
                        group.clone(),
                        *id,
                        slot.owner,
                    ));
                }
                let changes = (bytes < MAX_CALL_BYTES).then(|| queue.changes(now)).flatten();
                changes.map(|it| it.encode()).inspect(|it| bytes += it.len()).map(|it| Kind::Save(it.into()))
            }
            _ => None,
        };
        let (partition, leader_epoch) = (|| Some((*id).into()), slot.source.epoch.0);
        writes.extend(kind.map(|kind| QueueWrite {
            partition: partition(),
            leader_epoch,
            owner: slot.owner,
            kind: Some(kind),
        }));
    }
    (writes, wake_at)
}

impl GroupQueues {
    /// Drops the queues whose leadership or source has changed, and at a check those that nobody uses.
    fn drop_stale(&self, shares: &ShareManager, is_check: bool) {
        let metadata = shares.broker.metadata();
        let (config, slots) = (self.config(&metadata), &mut self.state.lock().slots);
        let before = slots.len();
        slots.retain(|id, slot| {
            let is_spent = match &slot.stage {
                Stage::Refused(_) => true,
                Stage::Open(queue) if !queue.is_at_rest() => false,
                _ => slot.used_at.elapsed() > IDLE_LIMIT,
            };
            !(is_check && is_spent)
                && source_of(&metadata, &config, *id).is_ok_and(|source| source == slot.source)
        });
        if slots.len() < before {
            self.news.send_replace(());
        }
    }

    fn take_results(&self, shares: &ShareManager, writes: &[QueueWrite], response: StoreQueuesResponse) {
        let (state, now) = (&mut *self.state.lock(), coordinator::now(&shares.broker));
        (state.is_coordinator_full, state.has_enough_letters) =
            (response.is_full, response.has_enough_letters);
        let rules = state.rules();
        for (write, result) in writes.iter().zip(response.results) {
            let Some(id) = write.partition.as_ref().and_then(|it| it.id()) else { continue };
            let Some(slot) = state.slots.get_mut(&id).filter(|slot| slot.owner == write.owner) else {
                continue;
            };
            match &mut slot.stage {
                Stage::Open(queue) if result.refusal.is_empty() => queue.saved(),
                Stage::Open(_) => _ = state.slots.remove(&id),
                _ => slot.stage = opened(slot, result, &rules, now),
            }
        }
        self.news.send_replace(());
    }
}

fn opened(slot: &Slot, result: QueueResult, rules: &Rules, now: Now) -> Stage {
    if !result.refusal.is_empty() {
        // Consumers take the first for a reason to ask again, and show the second to their programs.
        let error = if result.is_passing { NotLeaderOrFollower } else { UnknownServerError };
        return Stage::Refused(ApiError { error, message: result.refusal });
    }
    match Snapshot::decode(&result.opened) {
        Ok(snapshot) => {
            let log_end = slot.source.replica.with_log(|log| log.end());
            Stage::Open(Box::new(Queue::restore(&snapshot, log_end, rules.clone(), now)))
        }
        Err(error) => Stage::Refused(ApiError { error: UnknownServerError, message: error.to_string() }),
    }
}
