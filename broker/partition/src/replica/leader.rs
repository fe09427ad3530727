//! What a leader does for its followers' streams.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_host::FileRange;
use tailrace_log::{ColdRead, Log, Read, Slice, StartState};
use tailrace_replication::divergence::{Verdict, judge, misses_deletes};
use tailrace_rpc::stream::halt::Reason;
use tailrace_rpc::stream::{Ack, Append, AppendTime, Diverged, Follow, Term};
use tailrace_types::{BrokerEpoch, BrokerId, LeaderEpoch, LogPosition, Offset, PartitionId};

use super::work_queue::{Lane, WorkQueue};
use super::{Inner, Leading, Replica, Role};

/// A follower outside the ISR moves to the catch-up connection when it is this far behind, and
/// back when it is within the smaller distance. The gap keeps it from going to and fro.
const FAR_BEHIND_BYTES: u64 = 16 << 20;
const NEAR_BYTES: u64 = 2 << 20;

/// The leader's end of one connection from a follower.
pub struct FollowerStream {
    pub follower: BrokerId,
    pub run: BrokerEpoch,
    pub lane: Lane,
    /// As the follower last said.
    pub lacks_room: AtomicBool,
    /// Partitions with records to send.
    pub urgent: WorkQueue,
    /// Partitions with only a new watermark or log start, which can wait for company.
    pub later: WorkQueue,
}

/// One partition's part in a [`FollowerStream`].
pub(super) struct FollowerLink {
    stream: Arc<FollowerStream>,
    term: Term,
    /// Where the next batches to send begin.
    pub next: Offset,
    /// Where the first ones began.
    first: Offset,
    /// These three are as the follower last said.
    pub log_start: Offset,
    tombstone_horizon: Offset,
    has_readers: bool,
    /// The follower has no room for new producers.
    pub is_crowded: bool,
    /// The watermark and log start last sent.
    told: Option<(Offset, Offset)>,
    /// Whether the stream will come to this partition without being asked again.
    urgent: bool,
    later: bool,
    /// A cold read is under way.
    reading: bool,
}

/// What a stream should do for a partition.
pub enum Next {
    Nothing,
    Send(Append, Option<FileRange>),
    Halt(Term, Reason),
    /// Run it off the socket threads.
    Cold(Term, ColdRead),
    /// A cold read has ended: hand it to [`Replica::resume_stream`].
    Warmed(Term, Option<Slice>),
    /// Run it off the socket threads, and send the result as a restart.
    Restart(Term, StartState),
    /// The follower knows of a leader epoch that this broker has yet to hear of, or to restore the log for.
    TooEarly,
}

impl FollowerLink {
    pub fn wake(&mut self, id: PartitionId) {
        if !std::mem::replace(&mut self.urgent, true) {
            self.stream.urgent.push(id);
        }
    }

    pub fn follower(&self) -> BrokerId {
        self.stream.follower
    }

    pub fn lacks_room(&self) -> bool {
        self.stream.lacks_room.load(Relaxed)
    }

    /// A follower's own consumers wait for the news, so then it is sent at once.
    pub fn tell_later(&mut self, id: PartitionId) {
        if self.has_readers {
            self.wake(id);
        } else if !std::mem::replace(&mut self.later, true) {
            self.stream.later.push(id);
        }
    }

    fn send(&mut self, id: PartitionId, log: &Log, slice: Option<Slice>) -> Next {
        let bounds = Some((log.high_watermark(), log.start()));
        if std::mem::replace(&mut self.told, bounds) == bounds && slice.is_none() {
            return Next::Nothing;
        }
        let mut append = Append {
            term: Some(self.term),
            high_watermark: log.high_watermark().0,
            log_start: log.start().0,
            ..Append::default()
        };
        if let Some(slice) = &slice {
            let append_times = match self.next == self.first {
                true => log.opening_append_times(self.next, slice.next),
                false => log.append_times(self.next, slice.next),
            };
            append.append_times = append_times
                .into_iter()
                .map(|entry| AppendTime { offset: entry.offset.0, append_time_ms: entry.time.0 })
                .collect();
            append.batch_bytes = slice.range.len as u32;
            append.batch_epoch = log.epoch_at(self.next).map(|epoch| epoch.0);
            self.next = slice.next;
            if self.next < log.end() {
                self.wake(id);
            }
        }
        Next::Send(append, slice.map(|slice| slice.range))
    }
}

impl Leading {
    fn link(&mut self, stream: &Arc<FollowerStream>) -> Option<&mut FollowerLink> {
        self.links.iter_mut().find(|link| Arc::ptr_eq(&link.stream, stream))
    }

    fn unlink(&mut self, follower: BrokerId) {
        self.links.retain(|link| link.stream.follower != follower);
        self.rules.lost(follower);
    }
}

impl Inner {
    /// The connection that the follower should be on, if it is not on it.
    fn better_lane(&self, stream: &FollowerStream, next: Offset) -> Option<Lane> {
        let records = (self.log.end() - self.log.readable_start()).max(1) as u64;
        let behind_bytes = ((self.log.end() - next) as u64).saturating_mul(self.log.size_bytes() / records);
        let in_sync = self.state.isr.contains(&stream.follower);
        match stream.lane {
            Lane::Live if !in_sync && behind_bytes > FAR_BEHIND_BYTES => Some(Lane::CatchUp),
            Lane::CatchUp if in_sync || behind_bytes < NEAR_BYTES => Some(Lane::Live),
            _ => None,
        }
    }

    fn leading_in(&mut self, term: &Term) -> Option<&mut Leading> {
        match &mut self.role {
            Role::Leader(leading) if self.state.leader_epoch.0 == term.leader_epoch => Some(leading),
            _ => None,
        }
    }
}

impl Replica {
    fn start_state(&self, inner: &Inner) -> StartState {
        inner.log.start_state_at(self.left_to_bucket(inner).unwrap_or_default())
    }

    /// Compares the follower's log with ours, and starts its stream if they agree.
    pub fn attach(&self, stream: &Arc<FollowerStream>, term: Term, follow: &Follow) -> Next {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        if term.leader_epoch > inner.state.leader_epoch.0 || self.awaits_restored_records(inner) {
            return Next::TooEarly;
        }
        let (log, end) = (&inner.log, Offset(follow.end_offset));
        let verdict = match follow.restarted && (log.readable_start()..=log.start()).contains(&end) {
            true => Verdict::Agreed,
            false => {
                let position = LogPosition { last_epoch: follow.last_epoch.map(LeaderEpoch), end };
                judge(position, log.readable_start(), |epoch| log.end_of_epoch(epoch))
            }
        };
        let verdict = match verdict {
            Verdict::Agreed
                if misses_deletes(end, Offset(follow.tombstone_horizon), log.tombstone_horizon()) =>
            {
                Verdict::Restart
            }
            Verdict::Agreed if end == Offset(0) && self.left_to_bucket(inner) > Some(end) => Verdict::Restart,
            verdict => verdict,
        };
        let is_replica = inner.state.replicas.contains(&stream.follower);
        let Some(leading) = inner.leading_in(&term).filter(|_| is_replica) else { return Next::Nothing };
        // The two connections of one follower, or an old and a new one, can overtake each other.
        let newness = |stream: &FollowerStream, term: &Term| (stream.run, term.attempt);
        let own = leading.links.iter().find(|link| link.stream.follower == stream.follower);
        if own.is_some_and(|link| newness(&link.stream, &link.term) > newness(stream, &term)) {
            return Next::Nothing;
        }
        leading.unlink(stream.follower);
        match verdict {
            Verdict::Agreed => {
                leading.rules.followed(stream.follower, stream.run);
                let mut link = FollowerLink {
                    stream: stream.clone(),
                    term,
                    next: end,
                    first: end,
                    log_start: Offset(0),
                    tombstone_horizon: Offset(follow.tombstone_horizon),
                    has_readers: false,
                    is_crowded: false,
                    told: None,
                    urgent: false,
                    later: false,
                    reading: false,
                };
                link.wake(self.id);
                leading.links.push(link);
                Next::Nothing
            }
            Verdict::Diverged(epoch, end) => {
                Next::Halt(term, Reason::Diverged(Diverged { epoch: epoch.0, end_offset: end.0 }))
            }
            Verdict::Restart => Next::Restart(term, self.start_state(inner)),
        }
    }

    /// The next thing to send for a partition that was popped from one of the stream's queues.
    pub fn next_to_send(&self, stream: &Arc<FollowerStream>, max_bytes: usize) -> Next {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let Role::Leader(leading) = &mut inner.role else { return Next::Nothing };
        let Some(link) = leading.link(stream) else { return Next::Nothing };
        link.urgent = link.reading;
        if link.reading {
            return Next::Nothing;
        }
        let (term, next) = (link.term, link.next);
        let halt = match next < inner.log.readable_start()
            || misses_deletes(next, link.tombstone_horizon, inner.log.tombstone_horizon())
        {
            true => Some(Next::Restart(term, self.start_state(inner))),
            false => inner
                .better_lane(stream, next)
                .map(|lane| Next::Halt(term, Reason::CatchingUp(lane == Lane::CatchUp))),
        };
        let Role::Leader(leading) = &mut inner.role else { return Next::Nothing };
        if let Some(halt) = halt {
            leading.unlink(stream.follower);
            return halt;
        }
        let Some(link) = leading.link(stream) else { return Next::Nothing };
        // One epoch at a time, so that the follower can be told which.
        let until = inner.log.epoch_at(next).map_or(inner.log.end(), |epoch| inner.log.end_of_epoch(epoch).1);
        match inner.log.read(next, until, max_bytes, true) {
            Read::Nothing => link.send(self.id, &inner.log, None),
            Read::Ready(slice) => link.send(self.id, &inner.log, Some(slice)),
            Read::Cold(cold) => {
                (link.urgent, link.reading) = (true, true);
                Next::Cold(term, cold)
            }
        }
    }

    /// Continues after a cold read. With no slice, the partition is looked at afresh.
    pub fn resume_stream(&self, stream: &Arc<FollowerStream>, term: Term, slice: Option<Slice>) -> Next {
        let mut guard = self.inner.lock();
        let Inner { role: Role::Leader(leading), log, .. } = &mut *guard else { return Next::Nothing };
        let Some(link) = leading.link(stream).filter(|link| link.term == term) else { return Next::Nothing };
        (link.urgent, link.reading) = (false, false);
        if slice.is_none() {
            link.wake(self.id);
        }
        link.send(self.id, log, slice)
    }

    /// The watermark and log start, for a partition that was popped from the stream's `later` queue.
    pub fn tell(&self, stream: &Arc<FollowerStream>) -> Next {
        let mut guard = self.inner.lock();
        let Inner { role: Role::Leader(leading), log, .. } = &mut *guard else { return Next::Nothing };
        let Some(link) = leading.link(stream) else { return Next::Nothing };
        link.later = false;
        link.send(self.id, log, None)
    }

    pub fn acknowledge(self: &Arc<Self>, stream: &Arc<FollowerStream>, ack: &Ack) {
        let mut guard = self.inner.lock();
        let Role::Leader(leading) = &mut guard.role else { return };
        let end = Offset(ack.end_offset);
        if let Some(link) =
            leading.link(stream).filter(|link| Some(link.term) == ack.term && end <= link.next)
        {
            link.log_start = Offset(ack.log_start);
            link.is_crowded = ack.is_crowded;
            if std::mem::replace(&mut link.has_readers, ack.has_readers) != ack.has_readers {
                link.wake(self.id);
            }
            match leading.rules.acknowledged(stream.follower, end) {
                true => self.review(&mut guard),
                false => self.settle(&mut guard),
            }
        }
    }

    /// The follower cannot take records for now, so writers need not wait for it to time out.
    pub fn decline(self: &Arc<Self>, stream: &Arc<FollowerStream>, term: &Term) {
        let mut guard = self.inner.lock();
        if let Some(leading) = guard.leading_in(term) {
            leading.unlink(stream.follower);
            leading.rules.declined(stream.follower);
            self.review(&mut guard);
        }
    }

    /// The stream's connection has closed.
    pub fn detach(&self, stream: &Arc<FollowerStream>) {
        if let Role::Leader(leading) = &mut self.inner.lock().role
            && leading.link(stream).is_some()
        {
            leading.unlink(stream.follower);
        }
    }
}
