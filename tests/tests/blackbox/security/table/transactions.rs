//! Rows for producers and their transactions.

use anyhow::Result;
use kafka_protocol::messages::*;
use tailrace_tests::acl::Operation::*;
use tailrace_tests::transaction::{Transactional, init};
use tailrace_tests::{Batch, Client, Producer, check, new, text, wait};

use super::row::On::{Cluster, Group, Topic, Transaction};
use super::row::{NEWEST, Row, Subject, row};

pub fn rows() -> Vec<Row> {
    let writes = Transaction.to(Write);
    let idempotent = |_: &Subject, _| new!(InitProducerIdRequest { transactional_id: None });
    vec![
        row(&[Transaction.to(Describe)], |s, version| match version {
            ..4 => new!(FindCoordinatorRequest { key_type: 1, key: text(&s.transaction) }),
            _ => new!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![text(&s.transaction)] }),
        })
        .case("of a transaction")
        .at(1..=NEWEST),
        row(&[writes], |s, _| init(&s.transaction, 60_000)).after(begin),
        row(&[Cluster.to(IdempotentWrite)], idempotent).case("without a transaction"),
        row(&[Topic.to(Write).denied_as(Cluster)], idempotent).case("by any topic's ACL"),
        row(&[writes, Topic.to(Write)], |s, _| {
            let mut request = producer(s).produce(&s.topic, 0, Batch::of(["more"]), 0);
            request.topic_data[0].topic_id = s.id;
            request
        })
        .case("in a transaction"),
        row(&[writes, Topic.to(Write)], |s, _| producer(s).add(&s.topic, &[0])).at(0..=3),
        row(&[Cluster.to(ClusterAction)], |s, _| {
            let only = new!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction {
                transactional_id: producer(s).id,
                topics: producer(s).add(&s.topic, &[0]).v3_and_below_topics,
            });
            new!(AddPartitionsToTxnRequest { transactions: vec![only] })
        })
        .case("as brokers send it")
        .at(4..=NEWEST),
        row(&[writes, Group.to(Read)], |s, _| producer(s).add_group(&s.group)),
        row(&[writes, Group.to(Read), Topic.to(Read)], |s, _| {
            let mut request = producer(s).commit_offset(&s.group, &s.topic, 1);
            request.topics[0].topic_id = s.id;
            request
        }),
        row(&[writes], |s, _| producer(s).end(true)),
        row(&[Cluster.to(Alter)], marker),
        row(&[Cluster.to(ClusterAction)], marker).case("as brokers send it"),
        row(&[Transaction.to(Describe), Topic.to(Describe).hiding(Topic)], |s, _| {
            new!(DescribeTransactionsRequest { transactional_ids: vec![producer(s).id] })
        })
        .after(begin),
        row(&[Transaction.to(Describe).hiding(Transaction)], |_, _| ListTransactionsRequest::default())
            .after(begin),
    ]
}

/// The coordinator does not know it, but says so only to those whom the ACLs let through.
fn producer(s: &Subject) -> Transactional {
    Transactional { id: text(&s.transaction).into(), producer: Producer { id: 999, epoch: 0 } }
}

fn begin(admin: &Client, s: &Subject) -> Result<()> {
    wait::until("a transaction to begin", || {
        let mut coordinator = admin.connect()?;
        let reply = coordinator.call(4, &init(&s.transaction, 600_000))?;
        check(reply.error_code)?;
        let added = coordinator.call(3, &Transactional::new(&s.transaction, &reply).add(&s.topic, &[0]))?;
        check(added.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
    })
}

fn marker(s: &Subject, _: i16) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topic = new!(WritableTxnMarkerTopic { name: s.name(), partition_indexes: vec![0] });
    let marker = new!(WritableTxnMarker { producer_id: producer(s).producer.id.into(), topics: vec![topic] });
    new!(WriteTxnMarkersRequest { markers: vec![marker] })
}
