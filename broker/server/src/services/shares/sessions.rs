//! Each consumer's session with this broker: its partitions, and its name in the queues' locks.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use kafka_protocol::ResponseError::{
    self, InvalidShareSessionEpoch, ShareSessionLimitReached, ShareSessionNotFound,
};
use tailrace_coordinator::queue::{Holder, Holding};
use tailrace_types::PartitionId;
use tailrace_wire::share::Request;
use tokio::time::Instant;

use super::{Group, Part, Slot, State};
use crate::broker::Broker;

pub const OPEN: i32 = 0;
pub const CLOSE: i32 = -1;
const MAX_PARTITIONS: usize = 10_000;
const PARTITION_BYTES: usize = 48;

pub(super) struct Session {
    holder: Holder,
    connection: u128,
    /// That of the next request.
    epoch: i32,
    pub partitions: Arc<BTreeSet<PartitionId>>,
    served_at: Instant,
    _counted: Part,
    bytes: Part,
}

/// A session, for the length of one request.
pub struct Seat {
    pub holder: Holder,
    pub partitions: Arc<BTreeSet<PartitionId>>,
    /// When it was last given records.
    pub served_at: Instant,
}

/// Ends the sessions that a client's connection opened, when that is dropped.
#[derive(Default)]
pub struct Connection(OnceLock<(Arc<Broker>, u128)>);

impl Drop for Connection {
    fn drop(&mut self) {
        let Some((broker, id)) = self.0.get() else { return };
        let groups: Vec<_> = broker.queues.groups.lock().values().cloned().collect();
        groups.iter().for_each(|group| group.end_sessions(|session| session.connection == *id));
    }
}

impl Group {
    /// Opens, continues or finds the member's session. Only a fetch changes its partitions.
    pub fn sit(
        &self,
        broker: &Arc<Broker>,
        connection: &Connection,
        member: &str,
        request: &Request,
        is_fetch: bool,
    ) -> Result<Seat, ResponseError> {
        let state = &mut *self.state.lock();
        if request.session_epoch == OPEN {
            if !is_fetch {
                return Err(InvalidShareSessionEpoch);
            }
            state.open_session(broker, connection, member)?;
            self.has_work.notify_one();
        }
        let session = state.sessions.get_mut(member).ok_or(ShareSessionNotFound)?;
        if ![CLOSE, session.epoch].contains(&request.session_epoch) {
            return Err(InvalidShareSessionEpoch);
        }
        let named = || request.partitions.iter().map(|(id, _)| *id).filter(|_| is_fetch);
        let added = named().filter(|id| !session.partitions.contains(id)).count();
        let is_tight = broker.queues.bytes.total() > 2 * super::memory_budget(broker);
        if session.partitions.len() + added > MAX_PARTITIONS || (added > 0 && is_tight) {
            return Err(ShareSessionLimitReached);
        }
        if added > 0 || !request.forgotten.is_empty() {
            let partitions = Arc::make_mut(&mut session.partitions);
            partitions.extend(named());
            request.forgotten.iter().for_each(|id| _ = partitions.remove(id));
            session.bytes.set(partitions.len() * PARTITION_BYTES);
        }
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        Ok(Seat {
            holder: session.holder,
            partitions: session.partitions.clone(),
            served_at: session.served_at,
        })
    }

    pub fn note_served(&self, member: &str) {
        self.state
            .lock()
            .sessions
            .get_mut(member)
            .into_iter()
            .for_each(|session| session.served_at = Instant::now());
    }

    /// Over all the group's queues here.
    pub fn holding(&self, holder: Holder) -> Holding {
        let mut state = self.state.lock();
        let all = state.slots.values_mut().filter_map(Slot::queue).map(|queue| queue.holding(holder));
        all.fold(Holding::default(), |sum, it| Holding {
            records: sum.records + it.records,
            alone: sum.alone + it.alone,
        })
    }

    pub fn leave(&self, holder: Holder) {
        self.end_sessions(|session| session.holder == holder);
    }

    fn end_sessions(&self, ends: impl Fn(&Session) -> bool) {
        let (State { sessions, slots, .. }, now) = (&mut *self.state.lock(), Instant::now().into_std());
        for (_, session) in sessions.extract_if(.., |_, session| ends(session)) {
            slots.values_mut().filter_map(Slot::queue).for_each(|queue| queue.abandon(session.holder, now));
            self.has_work.notify_one();
        }
    }
}

impl State {
    /// A member that opens its session again keeps its locks, as in Kafka.
    fn open_session(
        &mut self,
        broker: &Arc<Broker>,
        connection: &Connection,
        member: &str,
    ) -> Result<(), ResponseError> {
        let kept = self.sessions.remove(member).map(|old| old.holder);
        if kept.is_none() && broker.queues.sessions.total() >= broker.node.settings().max_share_sessions {
            return Err(ShareSessionLimitReached);
        }
        self.last_holder += 1;
        let session = Session {
            holder: kept.unwrap_or(Holder(self.last_holder)),
            connection: connection.0.get_or_init(|| (broker.clone(), broker.node.host.system.random())).1,
            epoch: OPEN,
            partitions: Arc::default(),
            served_at: Instant::now(),
            _counted: broker.queues.sessions.part(1),
            bytes: broker.queues.bytes.part(0),
        };
        self.sessions.insert(member.into(), session);
        // A tool may have moved them while the group was empty.
        self.slots.values_mut().filter_map(Slot::queue).for_each(|queue| queue.touch());
        Ok(())
    }
}
