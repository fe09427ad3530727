//! What a broker runs beside its replicas: [`Services`]. Each holds the few others that it uses, and none
//! knows who is asking.

pub mod auth;
pub mod backup;
pub mod coordinator;
mod gauge;
pub mod groups;
pub mod history;
mod internal_topic;
pub mod lag;
pub mod missed;
mod producer;
pub mod quotas;
mod rare_warning;
pub mod relay;
pub mod rocketmq;
mod schema_registry;
pub mod search;
pub mod set_aside;
pub mod shares;
pub mod timers;
pub mod transactions;
pub mod vitals;

use std::sync::{Arc, Weak};

use crate::cluster::Broker;
use auth::{Auth, AuthLimits};
use backup::BackupService;
use groups::GroupCoordinator;
use history::History;
use lag::LagService;
use missed::MissedRecords;
use quotas::QuotaManager;
use rocketmq::RocketMqService;
use search::SearchService;
use set_aside::SetAsideService;
use shares::ShareManager;
use timers::TimerService;
use transactions::TransactionCoordinator;
use vitals::VitalsService;

pub use producer::{BrokerProducer, Origin};

#[derive(Clone)]
pub struct Services {
    pub broker: Arc<Broker>,
    pub auth: Arc<Auth>,
    pub quotas: Arc<QuotaManager>,
    pub set_aside: Arc<SetAsideService>,
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TransactionCoordinator>,
    pub lag: Arc<LagService>,
    pub shares: Arc<ShareManager>,
    pub missed: Arc<MissedRecords>,
    pub timers: Arc<TimerService>,
    pub rocketmq: Arc<RocketMqService>,
    pub search: Arc<SearchService>,
    pub vitals: Arc<VitalsService>,
    pub history: Arc<History>,
    pub backup: Arc<BackupService>,
}

impl Services {
    pub fn new(broker: Arc<Broker>, auth_limits: Arc<AuthLimits>, quotas: Arc<QuotaManager>) -> Services {
        let groups = Arc::new(GroupCoordinator::new(broker.clone(), ()));
        let lag = Arc::new(LagService::new(groups.clone(), quotas.clone()));
        let shares = Arc::new(ShareManager::new(groups.clone(), lag.clone()));
        let timers = Arc::new(TimerService::new(broker.clone()));
        let vitals = Arc::new(VitalsService::new(broker.clone()));
        let transactions = Arc::new(TransactionCoordinator::new(broker.clone(), groups.clone()));
        Services {
            backup: Arc::new(BackupService::new(broker.clone(), transactions.clone())),
            search: Arc::new(SearchService::new(broker.clone())),
            history: Arc::new(History::new(broker.clone(), lag.clone(), vitals.clone())),
            vitals,
            auth: Arc::new(Auth::new(broker.clone(), auth_limits)),
            set_aside: Arc::new(SetAsideService::new(broker.clone())),
            transactions,
            missed: Arc::new(MissedRecords::new(groups.clone(), lag.clone(), shares.clone())),
            rocketmq: Arc::new(RocketMqService::new(
                groups.clone(),
                shares.clone(),
                timers.clone(),
                quotas.clone(),
            )),
            broker,
            quotas,
            groups,
            lag,
            shares,
            timers,
        }
    }

    /// Spawns their tasks.
    pub fn start(&self, producer: Weak<dyn BrokerProducer>) {
        let env = &self.broker.env;
        env.spawn(self.auth.clone().follow_credentials());
        env.spawn(set_aside::take_back_internal_topics(self.set_aside.clone()));
        env.spawn(self.groups.clone().follow());
        env.spawn(self.transactions.clone().follow());
        env.spawn(lag::apply_backpressure(self.lag.clone()));
        env.spawn(schema_registry::fetch_wanted(env.clone()));
        if self.broker.node.options.http.is_some() {
            env.spawn(self.history.clone().sample());
        }
        self.shares.start(producer.clone());
        self.rocketmq.start(producer.clone());
        self.timers.start(producer, Arc::downgrade(&self.rocketmq) as Weak<RocketMqService>);
        self.backup.start();
        self.missed.start(self.timers.clone());
    }
}
