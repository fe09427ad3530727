//! What the front ends share: [`FrontendContext`].

use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_partition::Phase;
use tokio::sync::watch;
use tokio::time::timeout;

use super::limits::{Budget, Limits};
use crate::cluster::Node;
use crate::cluster::controller::ControllerChannel;
use crate::ops::Ops;
use crate::services::Services;

/// A client that comes early waits this long for the broker to start, and then is sent elsewhere.
const STARTUP_GRACE: Duration = Duration::from_secs(2);

/// The ports open before the broker has registered.
pub struct FrontendContext {
    pub node: Arc<Node>,
    pub controller: Arc<ControllerChannel>,
    pub limits: Limits,
    pub budget: Budget,
    /// Present once the broker has registered and caught up.
    pub running: watch::Sender<Option<Running>>,
}

#[derive(Clone)]
pub struct Running {
    pub ops: Arc<Ops>,
    /// For what no user asks: logins, the calls between brokers, and the metrics.
    pub services: Arc<Services>,
}

impl FrontendContext {
    pub fn new(controller: Arc<ControllerChannel>) -> FrontendContext {
        let node = controller.node.clone();
        FrontendContext {
            limits: Limits::new(node.clone()),
            budget: Budget::new(node.options.request_bytes(), node.options.held_bytes()),
            node,
            controller,
            running: watch::Sender::default(),
        }
    }

    /// For a client that has just connected.
    pub async fn serving(&self) -> Option<Running> {
        let serving = async {
            let running = when(&self.running, Clone::clone).await;
            when(&running.services.broker.replicas.phase, |phase| (*phase > Phase::Starting).then_some(()))
                .await;
            // Its ACLs and topics may not all be back.
            when(&running.services.broker.replicas.updates, |it| (!it.image.is_restoring()).then_some(()))
                .await;
            running
        };
        timeout(STARTUP_GRACE, serving).await.ok()
    }

    pub fn running(&self) -> Option<Running> {
        self.running.borrow().clone()
    }
}
