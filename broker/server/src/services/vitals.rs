//! What only a broker itself knows about its health: [`Vitals`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::RequestTimedOut;
use serde::{Deserialize, Serialize};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::show_seconds;
use tailrace_types::{BrokerEpoch, BrokerId};
use tokio::sync::Semaphore;

use super::lag::ROUND_TIMEOUT;
use super::relay::{Relayed, relay};
use crate::cluster::Broker;

/// Each holds a thread for as long as the disk does not answer.
const MAX_READINGS: usize = 2;
const TURN_TIME: Duration = Duration::from_secs(1);

pub struct VitalsService {
    broker: Arc<Broker>,
    turns: Arc<Semaphore>,
}

#[derive(Serialize, Deserialize)]
pub struct AskVitals {}

#[derive(Clone, Serialize, Deserialize)]
pub struct Vitals {
    pub epoch: BrokerEpoch,
    pub version: String,
    pub why_not_ready: Option<String>,
    /// The volume's size and its free room.
    pub disk_bytes: Option<(u64, u64)>,
    pub is_disk_full: bool,
    pub damaged_places: usize,
    pub set_aside_entries: usize,
    /// Of the certificate that expires first, in seconds since 1970.
    pub certificate_expires: Option<i64>,
    /// Why the schema registry has not given a schema that a reader wants.
    pub schema_fault: Option<String>,
    /// Since this run began: records and bytes written, and then records and bytes read.
    pub traffic: [u64; 4],
}

impl Relayed for AskVitals {
    const NAME: &str = "vitals";
    type Answer = Vitals;
}

impl VitalsService {
    pub fn new(broker: Arc<Broker>) -> VitalsService {
        VitalsService { broker, turns: Arc::new(Semaphore::new(MAX_READINGS)) }
    }

    /// Of each live broker.
    pub async fn of_all(&self) -> BTreeMap<BrokerId, Result<Vitals, ApiError>> {
        let ask =
            async |id| (id, relay(&self.broker, id, AskVitals {}, ROUND_TIMEOUT, |_| self.here()).await);
        let live = Vec::from_iter(self.broker.env.image().live_brokers().map(|it| it.id));
        join_all(live.into_iter().map(ask)).await.into_iter().collect()
    }

    pub async fn here(&self) -> Result<Vitals, ApiError> {
        let Ok(Ok(turn)) = tokio::time::timeout(TURN_TIME, self.turns.clone().acquire_owned()).await else {
            return refuse(RequestTimedOut, format!("broker {}'s disk does not answer", self.broker.id));
        };
        let broker = self.broker.clone();
        let read = move || {
            let _turn = turn;
            read(&broker)
        };
        Ok(self.broker.env.host.blocking(read).await)
    }
}

fn read(broker: &Broker) -> Vitals {
    let (env, options, context) = (&broker.env, &broker.node.options, &broker.replicas.context);
    broker.metadata().replicas().for_each(|replica| replica.count_traffic());
    let all = env.metrics.traffic.total();
    let certificates =
        [options.tls.as_ref().map(|it| &it.server), options.peer_tls.as_ref().map(|it| &it.server)];
    Vitals {
        epoch: broker.epoch,
        version: env!("CARGO_PKG_VERSION").into(),
        why_not_ready: broker.node.readiness().err(),
        disk_bytes: env.host.disk.space(&options.data_dir).ok().map(|it| (it.total_bytes, it.free_bytes)),
        is_disk_full: context.disk.is_full(),
        damaged_places: context.damage.unrepaired(),
        set_aside_entries: env.inventory.measure(&env.data, env.now()).map_or(0, |(entries, _)| entries),
        certificate_expires: certificates.into_iter().flatten().map(|it| it.not_after()).min(),
        schema_fault: env.schemas.fault().map(|it| {
            format!(
                "It has lacked schema {} for {}: {}.",
                it.schema,
                show_seconds(it.lasted.as_secs_f64()),
                it.why
            )
        }),
        traffic: [all.produced_records, all.produced_bytes, all.fetched_records, all.fetched_bytes],
    }
}
