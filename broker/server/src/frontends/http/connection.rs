//! What a connection's requests share, and when it has to close: [`Connection`].

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_partition::{Environment, Phase};
use tokio::time::{Instant, timeout};

use super::login::Login;
use super::server::HttpServer;
use crate::frontends::limits::{Activity, Slot, UnreadReplies};
use crate::ops;
use crate::services::auth::Visitor;

/// For the handshake, and again for the first request's head.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(75);
pub const TICK: Duration = Duration::from_secs(1);

pub struct Connection {
    pub server: Arc<HttpServer>,
    pub visitor: Visitor,
    pub login: Mutex<Option<Login>>,
    pub remembered: ops::Connection,
    pub unsent: UnreadReplies,
    state: Mutex<State>,
}

struct State {
    slot: Slot,
    /// The calls that are being answered. An export's may overlap the next.
    working: usize,
    active_at: Instant,
}

/// Keeps its connection from making way for another.
pub struct Working(Arc<Connection>);

impl Connection {
    pub fn new(server: Arc<HttpServer>, visitor: Visitor, slot: Slot) -> Connection {
        server.metrics.connections.inc();
        let (login, remembered, unsent) = Default::default();
        let state = Mutex::new(State { slot, working: 0, active_at: Instant::now() });
        Connection { server, visitor, login, remembered, unsent, state }
    }

    pub fn note_request(&self) {
        let mut state = self.state.lock();
        state.active_at = Instant::now();
        if state.slot.activity() == Activity::New {
            state.slot.set(Activity::Idle);
        }
    }

    pub fn env(&self) -> &Arc<Environment> {
        &self.server.context.node.env
    }

    pub fn work(self: &Arc<Self>) -> Working {
        let mut state = self.state.lock();
        state.working += 1;
        state.slot.set(Activity::Busy);
        Working(self.clone())
    }

    /// Ends when the connection has to. With an error, it must be cut off.
    pub async fn watch(&self) -> io::Result<()> {
        let context = &self.server.context;
        let closing = async {
            let running = when(&context.running, Clone::clone).await;
            when(&running.services.broker.replicas.phase, |phase| (*phase >= Phase::Closing).then_some(()))
                .await;
        };
        let mut closing = pin!(closing);
        while timeout(TICK, &mut closing).await.is_err() {
            self.unsent.check(self.env(), &context.budget)?;
            let state = self.state.lock();
            let limit = if state.slot.activity() == Activity::New { HANDSHAKE_TIME } else { IDLE_TIME };
            if state.working == 0 && self.unsent.is_empty() && state.active_at.elapsed() > limit {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.working, state.active_at) = (state.working - 1, Instant::now());
        if state.working == 0 {
            state.slot.set(Activity::Resting);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.metrics.connections.dec();
    }
}
