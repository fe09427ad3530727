//! One machine and its partition, for one leader epoch: [`Shard`].
//!
//! A step runs on the caller's thread under the shard's lock: the machine decides, its records are
//! appended and replayed, and the caller gets an [`Answer`] that waits for the commit. The next
//! step need not wait for that. The replica's lock is taken inside the shard's, never around it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_coordinator::transaction::Producer;
use tailrace_coordinator::{Effects, Stored, Ticket};
use tailrace_host::BoxFuture;
use tailrace_log::batch::{self, CheckedBatch, Marker};
use tailrace_partition::{AppendInfo, AppendOptions, Commit, Replica, VerificationGuard};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::answer::{Answer, as_coordinator};
use super::memory::Memory;
use super::{Context, Hosted, deadline, load, timer};
use crate::cluster::Broker;
use crate::services::gauge::Part;

/// Most loads take less, and a client that is turned away backs off or gives up.
const LOAD_WAIT: Duration = Duration::from_secs(2);

/// A step's records share a batch, and so one fate, up to this size.
const BATCH_BYTES: usize = 1 << 20;

/// What all of a runtime's shards have in common.
pub struct Common<M: Hosted> {
    pub broker: Arc<Broker>,
    pub dependencies: M::Dependencies,
    pub memory: Memory,
    pub(super) reads: Semaphore,
}

pub struct Shard<M: Hosted> {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
    pub common: Arc<Common<M>>,
    pub(super) state: Mutex<State<M>>,
    /// Wakes everyone who waits for a load to end.
    load_ended: Notify,
    /// When its log was restored, until [`Hosted::end_restore`] has run.
    restored: Mutex<Option<Timestamp>>,
}

pub(super) enum State<M: Hosted> {
    Loading,
    /// The last load failed, and another will be tried.
    Unreadable,
    Serving(Box<Serving<M>>),
    Closed,
}

pub(super) struct Serving<M: Hosted> {
    pub machine: M,
    /// The machine has replayed the log up to here, committed or not.
    end: Offset,
    /// At most one for each ticket that the machine keeps, which bounds them.
    pub waiting: BTreeMap<Ticket, oneshot::Sender<Answer<M::Reply>>>,
    last_ticket: Ticket,
    pub timer: Option<timer::Timer>,
    owes_sweep: bool,
    memory: Part,
}

/// What a step does to its machine, beyond the records that it yields.
#[derive(Clone, Copy)]
enum Step {
    /// Nothing that matters if the records are lost.
    OnlyRecords,
    /// It runs ahead of its records, so losing them means loading again.
    RunsAhead,
    /// Only records, which count once the transaction commits.
    Pending(Within),
}

/// The transaction that a step's records are part of.
#[derive(Clone, Copy)]
pub struct Within {
    pub producer: Producer,
    pub verification: Option<VerificationGuard>,
}

impl<M: Hosted> Shard<M> {
    pub(super) fn open(common: Arc<Common<M>>, replica: Arc<Replica>, epoch: LeaderEpoch) -> Arc<Self> {
        let state = Mutex::new(State::Loading);
        let origin = common.broker.env.image().origin(replica.id.topic).cloned();
        let restored = Mutex::new(origin.map(|it| it.restored.max(it.as_of)));
        let shard = Arc::new(Self { replica, epoch, common, state, load_ended: Notify::new(), restored });
        shard.common.broker.env.spawn(load::run(shard.clone()));
        shard
    }

    pub fn is_led(&self) -> bool {
        self.replica.leader_epoch() == Some(self.epoch)
    }

    /// Waiting requests are told that this is no longer their coordinator.
    pub(super) fn close(&self) {
        self.enter(State::Closed);
    }

    pub(super) fn enter(&self, next: State<M>) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Closed) {
            *state = next;
            self.load_ended.notify_waiters();
        }
    }

    /// Starts to serve a machine that has replayed the log up to `end`, all of it committed.
    pub(super) fn serve(self: &Arc<Self>, machine: M, end: Offset) {
        let (waiting, last_ticket) = (BTreeMap::new(), Ticket(0));
        let memory = self.common.memory.used.part(machine.memory_bytes());
        let serving = Serving { machine, end, waiting, last_ticket, timer: None, owes_sweep: true, memory };
        self.enter(State::Serving(Box::new(serving)));
        if let State::Serving(serving) = &mut *self.state.lock() {
            timer::set(self, serving);
            serving.machine.follow_up(self);
        }
        self.sweep(false);
    }

    pub fn is_loading(&self) -> bool {
        matches!(*self.state.lock(), State::Loading)
    }

    /// Waits briefly. If the load goes on, the step that follows is refused.
    pub async fn await_load(&self, deadline: Instant) {
        let ended = self.load_ended.notified();
        if self.is_loading() {
            timeout_at(deadline.min(Instant::now() + LOAD_WAIT), ended).await.ok();
        }
    }

    /// Runs a step that yields no records, and so works below the minimum of in-sync replicas too.
    pub fn read<T>(self: &Arc<Self>, look: impl FnOnce(&mut M, &Context) -> T) -> Answer<T> {
        self.step(None, |serving, context, _| look(&mut serving.machine, context))
    }

    /// Runs a step that leaves the machine sound even if its records cannot be appended.
    pub fn append<T>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut M, &Context, &mut Effects<M>) -> T,
    ) -> Answer<T> {
        self.append_within(None, decide)
    }

    /// Like [`Self::append`], inside a transaction if there is one.
    pub fn append_within<T>(
        self: &Arc<Self>,
        within: Option<Within>,
        decide: impl FnOnce(&mut M, &Context, &mut Effects<M>) -> T,
    ) -> Answer<T> {
        self.step(Some(within.map_or(Step::OnlyRecords, Step::Pending)), |serving, context, effects| {
            decide(&mut serving.machine, context, effects)
        })
    }

    /// The machine sees the marker before it can commit, so no reader finds older state after that.
    pub fn append_marker(&self, marker: Marker, now: Timestamp) -> Result<AppendInfo, ResponseError> {
        let State::Serving(serving) = &mut *self.state.lock() else {
            return Err(ResponseError::CoordinatorLoadInProgress);
        };
        let options = AppendOptions { epoch: Some(self.epoch), ..AppendOptions::default() };
        let written =
            self.replica.append(&marker.to_batch(), options, now).map_err(|refused| refused.error)?;
        if written.end > written.base && !written.duplicate {
            serving.machine.replay_marker(marker.producer, marker.outcome.committed);
            serving.end = written.end;
        }
        Ok(written)
    }

    /// Runs any other step. If its records cannot be appended, the shard loads again.
    pub fn change<T>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut M, &Context, &mut Effects<M>) -> T,
    ) -> Answer<T> {
        self.step(Some(Step::RunsAhead), |serving, context, effects| {
            decide(&mut serving.machine, context, effects)
        })
    }

    /// Runs a step at once, and returns a wait for the reply that this or a later step gives its ticket.
    pub fn ask(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut M, Ticket, &Context, &mut Effects<M>),
    ) -> BoxFuture<'static, Result<M::Reply, ResponseError>> {
        let (sender, reply) = oneshot::channel();
        let asked = self.step(Some(Step::RunsAhead), |serving, context, effects| {
            serving.last_ticket.0 += 1;
            serving.waiting.insert(serving.last_ticket, sender);
            decide(&mut serving.machine, serving.last_ticket, context, effects);
        });
        let broker = self.common.broker.clone();
        Box::pin(async move {
            match reply.await {
                Ok(answer) => answer.committed(deadline(&broker)).await,
                // Either the step was refused, or the machine was dropped later.
                Err(_) => asked.committed(deadline(&broker)).await.and(Err(ResponseError::NotCoordinator)),
            }
        })
    }

    /// Sweeps if topics went now, or if an earlier sweep could not be written.
    pub(super) fn sweep(self: &Arc<Self>, topics_went: bool) {
        let owed = self.owe_sweep(false) || topics_went;
        if owed && self.append(|machine, context, effects| machine.sweep(context, effects)).is_refused() {
            self.owe_sweep(true);
        }
    }

    /// Returns whether one was owed before. A shard that is not serving sweeps when it starts to.
    fn owe_sweep(&self, owes: bool) -> bool {
        match &mut *self.state.lock() {
            State::Serving(serving) => std::mem::replace(&mut serving.owes_sweep, owes),
            _ => false,
        }
    }

    /// `kind` is `None` for a step that writes nothing.
    fn step<T>(
        self: &Arc<Self>,
        kind: Option<Step>,
        decide: impl FnOnce(&mut Serving<M>, &Context, &mut Effects<M>) -> T,
    ) -> Answer<T> {
        if let Some(restored) = kind.and_then(|_| *self.restored.lock()) {
            let ended = self.take_step(Some(Step::RunsAhead), |serving, context, effects| {
                serving.machine.end_restore(restored, context, effects)
            });
            if let Err(error) = ended.value {
                return Answer::refused(error);
            }
            *self.restored.lock() = None;
        }
        self.take_step(kind, decide)
    }

    fn take_step<T>(
        self: &Arc<Self>,
        kind: Option<Step>,
        decide: impl FnOnce(&mut Serving<M>, &Context, &mut Effects<M>) -> T,
    ) -> Answer<T> {
        let (broker, mut state) = (&self.common.broker, self.state.lock());
        let serving = match &mut *state {
            State::Serving(serving) => serving,
            State::Loading => return Answer::refused(ResponseError::CoordinatorLoadInProgress),
            State::Unreadable => return Answer::refused(ResponseError::CoordinatorNotAvailable),
            State::Closed => return Answer::refused(ResponseError::NotCoordinator),
        };
        // Leadership and topics come from one image, so no offset is stored for a topic that the
        // next leader has yet to hear of, and would sweep away.
        let metadata = broker.brief_metadata();
        let led = metadata.image.partition(self.replica.id).filter(|led| led.leader_epoch == self.epoch);
        match led {
            None => return Answer::refused(ResponseError::NotCoordinator),
            Some(led) if led.has_successor() && broker.replicas.context.is_isolated() => {
                return Answer::refused(ResponseError::NotCoordinator);
            }
            Some(led) if kind.is_some() && !led.has_min_isr() => {
                return Answer::refused(ResponseError::CoordinatorNotAvailable);
            }
            Some(_) => {}
        }

        let context = Context::new(broker, &metadata.image);
        let mut effects = Effects::default();
        serving.machine.come_under(self.common.memory.pressure());
        let value = decide(serving, &context, &mut effects);
        let within = if let Some(Step::Pending(within)) = kind { Some(within) } else { None };
        if within.is_none() && !effects.records.is_empty() {
            serving.machine.complete(&context, &mut effects);
        }
        let answer = match self.store(serving, effects.records, within, context.now.wall) {
            Ok(Some(commit)) => Answer { value: Ok(value), commit: Some(commit) },
            Ok(None) => self.once_committed(value, serving.end),
            Err(refusal) if matches!(kind, Some(Step::RunsAhead)) => {
                *state = State::Loading;
                broker.env.spawn(load::run(self.clone()));
                return refusal;
            }
            Err(refusal) => refusal,
        };
        serving.memory.set(serving.machine.memory_bytes());
        for (ticket, reply) in effects.replies {
            if let Some(waiter) = serving.waiting.remove(&ticket) {
                waiter.send(self.once_committed(reply, serving.end)).ok();
            }
        }
        timer::set(self, serving);
        serving.machine.follow_up(self);
        answer
    }

    /// Appends records, and replays exactly those that the log took.
    fn store<T>(
        &self,
        serving: &mut Serving<M>,
        records: Vec<M::Record>,
        within: Option<Within>,
        now: Timestamp,
    ) -> Result<Option<Commit>, Answer<T>> {
        let (mut records, mut commit) = (records.into_iter(), None);
        while !records.as_slice().is_empty() {
            let mut batch = first_batch(records.as_slice(), now);
            let mut options = AppendOptions { epoch: Some(self.epoch), ..AppendOptions::default() };
            if let Some(Within { producer, verification }) = within {
                (batch, options.verification) =
                    (batch.in_transaction(producer.id, producer.epoch), verification);
            }
            let written = self.replica.append(&batch, options, now);
            let written = written.map_err(|refused| Answer::refused(as_coordinator(refused.error)))?;
            if written.end == written.base {
                // A hand-over is under way. The client is held until it can find the new leader.
                return Err(Answer { value: Err(ResponseError::NotCoordinator), commit: written.commit });
            }
            records.by_ref().take(batch.record_count()).for_each(|record| match within {
                Some(within) => serving.machine.replay_pending(within.producer.id, record),
                None => serving.machine.replay(record),
            });
            (serving.end, commit) = (written.end, written.commit);
        }
        Ok(commit)
    }

    fn once_committed<T>(&self, value: T, end: Offset) -> Answer<T> {
        match self.replica.commit_of(end, self.epoch) {
            Ok(commit) => Answer { value: Ok(value), commit },
            Err(error) => Answer::refused(as_coordinator(error)),
        }
    }
}

/// Encodes as many of the records as make a batch, and at least one.
fn first_batch(records: &[impl Stored], now: Timestamp) -> CheckedBatch {
    let (mut bytes, mut spans) = (Vec::with_capacity(256), Vec::new());
    for record in records {
        let start = bytes.len();
        record.encode_key(&mut bytes);
        let middle = bytes.len();
        let has_value = record.encode_value(&mut bytes);
        spans.push((start..middle, has_value.then_some(middle..bytes.len())));
        if bytes.len() >= BATCH_BYTES {
            break;
        }
    }
    batch::build(
        spans.into_iter().map(|(key, value)| (Some(&bytes[key]), value.map(|value| &bytes[value]))),
        now,
    )
}
