//! The stored bytes, spelled out from Kafka's schemas, and Kafka's choice of shard.

use std::time::Duration;

use tailrace_coordinator::{
    Committed, Generation, GroupRecord, MemberRecord, Profile, Record, Stored, shard_of,
};
use tailrace_types::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::driver::encode;

fn assert_stored_as(record: &Record, key: &[u8], value: &[&[u8]]) {
    let value = value.concat();
    assert_eq!(encode(record), (key.to_vec(), Some(value.clone())));
    assert_eq!(Record::decode(key, Some(&value)).as_ref(), Ok(record));
}

#[test]
fn an_offset_is_stored_as_kafka_stores_it() {
    let committed = Committed {
        offset: Offset(5),
        leader_epoch: Some(LeaderEpoch(6)),
        metadata: "m".into(),
        at: Timestamp(7),
        topic_id: TopicId(8),
        expires: None,
    };
    assert_stored_as(
        &Record::Offset { group: "g".into(), topic: "t".into(), partition: 3, value: Some(committed) },
        b"\0\x01\0\x01g\0\x01t\0\0\0\x03",
        &[
            b"\0\x04",
            &5i64.to_be_bytes(),
            b"\0\0\0\x06\x02m",
            &7i64.to_be_bytes(),
            b"\x01\0\x10",
            &8u128.to_be_bytes(),
        ],
    );
}

#[test]
fn a_group_is_stored_as_kafka_stores_it() {
    let profile = Profile {
        instance_id: None,
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout: Duration::from_millis(2),
        session_timeout: Duration::from_millis(3),
    };
    let group = GroupRecord {
        protocol_type: "t".into(),
        generation: Generation(5),
        protocol: Some("p".into()),
        leader: Some("m".into()),
        at: Timestamp(7),
        members: vec![MemberRecord {
            id: "m".into(),
            profile,
            subscription: "s".into(),
            assignment: "a".into(),
        }],
    };
    assert_stored_as(
        &Record::Group { group: "g".into(), value: Some(group) },
        b"\0\x02\0\x01g",
        &[
            b"\0\x03\0\x01t\0\0\0\x05\0\x01p\0\x01m",
            &7i64.to_be_bytes(),
            b"\0\0\0\x01\0\x01m\xff\xff\0\x01c\0\x01h\0\0\0\x02\0\0\0\x03\0\0\0\x01s\0\0\0\x01a",
        ],
    );
}

#[test]
fn a_newer_record_is_refused_by_name() {
    let refusal = |key: &[u8], value: &[u8]| Record::decode(key, Some(value)).unwrap_err().to_string();
    assert!(refusal(b"\0\x01\0\x01g\0\x01t\0\0\0\0", b"\0\x05").contains("version 5 of OffsetCommitValue"));
    assert!(refusal(b"\0\x02\0\x01g", b"\0\x09").contains("version 9 of GroupMetadataValue"));
    assert!(refusal(b"\0\x03\0\x01g", b"\0\0").contains("version 3 of the key"));
}

#[test]
fn groups_land_where_kafka_puts_them() {
    // Java's hash codes: 99162322, -862545276, Integer.MIN_VALUE, and 1772899 for a surrogate pair.
    for (group, shard) in [("hello", 22), ("Hello World", 26), ("polygenelubricants", 0), ("😀", 49), ("", 0)]
    {
        assert_eq!(shard_of(group, 50), shard, "{group}");
    }
}
