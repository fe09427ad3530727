//! Rewinding a queue, and skipping in it.

use anyhow::Result;
use serde_json::json;
use tailrace_tests::share::*;
use tailrace_tests::*;

use super::{queue, shown, wait_for_offsets};
use crate::missed::wait_for_missed;

const MOVE: &[&str] = &["to", "skipped", "kept"];

#[test]
fn a_rewind_keeps_unfinished_records_and_a_skip_counts_them() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, name) = (cluster.client(), "orders");
    let configs = [("tailrace.share.backoff.ms", "4000,7200000"), ("tailrace.share.ordering", "key")];
    let mut consumer = queue(&client, name, &configs)?;
    let keys = ["failing", "fine", "failing"].map(|key| (key, Some("order")));
    client.append(name, 0, Batch::keyed(batch::now_ms() - 3_600_000, keys))?;
    assert_eq!(shown(&consumer.poll()?), [(0, 1), (1, 1)]);
    consumer.settle(&[(0, 0, RELEASE), (1, 1, ACCEPT)])?;

    assert_eq!(columns(&rows(&client, "groups rewind orders --ago 10m")?, MOVE), json!([[3, 0, 2]]));
    assert_eq!(shown(&consumer.poll()?), [(0, 2)]);
    consumer.settle(&[(0, 0, RELEASE)])?;
    wait_for_missed(&cluster[0], name, "skipped", 0.0)?;

    client.append(name, 0, Batch::of(["unread"; 5]))?;
    assert_eq!(columns(&rows(&client, "groups rewind orders --to-latest")?, MOVE), json!([[8, 7, 0]]));
    wait_for_offsets(&client, name, (8, 0))?;
    wait_for_missed(&cluster[0], name, "skipped", 7.0)
}

#[test]
fn kafkas_own_reset_counts_what_it_skips() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    client.append("t", 0, Batch::of(["job"; 10]))?;
    client.delete_records("t", 0, 2)?;
    for start in [0, 7] {
        wait::until("the reset", || {
            check(client.coordinator("g")?.call(0, &alter_offsets("g", "t", 0, start))?.error_code)
        })?;
    }
    assert_eq!(shown(&Consumer::join(&client, "g", "member", "t", 0)?.poll()?), [(7, 1), (8, 1), (9, 1)]);
    wait_for_missed(&cluster[0], "g", "skipped", 5.0)?;
    wait::until("the resets", || {
        let reset =
            |start| check(client.coordinator("h")?.call(0, &alter_offsets("h", "t", 0, start))?.error_code);
        reset(4).and_then(|()| reset(i64::MAX))
    })?;
    wait_for_missed(&cluster[0], "h", "skipped", 6.0)?;
    wait_for_missed(&cluster[0], "g", "expired", 0.0)
}

#[test]
fn a_rewind_before_the_first_worker_leaves_a_queue_whenever_it_is_configured() -> Result<()> {
    let (client, topic) = (shared()?, "rewound-early");
    client.create(NewTopic::new(topic, 1))?;
    client.append(topic, 0, Batch::of(["a", "b"]))?;
    client.configure_group("configured-early", &[("tailrace.share.backoff.ms", "1000")])?;
    for (group, kind) in [("configured-early", "share"), ("never-configured", "classic")] {
        rows(&client, &format!("groups rewind {group} --topic {topic} --to-offset 1"))?;
        let listed = rows(&client, "groups")?.into_iter().find(|it| it["group"] == group);
        assert_eq!(listed.map(|it| it["protocol"].clone()), Some(json!(kind)));
        assert_eq!(shown(&Consumer::join(&client, group, "first", topic, 0)?.poll()?), [(1, 1)]);
    }
    Ok(())
}

#[test]
fn what_expires_between_a_rewind_and_the_first_worker_is_counted_once() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    client.append("t", 0, Batch::of(["job"; 10]))?;
    rows(&client, "groups rewind g --topic t --to-earliest")?;
    client.delete_records("t", 0, 9)?;
    assert_eq!(shown(&Consumer::join(&client, "g", "first", "t", 0)?.poll()?), [(9, 1)]);
    wait_for_missed(&cluster[0], "g", "expired", 9.0)
}
