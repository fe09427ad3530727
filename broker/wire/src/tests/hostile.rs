//! Frames that lie. A regression in the guard aborts this test binary.

use std::fmt::Debug;
use std::str::Utf8Error;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};

use super::codecs::produce_request;
use super::encoded;
use crate::{WireError, decode, max_frame_bytes, produce, read_header};

fn mutated(rng: &mut Rng, original: &[u8]) -> Bytes {
    const LENGTHS: [&[u8]; 4] =
        [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0xff; 6], &[0; 4]];
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        match rng.u8(..5) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            2 if at < bytes.len() => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at..].iter_mut().zip(LENGTHS[rng.usize(..4)]).for_each(|(old, new)| *old = *new),
        }
    }
    bytes.into()
}

fn name() -> TopicName {
    StrBytes::from("orders").into()
}

fn commit(partitions: usize) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_partition_index(1 << 30);
    let topic =
        OffsetCommitRequestTopic::default().with_name(name()).with_partitions(vec![partition; partitions]);
    OffsetCommitRequest::default().with_topics(vec![topic])
}

#[test]
fn claimed_lengths_reserve_nothing() {
    assert_eq!(decode::<MetadataRequest>(vec![0x7f, 0xff, 0xff, 0xff].into(), 1), Err(WireError::Truncated));
    assert!(decode::<MetadataRequest>(vec![0xff, 0xff, 0xff, 0xff, 0x0f].into(), 9).is_err());
    assert!(decode::<ConsumerProtocolSubscription>(vec![0x7f, 0xff, 0xff, 0xff].into(), 0).is_err());
    let produce = vec![0xff, 0xff, 0, 1, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff];
    assert_eq!(produce::decode(produce.into(), 3), Err(WireError::Truncated));
}

#[test]
fn a_frame_of_tiny_elements_is_refused_and_a_large_honest_one_is_not() {
    let frame_bytes = max_frame_bytes(ApiKey::Metadata as i16, 100 << 20);
    let count = (frame_bytes - 4) / 2;
    let empty_names = [&(count as i32).to_be_bytes()[..], &vec![0; count * 2]].concat();
    assert_eq!(decode::<MetadataRequest>(empty_names.into(), 1).err(), Some(WireError::TooManyElements));

    let honest = encoded(&commit(90_000), 8);
    assert!(honest.len() < frame_bytes);
    assert_eq!(decode::<OffsetCommitRequest>(honest, 8).unwrap().topics[0].partitions.len(), 90_000);
}

#[test]
fn the_limit_on_partitions_spans_a_produce_requests_topics() {
    let decoded = |counts: [usize; 2]| {
        let topic = |count| {
            produce_request::TopicProduceData::default().with_partition_data(vec![Default::default(); count])
        };
        let request = ProduceRequest::default().with_topic_data(counts.map(topic).into());
        produce::decode(encoded(&request, 9), 9).map(|request| request.parts.len())
    };
    assert_eq!(decoded([60_000, 40_000]), Ok(100_000));
    assert_eq!(decoded([60_000, 40_001]), Err(WireError::TooManyElements));
}

#[test]
fn librdkafkas_padded_metadata_request_decodes() {
    let request: MetadataRequest = decode(vec![0, 0, 0, 0, 1, 0, 0, 0].into(), 9).unwrap();
    assert_eq!(request.topics, None);
}

fn survives_mutation<T: Message + Encodable + Decodable + PartialEq + Debug>(request: &T) {
    let mut rng = Rng::with_seed(7);
    for version in T::VERSIONS.min..=T::VERSIONS.max {
        let original = encoded(request, version);
        assert_eq!(
            decode::<T>(original.clone(), version).unwrap(),
            T::decode(&mut original.clone(), version).unwrap()
        );
        let mut accepted = 0;
        for _ in 0..1000 {
            let mut bytes = mutated(&mut rng, &original);
            if let Ok(guarded) = decode::<T>(bytes.clone(), version) {
                match T::decode(&mut bytes, version) {
                    Ok(plain) => assert_eq!(guarded, plain),
                    Err(error) => {
                        assert!(error.is::<Utf8Error>() && format!("{guarded:?}").contains('\u{fffd}'))
                    }
                }
                accepted += 1;
            }
        }
        assert!((1..1000).contains(&accepted), "version {version} accepted {accepted}");
    }
}

#[test]
fn what_the_guard_accepts_is_what_the_crate_reads() {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(name()).with_partitions(vec![partition; 2]);
    survives_mutation(&FetchRequest::default().with_max_wait_ms(500).with_topics(vec![topic]));

    let topic = MetadataRequestTopic::default().with_name(Some(name()));
    survives_mutation(&MetadataRequest::default().with_topics(Some(vec![topic; 2])));

    let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![1; 200].into());
    survives_mutation(
        &JoinGroupRequest::default().with_session_timeout_ms(45_000).with_protocols(vec![protocol]),
    );

    let assignment = CreatableReplicaAssignment::default().with_broker_ids(vec![1000.into(), 2.into()]);
    let topic = CreatableTopic::default().with_name(name()).with_assignments(vec![assignment]);
    survives_mutation(&CreateTopicsRequest::default().with_topics(vec![topic]));

    survives_mutation(&commit(2));
}

#[test]
fn mutated_produce_requests_read_as_the_crate_reads_them() {
    let mut rng = Rng::with_seed(7);
    for version in produce::VERSIONS {
        let original = encoded(&produce_request(version), version);
        for len in 0..original.len() {
            assert_eq!(produce::decode(original.slice(..len), version), Err(WireError::Truncated));
        }
        let mut compared = 0;
        for _ in 0..2000 {
            let bytes = mutated(&mut rng, &original);
            if let (Ok(ours), Ok(theirs)) =
                (produce::decode(bytes.clone(), version), decode::<ProduceRequest>(bytes, version))
            {
                assert_eq!((ours.acks, ours.timeout_ms), (theirs.acks, theirs.timeout_ms));
                let theirs = theirs.topic_data.into_iter().flat_map(|topic| topic.partition_data);
                let theirs = theirs.map(|partition| (partition.index, partition.records.unwrap_or_default()));
                assert!(ours.parts.into_iter().map(|part| (part.index, part.records)).eq(theirs));
                compared += 1;
            }
        }
        assert!(compared > 100, "version {version} compared only {compared}");
    }
}

#[test]
fn mutated_headers_are_read_or_refused() {
    let mut rng = Rng::with_seed(7);
    let original = [0, 3, 0, 9, 0, 0, 0, 1, 0, 2, b'm', b'e', 1, 0, 1, 0];
    for len in 0..original.len() {
        assert_eq!(read_header(&mut Bytes::copy_from_slice(&original[..len])), Err(WireError::Truncated));
    }
    for _ in 0..20_000 {
        let whole = mutated(&mut rng, &original);
        let mut body = whole.clone();
        if let Ok(header) = read_header(&mut body) {
            assert_eq!(header.correlation_id.to_be_bytes(), whole[4..8]);
            assert!(whole.ends_with(&body) && body.len() + header.client_id.len() + 8 <= whole.len());
        }
    }
}
