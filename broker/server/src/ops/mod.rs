//! Everything that a user can ask for, once each, as a method of [`Ops`]: a principal and a request go in, and a
//! result comes out.
//!
//! Only these ask the ACLs (`authorizer`), and they do so before they act, against the metadata that they then
//! act on. A part of a request that its front end could not translate comes as an `Err`, and is refused only after
//! that check, as in Kafka.

mod access;
mod acls;
mod authorizer;
mod backup;
mod balancing;
mod changes;
mod cluster;
mod configs;
mod connection;
mod damage;
mod dead_letters;
mod decommission;
mod elections;
mod fetch;
mod group_deletion;
mod groups;
mod inspect;
mod messages;
mod offsets;
mod open_transactions;
mod owners;
pub mod peer_port;
mod produce;
mod quotas;
mod reassignments;
mod records;
mod relayed;
mod reports;
mod rewind;
mod schemas;
mod search;
mod search_turns;
mod set_aside;
mod share_fetch;
mod share_groups;
mod timers;
mod topic_metadata;
mod topics;
mod transactions;
mod users;

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::Image;
use tailrace_partition::{ApiError, refuse};
use tailrace_types::PartitionId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::cluster::Broker;
use crate::services::Services;
use crate::services::lag::ROUND_TIMEOUT;

pub use crate::services::Origin;
pub use crate::services::history::{LagPoint, TrafficPoint};
pub use crate::services::search::{Criteria, Scope as SearchScope};
pub use access::{Abilities, AccessCheck, UserReport};
pub use acls::{AclFilter, PatternFilter};
pub use changes::{ChangeOptions, check_count};
pub use cluster::QuorumMember;
pub use configs::{AlterConfigs, ConfigEdit, ConfigResource, Configs, EditKind, ResourceKind};
pub use connection::{Client, Connection, FetchAllowance};
pub use elections::Election;
pub use fetch::{FetchOptions, Fetched, Subscription};
pub use groups::{CoordinatorKind, JoinError};
pub use inspect::{
    BrokerDetail, GroupDetail, GroupFate, GroupSummary, Listed, ManagedBy, Member, Overview, TopicDetail,
    TopicSummary,
};
pub use messages::{MessageClient, Receive};
pub use offsets::{OffsetsQuery, TopicOffsets};
pub use produce::{Commits, ProduceRequest, Produced, Rejection};
pub use produce::{NewRecord, Placed};
pub use quotas::QuotaChange;
pub use reassignments::Reassignment;
pub use records::OffsetRequest;
pub use reports::group_reports;
pub use search::{Results, Search, Searched, Unavailable};
pub use share_fetch::{ShareFetch, ShareOutcome, ShareRequest, ShareResponse};
pub use share_groups::QueueStart;
pub use topic_metadata::TopicMetadata;
pub use topics::{CreateTopic, CreatedTopic, GrowTopic};
pub use transactions::{AddPartitions, ForcedMarker, TransactionFilter};
pub use users::{CredentialChange, SaltedPassword};

/// Each may hold a snapshot of the whole cluster.
const MAX_REPORTS: usize = 8;
/// Apart from the reports, since each may wait for a transaction.
const MAX_REWINDS: usize = 64;
const BUSY: &str = "the broker is busy with other questions; try again";

pub struct Ops {
    broker: Arc<Broker>,
    services: Services,
    pub fetch_allowance: FetchAllowance,
    recompressions: produce::Recompressions,
    reports: Arc<Semaphore>,
    /// For those that other brokers ask for.
    forwarded_reports: Arc<Semaphore>,
    rewinds: Arc<Semaphore>,
    searches: search_turns::SearchTurns,
    surveys: inspect::Surveys,
}

impl Ops {
    pub fn new(services: Services) -> Ops {
        let options = &services.broker.node.options;
        Ops {
            fetch_allowance: FetchAllowance::new(options.memory_bytes),
            recompressions: produce::Recompressions::new(options),
            reports: Arc::new(Semaphore::new(MAX_REPORTS)),
            forwarded_reports: Arc::new(Semaphore::new(MAX_REPORTS)),
            rewinds: Arc::new(Semaphore::new(MAX_REWINDS)),
            searches: Default::default(),
            surveys: inspect::Surveys::default(),
            broker: services.broker.clone(),
            services,
        }
    }
}

/// An answer that may be large. It counts against the limit on reports until it is dropped.
pub struct Report<T> {
    pub answer: T,
    _turn: OwnedSemaphorePermit,
}

async fn take_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, ApiError> {
    let turn = timeout(ROUND_TIMEOUT, turns.clone().acquire_owned()).await.ok().and_then(Result::ok);
    turn.map_or_else(|| refuse(ResponseError::RequestTimedOut, BUSY), Ok)
}

/// For a request that is understood, and cannot be right.
fn invalid(why: impl Into<String>) -> ApiError {
    ApiError { error: ResponseError::InvalidRequest, message: why.into() }
}

/// Finds a partition that a request names.
fn partition_named(image: &Image, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    let topic = image.topic_named(topic).filter(|topic| image.backing(topic).partition(index).is_some());
    Ok(PartitionId { topic: topic.ok_or(ResponseError::UnknownTopicOrPartition)?.id, index })
}
