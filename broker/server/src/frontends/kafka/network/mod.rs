//! The listener for Kafka clients.

mod budget;
mod connection;
mod inbox;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use budget::Budget;
use tailrace_host::{Listener, Stream};
use tokio::time::timeout;

use crate::access::{Door, Login};
use crate::api::Session;
use crate::broker::Phase;
use crate::limits::{Accepted, Service, Slot, accept};
use crate::metrics::Refusal;
use crate::node::Node;
use crate::waits::when;

/// A client that comes early waits this long for the broker to start, and then is sent elsewhere.
const STARTUP_GRACE: Duration = Duration::from_secs(2);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// What all client listeners share.
pub fn budget(node: &Node) -> Budget {
    Budget::new(node.options.request_bytes(), node.options.held_bytes())
}

pub async fn serve(node: Arc<Node>, listener: Box<dyn Listener>, budget: Budget, door: Door) {
    loop {
        let Accepted { stream, peer, slot, eviction } = accept(&node, &*listener, Service::Clients).await;
        let (this, door, budget) = (node.clone(), door.clone(), budget.clone());
        node.spawn(eviction.or(async move { receive(&this, stream, peer, slot, door, budget).await }));
    }
}

async fn receive(
    node: &Node,
    mut stream: Box<dyn Stream>,
    peer: SocketAddr,
    slot: Slot,
    door: Door,
    budget: Budget,
) {
    stream.buffers().inspect(|buffers| buffers.limit_unsent(node.limits.socket_bytes));
    let serving = async {
        let broker = when(&node.broker, Clone::clone).await;
        when(&broker.phase, |phase| (*phase > Phase::Starting).then_some(())).await;
        broker
    };
    let Ok(broker) = timeout(STARTUP_GRACE, serving).await else { return };
    let mut subject = None;
    if let Some(tls) = &door.tls {
        // Boxed, or its kilobytes would stay with every connection's task.
        let shaken = Box::pin(timeout(HANDSHAKE_TIME, tls.accept(&[], stream))).await;
        match shaken.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(accepted) => (stream, subject) = accepted,
            // A probe of the port.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
            Err(error) => return refuse(node, peer, Refusal::Handshake, &format!("TLS failed: {error}")),
        }
    }
    let login = Login::new(&broker, door, peer, subject);
    match connection::serve(Session::new(broker.clone(), peer, login), stream, slot, budget).await {
        Err(error) if [ErrorKind::InvalidData, ErrorKind::PermissionDenied].contains(&error.kind()) => {
            if broker.gatekeeper.may_log() {
                tracing::warn!(%peer, error = ?error.to_string(), "closed a client's connection");
            }
        }
        Err(error) => tracing::debug!(%peer, %error, "a client's connection ended"),
        Ok(()) => {}
    }
}

fn refuse(node: &Node, peer: SocketAddr, refusal: Refusal, why: &str) {
    node.metrics.guards.refused(refusal);
    if node.broker.borrow().as_ref().is_some_and(|broker| broker.gatekeeper.may_log()) {
        tracing::warn!(%peer, why, "refused a client's connection");
    }
}
