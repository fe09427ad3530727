//! Views: read-only topics that show what matches a filter in another.

mod equivalence;
mod schemas;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use serde_json::json;
use tailrace_tests::*;

use crate::compaction::{entry, shown};

const FILTER: &str = "tailrace.view.filter";

#[test]
fn a_view_mirrors_its_sources_partitions_through_growth_and_a_failover() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    let source = client.create(NewTopic::new("orders", 2))?;
    assert_eq!(client.create(NewTopic::view("eu", "orders", "key LIKE 'eu-%'"))?, source);
    let records = [("us-1", Some("a")), ("eu-1", Some("b")), ("us-2", None)];
    client.append("orders", 0, Batch::keyed(batch::now_ms(), records))?;
    let first = client.committed("eu", 0)?;
    assert_eq!(first.iter().map(|it| (it.offset, &*it.key)).collect::<Vec<_>>(), [(1, "eu-1")]);
    assert_eq!(client.offset_at("eu", 0, LATEST)?, 3);
    let listed = rows(&client, "topics")?;
    let listed = listed.into_iter().filter(|row| row["topic"] == "eu").collect::<Vec<_>>();
    assert_eq!(columns(&listed, &["partitions", "bytes", "view_of"]), json!([[2, 0, "orders"]]));

    client.grow("orders", 3)?;
    assert_eq!(client.partitions("eu")?.len(), 3);

    cluster[source[0].leader].kill()?;
    let client = cluster.client();
    client.append("orders", 0, entry("eu-2", Some("c")))?;
    assert_eq!(shown(&client, "eu")?, ["eu-1=b", "eu-2=c"]);
    let epoch =
        client.wait_for("eu", "new leaders", |it| it.leader >= 0 && it.leader != source[0].leader)?[0].epoch;
    assert_eq!(client.leader("eu", 0)?.end_of_epoch("eu", 0, source[0].epoch, epoch)?, 3);

    client.set_config("eu", FILTER, Some("value IS NULL"))?;
    wait::until("the new filter", || {
        ensure!(shown(&client, "eu")? == ["us-2"]);
        Ok(())
    })
}

#[test]
fn what_would_break_a_view_is_refused_with_the_cause() -> Result<()> {
    use ResponseError::{InvalidConfig, InvalidRequest, InvalidTopicException};
    let (client, source, view) = (shared()?, "guarded", "guarded-view");
    client.create(NewTopic::new(source, 1))?;
    client.create(NewTopic::view(view, source, "key = 'a'"))?;
    let create = |topic| client.create(topic).map(drop);
    for (outcome, code, cause) in [
        (create(NewTopic::view("v", source, "key = 'a' AND region = 1")), InvalidConfig, "column 15"),
        (create(NewTopic::view("v", source, &"key = 1 OR ".repeat(400))), InvalidConfig, "at most 4096"),
        (create(NewTopic::view("v", "absent", "key = 1")), InvalidConfig, "does not exist"),
        (create(NewTopic::view("v", view, "key = 1")), InvalidConfig, "cannot be a source"),
        (create(NewTopic::new("v", 1).config(FILTER, "key = 1")), InvalidConfig, "needs both"),
        (client.set_config(view, FILTER, Some("key =")), InvalidConfig, "column 6"),
        (client.set_config(view, FILTER, None), InvalidConfig, "needs both"),
        (client.set_config(view, "retention.ms", Some("1")), InvalidConfig, "on its source"),
        (client.set_config(view, "tailrace.view.source", None), InvalidConfig, "cannot change"),
        (client.set_config(source, "tailrace.view.source", Some(view)), InvalidConfig, "cannot change"),
        (client.grow(view, 2), InvalidRequest, "grows with its source"),
        (client.delete(source), InvalidRequest, view),
    ] {
        let message = format!("{:#}", outcome.as_ref().expect_err(cause));
        assert!(message.contains(cause), "{message}");
        assert_eq!(refusal(outcome), code, "{message}");
    }
    let written = client.leader(view, 0)?.produce(view, 0, Acks::All, &entry("a", None));
    assert_eq!(refusal(written), InvalidTopicException);

    // Its view would grow as much.
    assert!(format!("{:#}", client.grow(source, 30_001).unwrap_err()).contains("60000 more"));

    client.append(source, 0, entry("a", Some("1")))?;
    client.delete(view)?;
    assert_eq!(shown(&client, source)?, ["a=1"]);
    client.delete(source)
}

#[test]
fn a_reader_crosses_a_long_stretch_without_matches_in_bounded_steps() -> Result<()> {
    let (client, source, view) = (shared()?, "haystack", "needles");
    client.create(NewTopic::new(source, 1))?;
    client.create(NewTopic::view(view, source, "key = 'needle'"))?;
    let hay = "h".repeat(1000);
    for _ in 0..20 {
        client.append(source, 0, Batch::of([&hay; 200]))?;
    }
    let mut request = fetch_request(view, [(0, 0)], 20_000).with_min_bytes(10 << 20);
    request.topics[0].partitions[0].partition_max_bytes = 50 << 20;
    let mut leader = client.leader(view, 0)?;
    // An empty batch, or a marker.
    for (version, size) in [(10, batch::HEADER_BYTES), (11, batch::HEADER_BYTES + 17)] {
        let fetched = leader.call(version, &request)?.responses.remove(0).partitions.remove(0);
        let mut next = 0;
        assert_eq!(fetched.records.as_ref().map(|it| it.len()), Some(size));
        assert_eq!((committed_entries(&fetched, &mut next)?.len(), next), (0, 1000));
    }

    // A waiting fetch wakes for the source's records.
    leader.send(Connection::BY_NAME, &fetch_request(view, [(0, 4000)], 120_000))?;
    client.append(source, 0, entry("needle", Some("found")))?;
    assert_eq!(leader.receive_fetched()?[0].values()?, ["found"]);
    assert_eq!(shown(&client, view)?, ["needle=found"]);
    Ok(())
}

#[test]
fn lag_starts_at_the_first_match_after_the_commit() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("orders", 1))?;
    client.create(NewTopic::view("eu", "orders", "key = 'eu'"))?;
    let write = |keys: &[&str]| {
        client.append("orders", 0, Batch::keyed(batch::now_ms(), keys.iter().map(|key| (*key, None))))
    };
    let expect = |lag: f64| {
        wait::until(&format!("a lag of {lag}"), || {
            let page = cluster[0].get("/metrics/cluster")?;
            let of = |name| metrics::values(&page, name, &[("topic", "eu")]);
            let (found, age) = (of("kafka_consumergroup_lag")?, of("tailrace_consumergroup_lag_seconds")?);
            ensure!(found == [lag] && (age == [0.0]) == (lag == 0.0), "it is {found:?}, and {age:?} s old");
            Ok(())
        })
    };
    write(&["eu", "us", "us"])?;
    let mut group = Group::find(&client, "billing", "eu")?;
    group.commit(&Membership::outsider(), 0, 1)?;
    expect(0.0)?;
    write(&["us", "eu", "us"])?;
    expect(2.0)?;
    client.set_config("eu", FILTER, Some("key = 'us'"))?;
    expect(5.0)?;

    rows(&client, "groups rewind billing --to-earliest")?;
    assert_eq!(group.offsets()?, [(0, 0)].into());
    Ok(())
}

#[test]
fn groups_of_both_protocols_read_and_commit_a_view() -> Result<()> {
    let (client, source, view) = (shared()?, "grouped", "grouped-view");
    client.create(NewTopic::new(source, 3))?;
    client.create(NewTopic::view(view, source, "key IS NOT NULL"))?;
    let writer = Writer::new(&client.bootstrap(), source, &[])?;
    writer.write(60)?;
    for protocol in ["classic", "consumer"] {
        let group = format!("{view}-{protocol}");
        let member = Member::join(&client.bootstrap(), &group, view, &[("group.protocol", protocol)])?;
        poll_until(&[&member], &mut Vec::new(), 60)?;
        member.commit()?;
        assert_eq!(Group::find(&client, &group, view)?.offsets()?.values().sum::<i64>(), 60);
    }
    Ok(())
}

#[test]
fn librdkafka_commits_past_records_that_do_not_match() -> Result<()> {
    let (client, source, view) = (shared()?, "passed", "passed-view");
    client.create(NewTopic::new(source, 1))?;
    client.create(NewTopic::view(view, source, "key = 'eu'"))?;
    client.append(source, 0, Batch::keyed(batch::now_ms(), [("us", None); 3]))?;
    let settings = [("enable.auto.commit", "true"), ("auto.commit.interval.ms", "200")];
    let member = Member::join(&client.bootstrap(), view, view, &settings)?;
    wait::until("the commit", || {
        assert!(member.poll()?.is_none());
        ensure!(Group::find(&client, view, view)?.offsets()? == [(0, 3)].into());
        Ok(())
    })
}
