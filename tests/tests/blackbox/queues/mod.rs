//! Share groups: retries, dead letters and key order.

mod dead_letters;
mod rewinds;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use serde_json::json;
use tailrace_tests::share::*;
use tailrace_tests::transaction::{self, Transactional};
use tailrace_tests::*;

use crate::compaction::{eagerly_compacted, entry, wait_until_shown};

/// A topic of one partition, and the only member of a group of the same name.
pub fn queue(client: &Client, name: &str, configs: &[(&str, &str)]) -> Result<Consumer> {
    client.create(NewTopic::new(name, 1))?;
    first_member(client, name, configs)
}

pub fn first_member(client: &Client, name: &str, configs: &[(&str, &str)]) -> Result<Consumer> {
    client.configure_group(name, &[&[("share.auto.offset.reset", "earliest")], configs].concat())?;
    Consumer::join(client, name, "first", name, 0)
}

/// Each offset with the number of its delivery.
pub fn shown(delivered: &[Delivered]) -> Vec<(i64, i16)> {
    delivered.iter().map(|it| (it.offset, it.delivery)).collect()
}

pub fn wait_for_offsets(client: &Client, group: &str, expected: (i64, i64)) -> Result<()> {
    wait::until(&format!("the queue to start and lag at {expected:?}"), || {
        let found = client.queue_offsets(group)?;
        ensure!(found == [expected], "it is at {found:?}");
        Ok(())
    })
}

#[test]
fn members_share_one_partition_and_settle_each_record() -> Result<()> {
    let (client, name) = (shared()?, "settled");
    let mut first = queue(&client, name, &[("share.delivery.count.limit", "3")])?;
    let mut second = Consumer::join(&client, name, "second", name, 0)?;
    client.append(name, 0, Batch::of(["a", "b", "c", "d", "e"]))?;
    first.session.max_records = 3;
    assert_eq!(shown(&first.poll()?), [(0, 1), (1, 1), (2, 1)]);
    assert_eq!(
        second.poll()?.iter().map(|it| it.value.as_deref()).collect::<Vec<_>>(),
        [Some("d"), Some("e")]
    );
    assert_eq!(refusal(second.settle(&[(2, 3, ACCEPT)])), InvalidRecordState);
    assert_eq!(refusal(second.settle(&[(4, 3, ACCEPT)])), InvalidRequest);
    second.settle(&[(3, 4, ACCEPT)])?;
    first.settle(&[(0, 0, RENEW), (1, 1, RELEASE), (2, 2, REJECT)])?;
    assert_eq!(client.queue_offsets(name)?, [(0, 2)]);
    for delivery in [2, 3] {
        assert_eq!(shown(&second.poll()?), [(1, delivery)]);
        second.settle(&[(1, 1, RELEASE)])?;
    }
    drop(first);
    assert_eq!(shown(&second.poll()?), [(0, 2)]);
    second.settle(&[(0, 0, ACCEPT)])?;
    let described = rows(&client, &format!("groups describe {name}"))?;
    let counts = json!({"in_flight": 0, "waiting": 0, "awaiting_dead_letter": 0, "retried": 3, "dead_lettered": 0, "dropped": 2, "waiting_letters": 2});
    assert_eq!(columns(&described, &["committed", "lag", "queue"]), json!([[5, 0, counts]]));
    Ok(())
}

#[test]
fn a_released_or_timed_out_record_waits_while_those_behind_it_flow() -> Result<()> {
    let (client, name) = (shared()?, "backed-off");
    let configs = [("tailrace.share.backoff.ms", "300,7200000"), ("share.record.lock.duration.ms", "1000")];
    let mut consumer = queue(&client, name, &configs)?;
    client.append(name, 0, Batch::of(["failing"]))?;
    let began = Instant::now();
    assert_eq!(shown(&consumer.poll()?), [(0, 1)]);
    // From here on no lock runs out, however slow the machine.
    client.configure_group(name, &[("share.record.lock.duration.ms", "60000")])?;
    assert_eq!(shown(&consumer.poll()?), [(0, 2)]);
    assert!(began.elapsed() >= Duration::from_millis(1300));
    consumer.settle(&[(0, 0, RELEASE)])?;

    client.append(name, 0, Batch::of(["fine"; 10_000]))?;
    for first in (1..10_001).step_by(500) {
        assert_eq!(shown(&consumer.poll()?), Vec::from_iter((first..first + 500).map(|offset| (offset, 1))));
        consumer.settle(&[(first, first + 499, ACCEPT)])?;
    }
    assert_eq!((consumer.fetch(0)?.len(), client.queue_offsets(name)?), (0, vec![(0, 1)]));
    let described = rows(&client, &format!("groups describe {name}"))?;
    assert_eq!(json!([described[0]["queue"]["waiting"], described[0]["lag_seconds"]]), json!([1, 0.0]));
    Ok(())
}

#[test]
fn acceptances_pauses_and_key_order_outlast_the_leader_and_the_coordinator() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let (client, name) = (cluster.client(), "jobs");
    let configs = [("tailrace.share.backoff.ms", "7200000"), ("tailrace.share.ordering", "key")];
    let mut consumer = queue(&client, name, &configs)?;
    let keys = ["waits", "done", "held", "waits", "done", "held"];
    client.append(name, 0, Batch::keyed(batch::now_ms(), keys.map(|key| (key, Some("job")))))?;
    assert_eq!(shown(&consumer.poll()?), [(0, 1), (1, 1), (2, 1)]);
    consumer.settle(&[(0, 0, RELEASE), (1, 1, ACCEPT)])?;

    let (leader, coordinator) =
        (client.partitions(name)?[0].leader, Group::find(&client, name, name)?.coordinator);
    cluster[leader].kill()?;
    cluster.start()?;
    client.wait_for("__consumer_offsets", "all replicas", Partition::is_whole)?;
    cluster[coordinator].kill()?;
    let client = cluster.client();
    // The restarted broker may take its partition back, which ends a session.
    let mut seen = Vec::new();
    wait::until("the other keys to finish", || {
        let mut consumer = Consumer::join(&client, name, "successor", name, 0)?;
        while client.queue_offsets(name)? != [(0, 2)] {
            let records = consumer.fetch(200)?;
            seen.extend(records.iter().map(|it| it.offset));
            consumer.settle_all(&records, ACCEPT)?;
        }
        Ok(())
    })?;
    let place = |offset| seen.iter().rposition(|it| *it == offset);
    assert!(place(2) < place(5) && [0, 1, 3].map(place) == [None; 3] && place(4).is_some(), "{seen:?}");
    Ok(())
}

#[test]
fn a_busy_queue_keeps_its_promises_while_each_broker_is_killed() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["offsets.topic.num.partitions=1"])?;
    let (client, name) = (cluster.client(), "jobs");
    let workers = Workers::start(&client, name)?;
    for id in 0..3 {
        workers.wait_for_progress()?;
        cluster[id].kill()?;
        workers.wait_for_progress()?;
        cluster.start()?;
        for topic in [name, &Workers::letters(name), "__consumer_offsets"] {
            client.wait_for(topic, "all replicas", Partition::is_whole)?;
        }
    }
    workers.finish().map(|summary| println!("{summary}"))
}

#[test]
fn by_default_open_and_aborted_transactions_are_left_out() -> Result<()> {
    let (client, name) = (shared()?, "isolated");
    let mut consumer = queue(&client, name, &[])?;
    let (mut coordinator, producer) = wait::until("a producer", || {
        let found = client.connect()?.call(3, &transaction::find_coordinator(name))?;
        let mut coordinator = check(found.error_code)
            .and_then(|()| Connection::open(&format!("{}:{}", found.host, found.port)))?;
        let reply = coordinator.call(4, &transaction::init(name, 60_000))?;
        check(reply.error_code).map(|()| (coordinator, Transactional::new(name, &reply)))
    })?;
    for (sequence, commits) in [(0, false), (1, true)] {
        wait::until("the transaction", || {
            check(
                coordinator.call(3, &producer.add(name, &[0]))?.results_by_topic_v3_and_below[0]
                    .results_by_partition[0]
                    .partition_error_code,
            )
        })?;
        let mut leader = client.leader(name, 0)?;
        check(
            leader.call(11, &producer.produce(name, 0, Batch::of(["job"]), sequence))?.responses[0]
                .partition_responses[0]
                .error_code,
        )?;
        assert_eq!(consumer.fetch(100)?, []);
        check(coordinator.call(3, &producer.end(commits))?.error_code)?;
    }
    assert_eq!(shown(&consumer.poll()?), [(2, 1)]);
    consumer.settle(&[(2, 2, ACCEPT)])?;
    wait_for_offsets(&client, name, (4, 0))
}

#[test]
fn a_view_sends_a_share_group_only_what_matches() -> Result<()> {
    let (client, source, view) = (shared()?, "all-jobs", "our-jobs");
    client.create(NewTopic::new(source, 1))?;
    client.create(NewTopic::view(view, source, "key = 'ours'"))?;
    let mut consumer = first_member(&client, view, &[])?;
    let records = (0..20_000)
        .map(|number| if number == 15_000 { ("ours", Some("job")) } else { ("theirs", Some("secret")) });
    client.append(source, 0, Batch::keyed(batch::now_ms(), records))?;
    let fetched = wait::until("the match", || {
        let fetched = consumer.leader.call(VERSION, &consumer.session.fetch(&[], 500))?.partition()?;
        ensure!(!fetched.acquired_records.is_empty());
        Ok(fetched)
    })?;
    assert_eq!(batch::split(fetched.records.unwrap_or_default())?[0].values()?, ["job"]);
    consumer.settle(&[(15_000, 15_000, ACCEPT)])?;
    assert_eq!(consumer.fetch(200)?, []);
    wait_for_offsets(&client, view, (20_000, 0))
}

#[test]
fn the_start_moves_past_a_waiting_record_that_compaction_took() -> Result<()> {
    let (client, name) = (shared()?, "compacted-jobs");
    client.create(eagerly_compacted(NewTopic::new(name, 1)))?;
    let mut consumer = first_member(&client, name, &[])?;
    client.append(name, 0, entry("a", Some("old")))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, RELEASE)])?;
    client.append(name, 0, entry("a", Some("new")))?;
    wait_until_shown(&client, name, &["a=new"])?;
    let (end, mut values) = (client.offset_at(name, 0, LATEST)?, Vec::new());
    while client.queue_offsets(name)? != [(end, 0)] {
        for record in consumer.poll()? {
            consumer.settle(&[(
                record.offset,
                record.offset,
                if record.value.is_some() { ACCEPT } else { GAP },
            )])?;
            values.extend(record.value.filter(|_| record.key == "a"));
        }
    }
    assert_eq!(values, ["new"]);
    Ok(())
}

#[test]
fn a_new_group_starts_at_the_end_but_reads_later_partitions_whole() -> Result<()> {
    let (client, name) = (shared()?, "latest-jobs");
    client.create(NewTopic::new(name, 1))?;
    client.append(name, 0, Batch::of(["before"]))?;
    let mut consumer = Consumer::join(&client, name, "first", name, 0)?;
    wait::until("the queue", || {
        assert_eq!(consumer.fetch(100)?, []);
        ensure!(client.queue_offsets(name)? == [(1, 0)]);
        Ok(())
    })?;
    client.grow(name, 2)?;
    client.append(name, 1, Batch::of(["added"]))?;
    assert_eq!(shown(&Consumer::join(&client, name, "second", name, 1)?.poll()?), [(0, 1)]);

    rows(&client, &format!("groups rewind {name} --to-earliest"))?;
    assert_eq!(shown(&consumer.poll()?), [(0, 1)]);
    Ok(())
}

#[test]
fn a_group_is_of_one_kind_and_sessions_are_limited() -> Result<()> {
    let cluster = TestCluster::running(1, &["group.share.max.share.sessions=1"])?;
    let (client, name) = (cluster.client(), "jobs");
    let mut consumer = queue(&client, name, &[])?;
    consumer.fetch(0)?;
    assert_eq!(
        refusal(Group::find(&client, name, name)?.commit(&Membership::outsider(), 0, 0)),
        GroupIdNotFound
    );
    Group::find(&client, "classic", name)?.commit(&Membership::outsider(), 0, 0)?;
    let join = ShareGroupHeartbeatRequest::with_group_id(consumer.session.join(name), text("classic").into());
    assert_eq!(refusal(check(client.connect()?.call(1, &join)?.error_code)), GroupIdNotFound);

    let mut second = Consumer::join(&client, name, "second", name, 0)?;
    assert_eq!(refusal(second.fetch(0)), ShareSessionLimitReached);
    drop(consumer);
    wait::until("the first session to end with its connection", || {
        second.session.epoch = 0;
        second.fetch(0).map(drop)
    })?;
    for (config, value) in [
        ("tailrace.share.backoff.ms", "1s"),
        ("share.delivery.count.limit", "101"),
        ("errors.deadletterqueue.topic.name", "orders"),
    ] {
        assert_eq!(refusal(client.configure_group(name, &[(config, value)])), InvalidConfig);
    }
    Ok(())
}
