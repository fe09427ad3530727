//! Shares out the process's files among the ports: [`Limits`]. `docs/limits.md` has the numbers.
//!
//! `files` divides the descriptors, and `slots` keeps each port within its part. The ports for clients share a
//! `budget` of memory.

pub mod budget;
mod files;
mod metrics;
mod slots;
mod unread;

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::{Listener, Stream, is_out_of_files};
use tailrace_partition::Closure;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::Node;
use files::FileShares;
use metrics::Refusals;
use slots::{Caps, Slots};

pub use budget::{Budget, Grant};
pub use files::files_for_logs;
pub use metrics::Refusal;
pub use slots::{Activity, Eviction, Slot};
pub use unread::{UnreadReplies, Unsent};

/// An idle connection takes about a third of this.
const MEMORY_PER_CONNECTION: u64 = 32 << 10;
/// It can hold half of this, in what it has sent ahead and in the calls that it has to itself.
const MEMORY_PER_ROCKETMQ_CONNECTION: u64 = 768 << 10;
/// It can hold an eighth of this, in its request's head and a small reply.
const MEMORY_PER_HTTP_CONNECTION: u64 = 2 << 20;
/// A browser opens six.
const MIN_HTTP_CONNECTIONS: usize = 6;
const MAX_HTTP_CONNECTIONS: usize = 512;
/// At a limit that the operator chose, only connections this quiet make way.
const LONG_IDLE: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A flood would otherwise fill the log. The counters miss nothing.
const WARN_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Clients,
    RocketMq,
    Http,
    Peers,
    Metrics,
}

pub struct Limits {
    node: Arc<Node>,
    /// By [`Service`].
    slots: [Arc<Slots>; 5],
    warned: [Mutex<Option<Instant>>; 5],
    /// When the clients' connections so far will have kept to `max.connection.creation.rate`.
    accepted_until: Mutex<Option<Instant>>,
    pub refusals: Refusals,
    /// What the kernel may buffer for a client in one direction, while the other end is not reading.
    pub socket_bytes: usize,
}

impl Limits {
    pub fn new(node: Arc<Node>) -> Limits {
        let (slots, warned, accepted_until) = Default::default();
        Limits {
            refusals: Refusals::new(&node.env.registry),
            socket_bytes: (node.env.memory_bytes / 8192).clamp(128 << 10, 1 << 20) as usize,
            node,
            slots,
            warned,
            accepted_until,
        }
    }

    pub async fn all_closed(&self, service: Service) {
        self.slots[service as usize].all_free().await;
    }

    /// Waits for a new connection's turn. A second's worth may come at once.
    async fn keep_to_rate(&self, per_second: u32) {
        const SECOND: Duration = Duration::from_secs(1);
        let (now, until) = {
            let (mut until, now) = (self.accepted_until.lock(), Instant::now());
            let from = until.map_or(now, |until| until.max(now));
            (now, *until.insert(from + SECOND / per_second))
        };
        if until > now + SECOND {
            sleep_until(until - SECOND).await;
        }
    }

    fn may_warn(&self, service: Service) -> bool {
        let mut warned = self.warned[service as usize].lock();
        let is_due = warned.is_none_or(|last| last.elapsed() >= WARN_EVERY);
        if is_due {
            *warned = Some(Instant::now());
        }
        is_due
    }
}

/// The most connections that a port takes, and what to raise for more.
pub fn connection_limit(node: &Node, service: Service) -> (usize, &'static str) {
    const FILES: &str = "the limit on open files (ulimit -n)";
    let brokers = node.env.image().brokers.len().max(node.options.peers.len());
    let shares = FileShares::of(node.options.file_limit, node.options.max_open_files, brokers);
    let (configured, memory) = (node.env.live_settings.load().max_connections, node.options.memory_bytes);
    let fitted = |files, each| {
        (configured, "max.connections")
            .min((files, FILES))
            .min(((memory / each) as usize, "the broker's memory"))
    };
    let rocketmq = node
        .options
        .rocketmq
        .as_ref()
        .map_or((0, ""), |_| fitted(shares.clients / 2, MEMORY_PER_ROCKETMQ_CONNECTION));
    let http = node.options.http.as_ref().map_or((0, ""), |_| {
        fitted(
            (shares.clients / 8).clamp(MIN_HTTP_CONNECTIONS, MAX_HTTP_CONNECTIONS),
            MEMORY_PER_HTTP_CONNECTION,
        )
    });
    match service {
        Service::Peers => (shares.peers, FILES),
        Service::Metrics => (shares.metrics, FILES),
        Service::Http => http,
        Service::Clients => fitted(shares.clients - rocketmq.0 - http.0, MEMORY_PER_CONNECTION),
        Service::RocketMq => rocketmq,
    }
}

fn caps(node: &Node, service: Service, total: usize, address: IpAddr) -> Caps {
    let settings = node.env.live_settings.load();
    let (configured, per_ip) = (settings.max_connections, settings.max_connections_per_ip);
    let (fitted_per_ip, min_idle) = (total - total / 10, Duration::ZERO);
    match service {
        Service::Peers | Service::Metrics => Caps { total, per_address: total, min_idle },
        _ if let Some(own) = settings.max_connections_by_ip.get(&address.to_canonical()) => {
            Caps { total, per_address: *own, min_idle: LONG_IDLE }
        }
        _ if total == configured || per_ip < fitted_per_ip => {
            Caps { total, per_address: per_ip, min_idle: LONG_IDLE }
        }
        // The operator lets one address have them all, as a proxy needs.
        _ if per_ip >= configured => Caps { total, per_address: total, min_idle },
        _ => Caps { total, per_address: fitted_per_ip, min_idle },
    }
}

pub struct Accepted {
    pub stream: Box<dyn Stream>,
    pub peer: SocketAddr,
    pub slot: Slot,
    pub eviction: Eviction,
}

/// The next connection that the port has room for, if need be in the place of an idle one.
pub async fn accept(limits: &Limits, listener: &dyn Listener, service: Service) -> Accepted {
    let node = &limits.node;
    loop {
        let (stream, peer) = next_connection(limits, listener, service).await;
        let rate = node.env.live_settings.load().max_connection_creation_rate;
        if let (Service::Clients | Service::RocketMq, Some(rate)) = (service, rate) {
            limits.keep_to_rate(rate).await;
        }
        let (limit, raise) = connection_limit(node, service);
        match limits.slots[service as usize].admit(peer.ip(), caps(node, service, limit, peer.ip())).await {
            Ok((slot, eviction, has_evicted)) => {
                if has_evicted {
                    node.env.metrics.closed(Closure::Idle, 1);
                    if limits.may_warn(service) {
                        tracing::warn!(
                            port = ?service, %peer, limit,
                            "too many connections, so idle ones make way for new ones; for more, raise {raise}"
                        );
                    }
                }
                return Accepted { stream, peer, slot, eviction };
            }
            Err(refusal) => {
                limits.refusals.count(refusal);
                if limits.may_warn(service) {
                    let per_ip = matches!(refusal, Refusal::TooManyFromAddress);
                    let also = if per_ip { ", or max.connections.per.ip" } else { "" };
                    tracing::warn!(
                        port = ?service, %peer, limit,
                        "refused a connection, since too many are open and none is idle; raise {raise}{also}"
                    );
                }
            }
        }
    }
}

async fn next_connection(
    limits: &Limits,
    listener: &dyn Listener,
    service: Service,
) -> (Box<dyn Stream>, SocketAddr) {
    loop {
        let error = match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => error,
        };
        if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::InvalidInput) {
            continue;
        }
        // The shares did not hold: the limit was lowered, or the whole machine has run out.
        let closed = match is_out_of_files(&error) {
            true => limits.slots.iter().map(|slots| slots.squeeze()).sum(),
            false => 0,
        };
        limits.node.env.metrics.closed(Closure::Idle, closed);
        if limits.may_warn(service) {
            tracing::warn!(port = ?service, %error, idle_closed = closed, "cannot accept a connection");
        }
        sleep(ACCEPT_RETRY_PAUSE).await;
    }
}
