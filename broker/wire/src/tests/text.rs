//! Strings that are not UTF-8.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::encoded;
use crate::{TopicRef, WireError, decode_request, produce, share};

/// With `é` of Latin-1 in place of each `~`.
fn in_latin1(message: &impl Encodable, version: i16) -> Bytes {
    encoded(message, version).iter().map(|byte| if *byte == b'~' { 0xe9 } else { *byte }).collect()
}

fn join(protocols: usize) -> JoinGroupRequest {
    let offer =
        JoinGroupRequestProtocol::default().with_name("r~".into()).with_metadata(vec![0xe9, 0xff].into());
    let request = JoinGroupRequest::default().with_group_id(StrBytes::from("caf~").into());
    request.with_session_timeout_ms(45_000).with_protocols(vec![offer; protocols])
}

#[test]
fn strings_are_repaired_and_blobs_are_not() {
    for version in 0..=9 {
        let read: JoinGroupRequest = decode_request(in_latin1(&join(3), version), version).unwrap();
        assert_eq!((read.group_id.as_str(), read.session_timeout_ms), ("caf\u{fffd}", 45_000));
        let offers: Vec<_> = read.protocols.iter().map(|it| (it.name.as_str(), &it.metadata[..])).collect();
        assert_eq!(offers, [("r\u{fffd}", &[0xe9, 0xff][..]); 3]);
    }
    let many = decode_request::<JoinGroupRequest>(in_latin1(&join(10_000), 5), 5);
    assert_eq!(many, Err(WireError::TooManyElements));
}

#[test]
fn a_request_without_blobs_may_have_any_number_and_each_fits_a_reply() {
    let names = ["~".repeat(30_000)].into_iter().chain(vec!["caf~".into(); 20_000]);
    let request = DescribeGroupsRequest::default().with_groups(names.map(|it| GroupId(it.into())).collect());
    for version in [4, 5] {
        let read: DescribeGroupsRequest = decode_request(in_latin1(&request, version), version).unwrap();
        assert_eq!(read.groups[0].as_str(), "\u{fffd}".repeat(10_922));
        assert_eq!(read.groups.iter().filter(|id| id.as_str() == "caf\u{fffd}").count(), 20_000);
    }
}

#[test]
fn so_are_those_of_requests_that_are_read_by_hand() {
    let topic = produce_request::TopicProduceData::default()
        .with_name(StrBytes::from("caf~").into())
        .with_partition_data(vec![Default::default()]);
    let read = produce::decode(in_latin1(&ProduceRequest::default().with_topic_data(vec![topic]), 9), 9);
    assert_eq!(read.unwrap().parts[0].topic, TopicRef::Name("caf\u{fffd}".into()));
    let fetch = ShareFetchRequest::default().with_group_id(Some(StrBytes::from("caf~").into()));
    assert_eq!(share::decode(&in_latin1(&fetch, 2), 2, true).unwrap().group.unwrap(), "caf\u{fffd}");
}
