//! A registered broker: [`Broker`], which every request is served from.

use std::ops::Range;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use kafka_protocol::ResponseError;
use tailrace_metadata::users::Users;
use tailrace_metadata::{Command, Outcome};
use tailrace_types::{BrokerEpoch, BrokerId, ClusterId, ProducerId};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use crate::access::Gatekeeper;
use crate::api::FetchAllowance;
use crate::controller;
use crate::coordinator::Coordinator;
use crate::node::Node;
use crate::queues::Queues;
use crate::refused::Refused;
use crate::replica::{Shared, View};
use crate::set_aside::Custody;
use crate::stream::{Suspects, Tickets};
use crate::survey::Consultations;
use crate::throttle::Throttles;
use crate::waits::when;

pub struct Broker {
    pub node: Arc<Node>,
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub cluster: ClusterId,
    pub replicas: Arc<Shared>,
    /// Published after the replicas have taken the roles that its image gives them.
    pub views: watch::Sender<Arc<View>>,
    /// The latest of `views`, which requests read without a lock.
    view: ArcSwap<View>,
    /// Those of the latest view. It wakes connections only when a credential changes.
    pub users: watch::Sender<Arc<Users>>,
    pub gatekeeper: Gatekeeper,
    pub phase: watch::Sender<Phase>,
    pub fetch_allowance: FetchAllowance,
    pub coordinator: Coordinator,
    pub queues: Queues,
    pub tickets: Tickets,
    pub suspects: Suspects,
    pub throttles: Throttles,
    pub consultations: Consultations,
    pub custody: Custody,
    producer_ids: Mutex<Range<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Registered, and waiting for the controller to count it as live.
    Starting,
    /// Serving, while some of its replicas have not been in sync yet.
    CatchingUp,
    Ready,
    HandingOver,
    /// Connections send what they owe, and close.
    Closing,
}

impl Broker {
    pub fn new(node: Arc<Node>, epoch: BrokerEpoch, cluster: ClusterId, replicas: Arc<Shared>) -> Broker {
        Broker {
            id: node.options.id,
            epoch,
            cluster,
            replicas,
            views: watch::Sender::default(),
            view: ArcSwap::default(),
            users: watch::Sender::default(),
            gatekeeper: Gatekeeper::default(),
            phase: watch::Sender::new(Phase::Starting),
            fetch_allowance: FetchAllowance::new(node.options.memory_bytes),
            coordinator: Coordinator::default(),
            queues: Queues::default(),
            tickets: Tickets::default(),
            suspects: Suspects::default(),
            throttles: Throttles::default(),
            consultations: Consultations::default(),
            custody: Custody::default(),
            producer_ids: Mutex::default(),
            node,
        }
    }

    /// Refuses what an earlier release could not read, for as long as the cluster can go back to that.
    pub fn require_format(&self, format: u16, what: &str) -> Result<(), Refused> {
        Ok(self.node.image().require_format(format, what)?)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The view for the length of one request. It writes nothing that other threads read.
    pub fn brief_view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub fn publish(&self, view: Arc<View>) {
        // First, so that whoever is woken finds it.
        self.view.store(view.clone());
        self.node.live_settings.store(view.settings.clone());
        let newest = view.image.users();
        self.users.send_if_modified(|users| !Arc::ptr_eq(&std::mem::replace(users, newest.clone()), newest));
        self.views.send_replace(view);
    }

    pub fn is_refilling(&self) -> bool {
        self.replicas.findings.is_refilling(&self.view())
    }

    pub fn enter(&self, next: Phase) {
        self.phase.send_if_modified(|phase| *phase < next && std::mem::replace(phase, next) != next);
    }

    /// Has the controller decide the commands, and waits until this broker's view shows the
    /// result. There is one answer for each command.
    pub async fn submit(&self, commands: &[Command], deadline: Instant) -> Vec<Result<Outcome, Refused>> {
        if commands.is_empty() {
            return Vec::new();
        }
        let Ok(decided) = timeout_at(deadline, controller::submit(&self.node, commands)).await else {
            let message = "the controller did not answer in time; the change may still take effect".into();
            return vec![Err(Refused { error: ResponseError::RequestTimedOut, message }); commands.len()];
        };
        let shown = when(&self.views, |view| (view.image.version >= decided.version).then_some(()));
        // The commands are committed whether or not this broker has heard.
        timeout_at(deadline, shown).await.ok();
        decided.results.into_iter().map(|result| result.map_err(Refused::from)).collect()
    }

    pub async fn submit_one(&self, command: Command, deadline: Instant) -> Result<Outcome, Refused> {
        self.submit(&[command], deadline).await.swap_remove(0)
    }

    pub async fn next_producer_id(&self, deadline: Instant) -> Option<ProducerId> {
        let mut block = timeout_at(deadline, self.producer_ids.lock()).await.ok()?;
        if block.is_empty()
            && let Ok(Outcome::ProducerIds { first, count }) =
                self.submit_one(Command::AllocateProducerIds, deadline).await
        {
            *block = first.0..first.0.saturating_add(count);
        }
        block.next().map(ProducerId)
    }
}
