//! The APIs that are served. One table both routes requests and tells ApiVersions what to advertise.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{self, Encodable, HeaderVersion};
use tailrace_wire::WireError;

use super::first_error::FirstError;
use super::{
    Call, Pending, acls, cluster, configs, groups, logins, quotas, records, reply, shares, topics,
    transactions,
};

/// Each line is an API, its file, and how it is served:
/// - `in_turn`: `async fn handle(Call, Request) -> Response` runs once every earlier reply of the
///   connection is ready, and nothing later starts before it ends, as in Kafka.
/// - `raw`: `fn start(Call, Bytes) -> Result<Pending, WireError>` does its own encoding, and may do
///   its work at once and let later requests start.
macro_rules! apis {
    ($($key:ident => $folder:ident::$file:ident $how:ident,)*) => {
        pub const SERVED: &[(ApiKey, RangeInclusive<i16>)] =
            &[$((ApiKey::$key, $folder::$file::VERSIONS)),*];

        pub fn route(key: ApiKey, call: Call, body: Bytes) -> Result<Pending, WireError> {
            match key {
                $(ApiKey::$key if $folder::$file::VERSIONS.contains(&call.version) => {
                    apis!(@$how $folder::$file, call, body)
                })*
                ApiKey::ApiVersions => Ok(cluster::api_versions::refuse_version(call)),
                _ => Err(WireError::UnsupportedVersion(call.version)),
            }
        }
    };
    (@in_turn $folder:ident::$file:ident, $call:ident, $body:ident) => {
        typed($call, $body, $folder::$file::handle)
    };
    (@raw $folder:ident::$file:ident, $call:ident, $body:ident) => { $folder::$file::start($call, $body) };
}

apis! {
    Produce => records::produce raw,
    Fetch => records::fetch raw,
    ListOffsets => records::list_offsets in_turn,
    Metadata => topics::metadata raw,
    OffsetCommit => groups::offset_commit raw,
    OffsetFetch => groups::offset_fetch in_turn,
    FindCoordinator => groups::find_coordinator in_turn,
    JoinGroup => groups::join_group in_turn,
    Heartbeat => groups::heartbeat in_turn,
    LeaveGroup => groups::leave_group in_turn,
    SyncGroup => groups::sync_group in_turn,
    DescribeGroups => groups::describe_groups in_turn,
    ListGroups => groups::list_groups in_turn,
    ApiVersions => cluster::api_versions in_turn,
    InitProducerId => transactions::init_producer_id in_turn,
    OffsetForLeaderEpoch => records::offset_for_leader_epoch in_turn,
    CreateTopics => topics::create_topics in_turn,
    DeleteTopics => topics::delete_topics in_turn,
    CreatePartitions => topics::create_partitions in_turn,
    DescribeConfigs => configs::describe_configs in_turn,
    AlterConfigs => configs::alter_configs in_turn,
    IncrementalAlterConfigs => configs::incremental_alter_configs in_turn,
    DescribeCluster => cluster::describe_cluster in_turn,
    DescribeTopicPartitions => topics::describe_topic_partitions in_turn,
    ElectLeaders => topics::elect_leaders in_turn,
    ListPartitionReassignments => topics::list_partition_reassignments in_turn,
    AddOffsetsToTxn => transactions::add_offsets_to_txn in_turn,
    AddPartitionsToTxn => transactions::add_partitions_to_txn in_turn,
    EndTxn => transactions::end_txn in_turn,
    WriteTxnMarkers => transactions::write_txn_markers in_turn,
    TxnOffsetCommit => transactions::txn_offset_commit in_turn,
    DescribeProducers => transactions::describe_producers in_turn,
    DescribeTransactions => transactions::describe_transactions in_turn,
    ListTransactions => transactions::list_transactions in_turn,
    ConsumerGroupHeartbeat => groups::consumer_group_heartbeat in_turn,
    ConsumerGroupDescribe => groups::consumer_group_describe in_turn,
    DeleteGroups => groups::delete_groups in_turn,
    OffsetDelete => groups::offset_delete in_turn,
    DeleteRecords => records::delete_records in_turn,
    DescribeLogDirs => cluster::describe_log_dirs in_turn,
    AlterReplicaLogDirs => cluster::alter_replica_log_dirs in_turn,
    AlterPartitionReassignments => topics::alter_partition_reassignments in_turn,
    DescribeQuorum => cluster::describe_quorum in_turn,
    UpdateFeatures => cluster::update_features in_turn,
    ListConfigResources => configs::list_config_resources in_turn,
    SaslHandshake => logins::sasl_handshake in_turn,
    SaslAuthenticate => logins::sasl_authenticate in_turn,
    DescribeAcls => acls::describe_acls in_turn,
    CreateAcls => acls::create_acls in_turn,
    DeleteAcls => acls::delete_acls in_turn,
    DescribeUserScramCredentials => logins::describe_user_scram_credentials in_turn,
    AlterUserScramCredentials => logins::alter_user_scram_credentials in_turn,
    DescribeClientQuotas => quotas::describe_client_quotas in_turn,
    AlterClientQuotas => quotas::alter_client_quotas in_turn,
    ShareGroupHeartbeat => shares::share_group_heartbeat in_turn,
    ShareGroupDescribe => shares::share_group_describe in_turn,
    ShareFetch => shares::share_fetch raw,
    ShareAcknowledge => shares::share_acknowledge raw,
    DescribeShareGroupOffsets => shares::describe_share_group_offsets raw,
    AlterShareGroupOffsets => shares::alter_share_group_offsets in_turn,
    DeleteShareGroupOffsets => shares::delete_share_group_offsets in_turn,
}

fn typed<Request, Response, F>(
    call: Call,
    body: Bytes,
    handle: fn(Call, Request) -> F,
) -> Result<Pending, WireError>
where
    Request: protocol::Request,
    Response: Encodable + HeaderVersion + FirstError + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let (correlation_id, version) = (call.correlation_id, call.version);
    let response = handle(call, tailrace_wire::decode_request(body, version)?);
    Ok(Pending::in_turn(async move { reply(correlation_id, version, response.await) }))
}
