//! Probes of the APIs for classic groups and committed offsets.

use anyhow::{Result, ensure};
use kafka_protocol::messages::*;
use tailrace_tests::*;

use super::{TOPIC, call, known};

pub fn probe(client: &Client, key: ApiKey, version: i16, name: &str) -> Result<()> {
    const SESSION_MS: i32 = 30_000;
    let mut group = Group::find(client, name, TOPIC)?;
    let id = group.id.clone();
    group.commit(&Membership::outsider(), 0, 1)?;
    match key {
        ApiKey::FindCoordinator if version < 4 => {
            let reply = call(&mut group.connection, version, new!(FindCoordinatorRequest { key: id.0 }))?;
            ensure!(reply.node_id == group.coordinator);
        }
        ApiKey::FindCoordinator => {
            let request = new!(FindCoordinatorRequest { coordinator_keys: vec![id.0] });
            ensure!(
                call(&mut group.connection, version, request)?.coordinators[0].node_id == group.coordinator
            );
        }
        ApiKey::JoinGroup => {
            ensure!(group.join(known::<JoinGroupRequest>(version)?, SESSION_MS)?.generation > 0)
        }
        ApiKey::SyncGroup => {
            let member = group.join(3, SESSION_MS)?;
            group.sync(known::<SyncGroupRequest>(version)?, &member)?;
        }
        ApiKey::Heartbeat => {
            let member = group.join(3, SESSION_MS)?;
            group.sync(3, &member)?;
            let request = group.heartbeat_request(&member);
            check(call(&mut group.connection, version, request)?.error_code)?;
        }
        ApiKey::LeaveGroup => {
            let member_id = group.join(3, SESSION_MS)?.member_id;
            let mut request = new!(LeaveGroupRequest { group_id: id });
            match version {
                ..3 => request.member_id = member_id,
                _ => request.members.push(new!(leave_group_request::MemberIdentity { member_id: member_id })),
            }
            check(call(&mut group.connection, version, request)?.error_code)?;
            ensure!(group.describe()?.members.is_empty());
        }
        ApiKey::OffsetCommit => {
            let mut request = group.commit_request(&Membership::outsider(), 0, 2);
            request.topics[0].topic_id = group.connection.metadata(&[TOPIC])?.topics[0].topic_id;
            check(call(&mut group.connection, version, request)?.topics[0].partitions[0].error_code)?;
            ensure!(group.offsets()? == [(0, 2)].into());
        }
        ApiKey::OffsetFetch if version < 8 => {
            use offset_fetch_request::OffsetFetchRequestTopic;
            let topic = new!(OffsetFetchRequestTopic { name: topic_name(TOPIC), partition_indexes: vec![0] });
            let request = new!(OffsetFetchRequest { group_id: id, topics: Some(vec![topic]) });
            ensure!(
                call(&mut group.connection, version, request)?.topics[0].partitions[0].committed_offset == 1
            );
        }
        ApiKey::OffsetFetch => {
            let asked = new!(offset_fetch_request::OffsetFetchRequestGroup { group_id: id, topics: None });
            let reply =
                call(&mut group.connection, version, new!(OffsetFetchRequest { groups: vec![asked] }))?;
            ensure!(reply.groups[0].topics[0].partitions[0].committed_offset == 1);
        }
        ApiKey::DescribeGroups => {
            let reply =
                call(&mut group.connection, version, new!(DescribeGroupsRequest { groups: vec![id] }))?;
            ensure!(&*reply.groups[0].group_state == "Empty");
        }
        ApiKey::ListGroups => wait::until("the group to be listed", || {
            // Any of the broker's shards may still be loading.
            let reply = call(&mut group.connection, version, ListGroupsRequest::default())?;
            ensure!(reply.groups.iter().any(|group| group.group_id == id), "{reply:?}");
            Ok(())
        })?,
        ApiKey::DeleteGroups => {
            let request = new!(DeleteGroupsRequest { groups_names: vec![id] });
            check(call(&mut group.connection, version, request)?.results[0].error_code)?;
            ensure!(group.offsets()?.is_empty());
        }
        _ => {
            use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
            let partitions = vec![OffsetDeleteRequestPartition::default()];
            let topic = new!(OffsetDeleteRequestTopic { name: topic_name(TOPIC), partitions: partitions });
            let request = new!(OffsetDeleteRequest { group_id: id, topics: vec![topic] });
            check(call(&mut group.connection, version, request)?.error_code)?;
            ensure!(group.offsets()?.is_empty());
        }
    }
    Ok(())
}
