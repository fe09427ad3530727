//! The consumers that have reached this broker: [`Member`]. While one lives, the broker sends its heartbeats, and keeps
//! invisible the messages that it has been pushed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_coordinator::queue::Settlement;
use tailrace_host::when;
use tailrace_rocketmq::{Code, ReceiptHandle, Refusal};
use tailrace_rpc::peer::SubscribeCall;
use tailrace_settings::share::ShareConfig;
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use super::forward::through_failover;
use super::{RocketMqService, refusal, unavailable};
use crate::services::gauge::{Gauge, Part};
use crate::services::groups::coordinator_of;
use crate::services::shares::config_of;

const TICK: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);
/// For a client that has lost its stream to open another, or to poll again.
const STREAM_GRACE: Duration = Duration::from_secs(3);
/// Renewals need a few ticks' room.
const LEAST_LOCK: Duration = Duration::from_secs(10);
/// RocketMQ's limit. A consumer that retries by itself gets its pauses on top.
const RENEWED_FOR: Duration = Duration::from_secs(3 * 3600);
/// A group whose queues have not begun by then begins at the end after all.
const NEW_FOR: Duration = Duration::from_secs(300);
const MAX_NEW_TOPICS: usize = 1000;
const MAX_PUSHED: usize = 100_000;
const PUSHED_BYTES: usize = 128;

/// A selector's canonical text. Only leaders parse it, and not for long, since it then takes many times the memory.
pub type Filter = Arc<str>;
/// By topic.
pub type Filters = BTreeMap<String, Filter>;
/// When a consumer has subscribed to a topic.
pub type SubscribedAt<'a> = &'a (dyn Fn(&str) -> Instant + Sync);

#[derive(Clone, Copy)]
pub struct Consumer<'a> {
    pub group: &'a str,
    pub user: &'a str,
    pub client_id: &'a str,
    pub address: IpAddr,
}

#[derive(Default)]
pub(super) struct Registry {
    all: Mutex<BTreeMap<[String; 3], Arc<Member>>>,
    bytes: Gauge,
}

pub struct Member {
    /// Its group, its user and its client's id.
    name: [String; 3],
    id: String,
    address: IpAddr,
    /// Held for a heartbeat, so that they reach the coordinator in order.
    heartbeat: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

struct State {
    /// As the coordinator has accepted them, and when the heartbeat for that was sent.
    filters: Filters,
    accepted_at: Instant,
    /// Its newest topics.
    wanted: BTreeMap<String, Wanted>,
    /// Its streams and long polls.
    attendances: usize,
    has_had_stream: bool,
    seen_at: Instant,
    has_ended: bool,
    pushed: BTreeMap<(PartitionId, Offset), Pushed>,
    bytes: Part,
}

struct Wanted {
    since: Instant,
    noted_at: Instant,
}

struct Pushed {
    token: u64,
    /// A hash of the id of the receive that it was sent for.
    attempt: Option<u64>,
    since: Instant,
    renewed_at: Instant,
}

/// Keeps a member in its group.
pub struct Attendance(pub(super) Arc<Member>);

impl Drop for Attendance {
    fn drop(&mut self) {
        let state = &mut self.0.state.lock();
        (state.attendances, state.seen_at) = (state.attendances - 1, Instant::now());
    }
}

impl Consumer<'_> {
    fn name(self) -> [String; 3] {
        [self.group, self.user, self.client_id].map(String::from)
    }
}

/// How long a pushed message stays invisible after its last renewal.
pub(super) fn lock_of(config: &ShareConfig) -> Duration {
    config.lock.max(LEAST_LOCK)
}

impl State {
    fn count_bytes(&mut self) {
        let filters = self.filters.iter().map(|(topic, it)| 128 + topic.len() + it.len());
        let wanted = self.wanted.keys().map(|topic| 128 + topic.len());
        self.bytes.set(filters.chain(wanted).sum::<usize>() + PUSHED_BYTES * self.pushed.len());
    }

    fn prune_wanted(&mut self) {
        if self.wanted.extract_if(.., |_, it| it.noted_at.elapsed() > NEW_FOR).count() > 0 {
            self.count_bytes();
        }
    }

    fn take_pushed(&mut self, pick: impl Fn(&Pushed) -> bool) -> Vec<ReceiptHandle> {
        let taken = self.pushed.extract_if(.., |_, it| pick(it)).map(|(at, it)| it.handle(at)).collect();
        self.count_bytes();
        taken
    }
}

impl Pushed {
    fn handle(&self, (partition, offset): (PartitionId, Offset)) -> ReceiptHandle {
        ReceiptHandle { partition, offset, token: self.token, is_pushed: true }
    }
}

impl Member {
    pub(super) fn group(&self) -> &str {
        &self.name[0]
    }

    /// Whether the coordinator still counts it as a member with this filter, and so admits none with another.
    pub(super) fn follows(&self, topic: &str, filter: &str, config: &ShareConfig) -> bool {
        let state = self.state.lock();
        state.accepted_at.elapsed() < config.session_timeout
            && state.filters.get(topic).is_some_and(|own| **own == *filter)
    }

    /// Joining may take longer than a client waits, and what is sent meanwhile must not be missed.
    pub(super) fn subscribed_ms(&self, topic: &str) -> u32 {
        // Rounding must not reach back to a message that was sent before.
        let since =
            |it: &Wanted| u32::try_from(it.since.elapsed().as_millis()).unwrap_or(u32::MAX).saturating_sub(1);
        self.state.lock().wanted.get(topic).map_or(0, since)
    }

    pub(super) fn note_pushed(&self, handles: impl Iterator<Item = ReceiptHandle>, attempt: Option<u64>) {
        let (state, now) = (&mut self.state.lock(), Instant::now());
        let pushed = |it: ReceiptHandle| Pushed { token: it.token, attempt, since: now, renewed_at: now };
        state.pushed.extend(handles.map(|it| ((it.partition, it.offset), pushed(it))));
        state.count_bytes();
    }

    /// The messages that were sent for this attempt. The client repeats it only if it has not got them.
    pub(super) fn take_undelivered(&self, attempt: u64) -> Vec<ReceiptHandle> {
        self.state.lock().take_pushed(|it| it.attempt == Some(attempt))
    }

    pub(super) fn forget(&self, handles: impl Iterator<Item = ReceiptHandle>) {
        let state = &mut self.state.lock();
        for ReceiptHandle { partition, offset, token, .. } in handles {
            if state.pushed.get(&(partition, offset)).is_some_and(|it| it.token == token) {
                state.pushed.remove(&(partition, offset));
            }
        }
        state.count_bytes();
    }
}

impl RocketMqService {
    fn is_short_of_memory(&self) -> bool {
        self.members.bytes.total() > (self.broker.env.memory_bytes / 32) as usize
    }

    pub(super) fn member(&self, consumer: Consumer) -> Option<Arc<Member>> {
        self.members.all.lock().get(&consumer.name()).cloned()
    }

    pub fn attend(self: &Arc<Self>, consumer: Consumer, is_stream: bool) -> Result<Attendance, Refusal> {
        let (mut all, name, broker) = (self.members.all.lock(), consumer.name(), &self.broker);
        let limit = broker.env.settings().max_share_sessions;
        if all.len() >= limit && !all.contains_key(&name) {
            return Code::TooManyRequests.because(format!(
                "broker {} has {limit} consumers, which is group.share.max.share.sessions",
                broker.id
            ));
        }
        let member = all.entry(name.clone()).or_insert_with(|| {
            let (now, bytes) = (Instant::now(), self.members.bytes.part(0));
            let (filters, wanted, attendances, has_had_stream, has_ended, pushed) = Default::default();
            let state = State {
                filters,
                accepted_at: now,
                wanted,
                attendances,
                has_had_stream,
                seen_at: now,
                has_ended,
                pushed,
                bytes,
            };
            let member = Arc::new(Member {
                // A client may be a member through several brokers, and come back while it is leaving.
                id: format!("{}@{}-{}", consumer.client_id, broker.id, self.turn.fetch_add(1, Relaxed)),
                name,
                address: consumer.address,
                heartbeat: Default::default(),
                state: state.into(),
            });
            broker.env.spawn(self.clone().keep(member.clone()));
            member
        });
        let mut state = member.state.lock();
        (state.attendances, state.has_had_stream) =
            (state.attendances + 1, state.has_had_stream || is_stream);
        Ok(Attendance(member.clone()))
    }

    /// For the heartbeat of a client that keeps no stream open.
    pub fn hear(&self, consumer: Consumer) {
        self.member(consumer).inspect(|member| member.state.lock().seen_at = Instant::now());
    }

    pub async fn dismiss(self: &Arc<Self>, consumer: Consumer<'_>) {
        let member = self.members.all.lock().remove(&consumer.name());
        if let Some(member) = member {
            self.end(&member).await;
        }
    }

    pub(super) fn check_room_to_push(&self, member: &Member) -> Result<(), Refusal> {
        let limit = if self.is_short_of_memory() { MAX_PUSHED / 1000 } else { MAX_PUSHED };
        match member.state.lock().pushed.len() < limit {
            true => Ok(()),
            false => Code::TooManyRequests
                .because(format!("the consumer has {limit} messages that it has not settled")),
        }
    }

    pub fn note_wanted<'a>(
        &self,
        member: &Attendance,
        topics: impl IntoIterator<Item = &'a str>,
        since: SubscribedAt,
    ) {
        let state = &mut *member.0.state.lock();
        let limit = if self.is_short_of_memory() { 1 } else { MAX_NEW_TOPICS };
        let before = state.wanted.len();
        for topic in topics {
            if state.wanted.len() < limit && !state.filters.contains_key(topic) {
                let wanted = || Wanted { since: since(topic), noted_at: Instant::now() };
                state.wanted.entry(topic.into()).or_insert_with(wanted);
            }
        }
        if state.wanted.len() > before {
            state.count_bytes();
        }
    }

    /// Sends a heartbeat with the filters as `change` leaves them. Returns the topics that were refused, with why.
    pub(super) async fn subscribe(
        self: &Arc<Self>,
        member: &Member,
        change: impl FnOnce(&mut Filters),
        deadline: Instant,
    ) -> Result<BTreeMap<String, String>, Refusal> {
        let _turn = timeout_at(deadline, member.heartbeat.lock()).await;
        let (_turn, sent_at) =
            (_turn.map_err(|_| unavailable("the group's coordinator is slow"))?, Instant::now());
        let mut filters = {
            let state = &mut *member.state.lock();
            let mut filters = state.filters.clone();
            change(&mut filters);
            if state.has_ended {
                filters.clear();
            } else if self.is_short_of_memory() && filters.len() > state.filters.len() && filters.len() > 1 {
                return Code::TooManyRequests.because("the broker has no memory for more subscriptions");
            }
            // Once the coordinator has the new ones it may admit others like them, whether or not its answer comes.
            state.filters.retain(|topic, old| filters.get(topic) == Some(old));
            filters
        };
        let call = SubscribeCall {
            group_id: member.group().into(),
            member_id: member.id.clone(),
            client_id: member.name[2].clone(),
            client_host: format!("/{}", member.address),
            filters: filters.iter().map(|(topic, it)| (topic.clone(), it.to_string())).collect(),
        };
        let attempt = || async {
            self.groups.topic(deadline).await.map_err(refusal)?;
            let coordinator = coordinator_of(&self.broker.env.image(), member.group());
            let coordinator = coordinator.ok_or_else(|| unavailable("the group has no coordinator now"))?;
            self.forward(coordinator, call.clone(), deadline).await
        };
        let answer = through_failover(deadline, attempt).await?;
        let shown =
            when(&self.broker.replicas.updates, |it| (it.image.version >= answer.version).then_some(()));
        timeout_at(deadline, shown).await.ok();
        filters.retain(|topic, _| !answer.conflicts.contains_key(topic));
        let state = &mut *member.state.lock();
        (state.filters, state.accepted_at) =
            (if state.has_ended { Filters::new() } else { filters }, sent_at);
        state.count_bytes();
        Ok(answer.conflicts)
    }

    /// A member's one task.
    async fn keep(self: Arc<Self>, member: Arc<Member>) {
        loop {
            sleep(TICK).await;
            let config = config_of(&self.broker.metadata(), member.group()).1;
            member.state.lock().prune_wanted();
            let (has_gone, is_due) = {
                let (mut all, state) = (self.members.all.lock(), member.state.lock());
                if all.get(&member.name).is_none_or(|current| !Arc::ptr_eq(current, &member)) {
                    return;
                }
                let grace = if state.has_had_stream { STREAM_GRACE } else { config.session_timeout };
                let has_gone = state.attendances == 0 && state.seen_at.elapsed() >= grace;
                (
                    has_gone && all.remove(&member.name).is_some(),
                    !state.filters.is_empty()
                        && state.accepted_at.elapsed() + TICK > config.heartbeat_interval,
                )
            };
            if has_gone {
                return self.end(&member).await;
            }
            // What fails is tried again at the next tick.
            let heartbeat = async {
                if is_due {
                    self.subscribe(&member, |_| {}, Instant::now() + PATIENCE).await.ok();
                }
            };
            tokio::join!(biased; heartbeat, self.renew(&member, &config));
        }
    }

    async fn renew(self: &Arc<Self>, member: &Member, config: &ShareConfig) {
        let (lock, now) = (lock_of(config), Instant::now());
        let pauses = config.backoff.iter().chain(config.backoff.last().into_iter().cycle());
        let limit = RENEWED_FOR
            + pauses.take(if config.by_key { config.max_deliveries.into() } else { 0 }).sum::<Duration>();
        let due: Vec<_> = {
            let state = &mut *member.state.lock();
            state.take_pushed(|it| now - it.since > limit);
            let due = state.pushed.iter().filter(|(_, it)| now - it.renewed_at >= lock / 3);
            due.map(|(at, it)| (it.handle(*at), Settlement::Renew(lock))).collect()
        };
        let outcomes = self.settle_at_leaders(member.group(), &due, now + PATIENCE).await;
        for ((handle, _), outcome) in due.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => {
                    let pushed = &mut member.state.lock().pushed;
                    pushed.entry((handle.partition, handle.offset)).and_modify(|it| it.renewed_at = now);
                }
                Err(refusal) if refusal.is_passing() => {}
                Err(_) => member.forget([handle].into_iter()),
            }
        }
    }

    async fn end(self: &Arc<Self>, member: &Member) {
        let pushed = {
            let state = &mut *member.state.lock();
            (state.has_ended, state.filters) = (true, Filters::new());
            state.take_pushed(|_| true)
        };
        // A consumer that is closing may still be at work.
        let soon = Vec::from_iter(pushed.into_iter().map(|handle| (handle, Settlement::Renew(STREAM_GRACE))));
        let deadline = Instant::now() + PATIENCE;
        // Its session and its messages' invisibility would run out anyway.
        _ = tokio::join!(
            biased;
            self.subscribe(member, |_| {}, deadline),
            self.settle_at_leaders(member.group(), &soon, deadline)
        );
    }
}
