//! What an administrator changes on a running cluster, and that it lasts.

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use tailrace_tests::*;

use crate::storage::log_bytes;

pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

pub fn delete_records(client: &Client, topic: &str, offset: i64) -> Result<i64> {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    let partitions = vec![new!(DeleteRecordsPartition { offset: offset })];
    let topics = vec![new!(DeleteRecordsTopic { name: topic_name(topic), partitions: partitions })];
    let request = new!(DeleteRecordsRequest { topics: topics, timeout_ms: 25_000 });
    let reply = client.leader(topic, 0)?.call(2, &request)?;
    let result = &reply.topics[0].partitions[0];
    check(result.error_code).map(|()| result.low_watermark)
}

/// With `None`, cancels the move.
fn reassign(client: &Client, replicas: Option<&[i32]>) -> Result<()> {
    use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
    let replicas = replicas.map(|ids| ids.iter().map(|&id| BrokerId(id)).collect());
    let partitions = vec![new!(ReassignablePartition { replicas: replicas })];
    let topics = vec![new!(ReassignableTopic { name: topic_name("t"), partitions: partitions })];
    let reply = client.connect()?.call(0, &new!(AlterPartitionReassignmentsRequest { topics: topics }))?;
    check(reply.responses[0].partitions[0].error_code)
}

#[test]
fn deleted_records_stay_deleted_on_every_replica() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["auto.leader.rebalance.enable=false"])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    // After the crash the first replica leads, which until then is only a follower.
    reassign(&client, Some(&[1, 2, 0]))?;
    for value in ["a", "b", "c"] {
        client.append("t", 0, Batch::of([value]))?;
    }
    assert_eq!(refusal(delete_records(&client, "t", 4)), OffsetOutOfRange);
    assert_eq!(delete_records(&client, "t", 2)?, 2);
    assert_eq!(delete_records(&client, "t", 1)?, 2);

    cluster.kill_together(&[0, 1, 2])?;
    cluster.start()?;
    client.wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    let leader = client.partitions("t")?[0].leader;
    cluster[leader].kill()?;
    assert_eq!(cluster.client().values("t", 0)?, ["c"]);
    assert_eq!(refusal(cluster.client().leader("t", 0)?.fetch("t", 0, 1)), OffsetOutOfRange);
    Ok(())
}

#[test]
fn a_partition_moves_under_load_and_frees_its_old_disk() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0]))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    for target in [&[1, 2][..], &[2, 0, 1], &[1]] {
        writer.write(500)?;
        reassign(&client, Some(target))?;
        writer.write(500)?;
        client.wait_for("t", "the move to end", |it| it.replicas == target && it.is_whole())?;
    }
    writer.written().check(&read_all(&client, "t")?)?;
    wait::until("the old replicas to be deleted", || {
        for id in [0, 2] {
            ensure!(log_bytes(&cluster[id], "t").unwrap_or_default().is_empty(), "broker {id} has one");
        }
        Ok(())
    })
}

#[test]
fn a_move_ends_although_the_new_replica_hears_of_it_before_the_leader() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["broker.session.timeout.ms=60000"])?;
    cluster.wait_for_voters()?;
    let newcomer = cluster.controller()?;
    let leader = (newcomer + 1) % 3;
    cluster.client().create(NewTopic::on("t", &[leader]))?;
    // Over this topic's open stream, the newcomer's word is there when the leader wakes.
    cluster.client().create(NewTopic::on("other", &[leader, newcomer]))?;
    cluster.client().append("other", 0, Batch::of(["a"]))?;
    cluster[leader].pause()?;
    reassign(&cluster.client(), Some(&[leader, newcomer]))?;
    cluster.client().wait_for("t", "the move to begin", |it| it.replicas.len() == 2)?;
    cluster[leader].resume()?;
    cluster.client().wait_for("t", "the move to end", |it| it.isr.len() == 2).map(drop)
}

#[test]
fn a_large_replica_moves_away_and_back() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0]))?;
    // It keeps the stream between the two brokers open.
    client.create(NewTopic::on("other", &[0, 1]))?;
    (0..20).try_for_each(|_| client.append("t", 0, Batch::of([vec![b'x'; 1_000_000]])).map(drop))?;
    for target in [&[0, 1][..], &[0], &[0, 1]] {
        reassign(&client, Some(target))?;
        client.wait_for("t", "the move to end", |it| it.replicas == target && it.is_whole())?;
    }
    Ok(())
}

#[test]
fn a_move_that_cannot_end_is_listed_and_can_be_cancelled() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    cluster.wait_for_voters()?;
    cluster.client().create(NewTopic::on("t", &[0, 1]))?;
    cluster.client().append("t", 0, Batch::of(["kept"]))?;
    cluster[2].terminate()?;
    let client = cluster.client();
    assert_eq!(refusal(reassign(&client, Some(&[0, 7]))), InvalidReplicaAssignment);
    reassign(&client, Some(&[0, 2]))?;
    let listed = client.connect()?.call(0, &new!(ListPartitionReassignmentsRequest { topics: None }))?;
    let moving = &listed.topics[0].partitions[0];
    assert_eq!((&*moving.adding_replicas, &*moving.removing_replicas), (&[2.into()][..], &[1.into()][..]));

    reassign(&client, None)?;
    client.wait_for("t", "the old replicas", |it| it.replicas == [0, 1] && it.is_whole())?;
    assert_eq!(refusal(reassign(&client, None)), NoReassignmentInProgress);
    assert_eq!(client.values("t", 0)?, ["kept"]);
    Ok(())
}

#[test]
fn a_setting_for_all_brokers_applies_at_once_and_after_a_restart() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    let write = || client.leader("t", 0)?.produce("t", 0, Acks::All, &Batch::of(["x".repeat(2000)]));
    write()?;
    client.alter(BROKER, "", "message.max.bytes", Some("1000"))?;
    assert_eq!(refusal(write()), MessageTooLarge);
    for name in ["num.partitions", "no.such.setting"] {
        let error = client.alter(BROKER, "0", name, Some("2")).unwrap_err();
        assert!(format!("{error:#}").contains(name), "{error:#}");
    }

    cluster[0].kill()?;
    cluster.start()?;
    assert_eq!(refusal(write()), MessageTooLarge);
    client.alter(BROKER, "0", "message.max.bytes", Some("3000"))?;
    write().map(drop)
}

#[test]
fn a_deleted_group_stays_deleted_and_one_with_members_is_kept() -> Result<()> {
    let mut cluster = TestCluster::running(1, &["offsets.topic.num.partitions=1"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    for name in ["idle", "busy"] {
        Group::find(&client, name, "t")?.commit(&Membership::outsider(), 0, 3)?;
    }
    Group::find(&client, "busy", "t")?.join(5, 60_000)?;
    let names = ["idle", "busy", "unknown"].map(|name| text(name).into()).into();
    let results = client.connect()?.call(2, &new!(DeleteGroupsRequest { groups_names: names }))?.results;
    let mut codes: Vec<_> = results.iter().map(|it| (it.group_id.as_str(), it.error_code)).collect();
    codes.sort();
    assert_eq!(codes, [("busy", NonEmptyGroup.code()), ("idle", 0), ("unknown", GroupIdNotFound.code())]);

    cluster[0].kill()?;
    cluster.start()?;
    assert!(Group::find(&client, "idle", "t")?.offsets()?.is_empty());
    assert_eq!(Group::find(&client, "busy", "t")?.offsets()?, [(0, 3)].into());
    Ok(())
}

#[test]
fn the_calls_of_mirror_maker_work() -> Result<()> {
    let (client, topic) = (shared()?, "source.mirrored");
    const ANY: i8 = 1;
    let acls = new!(DescribeAclsRequest { resource_type_filter: ANY, operation: ANY, permission_type: ANY });
    assert_eq!(refusal(check(client.connect()?.call(3, &acls)?.error_code)), SecurityDisabled);
    client
        .create(NewTopic::new("mm2-offset-syncs.target.internal", 1).config("cleanup.policy", "compact"))?;

    // It copies records with their timestamps, by which retention goes, and then the topic's configs.
    client.create(NewTopic::new(topic, 1).config("retention.ms", "-1").config("segment.ms", "1"))?;
    let (now, day) = (batch::now_ms(), 86_400_000);
    let soon = now + day / 48;
    for timestamp in [now - 30 * day, soon, soon + 1] {
        client.append(topic, 0, Batch::timed([(timestamp, "copied")]))?;
    }
    assert_eq!(client.offset_at(topic, 0, now - 2 * day)?, 1);
    client.set_config(topic, "retention.ms", Some("1"))?;
    wait::until("retention", || {
        ensure!(client.offset_at(topic, 0, EARLIEST)? == 1);
        Ok(())
    })?;
    // One record from the future would keep its segment, and all later ones, for as long.
    let ahead = Batch::timed([(now + day, "ahead")]);
    assert_eq!(refusal(client.leader(topic, 0)?.produce(topic, 0, Acks::All, &ahead)), InvalidTimestamp);

    client.grow(topic, 2)?;
    let mut group = Group::find(&client, "mirrored-group", topic)?;
    group.commit(&Membership::outsider(), 0, 2)?;
    assert_eq!(group.offsets()?, [(0, 2)].into());
    Ok(())
}
