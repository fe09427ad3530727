//! A RocketMQ producer's request, whose messages become records and then messages again. And any record as a message.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message as _;
use tailrace_log::batch::{self, RecordView};
use tailrace_rocketmq::proto::{
    Encoding, Message, MessageType, Resource, SendMessageRequest, SystemProperties,
};
use tailrace_rocketmq::{MAX_BATCH_MESSAGES, Outgoing, check_send, to_message};
use tailrace_types::Timestamp;

use crate::Target;
use crate::samples::NOW;

/// Beside the tables of gzip: two bytes stand for a whole message, in a vector that doubles, as often as `check_send` allows.
pub const TARGET: Target = Target {
    name: "messages",
    run,
    seeds,
    max_heap_bytes: |input| {
        (512 << 10) + 8 * ROOM_BYTES + 3 * size_of::<Message>() * MAX_BATCH_MESSAGES.min(input) + 64 * input
    },
};

/// What gzip may unpack to. It is low, so that a bomb does not slow the fuzzer down.
const ROOM_BYTES: usize = 64 << 10;

const REQUEST: u8 = 0;
/// A request whose bodies are compressed here, since a mutation of gzip rarely passes its checksum.
const TO_COMPRESS: u8 = 1;
/// A record's key, value and headers, as a Kafka producer may have written them.
const RECORD: u8 = 2;

/// The first byte says what follows.
fn run(input: &[u8]) -> bool {
    let Some((kind, rest)) = input.split_first() else { return false };
    if kind % 3 == RECORD {
        return received(&Bytes::copy_from_slice(rest)).is_some();
    } else if check_send(rest).is_err() {
        return false;
    }
    let Ok(SendMessageRequest { messages }) = SendMessageRequest::decode(rest) else { return false };
    assert!(messages.len() <= MAX_BATCH_MESSAGES, "the guard has counted other messages than there are");
    let mut room = ROOM_BYTES;
    messages.into_iter().all(|mut message| {
        if kind % 3 == TO_COMPRESS {
            message.body = gzip(&message.body);
            message.system_properties.get_or_insert_default().body_encoding = Encoding::Gzip.into();
        }
        Outgoing::of(message.clone(), NOW, &mut room).map(|outgoing| compare(message, &outgoing)).is_ok()
    })
}

fn received(content: &Bytes) -> Option<Message> {
    let message = to_message(Resource::default(), content, NOW, || "made up".into());
    assert_eq!(message.is_some(), RecordView::of_content(content).is_some());
    message
}

/// A consumer gets what was sent, but for empty labels, and keys that are parted at their spaces.
fn compare(sent: Message, outgoing: &Outgoing) {
    let got = received(&outgoing.content).expect("a message becomes a record");
    let [own, other] = [&sent, &got].map(|it| it.system_properties.as_ref().expect("it has an id"));
    let mut body = Vec::new();
    match own.body_encoding() {
        Encoding::Gzip => {
            _ = MultiGzDecoder::new(&sent.body[..]).read_to_end(&mut body).expect("it was unpacked")
        }
        _ => body.extend(&sent.body),
    }
    assert_eq!((&got.body[..], &got.user_properties), (&body[..], &sent.user_properties));
    assert_eq!((&other.message_id, &outgoing.id), (&own.message_id, &own.message_id));
    let labels = |it: &SystemProperties| [it.tag(), it.message_group(), it.trace_context()].map(String::from);
    let keys = |it: &SystemProperties| {
        Vec::from_iter(
            it.keys.iter().flat_map(|key| key.split(' ')).filter(|it| !it.is_empty()).map(String::from),
        )
    };
    let due = |it: &SystemProperties| it.delivery_timestamp.map(|time| time.to_millis().0.max(0));
    assert_eq!((labels(other), keys(other), due(other)), (labels(own), keys(own), due(own)));
}

fn gzip(plain: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("memory takes it").into()
}

fn seeds() -> Vec<Vec<u8>> {
    let message = |body: Bytes, system: SystemProperties| Message {
        topic: Some(Resource { namespace: "shop".into(), name: "orders".into() }),
        user_properties: [("region", "eu"), ("tag", "own"), ("property.keys", "")]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        system_properties: Some(SystemProperties { message_id: "01AB".into(), ..system }),
        body,
    };
    let labelled = SystemProperties {
        tag: Some("paid".into()),
        keys: vec!["k1 k2".into(), "k3".into()],
        trace_context: Some("00-4bf9-01".into()),
        ..SystemProperties::default()
    };
    let of_type = |kind: MessageType| SystemProperties { message_type: kind.into(), ..labelled.clone() };
    let due = Some(Timestamp(NOW.0 + 1500).into());
    let postponed = Some(std::time::Duration::from_secs(30).into());
    let plain = [
        of_type(MessageType::Normal),
        SystemProperties { message_group: Some("k1".into()), ..of_type(MessageType::Fifo) },
        SystemProperties { delivery_timestamp: due, ..of_type(MessageType::Delay) },
        SystemProperties {
            orphaned_transaction_recovery_duration: postponed,
            ..of_type(MessageType::Transaction)
        },
    ]
    .map(|system| message("body".into(), system));
    let members = [gzip(&[b'a'; 30_000]), gzip(b"end")].concat().into();
    let packed =
        message(members, SystemProperties { body_encoding: Encoding::Gzip.into(), ..labelled.clone() });
    let request = |kind, messages: &[Message]| {
        [vec![kind], SendMessageRequest { messages: messages.into() }.encode_to_vec()].concat()
    };
    let headers: [(&[u8], Option<&[u8]>); 4] = [
        (b"keys", None),
        (b"\xff", Some(b"\xfe")),
        (b"tailrace-deliver-at", Some(b"2027-01-31T09:30:00Z")),
        (b"__dlq.errors.topic", Some(b"orders")),
    ];
    let mut record = vec![RECORD];
    batch::put_content(&mut record, Some(b"key"), None, &headers);
    let singles = plain.iter().chain([&packed]).map(|one| request(REQUEST, std::slice::from_ref(one)));
    singles.chain([request(REQUEST, &plain[..2]), request(TO_COMPRESS, &plain[..1]), record]).collect()
}
