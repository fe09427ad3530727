//! What a fetch asks for, kept between requests (KIP-227): [`Subscription`] and [`FetchSession`].
//!
//! A session belongs to its connection and ends with it, so there is no shared cache to lock or to
//! evict from. A client that reconnects is told that its session is gone, and starts another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tailrace_wire::fetch::{Outcome, Records};
use tailrace_wire::{TopicRef, topic_id};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::skipping::Stretches;
use crate::replica::{Interest, Watch};

/// In all of a broker's sessions, at some 300 bytes each. Past it, clients fetch without a session.
const MAX_KEPT_PARTITIONS: u64 = 200_000;
const MEMORY_PER_KEPT_PARTITION: u64 = 8 << 10;
/// `session_epoch` of a request that wants a new session, and of one that wants none.
const OPENING: i32 = 0;
const SESSIONLESS: i32 = -1;
const FIRST_VERSION_BY_ID: i16 = 13;

/// How many more partitions a broker's sessions may keep.
pub struct Allowance(Arc<Semaphore>);

impl Allowance {
    pub fn new(memory_bytes: u64) -> Self {
        let partitions = (memory_bytes / MEMORY_PER_KEPT_PARTITION).min(MAX_KEPT_PARTITIONS);
        Self(Arc::new(Semaphore::new(partitions as usize)))
    }

    pub(super) fn one(&self) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_owned().ok()
    }
}

/// The records of one partition's outcome, which count only once a reply takes them.
#[derive(Clone, Copy)]
pub struct Carried {
    pub replica: PartitionId,
    pub records: u64,
    pub bytes: usize,
}

/// One partition that a client reads.
pub struct Entry {
    pub topic: TopicRef,
    pub index: i32,
    pub from: Offset,
    pub epoch: Option<LeaderEpoch>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    pub interest: Arc<Interest>,
    /// The watermark, last stable offset and log start that the client has been told.
    told: Option<[i64; 3]>,
    /// What the last look found, unless the client knows it already.
    news: Option<Outcome>,
    carried: Option<Carried>,
    is_due: bool,
}

/// The partitions of one fetch or one session. Only those that are due are ever looked at.
#[derive(Default)]
pub struct Subscription {
    pub watch: Arc<Watch>,
    /// An entry's number is its place here.
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
    numbers: BTreeMap<(TopicRef, i32), usize>,
    /// In the order of their turns. Those that were last served come last, so none starves.
    due: VecDeque<usize>,
    with_news: Vec<usize>,
}

impl Subscription {
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    fn update(&mut self, request: &FetchRequest, version: i16) {
        let topic = |name: &StrBytes, id: Uuid| match version {
            FIRST_VERSION_BY_ID.. => TopicRef::Id(topic_id(id)),
            _ => TopicRef::Name(name.as_str().into()),
        };
        for asked in &request.topics {
            let topic = topic(&asked.topic, asked.topic_id);
            for asked in &asked.partitions {
                let entry = self.entry(&topic, asked.partition);
                entry.from = Offset(asked.fetch_offset);
                entry.epoch = LeaderEpoch::from_wire(asked.current_leader_epoch);
                entry.last_fetched_epoch = LeaderEpoch::from_wire(asked.last_fetched_epoch);
                entry.max_bytes = asked.partition_max_bytes.max(0) as usize;
            }
        }
        for forgotten in &request.forgotten_topics_data {
            let topic = topic(&forgotten.topic, forgotten.topic_id);
            for number in
                forgotten.partitions.iter().filter_map(|index| self.numbers.remove(&(topic.clone(), *index)))
            {
                self.entries[number] = None;
                self.vacant.push(number);
            }
        }
        if !request.forgotten_topics_data.is_empty() {
            self.due.retain(|number| self.entries[*number].is_some());
        }
    }

    /// Adds it if need be, and makes it due.
    fn entry(&mut self, topic: &TopicRef, index: i32) -> &mut Entry {
        let number = *self.numbers.entry((topic.clone(), index)).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        let entry = self.entries[number].get_or_insert_with(|| Entry {
            topic: topic.clone(),
            index,
            from: Offset(0),
            epoch: None,
            last_fetched_epoch: None,
            max_bytes: 0,
            interest: self.watch.interest(number),
            told: None,
            news: None,
            carried: None,
            is_due: false,
        });
        if !std::mem::replace(&mut entry.is_due, true) {
            self.due.push_back(number);
        }
        entry
    }

    /// Begins a pass, and returns how many turns it has.
    pub fn gather_due(&mut self) -> usize {
        for number in self.watch.take_stirred() {
            if self.entries[number].as_mut().is_some_and(|entry| !std::mem::replace(&mut entry.is_due, true))
            {
                self.due.push_back(number);
            }
        }
        self.due.len()
    }

    /// Whose turn it is.
    pub fn next(&self) -> Option<&Entry> {
        self.entries[*self.due.front()?].as_ref()
    }

    /// Ends the turn. A partition with nothing to read rests until its leader stirs it.
    pub fn found(&mut self, outcome: Outcome, carried: Option<Carried>) {
        let Some(number) = self.due.pop_front() else { return };
        let Some(entry) = &mut self.entries[number] else { return };
        let is_remarkable = outcome.error != 0
            || outcome.diverging.is_some()
            || outcome.nearer.is_some()
            || outcome.records.is_some();
        entry.carried = carried;
        entry.is_due = is_remarkable || entry.from.0 < outcome.high_watermark;
        if entry.is_due {
            self.due.push_back(number);
        }
        if entry.news.is_some() || is_remarkable || entry.told != Some(bounds(&outcome)) {
            self.with_news.extend(entry.news.replace(outcome).is_none().then_some(number));
        }
    }

    /// Whether records that were found for the reply lie in a segment that has since been deleted.
    pub fn holds_deleted(&self) -> bool {
        let news = self.with_news.iter().filter_map(|number| self.entries[*number].as_ref()?.news.as_ref());
        news.filter_map(|news| news.records.as_ref())
            .any(|records| matches!(records, Records::Stored(range) if range.file.is_deleted()))
    }

    /// What the reply holds: for a session's first, or a fetch without one, every partition.
    pub fn take_news(&mut self, mut count: impl FnMut(Carried)) -> Vec<Outcome> {
        let entries = &mut self.entries;
        let was_served = |number: &usize| {
            entries[*number]
                .as_ref()
                .and_then(|entry| entry.news.as_ref())
                .is_some_and(|news| news.records.is_some())
        };
        self.due.make_contiguous().sort_by_key(was_served);
        let news = self.with_news.drain(..).filter_map(|number| {
            let entry = entries[number].as_mut()?;
            entry.carried.take().into_iter().for_each(&mut count);
            entry.news.take().inspect(|news| entry.told = Some(bounds(news)))
        });
        news.collect()
    }
}

fn bounds(outcome: &Outcome) -> [i64; 3] {
    [outcome.high_watermark, outcome.last_stable, outcome.log_start]
}

pub struct FetchSession {
    pub subscription: Subscription,
    /// `None` for a fetch that has no session.
    lease: Option<Lease>,
}

struct Lease {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    partitions: OwnedSemaphorePermit,
}

impl FetchSession {
    /// Zero tells the client that it has none.
    pub fn id(&self) -> i32 {
        self.lease.as_ref().map_or(0, |lease| lease.id)
    }
}

/// What a connection keeps between its fetches.
#[derive(Default)]
pub struct Slot {
    session: Mutex<Option<FetchSession>>,
    pub(super) stretches: Stretches,
}

impl Slot {
    /// The session that the request continues or opens, with its changes made.
    pub fn take(
        &self,
        request: &FetchRequest,
        version: i16,
        allowance: &Allowance,
        random: impl FnOnce() -> u128,
    ) -> Result<FetchSession, ResponseError> {
        let (mut slot, by_id) = (self.session.lock(), version >= FIRST_VERSION_BY_ID);
        let named = slot.take_if(|kept| kept.id() == request.session_id || request.session_epoch == OPENING);
        let mut session = match (request.session_epoch, named) {
            (OPENING | SESSIONLESS, _) => FetchSession { subscription: Subscription::default(), lease: None },
            (epoch, Some(FetchSession { subscription, lease: Some(lease) })) => match lease {
                Lease { next_epoch, .. } if next_epoch != epoch => {
                    return Err(ResponseError::InvalidFetchSessionEpoch);
                }
                lease if lease.by_id != by_id => return Err(ResponseError::FetchSessionTopicIdError),
                lease => {
                    let lease = Lease { next_epoch: epoch.checked_add(1).unwrap_or(1), ..lease };
                    FetchSession { subscription, lease: Some(lease) }
                }
            },
            _ => return Err(ResponseError::FetchSessionIdNotFound),
        };
        session.subscription.update(request, version);
        let paid = session.lease.as_ref().map_or(0, |lease| lease.partitions.num_permits());
        let pay =
            || allowance.0.clone().try_acquire_many_owned((session.subscription.entries.len() - paid) as u32);
        match &mut session.lease {
            Some(lease) => lease.partitions.merge(pay().map_err(|_| ResponseError::FetchSessionIdNotFound)?),
            None if request.session_epoch == OPENING => {
                let id = (random() % i32::MAX as u128) as i32 + 1;
                session.lease = pay().ok().map(|partitions| Lease { id, next_epoch: 1, by_id, partitions });
            }
            None => {}
        }
        Ok(session)
    }

    pub fn put_back(&self, session: FetchSession) {
        if session.lease.is_some() {
            *self.session.lock() = Some(session);
        }
    }
}
