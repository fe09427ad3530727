//! All the replicas of one run of a broker: [`ReplicaManager`].

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use tailrace_metadata::internal;
use tailrace_types::{BrokerEpoch, BrokerId};
use tokio::sync::watch;

use super::context::ReplicaContext;
use super::local_metadata::LocalMetadata;
use crate::environment::Environment;
use crate::set_aside::Claims;

pub struct ReplicaManager {
    pub env: Arc<Environment>,
    pub id: BrokerId,
    /// This run's.
    pub epoch: BrokerEpoch,
    pub context: Arc<ReplicaContext>,
    /// Published after the replicas have taken the roles that its image gives them.
    pub updates: watch::Sender<Arc<LocalMetadata>>,
    /// The latest of `updates`, which requests read without a lock.
    current: ArcSwap<LocalMetadata>,
    pub phase: watch::Sender<Phase>,
    pub set_aside: SetAsideState,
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

/// The logs that are on their way into or out of `set-aside/`.
#[derive(Default)]
pub struct SetAsideState {
    pub claims: Claims,
    /// How many batches of logs are leaving `logs/`. A listing waits for them.
    pub moving: watch::Sender<usize>,
    /// Internal topics that the metadata has lost. They must not be created anew, since their logs are about
    /// to be taken back. Whoever does that removes them from here.
    pub lost_internal_topics: watch::Sender<BTreeSet<&'static str>>,
}

impl ReplicaManager {
    pub fn new(context: Arc<ReplicaContext>, epoch: BrokerEpoch) -> ReplicaManager {
        let (updates, current, set_aside) = Default::default();
        let (env, phase) = (context.env.clone(), watch::Sender::new(Phase::Starting));
        ReplicaManager { id: env.id, env, epoch, context, updates, current, phase, set_aside }
    }

    pub fn metadata(&self) -> Arc<LocalMetadata> {
        self.current.load_full()
    }

    /// For the length of one request. It writes nothing that other threads read.
    pub fn brief_metadata(&self) -> Guard<Arc<LocalMetadata>> {
        self.current.load()
    }

    pub(crate) fn publish(&self, metadata: Arc<LocalMetadata>) {
        // First, so that whoever is woken finds it.
        self.current.store(metadata.clone());
        self.env.apply_settings(metadata.settings.clone());
        self.updates.send_replace(metadata);
    }

    pub fn is_refilling(&self) -> bool {
        self.context.damage.is_refilling(&self.metadata())
    }

    pub fn enter(&self, next: Phase) {
        self.phase.send_if_modified(|phase| *phase < next && std::mem::replace(phase, next) != next);
    }

    /// Call it once the logs that the metadata lacks have begun to be set aside.
    pub(crate) fn note_lost_internal_topics(&self, may_hold: impl Fn(&str) -> bool) {
        for name in internal::ALL.iter().map(|topic| topic.name) {
            if self.metadata().image.topic_named(name).is_none() && may_hold(name) {
                self.set_aside.lost_internal_topics.send_if_modified(|lost| lost.insert(name));
            }
        }
    }
}
