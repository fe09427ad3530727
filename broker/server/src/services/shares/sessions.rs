//! Each consumer's session with this broker: its partitions, and its name in the queues' locks.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use kafka_protocol::ResponseError::{
    self, InvalidShareSessionEpoch, ShareSessionLimitReached, ShareSessionNotFound,
};
use tailrace_coordinator::queue::{Holder, Holding};
use tailrace_types::PartitionId;
use tokio::time::Instant;

use super::{GroupQueues, ShareManager, Slot, State};
use crate::services::gauge::Part;

pub const OPEN: i32 = 0;
pub const CLOSE: i32 = -1;
const MAX_PARTITIONS: usize = 10_000;
const PARTITION_BYTES: usize = 48;

pub(super) struct SessionState {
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
pub struct ShareSession {
    pub holder: Holder,
    pub partitions: Arc<BTreeSet<PartitionId>>,
    /// When it was last given records.
    pub served_at: Instant,
}

/// What one request does to its session.
#[derive(Clone, Copy)]
pub struct SessionChange<'a> {
    pub epoch: i32,
    pub named: &'a [PartitionId],
    pub forgotten: &'a [PartitionId],
    pub is_fetch: bool,
}

/// Ends the sessions that a client's connection opened, when that is dropped.
#[derive(Default)]
pub struct Connection(OnceLock<(Arc<ShareManager>, u128)>);

impl Drop for Connection {
    fn drop(&mut self) {
        let Some((shares, id)) = self.0.get() else { return };
        let groups: Vec<_> = shares.groups.lock().values().cloned().collect();
        groups.iter().for_each(|group| group.end_sessions(|session| session.connection == *id));
    }
}

impl GroupQueues {
    /// Opens, continues or finds the member's session. Only a fetch changes its partitions.
    pub fn continue_session(
        &self,
        shares: &Arc<ShareManager>,
        connection: &Connection,
        member: &str,
        SessionChange { epoch, named, forgotten, is_fetch }: SessionChange<'_>,
    ) -> Result<ShareSession, ResponseError> {
        let state = &mut *self.state.lock();
        if epoch == OPEN {
            if !is_fetch {
                return Err(InvalidShareSessionEpoch);
            }
            state.open_session(shares, connection, member)?;
            self.has_work.notify_one();
        }
        let session = state.sessions.get_mut(member).ok_or(ShareSessionNotFound)?;
        if ![CLOSE, session.epoch].contains(&epoch) {
            return Err(InvalidShareSessionEpoch);
        }
        let named = || named.iter().copied().filter(|_| is_fetch);
        let added = named().filter(|id| !session.partitions.contains(id)).count();
        let is_tight = shares.bytes.total() > 2 * super::memory_budget(shares);
        if session.partitions.len() + added > MAX_PARTITIONS || (added > 0 && is_tight) {
            return Err(ShareSessionLimitReached);
        }
        if added > 0 || !forgotten.is_empty() {
            let partitions = Arc::make_mut(&mut session.partitions);
            partitions.extend(named());
            forgotten.iter().for_each(|id| _ = partitions.remove(id));
            session.bytes.set(partitions.len() * PARTITION_BYTES);
        }
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        Ok(ShareSession {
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

    fn end_sessions(&self, ends: impl Fn(&SessionState) -> bool) {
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
        shares: &Arc<ShareManager>,
        connection: &Connection,
        member: &str,
    ) -> Result<(), ResponseError> {
        let kept = self.sessions.remove(member).map(|old| old.holder);
        if kept.is_none() && shares.sessions.total() >= shares.broker.env.settings().max_share_sessions {
            return Err(ShareSessionLimitReached);
        }
        self.last_holder += 1;
        let session = SessionState {
            holder: kept.unwrap_or(Holder(self.last_holder)),
            connection: connection
                .0
                .get_or_init(|| (shares.clone(), shares.broker.env.host.system.random()))
                .1,
            epoch: OPEN,
            partitions: Arc::default(),
            served_at: Instant::now(),
            _counted: shares.sessions.part(1),
            bytes: shares.bytes.part(0),
        };
        self.sessions.insert(member.into(), session);
        // A tool may have moved them while the group was empty.
        self.slots.values_mut().filter_map(Slot::queue).for_each(|queue| queue.touch());
        Ok(())
    }
}
