//! Rows for the three kinds of group, and for committed offsets.

use anyhow::{Result, ensure};
use kafka_protocol::messages::*;
use tailrace_tests::acl::Operation::*;
use tailrace_tests::share::{self, ShareSession};
use tailrace_tests::{Client, Membership, check, new, text, wait};

use super::row::On::{Cluster, Group, Topic};
use super::row::{Row, Subject, exchange, row};

pub fn rows() -> Vec<Row> {
    [membership(), offsets(), shares()].into_iter().flatten().collect()
}

/// A member that the classic group does not know is answered at once.
fn membership() -> Vec<Row> {
    let stranger = || text("stranger");
    vec![
        row(&[Group.to(Describe)], |s, version| match version {
            ..4 => new!(FindCoordinatorRequest { key: text(&s.group) }),
            _ => new!(FindCoordinatorRequest { coordinator_keys: vec![text(&s.group)] }),
        }),
        row(&[Group.to(Read)], move |s, _| {
            new!(JoinGroupRequest {
                group_id: s.group_id(),
                member_id: stranger(),
                session_timeout_ms: 30_000,
                protocol_type: text("consumer"),
                protocols: vec![new!(join_group_request::JoinGroupRequestProtocol { name: text("range") })],
            })
        }),
        row(&[Group.to(Read)], move |s, _| {
            new!(SyncGroupRequest {
                group_id: s.group_id(),
                member_id: stranger(),
                protocol_type: Some(text("consumer")),
                protocol_name: Some(text("range")),
            })
        }),
        row(&[Group.to(Read)], move |s, _| {
            new!(HeartbeatRequest { group_id: s.group_id(), member_id: stranger() })
        }),
        row(&[Group.to(Read)], move |s, version| {
            let members = vec![new!(leave_group_request::MemberIdentity { member_id: stranger() })];
            match version {
                ..3 => new!(LeaveGroupRequest { group_id: s.group_id(), member_id: stranger() }),
                _ => new!(LeaveGroupRequest { group_id: s.group_id(), members: members }),
            }
        }),
        row(&[Group.to(Describe)], |s, version| {
            new!(DescribeGroupsRequest {
                groups: vec![s.group_id()],
                include_authorized_operations: version >= 3
            })
        })
        .after(commit),
        row(&[Group.to(Describe).hiding(Group)], |_, _| ListGroupsRequest::default()).after(commit),
        row(&[Cluster.to(Describe).hiding(Group)], |_, _| ListGroupsRequest::default())
            .case("by the cluster's ACL")
            .after(commit),
        row(&[Group.to(Delete)], |s, _| new!(DeleteGroupsRequest { groups_names: vec![s.group_id()] }))
            .after(commit),
        row(&[Group.to(Read), Topic.to(Describe)], |s, _| join(s)),
        row(&[Group.to(Describe), Topic.to(Describe)], |s, _| {
            new!(ConsumerGroupDescribeRequest {
                group_ids: vec![s.group_id()],
                include_authorized_operations: true
            })
        })
        .after(|admin, s| {
            wait::until("an assignment", || {
                let reply = admin.connect()?.call(1, &join(s))?;
                check(reply.error_code)?;
                ensure!(reply.assignment.is_some_and(|it| !it.topic_partitions.is_empty()), "there is none");
                Ok(())
            })
        }),
    ]
}

fn offsets() -> Vec<Row> {
    vec![
        row(&[Group.to(Read), Topic.to(Read)], |s, _| {
            let partitions = vec![Default::default()];
            let topic = new!(offset_commit_request::OffsetCommitRequestTopic {
                name: s.name(),
                topic_id: s.id,
                partitions: partitions
            });
            new!(OffsetCommitRequest { group_id: s.group_id(), topics: vec![topic] })
        }),
        row(&[Group.to(Describe), Topic.to(Describe)], |s, version| fetch_offsets(s, version, true))
            .after(commit),
        row(&[Group.to(Describe), Topic.to(Describe).hiding(Topic)], |s, version| {
            fetch_offsets(s, version, false)
        })
        .case("of all topics")
        .at(2..=super::row::NEWEST)
        .after(commit),
        row(&[Group.to(Delete), Topic.to(Read)], |s, _| {
            let partitions = vec![Default::default()];
            let topic = new!(offset_delete_request::OffsetDeleteRequestTopic {
                name: s.name(),
                partitions: partitions
            });
            new!(OffsetDeleteRequest { group_id: s.group_id(), topics: vec![topic] })
        })
        .after(commit),
    ]
}

fn shares() -> Vec<Row> {
    let reads = &[Group.to(Read), Topic.to(Read)];
    vec![
        row(&[Group.to(Read), Topic.to(Describe)], |s, _| session(s).join(&s.topic)),
        row(&[Group.to(Describe), Topic.to(Describe)], |s, _| {
            new!(ShareGroupDescribeRequest {
                group_ids: vec![s.group_id()],
                include_authorized_operations: true
            })
        })
        .after(share),
        row(reads, |s, _| session(s).fetch(&[], 0)).after(share),
        exchange::<share::Acknowledge>(reads, |user, s, version| {
            let mut session = session(s);
            user.call(version, &session.fetch(&[], 0))?;
            user.call(version, &session.acknowledge(&[(0, 0, share::ACCEPT)]))
        })
        .after(share),
        row(&[Group.to(Describe), Topic.to(Describe)], |s, _| {
            use describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic as Asked;
            let mut request = share::DescribeOffsets::of(&s.group);
            request.0.groups[0].topics =
                Some(vec![new!(Asked { topic_name: s.name(), partitions: vec![0] })]);
            request
        })
        .after(share),
        row(&[Group.to(Describe), Topic.to(Describe).hiding(Topic)], |s, _| {
            share::DescribeOffsets::of(&s.group)
        })
        .case("of all topics")
        .after(start_queue),
        row(reads, |s, _| share::alter_offsets(&s.group, &s.topic, 0, 1)).after(start_queue),
        row(&[Group.to(Delete), Topic.to(Read)], |s, _| share::delete_offsets(&s.group, &s.topic))
            .after(start_queue),
    ]
}

pub fn commit(admin: &Client, s: &Subject) -> Result<()> {
    tailrace_tests::Group::find(admin, &s.group, &s.topic)?.commit(&Membership::outsider(), 0, 1)
}

fn share(admin: &Client, s: &Subject) -> Result<()> {
    share::Consumer::join(admin, &s.group, "member", &s.topic, 0).map(drop)
}

/// A share group with no members.
pub fn start_queue(admin: &Client, s: &Subject) -> Result<()> {
    wait::until("the queue to start", || {
        check(admin.connect()?.call(0, &share::alter_offsets(&s.group, &s.topic, 0, 0))?.error_code)?;
        ensure!(!admin.queue_offsets(&s.group)?.is_empty(), "it has no offsets");
        Ok(())
    })
}

fn session(s: &Subject) -> ShareSession {
    ShareSession::new(&s.group, "member", s.id, 0)
}

fn join(s: &Subject) -> ConsumerGroupHeartbeatRequest {
    new!(ConsumerGroupHeartbeatRequest {
        group_id: s.group_id(),
        member_id: text("member"),
        rebalance_timeout_ms: 30_000,
        subscribed_topic_names: Some(vec![s.name()]),
        topic_partitions: Some(Vec::new()),
    })
}

fn fetch_offsets(s: &Subject, version: i16, named: bool) -> OffsetFetchRequest {
    use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics};
    if version < 8 {
        let topic = new!(OffsetFetchRequestTopic { name: s.name(), partition_indexes: vec![0] });
        return new!(OffsetFetchRequest { group_id: s.group_id(), topics: named.then(|| vec![topic]) });
    }
    let topic = new!(OffsetFetchRequestTopics { name: s.name(), topic_id: s.id, partition_indexes: vec![0] });
    let group = new!(OffsetFetchRequestGroup { group_id: s.group_id(), topics: named.then(|| vec![topic]) });
    new!(OffsetFetchRequest { groups: vec![group] })
}
