//! A script for each API, which is played once for each of its versions.

mod access;
mod classic;
mod cluster;
mod configs;
mod consumers;
mod metadata;
mod offsets;
mod producing;
mod quotas;
mod reading;
mod shares;
mod topics;
mod transaction_tools;
mod transactions;

use std::cell::Cell;

use anyhow::{Result, bail};
use kafka_protocol::messages::ApiKey;
use tailrace_tests::Batch;
use uuid::Uuid;

use super::mask::THEN_MS;
use super::scene::{COMMON, Scene};

const TIMEOUT_MS: i32 = 25_000;
/// No topic may have it.
const ILLEGAL: &str = "no spaces!";

thread_local! {
    /// In the cluster that this thread's script plays to.
    static COMMON_ID: Cell<Uuid> = Cell::default();
}

pub fn play(key: ApiKey, scene: &mut Scene) -> Result<()> {
    COMMON_ID.set(scene.stage.common.listed.topic_id);
    let script = match key {
        ApiKey::Produce => producing::produce,
        ApiKey::Fetch => reading::fetch,
        ApiKey::ListOffsets => reading::list_offsets,
        ApiKey::OffsetForLeaderEpoch => reading::offset_for_leader_epoch,
        ApiKey::ApiVersions => metadata::api_versions,
        ApiKey::Metadata => metadata::metadata,
        ApiKey::DescribeTopicPartitions => metadata::describe_topic_partitions,
        ApiKey::DescribeCluster => metadata::describe_cluster,
        ApiKey::FindCoordinator => metadata::find_coordinator,
        ApiKey::JoinGroup => classic::join_group,
        ApiKey::SyncGroup => classic::sync_group,
        ApiKey::Heartbeat => classic::heartbeat,
        ApiKey::LeaveGroup => classic::leave_group,
        ApiKey::DescribeGroups => classic::describe_groups,
        ApiKey::ListGroups => classic::list_groups,
        ApiKey::DeleteGroups => classic::delete_groups,
        ApiKey::ConsumerGroupHeartbeat => consumers::heartbeat,
        ApiKey::ConsumerGroupDescribe => consumers::describe,
        ApiKey::ShareGroupHeartbeat => shares::heartbeat,
        ApiKey::ShareGroupDescribe => shares::describe,
        ApiKey::ShareFetch => shares::fetch,
        ApiKey::ShareAcknowledge => shares::acknowledge,
        ApiKey::DescribeShareGroupOffsets => shares::describe_offsets,
        ApiKey::AlterShareGroupOffsets => shares::alter_offsets,
        ApiKey::DeleteShareGroupOffsets => shares::delete_offsets,
        ApiKey::OffsetCommit => offsets::offset_commit,
        ApiKey::OffsetFetch => offsets::offset_fetch,
        ApiKey::OffsetDelete => offsets::offset_delete,
        ApiKey::CreateTopics => topics::create_topics,
        ApiKey::DeleteTopics => topics::delete_topics,
        ApiKey::CreatePartitions => topics::create_partitions,
        ApiKey::DeleteRecords => topics::delete_records,
        ApiKey::DescribeConfigs => configs::describe_configs,
        ApiKey::AlterConfigs => configs::alter_configs,
        ApiKey::IncrementalAlterConfigs => configs::incremental_alter_configs,
        ApiKey::ListConfigResources => configs::list_config_resources,
        ApiKey::InitProducerId => transactions::init_producer_id,
        ApiKey::AddPartitionsToTxn => transactions::add_partitions_to_txn,
        ApiKey::AddOffsetsToTxn => transactions::add_offsets_to_txn,
        ApiKey::TxnOffsetCommit => transactions::txn_offset_commit,
        ApiKey::EndTxn => transactions::end_txn,
        ApiKey::WriteTxnMarkers => transaction_tools::write_txn_markers,
        ApiKey::DescribeProducers => transaction_tools::describe_producers,
        ApiKey::DescribeTransactions => transaction_tools::describe_transactions,
        ApiKey::ListTransactions => transaction_tools::list_transactions,
        ApiKey::ElectLeaders => cluster::elect_leaders,
        ApiKey::AlterPartitionReassignments => cluster::alter_partition_reassignments,
        ApiKey::ListPartitionReassignments => cluster::list_partition_reassignments,
        ApiKey::DescribeLogDirs => cluster::describe_log_dirs,
        ApiKey::AlterReplicaLogDirs => cluster::alter_replica_log_dirs,
        ApiKey::DescribeQuorum => cluster::describe_quorum,
        ApiKey::UpdateFeatures => cluster::update_features,
        ApiKey::SaslHandshake => access::handshake,
        ApiKey::SaslAuthenticate => access::authenticate,
        ApiKey::DescribeAcls => access::describe_acls,
        ApiKey::CreateAcls => access::create_acls,
        ApiKey::DeleteAcls => access::delete_acls,
        ApiKey::DescribeUserScramCredentials => access::describe_credentials,
        ApiKey::AlterUserScramCredentials => access::alter_credentials,
        ApiKey::DescribeClientQuotas => quotas::describe,
        ApiKey::AlterClientQuotas => quotas::alter,
        _ => bail!("it is advertised, but has no script; add one"),
    };
    script(scene)
}

/// A record at each of these milliseconds after [`THEN_MS`].
fn records(times: &[i64]) -> Batch {
    Batch::timed(times.iter().map(|ms| (*THEN_MS + ms, format!("at {ms}"))))
}

/// A copy with some changes.
fn but<T: Clone>(original: &T, change: impl FnOnce(&mut T)) -> T {
    let mut copy = original.clone();
    change(&mut copy);
    copy
}

/// For the versions that name topics by id. Scripts commit offsets for no topic but the common one.
fn id_of(topic: &str) -> Uuid {
    if topic == COMMON { COMMON_ID.get() } else { unknown_id() }
}

/// A topic id that no topic has.
fn unknown_id<T: std::str::FromStr<Err: std::fmt::Debug>>() -> T {
    "01234567-89ab-4def-8123-456789abcdef".parse().expect("a UUID")
}
