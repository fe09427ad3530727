//! Long polls over all of a topic's partitions, wherever they are led.
//!
//! A leader is never asked to wait and then take, for the consumer may have gone by then, or been served by another.
//! A poll takes what is ready. Where nothing is, one [`Watch`] waits for all of this broker's polls, and wakes one.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tailrace_coordinator::queue::{Holder, Settlement};
use tailrace_metadata::Topic;
use tailrace_partition::Phase;
use tailrace_rocketmq::{Code, ReceiptHandle, Refusal, Selector};
use tailrace_rpc::peer::{ReceiveAnswer, ReceiveCall, ReceivedRecord, WatchAnswer, WatchCall};
use tailrace_types::{BrokerId, Offset, PartitionId, TopicId};
use tailrace_wire::Lease;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::forward::topic_id;
use super::members::{Attendance, Filter, Filters, Member, lock_of};
use super::{RocketMqService, refusal, unavailable};
use crate::services::shares::handles::Receive;

/// For one call to a leader or the coordinator.
const PATIENCE: Duration = Duration::from_secs(2);
const WATCH_FOR: Duration = Duration::from_secs(10);
/// A leader that has failed is left alone for this long.
const REST: Duration = Duration::from_millis(100);
/// How often a waiting poll looks whether it should still wait, and for the same leaders.
const TICK: Duration = Duration::from_millis(500);
/// The last member with another filter may be leaving at this moment.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(500);

pub(super) type Watches = Mutex<BTreeMap<(String, TopicId), Weak<Watch>>>;

/// One group's in one topic.
pub(super) struct Watch {
    of: (Arc<Watches>, (String, TopicId)),
    /// The leaders that had nothing, and will say when that changes.
    quiet: Mutex<BTreeSet<BrokerId>>,
    ready: Notify,
}

pub struct Poll {
    pub topic: Arc<Topic>,
    pub filter: Filter,
    pub records: usize,
    pub bytes: usize,
    /// `None` for a push consumer, whose messages are kept invisible.
    pub invisible: Option<Duration>,
    pub attempt: Option<String>,
    /// It waits for messages until then.
    pub until: Instant,
}

/// Unless it is [`Received::sent`], its records are offered again as soon as it is dropped.
pub struct Received {
    pub records: Vec<ReceivedRecord>,
    pub invisible: Duration,
    service: Arc<RocketMqService>,
    member: Arc<Member>,
    topic: TopicId,
    token: u64,
    is_pushed: bool,
    attempt: Option<u64>,
    lease: Lease,
}

impl Received {
    pub fn handles(&self) -> impl Iterator<Item = ReceiptHandle> {
        self.records.iter().map(|record| ReceiptHandle {
            partition: PartitionId { topic: self.topic, index: record.partition },
            offset: Offset(record.offset),
            token: self.token,
            is_pushed: self.is_pushed,
        })
    }

    /// Call it just before the end of the reply, without which clients take none of its messages.
    /// Returns the memory that they hold.
    pub fn sent(mut self) -> Lease {
        if self.is_pushed {
            self.member.note_pushed(self.handles(), self.attempt);
        }
        self.records.clear();
        std::mem::take(&mut self.lease)
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.service.put_back(&self.member, self.handles().collect());
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (mut all, key) = (self.of.0.lock(), &self.of.1);
        if all.get(key).is_some_and(|watch| watch.strong_count() == 0) {
            all.remove(key);
        }
    }
}

/// A poll that ends wakes the next, since it may leave records behind, or a leader unwatched.
struct Turn(Arc<Watch>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.ready.notify_one();
    }
}

impl RocketMqService {
    /// For a consumer that tells all its topics. Their queues begin now, so that it misses nothing that is sent
    /// before its first receive.
    pub async fn subscribe_to_all(
        self: &Arc<Self>,
        Attendance(member): &Attendance,
        filters: Filters,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let conflicts = self.subscribe(member, |own| own.clone_from(&filters), deadline).await?;
        let image = self.broker.env.image();
        let known = filters.iter().filter_map(|(name, filter)| Some((image.topic_named(name)?, filter)));
        let open = known.map(|(topic, filter)| {
            self.open_queues(member, topic, conflicts.contains_key(&*topic.name).then_some(filter), deadline)
        });
        join_all(open).await;
        Ok(())
    }

    /// A leader that misses this opens its queues at the first receive.
    async fn open_queues(
        self: &Arc<Self>,
        member: &Member,
        topic: &Topic,
        refused: Option<&Filter>,
        deadline: Instant,
    ) {
        let call = WatchCall {
            group_id: member.group().into(),
            topic_id: topic.id.to_bytes().to_vec().into(),
            wait_ms: 0,
            subscribed_ms: member.subscribed_ms(&topic.name),
            refused_filter: refused.map(|filter| filter.to_string()),
        };
        join_all(
            self.leaders_of(topic.id).into_iter().map(|leader| self.forward(leader, call.clone(), deadline)),
        )
        .await;
    }

    fn leaders_of(&self, topic: TopicId) -> Vec<BrokerId> {
        let image = &self.broker.brief_metadata().image;
        let partitions = image.topic(topic).into_iter().flat_map(|topic| image.shown_partitions(topic));
        Vec::from_iter(BTreeSet::from_iter(partitions.filter_map(|(_, state)| state.leader)))
    }

    async fn follow(
        self: &Arc<Self>,
        member: &Member,
        Poll { topic, filter, .. }: &Poll,
    ) -> Result<(), Refusal> {
        let add = |own: &mut Filters| drop(own.insert(topic.name.to_string(), filter.clone()));
        let conflict = || async {
            Ok::<_, Refusal>(
                self.subscribe(member, add, Instant::now() + PATIENCE).await?.remove(&*topic.name),
            )
        };
        if conflict().await?.is_none() {
            return Ok(());
        }
        let opened = self.open_queues(member, topic, Some(filter), Instant::now() + SECOND_TRY_AFTER);
        tokio::join!(biased; opened, sleep(SECOND_TRY_AFTER));
        let Some(why) = conflict().await? else { return Ok(()) };
        self.filter_conflicts.inc();
        self.warning.log("refusing a consumer's filter", member.group(), &why);
        Code::IllegalFilterExpression.because(why)
    }

    /// `None` if there are no messages by the poll's time.
    pub async fn receive(
        self: &Arc<Self>,
        Attendance(member): &Attendance,
        poll: &Poll,
    ) -> Result<Option<Received>, Refusal> {
        let group = self.shares.group(member.group());
        let config = || group.config(&self.broker.brief_metadata());
        if !member.follows(&poll.topic.name, &poll.filter, &config()) {
            Box::pin(self.follow(member, poll)).await?;
        }
        let attempt = poll.attempt.as_ref().filter(|id| !id.is_empty()).map(|id| {
            let mut hasher = DefaultHasher::new();
            id.hash(&mut hasher);
            hasher.finish()
        });
        if poll.invisible.is_none() {
            self.put_back(member, attempt.map(|it| member.take_undelivered(it)).unwrap_or_default());
            self.check_room_to_push(member)?;
        }
        let (Turn(watch), invisible) = (
            &Turn(self.watch_of(member.group(), poll.topic.id)),
            poll.invisible.unwrap_or(lock_of(&config())),
        );
        let (mut failure, is_glance) = (None, Instant::now() + TICK > poll.until);
        loop {
            // The next receive finds the topic that has its name now, or says that there is none.
            if self.broker.brief_metadata().image.topic(poll.topic.id).is_none() {
                return Ok(None);
            }
            let mut leaders = self.leaders_of(poll.topic.id);
            let first = self.turn.fetch_add(1, Relaxed) % leaders.len().max(1);
            leaders.rotate_left(first);
            if leaders.is_empty() {
                failure = Some(unavailable(format!("no partition of {} has a leader", poll.topic.name)));
            }
            for leader in leaders {
                if *self.broker.replicas.phase.borrow() >= Phase::Closing
                    || !member.follows(&poll.topic.name, &poll.filter, &config())
                {
                    return Ok(None);
                } else if !is_glance && watch.quiet.lock().contains(&leader) {
                    continue;
                }
                failure = match self.take(leader, member, poll, invisible, attempt).await {
                    Ok(received) if !received.records.is_empty() => return Ok(Some(received)),
                    Err(refusal) if !refusal.is_passing() => return Err(refusal),
                    outcome => outcome.err(),
                };
                if Instant::now() < poll.until {
                    self.start_watch(
                        watch,
                        leader,
                        member.subscribed_ms(&poll.topic.name),
                        failure.is_some(),
                    );
                }
            }
            timeout_at(poll.until.min(Instant::now() + TICK), watch.ready.notified()).await.ok();
            if Instant::now() >= poll.until {
                return failure.map_or(Ok(None), Err);
            }
        }
    }

    /// In a task of its own, so that what it takes is put back if the poll has been given up.
    async fn take(
        self: &Arc<Self>,
        leader: BrokerId,
        member: &Arc<Member>,
        poll: &Poll,
        invisible: Duration,
        attempt: Option<u64>,
    ) -> Result<Received, Refusal> {
        let (env, mut lease) = (&self.broker.env, Lease::default());
        let bytes = poll.bytes.min(lease.step_bytes(&env.replies));
        if !lease.grow(&env.replies, bytes, true).await {
            return Code::TooManyRequests.because("the broker has no memory for replies now");
        }
        let (service, member, topic, is_pushed) =
            (self.clone(), member.clone(), poll.topic.id, poll.invisible.is_none());
        let token = env.host.system.random() as u64;
        let call = ReceiveCall {
            group_id: member.group().into(),
            topic_id: topic.to_bytes().to_vec().into(),
            filter: poll.filter.to_string(),
            max_records: poll.records as u32,
            max_bytes: bytes as u32,
            invisible_ms: invisible.as_millis() as u32,
            token,
            subscribed_ms: member.subscribed_ms(&poll.topic.name),
        };
        let (done, taken) = oneshot::channel();
        env.spawn(async move {
            let received = service.forward(leader, call, Instant::now() + PATIENCE).await.map(
                |ReceiveAnswer { records }| {
                    lease.settle(bytes, records.iter().map(|record| record.content.len()).sum());
                    Received { records, invisible, service, member, topic, token, is_pushed, attempt, lease }
                },
            );
            drop(done.send(received));
        });
        taken.await.map_err(|_| unavailable("the broker is shutting down"))?
    }

    /// If it fails, they become visible in their time.
    fn put_back(self: &Arc<Self>, member: &Arc<Member>, handles: Vec<ReceiptHandle>) {
        if handles.is_empty() {
            return;
        }
        let (this, member) = (self.clone(), member.clone());
        self.broker.env.spawn(async move {
            let unsent = Vec::from_iter(handles.into_iter().map(|handle| (handle, Settlement::Unsent)));
            this.settle_at_leaders(member.group(), &unsent, Instant::now() + PATIENCE).await;
        });
    }

    fn watch_of(&self, group: &str, topic: TopicId) -> Arc<Watch> {
        let (mut all, key) = (self.watches.lock(), (group.to_owned(), topic));
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (quiet, ready) = Default::default();
            let watch = Arc::new(Watch { of: (self.watches.clone(), key.clone()), quiet, ready });
            all.insert(key, Arc::downgrade(&watch));
            watch
        })
    }

    fn start_watch(
        self: &Arc<Self>,
        watch: &Arc<Watch>,
        leader: BrokerId,
        subscribed_ms: u32,
        has_failed: bool,
    ) {
        if !watch.quiet.lock().insert(leader) {
            return;
        }
        let (this, watch, began) = (self.clone(), watch.clone(), Instant::now());
        self.broker.env.spawn(async move {
            let (group, topic) = &watch.of.1;
            let call = WatchCall {
                group_id: group.clone(),
                topic_id: topic.to_bytes().to_vec().into(),
                wait_ms: WATCH_FOR.as_millis() as u32,
                refused_filter: None,
                subscribed_ms,
            };
            if this.forward(leader, call, began + WATCH_FOR + PATIENCE).await.is_err() || has_failed {
                sleep_until(began + REST).await;
            }
            watch.quiet.lock().remove(&leader);
            watch.ready.notify_one();
        });
    }

    pub(super) async fn answer_receive(
        &self,
        call: ReceiveCall,
        deadline: Instant,
    ) -> Result<ReceiveAnswer, Refusal> {
        let receive = Receive {
            topic: topic_id(&call.topic_id)?,
            selector: Selector::from_canonical(&call.filter)?.into(),
            records: call.max_records as usize,
            bytes: call.max_bytes as usize,
            invisible: Duration::from_millis(call.invisible_ms.into()),
            holder: Holder(call.token),
            subscribed_for: Duration::from_millis(call.subscribed_ms.into()),
        };
        let records = self.shares.group(&call.group_id).receive(&self.shares, receive, deadline).await;
        Ok(ReceiveAnswer { records: records.map_err(refusal)? })
    }

    pub(super) async fn answer_watch(
        &self,
        call: WatchCall,
        deadline: Instant,
    ) -> Result<WatchAnswer, Refusal> {
        let (group, topic) = (self.shares.group(&call.group_id), topic_id(&call.topic_id)?);
        if let Some(filter) = &call.refused_filter {
            group.note_contender(topic, Selector::from_canonical(filter)?);
        }
        let until = Instant::now() + Duration::from_millis(call.wait_ms.into());
        let subscribed_for = Duration::from_millis(call.subscribed_ms.into());
        group
            .watch(&self.shares, (topic, subscribed_for), until, deadline)
            .await
            .map_err(refusal)
            .map(|()| WatchAnswer {})
    }
}
