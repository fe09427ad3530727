//! Fetch sessions (KIP-227): [`FetchSession`].
//!
//! A session belongs to its connection and ends with it, so there is no shared cache to lock or to
//! evict from. A client that reconnects is told that its session is gone, and starts another.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tailrace_types::{LeaderEpoch, Offset};
use tailrace_wire::{TopicRef, topic_id};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use crate::ops::{FetchAllowance, Subscription};

/// `session_epoch` of a request that wants a new session, and of one that wants none.
const OPENING: i32 = 0;
const SESSIONLESS: i32 = -1;
const FIRST_VERSION_BY_ID: i16 = 13;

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

/// A connection's session, between its fetches.
#[derive(Default)]
pub struct SessionSlot {
    session: Mutex<Option<FetchSession>>,
}

impl SessionSlot {
    /// The session that the request continues or opens, with its changes made.
    pub fn take(
        &self,
        request: &FetchRequest,
        version: i16,
        allowance: &FetchAllowance,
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
        update(&mut session.subscription, request, version);
        let paid = session.lease.as_ref().map_or(0, |lease| lease.partitions.num_permits());
        let pay = || allowance.take((session.subscription.capacity() - paid) as u32);
        match &mut session.lease {
            Some(lease) => lease.partitions.merge(pay().ok_or(ResponseError::FetchSessionIdNotFound)?),
            None if request.session_epoch == OPENING => {
                let id = (random() % i32::MAX as u128) as i32 + 1;
                session.lease = pay().map(|partitions| Lease { id, next_epoch: 1, by_id, partitions });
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

fn update(subscription: &mut Subscription, request: &FetchRequest, version: i16) {
    let topic = |name: &StrBytes, id: Uuid| match version {
        FIRST_VERSION_BY_ID.. => TopicRef::Id(topic_id(id)),
        _ => TopicRef::Name(name.as_str().into()),
    };
    for asked in &request.topics {
        let topic = topic(&asked.topic, asked.topic_id);
        for asked in &asked.partitions {
            let entry = subscription.entry(&topic, asked.partition);
            entry.from = Offset(asked.fetch_offset);
            entry.epoch = LeaderEpoch::from_wire(asked.current_leader_epoch);
            entry.last_fetched_epoch = LeaderEpoch::from_wire(asked.last_fetched_epoch);
            entry.max_bytes = asked.partition_max_bytes.max(0) as usize;
        }
    }
    let forgotten = request.forgotten_topics_data.iter().flat_map(|it| {
        let topic = topic(&it.topic, it.topic_id);
        it.partitions.iter().map(move |index| (topic.clone(), *index))
    });
    subscription.forget(forgotten);
}
