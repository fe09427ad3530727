//! One client's connection: requests start as they arrive, and replies leave in the same order.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::ApiKey;
use tailrace_host::{Stream, when};
use tailrace_partition::{Closure, Phase, ReaderPace, ReplicaContext};
use tailrace_security::tls;
use tailrace_wire::{MemoryShare, SendBuffer, WireError};
use tokio::time::{Instant, Sleep, sleep};

use super::KafkaServer;
use super::receive_buffer::{ReceiveBuffer, STRANGERS_REQUEST_BYTES};
use crate::cluster::Broker;
use crate::frontends::kafka::pending::{Pending, Sent};
use crate::frontends::kafka::session::Session;
use crate::frontends::kafka::table;
use crate::frontends::limits::{Activity, Refusal, Slot};
use crate::services::auth::Expulsion;

/// Clients keep five in flight, or without idempotence some hundreds. Past it we stop reading.
const MAX_WAITING_REPLIES: usize = 1024;
/// A waiting reply's memory grows with the partitions that it covers.
const MAX_WAITING_PARTITIONS: usize = 16_384;
/// Nothing more is started for a client that leaves this much unread.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// How long a quiet connection keeps its larger buffer.
const SHRINK_AFTER: Duration = Duration::from_secs(1);
/// A request that has reserved memory must keep arriving.
const HALF_SENT_LIMIT: Duration = Duration::from_secs(30);
/// A client that has read nothing of its reply for this long counts as idle.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// A connection that has kept its thread this long lets the others have it.
const MAX_TURN: Duration = Duration::from_millis(50);

pub async fn serve(
    server: &KafkaServer,
    broker: &Broker,
    session: Arc<Session>,
    stream: Box<dyn Stream>,
    slot: Slot,
) -> io::Result<()> {
    server.metrics.connections.inc();
    let mut connection = Connection {
        server,
        replicas: &broker.replicas.context,
        memory_share: server.context.budget.memory_share(),
        received: ReceiveBuffer::new(server.context.budget.clone(), request_limit(&session)),
        session: session.clone(),
        stream,
        unsent: SendBuffer::default(),
        pending: VecDeque::new(),
        pause: None,
        waiting_partitions: 0,
        ended: false,
        is_last: false,
        active: false,
        quiet_since: Instant::now(),
        timer: Box::pin(sleep(SHRINK_AFTER)),
        dozing: false,
        slot,
        has_worked: false,
        pace: ReaderPace::default(),
        sent_at_tick: 0,
        stuck_in_kernel: 0,
        is_held_back: false,
    };
    // Polled only when the connection has nothing to do, so what it owes is sent first.
    let closing = when(&broker.replicas.phase, |phase| (*phase == Phase::Closing).then_some(()));
    // Polling that takes a lock which connections share, so it is done only when the phase changes.
    let mut closing = FuturesUnordered::from_iter([closing]);
    let has_users = broker.node.options.authenticates();
    let mut expelled = FuturesUnordered::from_iter(has_users.then(|| session.login.until_expelled()));
    tokio::select! {
        biased;
        // First, or a connection that is never idle could outlast its password.
        Some(expulsion) = expelled.next() => {
            if let Expulsion::NoLogin = expulsion {
                server.context.limits.refusals.count(Refusal::NoLogin);
            }
            Err(io::Error::new(io::ErrorKind::PermissionDenied, expulsion.why()))
        }
        ended = std::future::poll_fn(|cx| connection.poll(cx)) => ended,
        _ = closing.next() => Ok(()),
    }
}

fn request_limit(session: &Session) -> usize {
    let limit = session.env.settings().socket_request_max_bytes;
    if session.login.is_stranger() { limit.min(STRANGERS_REQUEST_BYTES) } else { limit }
}

struct Started {
    api_key: i16,
    at: Instant,
    request: Pending,
}

struct Connection<'a> {
    server: &'a KafkaServer,
    replicas: &'a ReplicaContext,
    session: Arc<Session>,
    stream: Box<dyn Stream>,
    received: ReceiveBuffer,
    unsent: SendBuffer,
    memory_share: MemoryShare,
    pending: VecDeque<Started>,
    /// While a throttled client waits, nothing of it is read or started.
    pause: Option<Pin<Box<Sleep>>>,
    waiting_partitions: usize,
    /// The client has closed its side.
    ended: bool,
    /// The connection ends once the send buffer is sent.
    is_last: bool,
    /// Whether bytes have moved since the timer last fired.
    active: bool,
    quiet_since: Instant,
    timer: Pin<Box<Sleep>>,
    /// The timer is set for the idle limit rather than for the next second.
    dozing: bool,
    slot: Slot,
    /// It has asked for more than metadata.
    has_worked: bool,
    pace: ReaderPace,
    /// What the send buffer had sent when the timer last fired, and what has lain in the socket since.
    sent_at_tick: u64,
    stuck_in_kernel: usize,
    /// The client has sent faster than the broker would read, so its socket's buffer is limited.
    is_held_back: bool,
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.server.metrics.connections.dec();
        if self.stuck_in_kernel > 0 {
            self.discard_unsent();
        }
    }
}

impl Connection<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut turn_began, mut has_moved) = (None, false);
        loop {
            self.pause.take_if(|pause| pause.as_mut().poll(cx).is_ready());
            self.start_requests(cx, &mut turn_began)?;
            let mut progressed = self.finish_replies(cx)?;
            if progressed && self.may_start() && self.received.has_frame() {
                continue;
            }
            if !self.unsent.is_empty() {
                let before = self.unsent.len();
                progressed |=
                    self.unsent.poll_flush(cx, &mut *self.stream)?.is_ready() || self.unsent.len() < before;
            }
            if self.is_last && self.unsent.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let may_reserve = self.may_start() && !self.session.login.is_stranger();
            if self.pause.is_some() || self.pending.back().is_some_and(|last| last.request.is_slowed) {
                self.received.park();
            } else if !self.ended
                && let Poll::Ready(read) = self.received.poll_fill(cx, &mut self.stream, may_reserve)?
            {
                (self.ended, progressed) = (read == 0, true);
            }
            if progressed {
                (self.active, has_moved) = (true, true);
            } else if self.ended && !self.received.has_frame() && !self.has_unfinished_write() {
                return Poll::Ready(Ok(()));
            } else {
                if self.received.waits_for_budget() {
                    self.hold_back();
                }
                let timer = self.poll_timer(cx);
                self.report_memory(cx, has_moved)?;
                return timer.map(Err);
            }
        }
    }

    /// Fails if the connection must close, to free the memory that it holds while it sleeps.
    fn report_memory(&mut self, cx: &Context<'_>, has_moved: bool) -> io::Result<()> {
        let waits = self.pending.back().is_some_and(|last| last.request.pipelined.is_none());
        let waiting_bytes = if waits { self.received.last_request_bytes() } else { 0 };
        let is_stuck_in_tls = self.session.login.config.tls.is_some() && !self.unsent.is_empty();
        let tls_bytes = if is_stuck_in_tls { tls::BUFFERED_BYTES } else { 0 };
        if self.unsent.sent_bytes() != self.sent_at_tick {
            self.stuck_in_kernel = 0;
        }
        let bytes = self.unsent.memory_bytes() + tls_bytes + waiting_bytes + self.stuck_in_kernel;
        self.memory_share.report(bytes, has_moved, cx.waker()).inspect_err(|_| {
            self.session.env.metrics.closed(Closure::UnreadReplies, 1);
            self.discard_unsent();
        })
    }

    fn hold_back(&mut self) {
        if !std::mem::replace(&mut self.is_held_back, true) {
            let bytes = self.server.context.limits.socket_bytes;
            self.stream.buffers().inspect(|buffers| buffers.limit_received(bytes));
        }
    }

    fn discard_unsent(&self) {
        self.stream.buffers().inspect(|buffers| buffers.discard_on_close());
    }

    /// Looks at what the client leaves unread, each time that the timer fires.
    fn check_reader(&mut self) -> io::Result<()> {
        let sent = self.unsent.sent_bytes();
        let is_still = std::mem::replace(&mut self.sent_at_tick, sent) == sent;
        self.stuck_in_kernel = self.stream.buffers().filter(|_| is_still).map_or(0, |it| it.queued_bytes());
        self.pace.check(&self.unsent, self.replicas).inspect_err(|_| self.discard_unsent())
    }

    fn has_unfinished_write(&self) -> bool {
        self.pending.back().is_some_and(|last| last.request.outlasts_client)
    }

    fn may_start(&self) -> bool {
        self.pause.is_none()
            && !self.is_last
            && self.pending.back().is_none_or(|last| last.request.pipelined.is_some())
            && self.waiting_partitions < MAX_WAITING_PARTITIONS
            && self.pending.len() < MAX_WAITING_REPLIES
            && self.unsent.len() < MAX_UNSENT_BYTES
    }

    fn start_requests(&mut self, cx: &mut Context<'_>, turn_began: &mut Option<Instant>) -> io::Result<()> {
        while self.may_start()
            && let Some(bytes) = self.received.whole_frame_bytes()?
        {
            let at = Instant::now();
            if at - *turn_began.get_or_insert(at) > MAX_TURN {
                // Unlike a plain yield, a timer lets the runtime look at the sockets first.
                let mut pause = Box::pin(sleep(Duration::from_millis(1)));
                if pause.as_mut().poll(cx).is_pending() {
                    self.pause = Some(pause);
                    break;
                }
            }
            let (api_key, request) =
                table::start(&self.session, self.received.take_frame(bytes)).map_err(|error| {
                    if let WireError::NoLogin = error {
                        self.server.context.limits.refusals.count(Refusal::NoLogin);
                    }
                    io::Error::new(io::ErrorKind::InvalidData, error)
                })?;
            self.has_worked = self.has_worked
                || !(table::is_login(api_key)
                    || [ApiKey::ApiVersions as i16, ApiKey::Metadata as i16].contains(&api_key));
            if self.slot.activity() != Activity::Busy && !self.session.login.is_stranger() {
                self.slot.set(Activity::Busy);
            }
            self.waiting_partitions += request.pipelined.unwrap_or(0);
            self.pending.push_back(Started { api_key, at, request });
        }
        Ok(())
    }

    /// Moves every reply that is ready to the send buffer, where they share one write.
    fn finish_replies(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let before = self.pending.len();
        while let Some(Poll::Ready(reply)) =
            self.pending.front_mut().map(|oldest| oldest.request.reply.as_mut().poll(cx))
            && let Some(done) = self.pending.pop_front()
        {
            self.waiting_partitions -= done.request.pipelined.unwrap_or(0);
            let Sent { error, pause } = reply(&mut self.unsent)?;
            if table::is_login(done.api_key) {
                self.received.max_request_bytes = request_limit(&self.session);
                self.is_last = error != 0 && !self.session.login.admit();
                if !self.session.login.is_stranger() {
                    self.slot.set(Activity::Busy);
                }
            }
            self.server.metrics.answered(done.api_key, done.at.elapsed(), error);
            if !pause.is_zero() {
                self.pause = Some(Box::pin(sleep(pause)));
                self.hold_back();
            }
        }
        Ok(self.pending.len() < before)
    }

    /// Resolves when the connection has been quiet for too long.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        if self.dozing && self.active {
            self.dozing = false;
            self.timer.as_mut().reset(Instant::now() + SHRINK_AFTER);
        }
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            if let Err(error) = self.check_reader() {
                return Poll::Ready(error);
            }
            if std::mem::take(&mut self.active) {
                if self.slot.activity() != Activity::New {
                    self.slot.set(Activity::Busy);
                }
                self.quiet_since = now;
                self.timer.as_mut().reset(now + SHRINK_AFTER);
                continue;
            }
            self.received.shrink();
            if self.unsent.is_empty() {
                (self.unsent, self.sent_at_tick) = (SendBuffer::default(), 0);
            }
            let is_owed =
                self.pause.is_some() || self.received.waits_for_budget() || !self.pending.is_empty();
            let is_idle =
                if self.unsent.is_empty() { !is_owed } else { now - self.quiet_since >= STUCK_AFTER };
            if is_idle && self.slot.activity() == Activity::Busy {
                self.slot.set(if self.has_worked { Activity::Resting } else { Activity::Idle });
            }
            let idle_limit = self.session.env.settings().connections_max_idle;
            let limit = if self.received.is_half_sent() && self.received.holds_budget() {
                HALF_SENT_LIMIT.min(idle_limit)
            } else {
                idle_limit
            };
            // A long poll, a rebalance or a pause is the broker's silence, not the client's.
            if self.pause.is_some()
                || (!self.pending.is_empty() && self.unsent.is_empty() && limit == idle_limit)
            {
                self.quiet_since = now;
            }
            if now.duration_since(self.quiet_since) >= limit {
                return Poll::Ready(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("the client was quiet for {limit:?}"),
                ));
            }
            if !self.unsent.is_empty() || self.stuck_in_kernel > 0 {
                self.timer.as_mut().reset(now + SHRINK_AFTER);
                continue;
            }
            self.dozing = true;
            self.timer.as_mut().reset(
                self.quiet_since
                    + limit.min(Duration::from_secs(86_400)).max(now - self.quiet_since + SHRINK_AFTER),
            );
        }
        Poll::Pending
    }
}
