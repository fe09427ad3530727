use std::io::Write;

use bytes::Bytes;
use prost::Message as _;
use tailrace_log::batch::{self, RecordView};
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};

use super::{NOW, message, sent};
use crate::proto::{Encoding, Message, MessageType, Resource, SendMessageRequest, SystemProperties};
use crate::{Code, Kind, MAX_BODY_BYTES, ReceiptHandle, check_send, names, to_message};

fn received(content: &Bytes) -> Message {
    to_message(Resource::default(), content, NOW, || "made up".into()).unwrap()
}

/// The key, and each header with its value.
fn as_kafka_sees(content: &Bytes) -> (Option<String>, Vec<String>) {
    let (record, text) =
        (RecordView::of_content(content).unwrap(), |it| String::from_utf8_lossy(it).into_owned());
    let headers = record.headers().map(|(name, value)| format!("{}={}", text(name), text(value.unwrap())));
    (record.key.map(text), headers.collect())
}

#[test]
fn a_message_is_a_record_with_the_documented_key_and_headers() {
    let labelled =
        |it: &mut SystemProperties| (it.tag, it.keys) = (Some("paid".into()), vec!["a".into(), "b".into()]);
    let content = sent(message(&[("region", "eu")], labelled)).unwrap().content;
    let headers = ["tag=paid", "keys=a b", "message-id=01AB", "region=eu"].map(String::from).into();
    assert_eq!(as_kafka_sees(&content), (Some("a".into()), headers));
}

#[test]
fn a_message_comes_back_as_it_was_sent() {
    let properties =
        [("tag", "1"), ("property.tag", "2"), ("property.other", "3"), ("message-id", ""), ("名", "値")];
    for keys in [vec![], vec!["a"], vec!["a", "b"]] {
        for group in [None, Some("a"), Some("b"), Some("a b")] {
            let original = message(&properties, |it| {
                (it.keys, it.message_group) =
                    (keys.iter().map(|it| it.to_string()).collect(), group.map(Into::into));
                (it.tag, it.trace_context) = (Some("paid".into()), Some("00-1".into()));
                it.delivery_timestamp = Some(Timestamp(NOW.0 + 1500).into());
            });
            let outgoing = sent(original.clone()).unwrap();
            assert_eq!(outgoing.kind, Kind::Delayed(Timestamp(NOW.0 + 1500)));
            assert_eq!(as_kafka_sees(&outgoing.content).0.as_deref(), group.or(keys.first().copied()));
            let seen = |it: Message| {
                let SystemProperties {
                    tag,
                    keys,
                    message_id,
                    message_group,
                    trace_context,
                    delivery_timestamp,
                    ..
                } = it.system_properties.unwrap();
                (
                    it.body,
                    it.user_properties,
                    tag,
                    keys,
                    message_id,
                    message_group,
                    trace_context,
                    delivery_timestamp,
                )
            };
            assert_eq!(seen(received(&outgoing.content)), seen(original));
        }
    }
}

#[test]
fn a_kafka_producers_record_keeps_every_byte() {
    let mut content = Vec::new();
    batch::put_content(
        &mut content,
        Some(b"\xff\x00"),
        None,
        &[(b"tag", Some(b"paid")), (b"raw", Some(b"\xfe"))],
    );
    let message = received(&content.into());
    let system = message.system_properties.unwrap();
    assert_eq!((&*system.message_id, system.tag.as_deref()), ("made up", Some("paid")));
    assert_eq!((system.message_group.as_deref(), &*system.keys[0]), (Some("base64:/wA="), "base64:/wA="));
    assert_eq!(&message.user_properties["raw"], "base64:/g==");
    assert_eq!(system.body_digest.unwrap().checksum, "D41D8CD98F00B204E9800998ECF8427E");
}

#[test]
fn a_compressed_body_is_stored_plain_within_the_limit() {
    let packed = |bytes: usize| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&vec![7; bytes]).unwrap();
        let body = encoder.finish().unwrap().into();
        sent(Message { body, ..message(&[], |it| it.body_encoding = Encoding::Gzip.into()) })
    };
    assert_eq!(received(&packed(100).unwrap().content).body, vec![7; 100]);
    assert_eq!(packed(MAX_BODY_BYTES + 1).unwrap_err().code, Code::MessageBodyTooLarge);
}

#[test]
fn a_bad_message_gets_rocketmqs_code() {
    type Edit = fn(&mut SystemProperties);
    let cases: [(Code, Edit); 11] = [
        (Code::IllegalMessageId, |it| it.message_id.clear()),
        (Code::IllegalMessageTag, |it| it.tag = Some("a|b".into())),
        (Code::IllegalMessageTag, |it| it.tag = Some(" ".into())),
        (Code::IllegalMessageKey, |it| it.keys = vec!["a\n".into()]),
        (Code::IllegalMessageGroup, |it| it.message_group = Some(" ".into())),
        (Code::IllegalDeliveryTime, |it| it.delivery_timestamp = Some(Timestamp(NOW.0 * 2).into())),
        (Code::MessagePropertyConflictWithType, |it| it.message_type = MessageType::Fifo.into()),
        (Code::MessagePropertyConflictWithType, |it| it.message_type = MessageType::Delay.into()),
        (Code::MessagePropertiesTooLarge, |it| it.keys = vec!["k".repeat(20_000)]),
        (Code::MessageCorrupted, |it| it.body_encoding = Encoding::Gzip.into()),
        (Code::Unsupported, |it| it.priority = Some(1)),
    ];
    for (code, edit) in cases {
        assert_eq!(sent(message(&[], edit)).unwrap_err().code, code);
    }
    assert_eq!(sent(message(&[("TAGS", "a")], |_| {})).unwrap_err().code, Code::IllegalMessagePropertyKey);
    let with_body = |bytes| sent(Message { body: vec![0; bytes].into(), ..message(&[], |_| {}) }).map(drop);
    assert_eq!(with_body(0).unwrap_err().code, Code::MessageBodyEmpty);
    assert_eq!(with_body(MAX_BODY_BYTES), Ok(()));
    assert_eq!(with_body(MAX_BODY_BYTES + 1).unwrap_err().code, Code::MessageBodyTooLarge);
}

#[test]
fn a_request_that_would_swell_in_decoding_is_refused_before_it() {
    let check = |messages| check_send(&SendMessageRequest { messages }.encode_to_vec()).map_err(|it| it.code);
    assert_eq!(check(vec![Message { body: vec![0; 1 << 20].into(), ..Message::default() }; 3]), Ok(()));
    assert_eq!(check(vec![Message::default(); 1025]), Err(Code::PayloadTooLarge));
    let empty_keys = message(&[], |it| it.keys = vec![String::new(); 40_000]);
    assert_eq!(check(vec![empty_keys]), Err(Code::MessagePropertiesTooLarge));
    assert_eq!(check_send(&[10, 0xff, 0xff, 0xff, 0x7f]).unwrap_err().code, Code::MessageCorrupted);
}

#[test]
fn a_handle_with_any_other_character_group_or_topic_is_none() {
    let topic = TopicId(7);
    let handle = ReceiptHandle {
        partition: PartitionId { topic, index: 2 },
        offset: Offset(9),
        token: 5,
        is_pushed: true,
    };
    let text = handle.encode("g");
    assert_eq!(ReceiptHandle::decode(&text, "g", topic), Ok(handle));
    assert!(
        ReceiptHandle::decode(&text, "h", topic).is_err()
            && ReceiptHandle::decode(&text, "g", TopicId(8)).is_err()
    );
    for (at, digit) in (0..text.len()).flat_map(|at| "01Fé".chars().map(move |digit| (at, digit))) {
        let garbled = format!("{}{digit}{}", &text[..at], &text[at + 1..]);
        assert_eq!(ReceiptHandle::decode(&garbled, "g", topic).is_ok(), garbled == text, "{garbled}");
    }
}

#[test]
fn a_namespace_is_a_prefix() {
    let topic = |namespace: &str, name: &str| {
        let resource = Resource { namespace: namespace.into(), name: name.into() };
        names::topic(Some(&resource), || "dlq.".into()).map_err(|it| it.code)
    };
    assert_eq!(
        (topic("", "orders").unwrap(), topic("shop", "orders").unwrap()),
        ("orders".into(), "shop.orders".into())
    );
    assert_eq!(topic("shop", "%DLQ%a%b").unwrap(), "dlq.shop.a_b");
    assert_eq!((topic("shop", ""), topic("", "a b")), (Err(Code::IllegalTopic), Err(Code::IllegalTopic)));
}
