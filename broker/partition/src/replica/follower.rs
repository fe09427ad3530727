//! What a follower does with its leader's stream.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_log::{AppendError, AppendTime};
use tailrace_rpc::stream::halt::Reason;
use tailrace_rpc::stream::{Ack, Append, Corrupt, Follow, FollowerFrame, Term};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

use super::delayed_fetch::{FetchWatcher, Watchers};
use super::producer_budget::Room;
use super::work_queue::{Lane, Upstream, WorkQueue};
use super::{Inner, Replica, Role};

/// It lives under the append lock and ends with the leader epoch, so nothing of an old epoch is
/// written or acknowledged once a new one is known.
pub(super) struct Following {
    upstream: Upstream,
    lane: Lane,
    attempt: u32,
    step: Step,
    /// Whether the metadata that gave this role is out. Before that the lanes could not find the replica.
    announced: bool,
    /// Whether the lane's queue holds this partition.
    queued: bool,
    /// Whether the leader has yet to be told that its last batches failed their checks.
    got_corrupt: bool,
    /// Present once a consumer has read here.
    pub readers: Option<Watchers>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// The leader has yet to be told where the log ends.
    Unstated(Statement),
    Streaming {
        acked: Option<Ack>,
    },
    /// The log is being cut or restarted.
    Repairing,
    /// Taking nothing until the next maintenance. `declining` is a word still owed to the leader.
    Resting {
        declining: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Statement {
    Plain,
    Restarted,
    /// Cutting did not bring agreement, so the log's history is withheld, which asks for a restart.
    Lost,
}

impl Following {
    pub fn new(upstream: Upstream) -> Following {
        Following {
            upstream,
            lane: Lane::Live,
            attempt: 0,
            step: Step::Unstated(Statement::Plain),
            announced: false,
            queued: false,
            got_corrupt: false,
            readers: None,
        }
    }

    fn is_on(&self, queue: &Arc<WorkQueue>) -> bool {
        Arc::ptr_eq(self.upstream.queue(self.lane), queue)
    }
}

impl Inner {
    /// The follower's state, if the stream that `term` names is still the current one.
    pub(super) fn following(&mut self, term: &Term) -> Option<&mut Following> {
        match &mut self.role {
            Role::Follower(following) => (self.state.leader_epoch.0 == term.leader_epoch
                && following.attempt == term.attempt)
                .then_some(following),
            _ => None,
        }
    }
}

impl Replica {
    /// Has the lane's task come and ask what this partition has to say.
    pub(super) fn speak_soon(&self, inner: &mut Inner) {
        if let Role::Follower(following) = &mut inner.role
            && following.announced
            && !std::mem::replace(&mut following.queued, true)
        {
            following.upstream.queue(following.lane).push(self.id);
        }
    }

    pub(crate) fn announce(&self) {
        let mut inner = self.inner.lock();
        if let Role::Follower(following) = &mut inner.role {
            following.announced = true;
        } else if self.awaits_restored_records(&inner) {
            self.context.to_seed.notify_one();
        }
        self.speak_soon(&mut inner);
    }

    pub(super) fn step_to(&self, inner: &mut Inner, step: Step) {
        if let Role::Follower(following) = &mut inner.role {
            following.step = step;
        }
        inner.role.wake_readers();
        self.speak_soon(inner);
    }

    /// A consumer reads here only while records keep coming, and otherwise goes back to the leader.
    pub(super) fn add_reader(
        &self,
        inner: &mut Inner,
        watcher: &Arc<FetchWatcher>,
    ) -> Result<(), ResponseError> {
        let in_sync = inner.state.isr.contains(&self.context.env.id);
        let Role::Follower(following @ Following { step: Step::Streaming { .. }, .. }) = &mut inner.role
        else {
            return Err(ResponseError::NotLeaderOrFollower);
        };
        let is_first = following.readers.is_none();
        following.readers.get_or_insert_default().add(watcher);
        if is_first {
            self.speak_soon(inner);
        }
        if in_sync { Ok(()) } else { Err(ResponseError::NotLeaderOrFollower) }
    }

    /// The lane has a new connection, on which nothing has been stated yet.
    pub fn restate(&self, queue: &Arc<WorkQueue>) {
        let mut inner = self.inner.lock();
        if let Role::Follower(following @ Following { step: Step::Streaming { .. }, .. }) = &inner.role
            && following.is_on(queue)
        {
            self.step_to(&mut inner, Step::Unstated(Statement::Plain));
        }
    }

    /// Whether the lane with this queue has to keep a connection for this partition.
    pub fn follows_on(&self, queue: &Arc<WorkQueue>) -> bool {
        matches!(&self.inner.lock().role, Role::Follower(following) if following.is_on(queue))
    }

    /// Adds what this partition has to say to the lane's next frame.
    pub fn speak(self: &Arc<Self>, queue: &Arc<WorkQueue>, frame: &mut FollowerFrame) {
        let mut guard = self.inner.lock();
        let stored = guard.stored_end();
        let (is_sound, may_refill) = (guard.is_sound(), guard.may_refill(self.context.env.id));
        let Inner { role: Role::Follower(following), log, state, room, .. } = &mut *guard else { return };
        if !following.is_on(queue) {
            return;
        }
        following.queued = false;
        if let Step::Unstated(statement) = following.step {
            following.attempt += 1;
            if may_refill {
                following.step = Step::Repairing;
                let term = term_of(self.id, state.leader_epoch, following.attempt);
                return self.change_log(term, Replica::set_damaged_log_aside);
            } else if !is_sound {
                following.step = Step::Resting { declining: false };
                return frame.declines.push(term_of(self.id, state.leader_epoch, following.attempt));
            }
            following.step = Step::Streaming { acked: None };
            frame.follows.push(Follow {
                term: Some(term_of(self.id, state.leader_epoch, following.attempt)),
                last_epoch: log
                    .position()
                    .last_epoch
                    .filter(|_| statement != Statement::Lost)
                    .map(|epoch| epoch.0),
                end_offset: log.end().0,
                restarted: statement == Statement::Restarted,
                tombstone_horizon: log.tombstone_horizon().0,
            });
        }
        let term = term_of(self.id, state.leader_epoch, following.attempt);
        let has_readers = following.readers.is_some();
        let ack = Ack {
            term: Some(term),
            end_offset: stored.0,
            log_start: log.stored_start().0,
            has_readers,
            is_crowded: *room > Room::Enough,
        };
        match &mut following.step {
            Step::Streaming { acked } if *acked != Some(ack) => frame.acks.push(*acked.insert(ack)),
            Step::Resting { declining } if *declining => {
                *declining = false;
                frame.declines.push(term);
                if std::mem::take(&mut following.got_corrupt) {
                    frame.corrupt.push(Corrupt { term: Some(term), offset: log.end().0 });
                }
            }
            _ => {}
        }
    }

    /// Writes what the leader sent. The lane calls [`Replica::speak`] afterwards.
    pub fn replicate(self: &Arc<Self>, term: &Term, append: &Append, batches: &[u8], now: Timestamp) {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        if !inner.following(term).is_some_and(|following| matches!(following.step, Step::Streaming { .. })) {
            return;
        }
        if !batches.is_empty() {
            if inner.room == Room::Overdrawn
                || (!self.follows_into_reserve && !self.context.disk.admits_replica(batches.len()))
            {
                return self.step_to(inner, Step::Resting { declining: true });
            }
            let append_times = append.append_times.iter().map(|entry| AppendTime {
                offset: Offset(entry.offset),
                time: Timestamp(entry.append_time_ms),
            });
            let (append_times, current) = (append_times.collect::<Vec<_>>(), inner.state.leader_epoch);
            let appended = match append.batch_epoch.map(LeaderEpoch).filter(|epoch| *epoch <= current) {
                Some(epoch) => inner.log.append_of_epoch(batches, &append_times, epoch, now),
                None => inner.log.append_replicated(batches, &append_times, current, now),
            };
            if let Err(error) = appended {
                if let Some(following) = inner.following(term) {
                    following.got_corrupt = !matches!(error, AppendError::Io(_));
                }
                match &error {
                    AppendError::Io(error) => self.context.disk.note_write_error(&self.name, error),
                    _ => tracing::warn!(partition = self.name, %error, "refused the leader's batches"),
                }
                return self.step_to(inner, Step::Resting { declining: true });
            }
            self.sync_if_due(inner);
        }
        let (start, watermark) = (inner.log.start(), inner.log.high_watermark());
        inner.log.set_high_watermark(watermark.max(Offset(append.high_watermark)));
        inner.log.advance_start(Offset(append.log_start));
        if (inner.log.start(), inner.log.high_watermark()) != (start, watermark) {
            inner.role.wake_readers();
        }
    }

    /// The leader has ended the stream, and says what to do before following again.
    pub fn halt(self: &Arc<Self>, term: Term, reason: Reason) {
        let mut inner = self.inner.lock();
        let streaming =
            inner.following(&term).filter(|following| matches!(following.step, Step::Streaming { .. }));
        let Some(following) = streaming else { return };
        following.step = Step::Repairing;
        match reason {
            Reason::CatchingUp(catching_up) => {
                following.lane = if catching_up { Lane::CatchUp } else { Lane::Live };
                following.queued = false;
                self.step_to(&mut inner, Step::Unstated(Statement::Plain));
            }
            Reason::Diverged(diverged) => self.change_log(term, move |replica, inner| {
                replica.truncate(inner, LeaderEpoch(diverged.epoch), Offset(diverged.end_offset))
            }),
            Reason::Restart(restart) => self.change_log(term, move |replica, inner| {
                replica.restart(inner, Offset(restart.offset), &restart.state)
            }),
        }
    }

    /// Ends the stream of a follower whose log can no longer be trusted.
    pub(super) fn stop_following(&self, inner: &mut Inner) {
        if let Role::Follower(following) = &mut inner.role {
            // A cut that is on its way is void with the attempt.
            following.attempt += 1;
            self.step_to(inner, Step::Resting { declining: true });
        }
    }

    /// Lets a resting follower try again.
    pub(super) fn end_rest(&self, inner: &mut Inner) {
        let resting =
            matches!(inner.role, Role::Follower(Following { step: Step::Resting { declining: false }, .. }));
        if resting
            && inner.room < Room::Overdrawn
            && (self.follows_into_reserve || self.context.disk.admits_producer(0))
        {
            self.step_to(inner, Step::Unstated(Statement::Plain));
        }
    }
}

pub fn term_of(id: PartitionId, epoch: LeaderEpoch, attempt: u32) -> Term {
    let (topic_high, topic_low) = ((id.topic.0 >> 64) as u64, id.topic.0 as u64);
    Term { topic_high, topic_low, index: id.index, leader_epoch: epoch.0, attempt }
}

pub fn partition_of(term: &Term) -> PartitionId {
    PartitionId {
        topic: TopicId(u128::from(term.topic_high) << 64 | u128::from(term.topic_low)),
        index: term.index,
    }
}
