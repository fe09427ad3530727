//! Whole clusters that come back from their bucket alone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{InvalidProducerIdMapping, UnknownMemberId};
use serde_json::json;
use tailrace_tests::share::{ACCEPT, Consumer};
use tailrace_tests::*;

use super::*;
use crate::bad_starts::assert_refused;
use crate::compaction::{eagerly_compacted, entry, shown, wait_until_shown};
use crate::queues::{queue, shown as deliveries};
use crate::timers::{Schedule, Timer};

#[test]
fn everything_comes_back_on_fewer_brokers_and_then_on_more() -> Result<()> {
    let bucket = Bucket::new()?;
    let first = bucket.cluster(3, &[])?;
    let client = first.client();
    client.create(NewTopic::new("orders", 3).config("retention.ms", "123456789"))?;
    let writer = Writer::new(&client.bootstrap(), "orders", &[("compression.type", "lz4")])?;
    writer.write(3000)?;
    client.create(NewTopic::new("trimmed", 1))?;
    client.append("trimmed", 0, Batch::of(["gone", "left"]))?;
    client.delete_records("trimmed", 0, 1)?;
    Group::find(&client, "billing", "orders")?.commit(&Membership::outsider(), 1, 42)?;
    client.create(eagerly_compacted(NewTopic::new("table", 1)))?;
    for (key, value) in [("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("b", None)] {
        client.append("table", 0, entry(key, value))?;
    }
    wait_until_shown(&client, "table", &["a=2", "b"])?;
    client.create(NewTopic::view("some", "table", "key = 'a'"))?;
    let mut consumer = queue(&client, "jobs", &[("share.delivery.count.limit", "7")])?;
    client.append("jobs", 0, Batch::of(["done", "open"]))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, ACCEPT)])?;
    let schedule = Schedule::new(&client, "later")?;
    schedule.write([Timer::new("now", "delivered"), Timer::new("then", "pending").distant()])?;
    schedule.wait_for_counts([1, 1, 0])?;
    let mut session = Session::start(&client, "payer", Protocol::New, 600_000)?;
    client.create(NewTopic::new("ledger", 1))?;
    for (value, commits) in [("kept", true), ("aborted", false)] {
        session.write("ledger", Batch::of([value]), 0)?;
        session.end(commits)?;
    }
    session.write("ledger", Batch::of(["undecided"]), 0)?;
    client.create(NewTopic::new("scratch", 1).config("tailrace.backup.enable", "false"))?;
    append_each(&client, "scratch", &["not worth it"])?;
    rows(&client, "quotas set --user alice --produce 1000000")?;
    let (orders, quotas) = (read_all(&client, "orders")?, rows(&client, "quotas")?);
    backed_up(&client)?;
    assert_eq!(status(&client)?["left_out"], json!(["scratch"]));
    assert_eq!(bucket.holding("not worth it"), [""; 0]);
    drop(first);

    for (name, size) in [("second", 1), ("third", 4)] {
        let cluster = bucket.heir(name, size)?;
        let client = cluster.client();
        let by_place = |mut records: Vec<history::Record>| {
            records.sort_by_key(|it| (it.partition, it.offset));
            records
        };
        assert_eq!(by_place(read_all(&client, "orders")?), by_place(orders.clone()));
        assert_eq!(committed(&client, "trimmed")?, ["1:left"]);
        assert_eq!(client.config("orders", "retention.ms")?, "123456789");
        assert_eq!(Group::find(&client, "billing", "orders")?.offsets()?, [(1, 42)].into());
        assert_eq!(shown(&client, "table")?.last().map(String::as_str), Some("b"));
        assert_eq!(shown(&client, "some")?.last().map(String::as_str), Some("a=2"));
        assert_eq!(committed(&client, "ledger")?, ["0:kept"]);
        assert_eq!([EARLIEST, LATEST].map(|spec| client.offset_at("scratch", 0, spec).ok()), [Some(1); 2]);
        assert_eq!(rows(&client, "quotas")?, quotas);
        let mut consumer = Consumer::join(&client, "jobs", name, "jobs", 0)?;
        assert_eq!(deliveries(&consumer.poll()?).iter().map(|it| it.0).collect::<Vec<_>>(), [1]);
        let schedule = Schedule { client: client.clone(), topic: "later".into(), target: "later-due".into() };
        schedule.wait_for_counts([1, 1, 0])?;
        assert_eq!(schedule.values()?, ["delivered"]);
        session.client = client.clone();
        assert_eq!(refusal(session.end(true)), InvalidProducerIdMapping);

        let status = wait_for_status(&client, "the copies", |it| {
            it["bytes_to_copy"] == 0 && it["waiting_partitions"] == 0
        })?;
        assert_eq!(status["restore"]["takes_over"], true);
        assert_eq!(offset_of(&client, "orders", EARLIEST_LOCAL)?, 0);
        backed_up(&client)?;
        assert_eq!(rows(&client, "backup verify")?[0]["bad_objects"], json!([]));
    }
    Ok(())
}

#[test]
fn users_and_acls_come_back() -> Result<()> {
    let bucket = Bucket::new()?;
    let first = Secured::running(1, QUICK, &[&bucket.setting()])?;
    first.client().create(NewTopic::new("secret", 1))?;
    first.add_tenant("alice")?;
    first.client().create(NewTopic::new("alice-orders", 1))?;
    append_each(&first.client_as(SCRAM_512, "alice")?, "alice-orders", &["hers"])?;
    wait::until("the backup", || {
        let ages = metrics::values(&first[0].get("/metrics/cluster")?, "tailrace_backup_age_seconds", &[])?;
        ensure!(ages == [0.0], "its age is {ages:?}");
        Ok(())
    })?;
    drop(first);
    assert_eq!(bucket.holding(PASSWORD), [""; 0]);

    let second = Secured::running(1, QUICK, &[&bucket.source()])?;
    let alice = second.client_as(SCRAM_512, "alice")?;
    assert_eq!(committed(&alice, "alice-orders")?, ["0:hers"]);
    let denied = alice.connect()?.produce("secret", 0, Acks::All, &Batch::of(["x"]));
    assert_eq!(refusal(denied), kafka_protocol::ResponseError::TopicAuthorizationFailed);
    Ok(())
}

#[test]
fn under_load_every_transaction_is_whole_and_no_commit_is_ahead() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut first = bucket.cluster(3, &[])?;
    let client = first.client();
    let transactor = Transactor::start(&client, "pairs", &[])?;
    let mut times = BTreeSet::new();
    transactor.wait_for_progress()?;
    let begun = status(&client)?["newest_point_ms"].as_i64();
    wait::until("some points", || {
        times.extend(status(&client)?["newest_point_ms"].as_i64().filter(|time| Some(*time) > begun));
        ensure!(times.len() >= 4);
        Ok(())
    })?;
    first.kill_together(&[0, 1, 2])?;
    drop(transactor);

    for time in times {
        let flags = [bucket.source(), format!("--restore-time={}", show_time(time))];
        let copy = started(plan(&time.to_string(), 1, &[])?, &flags)?;
        let client = copy.client();
        let values = |partition| {
            let entries = wait::until("a read", || client.committed("pairs", partition))?;
            anyhow::Ok(Vec::from_iter(entries.into_iter().filter_map(|it| it.value)))
        };
        let numbers = values(0)?;
        assert_eq!([values(1)?, values(2)?], [numbers.clone(), numbers.clone()]);
        let last = numbers.last().context("no transaction is there")?.parse()?;
        assert_eq!(Group::find(&client, "pairs", "pairs")?.offsets()?, [(0, last)].into());
    }
    Ok(())
}

#[test]
fn a_restore_to_a_time_keeps_the_later_points() -> Result<()> {
    let bucket = Bucket::new()?;
    let first = bucket.cluster(1, &[])?;
    first.client().create(NewTopic::new("story", 1))?;
    append_each(&first.client(), "story", &["before"])?;
    let before = backed_up(&first.client())?;
    append_each(&first.client(), "story", &["mistake"])?;
    first.client().create(NewTopic::new("sequel", 1))?;
    let after = backed_up(&first.client())?;
    drop(first);

    let at = |time: &str| format!("--restore-time={time}");
    let mut second = started(plan("second", 1, &[])?, &[bucket.setting(), bucket.source(), at(&before)])?;
    append_each(&second.client(), "story", &["anew"])?;
    backed_up(&second.client())?;
    assert_eq!(
        columns(&Vec::from_iter(items(&status(&second.client())?["deleted_topics"]).cloned()), &["name"]),
        json!([["sequel"]])
    );
    // The flags count only at the founding.
    second[0].kill()?;
    second.start()?;
    assert_eq!(committed(&second.client(), "story")?, ["0:before", "1:anew"]);
    rows(&second.client(), &format!("topics restore story --as undone --time {after}"))?;
    assert_eq!(committed(&second.client(), "undone")?, ["0:before", "1:mistake"]);
    let copy = started(plan("copy", 1, &[])?, &[bucket.source(), at(&after)])?;
    assert_eq!(committed(&copy.client(), "story")?, ["0:before", "1:mistake"]);
    Ok(())
}

#[test]
fn clients_that_were_running_skip_nothing_and_have_nothing_swallowed() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = bucket.cluster(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("events", 1))?;
    let writer = Writer::new(&client.bootstrap(), "events", &[])?;
    let members = ["classic", "consumer"].map(|protocol| {
        let settings =
            [("group.protocol", protocol), ("auto.offset.reset", "latest"), ("enable.auto.commit", "true")];
        Group::find(&client, protocol, "events")?.commit(&Membership::outsider(), 0, 0)?;
        Member::join(&client.bootstrap(), protocol, "events", &settings)
    });
    let members = members.into_iter().collect::<Result<Vec<_>>>()?;
    let mut raw = Group::find(&client, "raw", "events")?;
    let membership = raw.join(5, 300_000)?;
    raw.sync(3, &membership)?;
    let early = client.new_producer()?;
    let send = |producer, sequence| {
        wait::until("a write", || {
            client.leader("events", 0)?.produce(
                "events",
                0,
                Acks::All,
                &Batch::keyed(0, [("0", Some(&*format!("0{PADDING}")))]).sequenced(producer, sequence),
            )
        })
    };
    writer.write(10)?;
    members.iter().try_for_each(|member| poll_until(&[member], &mut Vec::new(), 10))?;
    assert_eq!(send(early, 0)?, 10);
    let time = backed_up(&client)?;
    writer.write(100)?;
    members.iter().try_for_each(|member| poll_until(&[member], &mut Vec::new(), 101))?;
    let late = client.new_producer()?;
    send(late, 0)?;

    cluster[0].kill()?;
    cluster[0].wipe()?;
    cluster.add_flags(&[bucket.source(), format!("--restore-time={time}")]);
    cluster.start()?;
    assert_eq!(
        (send(early, 0)?, send(late, 0)?),
        (10, 11),
        "only the retry of a restored batch is a duplicate"
    );
    assert!(client.new_producer()?.id > late.id + 1000);
    assert_eq!(refusal(Group::find(&client, "raw", "events")?.commit(&membership, 0, 100)), UnknownMemberId);
    let failure = writer.write(1).expect_err("librdkafka is told that its acknowledged writes are gone");
    assert!(format!("{failure:#}").contains("OutOfOrderSequenceNumber"), "{failure:#}");
    Writer::new(&client.bootstrap(), "events", &[])?.write(200)?;
    for member in &members {
        let mut missing = BTreeSet::from_iter(11..212);
        wait::until("all that was written since", || {
            // It may be told that the log has been truncated.
            while let Some(record) = member.poll()? {
                missing.remove(&record.offset);
            }
            ensure!(missing.is_empty(), "{} are missing, from {:?} on", missing.len(), missing.first());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_restore_that_cannot_be_done_says_why_and_founds_nothing() -> Result<()> {
    let (bucket, empty) = (Bucket::new()?, Bucket::new()?);
    backed_up(&bucket.cluster(1, &[])?.client())?;
    let mut cluster = plan("second", 1, &[])?;
    let refused =
        |flags: &[&str], status, words| assert_refused(cluster[0].command().args(flags), status, &[words]);
    refused(&[&empty.source()], 1, "there is no backup at file://")?;
    refused(&[&bucket.source(), "--restore-time=2020-01-01T00:00:00Z"], 1, "reaches back to")?;
    refused(&[&bucket.source(), "--restore-time=2999-01-01T00:00:00Z"], 1, "is in the future")?;
    refused(&[&bucket.source(), "--restore-time=2020-01-01T00:00"], 2, "with its zone")?;
    refused(&["--restore-from=backups/demo"], 2, "s3://BUCKET/PREFIX")?;
    refused(&["--restore-time=2020-01-01T00:00:00Z"], 2, "--restore-from")?;
    cluster.add_flags(&[bucket.source()]);
    cluster.start()?;
    assert_eq!(status(&cluster.client())?["restore"]["url"], bucket.url());
    Ok(())
}

#[test]
fn a_partition_that_loses_every_replica_goes_on_from_the_backup() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = bucket.cluster(3, &[])?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("lone", &[2]).config("unclean.leader.election.enable", "true"))?;
    append_each(&client, "lone", &["a", "b"])?;
    backed_up(&client)?;
    cluster[2].kill()?;
    wait_for_problem(&cluster.client(), "lone-0 has no leader")?;
    cluster[2].wipe()?;
    cluster.start()?;
    append_each(&client, "lone", &["c"])?;
    assert_eq!(committed(&client, "lone")?, ["0:a", "1:b", "2:c"]);
    backed_up(&client).map(drop)
}
