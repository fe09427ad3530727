//! A schedule topic's end of forwarding: [`Forwarder`] sends committed records to the topic's shard.
//!
//! The shard keeps each partition's position with its records, so a new leader on either side goes on from there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, NotEnoughReplicas};
use parking_lot::Mutex;
use tailrace_log::Slice;
use tailrace_metadata::Command;
use tailrace_partition::{ApiError, DelayedFetch, FetchParams, FetchWatcher, LocalMetadata, Replica, refuse};
use tailrace_rpc::peer::{SchedulePart, ScheduleRequest};
use tailrace_timers::Position;
use tailrace_types::{LeaderEpoch, Offset, PartitionId, TopicId};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::{TimerService, intake, leader_of};

/// Of one call, and of one partition in it. The first batch goes whatever its size.
const CALL_BYTES: usize = 2 << 20;
const PART_BYTES: usize = 1 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(5);
const LAST_RETRY: Duration = Duration::from_millis(200);
/// How often it asks what another leader has forwarded, for the producers that wait here.
const POLL: Duration = Duration::from_millis(10);
/// Once calls have failed for this long, writes are refused. They would only time out, and be repeated.
const PATIENCE: Duration = Duration::from_secs(1);

/// Resolves once the shard has the records. It fails only if their topic is deleted.
pub type Scheduled = oneshot::Receiver<()>;

#[derive(Default)]
pub(super) struct Forwarder {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    /// What the shard last said of each partition, and under which of its leader epochs.
    known: BTreeMap<i32, (Option<Position>, LeaderEpoch)>,
    /// The partitions that may have something to forward. It has a task only while there are any.
    busy: BTreeSet<i32>,
    waiters: BTreeMap<i32, Vec<(Position, oneshot::Sender<()>)>>,
    has_task: bool,
    /// Since when calls have failed, and why the last did.
    failure: Option<(Instant, String)>,
}

impl TimerService {
    /// Whether a schedule topic takes writes now.
    pub fn admit(&self, schedule: TopicId) -> Result<(), ApiError> {
        let Some(forwarder) = self.forwarders.lock().get(&schedule).cloned() else { return Ok(()) };
        match &forwarder.state.lock().failure {
            Some((since, why)) if since.elapsed() >= PATIENCE => refuse(NotEnoughReplicas, why),
            _ => Ok(()),
        }
    }

    /// For the records before `end` in the log of this leader epoch.
    pub fn scheduled(self: &Arc<Self>, id: PartitionId, end: Offset, epoch: LeaderEpoch) -> Scheduled {
        let (waiter, scheduled) = oneshot::channel();
        self.forward(id, Some((Position { offset: end, epoch }, waiter)));
        scheduled
    }

    pub fn has_waiting_producers(&self) -> bool {
        let is_awaited = |forwarder: &Arc<Forwarder>| {
            forwarder.state.lock().waiters.values().flatten().any(|(_, waiter)| !waiter.is_closed())
        };
        self.forwarders.lock().values().any(is_awaited)
    }

    /// The start, up to `wanted`, that a leader's log may have without losing a record that its shard lacks.
    pub fn safe_start(self: &Arc<Self>, replica: &Replica, epoch: LeaderEpoch, wanted: Offset) -> Offset {
        let id = replica.id;
        if self.broker.brief_metadata().image.topic(id.topic).is_none_or(|it| it.kind().target().is_none()) {
            return wanted;
        }
        let start = replica.with_log(|log| log.start()).min(wanted);
        let known =
            self.forwarders.lock().get(&id.topic).and_then(|it| it.state.lock().known.get(&id.index)?.0);
        let forwarded = known.filter(|it| it.epoch == epoch).map_or(start, |it| it.offset);
        if forwarded < wanted {
            self.forward(id, None);
        }
        forwarded.clamp(start, wanted)
    }

    /// A new leader, of a partition or of its shard, may lack records that the other has.
    pub(super) fn review_forwarders(self: &Arc<Self>, metadata: &LocalMetadata) {
        let mut forwarders = self.forwarders.lock();
        forwarders.values().for_each(|forwarder| forwarder.wake.notify_one());
        forwarders.retain(|id, _| metadata.image.topic(*id).is_some());
        drop(forwarders);
        for (id, state) in metadata.image.schedules().flat_map(|topic| topic.partitions()) {
            let replica = metadata.replica(id).filter(|_| state.leader == Some(self.broker.id));
            if replica.is_none_or(|replica| replica.with_log(|log| log.end()) == Offset(0)) {
                continue;
            }
            let known = self
                .forwarders
                .lock()
                .get(&id.topic)
                .and_then(|it| it.state.lock().known.get(&id.index).copied());
            let known = known.and_then(|(position, shard_epoch)| Some((position?.epoch, shard_epoch)));
            if known.is_none() || known != Some(state.leader_epoch).zip(shard_epoch(metadata, id.topic)) {
                self.forward(id, None);
            }
        }
    }

    fn forward(self: &Arc<Self>, id: PartitionId, waiter: Option<(Position, oneshot::Sender<()>)>) {
        let forwarder = self.forwarders.lock().entry(id.topic).or_default().clone();
        let state = &mut *forwarder.state.lock();
        state.busy.insert(id.index);
        waiter.into_iter().for_each(|waiter| state.waiters.entry(id.index).or_default().push(waiter));
        forwarder.wake.notify_one();
        if !std::mem::replace(&mut state.has_task, true) {
            let (service, forwarder) = (self.clone(), forwarder.clone());
            let (fetch, watchers, turn, must_ask) = Default::default();
            self.broker
                .env
                .spawn(Task { service, forwarder, topic: id.topic, fetch, watchers, turn, must_ask }.run());
        }
    }
}

fn shard_epoch(metadata: &LocalMetadata, schedule: TopicId) -> Option<LeaderEpoch> {
    Some(metadata.image.partition(metadata.image.timer_shard_of(schedule)?)?.leader_epoch)
}

struct Task {
    service: Arc<TimerService>,
    forwarder: Arc<Forwarder>,
    topic: TopicId,
    fetch: Arc<DelayedFetch>,
    watchers: BTreeMap<i32, Arc<FetchWatcher>>,
    /// The partition that goes first in the next call.
    turn: i32,
    /// After a failed call it only asks, so as not to send the same records in vain again and again.
    must_ask: bool,
}

enum Round {
    Done,
    OnlyAsked,
}

/// What one partition has for the shard.
enum Work {
    Nothing,
    /// Its records, or the end of a transaction, have yet to be committed.
    Later,
    /// Only the question where the shard is.
    Ask,
    Send {
        expected: Option<Position>,
        from: Position,
        batches: Option<Slice>,
    },
}

impl Task {
    async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        loop {
            let metadata = self.service.broker.metadata();
            {
                let state = &mut *self.forwarder.state.lock();
                if metadata.image.topic(self.topic).is_none() {
                    *state = State::default();
                }
                if state.busy.is_empty() {
                    (state.has_task, state.failure) = (false, None);
                    return;
                }
            }
            let outcome = self.round(metadata).await;
            self.must_ask = outcome.is_err();
            match outcome {
                // A shard that answers may still refuse records, as on a full disk.
                Ok(Round::OnlyAsked) => {}
                Ok(Round::Done) => (self.forwarder.state.lock().failure, pause) = (None, FIRST_RETRY),
                Err(why) => {
                    {
                        let failure = &mut self.forwarder.state.lock().failure;
                        *failure =
                            Some((failure.take().map_or_else(Instant::now, |(since, _)| since), why.clone()));
                    }
                    if pause == LAST_RETRY {
                        self.service.warning.log(
                            "records cannot be scheduled",
                            &self.topic.to_string(),
                            &why,
                        );
                    }
                    sleep(pause).await;
                    pause = LAST_RETRY.min(pause * 2);
                }
            }
        }
    }

    /// Makes one call, or waits until there may be something for one.
    async fn round(&mut self, metadata: Arc<LocalMetadata>) -> Result<Round, String> {
        self.fetch.take_ready();
        // Taken, so that a write which comes during the round is not forgotten at its end.
        let mut busy = Vec::from_iter(std::mem::take(&mut self.forwarder.state.lock().busy));
        let passed = busy.partition_point(|index| *index < self.turn);
        busy.rotate_left(passed);
        let (mut parts, mut bytes, mut still_busy, mut failure) = (Vec::new(), 0, Vec::new(), None);
        for index in busy {
            let work = match bytes < CALL_BYTES {
                true => self.work(&metadata, index).await,
                false => Ok(Work::Later),
            };
            still_busy.extend((!matches!(work, Ok(Work::Nothing))).then_some(index));
            match work {
                Ok(Work::Nothing | Work::Later) => {}
                Ok(Work::Ask) => parts.push((SchedulePart { partition: index, ..Default::default() }, None)),
                Ok(Work::Send { expected, from, batches }) => {
                    (bytes, self.turn) = (bytes + batches.as_ref().map_or(0, |it| it.range.len), index + 1);
                    let (expected, from) = (expected.map(intake::encode), Some(intake::encode(from)));
                    parts.push((
                        SchedulePart { partition: index, expected, from, ..Default::default() },
                        batches,
                    ));
                }
                Err(why) => failure = Some((index, why)),
            }
        }
        let is_idle = still_busy.is_empty();
        self.forwarder.state.lock().busy.extend(still_busy);
        drop(metadata);
        // It is not the topic's failure, since the other partitions go on.
        if let Some((index, why)) = &failure {
            self.service.warning.log("records cannot be scheduled", &format!("{}-{index}", self.topic), why);
        }
        if !parts.is_empty() {
            let only_asks = parts.iter().all(|(part, _)| part.from.is_none());
            if !self.call(parts, bytes).await? && only_asks && !self.must_ask {
                sleep(POLL).await;
            }
            return Ok(if only_asks { Round::OnlyAsked } else { Round::Done });
        }
        // Nothing waits for the shard, so writes are let in while this waits for them.
        self.forwarder.state.lock().failure = None;
        if failure.is_some() {
            _ = timeout(LAST_RETRY, self.forwarder.wake.notified()).await;
        } else if !is_idle {
            tokio::select! {
                biased;
                () = self.fetch.until_ready() => {}
                () = self.forwarder.wake.notified() => {}
            }
        }
        Ok(Round::Done)
    }

    async fn work(&mut self, metadata: &LocalMetadata, index: i32) -> Result<Work, String> {
        let replica = metadata.replica(PartitionId { topic: self.topic, index });
        let led = replica.and_then(|replica| Some((replica, replica.leader_epoch()?)));
        let (known, has_waiters) = {
            let state = &mut *self.forwarder.state.lock();
            let known = state.known.get(&index).copied().filter(|_| !self.must_ask);
            let known = known.filter(|(_, epoch)| Some(*epoch) == shard_epoch(metadata, self.topic));
            // A leader goes only by what it has forwarded itself, since it may find that records were lost.
            let reached =
                known.and_then(|(it, _)| it).filter(|it| led.is_none_or(|(_, epoch)| it.epoch == epoch));
            (known, state.release(index, reached))
        };
        let (Some((replica, epoch)), Some((expected, _))) = (led, known) else {
            return Ok(if led.is_some() || has_waiters { Work::Ask } else { Work::Nothing });
        };
        if expected.is_some_and(|it| it.epoch > epoch) {
            // Either this broker has yet to hear of its successor, or the metadata has gone back in time.
            let deadline = Instant::now() + PATIENCE;
            self.service
                .broker
                .submit_one(Command::barrier(), deadline)
                .await
                .map_err(|error| error.to_string())?;
            let image = self.service.broker.env.image();
            if image.partition(replica.id).is_none_or(|state| state.leader_epoch != epoch) {
                return Ok(Work::Ask);
            }
        }
        let (from, is_settled) = replica.with_log(|log| {
            // After a loss of records, later leaders have written other records at their offsets.
            let from = expected
                .map_or(log.start(), |it| it.offset.min(log.end_of_epoch(it.epoch).1).max(log.start()));
            (from, from == log.end() && log.last_stable() == from)
        });
        let position = Position { offset: from, epoch };
        if is_settled {
            let is_known = expected == Some(position);
            return Ok(if is_known {
                Work::Nothing
            } else {
                Work::Send { expected, from: position, batches: None }
            });
        }
        let mut params = FetchParams {
            from,
            epoch: Some(epoch),
            last_fetched_epoch: None,
            max_bytes: PART_BYTES,
            at_least_one: true,
            read_committed: false,
            near: &[],
        };
        let watcher = self.watchers.entry(index).or_insert_with(|| self.fetch.watcher(0));
        match replica.fetch(&mut params, watcher).await {
            Ok((_, None)) if expected == Some(position) => Ok(Work::Later),
            Ok((_, batches)) => Ok(Work::Send { expected, from: position, batches }),
            Err(ResponseError::KafkaStorageError) => {
                Err(format!("{} cannot be read at offset {from}", replica.name))
            }
            Err(_) => Ok(Work::Ask),
        }
    }

    /// Returns whether the shard had anything new to say.
    async fn call(&self, parts: Vec<(SchedulePart, Option<Slice>)>, bytes: usize) -> Result<bool, String> {
        let (service, broker) = (&self.service, &self.service.broker);
        service.topic.get(broker, Instant::now() + CALL_TIMEOUT).await.map_err(|refused| refused.message)?;
        let image = broker.metadata().image.clone();
        let shard = image.timer_shard_of(self.topic).ok_or("the topic for timers is being created")?;
        let (leader, shard_epoch) =
            (leader_of(&image, shard)?, image.partition(shard).map(|it| it.leader_epoch));
        let _memory = service.forwarding.take(bytes).await;
        let (mut request, asked) =
            (ScheduleRequest::default(), Vec::from_iter(parts.iter().map(|it| it.0.partition)));
        request.topic_id = self.topic.to_bytes().to_vec().into();
        for (part, slice) in parts {
            // Finding them has brought them into the page cache.
            let mut batches = Vec::new();
            slice.map_or(Ok(()), |it| it.range.read_into(&mut batches)).map_err(|error| error.to_string())?;
            request.parts.push(SchedulePart { batches: batches.into(), ..part });
        }
        let call = async {
            if leader.id == broker.id {
                return Ok(intake::answer(service, request).await);
            }
            let peer = broker.env.bulk_peer(&leader.peer_address);
            let call = peer
                .call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.schedule(request).await });
            call.await.map_err(|error| format!("the broker that holds the timers cannot be reached: {error}"))
        };
        let response = service.while_led(&image, &[shard], call).await?;
        if !response.why_not.is_empty() {
            return Err(response.why_not);
        }
        let (state, mut is_news) = (&mut *self.forwarder.state.lock(), false);
        for index in asked {
            let known = (
                response.positions.get(&index).copied().map(intake::decode),
                shard_epoch.unwrap_or_default(),
            );
            is_news |= state.known.insert(index, known) != Some(known);
        }
        Ok(is_news)
    }
}

impl State {
    /// Answers the producers whose records are before `reached`, and returns whether others still wait.
    fn release(&mut self, index: i32, reached: Option<Position>) -> bool {
        let Some(waiters) = self.waiters.get_mut(&index) else { return false };
        let is_reached =
            |end: &Position| reached.is_some_and(|it| it.offset >= end.offset && it.epoch >= end.epoch);
        for (_, waiter) in waiters.extract_if(.., |(end, waiter)| is_reached(end) || waiter.is_closed()) {
            _ = waiter.send(());
        }
        !waiters.is_empty()
    }
}
