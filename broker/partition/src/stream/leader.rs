//! The leader's end of a stream: it sends batches as they are appended, and takes acknowledgements.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tailrace_host::{BoxFuture, FileRange, Stream};
use tailrace_metadata::MAX_PARTITIONS;
use tailrace_rpc::PROTOCOL_VERSION;
use tailrace_rpc::stream::halt::Reason;
use tailrace_rpc::stream::{Ack, Follow, FollowerFrame, Halt, LeaderFrame, Restart, Term};
use tailrace_types::{Offset, PartitionId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};

use super::pipe::Pipe;
use super::tickets::Ticket;
use super::{PING_EVERY, Streams};
use crate::replica::{FollowerStream, Lane, LocalMetadata, Next, Replica, ReplicaManager, partition_of};
use crate::slow_reader::ReaderPace;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// One partition's turn, and one frame: a busy partition holds the others up by no more than this.
const TURN_BYTES: usize = 512 << 10;
const FRAME_BYTES: usize = 1 << 20;
/// Each holds a file open until it is sent.
const MAX_RANGES_PER_FRAME: usize = 256;
const TICK: Duration = Duration::from_millis(250);
/// Before a read that failed is tried again.
const READ_RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Streams {
    /// Serves a follower's connection, whose first four bytes have been read. It calls `admitted` once that
    /// has proved who it is.
    pub async fn serve(&self, stream: Box<dyn Stream>, encrypted: bool, admitted: impl FnOnce()) {
        let shaken = timeout(HANDSHAKE_TIMEOUT, handshake(self, stream, encrypted)).await;
        match shaken.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((stream, ticket)) => {
                admitted();
                serve_follower(self.manager.clone(), stream, ticket).await
            }
            Err(error) => tracing::debug!(%error, "refused a replication stream"),
        }
    }
}

async fn serve_follower(manager: Arc<ReplicaManager>, socket: Box<dyn Stream>, ticket: Ticket) {
    let max_ranges = (manager.context.store.max_open_files() / 32).clamp(2, MAX_RANGES_PER_FRAME);
    let Ticket { follower, run, lane, .. } = ticket;
    let (lacks_room, urgent, later) = Default::default();
    let stream = Arc::new(FollowerStream { follower, run, lane, lacks_room, urgent, later });
    let mut sender = Sender {
        metadata: manager.metadata(),
        manager,
        stream,
        pipe: Pipe::new(socket, 16 << 10),
        frame: LeaderFrame::default(),
        ranges: Vec::new(),
        max_ranges,
        credit: 0,
        early: BTreeMap::new(),
        jobs: FuturesUnordered::new(),
        throttled_until: None,
    };
    let Err(error) = sender.run().await;
    tracing::debug!(%follower, ?lane, %error, "a follower's stream ended");
    sender.manager.metadata().replicas().for_each(|replica| replica.detach(&sender.stream));
}

async fn handshake(
    Streams { manager, tickets, .. }: &Streams,
    stream: Box<dyn Stream>,
    encrypted: bool,
) -> io::Result<(Box<dyn Stream>, Ticket)> {
    let mut stream = stream.adopt()?;
    if let Some(tls) = manager.env.peer_tls.as_ref().filter(|_| encrypted) {
        (stream, _) = tls.server.accept(&[], stream).await?;
    }
    let (version, secret) = (stream.read_u16().await?, stream.read_u128().await?);
    if version > PROTOCOL_VERSION {
        return Err(io::Error::other(format!(
            "the stream has version {version}, and this release knows {PROTOCOL_VERSION}"
        )));
    }
    let ticket = tickets.redeem(secret).ok_or_else(|| io::Error::other("its secret is unknown"))?;
    stream.write_u128(ticket.leader_secret).await?;
    stream.flush().await?;
    Ok((stream, ticket))
}

struct Sender {
    manager: Arc<ReplicaManager>,
    metadata: Arc<LocalMetadata>,
    stream: Arc<FollowerStream>,
    pipe: Pipe,
    /// The frame being gathered, and the batches that follow it.
    frame: LeaderFrame,
    ranges: Vec<FileRange>,
    /// Also bounds the jobs, since each ends with a range.
    max_ranges: usize,
    /// A frame may overdraw it, since a batch cannot be split.
    credit: i64,
    /// Statements that are ahead of this broker's metadata.
    early: BTreeMap<PartitionId, Early>,
    /// Reads that wait for the disk, at most one for each stream of a partition.
    jobs: FuturesUnordered<BoxFuture<'static, Next>>,
    throttled_until: Option<Instant>,
}

struct Early {
    follow: Follow,
    ack: Option<Ack>,
    metadata_version: u64,
}

impl Sender {
    async fn run(&mut self) -> io::Result<std::convert::Infallible> {
        let mut updates = self.manager.updates.subscribe();
        updates.mark_changed();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let patience = self.manager.env.settings().replica_lag_time_max.max(PING_EVERY * 4);
        let (mut silent, mut idle, mut ticked) = (Duration::ZERO, Duration::ZERO, false);
        let mut pace = ReaderPace::default();
        loop {
            if updates.has_changed().unwrap_or(false) {
                let rate = self.metadata.settings.catchup_bytes_per_second;
                self.metadata = updates.borrow_and_update().clone();
                self.throttled_until.take_if(|_| rate != self.metadata.settings.catchup_bytes_per_second);
                for (_, Early { follow, ack, metadata_version }) in std::mem::take(&mut self.early) {
                    let (follows, acks) = (vec![follow], ack.into_iter().collect());
                    self.hear(FollowerFrame { follows, acks, metadata_version, ..FollowerFrame::default() })?;
                }
            }
            while let Some(frame) = self.pipe.take::<FollowerFrame>()? {
                self.manager.context.note_contact();
                self.stream.lacks_room.store(frame.lacks_room, Relaxed);
                self.hear(frame)?;
            }
            // Before new batches, which on a busy stream would never leave these a turn.
            if self.pipe.unsent.is_empty() {
                while self.ranges.len() < self.max_ranges
                    && !self.jobs.is_empty()
                    && let Some(Some(next)) = self.jobs.next().now_or_never()
                {
                    self.add(next);
                }
                if std::mem::take(&mut ticked) {
                    self.tell_watermarks();
                }
            }
            if self.may_send() {
                self.gather();
            }
            if self.pipe.unsent.is_empty() && (self.has_frame() || idle >= PING_EVERY) {
                self.send()?;
                idle = Duration::ZERO;
            }
            let may_send = self.may_send();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    let heard = std::mem::take(&mut self.pipe.heard);
                    silent = if heard { Duration::ZERO } else { silent + TICK };
                    if silent > patience {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    pace.check(&self.pipe.unsent, &self.manager.context).inspect_err(|error| {
                        tracing::warn!(follower = %self.stream.follower, %error, "closed a follower's stream")
                    })?;
                    (idle, ticked) = (idle + TICK, true);
                }
                Some(next) = self.jobs.next(), if !self.jobs.is_empty() && self.pipe.unsent.is_empty() => {
                    self.add(next)
                }
                exchanged = self.pipe.exchange() => exchanged?,
                () = self.stream.urgent.has_work(), if may_send => {}
                () = pause(self.throttled_until), if self.throttled_until.is_some() => {
                    self.throttled_until = None
                }
                _ = updates.changed(), if !self.early.is_empty() => updates.mark_changed(),
            }
        }
    }

    fn may_send(&self) -> bool {
        self.credit > 0
            && self.jobs.len() < self.max_ranges
            && self.throttled_until.is_none()
            && self.pipe.unsent.is_empty()
    }

    fn has_frame(&self) -> bool {
        !self.frame.appends.is_empty() || !self.frame.halts.is_empty()
    }

    fn hear(&mut self, frame: FollowerFrame) -> io::Result<()> {
        self.credit = self.credit.saturating_add_unsigned(frame.credit);
        let metadata = self.metadata.clone();
        // One that was sent damage stays in sync until it lags: it may have to take over from this leader.
        let misfed: BTreeSet<_> =
            frame.corrupt.iter().filter_map(|it| it.term.as_ref().map(partition_of)).collect();
        for term in frame.declines.iter().filter(|term| !misfed.contains(&partition_of(term))) {
            metadata.replica(partition_of(term)).inspect(|replica| replica.decline(&self.stream, term));
        }
        for corrupt in &frame.corrupt {
            let replica = corrupt.term.and_then(|term| metadata.replica(partition_of(&term)));
            if let Some(replica) = replica {
                replica.detach(&self.stream);
                replica.suspect(Offset(corrupt.offset));
            }
        }
        for follow in frame.follows {
            let Some(term) = follow.term else { continue };
            let (id, metadata_version) = (partition_of(&term), frame.metadata_version);
            // A move adds a replica without a new leader epoch, and that replica may hear of it first.
            let is_listed =
                metadata.image.partition(id).is_some_and(|it| it.replicas.contains(&self.stream.follower));
            let is_behind = metadata.image.version < metadata_version;
            let next = match metadata.replica(id) {
                Some(replica) if is_listed || !is_behind => replica.attach(&self.stream, term, &follow),
                _ if is_behind => Next::TooEarly,
                _ => Next::Nothing,
            };
            match next {
                Next::TooEarly => drop(self.early.insert(id, Early { follow, ack: None, metadata_version })),
                next => self.add(next),
            }
        }
        for ack in frame.acks {
            let Some(id) = ack.term.as_ref().map(partition_of) else { continue };
            match self.early.get_mut(&id) {
                Some(early) if early.follow.term == ack.term => early.ack = Some(ack),
                _ => drop(metadata.replica(id).inspect(|replica| replica.acknowledge(&self.stream, &ack))),
            }
        }
        if self.early.len().max(self.jobs.len()).max(self.frame.halts.len()) > 2 * MAX_PARTITIONS {
            return Err(io::Error::other("the follower states more partitions than a cluster has"));
        }
        Ok(())
    }

    /// Gives each waiting partition one turn, until the frame is full.
    fn gather(&mut self) {
        let (metadata, mut bytes) = (self.metadata.clone(), 0);
        for _ in 0..self.stream.urgent.len() {
            let Some(id) = self.stream.urgent.pop() else { break };
            let next = metadata
                .replica(id)
                .map_or(Next::Nothing, |replica| replica.next_to_send(&self.stream, TURN_BYTES));
            if let Next::Send(append, _) = &next {
                bytes += append.batch_bytes as usize;
            }
            self.add(next);
            if bytes >= FRAME_BYTES || self.ranges.len().max(self.jobs.len()) >= self.max_ranges {
                break;
            }
        }
    }

    fn tell_watermarks(&mut self) {
        let metadata = self.metadata.clone();
        for _ in 0..self.stream.later.len() {
            if let Some(replica) = self.stream.later.pop().and_then(|id| metadata.replica(id)) {
                self.add(replica.tell(&self.stream));
            }
        }
    }

    fn add(&mut self, next: Next) {
        match next {
            Next::Nothing | Next::TooEarly => {}
            Next::Send(append, range) => {
                self.credit -= i64::from(append.batch_bytes);
                self.frame.appends.push(append);
                self.ranges.extend(range);
            }
            Next::Halt(term, reason) => {
                self.frame.halts.push(Halt { term: Some(term), reason: Some(reason) })
            }
            Next::Cold(term, cold) => self.start_job(term, |replica| async move {
                let slice = replica.read_cold(cold).await;
                if slice.is_err() {
                    sleep(READ_RETRY_PAUSE).await;
                }
                Next::Warmed(term, slice.ok().flatten())
            }),
            Next::Warmed(term, slice) => {
                let replica = self.metadata.replica(partition_of(&term));
                self.add(
                    replica.map_or(Next::Nothing, |replica| replica.resume_stream(&self.stream, term, slice)),
                );
            }
            Next::Restart(term, start) => {
                let (state, lane) = (self.manager.env.host.blocking(|| start.run()), self.stream.lane);
                self.start_job(term, |replica| async move {
                    match state.await {
                        Ok((offset, state)) => Next::Halt(
                            term,
                            Reason::Restart(Restart { offset: offset.0, state: state.into() }),
                        ),
                        Err(error) => {
                            tracing::warn!(
                                partition = replica.name,
                                %error,
                                "cannot read the log's start for a follower"
                            );
                            replica.suspect_cause_of(&error);
                            replica.refill_if_damage_caused(&error).await;
                            sleep(READ_RETRY_PAUSE).await;
                            // Naming the same lane makes the follower ask again.
                            Next::Halt(term, Reason::CatchingUp(lane == Lane::CatchUp))
                        }
                    }
                });
            }
        }
    }

    fn start_job<F>(&mut self, term: Term, job: impl FnOnce(Arc<Replica>) -> F)
    where
        F: Future<Output = Next> + Send + 'static,
    {
        if let Some(replica) = self.metadata.replica(partition_of(&term)) {
            self.jobs.push(Box::pin(job(replica.clone())));
        }
    }

    fn send(&mut self) -> io::Result<()> {
        self.pipe.push(&self.frame);
        self.frame.appends.clear();
        self.frame.halts.clear();
        let bytes: usize = self.ranges.iter().map(|range| range.len).sum();
        if self.stream.lane == Lane::CatchUp && bytes > 0 {
            let rate = self.metadata.settings.catchup_bytes_per_second;
            self.throttled_until = Some(self.manager.context.throttle(bytes, rate));
        }
        self.ranges.drain(..).try_for_each(|range| self.pipe.unsent.push_file(range))
    }
}

/// Makes no timer unless it is polled, since `select!` builds even the branches that are off.
async fn pause(until: Option<Instant>) {
    if let Some(until) = until {
        sleep_until(until).await;
    }
}
