//! DescribeQuorum (key 55). Offsets count the commits that each broker has applied. Version 2 adds
//! disks' ids and peer addresses.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use tailrace_metadata::policy::QUORUM_TOPIC;
use tailrace_types::BrokerId;
use uuid::Uuid;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::{deadline, text};
use crate::ops::QuorumMember;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(ctx: RequestContext, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    let asked = request
        .topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|asked| (it.topic_name.as_str(), asked.partition_index)));
    let asked = asked.eq([(QUORUM_TOPIC, 0)]).then_some(()).ok_or(ResponseError::UnknownTopicOrPartition);
    let quorum = match ctx.ops().describe_quorum(ctx.principal(), asked, deadline(0)).await {
        Ok(quorum) => quorum,
        Err(error @ ResponseError::UnknownTopicOrPartition) => {
            let topics = request.topics.iter().map(|topic| {
                let unknown = PartitionData::default().with_error_code(error.code());
                let partitions = topic
                    .partitions
                    .iter()
                    .map(|it| unknown.clone().with_partition_index(it.partition_index));
                TopicData::default()
                    .with_topic_name(topic.topic_name.clone())
                    .with_partitions(partitions.collect())
            });
            return response.with_topics(topics.collect());
        }
        Err(error) => return response.with_error_code(error.code()),
    };
    let members = |votes| quorum.members.iter().filter(move |member| member.votes == votes);
    let states = |votes| members(votes).map(|member| state_of(member, quorum.version, ctx.version)).collect();
    let partition = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(BrokerId::to_wire(quorum.controller).into())
        .with_leader_epoch(quorum.term as i32)
        .with_high_watermark(quorum.version as i64)
        .with_current_voters(states(true))
        .with_observers(states(false));
    let nodes = members(true).filter(|_| ctx.version >= 2).map(|QuorumMember { broker, .. }| {
        let (host, port) = broker.peer_address.rsplit_once(':').unwrap_or_default();
        let listener = Listener::default()
            .with_name("PEER".into())
            .with_host(text(host))
            .with_port(port.parse().unwrap_or(0));
        Node::default().with_node_id(broker.id.0.into()).with_listeners(vec![listener])
    });
    let topic =
        TopicData::default().with_topic_name(text(QUORUM_TOPIC).into()).with_partitions(vec![partition]);
    response.with_topics(vec![topic]).with_nodes(nodes.collect())
}

fn state_of(
    QuorumMember { broker, progress, .. }: &QuorumMember,
    current: u64,
    version: i16,
) -> ReplicaState {
    let mut state = ReplicaState::default().with_replica_id(broker.id.0.into()).with_log_end_offset(-1);
    if version >= 2 {
        state.replica_directory_id = Uuid::from_u128(broker.disk.0);
    }
    if let Some((applied, at)) = *progress {
        state.log_end_offset = applied as i64;
        if version >= 1 {
            (state.last_fetch_timestamp, state.last_caught_up_timestamp) =
                (at.0, if applied == current { at.0 } else { -1 });
        }
    }
    state
}
