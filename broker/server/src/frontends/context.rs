//! What the front ends share: [`FrontendContext`].

use std::sync::Arc;

use tokio::sync::watch;

use super::limits::Limits;
use crate::cluster::Node;
use crate::cluster::controller::ControllerChannel;
use crate::ops::Ops;
use crate::services::Services;

/// The ports open before the broker has registered.
pub struct FrontendContext {
    pub node: Arc<Node>,
    pub controller: Arc<ControllerChannel>,
    pub limits: Limits,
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
            node,
            controller,
            running: watch::Sender::default(),
        }
    }

    pub fn running(&self) -> Option<Running> {
        self.running.borrow().clone()
    }
}
