//! The hand-written codecs against `kafka-protocol`, at every version.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self as kafka, ApiKey, fetch_response, produce_response};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, StrBytes};
use tailrace_types::{BrokerId, LeaderEpoch, Offset, ProducerId, TopicId};

use super::{Sample, drained, encoded};
use crate::{Header, LeaderHint, SendBuffer, TopicRef, WireError, fetch, produce, read_header, uuid};

const NAMES: [&str; 2] = ["orders", "a-name-that-is-too-long-to-be-kept-inline"];

fn topic(number: usize, version: i16) -> TopicRef {
    if version >= 13 {
        TopicRef::Id(TopicId(number as u128 + 7))
    } else {
        TopicRef::Name(NAMES[number].into())
    }
}

fn name_and_id(topic: &TopicRef) -> (kafka::TopicName, ::uuid::Uuid) {
    match topic {
        TopicRef::Name(name) => (StrBytes::from(name.to_string()).into(), Default::default()),
        TopicRef::Id(id) => (Default::default(), uuid(*id)),
    }
}

/// Its long host name takes the size of the reply's endpoints past one byte.
fn leader(id: i32) -> LeaderHint {
    let rack = (id == 1).then(|| "zone".into());
    LeaderHint { id: BrokerId(id), epoch: LeaderEpoch(5), host: "h".repeat(100), port: 40_000, rack }
}

fn framed<R: Encodable + HeaderVersion>(reply: &R, version: i16) -> Vec<u8> {
    let header =
        encoded(&kafka::ResponseHeader::default().with_correlation_id(77), R::header_version(version));
    let body = encoded(reply, version);
    [&((header.len() + body.len()) as i32).to_be_bytes()[..], &header, &body].concat()
}

pub fn produce_request(version: i16) -> kafka::ProduceRequest {
    let tags = BTreeMap::from_iter((version >= 9).then(|| (3, Bytes::from("tag"))));
    let partition = |index, records| {
        let partition = PartitionProduceData::default().with_index(index).with_records(records);
        partition.with_unknown_tagged_fields(tags.clone())
    };
    let topic = |number, partitions| {
        let (name, id) = name_and_id(&topic(number, version));
        let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
        topic.with_partition_data(partitions).with_unknown_tagged_fields(tags.clone())
    };
    let topics = vec![
        topic(0, vec![partition(2, Some(vec![9; 200].into())), partition(0, None)]),
        topic(0, vec![]),
        topic(1, vec![partition(1, Some("x".into()))]),
    ];
    kafka::ProduceRequest::default()
        .with_transactional_id((version % 2 == 0).then(|| StrBytes::from("tx").into()))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(topics)
}

#[test]
fn our_version_ranges_are_the_crates() {
    let range = |versions: kafka_protocol::protocol::VersionRange| versions.min..=versions.max;
    assert_eq!(produce::VERSIONS, range(kafka::ProduceRequest::VERSIONS));
    assert_eq!(fetch::VERSIONS, range(kafka::FetchRequest::VERSIONS));
    assert_eq!(produce::decode(Bytes::new(), 2), Err(WireError::UnsupportedVersion(2)));
}

#[test]
fn headers_of_every_api_and_version() {
    for key in ApiKey::iter() {
        for version in key.valid_versions().min..=key.valid_versions().max {
            let header_version = key.request_header_version(version);
            let mut header = kafka::RequestHeader::default()
                .with_request_api_key(key as i16)
                .with_request_api_version(version)
                .with_correlation_id(-5)
                .with_client_id((version != 1).then(|| "me".into()));
            if header_version >= 2 {
                header.unknown_tagged_fields.insert(300, "tag".into());
            }
            let mut frame = Bytes::from([&encoded(&header, header_version)[..], b"body"].concat());
            let client_id = if version == 1 { "" } else { "me" }.into();
            let expected = Header { api_key: key as i16, version, correlation_id: -5, client_id };
            assert_eq!(read_header(&mut frame), Ok(expected));
            assert_eq!(frame, "body");
        }
    }
}

#[test]
fn a_future_api_versions_request_can_be_answered() {
    let header = read_header(&mut Bytes::from_static(&[0, 18, 0, 99, 0, 0, 0, 4, 0x7f])).unwrap();
    assert_eq!((header.version, header.correlation_id), (99, 4));
    assert_eq!(read_header(&mut Bytes::from("GET / HTTP/1.1")), Err(WireError::UnknownApi(0x4745)));
}

#[test]
fn produce_requests_decode_without_copying() {
    for version in produce::VERSIONS {
        let body = encoded(&produce_request(version), version);
        let request = produce::decode(body.clone(), version).unwrap();
        let part = |number, index, records| produce::Part { topic: topic(number, version), index, records };
        let parts = vec![part(0, 2, vec![9; 200].into()), part(0, 0, Bytes::new()), part(1, 1, "x".into())];
        assert_eq!(
            request,
            produce::Request {
                transactional_id: (version % 2 == 0).then(|| "tx".into()),
                acks: -1,
                timeout_ms: 30_000,
                parts
            }
        );
        assert!(body.as_ptr_range().contains(&request.parts[0].records.as_ptr()));
    }
}

#[test]
fn produce_replies_match_byte_for_byte() {
    use produce_response::{LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse};
    for (version, moved) in produce::VERSIONS.flat_map(|version| [(version, false), (version, true)]) {
        let outcome = |number, index, leader_id: Option<i32>| produce::Outcome {
            topic: topic(number, version),
            index,
            error: 6,
            message: leader_id.map(|_| "moved".into()),
            base_offset: 1 << 40,
            bad_record: (index == 1).then_some(7),
            append_time: 12,
            log_start: 3,
            leader: leader_id.filter(|_| moved).map(leader),
        };
        let outcomes =
            [outcome(0, 4, None), outcome(0, 1, Some(2)), outcome(1, 0, Some(1)), outcome(0, 9, Some(2))];
        let partition = |ours: &produce::Outcome| {
            let mut theirs = PartitionProduceResponse::default().with_index(ours.index).with_error_code(6);
            (theirs.base_offset, theirs.log_append_time_ms, theirs.log_start_offset) = (1 << 40, 12, 3);
            theirs.error_message = ours.message.clone().map(Into::into);
            let bad = produce_response::BatchIndexAndErrorMessage::default()
                .with_batch_index_error_message(theirs.error_message.clone());
            theirs.record_errors.extend(ours.bad_record.map(|index| bad.with_batch_index(index)));
            if let Some(hint) = &ours.leader {
                theirs.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(hint.id.0.into()).with_leader_epoch(5);
            }
            theirs
        };
        let group = |outcomes: &[produce::Outcome]| {
            let (name, id) = name_and_id(&outcomes[0].topic);
            let topic = TopicProduceResponse::default().with_name(name).with_topic_id(id);
            topic.with_partition_responses(outcomes.iter().map(partition).collect())
        };
        let endpoint = |hint: LeaderHint| {
            let endpoint = NodeEndpoint::default().with_node_id(hint.id.0.into()).with_host(hint.host.into());
            endpoint.with_port(40_000).with_rack(hint.rack.map(Into::into))
        };
        let expected = kafka::ProduceResponse::default()
            .with_responses([&outcomes[..2], &outcomes[2..3], &outcomes[3..]].map(group).into())
            .with_node_endpoints(if moved { [1, 2].map(leader).map(endpoint).into() } else { vec![] });

        let mut out = SendBuffer::default();
        produce::encode(&mut out, 77, version, 0, &outcomes);
        out.push_reply(77, version, &expected).unwrap();
        assert_eq!(drained(&mut out).received, framed(&expected, version).repeat(2), "version {version}");
    }
}

fn fetched(version: i16, number: usize, records: Option<tailrace_host::FileRange>) -> fetch::Outcome {
    let topic = topic(number, version);
    let (high_watermark, last_stable, log_start) = (1 << 40, 30, 2);
    fetch::Outcome {
        topic,
        index: 3,
        error: 0,
        high_watermark,
        last_stable,
        log_start,
        diverging: None,
        leader: None,
        aborted: (number == 1).then(|| vec![(ProducerId(7), Offset(11)), (ProducerId(5), Offset(12))]),
        nearer: (number == 1 && version >= 11).then_some(BrokerId(2)),
        records: records.map(fetch::Records::Stored),
    }
}

#[test]
fn fetch_replies_match_byte_for_byte() {
    use fetch_response::{
        EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
    };
    let sample = Sample::new(100_000);
    for version in fetch::VERSIONS {
        let outcomes = vec![
            fetched(version, 0, Some(sample.range(5, 70_000))),
            fetched(version, 0, Some(sample.range(9, 300))),
            fetch::Outcome {
                records: Some(fetch::Records::Rebuilt(vec![7; 99])),
                ..fetched(version, 0, None)
            },
            fetch::Outcome { diverging: Some((4, 99)), ..fetched(version, 0, None) },
            fetch::Outcome { error: 6, leader: Some(leader(1)), ..fetched(version, 1, None) },
            fetch::Outcome {
                diverging: Some((4, 99)),
                leader: Some(leader(1)),
                ..fetched(version, 1, Some(sample.range(0, 20_000)))
            },
        ];
        let partition = |ours: &fetch::Outcome| {
            let mut theirs = PartitionData::default().with_partition_index(3).with_error_code(ours.error);
            (theirs.high_watermark, theirs.last_stable_offset, theirs.log_start_offset) = (1 << 40, 30, 2);
            theirs.aborted_transactions = ours.aborted.as_ref().map(|aborted| {
                let one = |(producer, first): &(ProducerId, Offset)| {
                    kafka_protocol::messages::fetch_response::AbortedTransaction::default()
                        .with_producer_id(producer.0.into())
                        .with_first_offset(first.0)
                };
                aborted.iter().map(one).collect()
            });
            theirs.preferred_read_replica = BrokerId::to_wire(ours.nearer).into();
            theirs.records = Some(match &ours.records {
                Some(fetch::Records::Stored(range)) => sample.content(range),
                Some(fetch::Records::Rebuilt(batches)) => batches.clone().into(),
                None => Default::default(),
            });
            if ours.diverging.is_some() {
                theirs.diverging_epoch = EpochEndOffset::default().with_epoch(4).with_end_offset(99);
            }
            if ours.leader.is_some() {
                theirs.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(1.into()).with_leader_epoch(5);
            }
            theirs
        };
        let group = |outcomes: &[fetch::Outcome]| {
            let (name, id) = name_and_id(&outcomes[0].topic);
            let topic = FetchableTopicResponse::default().with_topic(name).with_topic_id(id);
            topic.with_partitions(outcomes.iter().map(partition).collect())
        };
        let endpoint = NodeEndpoint::default().with_node_id(1.into()).with_host(leader(1).host.into());
        let expected = kafka::FetchResponse::default()
            .with_error_code(70)
            .with_responses([&outcomes[..4], &outcomes[4..]].map(group).into())
            .with_node_endpoints(vec![endpoint.with_port(40_000).with_rack(Some("zone".into()))]);

        let mut out = SendBuffer::default();
        fetch::encode(&mut out, 77, version, 0, 70, 0, outcomes.clone()).unwrap();
        fetch::encode(&mut out, 77, version, 0, 70, 0, outcomes).unwrap();
        assert!(drained(&mut out).received == framed(&expected, version).repeat(2), "version {version}");
    }
}

#[test]
fn a_fetch_reply_that_fails_leaves_nothing_behind() {
    let sample = Sample::new(30_000);
    let unreadable = sample.range(29_999, 100);
    let too_long = sample.range(0, 1 << 31);
    for bad in [unreadable, too_long] {
        let mut out = SendBuffer::default();
        out.push_file(sample.range(0, 20_000)).unwrap();
        let outcomes = vec![fetched(12, 0, Some(sample.range(0, 30_000))), fetched(12, 0, Some(bad))];
        assert!(fetch::encode(&mut out, 1, 12, 0, 0, 0, outcomes).is_err());
        assert!(drained(&mut out).received == sample.bytes[..20_000]);
    }
}
