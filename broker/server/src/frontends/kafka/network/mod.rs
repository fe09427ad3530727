//! The listeners for Kafka clients: [`KafkaServer`].

mod connection;
mod receive_buffer;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::{Listener, Stream};
use tokio::time::timeout;

use super::session::Session;
use super::table::SERVED;
use crate::frontends::context::{FrontendContext, Running};
use crate::frontends::limits::{Accepted, Refusal, Service, Slot, accept};
use crate::services::auth::{ListenerConfig, Login};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// What all client listeners share.
pub struct KafkaServer {
    context: Arc<FrontendContext>,
    metrics: super::metrics::Metrics,
}

impl KafkaServer {
    pub fn new(context: Arc<FrontendContext>) -> KafkaServer {
        KafkaServer { metrics: super::metrics::Metrics::new(&context.node.env.registry), context }
    }

    pub async fn serve(self: Arc<Self>, listener: Box<dyn Listener>, config: ListenerConfig) {
        loop {
            let Accepted { stream, peer, slot, eviction } =
                accept(&self.context.limits, &*listener, Service::Clients).await;
            self.context.node.env.spawn(eviction.or(self.clone().receive(
                stream,
                peer,
                slot,
                config.clone(),
            )));
        }
    }

    async fn receive(
        self: Arc<Self>,
        mut stream: Box<dyn Stream>,
        peer: SocketAddr,
        slot: Slot,
        config: ListenerConfig,
    ) {
        let limits = &self.context.limits;
        stream.buffers().inspect(|buffers| buffers.limit_unsent(limits.socket_bytes));
        let Some(Running { ops, services }) = self.context.serving().await else { return };
        let (auth, mut subject) = (&services.auth, None);
        if let Some(tls) = &config.tls {
            // Boxed, or its kilobytes would stay with every connection's task.
            let shaken = Box::pin(timeout(HANDSHAKE_TIME, tls.accept(&[], stream))).await;
            match shaken.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(accepted) => (stream, subject) = accepted,
                // A probe of the port.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
                Err(error) => {
                    limits.refusals.count(Refusal::Handshake);
                    if auth.limits.may_log() {
                        tracing::warn!(%peer, why = format!("TLS failed: {error}"), "refused a client's connection");
                    }
                    return;
                }
            }
        }
        let (login, (connection, fetches)) =
            (Login::new(auth.clone(), config, peer, subject), Default::default());
        let session = Session {
            ops,
            env: services.broker.env.clone(),
            peer,
            login,
            served: SERVED,
            connection,
            fetches,
        };
        match connection::serve(&self, &services.broker, Arc::new(session), stream, slot).await {
            Err(error) if [ErrorKind::InvalidData, ErrorKind::PermissionDenied].contains(&error.kind()) => {
                if auth.limits.may_log() {
                    tracing::warn!(%peer, error = ?error.to_string(), "closed a client's connection");
                }
            }
            Err(error) => tracing::debug!(%peer, %error, "a client's connection ended"),
            Ok(()) => {}
        }
    }
}
