//! Consumer groups, with librdkafka as the members.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListGroupsRequest;
use tailrace_tests::*;

/// A second member joins and later leaves, with writes at each stage. Returns how many partitions
/// the first member had to give up for it.
fn rebalance(name: &str, strategy: &str) -> Result<usize> {
    let client = shared()?;
    client.create(NewTopic::new(name, 4))?;
    let writer = Writer::new(&client.bootstrap(), name, &[])?;
    let join =
        || Member::join(&client.bootstrap(), name, name, &[("partition.assignment.strategy", strategy)]);
    let mut read = Vec::new();

    let first = join()?;
    writer.write(500)?;
    poll_until(&[&first], &mut read, 500)?;
    first.commit()?;

    let second = join()?;
    settle(&[&first, &second], &mut read, 4)?;
    let revoked = first.revoked();
    writer.write(500)?;
    poll_until(&[&first, &second], &mut read, 1_000)?;

    let mut group = Group::find(&client, name, name)?;
    let described = group.describe()?;
    assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", strategy));
    assert_eq!(described.members.len(), 2);
    let listed = group.connection.call(4, &ListGroupsRequest::default())?.groups;
    assert!(listed.iter().any(|it| it.group_id == group.id && &*it.group_state == "Stable"), "{listed:?}");

    drop(second);
    settle(&[&first], &mut read, 4)?;
    writer.write(500)?;
    poll_until(&[&first], &mut read, 1_500)?;
    drop(first);
    writer.written().check(&read)?;
    assert_eq!(group.offsets()?.values().sum::<i64>(), 1_500);
    wait::until("the group to empty", || {
        let state = group.describe()?.group_state;
        ensure!(&*state == "Empty", "it is {state}");
        Ok(revoked)
    })
}

#[test]
fn an_eager_rebalance_takes_every_partition_and_repeats_no_record() -> Result<()> {
    assert_eq!(rebalance("eager", "range")?, 4);
    Ok(())
}

#[test]
fn a_cooperative_rebalance_takes_only_what_moves() -> Result<()> {
    assert_eq!(rebalance("cooperative", "cooperative-sticky")?, 2);
    Ok(())
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("static", 4))?;
    let join =
        |instance| Member::join(&client.bootstrap(), "static", "static", &[("group.instance.id", instance)]);
    let (stays, restarts) = (join("stays")?, join("restarts")?);
    settle(&[&stays, &restarts], &mut Vec::new(), 4)?;
    let (revoked, partitions) = (stays.revoked(), restarts.partitions()?);
    let mut group = Group::find(&client, "static", "static")?;
    let instance = Some(text("restarts"));
    let old_self = group.describe()?.members.into_iter().find(|member| member.group_instance_id == instance);
    let old_self =
        Membership { member_id: old_self.context("it is not described")?.member_id, generation: 1 };

    drop(restarts);
    let restarted = join("restarts")?;
    settle(&[&stays, &restarted], &mut Vec::new(), 4)?;
    assert_eq!((stays.revoked(), restarted.partitions()?), (revoked, partitions));
    let heartbeat = group.heartbeat_request(&old_self).with_group_instance_id(instance);
    assert_eq!(
        refusal(check(group.connection.call(4, &heartbeat)?.error_code)),
        ResponseError::FencedInstanceId
    );
    Ok(())
}

#[test]
fn a_stalled_member_is_replaced_and_its_late_commit_refused() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("stalled", 1))?;
    Writer::new(&client.bootstrap(), "stalled", &[])?.write(100)?;
    let mut group = Group::find(&client, "stalled", "stalled")?;
    let stalled = group.join(5, 6_000)?;
    group.sync(3, &stalled)?;
    group.commit(&stalled, 0, 40)?;
    let mistaken = Membership { generation: stalled.generation + 1, ..stalled.clone() };
    assert_eq!(refusal(group.commit(&mistaken, 0, 41)), ResponseError::IllegalGeneration);

    let successor = Member::join(&client.bootstrap(), "stalled", "stalled", &[])?;
    let mut read = Vec::new();
    poll_until(&[&successor], &mut read, 60)?;
    assert!(read.iter().map(|record| record.number).eq(40..100), "{read:?}");
    successor.commit()?;

    assert_eq!(refusal(group.commit(&stalled, 0, 50)), ResponseError::UnknownMemberId);
    assert_eq!(refusal(group.commit(&Membership::outsider(), 0, 50)), ResponseError::UnknownMemberId);
    assert_eq!(group.offsets()?, [(0, 100)].into());
    Ok(())
}

#[test]
fn offsets_and_members_survive_the_coordinators_death() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let bootstrap = cluster.client().bootstrap();
    cluster.client().create(NewTopic::new("t", 4))?;
    let writer = Writer::new(&bootstrap, "t", &[])?;
    let (a, b) = (Member::join(&bootstrap, "g", "t", &[])?, Member::join(&bootstrap, "g", "t", &[])?);
    let mut read = Vec::new();
    settle(&[&a, &b], &mut read, 4)?;
    writer.write(500)?;
    poll_until(&[&a, &b], &mut read, 500)?;
    a.commit()?;
    b.commit()?;
    let mut old = Group::find(&cluster.client(), "g", "t")?;
    let (offsets, described, revoked) = (old.offsets()?, old.describe()?, a.revoked() + b.revoked());
    assert_eq!(offsets.values().sum::<i64>(), 500);

    cluster[old.coordinator].kill()?;
    let mut new = Group::find(&cluster.client(), "g", "t")?;
    assert_eq!((new.offsets()?, new.describe()?), (offsets, described));

    writer.write(500)?;
    poll_until(&[&a, &b], &mut read, 1_000)?;
    a.commit()?;
    b.commit()?;
    assert_eq!(new.offsets()?.values().sum::<i64>(), 1_000);
    assert_eq!(a.revoked() + b.revoked(), revoked, "the group rebalanced");
    writer.written().check(&read)
}

#[test]
fn an_old_clients_commit_is_kept_for_as_long_as_it_asks() -> Result<()> {
    let cluster = TestCluster::running(1, &["offsets.retention.check.interval.ms=50"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 2))?;
    let mut group = Group::find(&client, "g", "t")?;
    group.commit(&Membership::outsider(), 0, 0)?;
    let brief = group.commit_request(&Membership::outsider(), 1, 0).with_retention_time_ms(1);
    check(group.connection.call(3, &brief)?.topics[0].partitions[0].error_code)?;
    wait::until("the brief commit to expire", || {
        ensure!(group.offsets()? == [(0, 0)].into());
        Ok(())
    })
}
