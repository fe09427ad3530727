//! Transactions, compaction, deleted records, a group of the new consumer protocol, and configs of
//! brokers and groups.

use anyhow::Result;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest};
use tailrace_tests::*;

use crate::administration::{BROKER, GROUP, delete_records};
use crate::compaction::{eagerly_compacted, entry, shown, wait_until_shown};

const CONFIGS: [(i8, &str, &str, &str); 2] =
    [(BROKER, "0", "log.retention.ms", "-1"), (GROUP, "modern", "consumer.session.timeout.ms", "54321")];
const TIMEOUT_MS: i32 = 900_000;

pub fn write(client: &Client) -> Result<()> {
    for (kind, resource, name, value) in CONFIGS {
        client.alter(kind, resource, name, Some(value))?;
    }
    client.create(eagerly_compacted(NewTopic::new("table", 1)))?;
    for (key, value) in [("a", "1"), ("b", "1"), ("a", "2")] {
        client.append("table", 0, entry(key, Some(value)))?;
    }
    wait_until_shown(client, "table", &["b=1", "a=2"])?;

    client.create(NewTopic::new("ledger", 1).config("segment.ms", "1"))?;
    client.append("ledger", 0, entry("deleted", None))?;
    let mut session = Session::start(client, "bookkeeper", Protocol::New, TIMEOUT_MS)?;
    for (offset, (key, commit)) in (1..).zip([("first", true), ("second", true), ("aborted", false)]) {
        session.write("ledger", entry(key, None), 0)?;
        session.commit_offset("auditors", "ledger", offset)?;
        session.end(commit)?;
    }
    session.write("ledger", entry("open", None), 0)?;
    client.append("ledger", 0, entry("behind", None))?;
    delete_records(client, "ledger", 1)?;

    let join = new!(ConsumerGroupHeartbeatRequest {
        group_id: text("modern").into(),
        member_id: text("member"),
        rebalance_timeout_ms: 30_000,
        subscribed_topic_names: Some(vec![topic_name("table")]),
        topic_partitions: Some(Vec::new()),
    });
    check(Group::find(client, "modern", "table")?.connection.call(1, &join)?.error_code)
}

pub fn verify(client: &Client) -> Result<()> {
    for (kind, resource, name, value) in CONFIGS {
        assert_eq!(client.config_of(kind, resource, name)?, value);
    }
    assert_eq!(shown(client, "table")?, ["b=1", "a=2"]);

    let describe = new!(ConsumerGroupDescribeRequest { group_ids: vec![text("modern").into()] });
    let described = Group::find(client, "modern", "table")?.connection.call(1, &describe)?;
    assert_eq!(described.groups[0].members[0].assignment.topic_partitions[0].partitions, [0]);

    // The open transaction is aborted by its timeout, or else by its successor.
    let successor = Session::start(client, "bookkeeper", Protocol::New, TIMEOUT_MS)?;
    assert!(successor.state.producer.epoch > 3, "the transactional id was forgotten");
    assert_eq!(shown(client, "ledger")?, ["first", "second", "behind"]);
    assert_eq!(Group::find(client, "auditors", "ledger")?.offsets()?, [(0, 2)].into());
    Ok(())
}
