//! A record as the message that a consumer gets, whichever kind of client wrote it: [`to_message`].

use std::collections::BTreeMap;

use base64::Engine;
use bytes::Bytes;
use md5::{Digest as _, Md5};
use tailrace_log::batch::RecordView;
use tailrace_types::{Offset, PartitionId, Timestamp};

use crate::headers::{DELIVER_AT, KEYS, MESSAGE_GROUP, MESSAGE_ID, TAG, TRACE_CONTEXT, property_of_header};
use crate::outgoing::begins_with_key;
use crate::proto::{
    DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource, SystemProperties,
};

const DEAD_LETTER_ORIGIN: &str = "__dlq.errors.topic";

/// For a record that has none. It is the same at each delivery.
pub fn made_up_id(partition: PartitionId, offset: Offset) -> String {
    format!("{:016X}{:08X}{:016X}", partition.topic.0 as u64, partition.index, offset.0)
}

/// The offset in this partition that [`made_up_id`] would give the id.
pub fn made_up_offset(id: &str, partition: PartitionId) -> Option<Offset> {
    let offset = Offset(i64::from_str_radix(id.get(24..)?, 16).ok()?);
    (made_up_id(partition, offset) == id).then_some(offset)
}

/// The caller adds what belongs to one delivery. `None` if the content is not a record's.
pub fn to_message(
    topic: Resource,
    content: &Bytes,
    timestamp: Timestamp,
    made_up_id: impl FnOnce() -> String,
) -> Option<Message> {
    let record = RecordView::of_content(content)?;
    let (mut own, mut user_properties) = (BTreeMap::new(), BTreeMap::new());
    for (name, value) in record.headers() {
        let name = text(name);
        match property_of_header(&name) {
            Some(property) => drop(user_properties.insert(property.into(), text(value.unwrap_or_default()))),
            None => drop(own.insert(name, value.filter(|value| !value.is_empty()))),
        }
    }
    let header = |name| own.get(name).copied().flatten();
    let (id, keys) = (header(MESSAGE_ID), header(KEYS));
    let is_first_key = |key: &&[u8]| id.and(keys).is_some_and(|keys| begins_with_key(keys, key));
    let message_group =
        header(MESSAGE_GROUP).or(record.key.filter(|key| !key.is_empty() && !is_first_key(key)));
    let keys = match keys {
        Some(keys) => text(keys).split(' ').filter(|key| !key.is_empty()).map(String::from).collect(),
        // A Kafka producer's key is all that its record is known by.
        None => message_group.filter(|_| id.is_none()).map(text).into_iter().collect(),
    };
    let due = header(DELIVER_AT).and_then(tailrace_timers::parse_time);
    let message_type = match (due, message_group) {
        (Some(_), _) => MessageType::Delay,
        (None, Some(_)) => MessageType::Fifo,
        (None, None) => MessageType::Normal,
    };
    let (message_id, body) = (id.map_or_else(made_up_id, text), record.value.unwrap_or_default());
    let origin = user_properties.get(DEAD_LETTER_ORIGIN).cloned();
    let system = SystemProperties {
        tag: header(TAG).map(text),
        keys,
        dead_letter_queue: origin.map(|topic| DeadLetterQueue { topic, message_id: message_id.clone() }),
        message_id,
        // RocketMQ's choice, and so the one that all clients agree on. They spell a CRC-32 in three ways.
        body_digest: Some(Digest {
            r#type: DigestType::Md5.into(),
            checksum: hex::encode_upper(Md5::digest(body)),
        }),
        body_encoding: Encoding::Identity.into(),
        message_type: message_type.into(),
        born_timestamp: Some(timestamp.into()),
        store_timestamp: Some(timestamp.into()),
        delivery_timestamp: due.map(Into::into),
        message_group: message_group.map(text),
        trace_context: header(TRACE_CONTEXT).map(text),
        ..SystemProperties::default()
    };
    let body = content.slice_ref(body);
    Some(Message { topic: Some(topic), user_properties, system_properties: Some(system), body })
}

/// The protocol has only text where Kafka has bytes.
fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => format!("base64:{}", base64::engine::general_purpose::STANDARD.encode(bytes)),
    }
}
