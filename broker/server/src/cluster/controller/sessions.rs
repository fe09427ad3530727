//! Which brokers are alive: heartbeats, and fencing those that stop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntCounter;
use tailrace_metadata::{BrokerState, Command};
use tailrace_rpc::peer::HeartbeatRequest;
use tailrace_types::{BrokerEpoch, BrokerId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::active::ActiveController;

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A check that comes this late shows that the controller itself was paused.
const PAUSE: Duration = Duration::from_secs(1);
/// A dying process closes its sockets in no particular order, so its port is tried more than once.
const PROBE_PAUSES_MS: [u64; 6] = [0, 10, 30, 60, 200, 500];
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Sessions {
    /// One for each registered broker.
    brokers: Mutex<BTreeMap<BrokerId, Session>>,
    changed: Notify,
}

#[derive(Clone, Copy)]
struct Session {
    epoch: BrokerEpoch,
    /// The last heartbeat, or when this session was granted.
    since: Instant,
    sign: Sign,
}

/// The latest evidence about a broker.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// Nothing yet, under this controller.
    Granted,
    Heartbeat,
    DiskStalled,
    PortRefused,
}

impl ActiveController {
    /// Takes a heartbeat. `Aborted` tells a run of a broker that it has been superseded.
    pub fn heartbeat(&self, beat: &HeartbeatRequest) -> Result<(), Status> {
        let (id, epoch) = (BrokerId(beat.broker_id), BrokerEpoch(beat.broker_epoch));
        let image = self.node.env.image();
        let broker = match image.brokers.get(&id) {
            Some(broker) if broker.epoch == epoch => broker,
            Some(broker) if broker.epoch > epoch => {
                return Err(Status::aborted(format!(
                    "broker {id} has registered anew from {}",
                    broker.peer_address
                )));
            }
            _ => return Err(Status::unavailable("this controller's metadata is behind")),
        };
        let sign = if beat.disk_stalled { Sign::DiskStalled } else { Sign::Heartbeat };
        self.sessions.brokers.lock().insert(id, Session { epoch, since: Instant::now(), sign });
        if broker.is_live() == beat.disk_stalled {
            self.sessions.changed.notify_one();
        }
        Ok(())
    }

    /// Fences the broker at once if its port refuses, for then its process is surely gone.
    pub fn probe(self: &Arc<Self>, id: BrokerId) {
        let active = self.clone();
        self.node.env.spawn_control(async move {
            let started = Instant::now();
            for pause in PROBE_PAUSES_MS {
                sleep(Duration::from_millis(pause)).await;
                let Some(broker) =
                    active.node.env.image().brokers.get(&id).filter(|broker| broker.is_live()).cloned()
                else {
                    return;
                };
                let dialled =
                    timeout(PROBE_TIMEOUT, active.node.env.host.network.connect(&broker.peer_address)).await;
                let mut sessions = active.sessions.brokers.lock();
                let Some(session) = sessions.get_mut(&id).filter(|session| session.epoch == broker.epoch)
                else {
                    return;
                };
                if session.sign == Sign::Heartbeat && session.since > started {
                    return;
                }
                if matches!(dialled, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused) {
                    session.sign = Sign::PortRefused;
                    return active.sessions.changed.notify_one();
                }
            }
        });
    }

    /// Brokers that have not been heard for this long.
    pub(super) fn silent_for(&self, time: Duration) -> BTreeSet<BrokerId> {
        let sessions = self.sessions.brokers.lock();
        sessions.iter().filter(|(_, session)| session.since.elapsed() > time).map(|(id, _)| *id).collect()
    }

    pub(super) async fn watch_sessions(self: &Arc<Self>, fenced_brokers: &IntCounter) {
        self.inherit_sessions();
        let mut checked = Instant::now();
        loop {
            if checked.elapsed() > PAUSE {
                let now = Instant::now();
                self.sessions.brokers.lock().values_mut().for_each(|session| session.since = now);
            }
            let verdicts = self.verdicts();
            let decided = self.decide(&verdicts).await;
            for verdict in verdicts.iter().filter(|_| decided.is_some()) {
                match verdict {
                    Command::Fence(id, _) => {
                        fenced_brokers.inc();
                        tracing::warn!(broker = %id, "fenced a broker that is silent, gone or stalled");
                    }
                    Command::Unfence(id, _) => tracing::info!(broker = %id, "a broker is live"),
                    _ => {}
                }
            }
            checked = Instant::now();
            timeout(CHECK_EVERY, self.sessions.changed.notified()).await.ok();
        }
    }

    /// Grants everyone a fresh session and probes them all. Only the last controller's is not
    /// fresh: this broker knows when that one last answered.
    fn inherit_sessions(self: &Arc<Self>) {
        let (image, last_answer) = (self.node.env.image(), *self.node.last_controller_answer.lock());
        for broker in image.live_brokers().filter(|broker| broker.id != self.node.options.id) {
            let grace = self.node.env.settings().broker_session_timeout / 2;
            let since = match last_answer {
                Some((disk, answered)) if disk == broker.disk => {
                    answered.max(Instant::now().checked_sub(grace).unwrap_or(answered))
                }
                _ => Instant::now(),
            };
            self.sessions.brokers.lock().entry(broker.id).or_insert(Session {
                epoch: broker.epoch,
                since,
                sign: Sign::Granted,
            });
            self.probe(broker.id);
        }
    }

    fn verdicts(&self) -> Vec<Command> {
        let (image, limit) = (self.node.env.image(), self.node.env.settings().broker_session_timeout);
        let mut sessions = self.sessions.brokers.lock();
        sessions.retain(|id, _| image.brokers.contains_key(id));
        let verdicts = image.brokers.values().filter_map(|broker| {
            let granted = Session { epoch: broker.epoch, since: Instant::now(), sign: Sign::Granted };
            let session = sessions.entry(broker.id).or_insert(granted);
            if session.epoch != broker.epoch {
                *session = granted;
            }
            if session.since.elapsed() > limit && session.sign == Sign::Heartbeat {
                session.sign = Sign::Granted;
            }
            let is_gone = session.since.elapsed() > limit
                || matches!(session.sign, Sign::DiskStalled | Sign::PortRefused);
            match broker.state {
                BrokerState::Live if is_gone => Some(Command::Fence(broker.id, broker.epoch)),
                BrokerState::Fenced if session.sign == Sign::Heartbeat => {
                    Some(Command::Unfence(broker.id, broker.epoch))
                }
                _ => None,
            }
        });
        verdicts.collect()
    }
}
