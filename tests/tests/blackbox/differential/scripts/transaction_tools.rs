//! Scripts for what `kafka-transactions` sends.

use anyhow::Result;
use kafka_protocol::messages::*;
use tailrace_tests::*;

use super::transactions::{begin, describe, finish, open};
use super::{ILLEGAL, but, reading, records};
use crate::differential::scene::*;

pub fn write_txn_markers(s: &mut Scene) -> Result<()> {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topic = s.topic("topic", &[])?;
    let producer = open(s, "hanging", &topic).producer;
    let abort = |topic: &str, index, epoch, coordinator_epoch| {
        let marker = new!(WritableTxnMarker {
            producer_id: producer.id.into(),
            producer_epoch: epoch,
            coordinator_epoch: coordinator_epoch,
            topics: vec![new!(WritableTxnMarkerTopic {
                name: topic_name(topic),
                partition_indexes: vec![index]
            })],
        });
        new!(WriteTxnMarkersRequest { markers: vec![marker] })
    };
    s.at(FOLLOWER).ask("to a follower", abort(&topic.name, 0, 0, 0));
    s.at(BYSTANDER).ask("to a bystander", abort(&topic.name, 0, 0, 0));
    s.at(LEADER).ask("unknown topic", abort(MISSING, 0, 0, 0));
    s.ask("unknown partition", abort(&topic.name, 2, 0, 0));
    if s.version >= 2 {
        let late = super::but(&abort(&topic.name, 0, 0, 0), |it| it.markers[0].transaction_version = 2);
        s.ask("an earlier transaction's, under KIP-890", late);
    }
    s.ask("abort", abort(&topic.name, 0, 1, 5));
    s.ask("earlier producer epoch", abort(&topic.name, 0, 0, 5));
    s.ask("earlier coordinator epoch", abort(&topic.name, 0, 1, 4));
    s.ask_at(12, "the marker", reading::from(&topic, 0, 0).with_isolation_level(1));
    if s.version >= 2 {
        let again = super::but(&abort(&topic.name, 0, 1, 5), |it| it.markers[0].transaction_version = 2);
        s.ask("again, under KIP-890", again);
    }
    Ok(())
}

pub fn describe_producers(s: &mut Scene) -> Result<()> {
    let of = |topic: &str, indexes: &[i32]| {
        let topic = new!(describe_producers_request::TopicRequest {
            name: topic_name(topic),
            partition_indexes: indexes.into()
        });
        new!(DescribeProducersRequest { topics: vec![topic] })
    };
    let topic = s.topic("topic", &[])?;
    s.ask("no producers", of(&topic.name, &[0, 2]));
    s.ask("unknown topic", of(MISSING, &[0]));
    s.ask("illegal topic", of(ILLEGAL, &[0]));
    let batch = records(&[1, 2]).sequenced(s.stage.client.new_producer()?, 0);
    s.ask_at(11, "write", produce_request(&topic.name, 1, Acks::All, &batch));
    let own = open(s, "own", &topic);
    s.at(LEADER).ask("open and idempotent", of(&topic.name, &[0, 1]));
    finish(s, "commit", 3, &own, true);
    s.at(LEADER).ask("committed", of(&topic.name, &[0]));
    s.at(FOLLOWER).ask("from a follower", of(&topic.name, &[0]));
    s.at(BYSTANDER).ask("from a bystander", of(&topic.name, &[0]));
    Ok(())
}

pub fn describe_transactions(s: &mut Scene) -> Result<()> {
    let own = begin(s, "own");
    s.ask("empty", describe(&own.id));
    s.ask_at(3, "add", own.add(COMMON, &[0, 1]));
    s.ask("ongoing", describe(&own.id));
    s.ask("unknown id", describe(&s.name("unknown").into()));
    s.ask("empty id", describe(&TransactionalId::default()));
    s.elsewhere().ask("wrong broker", describe(&own.id));
    Ok(())
}

pub fn list_transactions(s: &mut Scene) -> Result<()> {
    let topic = s.topic("topic", &[])?;
    let (idle, done) = (begin(s, "idle"), open(s, "done", &topic));
    finish(s, "commit", 3, &done, true);
    open(s, "open", &topic);
    let all = ListTransactionsRequest::default();
    s.ask("all", all.clone());
    for state in ["Ongoing", "Empty", "Dead", "ongoing"] {
        s.ask(&format!("state {state}"), all.clone().with_state_filters(vec![text(state)]));
    }
    s.ask("by producer", but(&all, |it| it.producer_id_filters.push(idle.producer.id.into())));
    if s.version >= 1 {
        s.ask("running for a day", all.clone().with_duration_filter(86_400_000));
    }
    if s.version >= 2 {
        for pattern in [".*open", "open", "", "("] {
            s.ask(
                &format!("pattern '{pattern}'"),
                all.clone().with_transactional_id_pattern(Some(text(pattern))),
            );
        }
    }
    s.elsewhere().ask("another broker", all);
    Ok(())
}
