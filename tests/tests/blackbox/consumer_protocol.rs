//! The new consumer protocol (KIP-848), with librdkafka as the members.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest};
use tailrace_tests::acl::Operation::Read;
use tailrace_tests::acl::{Kind, allow};
use tailrace_tests::*;

use crate::security::{Arena, USER};

const SETTINGS: &[&str] = &["group.consumer.heartbeat.interval.ms=200", "offsets.topic.num.partitions=1"];
const NEW: (&str, &str) = ("group.protocol", "consumer");

/// The name of its assignor, and how many members it has.
fn describe(client: &Client, group: &str) -> Result<(String, usize)> {
    let request = new!(ConsumerGroupDescribeRequest { group_ids: vec![text(group).into()] });
    let found =
        Group::find(client, group, "t")?.connection.call(1, &request)?.groups.pop().context("no answer")?;
    check(found.error_code).map(|()| (found.assignor_name.to_string(), found.members.len()))
}

#[test]
fn members_come_and_go_and_outlive_their_coordinator() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    let client = cluster.client();
    for assignor in ["uniform", "range"] {
        client.create(NewTopic::new(assignor, 4))?;
        let writer = Writer::new(&client.bootstrap(), assignor, &[])?;
        let join = || {
            Member::join(&client.bootstrap(), assignor, assignor, &[NEW, ("group.remote.assignor", assignor)])
        };
        let (first, mut read) = (join()?, Vec::new());
        writer.write(200)?;
        poll_until(&[&first], &mut read, 200)?;
        let second = join()?;
        settle(&[&first, &second], &mut read, 4)?;
        assert_eq!(first.revoked(), 2);

        client.wait_for("__consumer_offsets", "every replica to be in sync", Partition::is_whole)?;
        cluster[Group::find(&client, assignor, assignor)?.coordinator].kill()?;
        cluster.start()?;
        writer.write(200)?;
        poll_until(&[&first, &second], &mut read, 400)?;
        second.commit()?;
        assert_eq!((describe(&client, assignor)?, first.revoked()), ((assignor.into(), 2), 2));

        drop(second);
        writer.write(200)?;
        poll_until(&[&first], &mut read, 600)?;
        writer.written().check(&read)?;
    }
    Ok(())
}

#[test]
fn a_live_group_moves_from_the_classic_protocol_and_back() -> Result<()> {
    let cluster = TestCluster::running(1, SETTINGS)?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 4))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    let join = |settings: &[(&str, &str)]| Member::join(&client.bootstrap(), "g", "t", settings);
    let mut read = Vec::new();
    let mut work = |members: &[&Member]| {
        settle(members, &mut read, 4)?;
        writer.write(100)?;
        poll_until(members, &mut read, writer.acknowledged())?;
        members.iter().try_for_each(|member| member.commit())
    };

    let classic = join(&[])?;
    work(&[&classic])?;
    let new = join(&[NEW])?;
    work(&[&classic, &new])?;
    assert_eq!(describe(&client, "g")?.1, 2);
    drop(new);
    work(&[&classic])?;
    assert_eq!(refusal(describe(&client, "g")), kafka_protocol::ResponseError::GroupIdNotFound);
    writer.written().check(&read)
}

#[test]
fn a_pattern_gives_every_member_work_that_it_may_see_and_follows_the_acls() -> Result<()> {
    let (_cluster, Arena { admin, user }) = Arena::of_tailrace()?;
    admin.create(NewTopic::new("shop.hidden", 12))?;
    admin.create(NewTopic::new("shop.open", 4))?;
    let grant = |topics: &[&str]| {
        let on_topics = topics.iter().map(|name| allow(USER, Read, Kind::Topic, name));
        admin.set_acls(&on_topics.chain([allow(USER, Read, Kind::Group, "g")]).collect::<Vec<_>>())
    };
    let join = |id: &str| {
        new!(ConsumerGroupHeartbeatRequest {
            group_id: text("g").into(),
            member_id: text(id),
            rebalance_timeout_ms: 30_000,
            subscribed_topic_regex: Some(text(r"shop\..*")),
            topic_partitions: Some(Vec::new()),
        })
    };
    let (mut members, mut connection) = (["a", "b", "c", "d"].map(join), user.connect()?);
    let mut wait_until_each_has = |partitions: usize| {
        wait::until("an even assignment", || {
            for member in &mut members {
                let reply = connection.call(1, &*member)?;
                check(reply.error_code)?;
                // From now on the assignment comes only when it has changed.
                (member.member_epoch, member.rebalance_timeout_ms) = (reply.member_epoch, -1);
                let Some(assignment) = reply.assignment else { continue };
                let owned = assignment
                    .topic_partitions
                    .into_iter()
                    .map(|it| new!(TopicPartitions { topic_id: it.topic_id, partitions: it.partitions }));
                member.topic_partitions = Some(owned.collect());
            }
            let owned = members
                .each_ref()
                .map(|it| it.topic_partitions.iter().flatten().flat_map(|it| &it.partitions).count());
            ensure!(owned == [partitions; 4], "they have {owned:?}");
            Ok(())
        })
    };
    grant(&["shop.open"])?;
    wait_until_each_has(1)?;
    grant(&["shop.open", "shop.hidden"])?;
    wait_until_each_has(4)?;
    grant(&["shop.hidden"])?;
    wait_until_each_has(3)
}
