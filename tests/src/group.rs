//! Raw calls to a group's coordinator, for what a stock client would hide or never do: [`Group`].

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, DescribeGroupsRequest, GroupId, HeartbeatRequest, JoinGroupRequest,
    OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use tailrace_rig::{Client, Connection, CoordinatorKey, check, text, topic_name, wait};

const COMMIT_VERSION: i16 = 8;

/// A group that reads one topic, and a connection to its coordinator.
pub struct Group {
    pub id: GroupId,
    pub coordinator: i32,
    pub connection: Connection,
    topic: String,
}

#[derive(Clone, Debug)]
pub struct Membership {
    pub member_id: StrBytes,
    pub generation: i32,
}

impl Membership {
    /// What a tool gives that sets the offsets of an empty group.
    pub fn outsider() -> Membership {
        Membership { member_id: StrBytes::default(), generation: -1 }
    }
}

impl Group {
    /// Waits until the coordinator has loaded the group.
    pub fn find(client: &Client, id: &str, topic: &str) -> Result<Group> {
        wait::until(&format!("the coordinator of {id}"), || {
            let (coordinator, connection) = client.find_coordinator(CoordinatorKey::Group(id))?;
            let mut group = Group { id: text(id).into(), coordinator, connection, topic: topic.into() };
            group.offsets()?;
            Ok(group)
        })
    }

    pub fn join_request(&self, session_ms: i32) -> Result<JoinGroupRequest> {
        let mut subscription = vec![0, 0];
        ConsumerProtocolSubscription::default()
            .with_topics(vec![text(&self.topic)])
            .encode(&mut subscription, 0)?;
        let range =
            JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(subscription.into());
        Ok(JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(session_ms)
            .with_rebalance_timeout_ms(session_ms)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![range]))
    }

    /// Joins an empty group with this version of JoinGroup. The group then awaits a sync.
    pub fn join(&mut self, version: i16, session_ms: i32) -> Result<Membership> {
        let request = self.join_request(session_ms)?;
        let mut reply = self.connection.call(version, &request)?;
        if reply.error_code == ResponseError::MemberIdRequired.code() {
            reply = self.connection.call(version, &request.with_member_id(reply.member_id))?;
        }
        check(reply.error_code)?;
        Ok(Membership { member_id: reply.member_id, generation: reply.generation_id })
    }

    pub fn sync(&mut self, version: i16, member: &Membership) -> Result<()> {
        let request = SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation)
            .with_protocol_type((version >= 5).then(|| text("consumer")))
            .with_protocol_name((version >= 5).then(|| text("range")));
        check(self.connection.call(version, &request)?.error_code)
    }

    pub fn heartbeat_request(&self, member: &Membership) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(self.id.clone());
        request.with_member_id(member.member_id.clone()).with_generation_id(member.generation)
    }

    pub fn commit_request(&self, member: &Membership, partition: i32, offset: i64) -> OffsetCommitRequest {
        let offset = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partitions(vec![offset]);
        OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id_or_member_epoch(member.generation)
            .with_topics(vec![topic])
    }

    pub fn commit(&mut self, member: &Membership, partition: i32, offset: i64) -> Result<()> {
        self.send_commit(member, partition, offset)?;
        self.receive_committed()
    }

    pub fn send_commit(&mut self, member: &Membership, partition: i32, offset: i64) -> Result<()> {
        self.connection.send(COMMIT_VERSION, &self.commit_request(member, partition, offset))
    }

    pub fn receive_committed(&mut self) -> Result<()> {
        let reply = self.connection.receive::<OffsetCommitRequest>(COMMIT_VERSION)?;
        check(
            reply.topics.first().and_then(|topic| topic.partitions.first()).context("no answer")?.error_code,
        )
    }

    /// The committed offsets, by partition.
    pub fn offsets(&mut self) -> Result<BTreeMap<i32, i64>> {
        let request = OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(None);
        let reply = self.connection.call(7, &request)?;
        check(reply.error_code)?;
        let topics = reply.topics.iter().filter(|topic| topic.name.as_str() == self.topic);
        let partitions = topics.flat_map(|topic| &topic.partitions);
        partitions
            .map(|it| check(it.error_code).map(|()| (it.partition_index, it.committed_offset)))
            .collect()
    }

    /// With the members sorted by id.
    pub fn describe(&mut self) -> Result<DescribedGroup> {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]);
        let mut group = self.connection.call(5, &request)?.groups.pop().context("no answer")?;
        check(group.error_code)?;
        group.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        Ok(group)
    }
}
