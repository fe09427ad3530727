//! Moving a group that runs.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetFetchRequest;
use serde_json::json;
use tailrace_tests::*;

const SETTINGS: &[&str] = &["group.consumer.heartbeat.interval.ms=200", "offsets.topic.num.partitions=1"];

#[test]
fn running_librdkafka_consumers_with_auto_commit_read_again_and_skip() -> Result<()> {
    let cluster = TestCluster::running(3, SETTINGS)?;
    let client = cluster.client();
    for protocol in ["classic", "consumer"] {
        for is_static in [false, true] {
            rewind_running(&client, protocol, is_static)?;
        }
    }
    Ok(())
}

fn rewind_running(client: &Client, protocol: &str, is_static: bool) -> Result<()> {
    let name = &format!("{protocol}-{is_static}");
    client.create(NewTopic::new(name, 2))?;
    let join = |instance| {
        let mut settings = vec![
            ("enable.auto.commit", "true"),
            ("auto.commit.interval.ms", "50"),
            ("heartbeat.interval.ms", "200"),
        ];
        if protocol != "classic" {
            settings[2] = ("group.protocol", protocol);
        }
        settings.extend(is_static.then_some(("group.instance.id", instance)));
        Member::join(&client.bootstrap(), name, name, &settings)
    };
    let (writer, members) = (Writer::new(&client.bootstrap(), name, &[])?, [join("a")?, join("b")?]);
    let mut group = Group::find(client, name, name)?;
    settle(&members.each_ref(), &mut Vec::new(), 2)?;
    // What the members read until they have read something and the group has committed it all.
    let mut read_to_the_end = |at_least: usize| {
        let mut read = BTreeSet::new();
        wait::until("the group to reach the end", || {
            for member in &members {
                while let Some(record) = member.poll()? {
                    read.insert((record.partition, record.offset));
                }
            }
            let committed: i64 = group.offsets()?.values().sum();
            ensure!(
                read.len() >= at_least && committed == writer.acknowledged() as i64,
                "{} read, {committed} committed",
                read.len()
            );
            Ok(())
        })
        .map(|()| read)
    };
    writer.write(200)?;
    let all = read_to_the_end(200)?;
    rows(client, &format!("groups rewind {name} --to-earliest"))?;
    assert_eq!(read_to_the_end(200)?, all, "{name}");

    rows(client, &format!("groups rewind {name} --topic {name} --partition 1 --to-offset 30"))?;
    let again: BTreeSet<_> = all.range((1, 30)..).copied().collect();
    assert_eq!(read_to_the_end(again.len())?, again, "{name}");

    // Unpolled, the members leave these unread.
    writer.write(100)?;
    rows(client, &format!("groups rewind {name} --to-latest"))?;
    wait::until("both members to have learned of it", || {
        let described = rows(client, &format!("groups describe {name}"))?;
        members.iter().try_for_each(|member| member.poll().map(drop))?;
        ensure!(described.iter().all(|it| it["lag"] == 0), "a stale commit undid the skip");
        ensure!(
            described
                .iter()
                .filter_map(|it| it["member"]["member_id"].as_str())
                .collect::<BTreeSet<_>>()
                .len()
                == 2
        );
        Ok(())
    })?;
    writer.write(101)?;
    assert_eq!(read_to_the_end(101)?.len(), 101, "{name}");
    Ok(())
}

#[test]
fn a_rewind_fences_old_commits_and_its_id_outlives_the_coordinator() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1).config("retention.ms", "-1"))?;
    client.append("t", 0, Batch::timed([(1_000, "a"), (2_000, "b"), (batch::now_ms(), "c")]))?;
    let mut group = Group::find(&client, "g", "t")?;
    let member = group.join(5, 60_000)?;
    group.sync(3, &member)?;
    group.commit(&member, 0, 3)?;
    let moves = |client: &Client, flags: &str| {
        rows(client, &format!("groups rewind g {flags}")).map(|it| columns(&it, &["from", "to"]))
    };

    assert_eq!(moves(&client, "--ago 1h --dry-run --id fix")?, json!([[3, 2]]));
    assert_eq!(moves(&client, "--to-time 2999-01-01T00:00Z --dry-run")?, json!([[3, 3]]));
    fails(&client, "groups rewind g --to-offset 4", 1, "runs from 0 to 3")?;
    fails(&client, "groups rewind g --to-latest --topic t --partition 1", 1, "no partition 1")?;
    fails(&client, "groups rewind h --to-latest", 1, "no offsets and no members")?;
    fails(&client, "groups rewind g", 2, "--to-earliest")?;
    group.commit(&member, 0, 3)?;

    assert_eq!(moves(&client, "--to-time 1970-01-01T00:00:01.5Z --id fix")?, json!([[3, 1]]));
    client.wait_for("__consumer_offsets", "every replica to be in sync", Partition::is_whole)?;
    cluster[group.coordinator].kill()?;
    let client = cluster.client();
    let mut group = Group::find(&client, "g", "t")?;
    assert_eq!(refusal(group.commit(&member, 0, 3)), ResponseError::UnknownMemberId);
    assert_eq!(refusal(group.commit(&Membership::outsider(), 0, 3)), ResponseError::UnknownMemberId);
    let fetched =
        group.connection.call(7, &new!(OffsetFetchRequest { group_id: group.id.clone(), topics: None }))?;
    let stored = &fetched.topics[0].partitions[0];
    assert_eq!((stored.committed_offset, stored.committed_leader_epoch), (1, -1));

    let member = group.join(5, 60_000)?;
    group.sync(3, &member)?;
    group.commit(&member, 0, 2)?;
    assert_eq!(moves(&client, "--to-earliest --id fix")?, json!([]));
    assert_eq!(group.offsets()?, [(0, 2)].into());
    group.commit(&member, 0, 3)
}

#[test]
fn a_rewind_waits_for_an_open_transaction() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("awaited", 1))?;
    client.append("awaited", 0, Batch::of(["a", "b"]))?;
    let mut session = Session::start(&client, "awaited", Protocol::New, 120_000)?;
    session.commit_offset("awaited", "awaited", 2)?;
    let rewind = "groups rewind awaited --topic awaited --to-earliest";
    fails(&client, rewind, 1, "transaction")?;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| rows(&client, rewind));
        session.end(true)?;
        waiting.join().expect("no panic")
    })?;
    session.wait_for_state("CompleteCommit")?;
    assert_eq!(Group::find(&client, "awaited", "awaited")?.offsets()?, [(0, 0)].into());
    Ok(())
}

#[test]
fn a_group_that_has_just_lost_its_members_is_fenced_but_one_that_never_had_any_is_not() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("evicted", 1))?;
    let (mut group, rewind) =
        (Group::find(&client, "evicted", "evicted")?, "groups rewind evicted --topic evicted --to-latest");
    rows(&client, rewind)?;
    group.commit(&Membership::outsider(), 0, 0)?;
    let member = group.join(5, 500)?;
    group.sync(3, &member)?;
    wait::until("the session to end", || {
        ensure!(group.describe()?.members.is_empty());
        Ok(())
    })?;
    rows(&client, rewind)?;
    assert_eq!(refusal(group.commit(&Membership::outsider(), 0, 0)), ResponseError::UnknownMemberId);
    Ok(())
}

#[test]
fn a_consumer_that_assigns_itself_cannot_undo_a_rewind() -> Result<()> {
    let mut cluster = TestCluster::running(1, SETTINGS)?;
    let (client, nobody) = (cluster.client(), Membership::outsider());
    client.create(NewTopic::new("t", 4))?;
    (0..4).try_for_each(|index| client.append("t", index, Batch::of(["a", "b", "c", "d"])).map(drop))?;
    // A new connection, on which no offsets have been read.
    let connect = || {
        let mut group = Group::find(&client, "g", "t")?;
        group.connection = client.connect()?;
        anyhow::Ok(group)
    };
    // Unlike a tool's, a consumer's commit names the epoch of the records that it has read.
    let commit = |consumer: &mut Group, index, offset| {
        let mut request = consumer.commit_request(&nobody, index, offset);
        request.topics[0].partitions[0].committed_leader_epoch = 0;
        check(consumer.connection.call(8, &request)?.topics[0].partitions[0].error_code)
    };
    let is_refused = |outcome| refusal(outcome) == ResponseError::UnknownMemberId;
    let mut running = connect()?;
    (0..4).try_for_each(|index| commit(&mut running, index, 2))?;
    for (index, to) in [(0, 1), (0, 0), (1, 0), (2, 4)] {
        let rewind = format!("groups rewind g --topic t --partition {index} --to-offset {to}");
        let warning = warnings(&client, &rewind)?;
        assert!(warning.contains("assign partitions themselves"), "{warning}");
    }
    assert_eq!(running.offsets()?, [(0, 0), (1, 0), (2, 4), (3, 2)].into());
    assert!((0..3).all(|index| is_refused(commit(&mut running, index, 3))));
    assert!(is_refused(running.commit(&nobody, 0, 2)));
    commit(&mut running, 3, 3)?;
    commit(&mut running, 2, 4)?;

    cluster[0].terminate()?;
    cluster.start()?;
    let mut reconnected = connect()?;
    assert!(is_refused(commit(&mut reconnected, 0, 3)));
    reconnected.offsets()?;
    assert!(is_refused(commit(&mut reconnected, 0, 3)));
    assert_eq!(rows(&client, "lag g")?[0]["cause"]["kind"], "awaits-restart");

    let mut restarted = connect()?;
    assert_eq!(restarted.offsets()?, [(0, 0), (1, 0), (2, 4), (3, 3)].into());
    commit(&mut restarted, 0, 4)?;
    connect()?.commit(&nobody, 1, 3)?;
    assert_eq!(restarted.offsets()?, [(0, 4), (1, 3), (2, 4), (3, 3)].into());
    assert_ne!(rows(&client, "lag g")?[0]["cause"]["kind"], "awaits-restart");
    Ok(())
}

#[test]
fn the_first_transaction_that_would_undo_a_rewind_must_abort() -> Result<()> {
    let (client, name) = (shared()?, "undone");
    client.create(NewTopic::new(name, 1))?;
    client.append(name, 0, Batch::of(["a", "b", "c"]))?;
    let mut session = Session::start(&client, name, Protocol::New, 120_000)?;
    let mut producers = Group::find(&client, name, name)?.connection;
    let mut commit = |offset| {
        let request = session.state.commit_offset(name, name, offset);
        let outcome = check(wait::until("the last transaction to end", || {
            let code = producers.call(5, &request)?.topics[0].partitions[0].error_code;
            let is_early =
                |it: ResponseError| it.is_retriable() || it == ResponseError::ConcurrentTransactions;
            ensure!(!ResponseError::try_from_code(code).is_some_and(is_early));
            Ok(code)
        })?);
        session.end(outcome.is_ok())?;
        session.wait_for_state(if outcome.is_ok() { "CompleteCommit" } else { "CompleteAbort" }).and(outcome)
    };
    let committed = || Group::find(&client, name, name)?.offsets();
    commit(2)?;
    rows(&client, "groups rewind undone --to-earliest")?;
    assert_eq!(refusal(commit(3)), ResponseError::UnknownMemberId);
    assert_eq!(committed()?, [(0, 0)].into());
    commit(1)?;
    assert_eq!(committed()?, [(0, 1)].into());
    Ok(())
}
