//! One client's connection, with TLS or without, from its first byte until it has to close.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tailrace_host::{BoxFuture, Stream, when};
use tailrace_partition::{Environment, Phase};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

use super::routes::Routes;
use super::{RocketMqServer, call};
use crate::frontends::Running;
use crate::frontends::limits::{Activity, Refusal, Slot, UnreadReplies};

/// For the handshake, and again for the first call that is admitted.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// What a client may send before the broker has found room for it. h2 ends a connection whose unread frames, each
/// counted as 256 bytes, come to half of this. A burst of as many small calls as are allowed must stay below that.
const WINDOW_BYTES: u32 = 2 * 256 * MAX_CALLS;
const MAX_HEADER_BYTES: u32 = 8 << 10;
/// Clients hold further calls back.
const MAX_CALLS: u32 = 512;
/// Finds a consumer that has vanished, whose messages would otherwise be kept invisible.
const KEEPALIVE: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_secs(1);

/// How HTTP/2 and TLS begin.
const PREFACE: &[u8] = b"PRI ";
const TLS_HANDSHAKE: u8 = 22;

/// What a connection's calls share.
pub struct Connection {
    pub server: Arc<RocketMqServer>,
    pub running: Running,
    pub peer: SocketAddr,
    pub is_encrypted: bool,
    /// That its calls hold.
    pub turns: AtomicUsize,
    /// A call has been admitted since the last tick.
    pub is_active: AtomicBool,
    pub routes: Routes,
    pub unsent: UnreadReplies,
}

impl Connection {
    pub fn env(&self) -> &Arc<Environment> {
        &self.server.context.node.env
    }

    pub async fn until_closing(&self) {
        when(&self.running.services.broker.replicas.phase, |phase| (*phase >= Phase::Closing).then_some(()))
            .await;
    }

    /// Ends when the connection has lost its right to stay. With an error, it must be cut off.
    async fn watch(&self, mut slot: Slot) -> io::Result<Slot> {
        let (context, mut active_at) = (&self.server.context, Instant::now());
        loop {
            sleep(TICK).await;
            self.unsent.check(self.env(), &context.budget)?;
            if self.is_active.swap(false, Relaxed) || self.turns.load(Relaxed) > 0 {
                active_at = Instant::now();
                slot.set(Activity::Busy);
            } else if slot.activity() == Activity::New && active_at.elapsed() > HANDSHAKE_TIME {
                context.limits.refusals.count(Refusal::NoLogin);
                return Ok(slot);
            } else if active_at.elapsed() > self.env().settings().connections_max_idle {
                return Ok(slot);
            } else if slot.activity() == Activity::Busy {
                slot.set(Activity::Resting);
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.metrics.connections.dec();
    }
}

pub async fn serve(server: Arc<RocketMqServer>, stream: Box<dyn Stream>, peer: SocketAddr, slot: Slot) {
    let limits = &server.context.limits;
    stream.buffers().inspect(|buffers| buffers.limit_unsent(limits.socket_bytes));
    let Some(running) = server.context.serving().await else { return };
    let auth = running.services.auth.clone();
    // Boxed, or its kilobytes would stay with every connection's task.
    let opened = Box::pin(timeout(HANDSHAKE_TIME, open(&server, stream))).await;
    let ended = match opened.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok((io, is_encrypted)) => {
            server.metrics.connections.inc();
            let (turns, is_active, routes, unsent) = Default::default();
            run(
                Arc::new(Connection {
                    server,
                    running,
                    peer,
                    is_encrypted,
                    turns,
                    is_active,
                    routes,
                    unsent,
                }),
                io,
                slot,
            )
            .await
        }
        // A probe of the port.
        Err(error) if [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset].contains(&error.kind()) => {
            return;
        }
        Err(error) => {
            limits.refusals.count(Refusal::Handshake);
            Err(io::Error::new(ErrorKind::InvalidData, error))
        }
    };
    match ended {
        Err(error) if error.kind() == ErrorKind::InvalidData && auth.limits.may_log() => {
            tracing::warn!(%peer, why = error.to_string(), "closed a RocketMQ client's connection");
        }
        Err(error) => tracing::debug!(%peer, %error, "a RocketMQ client's connection ended"),
        Ok(()) => {}
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Also tells whether it is encrypted.
async fn open(server: &RocketMqServer, mut stream: Box<dyn Stream>) -> io::Result<(Box<dyn Duplex>, bool)> {
    let mut first = [0; PREFACE.len()];
    stream.read_exact(&mut first).await?;
    match &server.options.tls {
        Some(tls) if first[0] == TLS_HANDSHAKE => {
            let stream = tls.accept_grpc(&first, stream).await;
            Ok((
                Box::new(
                    stream.map_err(|error| io::Error::new(error.kind(), format!("TLS failed: {error}")))?,
                ),
                true,
            ))
        }
        _ if first == PREFACE => {
            let (reader, writer) = tokio::io::split(stream);
            Ok((Box::new(tokio::io::join(PREFACE.chain(reader), writer)), false))
        }
        _ => Err(io::Error::other(
            "it does not speak gRPC. This port is for RocketMQ 5's clients, and not for RocketMQ 4's or Kafka's",
        )),
    }
}

async fn run(connection: Arc<Connection>, io: Box<dyn Duplex>, slot: Slot) -> io::Result<()> {
    let this = connection.clone();
    let service = hyper::service::service_fn(move |request| {
        call::answer(this.clone(), request).map(Ok::<_, Infallible>).boxed()
    });
    let (starter, mut calls) = (Starter::default(), FuturesUnordered::new());
    let mut serving = pin!(
        http2::Builder::new(starter.clone())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_CALLS)
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .serve_connection(TokioIo::new(io), service)
    );
    let mut poll = |serving: Pin<&mut _>, context: &mut Context| {
        let ended = Future::poll(serving, context);
        calls.extend(starter.0.lock().drain(..));
        while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
        ended
    };
    // Polled only when they are woken, and not with each frame.
    let mut watched = FuturesUnordered::from_iter([connection.watch(slot)]);
    let mut closing = FuturesUnordered::from_iter([connection.until_closing()]);
    let _slot = tokio::select! {
        biased;
        ended = poll_fn(|context| poll(serving.as_mut(), context)) => return ended.map_err(io::Error::other),
        slot = watched.next() => slot.transpose()?,
        _ = closing.next() => None,
    };
    serving.as_mut().graceful_shutdown();
    timeout(TICK, poll_fn(|context| poll(serving.as_mut(), context))).await?.map_err(io::Error::other)
}

/// Has calls run in their connection's task. Those that end together then share one write to the socket.
#[derive(Clone, Default)]
struct Starter(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Starter {
    fn execute(&self, call: F) {
        self.0.lock().push(call.boxed());
    }
}
