//! The whole cluster's groups and logs, as any one broker finds them out: [`LagService`].
//!
//! A `snapshot` asks all brokers, which answer from `local`, and `topic_lag` works out the backlogs.
//! The cluster's metrics, the commands, rewinds and `backpressure` build on that.

mod backpressure;
pub mod local;
mod snapshot;
mod topic_lag;

use std::sync::Arc;

use tailrace_partition::ViewSearches;

use super::groups::GroupCoordinator;
use super::quotas::QuotaManager;
use crate::cluster::Broker;

pub use backpressure::apply_backpressure;
pub use snapshot::{LagScope, LagSnapshot, LogOffsets, ROUND_TIMEOUT};
pub use topic_lag::{PartitionLag, TopicLag};

pub struct LagService {
    broker: Arc<Broker>,
    coordinator: Arc<GroupCoordinator>,
    quotas: Arc<QuotaManager>,
    searches: ViewSearches,
}

impl LagService {
    pub fn new(coordinator: Arc<GroupCoordinator>, quotas: Arc<QuotaManager>) -> LagService {
        LagService {
            broker: coordinator.broker().clone(),
            coordinator,
            quotas,
            searches: ViewSearches::default(),
        }
    }
}
