//! Scripts for the APIs by which a client finds its way.

use anyhow::Result;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use tailrace_tests::*;

use super::{ILLEGAL, unknown_id};
use crate::differential::scene::*;

/// What follows from where a cluster chose to put a topic.
pub const PLACEMENT: &[&str] = &["leader_id", "replica_nodes", "isr_nodes"];

pub fn api_versions(s: &mut Scene) -> Result<()> {
    let from = |name| {
        new!(ApiVersionsRequest { client_software_name: text(name), client_software_version: text("1.0") })
    };
    let (ours, other) = (s.connect()?.metadata(&[])?.cluster_id, Some(text("other")));
    let meant = from("tests").with_cluster_id(ours.clone()).with_node_id(LEADER);
    s.ask("the versions", if s.version >= 5 { meant } else { from("tests") });
    if s.version >= 3 {
        s.ask("illegal software name", from(ILLEGAL));
        s.mislabel("too new", from("tests"), s.version, 99)?;
    }
    if s.version >= 5 {
        for (label, cluster, node) in [
            ("another broker", ours.clone(), FOLLOWER),
            ("another cluster", other, LEADER),
            ("a cluster alone", ours.clone(), -1),
            ("a broker alone", None, LEADER),
        ] {
            s.ask(label, from("tests").with_cluster_id(cluster).with_node_id(node));
        }
    }
    Ok(())
}

pub fn named(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| new!(MetadataRequestTopic { name: Some(topic_name(name)) }));
    new!(MetadataRequest { topics: Some(topics.collect()) })
}

pub fn metadata(s: &mut Scene) -> Result<()> {
    let version = s.version;
    s.ask("one topic", named(&[COMMON]));
    s.ask("a topic twice", named(&[COMMON, COMMON]));
    s.ask("an empty list", named(&[]));
    s.ask("illegal names", named(&[ILLEGAL, "", ".", &"x".repeat(250)]));
    s.ask_in_latin1("Latin-1", named(&["café"]));
    s.ask("the quorum's topic", named(&["__cluster_metadata"]));
    if version >= 1 {
        s.ask("all topics", named(&[]).with_topics(None));
    }
    if version >= 4 {
        s.ask("without creating", named(&[MISSING, ILLEGAL]).with_allow_auto_topic_creation(false));
    }
    if version >= 8 {
        let request = named(&[COMMON, MISSING])
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        s.ask("operations", request.with_include_cluster_authorized_operations(version <= 10));
    }
    if version >= 10 {
        let by_id = |id| {
            named(&[])
                .with_include_topic_authorized_operations(true)
                .with_topics(Some(vec![new!(MetadataRequestTopic { topic_id: id, name: None })]))
        };
        s.ask("by id", by_id(s.stage.common.listed.topic_id));
        s.ask("unknown id", by_id(unknown_id()));
    }
    s.mask.opaque = PLACEMENT;
    s.ask("internal topic", named(&["__consumer_offsets"]));
    let new = named(&[&s.name("new")]);
    s.ask("creating", new.clone());
    s.until(version, "created", new, |reply| reply.topics[0].error_code == 0);
    Ok(())
}

pub fn describe_topic_partitions(s: &mut Scene) -> Result<()> {
    use describe_topic_partitions_request::{Cursor, TopicRequest};
    let own = s.topic("second", &[])?.name;
    let of = |names: &[&str], limit| {
        let topics = names.iter().map(|name| new!(TopicRequest { name: topic_name(name) })).collect();
        new!(DescribeTopicPartitionsRequest { topics: topics, response_partition_limit: limit })
    };
    let cursor = |name, index| Some(new!(Cursor { topic_name: topic_name(name), partition_index: index }));
    s.ask("all topics", of(&[], 2000));
    s.ask("bad names", of(&[MISSING, ILLEGAL, COMMON, COMMON], 10));
    for limit in [0, 1, 2, 3, 4] {
        s.ask(&format!("a page of {limit}"), of(&[&own, COMMON], limit));
    }
    s.ask("the next page", of(&[&own, COMMON], 2).with_cursor(cursor(COMMON, 1)));
    s.ask("a cursor past the end", of(&[COMMON], 2).with_cursor(cursor(COMMON, 5)));
    s.ask("a cursor in another topic", of(&[COMMON], 2).with_cursor(cursor(MISSING, 0)));
    s.ask("a negative cursor", of(&[COMMON], 2).with_cursor(cursor(COMMON, -1)));
    Ok(())
}

pub fn describe_cluster(s: &mut Scene) -> Result<()> {
    let request = DescribeClusterRequest::default();
    s.ask("the brokers", request.clone().with_include_fenced_brokers(s.version >= 2));
    s.ask("operations", request.clone().with_include_cluster_authorized_operations(true));
    if s.version >= 1 {
        s.ask("the controllers", request.clone().with_endpoint_type(2));
        s.ask("unknown endpoint type", request.with_endpoint_type(9));
    }
    Ok(())
}

pub fn find_coordinator(s: &mut Scene) -> Result<()> {
    let version = s.version;
    let find = |kind, key| match version {
        ..4 => new!(FindCoordinatorRequest { key_type: kind, key: text(key) }),
        _ => {
            new!(FindCoordinatorRequest { key_type: kind, coordinator_keys: vec![text(key), text("second")] })
        }
    };
    s.mask.opaque = &["node_id"];
    s.ask("a group", find(0, "first"));
    s.ask("an empty group id", find(0, ""));
    if version >= 1 {
        s.ask("a transaction", find(1, "first"));
        s.ask("an empty transactional id", find(1, ""));
        s.ask("a malformed share key", find(2, "first"));
        s.ask("unknown key type", find(9, "first"));
    }
    if version >= 4 {
        s.ask("no keys", FindCoordinatorRequest::default());
    }
    Ok(())
}
