//! Scripts for committed offsets.

use anyhow::Result;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::*;
use tailrace_tests::*;

use super::classic::{self, Seat};
use super::{but, consumers, id_of, transactions};
use crate::differential::scene::*;

fn outsider(group: &GroupId) -> Seat {
    Seat { group: group.clone(), member: text(""), generation: -1 }
}

fn commit(seat: &Seat, topic: &str, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partitions = vec![new!(OffsetCommitRequestPartition {
        partition_index: partition,
        committed_offset: offset,
        committed_leader_epoch: 4,
        committed_metadata: Some(text("note")),
    })];
    new!(OffsetCommitRequest {
        group_id: seat.group.clone(),
        member_id: seat.member.clone(),
        generation_id_or_member_epoch: seat.generation,
        topics: vec![new!(OffsetCommitRequestTopic {
            name: topic_name(topic),
            topic_id: id_of(topic),
            partitions: partitions
        })],
    })
}

/// A group that has an offset and has never had a member.
pub fn simple_group(s: &mut Scene) -> GroupId {
    let group = s.name("simple").into();
    s.at_groups().ask_at(8, "commit from outside", commit(&outsider(&group), COMMON, 0, 7));
    group
}

/// Without `asked`, all of the group's offsets.
pub fn fetch(version: i16, group: &GroupId, asked: Option<(&str, &[i32])>) -> OffsetFetchRequest {
    if version < 8 {
        let topics = asked.map(|(name, indexes)| {
            vec![new!(OffsetFetchRequestTopic { name: topic_name(name), partition_indexes: indexes.into() })]
        });
        return new!(OffsetFetchRequest { group_id: group.clone(), topics: topics });
    }
    let topics = asked.map(|(name, indexes)| {
        vec![new!(OffsetFetchRequestTopics {
            name: topic_name(name),
            topic_id: id_of(name),
            partition_indexes: indexes.into()
        })]
    });
    new!(OffsetFetchRequest {
        groups: vec![new!(OffsetFetchRequestGroup { group_id: group.clone(), topics: topics })]
    })
}

pub fn offset_commit(s: &mut Scene) -> Result<()> {
    let tool = outsider(&s.name("simple").into());
    let good = commit(&tool, COMMON, 0, 5);
    let noted =
        |note: Option<&str>| but(&good, |it| it.topics[0].partitions[0].committed_metadata = note.map(text));
    s.at_groups().elsewhere().ask("wrong broker", good.clone());
    s.at_groups().ask("from outside", good.clone());
    s.ask("negative offset", commit(&tool, COMMON, 1, -5));
    s.ask("unknown partition", commit(&tool, COMMON, 2, 5));
    s.ask("unknown topic", commit(&tool, MISSING, 0, 5));
    s.ask("no topics", good.clone().with_topics(Vec::new()));
    s.ask("null metadata", noted(None));
    s.ask("metadata of many bytes", noted(Some(&"注".repeat(4096))));
    s.ask("metadata of too many characters", noted(Some(&"😀".repeat(2049))));
    s.ask("long metadata", noted(Some(&"x".repeat(4097))));
    s.ask_at(7, "what was stored", fetch(7, &tool.group, None));
    s.ask_in_latin1("Latin-1", noted(Some("é")).with_group_id(s.name("café").into()));
    s.ask_at(7, "what Latin-1 became", fetch(7, &s.name("caf\u{fffd}\u{fffd}").into(), None));

    let seat = classic::seated(s, "classic", None);
    s.ask("a member", commit(&seat, COMMON, 0, 6));
    s.ask("from outside a live group", commit(&outsider(&seat.group), COMMON, 0, 6));
    for (label, impostor) in seat.impostors(s) {
        s.ask(label, commit(&impostor, COMMON, 0, 6));
    }
    s.ask(
        "a stranger, to an unknown topic",
        commit(&but(&seat, |it| it.member = text("stranger")), MISSING, 0, 6),
    );
    if s.version >= 7 {
        let request = commit(&classic::seated(s, "static", Some("one")), COMMON, 0, 6)
            .with_group_instance_id(Some(text("one")));
        s.ask("static", request.clone());
        s.ask("fenced", request.with_member_id(text("stranger")));
    }
    let modern = consumers::seated(s, "modern");
    s.ask("new protocol", commit(&modern, COMMON, 0, 6));
    s.ask("new protocol, from outside", commit(&outsider(&modern.group), COMMON, 0, 6));
    for (label, impostor) in modern.impostors(s) {
        s.ask(&format!("new protocol, {label}"), commit(&impostor, COMMON, 0, 6));
    }
    Ok(())
}

pub fn offset_fetch(s: &mut Scene) -> Result<()> {
    let (group, version) = (simple_group(s), s.version);
    let some = Some((COMMON, &[0, 1, 2][..]));
    s.ask("some partitions", fetch(version, &group, some));
    s.ask("a partition twice", fetch(version, &group, Some((COMMON, &[0, 0]))));
    s.ask("unknown topic", fetch(version, &group, Some((MISSING, &[0]))));
    s.ask("unknown group", fetch(version, &s.name("unknown").into(), some));
    s.ask_in_latin1("Latin-1", fetch(version, &s.name("café").into(), Some(("é", &[0]))));
    s.ask("empty group id", fetch(version, &GroupId::default(), some));
    s.elsewhere().ask("wrong broker", fetch(version, &group, some));
    if version >= 2 {
        s.at_groups().ask("everything", fetch(version, &group, None));
        s.ask("everything of an unknown group", fetch(version, &s.name("unknown").into(), None));
    }
    if version >= 7 {
        let own = transactions::begin(s, "pending");
        s.ask_at(3, "add the group", own.add_group(&group));
        s.at_groups().ask_at(3, "commit in a transaction", own.commit_offset(&group, COMMON, 9));
        s.ask("pending", fetch(version, &group, some));
        s.ask("pending and stable", fetch(version, &group, some).with_require_stable(true));
        s.ask("everything stable", fetch(version, &group, None).with_require_stable(true));
    }
    if version >= 9 {
        let seat = consumers::seated(s, "modern");
        for (label, it) in seat.impostors(s).into_iter().chain([("itself", seat)]) {
            let mut request = fetch(version, &it.group, some);
            (request.groups[0].member_id, request.groups[0].member_epoch) = (Some(it.member), it.generation);
            s.ask(&format!("new protocol, {label}"), request);
        }
    }
    Ok(())
}

pub fn offset_delete(s: &mut Scene) -> Result<()> {
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
    let delete = |group: &GroupId, topic: &str, index| {
        let partitions = vec![new!(OffsetDeleteRequestPartition { partition_index: index })];
        let topics = vec![new!(OffsetDeleteRequestTopic { name: topic_name(topic), partitions: partitions })];
        new!(OffsetDeleteRequest { group_id: group.clone(), topics: topics })
    };
    let (group, other) = (simple_group(s), s.topic("other", &[])?.name);
    s.elsewhere().ask("wrong broker", delete(&group, COMMON, 0));
    s.at_groups().ask("never committed", delete(&group, COMMON, 1));
    s.ask("unknown partition", delete(&group, COMMON, 2));
    s.ask("unknown topic", delete(&group, MISSING, 0));
    s.ask("unknown group", delete(&s.name("unknown").into(), COMMON, 0));
    s.ask("empty group id", delete(&GroupId::default(), COMMON, 0));
    s.ask("an offset", delete(&group, COMMON, 0));
    s.ask_at(7, "what is left", fetch(7, &group, None));
    for (kind, seat) in
        [("classic", classic::seated(s, "classic", None)), ("new", consumers::seated(s, "modern"))]
    {
        s.ask(&format!("subscribed, {kind}"), delete(&seat.group, COMMON, 0));
        s.ask(&format!("not subscribed, {kind}"), delete(&seat.group, &other, 0));
    }
    let workers = s.name("workers").into();
    s.ask_at(3, "join workers", classic::join_request(&workers).with_protocol_type(text("connect")));
    s.ask("not consumers", delete(&workers, COMMON, 0));
    Ok(())
}
