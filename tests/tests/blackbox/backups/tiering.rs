//! Topics whose older records only the bucket has.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::InvalidConfig;
use serde_json::json;
use tailrace_tests::share::ACCEPT;
use tailrace_tests::*;

use super::*;
use crate::compaction::{eagerly_compacted, entry, shown, wait_until_shown};
use crate::queues::first_member;
use crate::storage::log_bytes;

fn has_on_disk(broker: &Broker, topic: &str, words: &str) -> Result<bool> {
    Ok(log_bytes(broker, topic)?.windows(words.len()).any(|bytes| bytes == words.as_bytes()))
}

#[test]
fn every_kind_of_reader_gets_across_the_boundary() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = bucket.cluster(1, &[])?;
    let (client, now) = (cluster.client(), batch::now_ms() - 60_000);
    client.create(tiered(NewTopic::new("t", 1)))?;
    let record = |second: i64, key: &str| {
        sleep(Duration::from_millis(3));
        Batch::keyed(now + second * 1000, [(key, Some(&*format!("at {second}")))])
    };
    let mut session = Session::start(&client, "id", Protocol::New, 600_000)?;
    client.append("t", 0, record(0, "a"))?;
    session.write("t", record(1, "a"), 0)?;
    backed_up(&client)?;
    client.append("t", 0, record(120, "b"))?;
    session.end(false)?;
    session.write("t", record(4, "a"), 0)?;
    session.end(true)?;
    client.append("t", 0, record(6, "b"))?;
    wait_until_tiered(&client, "t", 6)?;
    client.set_config("t", "local.retention.ms", Some("3600000"))?;
    client.append("t", 0, record(7, "a"))?;
    backed_up(&client)?;
    cluster[0].kill()?;
    cluster.start()?;

    assert!(!has_on_disk(&cluster[0], "t", "at 0")?);
    let all = ["0:at 0", "2:at 120", "4:at 4", "6:at 6", "7:at 7"];
    assert_eq!(committed(&client, "t")?, all);
    let specs = [EARLIEST, LATEST_TIERED, EARLIEST_PENDING, -3, now + 500, now + 5000, now + 121_000];
    assert_eq!(specs.map(|spec| offset_of(&client, "t", spec).ok()), [0, 7, -1, 2, 1, 2, -1].map(Some));
    client.create(NewTopic::view("only-a", "t", "key = 'a'"))?;
    assert_eq!(committed(&client, "only-a")?, ["0:at 0", "4:at 4", "7:at 7"]);
    assert_eq!(columns(&rows(&client, "consume t --key b")?, &["offset"]), json!([[2], [6]]));
    let mut consumer = first_member(&client, "t", &[("share.isolation.level", "read_committed")])?;
    let mut offsets = Vec::new();
    while offsets.len() < all.len() {
        let delivered = consumer.poll()?;
        offsets.extend(delivered.iter().map(|it| it.offset));
        consumer.settle_all(&delivered, ACCEPT)?;
    }
    assert_eq!(offsets, [0, 2, 4, 6, 7]);

    Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, 8)?;
    rows(&client, &format!("groups rewind g --to-time {}", show_time(now + 500)))?;
    wait::until("the lag", || {
        let lag = columns(&rows(&client, "groups describe g")?, &["committed", "lag"]);
        ensure!(lag == json!([[1, 4]]), "it is {lag}");
        Ok(())
    })?;
    client.delete_records("t", 0, 3)?;
    cluster[0].kill()?;
    cluster.start()?;
    assert_eq!(committed(&client, "t")?, all[2..]);
    client.set_config("t", "local.retention.ms", None)?;
    client.set_config("t", "retention.ms", Some("1"))?;
    wait_for_status(&client, "retention", |_| {
        client.offset_at("t", 0, EARLIEST).is_ok_and(|start| start == 8)
    })?;
    Ok(())
}

#[test]
fn a_compacted_topic_is_compacted_in_the_bucket_and_no_deleted_key_comes_back() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = bucket.cluster(1, &[])?;
    let client = cluster.client();
    client.create(tiered(eagerly_compacted(NewTopic::new("table", 1))).config("delete.retention.ms", "0"))?;
    for key in ["kept", "changed", "deleted"] {
        client.append("table", 0, entry(key, Some("1")))?;
    }
    wait_until_tiered(&client, "table", 3)?;
    client.append("table", 0, entry("changed", Some("2")))?;
    client.append("table", 0, entry("deleted", None))?;
    wait::until("compaction", || {
        client.append("table", 0, entry("tick", Some("")))?;
        assert!(!table_of(client.committed("table", 0)?).contains_key("deleted"));
        ensure!(shown(&client, "table")? == ["kept=1", "changed=2"]);
        Ok(())
    })?;
    backed_up(&client)?;
    drop(cluster);
    wait_until_shown(&bucket.heir("heir", 1)?.client(), "table", &["kept=1", "changed=2"])
}

#[test]
fn a_replaced_replica_copies_only_what_the_bucket_lacks_and_then_serves_it_all() -> Result<()> {
    let bucket = Bucket::new()?;
    let mut cluster = bucket.cluster(3, &[])?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]).config("remote.storage.enable", "true"))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    writer.write(5000)?;
    backed_up(&client)?;
    cluster[1].kill()?;
    cluster[1].wipe()?;
    cluster.start()?;
    client.wait_for("t", "all replicas", Partition::is_whole)?;
    assert!(has_on_disk(&cluster[0], "t", PADDING)? && !has_on_disk(&cluster[1], "t", PADDING)?);

    cluster.wait_for_voters()?;
    cluster[0].terminate()?;
    cluster.client().wait_for("t", "the new replica to lead", |it| it.leader == 1)?;
    writer.write(100)?;
    writer.written().check(&read_all(&cluster.client(), "t")?)
}

#[test]
fn tiering_is_turned_off_only_by_an_order_to_delete() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = bucket.cluster(1, &[])?;
    let client = cluster.client();
    client.create(tiered(NewTopic::new("t", 1)))?;
    append_each(&client, "t", &["old"])?;
    wait_until_tiered(&client, "t", 1)?;
    assert_eq!(refusal(client.set_config("t", "remote.storage.enable", Some("false"))), InvalidConfig);
    assert_eq!(refusal(client.set_config("t", "remote.storage.enable", None)), InvalidConfig);
    assert_eq!(refusal(client.set_config("t", "remote.log.copy.disable", Some("true"))), InvalidConfig);
    client.set_config("t", "local.retention.ms", None)?;
    client.set_config("t", "remote.log.copy.disable", Some("true"))?;
    append_each(&client, "t", &["new"])?;
    assert_eq!(committed(&client, "t")?, ["0:old", "1:new"]);

    client.set_config("t", "remote.log.delete.on.disable", Some("true"))?;
    client.set_config("t", "remote.storage.enable", Some("false"))?;
    wait::until("the bucket's part to go", || {
        ensure!(committed(&client, "t")? == ["1:new"]);
        Ok(())
    })
}
