//! The producers that are connected to this broker, and asking them about half messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tailrace_host::BoxFuture;
use tailrace_rpc::peer::{CheckBackAnswer, CheckBackCall, UndecidedMessage};
use tailrace_timers::HalfMessage;
use tailrace_wire::Lease;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::RocketMqService;
use crate::services::timers::checks::Producers;

const PATIENCE: Duration = Duration::from_secs(2);
/// A producer without a checker stays silent, and the protocol does not tell which has one. So beside one that has
/// shown that it does, so many of the others are asked.
const MAX_UNPROVEN: usize = 4;
const MAX_TOPICS: usize = 1000;
/// What a stream's own memory pays for. Further topics share a part of the broker's.
const OWN_TOPICS: usize = 16;
const MEMORY_SHARE: u64 = 64;
/// At most, for one topic of one producer.
const TOPIC_BYTES: usize = 1536;

/// A user, and the id that its client has given itself.
type Name = (String, String);

pub(super) struct Registry(Mutex<Inner>);

impl Registry {
    pub(super) fn new(memory_bytes: u64) -> Registry {
        let max_entries = (memory_bytes / MEMORY_SHARE) as usize / TOPIC_BYTES;
        Registry(Mutex::new(Inner { max_entries, ..Inner::default() }))
    }
}

#[derive(Default)]
struct Inner {
    by_name: BTreeMap<Name, Producer>,
    /// The next to be asked comes first.
    by_topic: BTreeMap<String, VecDeque<Name>>,
    /// The topics of all producers together, and how many the shared memory holds.
    entries: usize,
    max_entries: usize,
}

struct Producer {
    checks: mpsc::Sender<Arc<Checks>>,
    /// Each with whether it has sent or decided a half message there.
    topics: BTreeMap<String, bool>,
}

pub struct Checks {
    pub topic: String,
    pub messages: Vec<UndecidedMessage>,
    _lease: Lease,
}

/// A producer is asked until this is dropped.
pub struct Registration {
    service: Arc<RocketMqService>,
    name: Name,
    own: mpsc::WeakSender<Arc<Checks>>,
    pub checks: mpsc::Receiver<Arc<Checks>>,
}

impl Inner {
    fn add_topic(&mut self, name: &Name, topic: &str, is_proven: bool) {
        let Some(Producer { topics, .. }) = self.by_name.get_mut(name) else { return };
        if let Some(was_proven) = topics.get_mut(topic) {
            *was_proven |= is_proven;
        } else if topics.len() < if self.entries < self.max_entries { MAX_TOPICS } else { OWN_TOPICS } {
            self.entries += 1;
            topics.insert(topic.into(), is_proven);
            self.by_topic.entry(topic.into()).or_default().push_front(name.clone());
        }
    }

    fn remove_topic(&mut self, name: &Name, topic: &str) {
        self.by_name.get_mut(name).map(|producer| producer.topics.remove(topic));
        let Some(names) = self.by_topic.get_mut(topic) else { return };
        let before = names.len();
        names.retain(|other| other != name);
        self.entries -= before - names.len();
        if names.is_empty() {
            self.by_topic.remove(topic);
        }
    }

    fn remove(&mut self, name: &Name) {
        let topics = self.by_name.remove(name).map(|producer| producer.topics).unwrap_or_default();
        topics.keys().for_each(|topic| self.remove_topic(name, topic));
    }
}

impl Registration {
    pub fn add_topics(&self, topics: &BTreeSet<String>) {
        let inner = &mut self.service.producers.0.lock();
        topics.iter().for_each(|topic| inner.add_topic(&self.name, topic, false));
    }

    pub fn remove_topic(&self, topic: &str) {
        self.service.producers.0.lock().remove_topic(&self.name, topic);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Only the registry has a sender, so there is none once a newer stream of the client has taken over.
        let inner = &mut self.service.producers.0.lock();
        if self.own.strong_count() > 0 {
            inner.remove(&self.name);
        }
    }
}

impl RocketMqService {
    pub fn register_producer(self: &Arc<Self>, user: &str, client_id: &str) -> Registration {
        let (name, (sender, checks)) = ((user.to_owned(), client_id.to_owned()), mpsc::channel(1));
        let (own, by_name) = (sender.downgrade(), &mut self.producers.0.lock().by_name);
        let topics = by_name.remove(&name).map(|older| older.topics).unwrap_or_default();
        by_name.insert(name.clone(), Producer { checks: sender, topics });
        Registration { service: self.clone(), name, own, checks }
    }

    /// The producer has sent or decided a half message, and so has a checker. It need not have named the topic before.
    pub fn note_checker(&self, user: &str, client_id: &str, topic: &str) {
        self.producers.0.lock().add_topic(&(user.into(), client_id.into()), topic, true);
    }

    pub(super) async fn answer_check_back(
        &self,
        CheckBackCall { topic, messages }: CheckBackCall,
    ) -> CheckBackAnswer {
        let (mut lease, bytes) = (Lease::default(), messages.iter().map(|it| it.content.len()).sum());
        let has_any = self.producers.0.lock().by_topic.contains_key(&topic);
        if !has_any || !lease.grow(&self.broker.env.replies, bytes, false).await {
            return CheckBackAnswer::default();
        }
        let checks = Arc::new(Checks { topic, messages, _lease: lease });
        let Inner { by_name, by_topic, .. } = &mut *self.producers.0.lock();
        let Some(names) = by_topic.get_mut(&checks.topic) else { return CheckBackAnswer::default() };
        // By whether they are proven.
        let (mut room, mut asked) = ([MAX_UNPROVEN, 1], Vec::new());
        names.retain(|name| {
            let Some(producer) = by_name.get(name) else { return true };
            let room = &mut room[usize::from(producer.topics.get(&checks.topic) == Some(&true))];
            let is_asked = *room > 0 && producer.checks.try_send(checks.clone()).is_ok();
            *room -= usize::from(is_asked);
            asked.extend(is_asked.then(|| name.clone()));
            !is_asked
        });
        self.checks.inc_by((asked.len() * checks.messages.len()) as u64);
        let producers = asked.len() as u32;
        names.extend(asked);
        CheckBackAnswer { producers }
    }
}

impl Producers for RocketMqService {
    fn check_back(self: Arc<Self>, topic: String, messages: &[HalfMessage]) -> BoxFuture<'static, bool> {
        let encode =
            |it: &HalfMessage| UndecidedMessage { content: it.content.clone(), arrived_ms: it.arrived.0 };
        let call = CheckBackCall { topic, messages: messages.iter().map(encode).collect() };
        Box::pin(async move {
            let (image, deadline) = (self.broker.env.image(), Instant::now() + PATIENCE);
            let live = image.brokers.values().filter(|broker| broker.is_live());
            let answers = join_all(live.map(|broker| self.forward(broker.id, call.clone(), deadline))).await;
            answers.into_iter().flatten().any(|answer| answer.producers > 0)
        })
    }
}
