//! Scripts for what a transactional producer sends, under the old protocol and under KIP-890.

use anyhow::Result;
use kafka_protocol::messages::*;
use tailrace_tests::transaction::Transactional;
use tailrace_tests::*;

use super::{but, classic, consumers, offsets, reading, records};
use crate::differential::scene::*;

const TIMEOUT_MS: i32 = 600_000;

pub fn init(s: &mut Scene, label: &str, id: &str) -> Transactional {
    Transactional::new(id, &s.at_transactions().ask_at(4, label, transaction::init(id, TIMEOUT_MS)))
}

/// A new producer, with no transaction yet.
pub fn begin(s: &mut Scene, name: &str) -> Transactional {
    init(s, &format!("init {name}"), &s.name(name))
}

/// A new producer, with one record in the topic's partition 0.
pub fn open(s: &mut Scene, name: &str, topic: &Topic) -> Transactional {
    let own = begin(s, name);
    s.ask_at(3, &format!("add to {name}"), own.add(&topic.name, &[0]));
    s.at(LEADER).ask_at(11, &format!("write in {name}"), own.produce(&topic.name, 0, records(&[50]), 0));
    s.at_transactions();
    own
}

pub fn describe(id: &TransactionalId) -> DescribeTransactionsRequest {
    new!(DescribeTransactionsRequest { transactional_ids: vec![id.clone()] })
}

/// Ends a transaction, and waits until its markers are written.
pub fn finish(s: &mut Scene, label: &str, version: i16, own: &Transactional, commit: bool) -> Transactional {
    let reply = s.at_transactions().ask_at(version, label, own.end(commit));
    s.until(0, &format!("the state after {label}"), describe(&own.id), |reply| {
        !reply.transaction_states[0].transaction_state.starts_with("Prepare")
    });
    but(own, |it| it.producer.epoch = it.producer.epoch.max(reply.producer_epoch))
}

/// A producer in its second epoch, and itself with each of the things wrong that a coordinator checks.
fn with_impostors(s: &mut Scene) -> (Transactional, [(&'static str, Transactional); 5]) {
    let fenced = begin(s, "own");
    let own = init(s, "init again", &fenced.id);
    let impostors = [
        ("fenced", fenced),
        ("later epoch", but(&own, |it| it.producer.epoch += 5)),
        ("wrong producer id", but(&own, |it| it.producer.id += 1 << 40)),
        ("unknown id", but(&own, |it| it.id = s.name("unknown").into())),
        ("empty id", but(&own, |it| it.id = TransactionalId::default())),
    ];
    (own, impostors)
}

pub fn init_producer_id(s: &mut Scene) -> Result<()> {
    let id = s.name("own");
    let good = transaction::init(&id, TIMEOUT_MS);
    let idempotent = s.at_transactions().ask("idempotent", good.clone().with_transactional_id(None));
    s.ask("empty id", transaction::init("", TIMEOUT_MS));
    s.ask("no timeout", transaction::init(&id, 0));
    s.ask("long timeout", transaction::init(&id, i32::MAX));
    s.elsewhere().ask("wrong broker", good.clone());
    s.at_transactions().ask("first", good.clone());
    let own = Transactional::new(&id, &s.ask("second", good.clone()));
    s.ask_at(3, "open a transaction", own.add_group(&id));
    let last = s.ask("over an open transaction", good.clone());
    if s.version >= 3 {
        let from = |id, epoch| good.clone().with_producer_id(ProducerId(id)).with_producer_epoch(epoch);
        let (known, epoch) = (last.producer_id.0, last.producer_epoch);
        s.ask("a new epoch", from(known, epoch));
        s.ask("a new epoch, repeated", from(known, epoch));
        s.ask("fenced", from(known, 0));
        s.ask("wrong producer id", from(known + (1 << 40), epoch + 1));
        s.ask("only an id", from(known, -1));
        s.ask("only an epoch", from(-1, 1));
        s.ask("a forgotten id", from(known, 3).with_transactional_id(Some(s.name("forgotten").into())));
        s.ask("idempotent again", from(idempotent.producer_id.0, 0).with_transactional_id(None));
    }
    Ok(())
}

pub fn add_partitions_to_txn(s: &mut Scene) -> Result<()> {
    let version = s.version;
    let add = |own: &Transactional, topic: &str, partitions: &[i32]| match own.add(topic, partitions) {
        single if version < 4 => single,
        single => new!(AddPartitionsToTxnRequest {
            transactions: vec![new!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction {
                transactional_id: own.id.clone(),
                producer_id: own.producer.id.into(),
                producer_epoch: own.producer.epoch,
                topics: single.v3_and_below_topics,
            })]
        }),
    };
    let (own, impostors) = with_impostors(s);
    for (label, impostor) in impostors {
        s.ask(label, add(&impostor, COMMON, &[0]));
    }
    s.ask("one unknown partition", add(&own, COMMON, &[0, 2]));
    s.ask("unknown topic", add(&own, MISSING, &[0]));
    s.elsewhere().ask("wrong broker", add(&own, COMMON, &[0]));
    s.at_transactions().ask("a partition", add(&own, COMMON, &[0]));
    s.ask("again", add(&own, COMMON, &[0]));
    if version >= 4 {
        s.ask("only check", but(&add(&own, COMMON, &[0, 1]), |it| it.transactions[0].verify_only = true));
    }
    s.ask_at(0, "the state", describe(&own.id));
    Ok(())
}

pub fn add_offsets_to_txn(s: &mut Scene) -> Result<()> {
    let (own, impostors) = with_impostors(s);
    for (label, impostor) in impostors {
        s.ask(label, impostor.add_group("group"));
    }
    s.elsewhere().ask("wrong broker", own.add_group("group"));
    s.at_transactions().ask("a group", own.add_group("group"));
    s.ask("empty group id", own.add_group(""));
    s.ask_at(0, "the state", describe(&own.id));
    Ok(())
}

pub fn txn_offset_commit(s: &mut Scene) -> Result<()> {
    let commit = |own: &Transactional, group: &str, topic: &str, offset| {
        but(&own.commit_offset(group, topic, offset), |it| it.topics[0].topic_id = super::id_of(topic))
    };
    let ((own, impostors), group) = (with_impostors(s), s.name("group"));
    s.at_groups().ask("before the group is added", commit(&own, &group, COMMON, 1));
    s.at_transactions().ask_at(3, "add the group", own.add_group(&group));
    s.at_groups().elsewhere().ask("wrong broker", commit(&own, &group, COMMON, 2));
    s.ask("wrong broker, unknown topic", commit(&own, &group, MISSING, 2));
    s.at_groups().ask("an offset", commit(&own, &group, COMMON, 3));
    // Kafka checks neither the id nor a later epoch once the transaction has written to the partition.
    for (label, impostor) in
        impostors.into_iter().filter(|(_, it)| it.id == own.id && it.producer.epoch <= own.producer.epoch)
    {
        s.ask(label, commit(&impostor, &group, COMMON, 4));
    }
    s.ask("unknown topic", commit(&own, &group, MISSING, 5));
    let long = Some(text(&"x".repeat(4097)));
    s.ask(
        "long metadata",
        but(&commit(&own, &group, COMMON, 6), |it| it.topics[0].partitions[0].committed_metadata = long),
    );
    if s.version >= 3 {
        for (kind, seat) in
            [("classic", classic::seated(s, "classic", None)), ("new", consumers::seated(s, "modern"))]
        {
            s.ask(&format!("{kind}, from outside"), commit(&own, &seat.group, COMMON, 7));
            for (label, it) in seat.impostors(s).into_iter().chain([("a member", seat)]) {
                let request = commit(&own, &it.group, COMMON, 7).with_member_id(it.member);
                s.ask(&format!("{kind}, {label}"), request.with_generation_id_or_member_epoch(it.generation));
            }
        }
    }
    finish(s, "commit", if s.version >= 5 { 5 } else { 3 }, &own, true);
    s.at_groups().ask_at(7, "what was stored", offsets::fetch(7, &group.clone().into(), None));
    s.ask("after the commit", commit(&own, &group, COMMON, 8));
    Ok(())
}

pub fn end_txn(s: &mut Scene) -> Result<()> {
    let (topic, version) = (s.topic("topic", &[])?, s.version);
    let (idle, impostors) = with_impostors(s);
    s.ask("commit nothing", idle.end(true));
    s.ask_at(3, "open a transaction", idle.add(&topic.name, &[1]));
    for (label, impostor) in impostors {
        s.ask(label, impostor.end(true));
    }
    s.elsewhere().ask("wrong broker", idle.end(true));
    let empty = begin(s, "empty");
    finish(s, "abort nothing", version, &empty, false);
    for (name, commit) in [("commit", true), ("abort", false)] {
        let own = open(s, name, &topic);
        let next = finish(s, name, version, &own, commit);
        s.ask(&format!("{name} again"), own.end(commit));
        s.ask(&format!("the opposite of {name}"), own.end(!commit));
        s.ask(&format!("commit nothing after {name}"), next.end(true));
        finish(s, &format!("abort nothing after {name}"), version, &next, false);
    }
    s.at(LEADER).ask_at(12, "the markers", reading::from(&topic, 0, 0).with_isolation_level(1));
    Ok(())
}
