//! RocketMQ 5's gRPC protocol: [`RocketMqServer`].
//!
//! A `connection` admits each `call`, which bounds it and finds out who is asking. It then goes to the
//! `service`, whose methods are in `routes`, `producers`, `consumers` and `telemetry`.

mod call;
mod connection;
mod consumers;
mod metrics;
mod producers;
mod routes;
mod service;
mod telemetry;

use std::sync::Arc;

use tailrace_host::Listener;
use tokio::sync::Semaphore;

use super::context::FrontendContext;
use super::limits::{Accepted, Service, accept};
use crate::cluster::RocketMq;

pub struct RocketMqServer {
    context: Arc<FrontendContext>,
    options: RocketMq,
    /// For the calls beyond those that each connection has to itself.
    turns: Arc<Semaphore>,
    all_turns: usize,
    metrics: metrics::Metrics,
}

impl RocketMqServer {
    pub fn new(context: Arc<FrontendContext>, options: RocketMq) -> RocketMqServer {
        let all_turns = (context.node.env.memory_bytes / 16).min(1 << 30) as usize / call::TURN_BYTES;
        RocketMqServer {
            turns: Arc::new(Semaphore::new(all_turns)),
            metrics: metrics::Metrics::new(&context.node.env.registry),
            all_turns,
            options,
            context,
        }
    }

    pub async fn serve(self: Arc<Self>, listener: Box<dyn Listener>) {
        loop {
            let Accepted { stream, peer, slot, eviction } =
                accept(&self.context.limits, &*listener, Service::RocketMq).await;
            self.context.node.env.spawn(eviction.or(connection::serve(self.clone(), stream, peer, slot)));
        }
    }
}
