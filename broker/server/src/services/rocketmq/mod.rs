//! What RocketMQ's clients need of the cluster, through whichever broker they have reached: [`RocketMqService`].
//!
//! That broker keeps what belongs to a live client: its `producers`, who are asked about half messages, and its
//! groups' `members`. The rest it has the leaders do (`forward`): `send`, `subscribe`, `receive` and `settle`. Calls
//! about one message each share their way there (`batcher`).

mod batcher;
pub mod forward;
mod members;
mod producers;
mod receive;
mod send;
mod settle;
mod subscribe;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};

use kafka_protocol::ResponseError;
use prometheus::IntCounter;
use tailrace_partition::{ApiError, registered};
use tailrace_rocketmq::{Code, Refusal};

use super::BrokerProducer;
use super::groups::GroupCoordinator;
use super::quotas::QuotaManager;
use super::rare_warning::RareWarning;
use super::shares::ShareManager;
use super::timers::TimerService;
use crate::cluster::Broker;

pub use members::{Attendance, Consumer, Filter, Filters, SubscribedAt};
pub use producers::{Checks, Registration};
pub use receive::{Poll, Received};

pub struct RocketMqService {
    broker: Arc<Broker>,
    groups: Arc<GroupCoordinator>,
    shares: Arc<ShareManager>,
    timers: Arc<TimerService>,
    quotas: Arc<QuotaManager>,
    producer: OnceLock<Weak<dyn BrokerProducer>>,
    producers: producers::Registry,
    members: members::Registry,
    watches: Arc<receive::Watches>,
    appends: send::Appends,
    orders: send::Orders,
    settlements: settle::Settlements,
    /// Spreads messages without a key over the partitions, and receives over the brokers.
    turn: AtomicUsize,
    checks: IntCounter,
    filter_conflicts: IntCounter,
    warning: RareWarning,
}

impl RocketMqService {
    pub fn new(
        groups: Arc<GroupCoordinator>,
        shares: Arc<ShareManager>,
        timers: Arc<TimerService>,
        quotas: Arc<QuotaManager>,
    ) -> RocketMqService {
        let broker = groups.broker().clone();
        let counter = |name, help| registered(&broker.env.registry, IntCounter::new(name, help));
        let (producer, members, watches, appends, orders, settlements, turn, warning) = Default::default();
        RocketMqService {
            checks: counter("tailrace_rocketmq_checks_total", "Questions to producers about half messages."),
            filter_conflicts: counter(
                "tailrace_rocketmq_filter_conflicts_total",
                "Receives that were refused, since the group's members have another filter.",
            ),
            producers: producers::Registry::new(broker.env.memory_bytes),
            broker,
            groups,
            shares,
            timers,
            quotas,
            producer,
            members,
            watches,
            appends,
            orders,
            settlements,
            turn,
            warning,
        }
    }

    pub fn start(&self, producer: Weak<dyn BrokerProducer>) {
        self.producer.get_or_init(|| producer);
    }
}

/// In RocketMQ's terms.
pub fn refusal(refused: impl Into<ApiError>) -> Refusal {
    use ResponseError::*;
    let refused = refused.into();
    let code = match refused.error {
        UnknownTopicOrPartition | UnknownTopicId | NotLeaderOrFollower => Code::HaNotAvailable,
        MessageTooLarge | RecordListTooLarge => Code::MessageBodyTooLarge,
        InvalidTopicException => Code::IllegalTopic,
        InvalidRecord | InvalidRequest | InvalidTimestamp => Code::BadRequest,
        GroupIdNotFound | InvalidGroupId => Code::IllegalConsumerGroup,
        GroupMaxSizeReached | PolicyViolation => Code::TooManyRequests,
        error if error.is_retriable() => Code::HaNotAvailable,
        _ => Code::InternalServerError,
    };
    code.refusal(refused.to_string())
}

fn unavailable(why: impl Into<String>) -> Refusal {
    Code::HaNotAvailable.refusal(why)
}
