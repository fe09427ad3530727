//! The APIs that are served. One table both routes requests and tells ApiVersions what to advertise.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{self, Encodable, HeaderVersion};
use tailrace_wire::{ADMIN_KEY, Header, WireError};

use super::context::RequestContext;
use super::first_error::FirstError;
use super::pending::{Pending, reply};
use super::session::Session;
use super::{acls, cluster, configs, groups, logins, quotas, records, shares, topics, transactions};

/// Each line is an API, how it is served, and its file:
/// - `in_turn`: `async fn handle(RequestContext, Request) -> Response` runs once every earlier reply of the
///   connection is ready, and nothing later starts before it ends, as in Kafka.
/// - `raw`: `fn start(RequestContext, Bytes) -> Result<Pending, WireError>` does its own encoding, and may do
///   its work at once and let later requests start.
macro_rules! apis {
    ($($key:ident => $how:ident $($api:ident)::+,)*) => {
        pub const SERVED: &[(ApiKey, RangeInclusive<i16>)] =
            &[$((ApiKey::$key, $($api)::+::VERSIONS)),*];

        fn route(key: ApiKey, ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> { match key {
                $(ApiKey::$key if $($api)::+::VERSIONS.contains(&ctx.version) => {
                    apis!(@$how $($api)::+, ctx, body)
                })*
                ApiKey::ApiVersions => Ok(cluster::api_versions::refuse_version(ctx)),
                _ => Err(WireError::UnsupportedVersion(ctx.version)),
            }
        }
    };
    (@in_turn $($api:ident)::+, $ctx:ident, $body:ident) => {
        typed($ctx, $body, $($api)::+::handle)
    };
    (@raw $($api:ident)::+, $ctx:ident, $body:ident) => { $($api)::+::start($ctx, $body) };
}

apis! {
    Produce => raw records::produce,
    Fetch => raw records::fetch,
    ListOffsets => in_turn records::list_offsets,
    Metadata => raw topics::metadata,
    OffsetCommit => raw groups::offset_commit,
    OffsetFetch => in_turn groups::offset_fetch,
    FindCoordinator => in_turn groups::find_coordinator,
    JoinGroup => in_turn groups::join_group,
    Heartbeat => in_turn groups::heartbeat,
    LeaveGroup => in_turn groups::leave_group,
    SyncGroup => in_turn groups::sync_group,
    DescribeGroups => in_turn groups::describe_groups,
    ListGroups => in_turn groups::list_groups,
    ApiVersions => in_turn cluster::api_versions,
    InitProducerId => in_turn transactions::init_producer_id,
    OffsetForLeaderEpoch => in_turn records::offset_for_leader_epoch,
    CreateTopics => in_turn topics::create_topics,
    DeleteTopics => in_turn topics::delete_topics,
    CreatePartitions => in_turn topics::create_partitions,
    DescribeConfigs => in_turn configs::describe_configs,
    AlterConfigs => in_turn configs::alter_configs,
    IncrementalAlterConfigs => in_turn configs::alter_configs::incremental,
    DescribeCluster => in_turn cluster::describe_cluster,
    DescribeTopicPartitions => in_turn topics::describe_topic_partitions,
    ElectLeaders => in_turn topics::elect_leaders,
    ListPartitionReassignments => in_turn topics::list_partition_reassignments,
    AddOffsetsToTxn => in_turn transactions::add_offsets_to_txn,
    AddPartitionsToTxn => in_turn transactions::add_partitions_to_txn,
    EndTxn => in_turn transactions::end_txn,
    WriteTxnMarkers => in_turn transactions::write_txn_markers,
    TxnOffsetCommit => in_turn transactions::txn_offset_commit,
    DescribeProducers => in_turn transactions::describe_producers,
    DescribeTransactions => in_turn transactions::describe_transactions,
    ListTransactions => in_turn transactions::list_transactions,
    ConsumerGroupHeartbeat => in_turn groups::consumer_group_heartbeat,
    ConsumerGroupDescribe => in_turn groups::consumer_group_describe,
    DeleteGroups => in_turn groups::delete_groups,
    OffsetDelete => in_turn groups::offset_delete,
    DeleteRecords => in_turn records::delete_records,
    DescribeLogDirs => in_turn cluster::describe_log_dirs,
    AlterReplicaLogDirs => in_turn cluster::alter_replica_log_dirs,
    AlterPartitionReassignments => in_turn topics::alter_partition_reassignments,
    DescribeQuorum => in_turn cluster::describe_quorum,
    UpdateFeatures => in_turn cluster::update_features,
    ListConfigResources => in_turn configs::list_config_resources,
    SaslHandshake => in_turn logins::sasl_handshake,
    SaslAuthenticate => in_turn logins::sasl_authenticate,
    DescribeAcls => in_turn acls::describe_acls,
    CreateAcls => in_turn acls::create_acls,
    DeleteAcls => in_turn acls::delete_acls,
    DescribeUserScramCredentials => in_turn logins::describe_user_scram_credentials,
    AlterUserScramCredentials => in_turn logins::alter_user_scram_credentials,
    DescribeClientQuotas => in_turn quotas::describe_client_quotas,
    AlterClientQuotas => in_turn quotas::alter_client_quotas,
    ShareGroupHeartbeat => in_turn shares::share_group_heartbeat,
    ShareGroupDescribe => in_turn shares::share_group_describe,
    ShareFetch => raw shares::share_fetch,
    ShareAcknowledge => raw shares::share_acknowledge,
    DescribeShareGroupOffsets => raw shares::describe_share_group_offsets,
    AlterShareGroupOffsets => in_turn shares::alter_share_group_offsets,
    DeleteShareGroupOffsets => in_turn shares::delete_share_group_offsets,
}

fn typed<Request, Response, F>(
    ctx: RequestContext,
    body: Bytes,
    handle: fn(RequestContext, Request) -> F,
) -> Result<Pending, WireError>
where
    Request: protocol::Request,
    Response: Encodable + HeaderVersion + FirstError + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let (correlation_id, version) = (ctx.correlation_id, ctx.version);
    let response = handle(ctx, tailrace_wire::decode_request(body, version)?);
    Ok(Pending::in_turn(async move { reply(correlation_id, version, response.await) }))
}

/// Also tells the request's API key.
pub fn start(session: &Arc<Session>, mut frame: Bytes) -> Result<(i16, Pending), WireError> {
    if session.login.awaits_bare_token() {
        return Ok((
            ApiKey::SaslAuthenticate as i16,
            logins::sasl_authenticate::start_bare(session.clone(), frame),
        ));
    }
    let Header { api_key, version, correlation_id, client_id } = tailrace_wire::read_header(&mut frame)?;
    let is_prelude = api_key == ApiKey::ApiVersions as i16 || is_login(api_key);
    if !(if is_prelude { session.login.tolerate() } else { session.login.admit() }) {
        return Err(WireError::NoLogin);
    }
    let ctx = RequestContext { session: session.clone(), version, correlation_id, client_id };
    let pending = match ApiKey::try_from(api_key) {
        Ok(key) => route(key, ctx, frame),
        Err(()) if api_key == ADMIN_KEY => cluster::admin::start(ctx, frame),
        Err(()) => Err(WireError::UnknownApi(api_key)),
    };
    Ok((api_key, pending?))
}

pub fn is_login(api_key: i16) -> bool {
    [ApiKey::SaslHandshake as i16, ApiKey::SaslAuthenticate as i16].contains(&api_key)
}
