//! A registered broker: [`Broker`], which the services are built on.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use kafka_protocol::ResponseError;
use tailrace_host::when;
use tailrace_metadata::{Command, Outcome};
use tailrace_partition::{ApiError, Environment, LocalMetadata, ReplicaManager, Streams};
use tailrace_rpc::admin::AdminCall;
use tailrace_types::{BrokerEpoch, BrokerId, ClusterId, ProducerId};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::controller::ControllerChannel;
use super::cut_gate::CutGate;
use super::node::Node;

pub struct Broker {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub cluster: ClusterId,
    pub env: Arc<Environment>,
    pub node: Arc<Node>,
    pub controller: Arc<ControllerChannel>,
    pub replicas: Arc<ReplicaManager>,
    pub streams: Arc<Streams>,
    pub cut_gate: CutGate,
    producer_ids: Mutex<Range<i64>>,
}

impl Broker {
    pub fn new(controller: Arc<ControllerChannel>, cluster: ClusterId, replicas: ReplicaManager) -> Broker {
        let replicas = Arc::new(replicas);
        Broker {
            id: replicas.id,
            epoch: replicas.epoch,
            cluster,
            env: replicas.env.clone(),
            node: controller.node.clone(),
            controller,
            streams: Arc::new(Streams::new(replicas.clone())),
            replicas,
            cut_gate: CutGate::default(),
            producer_ids: Mutex::default(),
        }
    }

    /// What the replicas have acted on. The environment's image may be newer.
    pub fn metadata(&self) -> Arc<LocalMetadata> {
        self.replicas.metadata()
    }

    /// The same, for the length of one request.
    pub fn brief_metadata(&self) -> Guard<Arc<LocalMetadata>> {
        self.replicas.brief_metadata()
    }

    /// Has the controller decide the commands, and waits until this broker's metadata shows the
    /// result. There is one answer for each command.
    pub async fn submit(&self, commands: &[Command], deadline: Instant) -> Vec<Result<Outcome, ApiError>> {
        if commands.is_empty() {
            return Vec::new();
        }
        let Ok(decided) = timeout_at(deadline, self.controller.submit(commands)).await else {
            let message = "the controller did not answer in time; the change may still take effect".into();
            return vec![Err(ApiError { error: ResponseError::RequestTimedOut, message }); commands.len()];
        };
        let shown = when(&self.replicas.updates, |metadata| {
            (metadata.image.version >= decided.version).then_some(())
        });
        // The commands are committed whether or not this broker has heard.
        timeout_at(deadline, shown).await.ok();
        decided.results.into_iter().map(|result| result.map_err(ApiError::from)).collect()
    }

    pub async fn submit_one(&self, command: Command, deadline: Instant) -> Result<Outcome, ApiError> {
        self.submit(&[command], deadline).await.swap_remove(0)
    }

    /// Asks one broker, which may be this one.
    pub async fn ask<Q: AdminCall, F: Future<Output = Result<Q::Answer, String>>>(
        &self,
        id: BrokerId,
        patience: Duration,
        request: Q,
        here: impl FnOnce(Q) -> F,
    ) -> Result<Q::Answer, String> {
        let answer = async {
            if id == self.id {
                return here(request).await;
            }
            let image = self.env.image();
            let peer = image.brokers.get(&id).filter(|peer| peer.is_live()).ok_or("it is not live")?;
            self.env.peer(&peer.peer_address).admin(request, true).await.map_err(|error| error.to_string())?
        };
        timeout(patience, answer).await.map_err(|_| "it has not answered yet; try again")?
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
